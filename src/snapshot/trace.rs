//! Reads a record as postcard does, and shows an [`Observer`] what the record's types ask for.
//!
//! Only `Deserialize` lists all of an enum's variants, so a type is observed by reading a value of it. The value
//! is always one that was saved, since a type such as a UUID refuses one that is made up.

use std::any::type_name;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;

use postcard::de_flavors::Slice;
use postcard::{Error, Result};
use serde::de::{self, Deserialize, DeserializeSeed, IntoDeserializer, Visitor};

type Postcard<'de> = postcard::Deserializer<'de, Slice<'de>>;

/// The letters of what is not a scalar. Like those of scalars, they are part of the format.
pub(super) const STRUCT: u8 = b'S';
pub(super) const ENUM: u8 = b'E';
pub(super) const OPTION: u8 = b'O';
pub(super) const LENGTH: u8 = b'L';

/// Is shown the parts of a record, in order.
///
/// A *branch* is what only some values of a type have: a variant, a `Some`, or the elements of a collection.
pub(super) trait Observer {
    /// What `leave` needs, to carry on after a branch.
    type Outer;

    /// A part starts at `offset`. `names` are a struct's fields or an enum's variants. To probe one of them,
    /// which ends the read, it returns a [`Probe`].
    fn see(
        &mut self,
        offset: usize,
        letter: u8,
        names: &'static [&'static str],
    ) -> Option<Probe<'_>>;

    /// The last option, enum or length leads to branch number `choice` of the Rust type `owner`.
    fn enter(&mut self, owner: &'static str, choice: usize) -> Self::Outer;

    /// An element has ended, and the next reads the same branch again.
    fn repeat(&mut self);

    fn leave(&mut self, outer: Self::Outer);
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
    tracer
        .rest
        .is_empty()
        .then_some(value)
        .ok_or(Error::DeserializeBadEncoding)
}

struct Tracer<'de, 'o, O> {
    rest: &'de [u8],
    /// Of the whole record.
    len: usize,
    observer: &'o mut O,
}

impl<'de, O: Observer> Tracer<'de, '_, O> {
    #[inline]
    fn see(&mut self, letter: u8, names: &'static [&'static str]) -> Option<Probe<'_>> {
        self.observer.see(self.len - self.rest.len(), letter, names)
    }

    #[inline]
    fn take<R>(&mut self, read: impl FnOnce(&mut Postcard<'de>) -> Result<R>) -> Result<R> {
        let mut input = Postcard::from_bytes(self.rest);
        let value = read(&mut input)?;
        self.rest = input.finalize()?;
        Ok(value)
    }

    #[inline]
    fn branch<Owner, R>(&mut self, choice: usize, read: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.observer.enter(type_name::<Owner>(), choice);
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
        self.see(LENGTH, &[]);
        let left = self.take(|input| usize::deserialize(input))?;
        // An empty collection shows nothing of its elements' type, so it is a branch of its own.
        self.branch::<Owner, _>(usize::from(left > 0), |tracer| {
            visit(Elements { tracer, left })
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
        self.see(OPTION, &[]);
        if self.take(|input| bool::deserialize(input))? {
            self.branch::<V::Value, _>(0, |tracer| visitor.visit_some(tracer))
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
    fn deserialize_tuple<V: Visitor<'de>>(self, left: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(Fields { tracer: self, left })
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
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.see(STRUCT, fields) {
            Some(probe) => visitor.visit_map(probe),
            None => self.deserialize_tuple(fields.len(), visitor),
        }
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if let Some(probe) = self.see(ENUM, variants) {
            return visitor.visit_enum(probe);
        }
        let number = self.take(|input| u32::deserialize(input))?;
        // An enum with a catch-all variant takes any number.
        let choice = variants.len().min(number as usize);
        self.branch::<V::Value, _>(choice, |tracer| {
            visitor.visit_enum(Variant { tracer, number })
        })
    }
}

/// Of a struct or a tuple.
struct Fields<'a, T> {
    tracer: &'a mut T,
    left: usize,
}

impl<'de, O: Observer> de::SeqAccess<'de> for Fields<'_, Tracer<'de, '_, O>> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(&mut *self.tracer).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

/// Of a sequence or a map.
struct Elements<'a, T> {
    tracer: &'a mut T,
    left: usize,
}

impl<'de, O: Observer> de::SeqAccess<'de> for Elements<'_, Tracer<'de, '_, O>> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let element = de::MapAccess::next_key_seed(self, seed)?;
        self.tracer.observer.repeat();
        Ok(element)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left.min(self.tracer.rest.len()))
    }
}

impl<'de, O: Observer> de::MapAccess<'de> for Elements<'_, Tracer<'de, '_, O>> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(&mut *self.tracer).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let value = seed.deserialize(&mut *self.tracer)?;
        self.tracer.observer.repeat();
        Ok(value)
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

struct Variant<'a, T> {
    tracer: &'a mut T,
    number: u32,
}

impl<'de, O: Observer> de::EnumAccess<'de> for Variant<'_, Tracer<'de, '_, O>> {
    type Error = Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((
            seed.deserialize(IntoDeserializer::<Error>::into_deserializer(self.number))?,
            self,
        ))
    }
}

impl<'de, O: Observer> de::VariantAccess<'de> for Variant<'_, Tracer<'de, '_, O>> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.tracer)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_tuple(self.tracer, len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        de::Deserializer::deserialize_struct(self.tracer, "", fields, visitor)
    }
}

/// Gives a type one of its names, as JSON would, to learn which field or variant that is.
pub(super) struct Probe<'a> {
    pub(super) name: &'static str,
    /// Receives a number that only the aliases of one field or variant share.
    pub(super) identity: &'a mut Option<u64>,
}

impl Probe<'_> {
    /// It always fails, since there is no value to go with the name.
    fn identify<'de, S: DeserializeSeed<'de>, R>(&mut self, seed: S) -> Result<R> {
        let identifier =
            seed.deserialize(IntoDeserializer::<Error>::into_deserializer(self.name))?;
        // A derived identifier is a plain enum. A larger one, such as a `String`, has no telling discriminant.
        if size_of::<S::Value>() <= size_of::<u16>() {
            let hasher = BuildHasherDefault::<DefaultHasher>::new();
            *self.identity = Some(hasher.hash_one(mem::discriminant(&identifier)));
        }
        Err(Error::DeserializeUnexpectedEnd)
    }
}

impl<'de> de::MapAccess<'de> for Probe<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.identify(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, _: S) -> Result<S::Value> {
        Err(Error::DeserializeUnexpectedEnd)
    }
}

impl<'de> de::EnumAccess<'de> for Probe<'_> {
    type Error = Error;
    /// There never is one.
    type Variant = &'de mut Postcard<'de>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        mut self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant)> {
        self.identify(seed)
    }
}
