//! One record, and the key and the value that it holds or points to.
//!
//! The record that a bucket names owns one count of its key, and one of its value. Copies of it, in a rebuilt leaf
//! or under a later deadline, take that over with the bucket. An overwrite takes over the key alone.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use super::head::{Form, Head, Marks, Serial};
use super::held::{CountedBox, HeldKey, LimitedValue, RemovedValue, SharedBox};
use super::kind::{Draft, Kind, Limits};
use super::shape::{Offsets, Shape, Shaped};
use super::terms::{Terms, UNCOUNTED};
use crate::base::prefetch::prefetch;
use crate::base::sync::UnsafeCell;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::trie::KeyHash;
use crate::reclaim::{Pointer, Ref, RetireList, Spares, Unlinked, Weight};

/// Where a record has its value.
pub(super) enum StoredValue<'g, V> {
    /// The type is `Copy`, and fits in an [`InlineRoom`](super::shape::InlineRoom).
    Inline(&'g V),
    Boxed(Ref<'g, SharedBox<V>>),
    Limited(Ref<'g, SharedBox<LimitedValue<V>>>),
}

/// The room for one record, which only its holder may touch.
pub(super) struct Blank<'g, S>(Record<'g, S>);

/// Where a new record's key comes from.
pub(super) enum KeySource<'g, K: Kind> {
    New(K::Key),
    /// The record that it will replace.
    SameAs(Record<'g, Shape<K>>),
}

/// What a new record has besides its key and its draft.
#[derive(Clone, Copy)]
pub(super) struct Metadata {
    pub(super) hash: KeyHash,
    /// `Some` if the table has a budget. Its values then all have [`Terms`], by whose address an eviction can
    /// tell which one the writer is replacing.
    pub(super) weight: Option<u64>,
    /// It is written after its deadline, and has a timer of its own.
    pub(super) is_late: bool,
    /// It replaces a live value whose deadline reads extend, so its own starts as [`UNCOUNTED`].
    pub(super) replaces_sliding: bool,
}

impl<'g, S: Shaped> Blank<'g, S> {
    /// # Safety
    ///
    /// `start` is aligned room for a record of this shape, which lasts for `'g` and is the caller's alone.
    /// It is filled only from records of the same table.
    #[inline]
    pub(super) unsafe fn new(start: NonNull<u8>, shape: S) -> Self {
        Self(Record {
            start,
            shape,
            _lends: PhantomData,
        })
    }

    /// Copies `old`, under the deadline `due`.
    #[inline(always)]
    pub(super) fn copy(self, old: Record<'_, S>, due: Deadline) {
        /// The smallest record. Most keys and values take no more together, and a fixed size is copied without a call.
        const SHORT: u16 = 24;
        let (new, &Head { hash, marks, .. }) = (self.0, old.head());
        let (due, Offsets { key, next, .. }) = (UnsafeCell::new(due), new.shape.offsets());
        // SAFETY: the room is this call's. The parts of `old` never change, and what is inline is `Copy`. A record
        // has a head and room for a pointer, so it is not shorter than `SHORT`.
        unsafe {
            let copy_from = |offset| {
                let bytes = old.part::<MaybeUninit<[u8; SHORT as usize]>>(offset);
                new.part(offset).write(bytes.read());
            };
            if next - key <= SHORT {
                copy_from(next - SHORT);
            } else if next - key <= 2 * SHORT {
                copy_from(key);
                copy_from(next - SHORT);
            } else {
                (new.part::<u8>(key)).copy_from_nonoverlapping(old.part(key), (next - key).into());
            }
            new.start.cast().write(Head { due, hash, marks });
        }
    }
}

impl<'g, K: Kind> Blank<'g, Shape<K>> {
    /// The record owns the value, and a new key, until they are withdrawn.
    #[inline(always)]
    pub(super) fn fill(
        self,
        key: KeySource<'g, K>,
        draft: Draft<K::Value>,
        metadata: Metadata,
        serial: Serial,
        spares: &mut Spares,
    ) -> Record<'g, Shape<K>> {
        let (new, Metadata { hash, weight, .. }) = (self.0, metadata);
        let Draft {
            value,
            timestamp,
            deadline,
            limits,
        } = draft;
        let form = match () {
            () if !K::HAS_VALUES || K::IS_ORDERED => Form::Inline,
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
        // An inline key is `Copy`.
        unsafe {
            new.start.cast().write(Head { due, hash, marks });
            match key {
                KeySource::SameAs(old) if new.shape.has_inline_keys() => {
                    new.key_part::<K::Key>().write(old.key_part().read())
                }
                KeySource::SameAs(old) => {
                    new.key_part::<NonNull<()>>().write(old.key_part().read())
                }
                KeySource::New(key) if new.shape.has_inline_keys() => new.key_part().write(key),
                KeySource::New(key) => new.key_part().write(CountedBox::allocate(key, spares)),
            }
            match form {
                Form::Inline => new.value_part().write(value),
                Form::Boxed => new.value_part().write(CountedBox::allocate(value, spares)),
                Form::Limited | Form::Sliding => {
                    let deadline = if metadata.replaces_sliding {
                        UNCOUNTED
                    } else {
                        deadline
                    };
                    let terms = Terms::new(deadline, limits, weight);
                    let limited = LimitedValue { terms, value };
                    new.value_part()
                        .write(CountedBox::allocate(limited, spares));
                }
            }
            if K::HAS_VALUES {
                new.part(new.shape.offsets().timestamp).write(timestamp);
            }
        }
        new
    }
}

/// A record that has been filled. It, its key and its value last for `'g`.
#[derive(Clone, Copy)]
pub(super) struct Record<'g, S = Offsets> {
    start: NonNull<u8>,
    shape: S,
    _lends: PhantomData<&'g Head>,
}

