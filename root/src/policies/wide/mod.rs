//! wide

use crate::scheduler::{Core, Policy};
use std::collections::BTreeMap;

pub(super) fn open(_: &Core, _: &BTreeMap<String, Vec<u8>>) -> Option<Box<dyn Policy>> {
    None
}
