//! Reads a topology file, and refuses a faulty one with its line.

use super::{Change, NODES_MAX, Node, Topology};
use anyhow::{Context, anyhow};
use rustc_hash::FxHashMap;
use sapwood_protocol::text::printable;
use sapwood_protocol::units::{parse_bandwidth, parse_duration, parse_size};
use std::io::Read;
use std::path::Path;
use std::time::Duration;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const FILE_BYTES_MAX: u64 = 16 << 20;
const CHANGES_MAX: usize = 1000;
const SLOTS_MAX: u64 = 100_000;
const SETTINGS: [&str; 7] = ["bandwidth", "transfer", "delay", "loss", "compute", "slots", "uplink"];
const LINK_SETTINGS: [&str; 4] = ["bandwidth", "transfer", "delay", "loss"];

/// A cause, and the offset of the byte that it is about.
struct Fault(usize, String);

/// One table of the file, with its keys checked and in lower case.
struct Section<'a> {
    title: &'static str,
    at: usize,
    values: Vec<(String, &'a Spanned<DeValue<'a>>)>,
}

impl<'a> Section<'a> {
    fn new(title: &'static str, at: usize, table: &'a DeTable<'a>, known: &[&str]) -> Result<Self, Fault> {
        let mut section = Section { title, at, values: Vec::new() };
        for (key, value) in table {
            let (name, at) = (key.get_ref().to_lowercase(), key.span().start);
            if !known.contains(&name.as_str()) {
                let near = known.iter().find(|known| strsim::damerau_levenshtein(known, &name) <= 2);
                let hint = near.map_or(format!("the keys are {}", known.join(", ")), |near| {
                    format!("did you mean `{near}`?")
                });
                return Err(Fault(at, format!("unknown key `{}` in {title}; {hint}", key.get_ref())));
            }
            if section.get(&name).is_some() {
                return Err(Fault(at, format!("`{name}` is given twice")));
            }
            section.values.push((name, value));
        }
        Ok(section)
    }

    fn get(&self, key: &str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.values.iter().find(|(name, _)| name == key).map(|&(_, value)| value)
    }

    fn fault(&self, key: &str, cause: impl Into<String>) -> Fault {
        Fault(self.get(key).map_or(self.at, |value| value.span().start), cause.into())
    }

    /// The tables under `key`, whether written `[key]` or `[[key]]`.
    fn sections(&self, key: &str, title: &'static str, known: &[&str]) -> Result<Vec<Section<'a>>, Fault> {
        let Some(value) = self.get(key) else { return Ok(Vec::new()) };
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items);
        let section = |item: &'a Spanned<DeValue<'a>>| match item.get_ref() {
            DeValue::Table(table) => Section::new(title, item.span().start, table, known),
            _ => Err(self.fault(key, format!("`{key}` must be a table, written {title}"))),
        };
        items.iter().map(section).collect()
    }

    fn parse<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Fault> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let parsed = match value.get_ref() {
            DeValue::String(text) => parse(text.trim()),
            DeValue::Integer(number) => parse(&number.to_string()),
            DeValue::Float(number) => parse(number.as_str()),
            other => Err(format!("give text or a number, not this {}", other.type_str())),
        };
        parsed.map(Some).map_err(|cause| self.fault(key, format!("`{key}`: {cause}")))
    }

    fn require<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Fault> {
        self.parse(key, parse)?.ok_or_else(|| Fault(self.at, format!("{} needs `{key}`", self.title)))
    }
}

fn name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.len() > 100 || text.contains(char::is_control) {
        return Err("a name has 1 to 100 printable characters".into());
    }
    Ok(text.to_owned())
}

fn count(most: u64) -> impl Fn(&str) -> Result<u64, String> {
    move |text| {
        let count = text.parse().ok().filter(|&count| count <= most);
        count.ok_or_else(|| format!("`{text}` is not a whole number from 0 to {most}"))
    }
}

fn bytes_per_s(text: &str) -> Result<f64, String> {
    let bits = parse_bandwidth(text)?;
    if bits < 1.0 { Err(format!("`{text}` is less than 1 bit/s")) } else { Ok(bits / 8.0) }
}

fn lasting(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "must be more than 0".into())
}

