//! Reads a record as postcard does, and shows an [`Observer`] what the record's types ask for.
//!
//! Only `Deserialize` lists all of an enum's variants, so a type is observed by reading a value of it. The value
//! is always one that was saved, since a type such as a UUID refuses one that is made up.

use std::any::type_name;
use std::ops::Range;

use postcard::de_flavors::Slice;
use postcard::{Error, Result};
use serde::de::{self, Deserialize, DeserializeSeed, IntoDeserializer, Visitor};

type Postcard<'de> = postcard::Deserializer<'de, Slice<'de>>;

/// Each part of a record has a *letter* for its kind. These are the letters of the parts that are not scalars. All
/// letters are part of the format.
pub(super) const STRUCT: u8 = b'S';
pub(super) const ENUM: u8 = b'E';
pub(super) const OPTION: u8 = b'O';
pub(super) const LENGTH: u8 = b'L';

/// The name of a struct or an enum, and the names of its fields or variants. The first is empty for a struct variant.
/// serde lists aliases among the second, so a field's position may differ from its index in that list.
pub(super) type Names = (&'static str, &'static [&'static str]);

/// What an enum is given to pick its variant by.
pub(super) enum Tag<'a> {
    Number(u32),
    Name(&'static str),
    /// Asks whether the enum has a variant of this number. The read then fails, since the bytes are another variant's.
    Trial(u32, &'a mut bool),
}

/// What [`trace`] shows the parts of a record to, in order.
///
/// A *branch* is what only some values of a type have: a variant, a `Some`, or the elements of a collection.
pub(super) trait Observer {
    /// The observer's place before a branch, which `enter` returns and `leave` is given back.
    type Outer: Default;

    /// A part starts at `offset`. `names` are a struct's fields or an enum's variants.
    fn see(&mut self, offset: usize, letter: u8, names: &'static [&'static str]);

    /// The field at a position has been read from a range of bytes.
    fn field(&mut self, _: Names, _position: usize, _: Range<usize>) {}

    /// Says how to read an enum's variant.
    fn variant(&mut self, _: Names, number: u32, _offset: usize) -> Tag<'_> {
        Tag::Number(number)
    }

    /// The option, enum or length at an offset leads to one of the numbered branches of a Rust type.
    fn enter(&mut self, _offset: usize, _origin: (&'static str, usize)) -> Self::Outer {
        Self::Outer::default()
    }

    /// An element has ended, and the next reads the same branch again.
    fn repeat(&mut self) {}

    fn leave(&mut self, _: Self::Outer) {}
}

/// Decodes all of `bytes`.
#[inline]
pub(super) fn trace<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    observer: &mut impl Observer,
) -> Result<T> {
    let mut tracer = Tracer {
        rest: bytes,
        len: bytes.len(),
        observer,
    };
    let value = T::deserialize(&mut tracer)?;
    match tracer.rest {
        [] => Ok(value),
        _ => Err(Error::DeserializeBadEncoding),
    }
}

struct Tracer<'de, 'o, O> {
    rest: &'de [u8],
    /// The length of the whole record.
    len: usize,
    observer: &'o mut O,
}

impl<'de, O: Observer> Tracer<'de, '_, O> {
    #[inline]
    fn offset(&self) -> usize {
        self.len - self.rest.len()
    }

    #[inline]
    fn see(&mut self, letter: u8, names: &'static [&'static str]) -> usize {
        self.observer.see(self.offset(), letter, names);
        self.offset()
    }

    #[inline]
    fn take<R>(&mut self, read: impl FnOnce(&mut Postcard<'de>) -> Result<R>) -> Result<R> {
        let mut input = Postcard::from_bytes(self.rest);
        let value = read(&mut input)?;
        self.rest = input.finalize()?;
        Ok(value)
    }

    #[inline]
    fn branch<T, R>(&mut self, at: usize, choice: usize, read: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.observer.enter(at, (type_name::<T>(), choice));
        let value = read(self);
        self.observer.leave(outer);
        value
    }

    /// Reads a length, and lets `visit` read that many elements of an `Owner`.
    #[inline]
    fn collection<Owner>(
        &mut self,
        visit: impl FnOnce(Elements<'_, Self>) -> Result<Owner>,
    ) -> Result<Owner> {
        let at = self.see(LENGTH, &[]);
        let len = self.take(|input| usize::deserialize(input))?;
        // An empty collection shows nothing of its elements' type, so it is a branch of its own.
        self.branch::<Owner, _>(at, usize::from(len > 0), |tracer| {
            visit(Elements(tracer, 0..len))
        })
    }
}

macro_rules! scalars {
    ($($method:ident => $letter:expr,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.see($letter, &[]);
            self.take(|input| input.$method(visitor))
        }
    )*};
}

