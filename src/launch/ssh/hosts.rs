//! Lists of hosts, from the command line and from the hosts files of pssh, GNU parallel and MPI.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use sapwood_protocol::Slots;
use sapwood_protocol::text::printable;
use serde::{Deserialize, Serialize};

const HOSTS_MAX: usize = 10_000;
const FILE_MAX: u64 = 16_000_000;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("`{}` is not a host; write [SLOTS/][USER@]NAME[:PORT]", printable(.0))]
    NotAHost(String),
    #[error("`{0}` is not a host; for a number of slots write slots={0}")]
    BareNumber(String),
    #[error("`{}` is not one host; start a comment with #", printable(.0))]
    Prose(String),
    #[error("`{}` has a bad range; write it like n[01-16,20]", printable(.0))]
    BadRange(String),
    #[error("{0}")]
    BadSlots(<Slots as FromStr>::Err),
    #[error("more than {HOSTS_MAX} hosts")]
    TooMany,
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct LineError {
    line: usize,
    cause: HostError,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub user: Option<String>,
    pub name: String,
    pub port: Option<u16>,
    pub slots: Option<Slots>,
}

impl Host {
    /// Takes `[SLOTS/][USER@]NAME[:PORT]`.
    pub fn parse(text: &str) -> Result<Host, HostError> {
        let bad = || HostError::NotAHost(text.to_owned());
        let rest = text.trim().trim_start_matches("ssh://");
        let (slots, rest) = rest.split_once('/').map_or((None, rest), |(slots, rest)| (Some(slots), rest));
        let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let (name, port) = match rest.rsplit_once(':') {
            Some((name, port)) if name.ends_with(']') || !name.contains(':') => (name, Some(port)),
            _ => (rest, None),
        };
        let name = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
        // ssh would take a leading dash for an option, and may hand these to a shell in a ProxyCommand.
        let is_plain = |word: &str| {
            let allowed = |c: char| c.is_alphanumeric() || "-._:%+@".contains(c);
            !word.starts_with('-')
                && word.len() < 200
                && word.contains(char::is_alphanumeric)
                && word.chars().all(allowed)
        };
        if !is_plain(name) || !user.is_none_or(is_plain) {
            return Err(bad());
        }
        Ok(Host {
            user: user.map(str::to_owned),
            name: name.to_owned(),
            port: port.map(str::parse).transpose().map_err(|_| bad())?,
            slots: slots.map(str::parse).transpose().map_err(|_| bad())?,
        })
    }

    /// The name of its node. Two ports of one host are often two machines.
    pub fn label(&self) -> String {
        self.port.map_or_else(|| self.name.clone(), |port| format!("{}:{port}", self.name))
    }
}

/// Hosts in the order given. One that is named again counts once.
#[derive(Default)]
pub struct HostList {
    pub hosts: Vec<Host>,
    labels: HashSet<String>,
}

impl HostList {
    /// Takes hosts apart at commas and spaces. `n[01-16,20]` is a range, and `slots=4` is about the hosts before it.
    pub fn add(&mut self, text: &str) -> Result<(), HostError> {
        let first = self.hosts.len();
        let mut depth = 0;
        let separates = |c: char| {
            depth += i32::from(c == '[') - i32::from(c == ']');
            depth == 0 && (c.is_whitespace() || c == ',' || c == ';')
        };
        for word in
            text.split(separates).map(|word| word.trim_matches(['"', '\''])).filter(|word| !word.is_empty())
        {
            match word.to_lowercase().split_once('=') {
                Some(("slots", count)) => {
                    let slots: Slots = count.parse().map_err(HostError::BadSlots)?;
                    self.hosts[first..].iter_mut().for_each(|host| host.slots = Some(slots.clone()));
                }
                Some(("max_slots" | "max-slots", _)) => {}
                _ if word.bytes().all(|byte| byte.is_ascii_digit()) => {
                    return Err(HostError::BareNumber(word.to_owned()));
                }
                _ => self.add_pattern(word)?,
            }
        }
        Ok(())
    }

