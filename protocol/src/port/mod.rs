//! Former names of [`crate::node::uplink`].

#![doc(hidden)]

pub use crate::node::uplink::{
    CHUNK_BYTES_MAX, CHUNK_S, Direction, Lane, LinkEstimate, Turn as Stint, UplinkScheduler as Port,
};
