//! One record, and the key and the value that it holds or points to.
//!
//! The record that a slot names owns one count of its key, and one of its value. Copies of it, in a rebuilt leaf
//! or under a later deadline, take that over with the slot. An overwrite takes over the key alone.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use super::held::{CountedBox, HeldKey, LimitedValue, RemovedValue, SharedBox};
use super::shape::Shape;
use super::state::UNSETTLED;
use super::version::Serial;
use super::{Draft, Kind, Limits};
use crate::base::prefetch::prefetch;
use crate::base::sync::{AtomicU64, UnsafeCell};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::trie::KeyHash;
use crate::reclaim::{Pointer, Ref, RetireList, Spares, Unlinked, Weight};

/// How a record has its value. Each form has the bits of the one before, so one test tells it from those.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Inline = 0,
    Boxed = 0b001,
    /// In a [`LimitedValue`].
    Limited = 0b011,
    /// The same, and reads extend the deadline there.
    Sliding = 0b111,
}

pub(super) struct Head {
    /// The deadline or, if that slides, one that it has had. In a cell only so that loom watches it.
    due: UnsafeCell<Deadline>,
    hash: KeyHash,
    marks: Marks,
}

/// A record's [`Serial`], above a bit for whether it is late and three for its [`Form`].
#[derive(Clone, Copy)]
struct Marks(u32);

impl Marks {
    const LATE: u32 = 0b1000;
    const SERIAL_SHIFT: u32 = u32::BITS - Serial::BITS;

    #[inline(always)]
    fn new(Serial(serial): Serial, is_late: bool, form: Form) -> Self {
        Self(serial << Self::SERIAL_SHIFT | (u32::from(is_late) * Self::LATE) | form as u32)
    }

    /// Whether its form is `form` or a later one.
    #[inline(always)]
    fn is_at_least(self, form: Form) -> bool {
        let highest_bit = (form as u32).div_ceil(2);
        self.0 & highest_bit != 0
    }
}