    pub fn add_file(&mut self, text: &str) -> Result<(), LineError> {
        for (at, line) in text.lines().enumerate() {
            let line = line.split('#').next().unwrap_or_default();
            // With several to a line, a title would pass for a list of hosts.
            let is_host = |word: &&str| !word.contains('=') && word.parse::<u32>().is_err();
            let added = match line.split_whitespace().filter(is_host).count() > 1 && !line.contains(',') {
                true => Err(HostError::Prose(line.trim().to_owned())),
                false => self.add(line),
            };
            added.map_err(|cause| LineError { line: at + 1, cause })?;
        }
        Ok(())
    }

    fn add_pattern(&mut self, pattern: &str) -> Result<(), HostError> {
        for word in expand(pattern)? {
            let host = Host::parse(&word)?;
            if self.labels.insert(host.label().to_lowercase()) {
                self.hosts.push(host);
            }
        }
        if self.hosts.len() > HOSTS_MAX { Err(HostError::TooMany) } else { Ok(()) }
    }
}

/// The file, or stdin for `-`. A byte-order mark gives its encoding, and every line ending becomes `\n`.
pub fn read_file(path: &Path) -> io::Result<String> {
    let from: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut bytes = Vec::new();
    if from.take(FILE_MAX + 1).read_to_end(&mut bytes)? as u64 > FILE_MAX {
        return Err(io::Error::other("it is over the limit of 16 MB"));
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    // `copy` on Windows ends a file with Ctrl-Z, and leaves the mark of each file that it joins.
    Ok(text.replace(['\u{1a}', '\u{feff}'], "").replace("\r\n", "\n").replace('\r', "\n"))
}

/// The names that a pattern's ranges stand for. Brackets with a colon are an IPv6 address.
fn expand(pattern: &str) -> Result<Vec<String>, HostError> {
    let bad = || HostError::BadRange(pattern.to_owned());
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('[').filter(|_| pattern.len() < 1000) {
        let (ranges, after) = after.split_once(']').ok_or_else(bad)?;
        if ranges.contains(':') {
            break;
        }
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (from, to) = range.split_once('-').unwrap_or((range, range));
            let span = from.parse::<u32>().map_err(|_| bad())?..=to.parse().map_err(|_| bad())?;
            if span.is_empty() {
                return Err(bad());
            }
            numbers.extend(span.take(HOSTS_MAX + 1).map(|number| format!("{number:00$}", from.len())));
            if numbers.len() * names.len() > HOSTS_MAX {
                return Err(HostError::TooMany);
            }
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{before}{number}")))
            .collect();
        rest = after;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, LineError> {
        let mut list = HostList::default();
        list.add_file(text)?;
        let show = |host: &Host| {
            let slots = host.slots.as_ref().map_or(String::new(), |slots| format!("{slots}/"));
            let user = host.user.as_ref().map_or(String::new(), |user| format!("{user}@"));
            let name = if host.name.contains(':') { format!("[{}]", host.name) } else { host.name.clone() };
            format!("{slots}{user}{name}{}", host.port.map_or(String::new(), |port| format!(":{port}")))
        };
        Ok(list.hosts.iter().map(show).collect())
    }

    #[test]
    fn the_files_of_other_tools_are_read() {
        let text = "# lab\r\n\r\n8/ana@a\r\nb slots=4 max_slots=9 # old\r\nn[09-10,12]\r\n[::1]:22, fd00::2\r\nB\r\n";
        assert_eq!(
            read(text).unwrap(),
            ["cpu=8/ana@a", "cpu=4/b", "n09", "n10", "n12", "[::1]:22", "[fd00::2]"]
        );
    }

    #[test]
    fn what_is_no_host_is_refused_by_line() {
        for line in
            ["-oProxyCommand=x", "-l@a", "a$(b)", "a:port", "n[3-1]", "n[1-", "Our lab machines", "a 4", ".."]
        {
            assert!(
                read(&format!("good\n{line}")).unwrap_err().to_string().starts_with("line 2: `"),
                "{line}"
            );
        }
        assert_eq!(read("n[1-4000000000]").unwrap_err().to_string(), "line 1: more than 10000 hosts");
    }

    #[test]
    fn a_file_is_read_as_its_editor_saved_it() {
        let text = "\u{feff}björk\r\nalder\rbirch\u{1a}";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read(&read_file(file.path()).unwrap()).unwrap(), ["björk", "alder", "birch"]);
        }
    }
}
