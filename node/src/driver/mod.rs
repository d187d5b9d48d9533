//! What a node does around its state machine, without I/O. The hub and the fault simulation both run it.

mod ancestors;
mod children;
mod io;
mod pending;
mod turn;

pub use ancestors::Ancestors;
pub use children::ChildTable;
pub use io::{Blobs, Links, Upstream, Work};
pub use pending::Pending;
pub use turn::Driver;
