//! A list or table that is still being written, cut between its lines or rows.

use crate::draft::Draft;
use crate::error::{Fault, PlanError, fault, refuse};
use crate::limits::{LINE_MAX, LIST_MAX, TABLE_MAX};
use crate::options::SourceOption;
use crate::prepare::Prepared;
use crate::read::{self, Given, Layout};
use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 16;
/// A list that ends this soon after its first byte, and within `BUFFER_MAX`, is planned whole.
const GRACE: Duration = Duration::from_millis(300);
const BUFFER_MAX: usize = 8 << 20;
const PIECE_TASKS: usize = 10_000;
const PIECE_BYTES: usize = 200_000;

type Planning<'a> = dyn FnMut(Given) -> Result<Prepared, PlanError> + 'a;

pub(super) struct List {
    chunks: Receiver<io::Result<Vec<u8>>>,
    buffer: Vec<u8>,
    has_ended: bool,
    /// When the first byte came.
    began: Option<Instant>,
    /// The byte that ends a line.
    ending: u8,
    is_table: bool,
    batch: usize,
    /// A table's titles and header, which stand before each piece.
    head: Option<(Vec<u8>, Layout)>,
    /// How many lines stood before the buffer, without the head.
    lines: usize,
    has_begun: bool,
    /// On lines that made no task.
    pub remarks: Vec<String>,
}

impl List {
    pub fn read(mut input: impl Read + Send + 'static, draft: &Draft) -> List {
        let (sender, chunks) = sync_channel(CHUNKS_AHEAD);
        std::thread::spawn(move || {
            let mut chunk = vec![0; CHUNK_BYTES];
            loop {
                match input.read(&mut chunk) {
                    Ok(0) => break,
                    Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                    Err(cause) => break drop(sender.send(Err(cause))),
                    Ok(length) if sender.send(Ok(chunk[..length].to_vec())).is_err() => break,
                    Ok(_) => {}
                }
            }
        });
        let is_table = matches!(draft.sources[..], [SourceOption::Rows(_)]);
        let ending = if draft.flags.null && !is_table { 0 } else { b'\n' };
        let batch = draft.flags.batch.unwrap_or(1).max(1) as usize;
        let (buffer, has_ended, began, head) = (Vec::new(), false, None, None);
        List {
            chunks,
            buffer,
            has_ended,
            began,
            ending,
            is_table,
            batch,
            head,
            lines: 0,
            has_begun: false,
            remarks: Vec::new(),
        }
    }

    pub fn is_spent(&self) -> bool {
        self.has_ended && self.buffer.is_empty()
    }

