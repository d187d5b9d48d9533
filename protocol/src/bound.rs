//! The bound.
