//! The scheduling policies of sapwood, as pure code.
//!
//! Nothing here sees a connection, a file or a clock. The live root and the simulators call the same code.

pub mod batch;
pub mod dag;
pub mod mapping;
pub mod utility;
