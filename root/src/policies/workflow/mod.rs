//! workflow

use crate::scheduler::{Core, Policy};
use std::collections::BTreeMap;

pub(super) fn open(_: &Core, _: &BTreeMap<String, Vec<u8>>) -> Option<Box<dyn Policy>> {
    None
}

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "workflow-choices")]
pub struct Choices {}