/// Where a record has its value.
pub(super) enum StoredValue<'g, V> {
    /// The type is `Copy`, and fits in an [`InlineRoom`](super::shape::InlineRoom).
    Inline(&'g V),
    Boxed(Ref<'g, SharedBox<V>>),
    Limited(Ref<'g, SharedBox<LimitedValue<V>>>),
}

/// The room for one record, which only its holder may touch.
pub(super) struct Blank<'g, K: Kind>(Record<'g, K>);

/// Where a new record's key comes from.
pub(super) enum KeySource<'g, K: Kind> {
    New(K::Key),
    /// The record that it will replace.
    SameAs(Record<'g, K>),
}

/// What a new record has besides its key and its draft.
#[derive(Clone, Copy)]
pub(super) struct Metadata {
    pub(super) hash: KeyHash,
    /// `Some` if the table has a budget. Its values are then all boxed, so that an eviction can tell by
    /// address which one the writer is replacing.
    pub(super) weight: Option<u64>,
    /// It is written after its deadline, and has a timer of its own.
    pub(super) is_late: bool,
    /// It replaces a live value whose deadline reads extend, so its own starts as [`UNSETTLED`].
    pub(super) replaces_sliding: bool,
}

impl<'g, K: Kind> Blank<'g, K> {
    /// # Safety
    ///
    /// `start` is aligned room for a record of this shape, which lasts for `'g` and is the caller's alone.
    /// It is filled only from records of the same table.
    #[inline]
    pub(super) unsafe fn new(start: NonNull<u8>, shape: &'g Shape<K>) -> Self {
        Self(Record {
            start,
            shape,
            _lends: PhantomData,
        })
    }

    /// The record owns the value, and a new key, until they are withdrawn.
    #[inline(always)]
    pub(super) fn fill(
        self,
        key: KeySource<'g, K>,
        draft: Draft<K::Value>,
        metadata: Metadata,
        serial: Serial,
        spares: &mut Spares,
    ) -> Record<'g, K> {
        let (new, Metadata { hash, weight, .. }) = (self.0, metadata);
        let Draft {
            value,
            timestamp,
            deadline,
            limits,
        } = draft;
        let form = match () {
            () if !K::HAS_VALUES => Form::Inline,
            () if K::CAN_SLIDE && limits.after_access != Span::FOREVER => Form::Sliding,
            () if weight.is_some() || limits != Limits::only(deadline) => Form::Limited,
            () if new.shape.has_inline_values() => Form::Inline,
            () => Form::Boxed,
        };
        let (due, marks) = (
            UnsafeCell::new(deadline),
            Marks::new(serial, metadata.is_late, form),
        );
        // SAFETY: the room is this call's, and each part is written with the type that its readers expect.
        unsafe {
            new.start.cast().write(Head { due, hash, marks });
            match key {
                KeySource::SameAs(old) => new.copy_key_of(old),
                KeySource::New(key) if new.shape.has_inline_keys() => new.key_part().write(key),
                KeySource::New(key) => new.key_part().write(CountedBox::allocate(key, spares)),
            }
            match form {
                Form::Inline => new.value_part().write(value),
                Form::Boxed => new.value_part().write(CountedBox::allocate(value, spares)),
                Form::Limited | Form::Sliding => {
                    let deadline = if metadata.replaces_sliding {
                        UNSETTLED
                    } else {
                        deadline
                    };
                    let limited = LimitedValue {
                        deadline: AtomicU64::new(deadline.as_nanos()),
                        limits,
                        weight: weight.unwrap_or(0),
                        value,
                    };
                    new.value_part()
                        .write(CountedBox::allocate(limited, spares));
                }
            }
            if K::HAS_VALUES {
                new.timestamp_part().write(timestamp);
            }
        }
        new
    }

    /// Copies `old`, under the deadline `due`.
    #[inline(always)]
    pub(super) fn copy(self, old: Record<'_, K>, due: Deadline) {
        let (new, &Head { hash, marks, .. }) = (self.0, old.head());
        let due = UnsafeCell::new(due);
        // SAFETY: as in `fill`. The parts of `old` never change, and what is inline is `Copy`.
        unsafe {
            new.start.cast().write(Head { due, hash, marks });
            new.copy_key_of(old);
            if K::HAS_VALUES {
                match marks.is_at_least(Form::Boxed) {
                    false => new
                        .value_part::<K::Value>()
                        .copy_from_nonoverlapping(old.value_part(), 1),
                    true => new
                        .value_part::<NonNull<()>>()
                        .write(old.value_part().read()),
                }
                new.timestamp_part().write(old.timestamp_part().read());
            }
        }
    }
}

/// A record that has been filled. It, its key and its value last for `'g`.
pub(super) struct Record<'g, K: Kind> {
    start: NonNull<u8>,
    shape: &'g Shape<K>,
    _lends: PhantomData<&'g (K::Key, K::Value)>,
}

impl<K: Kind> Clone for Record<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Kind> Copy for Record<'_, K> {}

impl<'g, K: Kind> Record<'g, K> {
    /// # Safety
    ///
    /// A record of this shape has been filled there, and it and what it points to last for `'g`.
    #[inline]
    pub(super) unsafe fn new(start: NonNull<u8>, shape: &'g Shape<K>) -> Self {
        Self {
            start,
            shape,
            _lends: PhantomData,
        }
    }

    #[inline(always)]
    fn part<T>(self, offset: usize) -> NonNull<T> {
        // SAFETY: the shape's offsets are within the record, or at its end.
        unsafe { self.start.add(offset).cast() }
    }

    #[inline(always)]
    fn key_part<T>(self) -> NonNull<T> {
        self.part(self.shape.offsets().key)
    }

    #[inline(always)]
    fn value_part<T>(self) -> NonNull<T> {
        self.part(self.shape.offsets().value)
    }

    #[inline(always)]
    fn timestamp_part(self) -> NonNull<Timestamp> {
        assert!(K::HAS_VALUES);
        self.part(self.shape.offsets().timestamp)
    }

