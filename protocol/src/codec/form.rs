//! What a form is, and the forms of numbers, text and containers. Their bytes are bincode's.

use super::error::{CodecError, RECORD_MAX};
use super::reader::{Reader, unreadable};
use super::writer::{Sink, Writer};
use bincode::config::standard;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

/// The memory that a list gets before its items have come.
const LIST_AHEAD: usize = 1 << 20;

/// A layout in bytes for `Value`. It takes one byte at least.
pub trait Form {
    type Value;
    fn put(value: &Self::Value, out: &mut Writer);
    fn take(input: &mut Reader) -> Result<Self::Value, CodecError>;
}

/// Appends the value to `out`.
pub fn put<F: Form>(value: &F::Value, out: &mut Vec<u8>) {
    F::put(value, &mut Writer::to(out));
}

pub fn to_bytes<F: Form>(value: &F::Value) -> Vec<u8> {
    let mut out = Vec::new();
    put::<F>(value, &mut out);
    out
}

pub fn size<F: Form>(value: &F::Value) -> usize {
    Writer::count(|out| F::put(value, out))
}

/// The value must fill `bytes`.
pub fn from_bytes<F: Form>(bytes: &[u8]) -> Result<F::Value, CodecError> {
    let mut input = Reader::of_slice(bytes);
    let value = F::take(&mut input)?;
    if input.at_end() { Ok(value) } else { Err(CodecError::malformed("bytes are left over")) }
}

/// Writes the value without holding its bytes. `out` should be buffered.
pub fn write<F: Form>(value: &F::Value, out: &mut impl Write) -> Result<(), CodecError> {
    let mut writer = Writer(Sink::Stream(out, Ok(())));
    F::put(value, &mut writer);
    match writer.0 {
        Sink::Stream(_, Err(error)) => Err(CodecError::Unwritten(error.to_string())),
        _ => Ok(()),
    }
}

/// The same for reading, up to [`RECORD_MAX`] bytes. What follows the value is left unread.
pub fn read<F: Form>(source: &mut impl Read) -> Result<F::Value, CodecError> {
    F::take(&mut Reader::of_stream(source, RECORD_MAX))
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Form for $number {
            type Value = Self;
            #[inline]
            fn put(value: &Self, out: &mut Writer) {
                out.number(value);
            }
            #[inline]
            fn take(input: &mut Reader) -> Result<Self, CodecError> {
                input.number()
            }
        }
    )*};
}
// Not `u8`, so that `Vec<u8>` can have a form that copies it whole.
numbers!(bool, u16, u32, u64, usize, i32, i64, f32, f64, Duration, [u8; 32]);

macro_rules! tuples {
    ($(($($at:tt $form:ident),*))*) => {$(
        impl<$($form: Form),*> Form for ($($form,)*) {
            type Value = ($($form::Value,)*);
            fn put(value: &Self::Value, out: &mut Writer) {
                $($form::put(&value.$at, out);)*
            }
            fn take(input: &mut Reader) -> Result<Self::Value, CodecError> {
                Ok(($($form::take(input)?,)*))
            }
        }
    )*};
}
tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));

impl Form for Vec<u8> {
    type Value = Self;
    #[inline]
    fn put(value: &Self, out: &mut Writer) {
        out.bytes(value);
    }
    #[inline]
    fn take(input: &mut Reader) -> Result<Self, CodecError> {
        input.bytes()
    }
}

impl Form for String {
    type Value = Self;
    #[inline]
    fn put(value: &Self, out: &mut Writer) {
        out.bytes(value.as_bytes());
    }
    #[inline]
    fn take(input: &mut Reader) -> Result<Self, CodecError> {
        String::from_utf8(input.bytes()?).map_err(CodecError::malformed)
    }
}

