//! What `validate` finds.

/// A counter or an index that disagrees with what it follows. It is always our own bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the root's state is inconsistent: {0}")]
pub struct Violation(pub &'static str);

impl Violation {
    pub fn unless(holds: bool, rule: &'static str) -> Result<(), Violation> {
        if holds { Ok(()) } else { Err(Violation(rule)) }
    }
}
