//! What a store tells a table: the types in its records, a value to write, and a limit on weight.

use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::Shareable;
use crate::per_cpu::Amount;
use crate::reclaim::Guard;

/// What a table's records hold. No method may unwind.
pub(crate) trait Kind: Shareable + Sized {
    type Key: Shareable;
    type Value: Shareable;
    /// What notices lend beside the key.
    type Lent: Shareable;

    /// Without values a record is only a key and a deadline, and has no [`Limits`].
    const HAS_VALUES: bool = true;
    /// Whether reads may extend a value's deadline.
    const CAN_SLIDE: bool = false;
    /// Whether the store keeps an order beside the table. Its views hold on to keys, which must stay where they
    /// are. Its values are inline and have no [`Limits`]. It must hear of each that leaves, so no rebuild drops any.
    const IS_ORDERED: bool = false;

    fn lent<'a>(key: &'a Self::Key, value: &'a Self::Value) -> &'a Self::Lent;

    /// The timestamp to report for a record of a kind without values, which stores none.
    fn timestamp(&self, deadline: Deadline) -> Timestamp {
        deadline.timestamp()
    }

    /// Comes before a CAS that would take a value out. `leaves` is false for a [`Change::Amend`](super::Change::Amend).
    #[inline]
    fn before_swap(&self, _old: &Self::Value, _leaves: bool) {}

    /// Comes after that CAS, which `won` or lost.
    #[inline]
    fn after_swap(&self, _old: &Self::Value, _leaves: bool, _won: bool) {}

    /// Is given an inline value, with its timestamp and deadline, that a CAS has taken out or failed to put in.
    #[inline]
    fn withdraw(&self, _value: &mut Self::Value, _: Timestamp, _: Deadline, _: &Guard) {}

    /// Comes after a change has put a value in, unpinned, and before its upkeep runs any listener.
    #[inline]
    fn after_put(&self) {}
}

/// The rules that were in force when a value was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) after_access: Span,
    /// The deadline that no read extends: the earlier of its TTL's and its lifetime's.
    pub(crate) ceiling: Deadline,
    pub(crate) end_of_life: Deadline,
}

impl Limits {
    /// The limits of a value with a fixed deadline and no `max_lifetime`. A record need not store these.
    #[inline]
    pub(crate) fn only(deadline: Deadline) -> Self {
        Self {
            after_access: Span::FOREVER,
            ceiling: deadline,
            end_of_life: Deadline::NEVER,
        }
    }

    /// The deadline after a read at `now`.
    #[inline]
    pub(crate) fn extended(&self, now: Timestamp) -> Deadline {
        self.after_access.after(now).min(self.ceiling)
    }
}

/// A value that has not been published.
pub(crate) struct Draft<V> {
    pub(crate) value: V,
    pub(crate) timestamp: Timestamp,
    pub(crate) deadline: Deadline,
    pub(crate) limits: Limits,
}

impl<V> Draft<V> {
    #[inline]
    pub(crate) fn until(value: V, timestamp: Timestamp, deadline: Deadline) -> Self {
        let limits = Limits::only(deadline);
        Self {
            value,
            timestamp,
            deadline,
            limits,
        }
    }
}

type Weigh<K, V> = Box<dyn Fn(&K, &V) -> u64 + Send + Sync>;

/// A limit on the total weight of a table's entries.
pub(crate) struct Budget<K, V> {
    pub(crate) max_weight: u64,
    pub(crate) weigh: Weigh<K, V>,
}

/// The weight, in permits, of an entry that alone is over the budget.
pub(super) const TOO_HEAVY: u64 = u64::MAX;

impl<K, V> Budget<K, V> {
    /// Permits are counted in units of this much weight.
    fn unit(&self) -> u64 {
        self.max_weight / Amount::MAX + 1
    }

    pub(super) fn permits(&self) -> u64 {
        self.max_weight / self.unit()
    }

    pub(super) fn permits_for(&self, key: &K, value: &V) -> u64 {
        match (self.weigh)(key, value) {
            weight if weight > self.max_weight => TOO_HEAVY,
            weight => weight.div_ceil(self.unit()).min(self.permits()),
        }
    }
}
