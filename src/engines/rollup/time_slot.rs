//! The entries of one slot of time, as summaries that never change. `Rollup` and `RollupMap` both keep these.

use std::mem::ManuallyDrop;
use std::slice;
use std::sync::Arc;

use crate::base::report::panics;
use crate::base::sizes::MAX_SPARE_BYTES;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::reclaim::{Counted, RefCount, Shared};

/// A part of up to this many bytes is always merged with the next, since copying it costs less than a fold.
const SMALL_PART: usize = MAX_SPARE_BYTES / 2;

/// A part counts as no larger than this, so that sums of sizes cannot overflow.
const MOST_BYTES: usize = 1 << 30;

/// Counts a panic in a summary's method. A view has no other way to its store's statistics.
pub(crate) type CountPanic<'a> = &'a dyn Fn();

/// A summary, and its size. A panic in its destructor goes no further.
pub(super) struct Part<S> {
    count: RefCount,
    bytes: u32,
    /// An `Option` could take 16 bytes more.
    summary: ManuallyDrop<S>,
}

impl<S> Part<S> {
    pub(super) fn new<V>(summary: S) -> Self
    where
        S: Summary<V>,
    {
        let heap = panics::contain(|| summary.heap_bytes()).unwrap_or(0);
        Self {
            count: RefCount::new(),
            bytes: heap.saturating_add(size_of::<S>()).min(MOST_BYTES) as u32,
            summary: ManuallyDrop::new(summary),
        }
    }

    pub(super) fn summary(&self) -> &S {
        &self.summary
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes as usize
    }

    fn into_shared(self) -> Shared<Self> {
        let [shared] = Shared::new(self);
        shared
    }
}

// SAFETY: `count` returns one field.
unsafe impl<S> Counted for Part<S> {
    #[inline]
    fn count(&self) -> &RefCount {
        &self.count
    }
}

impl<S> Drop for Part<S> {
    fn drop(&mut self) {
        // SAFETY: this is the only place that drops the summary, and its last use.
        panics::contain(|| unsafe { ManuallyDrop::drop(&mut self.summary) });
    }
}

/// A clone shares the summaries.
pub(crate) struct TimeSlot<S> {
    /// Its last nanosecond, which identifies it.
    pub(crate) last: Timestamp,
    parts: Parts<S>,
}

/// A number of entries, and their summaries, oldest first. It takes two words, since a key has many.
enum Parts<S> {
    One(u64, Shared<Part<S>>),
    /// None, if every entry was skipped. Two stay apart if the older is much larger, or if their merge panicked.
    Other(Arc<(u64, Vec<Shared<Part<S>>>)>),
}

impl<S> Clone for TimeSlot<S> {
    fn clone(&self) -> Self {
        let parts = match &self.parts {
            Parts::One(entries, part) => Parts::One(*entries, part.get().share()),
            Parts::Other(parts) => Parts::Other(Arc::clone(parts)),
        };
        Self { parts, ..*self }
    }
}

impl<S> TimeSlot<S> {
    /// `summary` is `None` if all the entries were skipped.
    pub(crate) fn new<V>(last: Timestamp, entries: u64, summary: Option<S>) -> Self
    where
        S: Summary<V>,
    {
        let part = summary.map(|summary| Part::new(summary).into_shared());
        Self::of_parts(last, entries, &[], part)
    }

    fn of_parts(
        last: Timestamp,
        entries: u64,
        earlier: &[Shared<Part<S>>],
        latest: Option<Shared<Part<S>>>,
    ) -> Self {
        let parts = match latest {
            Some(only) if earlier.is_empty() => Parts::One(entries, only),
            latest => {
                let earlier = earlier.iter().map(|part| part.get().share());
                Parts::Other(Arc::new((entries, earlier.chain(latest).collect())))
            }
        };
        Self { last, parts }
    }

    /// How many were inserted, including those whose `add` panicked.
    pub(crate) fn entries(&self) -> u64 {
        match &self.parts {
            Parts::One(entries, _) => *entries,
            Parts::Other(parts) => parts.0,
        }
    }

    fn parts(&self) -> &[Shared<Part<S>>] {
        match &self.parts {
            Parts::One(_, part) => slice::from_ref(part),
            Parts::Other(parts) => &parts.1,
        }
    }

    /// Summaries that together hold its entries.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = &S> {
        self.parts().iter().map(|part| part.summary())
    }

    /// The summary of all its entries. A panic in the summary's methods comes out of this.
    pub(crate) fn merged<V>(&self) -> S
    where
        S: Summary<V>,
    {
        let mut total = S::default();
        self.summaries().for_each(|part| total.merge(part));
        total
    }

    /// About the memory of its summaries.
    pub(crate) fn bytes(&self) -> usize {
        self.parts().iter().map(|part| part.bytes()).sum()
    }

    /// About the memory of the summary that was made last.
    pub(crate) fn latest_bytes(&self) -> usize {
        self.parts().last().map_or(0, |part| part.bytes())
    }

    /// The entries of both. A panic in the summary's methods is counted, and loses none.
    pub(crate) fn with<V>(&self, newer: &Self, count_panic: CountPanic<'_>) -> Self
    where
        S: Summary<V>,
    {
        let (entries, mut both) = (self.entries() + newer.entries(), None);
        for part in newer.parts() {
            let so_far = both.as_ref().unwrap_or(self);
            let (earlier, latest) = absorb(so_far.parts(), part, count_panic);
            both = Some(Self::of_parts(self.last, entries, earlier, Some(latest)));
        }
        both.unwrap_or_else(|| Self::of_parts(self.last, entries, self.parts(), None))
    }
}

/// Merges `part` with the latest of `earlier`. Returns those that stay apart, and the part that has the rest.
///
/// A large part waits for another of half its size, so that a summary which grows with its entries is not copied
/// at each fold.
fn absorb<'a, V, S: Summary<V>>(
    mut earlier: &'a [Shared<Part<S>>],
    part: &Shared<Part<S>>,
    count_panic: CountPanic<'_>,
) -> (&'a [Shared<Part<S>>], Shared<Part<S>>) {
    let mut latest = part.get().share();
    while let [rest @ .., older] = earlier
        && older.bytes() <= SMALL_PART.max(2 * latest.bytes())
    {
        let Some(merged) = panics::contain(|| {
            let mut summary = older.summary().clone();
            summary.merge(latest.summary());
            Part::new(summary)
        }) else {
            count_panic();
            break;
        };
        (earlier, latest) = (rest, merged.into_shared());
    }
    (earlier, latest)
}
