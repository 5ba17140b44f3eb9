//! Keys and values that are not inline, and those that have left their records.

use std::ptr::NonNull;

use super::terms::Terms;
use crate::keyed::Shareable;
use crate::reclaim::{
    Counted, Pointer, RefCount, RetireList, Reused, Shared, Spares, Unlinked, Weight,
};

/// A boxed value with its [`Terms`]. They come first, so that they can be read without knowing `V`.
#[repr(C)]
pub(crate) struct LimitedValue<V> {
    pub(super) terms: Terms,
    pub(super) value: V,
}

/// A key or a value that is not inline. Its record has one count, and a notice, a view or a closure
/// may have more. A pointer to the box is also one to `inner`.
#[repr(C)]
pub(crate) struct CountedBox<T> {
    pub(super) inner: T,
    count: RefCount,
}

impl<T> CountedBox<T> {
    /// The pointer of its first reference.
    #[inline(always)]
    pub(super) fn allocate(inner: T, spares: &mut Spares) -> NonNull<Self> {
        let count = RefCount::new();
        Reused::new(Self { count, inner }, spares).into_raw()
    }

    /// Gives up a count, and returns what the box held if that was the last.
    #[inline]
    pub(super) fn unwrap(shared: Shared<Self>) -> Option<T> {
        Some(shared.into_inner()?.inner)
    }

    fn shared(inner: T) -> Shared<Self> {
        let count = RefCount::new();
        let [shared] = Shared::new(Self { count, inner });
        shared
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
    /// The type is `Copy`.
    Inline(T),
    Shared(SharedBox<T>),
}

impl<T: Shareable> HeldKey<T> {
    /// A key that never got a record.
    pub(super) fn unpublished(key: T) -> Self {
        Self::Shared(CountedBox::shared(key))
    }

    #[inline]
    pub(super) fn get(&self) -> &T {
        match self {
            Self::Inline(key) => key,
            Self::Shared(shared) => &shared.inner,
        }
    }

    /// Leaves any destructor to `retired`.
    #[inline]
    pub(super) fn retire(self, retired: &mut RetireList) {
        if let Self::Shared(shared) = self {
            retired.discard(shared.release());
        }
    }
}

/// A value that has left, and that readers may still have.
pub(super) enum RemovedValue<V> {
    /// The type is `Copy`.
    Inline(V),
    Boxed(Unlinked<SharedBox<V>>),
    Limited(Unlinked<SharedBox<LimitedValue<V>>>),
}

impl<V: Shareable> RemovedValue<V> {
    /// A value that never got a record. Its weight counts as garbage like any other's.
    pub(super) fn unpublished(value: V, terms: Terms) -> Self {
        Self::Limited(CountedBox::shared(LimitedValue { terms, value }).into())
    }

    #[inline]
    pub(super) fn get(&self) -> &V {
        match self {
            Self::Inline(value) => value,
            Self::Boxed(value) => &value.get().get().inner,
            Self::Limited(limited) => &limited.get().get().inner.value,
        }
    }

    /// `allowance` gives the weight of garbage that a slot may keep.
    #[inline(always)]
    pub(super) fn retire(self, retired: &mut RetireList, allowance: &dyn Fn() -> u64) {
        match self {
            Self::Inline(_) => {}
            Self::Boxed(value) => Self::retire_boxed(value, retired),
            Self::Limited(limited) => Self::retire_limited(limited, retired, allowance),
        }
    }

    fn retire_boxed(value: Unlinked<SharedBox<V>>, retired: &mut RetireList) {
        retired.retire(value, Weight::holding::<V>(1, size_of::<V>()));
    }

    fn retire_limited(
        limited: Unlinked<SharedBox<LimitedValue<V>>>,
        retired: &mut RetireList,
        allowance: &dyn Fn() -> u64,
    ) {
        let weight = Weight::holding::<V>(1, size_of::<LimitedValue<V>>());
        let weight = match limited.get().inner.terms.weight {
            0 => weight,
            permits => weight.weighed(permits, allowance()),
        };
        retired.retire(limited, weight);
    }
}