    /// # Safety
    ///
    /// The caller is filling `self`, and `old` is in the same table.
    #[inline(always)]
    unsafe fn copy_key_of(self, old: Record<'_, K>) {
        // SAFETY: by the contract. An inline key is `Copy`.
        unsafe {
            match self.shape.has_inline_keys() {
                true => self
                    .key_part::<K::Key>()
                    .copy_from_nonoverlapping(old.key_part(), 1),
                false => self.key_part::<NonNull<()>>().write(old.key_part().read()),
            }
        }
    }

    #[inline(always)]
    fn head(self) -> &'g Head {
        // SAFETY: it has been filled.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline(always)]
    pub(super) fn due(self) -> Deadline {
        // SAFETY: it is written only as the record is filled.
        self.head().due.with(|due| unsafe { *due })
    }

    /// Its place in a leaf's order. A late one comes last, since the leaf's timer leaves it alone.
    #[inline(always)]
    pub(super) fn order(self) -> Deadline {
        if K::HAS_VALUES && self.is_late() {
            Deadline::NEVER
        } else {
            self.due()
        }
    }

    #[inline(always)]
    pub(super) fn hash(self) -> KeyHash {
        self.head().hash
    }

    #[inline(always)]
    fn is_at_least(self, form: Form) -> bool {
        K::HAS_VALUES && self.head().marks.is_at_least(form)
    }

    #[inline(always)]
    pub(super) fn is_late(self) -> bool {
        self.head().marks.0 & Marks::LATE != 0
    }

    #[inline(always)]
    pub(super) fn serial(self) -> Serial {
        Serial(self.head().marks.0 >> Marks::SERIAL_SHIFT)
    }

    #[inline]
    pub(super) fn timestamp(self) -> Option<Timestamp> {
        // SAFETY: such a kind's records are filled with one.
        K::HAS_VALUES.then(|| unsafe { self.timestamp_part().read() })
    }

