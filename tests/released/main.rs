//! A program written against the Rust API of version 0.1.0, by the paths that it had then.
//!
//! If this stops building, so do users' programs: mend the library, and leave these files as they are.

mod policies;
mod pool;
