//! Walks a record as it is serialized.
//!
//! A save looks for what would not be read back as it was written. A restore of version 1 or 2 checks a record's
//! *shape*: a letter for each number and text in it, in order, which tells a `u64` from an `i64`.

use std::collections::{BTreeMap, BTreeSet};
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
    /// The sum of its variants' numbers and its named tuples' lengths. A misreading raises them.
    sum: usize,
    /// A named field that it leaves out.
    pub(super) skipped: Option<&'static str>,
}

#[inline]
pub(super) fn digest_of(record: &impl Serialize) -> Digest {
    Letters::<false>::of(record).digest
}

/// A field or a variant as it is written, which is never by an alias: its owner's name, its own, and its position.
pub(super) type Name = (&'static str, &'static str, usize);

/// How often the record has each field and variant.
#[cold]
pub(super) fn names_of(record: &impl Serialize) -> BTreeMap<Name, usize> {
    Letters::<true>::of(record).names
}

/// A name that tuples of two lengths have in `records`. serde gives no other sign that one skips a field.
pub(super) fn shortened_tuple(records: &impl Serialize) -> Option<&'static str> {
    let tuples = Letters::<true>::of(records).tuples;
    let mut pairs = tuples.iter().zip(tuples.iter().skip(1));
    pairs.find_map(|(a, b)| ((a.0, a.1) == (b.0, b.1)).then_some(a.1))
}

/// A serializer that walks a record for its digest and, if `KEPT`, for the rest.
#[derive(Default)]
struct Letters<const KEPT: bool> {
    digest: Digest,
    shape: Vec<u8>,
    names: BTreeMap<Name, usize>,
    /// Each named tuple's enum, if it has one, its name and its length.
    tuples: BTreeSet<Name>,
}

/// The inside of a compound value.
struct Parts<'a, const KEPT: bool> {
    letters: &'a mut Letters<KEPT>,
    /// Where a sequence or a map starts. Its order may differ from run to run, so its letters are
    /// sorted, and each is kept once.
    unordered_from: Option<usize>,
    /// A struct's name, and how many of its fields have been written.
    owner: &'static str,
    fields: usize,
}

type Opened<'a, const KEPT: bool> = Result<Parts<'a, KEPT>, fmt::Error>;

impl<const KEPT: bool> Letters<KEPT> {
    #[inline]
    fn of(record: &impl Serialize) -> Self {
        let mut letters = Self::default();
        // A type that fails here fails at the same point when it is restored.
        _ = record.serialize(&mut letters);
        letters
    }

    #[inline]
    fn name(&mut self, name: Name) {
        if KEPT {
            *self.names.entry(name).or_default() += 1;
        }
    }

    #[inline]
    fn variant(&mut self, of: &'static str, number: u32, name: &'static str) -> &mut Self {
        self.digest.sum = self.digest.sum.wrapping_add(number as usize);
        self.name((of, name, number as usize));
        self
    }

    #[inline]
    fn tuple(&mut self, of: &'static str, name: &'static str, len: usize) -> Opened<'_, KEPT> {
        self.digest.sum = self.digest.sum.wrapping_add(len);
        if KEPT {
            self.tuples.insert((of, name, len));
        }
        self.parts(true)
    }

    #[inline]
    fn parts(&mut self, ordered: bool) -> Opened<'_, KEPT> {
        Ok(Parts {
            unordered_from: (!ordered).then_some(self.shape.len()),
            letters: self,
            owner: "",
            fields: 0,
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

macro_rules! compounds {
    ($($method:ident($($argument:ty),*) => $name:ident, ordered: $ordered:literal;)*) => {$(
        type $name = Parts<'a, KEPT>;

        fn $method(self, $(_: $argument),*) -> Opened<'a, KEPT> {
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
        // Bytes have the shape of a sequence of `u8`.
        bytes
            .first()
            .map_or(Ok(()), |byte| self.serialize_u8(*byte))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> fmt::Result {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> fmt::Result {
        value.serialize(self)
    }

    compounds! {
        serialize_seq(Option<usize>) => SerializeSeq, ordered: false;
        serialize_map(Option<usize>) => SerializeMap, ordered: false;
        serialize_tuple(usize) => SerializeTuple, ordered: true;
    }

    type SerializeStruct = Parts<'a, KEPT>;
    type SerializeTupleStruct = Parts<'a, KEPT>;
    type SerializeTupleVariant = Parts<'a, KEPT>;
    type SerializeStructVariant = Parts<'a, KEPT>;

    fn serialize_struct(self, owner: &'static str, _: usize) -> Opened<'a, KEPT> {
        self.parts(true).map(|parts| Parts { owner, ..parts })
    }

    fn serialize_unit_variant(self, of: &'static str, n: u32, name: &'static str) -> fmt::Result {
        self.variant(of, n, name).serialize_unit()
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        of: &'static str,
        n: u32,
        name: &'static str,
        value: &T,
    ) -> fmt::Result {
        value.serialize(self.variant(of, n, name))
    }

    fn serialize_tuple_struct(self, name: &'static str, len: usize) -> Opened<'a, KEPT> {
        self.tuple("", name, len)
    }

    fn serialize_tuple_variant(
        self,
        of: &'static str,
        n: u32,
        name: &'static str,
        len: usize,
    ) -> Opened<'a, KEPT> {
        self.variant(of, n, name).tuple(of, name, len)
    }

    fn serialize_struct_variant(
        self,
        of: &'static str,
        n: u32,
        name: &'static str,
        _: usize,
    ) -> Opened<'a, KEPT> {
        self.variant(of, n, name).parts(true)
    }
}

macro_rules! parts {
    ($($name:ident { $($method:ident($($field:ident)?)),* $(; $skip:ident)? })*) => {$(
        impl<const KEPT: bool> ser::$name for Parts<'_, KEPT> {
            type Ok = ();
            type Error = fmt::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($field: &'static str,)? part: &T) -> fmt::Result {
                $(self.letters.name((self.owner, $field, self.fields));)?
                self.fields += 1;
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
    SerializeStruct { serialize_field(name); skip_field }
    SerializeStructVariant { serialize_field(name); skip_field }
}
