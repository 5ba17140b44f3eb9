//! Walks a record as it is serialized.
//!
//! A save looks for what would not be read back as it was written. A restore of version 1 or 2 checks a record's
//! *shape*: a letter for each number and text in it, in order, which tells a `u64` from an `i64`.

use std::fmt;

use serde::ser::{self, Serialize};

/// The CRC-32 of the record's letters.
#[cold]
pub(super) fn shape_of(record: &impl Serialize) -> u32 {
    crc32fast::hash(&Letters::<true>::of(record).shape)
}

/// What a record shares with one that was read back as it was written.
#[derive(Default, PartialEq)]
pub(super) struct Digest {
    /// The sum of the hashes of its variants' names, and of the lengths of its named tuples.
    hash: u64,
    /// A named field that it leaves out.
    pub(super) skipped: Option<&'static str>,
}

#[inline]
pub(super) fn digest_of(record: &impl Serialize) -> Digest {
    Letters::<false>::of(record).digest
}

/// A tuple struct or variant that has two lengths in `records`. serde gives no other sign that one skips a field.
pub(super) fn shortened_tuple(records: &impl Serialize) -> Option<&'static str> {
    let mut tuples = Letters::<true>::of(records).tuples;
    tuples.sort_unstable();
    tuples.dedup();
    let mut pairs = tuples.iter().zip(tuples.iter().skip(1));
    pairs.find_map(|((name, _), (next, _))| (name == next).then_some(name.1))
}

/// A serializer that walks a record for its digest and, if `KEPT`, for the rest.
#[derive(Default)]
struct Letters<const KEPT: bool> {
    digest: Digest,
    shape: Vec<u8>,
    /// The length of each named tuple, by its enum, if it has one, and its name.
    tuples: Vec<((&'static str, &'static str), usize)>,
}

/// The inside of a compound value.
struct Parts<'a, const KEPT: bool> {
    letters: &'a mut Letters<KEPT>,
    /// Where a sequence or a map starts. Its order may differ from run to run, so its letters are
    /// sorted, and each is kept once.
    unordered_from: Option<usize>,
}

impl<const KEPT: bool> Letters<KEPT> {
    #[inline]
    fn of(record: &impl Serialize) -> Self {
        let mut letters = Self::default();
        // A type that fails here fails at the same point when it is restored.
        _ = record.serialize(&mut letters);
        letters
    }

    #[inline]
    fn variant(&mut self, name: &str) -> &mut Self {
        let mix = |hash: u64, byte| {
            (hash ^ u64::from(byte))
                .wrapping_mul(0x9E37_79B9_7F4A_7C15)
                .rotate_left(29)
        };
        self.digest.hash = self.digest.hash.wrapping_add(name.bytes().fold(1, mix));
        self
    }

    #[inline]
    fn tuple(
        &mut self,
        name: (&'static str, &'static str),
        len: usize,
    ) -> Result<Parts<'_, KEPT>, fmt::Error> {
        self.digest.hash = self.digest.hash.wrapping_add(len as u64);
        if KEPT {
            self.tuples.push((name, len));
        }
        self.parts(true)
    }

    #[inline]
    fn parts(&mut self, ordered: bool) -> Result<Parts<'_, KEPT>, fmt::Error> {
        Ok(Parts {
            unordered_from: (!ordered).then_some(self.shape.len()),
            letters: self,
        })
    }
}

macro_rules! leaves {
    ($($method:ident($($argument:ty),*) => $letters:literal,)*) => {$(
        fn $method(self, $(_: $argument),*) -> fmt::Result {
            if KEPT {
                self.shape.extend($letters);
            }
            Ok(())
        }
    )*};
}

macro_rules! wrappers {
    ($($method:ident($($argument:ty),*),)*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $(_: $argument,)* value: &T) -> fmt::Result {
            value.serialize(self)
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($argument:ty),*) => $name:ident, ordered: $ordered:literal;)*) => {$(
        type $name = Parts<'a, KEPT>;

        fn $method(self, $(_: $argument),*) -> Result<Parts<'a, KEPT>, fmt::Error> {
            self.parts($ordered)
        }
    )*};
}

impl<'a, const KEPT: bool> ser::Serializer for &'a mut Letters<KEPT> {
    type Ok = ();
    type Error = fmt::Error;

    fn is_human_readable(&self) -> bool {
        false
    }

    leaves! {
        serialize_bool(bool) => b"?",
        serialize_u8(u8) => b"B",
        serialize_i8(i8) => b"b",
        serialize_u16(u16) => b"U",
        serialize_u32(u32) => b"U",
        serialize_u64(u64) => b"U",
        serialize_u128(u128) => b"U",
        serialize_i16(i16) => b"I",
        serialize_i32(i32) => b"I",
        serialize_i64(i64) => b"I",
        serialize_i128(i128) => b"I",
        serialize_f32(f32) => b"f",
        serialize_f64(f64) => b"d",
        serialize_char(char) => b"T",
        serialize_str(&str) => b"T",
        serialize_none() => b"",
        serialize_unit() => b"",
        serialize_unit_struct(&'static str) => b"",
    }

    fn serialize_bytes(self, bytes: &[u8]) -> fmt::Result {
        // The same as a sequence of them.
        bytes
            .first()
            .map_or(Ok(()), |byte| self.serialize_u8(*byte))
    }

    wrappers! {
        serialize_some(),
        serialize_newtype_struct(&'static str),
    }

    compounds! {
        serialize_seq(Option<usize>) => SerializeSeq, ordered: false;
        serialize_map(Option<usize>) => SerializeMap, ordered: false;
        serialize_tuple(usize) => SerializeTuple, ordered: true;
        serialize_struct(&'static str, usize) => SerializeStruct, ordered: true;
    }

    type SerializeTupleStruct = Parts<'a, KEPT>;
    type SerializeTupleVariant = Parts<'a, KEPT>;
    type SerializeStructVariant = Parts<'a, KEPT>;

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> fmt::Result {
        self.variant(name).serialize_unit()
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        name: &str,
        value: &T,
    ) -> fmt::Result {
        value.serialize(self.variant(name))
    }

    fn serialize_tuple_struct(
        self,
        name: &'static str,
        len: usize,
    ) -> Result<Parts<'a, KEPT>, fmt::Error> {
        self.tuple(("", name), len)
    }

    fn serialize_tuple_variant(
        self,
        of: &'static str,
        _: u32,
        name: &'static str,
        len: usize,
    ) -> Result<Parts<'a, KEPT>, fmt::Error> {
        self.variant(name).tuple((of, name), len)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        _: usize,
    ) -> Result<Parts<'a, KEPT>, fmt::Error> {
        self.variant(name).parts(true)
    }
}

macro_rules! parts {
    ($($name:ident { $($method:ident($($argument:ty)?)),* $(; $skip:ident)? })*) => {$(
        impl<const KEPT: bool> ser::$name for Parts<'_, KEPT> {
            type Ok = ();
            type Error = fmt::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $argument,)? part: &T) -> fmt::Result {
                part.serialize(&mut *self.letters)
            })*

            $(fn $skip(&mut self, name: &'static str) -> fmt::Result {
                self.letters.digest.skipped = Some(name);
                Ok(())
            })?

            #[inline]
            fn end(self) -> fmt::Result {
                if KEPT && let Some(start) = self.unordered_from {
                    let mut own = self.letters.shape.split_off(start);
                    own.sort_unstable();
                    own.dedup();
                    self.letters.shape.extend(own);
                }
                Ok(())
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStruct { serialize_field(&'static str); skip_field }
    SerializeStructVariant { serialize_field(&'static str); skip_field }
}
