//! The three ways to declare a form.
//!
//! `Name for Type` makes a new form `Name`; `impl Type` makes a type its own form. Each field names its form.
//! A field that ends in `= default` came later, and gets the default where the body ends before it.

/// A struct that can gain fields: a length and a body. A closing `..base` fills the fields that are not listed.
#[doc(hidden)]
#[macro_export]
macro_rules! __record {
    ($(#[$doc:meta])* $vis:vis $name:ident for $value:ty { $($fields:tt)* }) => {
        $(#[$doc])* $vis enum $name {}
        $crate::__record!(@ $name, $value, $($fields)*);
    };
    (impl $value:ty { $($fields:tt)* }) => { $crate::__record!(@ $value, $value, $($fields)*); };
    (@ $name:ty, $value:ty, $($field:ident: $form:ty $(= $default:expr)?),* $(, $(..$base:expr)?)?) => {
        impl $crate::codec::Form for $name {
            type Value = $value;
            fn put(value: &$value, out: &mut $crate::codec::Writer) {
                out.body(|out| { $(<$form as $crate::codec::Form>::put(&value.$field, out);)* });
            }
            fn take(input: &mut $crate::codec::Reader) -> Result<$value, $crate::codec::CodecError> {
                type Value = $value;
                input.body(|input| {
                    Ok(Value { $($field: $crate::__field!(input, $form $(, $default)?),)* $($(..$base)?)? })
                })
            }
        }
    };
}

/// A struct that will never gain a field: its fields and no length. A tuple struct's fields are `0`, `1`.
#[doc(hidden)]
#[macro_export]
macro_rules! __fixed {
    ($(#[$doc:meta])* $vis:vis $name:ident for $value:ty { $($fields:tt)* }) => {
        $(#[$doc])* $vis enum $name {}
        $crate::__fixed!(@ $name, $value, $($fields)*);
    };
    (impl $value:ty { $($fields:tt)* }) => { $crate::__fixed!(@ $value, $value, $($fields)*); };
    (@ $name:ty, $value:ty, $($field:tt: $form:ty),* $(,)?) => {
        impl $crate::codec::Form for $name {
            type Value = $value;
            #[inline]
            fn put(value: &$value, out: &mut $crate::codec::Writer) {
                $(<$form as $crate::codec::Form>::put(&value.$field, out);)*
            }
            #[inline]
            #[allow(clippy::init_numbered_fields)]
            fn take(input: &mut $crate::codec::Reader) -> Result<$value, $crate::codec::CodecError> {
                type Value = $value;
                Ok(Value { $($field: $crate::__field!(input, $form)),* })
            }
        }
    };
}

/// An enum that can gain variants, which can gain fields: a tag, a length and a body.
///
/// Variants are `1 => Unit`, `2 => Tuple(any_name: Form)` or `3 => Struct { field: Form }`. A closing
/// `_ => Variant` names a variant `(u32, Vec<u8>)` that carries an unknown tag and its body.
#[doc(hidden)]
#[macro_export]
macro_rules! __tagged {
    ($(#[$doc:meta])* $vis:vis $name:ident for $value:ty { $($variants:tt)* }) => {
        $(#[$doc])* $vis enum $name {}
        $crate::__tagged!(@ $name, $value, $($variants)*);
    };
    (impl $value:ty { $($variants:tt)* }) => { $crate::__tagged!(@ $value, $value, $($variants)*); };
    (@ $name:ty, $value:ty, $(
        $tag:literal => $variant:ident
        $(($($part:ident: $part_form:ty $(= $part_default:expr)?),* $(,)?))?
        $({$($field:ident: $form:ty $(= $default:expr)?),* $(,)?})?
    ),* $(, $(_ => $other:ident $(,)?)?)?) => {
        impl $crate::codec::Known for $name {}

        #[allow(unused_variables)]
        #[deny(unreachable_patterns)] // a tag that is used twice
        impl $crate::codec::Form for $name {
            type Value = $value;
            fn put(value: &$value, out: &mut $crate::codec::Writer) {
                type Value = $value;
                match value {
                    $(Value::$variant $(($($part),*))? $({$($field),*})? => {
                        out.number::<u32>($tag);
                        out.body(|out| {
                            $($(<$part_form as $crate::codec::Form>::put($part, out);)*)?
                            $($(<$form as $crate::codec::Form>::put($field, out);)*)?
                        });
                    })*
                    $($(Value::$other(tag, body) => {
                        out.number(tag);
                        out.bytes(body);
                    })?)?
                }
            }
            fn take(input: &mut $crate::codec::Reader) -> Result<$value, $crate::codec::CodecError> {
                type Value = $value;
                match input.number::<u32>()? {
                    $($tag => input.body(|input| Ok(Value::$variant
                        $(($($crate::__field!(input, $part_form $(, $part_default)?)),*))?
                        $({$($field: $crate::__field!(input, $form $(, $default)?)),*})?
                    )),)*
                    tag => $crate::__unknown!(input, tag $($(, Value::$other)?)?),
                }
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __field {
    ($input:ident, $form:ty) => {
        <$form as $crate::codec::Form>::take($input)?
    };
    ($input:ident, $form:ty, $default:expr) => {
        if $input.at_end() { $default } else { $crate::__field!($input, $form) }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __unknown {
    ($input:ident, $tag:ident) => {
        Err($input.unknown($tag))
    };
    ($input:ident, $tag:ident, $variant:expr) => {
        Ok($variant($tag, $input.bytes()?))
    };
}
