//! Which keys and values are held inline, and so where each part of a record lies.

use std::alloc::Layout;
use std::any::TypeId;
use std::marker::PhantomData;
use std::mem;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZero;
use std::time::{Duration, Instant, SystemTime};

use super::head::Head;
use super::kind::Kind;
use crate::base::time::Timestamp;

/// Room for any inline key or value. A larger type is not worth copying at each rebuild.
#[repr(align(16))]
pub(super) struct InlineRoom {
    _bytes: [u8; 64],
}

pub(super) const MAX_ALIGN: usize = align_of::<InlineRoom>();

/// Whether `T` is one of the standard types that are `Copy`.
#[inline(always)]
fn is_standard<T: 'static>() -> bool {
    #[inline(always)]
    fn is<T: 'static, U: Copy + 'static>() -> bool {
        TypeId::of::<T>() == TypeId::of::<U>()
    }
    macro_rules! any {
        ($($type:ty),+) => { $(is::<T, $type>())||+ };
    }
    any!(
        u64,
        (),
        u32,
        u128,
        usize,
        u8,
        u16,
        i8,
        i16,
        i32,
        i64,
        i128,
        isize,
        f32,
        f64,
        bool,
        char
    ) || any!(
        NonZero<u32>,
        NonZero<u64>,
        (u32, u32),
        (u64, u64),
        (u32, u64),
        (u64, u32),
        &str
    ) || any!([u8; 4], [u8; 8], [u8; 12], [u8; 16], [u8; 20], [u8; 32])
        || any!(
            IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, Duration, Instant, SystemTime, Timestamp
        )
}

/// Makes a type invariant in `T`, so that a proof that `T` is `Copy` is never applied to a subtype.
type Invariant<T> = fn(T) -> T;

const KEYS: u32 = 0b01;
const VALUES: u32 = 0b10;

/// Which of a key and a value the user has shown to be `Copy`.
pub(crate) struct Inlining<K, V>(u32, PhantomData<Invariant<(K, V)>>);

impl<K, V> Default for Inlining<K, V> {
    fn default() -> Self {
        Self(0, PhantomData)
    }
}

impl<K, V> Inlining<K, V> {
    pub(crate) fn allow_keys(&mut self)
    where
        K: Copy,
    {
        self.0 |= KEYS;
    }

    pub(crate) fn allow_values(&mut self)
    where
        V: Copy,
    {
        self.0 |= VALUES;
    }

    /// Has values that are not `Copy` treated as if they were. Only one copy of each is ever owned: that of
    /// whoever takes it out of the table.
    ///
    /// # Safety
    ///
    /// A `V` has no interior mutability, and any bitwise copy of one may be shared, whatever its owner does.
    pub(crate) unsafe fn of_unique_values() -> Self {
        Self(VALUES, PhantomData)
    }
}

/// Knows where the parts of one table's records lie: a [`Head`], a key, and if the kind has values a value
/// and a timestamp.
pub(crate) trait Shaped: Copy {
    /// False only where it is known at compile time that no record has a value.
    const MAY_HAVE_VALUES: bool = true;
    /// Likewise, for a deadline that reads extend.
    const MAY_SLIDE: bool = true;

    fn offsets(self) -> Offsets;
}

/// A table's shape as data, for code that all tables share.
#[derive(Clone, Copy)]
pub(crate) struct Offsets {
    pub(super) key: u16,
    pub(super) value: u16,
    /// Zero if the kind has no values.
    pub(super) timestamp: u16,
    /// Of the next record.
    pub(super) next: u16,
}

impl Shaped for Offsets {
    #[inline(always)]
    fn offsets(self) -> Offsets {
        self
    }
}

/// A table's shape with its types. For the standard ones, its offsets are known at compile time.
pub(crate) struct Shape<K: Kind> {
    /// As in [`Inlining`]. Not two `bool`s: enums would keep their tags in those, which costs a write 4% more.
    allowed: u32,
    _types: PhantomData<Invariant<K>>,
}

impl<K: Kind> Clone for Shape<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Kind> Copy for Shape<K> {}

#[inline(always)]
fn is_inline<T: 'static>(is_allowed: bool) -> bool {
    let fits = const {
        !mem::needs_drop::<T>()
            && size_of::<T>() <= size_of::<InlineRoom>()
            && align_of::<T>() <= MAX_ALIGN
    };
    fits && (is_standard::<T>() || is_allowed)
}

/// The size and alignment of room for a pointer and, if it is inline, for a `T` in its place.
#[inline(always)]
fn room_for<T>(is_inline: bool) -> (usize, usize) {
    let (pointer, own) = (Layout::new::<*const T>(), Layout::new::<T>());
    match is_inline {
        true => (
            own.size().max(pointer.size()),
            own.align().max(pointer.align()),
        ),
        false => (pointer.size(), pointer.align()),
    }
}

impl<K: Kind> Shape<K> {
    pub(super) fn new(inlining: Inlining<K::Key, K::Value>) -> Self {
        let shape = Self {
            allowed: inlining.0,
            _types: PhantomData,
        };
        assert!(K::HAS_VALUES || size_of::<K::Value>() == 0 && shape.has_inline_values());
        assert!(!K::IS_ORDERED || shape.allowed & VALUES != 0 && shape.has_inline_values());
        shape
    }

    /// If so, the key's type is `Copy`.
    #[inline(always)]
    pub(super) fn has_inline_keys(self) -> bool {
        !K::IS_ORDERED && is_inline::<K::Key>(self.allowed & KEYS != 0)
    }

    /// If so, the value's type is `Copy`, or [may be treated so](Inlining::of_unique_values).
    #[inline(always)]
    pub(super) fn has_inline_values(self) -> bool {
        is_inline::<K::Value>(K::IS_ORDERED || self.allowed & VALUES != 0)
    }
}

impl<K: Kind> Shaped for Shape<K> {
    const MAY_HAVE_VALUES: bool = K::HAS_VALUES;
    const MAY_SLIDE: bool = K::CAN_SLIDE;

    #[inline(always)]
    fn offsets(self) -> Offsets {
        let (key_size, key_align) = room_for::<K::Key>(self.has_inline_keys());
        let (value_size, value_align) = room_for::<K::Value>(self.has_inline_values());
        let key = size_of::<Head>().next_multiple_of(key_align);
        let value = (key + key_size).next_multiple_of(value_align);
        let timestamp = (value + value_size).next_multiple_of(align_of::<Timestamp>());
        let (timestamp, end) = match K::HAS_VALUES {
            true => (timestamp, timestamp + size_of::<Timestamp>()),
            false => (0, value),
        };
        let next = end.next_multiple_of(key_align.max(value_align).max(align_of::<Head>()));
        // Each fits, since no part is larger than an `InlineRoom`.
        Offsets {
            key: key as u16,
            value: value as u16,
            timestamp: timestamp as u16,
            next: next as u16,
        }
    }
}