fn loss(text: &str) -> Result<f64, String> {
    let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |number| (number.trim(), 0.01));
    let share = number.parse::<f64>().ok().map(|number| number * scale);
    share
        .filter(|share| (0.0..1.0).contains(share))
        .ok_or_else(|| format!("`{text}` is not a share below 1, such as 0.01 or \"1%\""))
}

/// Gives node number `at` the values of `section`.
fn apply(section: &Section, tree: &mut Topology, at: usize) -> Result<(), Fault> {
    let link_bytes = tree.link_bytes(at);
    let node = &mut tree.nodes[at];
    if let (None, Some(key)) = (node.parent, LINK_SETTINGS.iter().find(|key| section.get(key).is_some())) {
        let cause = format!("`{key}` is of the link to a parent, and `{}` has no `parent`", node.name);
        return Err(section.fault(key, cause));
    }
    node.bytes_per_s = match (section.parse("bandwidth", bytes_per_s)?, section.parse("transfer", lasting)?) {
        (Some(_), Some(_)) => {
            return Err(section.fault("transfer", "give `bandwidth` or `transfer`, not both"));
        }
        (None, Some(_)) if link_bytes == 0.0 => {
            return Err(section.fault("transfer", "`transfer` needs tasks that have bytes to move"));
        }
        (None, Some(time)) => link_bytes / time.as_secs_f64(),
        (given, None) => given.unwrap_or(node.bytes_per_s),
    };
    node.delay = section.parse("delay", parse_duration)?.unwrap_or(node.delay);
    node.loss = section.parse("loss", loss)?.unwrap_or(node.loss);
    node.compute = section.parse("compute", lasting)?.or(node.compute);
    node.slots = section.parse("slots", count(SLOTS_MAX))?.map_or(node.slots, |slots| slots as u32);
    node.uplink = section.parse("uplink", bytes_per_s)?.or(node.uplink);
    if section.get("slots").is_some() && node.slots > 0 && node.compute.is_none() {
        return Err(section.fault("slots", "`slots` needs `compute`, the time for one task"));
    }
    Ok(())
}

type Numbers = FxHashMap<String, usize>;

fn look_up(numbers: &Numbers, section: &Section, key: &str) -> Result<Option<usize>, Fault> {
    section.parse(key, |name| numbers.get(name).copied().ok_or_else(|| format!("no node is named `{name}`")))
}

fn read_nodes(sections: &[Section], tree: &mut Topology) -> Result<Numbers, Fault> {
    let mut numbers = Numbers::default();
    for (at, section) in sections.iter().enumerate() {
        let name = section.require("name", name)?;
        if numbers.insert(name.clone(), at).is_some() {
            return Err(section.fault("name", format!("a second node is named `{name}`")));
        }
        tree.nodes.push(Node::relay(name, None));
    }
    let mut root = None;
    for (at, section) in sections.iter().enumerate() {
        tree.nodes[at].parent = look_up(&numbers, section, "parent")?;
        // What `transfer` means depends on the parent's uplink, which may come later in the file.
        tree.nodes[at].uplink = section.parse("uplink", bytes_per_s)?;
        if tree.nodes[at].parent.is_none()
            && let Some(first) = root.replace(at)
        {
            let (first, second) = (&tree.nodes[first].name, &tree.nodes[at].name);
            let cause = format!("two roots: neither `{first}` nor `{second}` has a `parent`");
            return Err(section.fault("name", cause));
        }
    }
    let mut seen = vec![false; sections.len()];
    if root.is_some() {
        tree.walk().into_iter().for_each(|(at, _)| seen[at] = true);
    }
    if let Some(mut at) = seen.iter().position(|seen| !seen) {
        while !std::mem::replace(&mut seen[at], true) {
            at = tree.nodes[at].parent.unwrap_or(at);
        }
        let cause = format!("a cycle: `{}` is its own ancestor", tree.nodes[at].name);
        return Err(sections[at].fault("parent", cause));
    }
    sections.iter().enumerate().try_for_each(|(at, section)| apply(section, tree, at))?;
    Ok(numbers)
}

