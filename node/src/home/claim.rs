//! A file that names the process in a state folder, for filesystems where a lock cannot keep others out.

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const FILE_NAME: &str = "holder";

/// Given up when dropped.
#[derive(Debug)]
pub(super) struct Claim(PathBuf);

impl Claim {
    /// `None` if another process may hold the folder. `is_locked`: none on this machine does.
    ///
    /// Another machine's claim never lapses, since a root that is only frozen would wake and write to the journal.
    pub(super) fn take(folder: &Path, host: &str, is_locked: bool) -> io::Result<Option<Claim>> {
        let path = folder.join(FILE_NAME);
        let has_ended = |pid| Pid::from_raw(pid).is_none_or(|pid| test_kill_process(pid) == Err(Errno::SRCH));
        if holder(&path).is_some_and(|(pid, there)| there == host && (is_locked || has_ended(pid))) {
            fs::remove_file(&path)?;
        }
        // Of several that make a file at once, one succeeds, on NFS too.
        let mut file = match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            file => file?,
        };
        let claim = Claim(path);
        // On a full disk it stays empty, and still keeps others out.
        let _ = file.write_all(format!("{} {host}\n", std::process::id()).as_bytes());
        Ok(Some(claim))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0); // then the next start on this machine does
    }
}

fn holder(path: &Path) -> Option<(i32, String)> {
    let text = fs::read_to_string(path).ok()?;
    let (pid, host) = text.trim_end().split_once(' ')?;
    Some((pid.parse().ok().filter(|pid| *pid > 0)?, host.to_owned()))
}

/// What to add to a refusal, if a claim is its cause.
pub(super) fn advice(folder: &Path) -> String {
    let path = folder.join(FILE_NAME);
    let who = match holder(&path) {
        Some((pid, host)) => format!("process {pid} on {}", sapwood_protocol::text::printable(&host)),
        None if path.exists() => "it".to_owned(),
        None => return String::new(),
    };
    format!("; if {who} has ended, remove {}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_machine_is_refused_until_the_claim_is_given_up() {
        let folder = tempfile::tempdir().unwrap();
        let take = |host, is_locked| Claim::take(folder.path(), host, is_locked).unwrap();
        let first = take("login1", true).unwrap();
        assert!(take("login2", true).is_none() && take("login2", false).is_none());
        assert!(take("login1", false).is_none());
        assert!(advice(folder.path()).contains(&format!("process {} on login1", std::process::id())));
        drop(first);
        assert_eq!(advice(folder.path()), "");
        assert!(take("login2", false).is_some());
    }

    #[test]
    fn what_a_crash_left_is_taken_over_on_its_own_machine_only() {
        let folder = tempfile::tempdir().unwrap();
        for (pid, is_locked) in [(i32::MAX, false), (1, true)] {
            fs::write(folder.path().join(FILE_NAME), format!("{pid} login1\n")).unwrap();
            assert!(Claim::take(folder.path(), "login2", is_locked).unwrap().is_none());
            assert!(Claim::take(folder.path(), "login1", is_locked).unwrap().is_some());
        }
    }
}
