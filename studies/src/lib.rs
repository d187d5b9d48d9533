//! Simulators that compare sapwood's scheduling policies.

pub mod batch;
pub mod dag;
pub mod mapping;
pub mod utility;