impl<'g, S: Shaped> Record<'g, S> {
    /// # Safety
    ///
    /// A record of this shape has been filled there, and it and what it points to last for `'g`.
    #[inline]
    pub(super) unsafe fn new(start: NonNull<u8>, shape: S) -> Self {
        Self {
            start,
            shape,
            _lends: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn untyped(self) -> Record<'g> {
        Record {
            start: self.start,
            shape: self.shape.offsets(),
            _lends: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    fn part<T>(self, offset: u16) -> NonNull<T> {
        // SAFETY: the shape's offsets are within the record, or at its end.
        unsafe { self.start.add(offset.into()).cast() }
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
        if S::MAY_HAVE_VALUES && self.is_late() {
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
        S::MAY_HAVE_VALUES && self.head().marks.is_at_least(form)
    }

    #[inline(always)]
    pub(super) fn is_late(self) -> bool {
        self.head().marks.is_late()
    }

    #[inline(always)]
    pub(super) fn serial(self) -> Serial {
        self.head().marks.serial()
    }

    #[inline]
    pub(super) fn timestamp(self) -> Option<Timestamp> {
        let offset = self.shape.offsets().timestamp;
        // SAFETY: a record that has room for one is filled with one.
        (offset != 0).then(|| unsafe { self.part(offset).read() })
    }

    /// Its value's terms, if its form is at least `form`, which is one that has a [`LimitedValue`].
    #[inline(always)]
    fn terms_if(self, form: Form) -> Option<&'g Terms> {
        assert!(matches!(form, Form::Limited | Form::Sliding));
        // SAFETY: its value's box starts with them, and is retired after the record has left.
        (self.is_at_least(form)).then(|| unsafe { self.value_part::<&Terms>().read() })
    }

    #[inline(always)]
    pub(super) fn terms(self) -> Option<&'g Terms> {
        self.terms_if(Form::Limited)
    }

    /// Its value's terms, if reads extend the deadline there.
    #[inline(always)]
    pub(super) fn sliding(self) -> Option<&'g Terms> {
        self.terms_if(Form::Sliding).filter(|_| S::MAY_SLIDE)
    }

    #[inline]
    pub(super) fn weight(self) -> u64 {
        self.terms().map_or(0, |terms| terms.weight)
    }

    /// Starts to load the record.
    #[inline(always)]
    pub(super) fn prefetch(self) {
        prefetch(self.start.as_ptr());
        prefetch(self.value_part::<u8>().as_ptr());
    }
}

impl<'g, K: Kind> Record<'g, Shape<K>> {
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

    #[inline(always)]
    pub(super) fn value(self) -> &'g K::Value {
        match self.stored_value() {
            StoredValue::Inline(value) => value,
            StoredValue::Boxed(boxed) => &boxed.get().inner,
            StoredValue::Limited(limited) => &limited.get().inner.value,
        }
    }

    #[inline(always)]
    pub(super) fn has_key<Q: Eq + ?Sized>(self, hash: KeyHash, key: &Q) -> bool
    where
        K::Key: Borrow<Q>,
    {
        if !self.shape.has_inline_keys() {
            if self.hash() != hash {
                return false;
            }
            if K::HAS_VALUES {
                // A look-up then waits for the key and the value together.
                prefetch(self.value());
            }
        }
        self.key().borrow() == key
    }

    #[inline]
    pub(super) fn hold_key(self) -> HeldKey<K::Key> {
        match self.counted_key() {
            Some(counted) => HeldKey::Shared(counted.share()),
            // SAFETY: an inline key is `Copy`.
            None => HeldKey::Inline(unsafe { self.key_part().read() }),
        }
    }

    /// # Safety
    ///
    /// The caller alone has just taken the record out of the table, and put no copy in its place.
    #[inline]
    pub(super) unsafe fn take_value(self) -> RemovedValue<K::Value> {
        // SAFETY: by the contract, the record's count is the caller's. So is the one owned copy of an inline value.
        unsafe {
            match self.stored_value() {
                StoredValue::Inline(value) => RemovedValue::Inline(ptr::read(value)),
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
        unsafe {
            match self.stored_value() {
                StoredValue::Inline(value) => Some(ptr::read(value)),
                StoredValue::Boxed(boxed) => {
                    CountedBox::unwrap(SharedBox::from_raw(boxed.as_raw()))
                }
                StoredValue::Limited(boxed) => {
                    CountedBox::unwrap(SharedBox::from_raw(boxed.as_raw()))
                        .map(|limited| limited.value)
                }
            }
        }
        .expect("the value is not lent")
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
                Some(counted) => CountedBox::unwrap(SharedBox::from_raw(counted.as_raw())),
                None => Some(self.key_part().read()),
            }
        }
    }
}
