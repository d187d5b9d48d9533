//! One run of `ssh`: it puts the binary on the host if need be, and starts the agent there.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use sapwood_protocol::text::shell_word;
use serde::{Deserialize, Serialize};

use super::channel::{Receiver, Sender, TimeoutReader};
use super::hosts::Host;
use crate::launch::process::{tail, wait_for};

/// The host's lines that are meant for us end in these. Login scripts may print others.
const WANTS_BINARY: &str = "sapwood wants its binary";
pub const READY: &str = "sapwood is ready";
const CHATTER_MAX: u64 = 1 << 20;
/// Enough to type a password, or for the end of the binary to cross a slow link.
const LOGIN_SILENCE: Duration = Duration::from_secs(120);
const EXIT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub enum Binary {
    /// A path or name on the host.
    Installed(String),
    /// `system` is the `uname -sm` that it was built for, if known.
    Copied { path: PathBuf, fingerprint: String, size: u64, system: Option<String> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    /// A shell command, such as `ssh -F config`.
    pub ssh: String,
    pub host: Host,
    pub jump: Option<Host>,
    /// Whether ssh may ask at the terminal.
    pub may_prompt: bool,
    pub binary: Binary,
}

pub struct Session {
    ssh: Child,
    errors: File,
}

impl Login {
    pub fn open(&self) -> Result<(Session, Sender, Receiver)> {
        let errors = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut ssh = self.command().stderr(errors.try_clone()?).spawn().context("cannot run sh")?;
        let pipes = ssh.stdin.take().map(OwnedFd::from).zip(ssh.stdout.take().map(OwnedFd::from));
        let (output, input) = pipes.context("ssh has no pipes")?;
        let mut session = Session { ssh, errors };
        let (mut output, mut input) =
            (File::from(output), TimeoutReader { input: input.into(), silence: LOGIN_SILENCE });
        match self.bring_up(&mut output, &mut input) {
            Ok(()) => Ok((session, Sender::new(output), Receiver::new(input.input))),
            Err(error) => Err(anyhow!(self.with_advice(session.explain(&format!("{error:#}"))))),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new("sh");
        // A tunnel must outlive the terminal at which its password was typed.
        command.arg("-c").arg(format!("trap '' HUP; exec {} \"$@\"", self.ssh)).args(["ssh", "-T"]);
        command.args(["-oRemoteCommand=none", "-oConnectTimeout=20", "-oServerAliveInterval=15"]);
        if !self.may_prompt {
            // In a group of its own it misses the terminal's Ctrl-C, so the node can be ended in good order.
            command.arg("-oBatchMode=yes").process_group(0);
        }
        command.args(self.jump.as_ref().map(|jump| format!("-J{}", jump.as_jump())));
        command.args(self.host.user.as_ref().map(|user| format!("-l{user}")));
        command.args(self.host.port.map(|port| format!("-p{port}")));
        command.arg(&self.host.name).arg(format!("exec sh -c {}", shell_word(&self.binary.script())));
        command.env_remove("SAPWOOD_TICKET").stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    fn bring_up(&self, output: &mut File, input: &mut TimeoutReader) -> Result<()> {
        // One byte at a time, so that nothing after the last line is taken from the channel.
        for line in BufReader::with_capacity(1, input.take(CHATTER_MAX)).split(b'\n') {
            let line = line?;
            if line.ends_with(READY.as_bytes()) {
                return Ok(());
            }
            if let (true, Binary::Copied { path, .. }) =
                (line.ends_with(WANTS_BINARY.as_bytes()), &self.binary)
            {
                let copied = File::open(path).and_then(|mut file| std::io::copy(&mut file, output));
                copied.with_context(|| format!("cannot copy {}", path.display()))?;
            }
        }
        bail!("ssh ended before sapwood started")
    }

    fn with_advice(&self, cause: String) -> String {
        let advice = if cause.contains("Host key verification failed") {
            "log in once with ssh to check the host's key"
        } else if cause.contains("Permission denied (") && !self.may_prompt {
            "load a key with ssh-add; ssh may ask for a password only with one host, at a terminal"
        } else if cause.contains("GLIBC_") || cause.contains("Exec format error") {
            "give a static build for this host with --binary, or an installed one with --remote-binary"
        } else {
            return cause;
        };
        format!("{cause} ({advice})")
    }
}

impl Binary {
    /// One line without `!` or quotes of its own kind, so that csh and fish pass it on unchanged.
    fn script(&self) -> String {
        let (fingerprint, size, system) = match self {
            Binary::Installed(path) => {
                let (home, path) =
                    path.strip_prefix("~/").map_or(("", path.as_str()), |path| ("\"$HOME\"/", path));
                return format!("exec {home}{} launch agent", shell_word(path));
            }
            Binary::Copied { fingerprint, size, system, .. } => (fingerprint, size, system),
        };
        let other_system = system.as_ref().map_or(String::new(), |system| {
            format!(
                r#"if [ "$(uname -sm)" = "{system}" ]; then :; elif command -v sapwood >/dev/null; then exec sapwood launch agent;
                else echo "this host is $(uname -sm), not {system}: install sapwood on it, or give a build for it with --binary" >&2; exit 1; fi;"#
            )
        });
        let script = format!(
            r#"{other_system} umask=$(umask); umask 077; d="${{XDG_CACHE_HOME:-$HOME/.cache}}/sapwood/bin/{fingerprint}";
            [ -x "$d/sapwood" ] || {{
                mkdir -p "$d" && t=$(mktemp "$d/part.XXXXXX") && echo {WANTS_BINARY} && head -c {size} >"$t" &&
                [ $(wc -c <"$t") -eq {size} ] && chmod 700 "$t" && {{ ln "$t" "$d/sapwood" 2>/dev/null || [ -x "$d/sapwood" ] || mv "$t" "$d/sapwood"; }};
                rm -f "$t";
            }};
            umask $umask; exec "$d/sapwood" launch agent"#
        );
        script.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Session {
    /// Why the session broke: ssh's own last words if it has any, or else `seen`.
    pub fn explain(&mut self, seen: &str) -> String {
        let ended = wait_for(EXIT_WAIT, || self.ssh.try_wait().ok().flatten()).is_some();
        match tail(&self.errors) {
            words if words.is_empty() => seen.to_owned(),
            words if ended => words,
            words => format!("{seen}; {words}"),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if wait_for(EXIT_WAIT, || self.ssh.try_wait().ok().flatten()).is_none() {
            let _ = self.ssh.kill().and_then(|()| self.ssh.wait()); // it may just have ended
        }
    }
}