impl<F: Form> Form for Option<F> {
    type Value = Option<F::Value>;
    fn put(value: &Self::Value, out: &mut Writer) {
        out.number(value.is_some());
        value.iter().for_each(|value| F::put(value, out));
    }
    fn take(input: &mut Reader) -> Result<Self::Value, CodecError> {
        input.number::<bool>()?.then(|| F::take(input)).transpose()
    }
}

impl Form for Arc<str> {
    type Value = Self;
    fn put(value: &Self, out: &mut Writer) {
        out.bytes(value.as_bytes());
    }
    fn take(input: &mut Reader) -> Result<Self, CodecError> {
        String::take(input).map(Arc::from)
    }
}

macro_rules! pointers {
    ($($pointer:ident),*) => {$(
        impl<F: Form> Form for $pointer<F> {
            type Value = $pointer<F::Value>;
            fn put(value: &Self::Value, out: &mut Writer) {
                F::put(value, out);
            }
            fn take(input: &mut Reader) -> Result<Self::Value, CodecError> {
                F::take(input).map($pointer::new)
            }
        }
    )*};
}
pointers!(Arc, Box);

/// Writes a slice as `Vec<F>` would.
pub fn put_list<F: Form>(items: &[F::Value], out: &mut Writer) {
    out.number(items.len());
    items.iter().for_each(|item| F::put(item, out));
}

/// Memory follows the items that came, never the count that was claimed.
fn take_list<T>(
    input: &mut Reader,
    take: impl Fn(&mut Reader) -> Result<Option<T>, CodecError>,
) -> Result<Vec<T>, CodecError> {
    let mut items = Vec::new();
    for to_come in (1..=input.length()?).rev() {
        if items.len() == items.capacity() {
            items.reserve_exact(to_come.min(items.len().max(LIST_AHEAD / size_of::<T>().max(1))));
        }
        items.extend(take(input)?);
    }
    Ok(items)
}

impl<F: Form> Form for Vec<F> {
    type Value = Vec<F::Value>;
    fn put(value: &Self::Value, out: &mut Writer) {
        put_list::<F>(value, out);
    }
    fn take(input: &mut Reader) -> Result<Self::Value, CodecError> {
        take_list(input, |input| F::take(input).map(Some))
    }
}

impl<K: Form<Value: Ord>, V: Form> Form for BTreeMap<K, V> {
    type Value = BTreeMap<K::Value, V::Value>;
    fn put(map: &Self::Value, out: &mut Writer) {
        out.number(map.len());
        for (key, value) in map {
            K::put(key, out);
            V::put(value, out);
        }
    }
    fn take(input: &mut Reader) -> Result<Self::Value, CodecError> {
        (0..input.length()?).map(|_| <(K, V)>::take(input)).collect()
    }
}

/// Reads a [`tagged!`](super::tagged) record, or passes over it if its tag is unknown.
pub trait Known: Form {
    fn take_known(input: &mut Reader) -> Result<Option<Self::Value>, CodecError> {
        match Self::take(input) {
            Err(CodecError::Unknown(_)) => Ok(None),
            taken => taken.map(Some),
        }
    }
}

/// As `Vec<F>`, but records with unknown tags are left out.
pub struct Records<F>(PhantomData<F>);

impl<F: Known> Form for Records<F> {
    type Value = Vec<F::Value>;
    fn put(value: &Self::Value, out: &mut Writer) {
        put_list::<F>(value, out);
    }
    fn take(input: &mut Reader) -> Result<Self::Value, CodecError> {
        take_list(input, F::take_known)
    }
}

/// A type's own serde layout, which can then never change. For stored values only, since it believes lengths.
pub struct Plain<T>(PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Form for Plain<T> {
    type Value = T;
    fn put(value: &T, out: &mut Writer) {
        bincode::serde::encode_into_writer(value, out, standard()).expect("our own types encode");
    }
    fn take(input: &mut Reader) -> Result<T, CodecError> {
        bincode::serde::decode_from_reader(input, standard().with_limit::<RECORD_MAX>()).map_err(unreadable)
    }
}
