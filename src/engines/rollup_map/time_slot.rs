//! One time slot of a key's tier, and its summary.

use std::{iter, mem};

use crate::base::report::panics;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::rollup::{bytes_of, should_merge};
use crate::reclaim::{Counted, RefCount, Shared};

/// Counts a panic in a summary's method. A view has no other way to its store's statistics.
pub(crate) type CountPanic<'a> = &'a dyn Fn();

/// A clone shares the summary. This takes a third of the memory of a `Rollup`'s time slot, since it is always
/// given summaries that are its own.
pub(crate) struct TimeSlot<S> {
    /// Its last nanosecond, which identifies it.
    pub(crate) last: Timestamp,
    /// How many values were inserted, including those whose `add` panicked.
    pub(crate) entries: u64,
    parts: Parts<S>,
}

/// A list of summaries, latest first. There is usually one. Two stay apart by [`should_merge`], or if their
/// merge panicked.
struct Parts<S>(Option<Shared<Part<S>>>);

struct Part<S> {
    count: RefCount,
    bytes: u32,
    earlier: Parts<S>,
    summary: S,
}

// SAFETY: `count` returns one field.
unsafe impl<S> Counted for Part<S> {
    #[inline]
    fn count(&self) -> &RefCount {
        &self.count
    }
}

impl<S> Clone for Parts<S> {
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(|part| part.get().share()))
    }
}

/// It does not recurse, and a panic in a summary's destructor goes no further.
impl<S> Drop for Parts<S> {
    fn drop(&mut self) {
        while let Some(mut part) = self.0.take().and_then(Shared::into_inner) {
            self.0 = part.earlier.0.take();
            panics::contain(|| drop(part.summary));
        }
    }
}

impl<S> Clone for TimeSlot<S> {
    fn clone(&self) -> Self {
        let parts = self.parts.clone();
        Self { parts, ..*self }
    }
}

impl<S> TimeSlot<S> {
    pub(super) fn empty(last: Timestamp) -> Self {
        Self {
            last,
            entries: 0,
            parts: Parts(None),
        }
    }

    fn parts(&self) -> impl Iterator<Item = &Part<S>> {
        iter::successors(self.parts.0.as_deref(), |part| part.earlier.0.as_deref())
    }

    /// Summaries that together hold its values.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = &S> {
        self.parts().map(|part| &part.summary)
    }

    /// The summary of all its values. A panic in the summary's methods comes out of this.
    pub(crate) fn merged<V>(&self) -> S
    where
        S: Summary<V>,
    {
        let mut total = S::default();
        self.summaries().for_each(|part| total.merge(part));
        total
    }

    /// About the memory of its summaries.
    pub(super) fn bytes(&self) -> usize {
        self.parts().map(|part| part.bytes as usize).sum()
    }

    /// Takes in a summary, and returns the bytes of the part that then holds it.
    pub(super) fn add<V>(&mut self, mut summary: S, count_panic: CountPanic<'_>) -> usize
    where
        S: Summary<V>,
    {
        let mut bytes = bytes_of(&summary);
        while let Some(older) = self.parts.0.as_deref()
            && should_merge(older.bytes as usize, bytes)
        {
            let Some(merged) = panics::contain(|| {
                let mut merged = older.summary.clone();
                merged.merge(&summary);
                merged
            }) else {
                count_panic();
                break;
            };
            let spent = mem::replace(&mut summary, merged);
            panics::contain(|| drop(spent));
            (self.parts, bytes) = (older.earlier.clone(), bytes_of(&summary));
        }
        let [part] = Shared::new(Part {
            count: RefCount::new(),
            bytes: bytes as u32,
            earlier: Parts(self.parts.0.take()),
            summary,
        });
        self.parts.0 = Some(part);
        bytes
    }
}
