//! One run of `ssh`: it puts the binary on the host if need be, and starts the agent there.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use sapwood_protocol::text::shell_word;
use serde::{Deserialize, Serialize};

use super::channel::{Receiver, Sender, TimeoutReader};
use super::client::{LOGIN_SILENCE, Ssh};
use super::hosts::Host;
use crate::launch::process::{tail, wait_for};

/// The host's lines that are meant for us end in these. Login scripts may print others.
const WANTS_BINARY: &str = "sapwood wants its binary";
pub const READY: &str = "sapwood is ready";
const CHATTER_MAX: u64 = 1 << 20;
/// The mean pauses, in seconds, before a login that sshd dropped is tried again.
const RETRY_PAUSES: [f64; 5] = [0.5, 1.0, 2.0, 4.0, 8.0];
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
    pub ssh: Ssh,
    pub host: Host,
    pub binary: Binary,
}

pub struct Session {
    ssh: Child,
    errors: File,
}

impl Login {
    pub fn open(&self) -> Result<(Session, Sender, Receiver)> {
        for pause in RETRY_PAUSES {
            match self.open_once() {
                Err(error) if !self.ssh.may_prompt && was_dropped(&error.to_string()) => {
                    std::thread::sleep(Duration::from_secs_f64(pause * rand::random_range(0.5..1.5)));
                }
                opened => return opened,
            }
        }
        self.open_once()
    }

    fn open_once(&self) -> Result<(Session, Sender, Receiver)> {
        let errors = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut command = self.ssh.command(&self.host, &[]);
        command.arg(format!("exec sh -c {}", shell_word(&self.binary.script())));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.try_clone()?);
        let mut ssh = command.spawn().context("cannot run sh")?;
        let pipes = ssh.stdin.take().map(OwnedFd::from).zip(ssh.stdout.take().map(OwnedFd::from));
        let (output, input) = pipes.context("ssh has no pipes")?;
        let mut session = Session { ssh, errors };
        let (mut output, mut input) =
            (File::from(output), TimeoutReader { input: input.into(), silence: LOGIN_SILENCE });
        match self.bring_up(&mut output, &mut input) {
            Ok(()) => Ok((session, Sender::new(output), Receiver::new(input.input))),
            Err(error) => Err(anyhow!(self.ssh.with_advice(session.explain(&format!("{error:#}"))))),
        }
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
}

/// Whether sshd hung up without a reason, as it does when more than `MaxStartups` log in at once.
fn was_dropped(cause: &str) -> bool {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| cause.contains(phrase));
    // When a jump fails for a reason, the ssh behind it reports a closed connection too.
    says(&["_exchange_identification", "Connection closed by", "Connection reset by"])
        && !says(&[
            "open failed",
            "denied",
            "Host key",
            "Could not resolve",
            "connect to host",
            "authentication",
        ])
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
            if [ -f "$d/sapwood" ]; then [ -x "$d/sapwood" ] || {{ rm -f "$d/sapwood";
                echo "no program can run from $d (noexec): set XDG_CACHE_HOME on this host, or give --remote-binary" >&2; exit 1; }}; fi;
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