    /// Takes what comes within that time, and what is ready after it, until the buffer has `most` bytes.
    fn fill(&mut self, mut patience: Duration, most: usize) -> Result<(), PlanError> {
        while !self.has_ended && self.buffer.len() < most {
            match self.chunks.recv_timeout(std::mem::take(&mut patience)) {
                Ok(chunk) => self
                    .buffer
                    .extend(chunk.map_err(|cause| fault!(UnreadableFile, "cannot read stdin: {cause}"))?),
                Err(RecvTimeoutError::Disconnected) => self.has_ended = true,
                Err(RecvTimeoutError::Timeout) => break,
            }
            self.began.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    /// Where each of the next tasks' lines end in the buffer.
    fn ends(&self) -> Vec<usize> {
        let (mut ends, mut lines, mut is_blank) = (Vec::new(), 0, true);
        let (mut is_quoted, mut may_open) = (false, self.is_table);
        for (at, &byte) in self.buffer.iter().enumerate() {
            if byte == self.ending && !is_quoted {
                if !std::mem::replace(&mut is_blank, true) || self.ending == 0 {
                    lines += 1;
                    ends.extend((lines % self.batch == 0).then_some(at + 1));
                }
                if ends.len() == PIECE_TASKS || ends.last() > Some(&PIECE_BYTES) {
                    return ends;
                }
            }
            is_blank &= byte.is_ascii_whitespace();
            if byte == b'"' && (is_quoted || may_open) {
                // Of two quotes in a row, the second opens again.
                (is_quoted, may_open) = (!is_quoted, true);
            } else if self.is_table && byte != b' ' {
                let parts = |byte| {
                    self.head.as_ref().map_or(b",\t;|".contains(&byte), |head| head.1.separator == byte)
                };
                may_open = byte == b'\n' || parts(byte);
            }
        }
        ends.extend(
            Some(self.buffer.len()).filter(|&end| self.has_ended && end > 0 && ends.last() != Some(&end)),
        );
        ends
    }

    /// UTF-16, and lines that end in a lone return, are only read whole.
    fn can_be_cut(&self) -> bool {
        let has_lone_return = self.buffer.contains(&b'\r') && !self.buffer.contains(&b'\n');
        !matches!(self.buffer[..], [0xfe | 0xff, ..]) && (self.ending == 0 || !has_lone_return)
    }

    pub fn take(&mut self, patience: Duration, plan: &mut Planning) -> Result<Option<Prepared>, PlanError> {
        if !self.has_begun {
            let limit = if self.is_table { TABLE_MAX } else { LIST_MAX };
            self.fill(patience, if self.can_be_cut() { BUFFER_MAX } else { limit + 1 })?;
            if self.buffer.len() > limit {
                refuse!(OverLimit, "stdin is over the limit of {limit} bytes");
            }
            if self.has_ended {
                return plan(Given { bytes: std::mem::take(&mut self.buffer), layout: None }).map(Some);
            }
            let may_end =
                self.buffer.len() < BUFFER_MAX && self.began.is_none_or(|began| began.elapsed() < GRACE);
            if may_end || !self.can_be_cut() || (self.is_table && self.head.is_none() && !self.take_head()?) {
                return Ok(None);
            }
            self.has_begun = true;
        }
        let is_short = self.ends().is_empty();
        self.fill(
            if is_short { patience } else { Duration::ZERO },
            if is_short { BUFFER_MAX } else { PIECE_BYTES },
        )?;
        let mut ends = &self.ends()[..];
        if ends.is_empty() && self.buffer.len() >= BUFFER_MAX {
            let line = self.line(1 + self.head_lines());
            refuse!(
                OverLimit,
                "stdin, line {line}: longer than the limit of {LINE_MAX} bytes, or a quote is never closed"
            );
        }
        // A bad line is found by halving, so that those before it run.
        while let Some(&end) = ends.last() {
            let (head, layout) =
                self.head.as_ref().map_or((&[][..], None), |(head, layout)| (head, Some(*layout)));
            let mut prepared = match plan(Given { bytes: [head, &self.buffer[..end]].concat(), layout }) {
                Err(error) if error.fault() == Fault::NoItems => {
                    self.remarks.extend(self.renumbered(&error.to_string()));
                    None
                }
                Err(error) if ends.len() == 1 => return Err(self.placed(&error, end)),
                Err(_) => {
                    ends = &ends[..ends.len() / 2];
                    continue;
                }
                Ok(prepared) => Some(prepared),
            };
            if let Some(Prepared { plan, .. }) = &mut prepared {
                plan.remarks_mut()
                    .for_each(|remark| *remark = self.renumbered(remark).unwrap_or(remark.clone()));
            }
            self.lines += self.buffer.drain(..end).filter(|&byte| byte == self.ending).count();
            return Ok(prepared);
        }
        Ok(None)
    }

    /// False while there are too few rows to tell the header.
    fn take_head(&mut self) -> Result<bool, PlanError> {
        let (ends, is_full) = (self.ends(), self.buffer.len() >= BUFFER_MAX);
        let sample = &self.buffer[..ends.last().map_or(0, |&end| end)];
        let Some((lines, layout)) = read::head_of(sample, is_full) else {
            return match is_full {
                true => Err(fault!(
                    BadList,
                    "stdin has no header with a row under it in its first {BUFFER_MAX} bytes"
                )),
                false => Ok(false),
            };
        };
        let end: usize = sample.split_inclusive(|&byte| byte == b'\n').take(lines).map(<[u8]>::len).sum();
        self.head = Some((self.buffer.drain(..end).collect(), layout));
        Ok(true)
    }

    fn head_lines(&self) -> usize {
        self.head.as_ref().map_or(0, |(head, _)| head.iter().filter(|&&byte| byte == b'\n').count())
    }

    /// The whole input's number for a line of the piece.
    fn line(&self, in_piece: usize) -> usize {
        in_piece + if in_piece > self.head_lines() { self.lines } else { 0 }
    }

    /// The readers of lists start what they say with a line of the piece.
    fn renumbered(&self, message: &str) -> Option<String> {
        let rest = message.strip_prefix("stdin, line ")?;
        let (number, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        Some(format!("stdin, line {}{rest}", self.line(number.parse().ok()?)))
    }

    /// The error of the one task whose lines end there.
    fn placed(&self, error: &PlanError, end: usize) -> PlanError {
        let blanks = self.buffer[..end].iter().take_while(|byte| byte.is_ascii_whitespace());
        let line = self.line(1 + self.head_lines() + blanks.filter(|&&byte| byte == self.ending).count());
        let message = self.renumbered(&error.to_string());
        PlanError::new(error.fault(), message.unwrap_or_else(|| format!("stdin, line {line}: {error}")))
    }
}
