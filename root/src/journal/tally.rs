//! Counts what has been committed, both in the journal and in a small file beside it. If the journal loses its
//! end, however cleanly, the difference says what is gone.

use super::folder::beside;
use super::schema::checksum;
use rusqlite::Connection;
use sapwood_protocol::JobId;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub const SUFFIX: &str = "-tally";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub commits: i64,
    pub results: i64,
    pub last_job: JobId,
}

impl Tally {
    pub fn of_journal(db: &Connection) -> rusqlite::Result<Tally> {
        db.prepare_cached("SELECT commits, results, last_job FROM tally")?.query_row([], |row| {
            Ok(Tally { commits: row.get(0)?, results: row.get(1)?, last_job: row.get(2)? })
        })
    }

    pub fn save(self, db: &Connection) -> rusqlite::Result<()> {
        let mut update = db.prepare_cached("UPDATE tally SET commits = ?, results = ?, last_job = ?")?;
        update.execute((self.commits, self.results, self.last_job)).map(drop)
    }

    pub fn highest(self, other: Tally) -> Tally {
        Tally {
            commits: self.commits.max(other.commits),
            results: self.results.max(other.results),
            last_job: self.last_job.max(other.last_job),
        }
    }

    /// What the file beside this journal says, if it can be trusted.
    pub fn noted(path: &Path) -> Option<Tally> {
        let line = std::fs::read_to_string(beside(path, SUFFIX)).ok()?;
        let mut words = line.split_whitespace();
        let (commits, results) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Tally { commits, results, last_job: words.next()?.parse().ok()? }).filter(|it| it.line() == line)
    }

    /// In place and unflushed, so it needs no room and no time. It may lag, but is never ahead.
    pub fn note(self, file: &File) {
        let _ = file.write_all_at(self.line().as_bytes(), 0);
    }

    fn line(self) -> String {
        let counts = format!("{:20} {:20} {:10}", self.commits, self.results, self.last_job);
        format!("{counts} {:08x}\n", checksum(&[], counts.as_bytes()))
    }

    /// In words, what `self` has that `kept` lacks.
    pub fn beyond(self, kept: Tally) -> Option<String> {
        let jobs = match self.last_job.saturating_sub(kept.last_job) {
            0 => String::new(),
            1 => format!(", and job {}, which must be submitted again", self.last_job),
            _ => format!(
                ", and jobs {} to {}, which must be submitted again",
                kept.last_job + 1,
                self.last_job
            ),
        };
        (self.commits > kept.commits).then(|| {
            format!(
                "dropped its last {} commits, with {} results, whose tasks run again{jobs}; repeat any cancel, \
                 forget or revoke from that time",
                self.commits.saturating_sub(kept.commits),
                self.results.saturating_sub(kept.results)
            )
        })
    }
}
