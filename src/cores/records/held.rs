//! Keys and values that are not inline, and those that have left their records.

use super::{Draft, Limits};
use crate::base::sync::AtomicU64;
use crate::cores::keyed::Shareable;
use crate::reclaim::{Counted, RefCount, RetireList, Reused, Shared, Unlinked, Weight};

/// A boxed value with its [`Limits`] and its weight.
pub(super) struct LimitedValue<V> {
    /// Read only if the record is sliding: reads extend it, and whoever takes the value out seals it.
    pub(super) deadline: AtomicU64,
    pub(super) limits: Limits,
    /// In permits.
    pub(super) weight: u64,
    pub(super) value: V,
}

pub(crate) struct CountedKey<T> {
    pub(super) count: RefCount,
    pub(super) key: T,
}

pub(super) type SharedKey<T> = Shared<CountedKey<T>>;

// SAFETY: `count` returns one field.
unsafe impl<T> Counted for CountedKey<T> {
    const IS_REUSED: bool = true;

    #[inline]
    fn count(&self) -> &RefCount {
        &self.count
    }
}

/// A key that outlasts its record.
pub(super) enum HeldKey<T> {
    Own(T),
    Shared(SharedKey<T>),
}

impl<T: Shareable> HeldKey<T> {
    #[inline]
    pub(super) fn get(&self) -> &T {
        match self {
            Self::Own(key) => key,
            Self::Shared(shared) => &shared.key,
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
    Boxed(Unlinked<Reused<V>>),
    Limited(Unlinked<Reused<LimitedValue<V>>>),
}

impl<V: Shareable> RemovedValue<V> {
    /// A value that never got a record. Its weight, if it has one, counts as garbage like any other's.
    pub(super) fn unpublished(
        draft: Draft<V>,
        weight: Option<u64>,
        retired: &mut RetireList,
    ) -> Self {
        let Some(weight) = weight else {
            return Self::Own(draft.value);
        };
        let limited = LimitedValue {
            deadline: AtomicU64::new(draft.deadline.as_nanos()),
            limits: draft.limits,
            weight,
            value: draft.value,
        };
        Self::Limited(Reused::new(limited, &mut retired.spares).into())
    }

    #[inline]
    pub(super) fn get(&self) -> &V {
        match self {
            Self::Own(value) => value,
            Self::Boxed(value) => value.get().get(),
            Self::Limited(limited) => &limited.get().get().value,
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
                let weight = match limited.get().weight {
                    0 => weight,
                    permits => weight.weighed(permits, allowance()),
                };
                retired.retire(limited, weight);
            }
        }
    }
}