impl<'de, O: Observer> de::Deserializer<'de> for &mut Tracer<'de, '_, O> {
    type Error = Error;

    fn is_human_readable(&self) -> bool {
        false
    }

    scalars! {
        deserialize_bool => b'?',
        deserialize_u8 => b'B',
        deserialize_i8 => b'b',
        deserialize_u16 => b'U',
        deserialize_u32 => b'U',
        deserialize_u64 => b'U',
        deserialize_u128 => b'U',
        deserialize_i16 => b'I',
        deserialize_i32 => b'I',
        deserialize_i64 => b'I',
        deserialize_i128 => b'I',
        deserialize_f32 => b'f',
        deserialize_f64 => b'd',
        deserialize_char => b'T',
        deserialize_str => b'T',
        deserialize_string => b'T',
        deserialize_bytes => LENGTH,
        deserialize_byte_buf => LENGTH,
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Error::WontImplement)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let at = self.see(OPTION, &[]);
        if self.take(|input| bool::deserialize(input))? {
            self.branch::<V::Value, _>(at, 0, |tracer| visitor.visit_some(tracer))
        } else {
            visitor.visit_none()
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.collection(|elements| visitor.visit_seq(elements))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.collection(|elements| visitor.visit_map(elements))
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(Fields(self, Names::default(), 0..len))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        owner: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.see(STRUCT, names);
        visitor.visit_seq(Fields(self, (owner, names), 0..names.len()))
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        owner: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let at = self.see(ENUM, names);
        let number = self.take(|input| u32::deserialize(input))?;
        // An enum with a catch-all variant takes any number.
        let choice = names.len().min(number as usize);
        self.branch::<V::Value, _>(at, choice, |tracer| {
            visitor.visit_enum(Variant(tracer, (owner, names), number, at))
        })
    }
}

/// The fields of a struct or a tuple, with the positions that are yet to be read.
struct Fields<'a, T>(&'a mut T, Names, Range<usize>);

impl<'de, O: Observer> de::SeqAccess<'de> for Fields<'_, Tracer<'de, '_, O>> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Self(tracer, names, positions) = self;
        let Some(position) = positions.next() else {
            return Ok(None);
        };
        let start = tracer.offset();
        let value = seed.deserialize(&mut **tracer)?;
        let bytes = start..tracer.offset();
        tracer.observer.field(*names, position, bytes);
        Ok(Some(value))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.2.len())
    }
}

/// The elements of a sequence or a map, with the positions that are yet to be read.
struct Elements<'a, T>(&'a mut T, Range<usize>);

impl<'de, O: Observer> de::SeqAccess<'de> for Elements<'_, Tracer<'de, '_, O>> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let element = de::MapAccess::next_key_seed(self, seed)?;
        self.0.observer.repeat();
        Ok(element)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.1.len().min(self.0.rest.len()))
    }
}

impl<'de, O: Observer> de::MapAccess<'de> for Elements<'_, Tracer<'de, '_, O>> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let key = self.1.next().map(|_| seed.deserialize(&mut *self.0));
        key.transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let value = seed.deserialize(&mut *self.0)?;
        self.0.observer.repeat();
        Ok(value)
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

/// The variant that is being read, with its enum's names, its number and its offset.
struct Variant<'a, T>(&'a mut T, Names, u32, usize);

impl<'de, O: Observer> de::EnumAccess<'de> for Variant<'_, Tracer<'de, '_, O>> {
    type Error = Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        let identifier: Result<_> = match self.0.observer.variant(self.1, self.2, self.3) {
            Tag::Number(number) => seed.deserialize(number.into_deserializer()),
            Tag::Name(name) => seed.deserialize(name.into_deserializer()),
            Tag::Trial(number, exists) => {
                let identifier: Result<_> = seed.deserialize(number.into_deserializer());
                *exists = identifier.is_ok();
                // A type that carries on after an error finds nothing more to read.
                self.0.rest = &[];
                Err(Error::DeserializeBadEnum)
            }
        };
        Ok((identifier?, self))
    }
}

impl<'de, O: Observer> de::VariantAccess<'de> for Variant<'_, Tracer<'de, '_, O>> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_tuple(self.0, len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        de::Deserializer::deserialize_struct(self.0, "", fields, visitor)
    }
}
