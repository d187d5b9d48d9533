//! Where a form puts its bytes.

use bincode::config::standard;
use bincode::error::EncodeError;
use std::io::{self, Write};

/// Writing cannot fail on the way: a stream's first error is kept for the end.
pub struct Writer<'a>(pub(super) Sink<'a>);

pub(super) enum Sink<'a> {
    Memory(&'a mut Vec<u8>),
    Count(usize),
    Stream(&'a mut dyn Write, io::Result<()>),
}

/// The largest number that bincode writes as one byte.
const ONE_BYTE_MAX: usize = 250;

impl Writer<'_> {
    /// Appends to `out`.
    pub fn to(out: &mut Vec<u8>) -> Writer<'_> {
        Writer(Sink::Memory(out))
    }

    /// As they are, with no length.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        match &mut self.0 {
            Sink::Memory(out) => out.extend_from_slice(bytes),
            Sink::Count(count) => *count += bytes.len(),
            Sink::Stream(out, outcome @ Ok(())) => *outcome = out.write_all(bytes),
            Sink::Stream(_, Err(_)) => {}
        }
    }

    /// With their length.
    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len());
        self.raw(bytes);
    }

    #[inline]
    pub fn number<T: bincode::Encode>(&mut self, number: T) {
        let written = match &mut self.0 {
            Sink::Memory(out) => bincode::encode_into_writer(number, Appending(out), standard()),
            _ => bincode::encode_into_writer(number, self, standard()),
        };
        written.expect("these writers take any write");
    }

    /// What `fields` writes, after its length. For a stream it is called twice, first to count.
    #[inline]
    pub fn body(&mut self, fields: impl Fn(&mut Writer)) {
        match &mut self.0 {
            Sink::Memory(out) => {
                let at = out.len();
                out.push(0);
                fields(&mut Writer(Sink::Memory(out)));
                match out.len() - at - 1 {
                    length @ ..=ONE_BYTE_MAX => out[at] = length as u8,
                    length => widen(out, at, length),
                }
            }
            Sink::Count(count) => {
                let length = Writer::count(fields);
                *count += length;
                self.number(length);
            }
            Sink::Stream(..) => {
                self.number(Writer::count(&fields));
                fields(self);
            }
        }
    }

    pub(super) fn count(fields: impl FnOnce(&mut Writer)) -> usize {
        let mut counter = Writer(Sink::Count(0));
        fields(&mut counter);
        let Sink::Count(count) = counter.0 else { unreachable!("a writer keeps its sink") };
        count
    }
}

/// Puts a length of several bytes where one byte was left for it.
fn widen(out: &mut Vec<u8>, at: usize, length: usize) {
    let mut prefix = [0; 9];
    let used = bincode::encode_into_slice(length, &mut prefix, standard()).expect("9 bytes hold any length");
    out.splice(at..=at, prefix[..used].iter().copied());
}

/// Small enough to be inlined, so that a number's few bytes are copied without a call.
struct Appending<'a>(&'a mut Vec<u8>);

impl bincode::enc::write::Writer for Appending<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

impl bincode::enc::write::Writer for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.raw(bytes);
        Ok(())
    }
}
