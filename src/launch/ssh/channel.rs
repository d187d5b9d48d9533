//! What travels over ssh's stdin and stdout: messages, and the UDP packets of a node that has no other way.
//!
//! A frame is a flow, a length (both little-endian `u16`) and that many bytes. Flow 0 holds a message in JSON,
//! or nothing as a heartbeat. Any other flow is the port of one of the node's sockets.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

const HEARTBEAT: Duration = Duration::from_secs(5);
pub const SILENCE: Duration = Duration::from_secs(30);
pub const PACKET_MAX: usize = u16::MAX as usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Tunnel {
    /// Where UDP gets no answer
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Start a node that outlives the connection.
    Start,
    /// Start a node that ends with the connection and leaves nothing behind.
    StartTied,
    /// Carry the packets of a running node again.
    Resume,
    Stop,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub action: Action,
    pub pool: u64,
    pub name: String,
    pub ticket: String,
    /// Where the node's parent may be. None means the root of the ticket.
    pub parents: Vec<String>,
    pub tunnel: Tunnel,
    pub setup: Option<String>,
    pub arguments: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// `addresses` are where children can reach it.
    Running {
        fresh: bool,
        tunnelled: bool,
        addresses: Vec<String>,
    },
    Stopped,
    NotRunning,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Order(Order),
    Outcome(Outcome),
    /// Ends a tied node.
    Leave,
    /// The far end has no more to do, and should not be called again.
    Done,
}

pub enum Frame<'a> {
    Message(Message),
    Packet { flow: u16, bytes: &'a [u8] },
}

/// A write that waits holds up packets in their socket's buffer, so nothing queues without bound.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<File>>);

impl Sender {
    /// Sends heartbeats for as long as a clone lives.
    pub fn new(output: File) -> Sender {
        let output = Arc::new(Mutex::new(output));
        let weak = Arc::downgrade(&output);
        std::thread::spawn(move || {
            while weak.upgrade().is_some_and(|output| Sender(output).packet(0, &[]).is_ok()) {
                std::thread::sleep(HEARTBEAT);
            }
        });
        Sender(output)
    }

    pub fn message(&self, message: &Message) -> io::Result<()> {
        self.packet(0, &serde_json::to_vec(message)?)
    }

    pub fn packet(&self, flow: u16, bytes: &[u8]) -> io::Result<()> {
        let length =
            u16::try_from(bytes.len()).map_err(|_| io::Error::other("the options are over 64 kB"))?;
        let frame = [&flow.to_le_bytes(), &length.to_le_bytes(), bytes].concat();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&frame)
    }
}

/// A pipe whose reads fail after a silence.
pub struct TimeoutReader {
    pub input: File,
    pub silence: Duration,
}

impl Read for TimeoutReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let silence = Timespec::try_from(self.silence).ok();
        match poll(&mut [PollFd::new(&self.input, PollFlags::IN)], silence.as_ref())? {
            0 => Err(io::Error::new(io::ErrorKind::TimedOut, "the other end fell silent")),
            _ => self.input.read(buffer),
        }
    }
}

pub struct Receiver {
    input: BufReader<TimeoutReader>,
    body: Vec<u8>,
}

impl Receiver {
    pub fn new(input: File) -> Receiver {
        Receiver {
            input: BufReader::with_capacity(PACKET_MAX, TimeoutReader { input, silence: SILENCE }),
            body: Vec::new(),
        }
    }

    pub fn next(&mut self) -> io::Result<Frame<'_>> {
        loop {
            let mut head = [0; 4];
            self.input.read_exact(&mut head)?;
            self.body.resize(u16::from_le_bytes([head[2], head[3]]).into(), 0);
            self.input.read_exact(&mut self.body)?;
            match u16::from_le_bytes([head[0], head[1]]) {
                0 if self.body.is_empty() => {}
                0 => {
                    let other_version =
                        |_| io::Error::other("the sapwood at the other end is another version");
                    return serde_json::from_slice(&self.body).map(Frame::Message).map_err(other_version);
                }
                flow => return Ok(Frame::Packet { flow, bytes: &self.body }),
            }
        }
    }
}
