//! The methods of a view, written once for every store that has one.

use std::ops::{Bound, Range, RangeBounds, RangeInclusive};
use std::time::Duration;

use crate::base::time::{Span, Timestamp};

/// The first time in `range`, and the first after it. `None` is beyond the last timestamp.
pub(crate) fn half_open(
    range: impl RangeBounds<Timestamp>,
) -> (Option<Timestamp>, Option<Timestamp>) {
    let after = |time: &Timestamp| time.as_nanos().checked_add(1).map(Timestamp::from_nanos);
    let start = match range.start_bound() {
        Bound::Included(&first) => Some(first),
        Bound::Excluded(before) => after(before),
        Bound::Unbounded => Some(Timestamp::MIN),
    };
    let end = match range.end_bound() {
        Bound::Included(last) => after(last),
        Bound::Excluded(&after) => Some(after),
        Bound::Unbounded => None,
    };
    (start, end)
}

/// The first time in `range` and the last, as a range that runs backwards if there are none.
pub(crate) fn closed(range: impl RangeBounds<Timestamp>) -> RangeInclusive<Timestamp> {
    match half_open(range) {
        (Some(from), None) => from..=Timestamp::MAX,
        (Some(from), Some(to)) if from < to => from..=to - Duration::from_nanos(1),
        _ => Timestamp::MAX..=Timestamp::MIN,
    }
}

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
        let rank = |time: Option<Timestamp>| time.map_or(self.total(), |time| self.rank(time));
        let (start, end) = half_open(range);
        let start = if start == Some(Timestamp::MIN) {
            0
        } else {
            rank(start)
        };
        start..rank(end).max(start)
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

/// The methods that summarize, beside [`view_methods`]. The view has a `summarize_between`.
macro_rules! summary_methods {
    ($value:ty) => {
        /// The summary of the entries with timestamps in `range`, as if each had been added.
        ///
        /// It walks the entries that no read has yet summarized as an `S`, and a bounded number at the
        /// ends of the range. The rest takes logarithmic time.
        ///
        /// # Panics
        ///
        /// If one of the summary's methods does. That spoils no later answer.
        pub fn summarize<S: $crate::Summary<$value>>(
            &self,
            range: impl std::ops::RangeBounds<Timestamp>,
        ) -> S {
            let (from, to) = $crate::stores::common::half_open(range);
            from.map_or_else(S::default, |from| self.summarize_between(from, to))
        }

        /// Like [`summarize`](Self::summarize), for the entries that [`within`](Self::within) gives.
        pub fn summarize_within<S: $crate::Summary<$value>>(&self, age: std::time::Duration) -> S {
            self.summarize($crate::base::time::Span::from(age).oldest_live(self.now())..)
        }
    };
}

pub(crate) use {summary_methods, view_methods};
