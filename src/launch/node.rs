//! Starts `sapwood node` as a child process, and learns whether it joined.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sapwood_protocol::text::shell_word;
use sapwood_protocol::units::{parse_size, show_seconds};
use sapwood_protocol::{MEMORY, Slots, WHOLE};
use serde::{Deserialize, Serialize};

use super::process::{kill_group, this_binary, wait_for};

/// Includes the setup command, which may load a large environment from a busy file server.
const JOIN_TIME_MAX: Duration = Duration::from_secs(300);
/// Time for a node to stop its tasks, which get a grace time of their own.
pub const LEAVE_TIME_MAX: Duration = Duration::from_secs(15);

/// The options that a launcher hands on to its nodes.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Each node")]
pub struct NodeOptions {
    /// Run this in a bash login shell first, such as 'module load python'
    #[arg(long, value_name = "CMD")]
    pub setup: Option<String>,
    /// What it offers, such as 8 or cpu=8,gpu=2 [default: all that it may use]
    #[arg(long, value_name = "S")]
    pub slots: Option<Slots>,
    /// The site that it belongs to
    #[arg(long, value_name = "NAME")]
    pub site: Option<String>,
    /// A name that `--on` can pick it by; may be repeated
    #[arg(long, value_name = "TAG", value_delimiter = ',')]
    pub tag: Vec<String>,
    /// Where its tasks run
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<String>,
    /// The most that it keeps in its cache
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub storage: Option<u64>,
}

impl NodeOptions {
    /// All but `--setup`, which is not the node's.
    pub fn arguments(&self) -> Vec<String> {
        let single = [
            self.slots.as_ref().map(|slots| format!("--slots={}", exactly(slots))),
            self.site.as_ref().map(|site| format!("--site={site}")),
            self.scratch.as_ref().map(|scratch| format!("--scratch={scratch}")),
            self.storage.map(|storage| format!("--storage={storage}")),
        ];
        single.into_iter().flatten().chain(self.tag.iter().map(|tag| format!("--tag={tag}"))).collect()
    }
}

/// As shown to people, memory is rounded and a kind that is set to 0 is left out.
fn exactly(slots: &Slots) -> String {
    let show = |(name, amount): (&str, u64)| match name {
        MEMORY => format!("{name}={}B", amount / WHOLE),
        _ => format!("{name}={}", amount as f64 / WHOLE as f64),
    };
    slots.iter().map(show).collect::<Vec<_>>().join(",")
}

/// What a node prints once it is attached.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joined {
    pub name: String,
    pub listen: Option<String>,
}

/// A node's files. The node's stdout is locked, so the lock is held exactly as long as the node lives.
pub struct NodeFolder(pub PathBuf);

impl NodeFolder {
    pub fn state(&self) -> PathBuf {
        self.0.join("state")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("node.log")
    }

    fn stdout(&self) -> PathBuf {
        self.0.join("node.out")
    }

    pub fn is_occupied(&self) -> bool {
        File::open(self.stdout())
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock)))
    }

    /// Login scripts may have printed other lines.
    pub fn joined(&self) -> Option<Joined> {
        let bytes = std::fs::read(self.stdout()).ok()?;
        String::from_utf8_lossy(&bytes)
            .lines()
            .find_map(|line| serde_json::from_str(&line[line.find('{')?..]).ok())
    }

    fn locked_stdout(&self) -> Result<File> {
        let path = self.stdout();
        let file = File::options().create(true).append(true).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        file.try_lock()
            .with_context(|| format!("cannot lock {}; set XDG_STATE_HOME to a local disk", path.display()))?;
        file.set_len(0)?;
        Ok(file)
    }
}

pub struct Launch<'a> {
    pub home: &'a NodeFolder,
    pub ticket: &'a str,
    pub setup: Option<&'a str>,
    pub arguments: Vec<String>,
    /// Whether the node ends with this process.
    pub tied: bool,
    pub log: Stdio,
}

pub struct Node(Child);

impl Launch<'_> {
    pub fn start(self) -> Result<Node> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut words = vec![text(&this_binary()?), "node".into(), "--json".into(), "--join=-".into()];
        words.push(format!("--state={}", text(&self.home.state())));
        words.extend(self.tied.then(|| "--stdin-lifeline".to_owned()));
        words.extend(self.arguments);
        if let Some(setup) = self.setup {
            let failed = r#"{ echo "--setup failed with status $?" >&2; exit 2; }"#;
            let script =
                format!("eval {} </dev/null >&2 || {failed}; exec {}", shell_word(setup), shell_line(&words));
            words = vec!["bash".into(), "-lc".into(), script];
        }
        let mut child = Command::new(&words[0])
            .args(&words[1..])
            .env_remove("SAPWOOD_TICKET")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(self.home.locked_stdout()?)
            .stderr(self.log)
            .spawn()
            .with_context(|| format!("cannot run {}", words[0]))?;
        if let Some(stdin) = &mut child.stdin {
            let _ = writeln!(stdin, "{}", self.ticket); // a node that is gone already shows in its exit status
        }
        Ok(Node(child))
    }
}

impl Node {
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }

    /// A node that does not join is ended.
    pub fn wait_until_joined(&mut self, home: &NodeFolder, give_up: impl Fn() -> bool) -> Result<Joined> {
        wait_for(JOIN_TIME_MAX, || {
            (home.joined().is_some() || self.exit_status().is_some() || give_up()).then_some(())
        });
        match (home.joined(), self.exit_status()) {
            (Some(joined), _) => Ok(joined),
            (None, Some(status)) => bail!("the node ended before it joined ({status})"),
            (None, None) => {
                self.kill();
                bail!("the node did not join within {}", show_seconds(JOIN_TIME_MAX.as_secs_f64()))
            }
        }
    }

    /// Ends a tied node and its tasks.
    pub fn let_go(&mut self) {
        drop(self.0.stdin.take());
        if wait_for(LEAVE_TIME_MAX, || self.exit_status()).is_none() {
            self.kill();
        }
    }

    fn kill(&mut self) {
        let _ = kill_group(&mut self.0); // its status says nothing
    }
}

pub fn shell_line(words: &[String]) -> String {
    words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
}
