//! Passing on what a later version wrote, without knowing what it is.

use super::error::CodecError;
use super::form::{Form, from_bytes};
use super::reader::Reader;
use super::writer::Writer;
use std::marker::PhantomData;
use std::sync::Arc;

/// As a record's last field, it holds the fields that the reader did not know, and writes them again. Between
/// peers of one version it is empty and costs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Later(Option<Arc<Kept>>);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Kept {
    fields: Box<[u8]>,
    /// The whole record as it came, where it was read as [`Intact`].
    record: Option<Box<[u8]>>,
}

impl Form for Later {
    type Value = Later;
    #[inline]
    fn put(value: &Later, out: &mut Writer) {
        value.0.iter().for_each(|kept| out.raw(&kept.fields));
    }
    #[inline]
    fn take(input: &mut Reader) -> Result<Later, CodecError> {
        if input.at_end() {
            return Ok(Later(None));
        }
        Ok(Later(Some(Arc::new(Kept { fields: input.pass_over()?.into(), record: None }))))
    }
}

pub trait KeepsLater: PartialEq {
    fn later(&self) -> &Later;
    fn later_mut(&mut self) -> &mut Later;
}

/// As `F`, but a record with anything unknown in it, at any depth, goes on as it came unless it was changed.
pub struct Intact<F>(PhantomData<F>);

impl<F: Form<Value: KeepsLater>> Form for Intact<F> {
    type Value = F::Value;
    fn put(value: &F::Value, out: &mut Writer) {
        match value.later().0.as_ref().and_then(|kept| kept.record.as_ref()) {
            Some(record) if from_bytes::<Self>(record).is_ok_and(|came| came == *value) => out.raw(record),
            _ => F::put(value, out),
        }
    }
    fn take(input: &mut Reader) -> Result<F::Value, CodecError> {
        let (mut value, record) = input.keeping(F::take)?;
        if let Some(record) = record {
            Arc::make_mut(value.later_mut().0.get_or_insert_default()).record = Some(record.into());
        }
        Ok(value)
    }
}