    /// `None` if the key is inline.
    #[inline(always)]
    pub(super) fn counted_key(self) -> Option<Ref<'g, SharedBox<K::Key>>> {
        // SAFETY: the record points to such a key, whose count is retired after the record has left.
        (!self.shape.has_inline_keys()).then(|| unsafe { Ref::new(self.key_part().read()) })
    }

    #[inline(always)]
    pub(super) fn key(self) -> &'g K::Key {
        match self.counted_key() {
            Some(counted) => &counted.get().inner,
            // SAFETY: it is inline.
            None => unsafe { self.key_part().as_ref() },
        }
    }

    #[inline(always)]
    pub(super) fn stored_value(self) -> StoredValue<'g, K::Value> {
        // SAFETY: by its form. A box is retired after the record has left.
        unsafe {
            if !self.is_at_least(Form::Boxed) {
                StoredValue::Inline(self.value_part().as_ref())
            } else if !self.is_at_least(Form::Limited) {
                StoredValue::Boxed(Ref::new(self.value_part().read()))
            } else {
                StoredValue::Limited(Ref::new(self.value_part().read()))
            }
        }
    }

    /// Its value's box, if its form is at least `form`, which is one that has a [`LimitedValue`].
    #[inline(always)]
    fn limited_if(self, form: Form) -> Option<&'g LimitedValue<K::Value>> {
        assert!(matches!(form, Form::Limited | Form::Sliding));
        let boxed = || self.value_part::<NonNull<CountedBox<_>>>();
        // SAFETY: as in `stored_value`.
        (self.is_at_least(form)).then(|| unsafe { &boxed().read().as_ref().inner })
    }

    #[inline(always)]
    pub(super) fn limited(self) -> Option<&'g LimitedValue<K::Value>> {
        self.limited_if(Form::Limited)
    }

    /// Its value's box, if reads extend the deadline there.
    #[inline(always)]
    pub(super) fn sliding(self) -> Option<&'g LimitedValue<K::Value>> {
        self.limited_if(Form::Sliding).filter(|_| K::CAN_SLIDE)
    }

    #[inline(always)]
    pub(super) fn value(self) -> &'g K::Value {
        match self.stored_value() {
            StoredValue::Inline(value) => value,
            StoredValue::Boxed(boxed) => &boxed.get().inner,
            StoredValue::Limited(limited) => &limited.get().inner.value,
        }
    }

    /// Starts to load the record.
    #[inline(always)]
    pub(super) fn prefetch(self) {
        prefetch(self.start.as_ptr());
        prefetch(self.value_part::<u8>().as_ptr());
    }

    #[inline(always)]
    pub(super) fn has_key<Q: Eq + ?Sized>(self, key: &Q) -> bool
    where
        K::Key: Borrow<Q>,
    {
        // A look-up then waits for both together.
        if K::HAS_VALUES && !self.shape.has_inline_keys() {
            prefetch(self.value());
        }
        self.key().borrow() == key
    }

    #[inline]
    pub(super) fn weight(self) -> u64 {
        self.limited().map_or(0, |limited| limited.weight)
    }

    /// Whether both records point to the same value. It must be boxed.
    #[inline]
    pub(super) fn has_value_of(self, other: Self) -> bool {
        ptr::eq(self.value(), other.value())
    }

    #[inline]
    pub(super) fn hold_key(self) -> HeldKey<K::Key> {
        match self.counted_key() {
            Some(counted) => HeldKey::Shared(counted.share()),
            // SAFETY: an inline key is `Copy`.
            None => HeldKey::Own(unsafe { self.key_part().read() }),
        }
    }

    /// # Safety
    ///
    /// The caller alone has just taken the record out of the table, and put no copy in its place.
    #[inline]
    pub(super) unsafe fn take_value(self) -> RemovedValue<K::Value> {
        // SAFETY: by the contract, the record's count is the caller's. An inline value is `Copy`.
        unsafe {
            match self.stored_value() {
                StoredValue::Inline(value) => RemovedValue::Own(ptr::read(value)),
                StoredValue::Boxed(boxed) => RemovedValue::Boxed(Unlinked::new(boxed.as_raw())),
                StoredValue::Limited(boxed) => RemovedValue::Limited(Unlinked::new(boxed.as_raw())),
            }
        }
    }

    /// # Safety
    ///
    /// The caller alone has just taken the record out of the table, and put nothing in its place.
    #[inline]
    pub(super) unsafe fn retire_key(self, retired: &mut RetireList) {
        if let Some(counted) = self.counted_key() {
            // SAFETY: by the contract, the record's count is the caller's.
            let key = unsafe { Unlinked::<SharedBox<K::Key>>::new(counted.as_raw()) };
            retired.retire(
                key,
                Weight::holding::<K::Key>(1, size_of::<CountedBox<K::Key>>()),
            );
        }
    }

    /// # Safety
    ///
    /// The record owns its value, which is not lent, and no thread reads that through it again.
    #[inline]
    pub(super) unsafe fn withdraw_value(self) -> K::Value {
        // SAFETY: by the contract.
        let value = unsafe {
            match self.stored_value() {
                StoredValue::Inline(value) => Some(ptr::read(value)),
                StoredValue::Boxed(boxed) => withdraw(boxed.as_raw()),
                StoredValue::Limited(boxed) => {
                    withdraw(boxed.as_raw()).map(|limited| limited.value)
                }
            }
        };
        value.expect("the value is not lent")
    }

    /// The key, unless a notice or a view still has it.
    ///
    /// # Safety
    ///
    /// The record owns a count of its key, and no thread reads that through it again.
    #[inline]
    pub(super) unsafe fn withdraw_key(self) -> Option<K::Key> {
        // SAFETY: by the contract.
        unsafe {
            match self.counted_key() {
                Some(counted) => withdraw(counted.as_raw()),
                None => Some(self.key_part().read()),
            }
        }
    }
}

/// Gives up a record's count of a box, and returns what it held if that was the last.
///
/// # Safety
///
/// The caller owns that count, and nothing reads through it again.
#[inline]
unsafe fn withdraw<T>(boxed: NonNull<CountedBox<T>>) -> Option<T> {
    // SAFETY: by the contract.
    Some(unsafe { SharedBox::from_raw(boxed) }.into_inner()?.inner)
}