fn read_changes(sections: &[Section], numbers: &Numbers, tree: &mut Topology) -> Result<(), Fault> {
    let makes_alive = |event: &str| match event.to_lowercase().as_str() {
        "start" => Ok(true),
        "kill" => Ok(false),
        _ => Err(format!("`{event}` is neither \"kill\" nor \"start\"")),
    };
    let mut listed = Vec::new();
    for section in sections {
        let node = look_up(numbers, section, "node")?;
        let node = node.ok_or_else(|| section.fault("node", "[[change]] needs `node`"))?;
        let after = section.require("after", count(u32::MAX.into()))?;
        listed.push((after, node, section.parse("event", makes_alive)?, section));
    }
    listed.sort_by_key(|&(after, ..)| after);
    // A node whose first event is a start is not there at first.
    for &(_, node, event, _) in listed.iter().rev() {
        tree.nodes[node].alive = event.map_or(tree.nodes[node].alive, |starts| !starts);
    }
    let mut current = tree.clone();
    for (after, node, event, section) in listed {
        let changing = &mut current.nodes[node];
        match event {
            Some(_) if changing.parent.is_none() => {
                return Err(section.fault("event", "the root cannot be killed or started"));
            }
            Some(alive) if alive == changing.alive => {
                let state = if alive { "running" } else { "dead" };
                return Err(section.fault("event", format!("`{}` is {state} already", changing.name)));
            }
            Some(alive) => changing.alive = alive,
            None if section.values.len() == 2 => {
                return Err(Fault(section.at, "[[change]] needs a new value or an `event`".into()));
            }
            None => {}
        }
        apply(section, &mut current, node)?;
        if node == tree.root() && current.nodes[node].working_slots() != tree.nodes[node].working_slots() {
            return Err(Fault(section.at, "new slots restart a node, which the root cannot do".into()));
        }
        tree.changes.push(Change { after, node, becomes: current.nodes[node].clone() });
    }
    Ok(())
}

fn read(text: &str) -> Result<Topology, Fault> {
    let document = DeTable::parse(text).map_err(|error| {
        let at = error.span().map_or(0, |span| span.start);
        let line = text
            .get(..at)
            .and_then(|before| text[before.rfind('\n').map_or(0, |at| at + 1)..].lines().next());
        let unquoted =
            line.and_then(|line| line.split_once('=')).is_some_and(|(_, value)| !value.contains('"'));
        let hint = if unquoted { "; names and quantities need plain quotes, as in \"10 ms\"" } else { "" };
        Fault(at, format!("{}{hint}", error.message()))
    })?;
    let file = Section::new("the file", 0, document.get_ref(), &["task", "node", "change"])?;
    let tasks = file.sections("task", "[task]", &["input", "output"])?;
    let [task] = tasks.as_slice() else {
        return Err(file.fault("task", "the file needs one [task], with `input`"));
    };
    let mut tree = Topology {
        input: task.require("input", parse_size)?,
        output: task.parse("output", parse_size)?.unwrap_or(0),
        nodes: Vec::new(),
        changes: Vec::new(),
    };
    let nodes = file.sections("node", "[[node]]", &[&["name", "parent"], &SETTINGS[..]].concat())?;
    let changes =
        file.sections("change", "[[change]]", &[&["after", "node", "event"], &SETTINGS[..]].concat())?;
    if nodes.is_empty() {
        return Err(Fault(0, "the file has no [[node]]".into()));
    }
    for (sections, most) in [(&nodes, NODES_MAX), (&changes, CHANGES_MAX)] {
        if let Some(extra) = sections.get(most) {
            return Err(Fault(extra.at, format!("more than {most} of {}", extra.title)));
        }
    }
    let numbers = read_nodes(&nodes, &mut tree)?;
    read_changes(&changes, &numbers, &mut tree)?;
    Ok(tree)
}

/// UTF-8, or the UTF-16 that Windows editors save.
fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        char::decode_utf16(bytes.as_chunks().0.iter().map(move |&pair| unit(pair)))
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes).flatten().collect(),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes).flatten().collect(),
        _ => String::from_utf8_lossy(bytes),
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

impl Topology {
    /// `source` names the text in messages.
    pub fn parse(text: &str, source: &str) -> anyhow::Result<Topology> {
        read(text).map_err(|Fault(at, cause)| {
            let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
            anyhow!("{source}:{line}: {}", printable(&cause))
        })
    }

    pub fn load(path: &Path) -> anyhow::Result<Topology> {
        let source = path.display().to_string();
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {source}"))?;
        anyhow::ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "{source}: a topology file may have 16 MiB");
        Topology::parse(&decode(&bytes), &source)
    }
}
