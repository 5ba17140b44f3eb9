//! Keys and values that are not inline, and those that have left their records.

use std::ptr::NonNull;

use super::{Draft, Limits};
use crate::base::sync::AtomicU64;
use crate::keyed::Shareable;
use crate::reclaim::{
    Counted, Pointer, RefCount, RetireList, Reused, Shared, Spares, Unlinked, Weight,
};

/// A boxed value with its [`Limits`] and its weight.
pub(super) struct LimitedValue<V> {
    /// Read only if the record is sliding. [`state`](super::state) has its rules.
    pub(super) deadline: AtomicU64,
    pub(super) limits: Limits,
    /// In permits.
    pub(super) weight: u64,
    pub(super) value: V,
}

/// A key or a value that is not inline. Its record has one count, and a notice, a view or a closure
/// may have more.
pub(crate) struct CountedBox<T> {
    count: RefCount,
    pub(super) inner: T,
}

impl<T> CountedBox<T> {
    /// The pointer of its first reference.
    #[inline(always)]
    pub(super) fn allocate(inner: T, spares: &mut Spares) -> NonNull<Self> {
        let count = RefCount::new();
        Reused::new(Self { count, inner }, spares).into_raw()
    }
}

pub(super) type SharedBox<T> = Shared<CountedBox<T>>;

// SAFETY: `count` returns one field.
unsafe impl<T> Counted for CountedBox<T> {
    const IS_REUSED: bool = true;

    #[inline]
    fn count(&self) -> &RefCount {
        &self.count
    }
}

/// A key that outlasts its record.
pub(super) enum HeldKey<T> {
    Own(T),
    Shared(SharedBox<T>),
}

impl<T: Shareable> HeldKey<T> {
    #[inline]
    pub(super) fn get(&self) -> &T {
        match self {
            Self::Own(key) => key,
            Self::Shared(shared) => &shared.inner,
        }
    }

    /// Leaves any destructor to `retired`.
    #[inline]
    pub(super) fn retire(self, retired: &mut RetireList) {
        match self {
            Self::Own(key) => discard(key, retired),
            Self::Shared(shared) => retired.discard(shared.release()),
        }
    }
}

#[inline]
fn discard<T: Shareable>(own: T, retired: &mut RetireList) {
    if std::mem::needs_drop::<T>() {
        let boxed = Reused::new(own, &mut retired.spares);
        retired.discard(Some(boxed));
    }
}

/// A value that has left, and that readers may still have.
pub(super) enum RemovedValue<V> {
    Own(V),
    Boxed(Unlinked<SharedBox<V>>),
    Limited(Unlinked<SharedBox<LimitedValue<V>>>),
}

impl<V: Shareable> RemovedValue<V> {
    /// A value that never got a record. Its weight, if it has one, counts as garbage like any other's.
    pub(super) fn unpublished(draft: Draft<V>, weight: Option<u64>) -> Self {
        let Some(weight) = weight else {
            return Self::Own(draft.value);
        };
        let inner = LimitedValue {
            deadline: AtomicU64::new(draft.deadline.as_nanos()),
            limits: draft.limits,
            weight,
            value: draft.value,
        };
        let count = RefCount::new();
        let [limited] = Shared::new(CountedBox { count, inner });
        Self::Limited(limited.into())
    }

    #[inline]
    pub(super) fn get(&self) -> &V {
        match self {
            Self::Own(value) => value,
            Self::Boxed(value) => &value.get().get().inner,
            Self::Limited(limited) => &limited.get().get().inner.value,
        }
    }

    /// `allowance` gives the weight of garbage that a slot may keep.
    #[inline]
    pub(super) fn retire(self, retired: &mut RetireList, allowance: impl FnOnce() -> u64) {
        match self {
            Self::Own(value) => discard(value, retired),
            Self::Boxed(value) => retired.retire(value, Weight::holding::<V>(1, size_of::<V>())),
            Self::Limited(limited) => {
                let weight = Weight::holding::<V>(1, size_of::<LimitedValue<V>>());
                let weight = match limited.get().inner.weight {
                    0 => weight,
                    permits => weight.weighed(permits, allowance()),
                };
                retired.retire(limited, weight);
            }
        }
    }
}
