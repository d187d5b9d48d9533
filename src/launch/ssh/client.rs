//! The user's `ssh`: its command lines, and one login to a gateway that many of them share.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sapwood_protocol::text::shell_word;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::hosts::Host;
use crate::launch::node::shell_line;
use crate::launch::process::{tail, temporary_folder_in, wait_for};

/// Enough to type a password, or for the end of the binary to cross a slow link.
pub const LOGIN_SILENCE: Duration = Duration::from_secs(120);
/// For what ssh answers without the network.
const LOCAL_PATIENCE: Duration = Duration::from_secs(10);
/// A socket's whole path must fit in 104 bytes, with what we and ssh add to this.
const SOCKET_PARENT_MAX: usize = 60;

#[derive(Clone, Serialize, Deserialize)]
pub struct Ssh {
    /// A shell command, such as `ssh -F config`.
    pub program: String,
    /// Whether ssh may ask at the terminal.
    pub may_prompt: bool,
    pub gateway: Option<Host>,
    /// The socket of a [`SharedLogin`] to the gateway.
    pub shared: Option<PathBuf>,
}

impl Ssh {
    /// `options` go before the host. What is added to the command is run there.
    pub fn command(&self, host: &Host, options: &[&str]) -> Command {
        let mut command = Command::new("sh");
        // A tunnel must outlive the terminal at which its password was typed.
        command.arg("-c").arg(format!("trap '' HUP; exec {} \"$@\"", self.program)).arg("ssh");
        command.args(self.arguments(host, options)).env_remove("SAPWOOD_TICKET");
        if !self.may_prompt {
            // In a group of its own it misses the terminal's Ctrl-C, so the node can be ended in good order.
            command.process_group(0);
        }
        command
    }

    fn arguments(&self, host: &Host, options: &[&str]) -> Vec<String> {
        let always = ["-T", "-oRemoteCommand=none", "-oConnectTimeout=20", "-oServerAliveInterval=15"];
        let mut words: Vec<String> = always.iter().chain(options).map(|word| word.to_string()).collect();
        words.extend((!self.may_prompt).then(|| "-oBatchMode=yes".to_owned()));
        match &self.gateway {
            Some(gateway) if gateway.label() != host.label() => words.push(self.jump_through(gateway)),
            _ => {
                words.extend(self.shared.iter().map(|path| format!("-S{}", literal(&path.to_string_lossy()))))
            }
        }
        words.extend(host.user.as_ref().map(|user| format!("-l{user}")));
        words.extend(host.port.map(|port| format!("-p{port}")));
        words.push(host.name.clone());
        words
    }

    /// Unlike `-J`, this gives the jump the user's options and ours. The user's shell runs it, whichever that is.
    fn jump_through(&self, gateway: &Host) -> String {
        let script = shell_word(&format!("exec {} \"$@\"", self.program)).to_string();
        let rest = shell_line(&self.arguments(gateway, &[]));
        format!("-oProxyCommand=sh -c {} ssh -W '[%h]:%p' {}", literal(&script), literal(&rest))
    }

    /// Whether the user's config leads to this host through another.
    pub fn is_proxied(&self, host: &Host) -> bool {
        let mut ask = self.command(host, &["-G"]);
        let config = ask.stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
        let is_proxy = |line: &str| line.starts_with("proxyjump ") || line.starts_with("proxycommand ");
        String::from_utf8_lossy(&config).lines().any(is_proxy)
    }

    pub fn with_advice(&self, cause: String) -> String {
        let advice = if cause.contains("Host key verification failed") {
            "log in once with ssh to check the host's key"
        } else if cause.contains("Permission denied (") && !self.may_prompt {
            "load a key with ssh-add; ssh may ask for a password only at a terminal, for --via or a single host"
        } else if cause.contains("GLIBC_") || cause.contains("Exec format error") {
            "give a static build for this host with --binary, or an installed one with --remote-binary"
        } else {
            return cause;
        };
        format!("{cause} ({advice})")
    }
}

/// ssh replaces `%h` and the like.
fn literal(text: &str) -> String {
    text.replace('%', "%%")
}

/// A connection to a gateway, which asks for its password once. Once dropped, it ends with its last session.
pub struct SharedLogin {
    ssh: Ssh,
    gateway: Host,
    _folder: TempDir,
}

impl SharedLogin {
    /// `None` if the user's own `ControlMaster` is logged in already.
    pub fn open(ssh: &Ssh, gateway: &Host) -> Result<Option<SharedLogin>> {
        if finish(ssh.command(gateway, &["-Ocheck"]), LOCAL_PATIENCE).is_ok() {
            return Ok(None);
        }
        let usual = std::env::temp_dir();
        let folder = temporary_folder_in(if usual.as_os_str().len() > SOCKET_PARENT_MAX {
            Path::new("/tmp")
        } else {
            &usual
        })?;
        let ssh = Ssh { shared: Some(folder.path().join("s")), ..ssh.clone() };
        // The time ends it if this process is killed.
        let mut login = ssh.command(gateway, &["-oControlMaster=yes", "-oControlPersist=30"]);
        login.arg("true");
        match finish(login, LOGIN_SILENCE) {
            Ok(()) => Ok(Some(SharedLogin { ssh, gateway: gateway.clone(), _folder: folder })),
            Err(error) => bail!(ssh.with_advice(format!("{error:#}"))),
        }
    }

    pub fn socket(&self) -> Option<PathBuf> {
        self.ssh.shared.clone()
    }
}

impl Drop for SharedLogin {
    fn drop(&mut self) {
        let _ = finish(self.ssh.command(&self.gateway, &["-Ostop"]), LOCAL_PATIENCE); // it may have ended
    }
}

/// Fails with ssh's last words. No pipes, since a connection that stays would hold them open.
fn finish(mut command: Command, patience: Duration) -> Result<()> {
    let errors = tempfile::tempfile().context("cannot make a temporary file")?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors.try_clone()?);
    let mut ssh = command.spawn().context("cannot run sh")?;
    match wait_for(patience, || ssh.try_wait().ok().flatten()) {
        Some(status) if status.success() => Ok(()),
        Some(status) => bail!(
            Some(tail(&errors)).filter(|words| !words.is_empty()).unwrap_or(format!("ssh failed ({status})"))
        ),
        None => {
            let _ = ssh.kill().and_then(|()| ssh.wait()); // it may just have ended
            bail!("ssh did not log in within {} s", patience.as_secs())
        }
    }
}
