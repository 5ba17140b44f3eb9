//! The methods of a view, written once for every store that has one.

use std::ops::{Bound, Range, RangeBounds};
use std::time::Duration;

use crate::base::time::{Span, Timestamp};

/// The live entries of a view, oldest first. An entry's rank is its index among them.
pub(crate) trait Ranked {
    type Iter<'a>
    where
        Self: 'a;

    /// The time at which the entries were judged.
    fn judged_at(&self) -> Timestamp;

    /// How many entries there are.
    fn total(&self) -> usize;

    /// How many entries are older than `timestamp`.
    fn rank(&self, timestamp: Timestamp) -> usize;

    /// The entries with these ranks. The range is in order, and within the total.
    fn entries(&self, ranks: Range<usize>) -> Self::Iter<'_>;

    /// The ranks of the entries in `range`. A range that runs backwards has none.
    fn ranks_in(&self, range: impl RangeBounds<Timestamp>) -> Range<usize> {
        let through = |timestamp: Timestamp| match timestamp.as_nanos().checked_add(1) {
            Some(next) => self.rank(Timestamp::from_nanos(next)),
            None => self.total(),
        };
        let start = match range.start_bound() {
            Bound::Included(&first) => self.rank(first),
            Bound::Excluded(&before) => through(before),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => through(last),
            Bound::Excluded(&after) => self.rank(after),
            Bound::Unbounded => self.total(),
        };
        start..end.max(start)
    }

    /// The ranks of the entries that a `max_age` of `age` would keep.
    fn ranks_within(&self, age: Duration) -> Range<usize> {
        self.ranks_in(Span::from(age).oldest_live(self.judged_at())..)
    }
}

/// The public methods of a view. It goes inside an `impl` of a type that is [`Ranked`], with the
/// type of its values and the name of its iterator.
macro_rules! view_methods {
    ($value:ty, $iter:ident) => {
        /// The store's time when the view was taken. Every answer is as of then.
        pub fn now(&self) -> Timestamp {
            $crate::stores::common::Ranked::judged_at(self)
        }

        /// The number of live entries.
        pub fn len(&self) -> usize {
            $crate::stores::common::Ranked::total(self)
        }

        /// Whether there are no live entries.
        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }

        /// The entry with the earliest timestamp.
        pub fn oldest(&self) -> Option<(Timestamp, &$value)> {
            self.iter().next()
        }

        /// The entry with the latest timestamp.
        pub fn newest(&self) -> Option<(Timestamp, &$value)> {
            self.iter().next_back()
        }

        /// Every entry, oldest first.
        pub fn iter(&self) -> $iter<'_, $value> {
            $crate::stores::common::Ranked::entries(self, 0..self.len())
        }

        /// The entries with timestamps in `range`, oldest first. One that runs backwards has none.
        pub fn range(&self, range: impl std::ops::RangeBounds<Timestamp>) -> $iter<'_, $value> {
            use $crate::stores::common::Ranked;
            Ranked::entries(self, Ranked::ranks_in(self, range))
        }

        /// The entries that a `max_age` of `age` would keep, oldest first.
        pub fn within(&self, age: std::time::Duration) -> $iter<'_, $value> {
            use $crate::stores::common::Ranked;
            Ranked::entries(self, Ranked::ranks_within(self, age))
        }

        /// The number of entries with timestamps in `range`, found without walking them.
        pub fn count(&self, range: impl std::ops::RangeBounds<Timestamp>) -> usize {
            $crate::stores::common::Ranked::ranks_in(self, range).len()
        }

        /// The number of entries that a `max_age` of `age` would keep, found without walking them.
        pub fn count_within(&self, age: std::time::Duration) -> usize {
            $crate::stores::common::Ranked::ranks_within(self, age).len()
        }
    };
}

pub(crate) use view_methods;
