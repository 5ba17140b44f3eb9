//! One record, and the key and the value that it holds or points to.
//!
//! The record that a slot names owns one count of its key, and its value. Copies of it, in a rebuilt leaf
//! or under a later deadline, take that over with the slot. An overwrite takes over the key alone.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use super::held::{CountedKey, HeldKey, LimitedValue, RemovedValue, SharedKey};
use super::shape::Shape;
use super::{Draft, Kind, Limits};
use crate::base::prefetch::prefetch;
use crate::base::sync::{AtomicU64, UnsafeCell};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::cores::trie::KeyHash;
use crate::reclaim::{Pointer, Ref, RefCount, RetireList, Reused, Spares, Unlinked, Weight};

/// How a record has its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Inline,
    Boxed,
    /// In a [`LimitedValue`].
    Limited,
    /// The same, and reads extend the deadline there.
    Sliding,
}

pub(super) struct Head {
    /// The deadline or, if that slides, one that it has had. In a cell only so that loom watches it.
    due: UnsafeCell<Deadline>,
    hash: KeyHash,
    form: Form,
    /// It was written after its deadline, and has a timer of its own.
    is_late: bool,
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
    pub(super) is_late: bool,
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
        spares: &mut Spares,
    ) -> Record<'g, K> {
        let (
            new,
            Metadata {
                hash,
                weight,
                is_late,
            },
        ) = (self.0, metadata);
        let Draft {
            value,
            timestamp,
            deadline,
            limits,
        } = draft;
        let form = match () {
            () if !K::HAS_VALUES => Form::Inline,
            () if limits.after_access != Span::FOREVER => Form::Sliding,
            () if weight.is_some() || limits != Limits::only(deadline) => Form::Limited,
            () if new.shape.has_inline_values() => Form::Inline,
            () => Form::Boxed,
        };
        let due = UnsafeCell::new(deadline);
        // SAFETY: the room is this call's, and each part is written with the type that its readers expect.
        unsafe {
            new.start.cast().write(Head {
                due,
                hash,
                form,
                is_late,
            });
            match key {
                KeySource::SameAs(old) => new.copy_key_of(old),
                KeySource::New(key) if new.shape.has_inline_keys() => new.key_part().write(key),
                KeySource::New(key) => {
                    let count = RefCount::new();
                    new.key_part()
                        .write(Reused::new(CountedKey { count, key }, spares).into_raw());
                }
            }
            match form {
                Form::Inline => new.value_part().write(value),
                Form::Boxed => new
                    .value_part()
                    .write(Reused::new(value, spares).into_raw()),
                Form::Limited | Form::Sliding => {
                    let deadline = AtomicU64::new(deadline.as_nanos());
                    let limited = LimitedValue {
                        deadline,
                        limits,
                        weight: weight.unwrap_or(0),
                        value,
                    };
                    new.value_part()
                        .write(Reused::new(limited, spares).into_raw());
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
        let (
            new,
            &Head {
                hash,
                form,
                is_late,
                ..
            },
        ) = (self.0, old.head());
        let due = UnsafeCell::new(due);
        // SAFETY: as in `fill`. The parts of `old` never change, and what is inline is `Copy`.
        unsafe {
            new.start.cast().write(Head {
                due,
                hash,
                form,
                is_late,
            });
            new.copy_key_of(old);
            if K::HAS_VALUES {
                match form {
                    Form::Inline => new
                        .value_part::<K::Value>()
                        .copy_from_nonoverlapping(old.value_part(), 1),
                    _ => new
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
    pub(super) fn form(self) -> Form {
        if K::HAS_VALUES {
            self.head().form
        } else {
            Form::Inline
        }
    }

    #[inline(always)]
    pub(super) fn is_late(self) -> bool {
        self.head().is_late
    }

    #[inline]
    pub(super) fn timestamp(self) -> Option<Timestamp> {
        // SAFETY: such a kind's records are filled with one.
        K::HAS_VALUES.then(|| unsafe { self.timestamp_part().read() })
    }

    /// `None` if the key is inline.
    #[inline(always)]
    pub(super) fn counted_key(self) -> Option<Ref<'g, SharedKey<K::Key>>> {
        // SAFETY: the record points to such a key, whose count is retired after the record has left.
        (!self.shape.has_inline_keys()).then(|| unsafe { Ref::new(self.key_part().read()) })
    }

    #[inline(always)]
    pub(super) fn key(self) -> &'g K::Key {
        match self.counted_key() {
            Some(counted) => &counted.get().key,
            // SAFETY: it is inline.
            None => unsafe { self.key_part().as_ref() },
        }
    }

    #[inline(always)]
    pub(super) fn limited(self) -> Option<&'g LimitedValue<K::Value>> {
        let is_limited = matches!(self.form(), Form::Limited | Form::Sliding);
        // SAFETY: by its form. The box is retired after the record has left.
        is_limited.then(|| unsafe { self.value_part::<NonNull<_>>().read().as_ref() })
    }

    #[inline(always)]
    pub(super) fn value(self) -> &'g K::Value {
        // SAFETY: as in `limited`.
        unsafe {
            match (self.form(), self.limited()) {
                (Form::Inline, _) => self.value_part().as_ref(),
                (_, Some(limited)) => &limited.value,
                (_, None) => self.value_part::<NonNull<_>>().read().as_ref(),
            }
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

    /// Whether both records point to the same value. It must be boxed, and the box not zero-sized.
    #[inline]
    pub(super) fn has_value_of(self, other: Self) -> bool {
        match (self.limited(), other.limited()) {
            (Some(one), Some(other)) => ptr::eq(one, other),
            _ => ptr::eq(self.value(), other.value()),
        }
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
        // SAFETY: by the contract and the form. An inline value is `Copy`.
        unsafe {
            match self.form() {
                Form::Inline => RemovedValue::Own(self.value_part().read()),
                Form::Boxed => RemovedValue::Boxed(Unlinked::new(self.value_part().read())),
                Form::Limited | Form::Sliding => {
                    RemovedValue::Limited(Unlinked::new(self.value_part().read()))
                }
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
            let key = unsafe { Unlinked::<SharedKey<K::Key>>::new(counted.as_raw()) };
            retired.retire(
                key,
                Weight::holding::<K::Key>(1, size_of::<CountedKey<K::Key>>()),
            );
        }
    }

    /// # Safety
    ///
    /// The record owns its value, and no thread reads that through it again.
    #[inline]
    pub(super) unsafe fn withdraw_value(self) -> K::Value {
        // SAFETY: by the contract and the form.
        unsafe {
            match self.form() {
                Form::Inline => self.value_part().read(),
                Form::Boxed => Reused::<K::Value>::from_raw(self.value_part().read()).into_inner(),
                Form::Limited | Form::Sliding => {
                    Reused::<LimitedValue<_>>::from_raw(self.value_part().read())
                        .into_inner()
                        .value
                }
            }
        }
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
                Some(counted) => Some(SharedKey::from_raw(counted.as_raw()).into_inner()?.key),
                None => Some(self.key_part().read()),
            }
        }
    }
}
