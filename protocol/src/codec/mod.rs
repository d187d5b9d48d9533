//! The one place that turns values into bytes and back.
//!
//! A [`Form`] is a layout in bytes, declared apart from the type that it carries, so that the type can change
//! while the bytes do not. Values are written from where they lie and read into their place.
//!
//! ```
//! use sapwood_protocol::codec;
//!
//! #[derive(Debug, PartialEq)]
//! struct File { path: String, mode: u32 }
//!
//! codec::record!(Before for File { path: String, ..File { path: String::new(), mode: 0 } });
//! codec::record!(Now for File { path: String, mode: u32 = 0o644 });
//!
//! let old = codec::to_bytes::<Before>(&File { path: "a".into(), mode: 0 });
//! assert_eq!(codec::from_bytes::<Now>(&old).unwrap(), File { path: "a".into(), mode: 0o644 });
//! ```
//!
//! Fields are only ever appended, each with a default. Tags are never used again.

mod declare;
mod error;
mod form;
mod later;
mod plain;
mod reader;
mod writer;

pub use crate::{__fixed as fixed, __record as record, __tagged as tagged};
pub use error::{CodecError, FRAME_MAX, RECORD_MAX};
pub use form::{Form, Known, Plain, Records, from_bytes, put, put_list, read, size, to_bytes, write};
pub use later::{Intact, KeepsLater, Later};
pub use plain::{decode, decode_record, encode, encode_into, read_record};
pub use reader::Reader;
pub use writer::Writer;
