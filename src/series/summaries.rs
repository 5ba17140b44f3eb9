//! Summaries that readers leave on chunks and tree nodes, for later reads.
//!
//! # Rules
//!
//! - A node never changes, and nor does a chunk that has ended, or a quarter of one that is full. So a
//!   summary of all of one is true for good.
//! - A [`SummaryCache`] only grows, by one CAS for each type. Readers that race each work the summary
//!   out, and the first to finish is kept. Writers never look at it.
//! - A summary is kept only once it is whole, so a panic in the user's code leaves nothing behind.

use std::any::Any;
use std::ops::Range;
use std::{array, iter};

use super::sizes::FULL_CHUNK;
use crate::base::report::panics;
use crate::base::summary::Summary;
use crate::base::sync::sized;
use crate::base::time::Timestamp;
use crate::reclaim::OnceBox;

/// A summary is kept only if its entries take this many times its memory, so reads add little to a store.
pub(crate) const LEAST_SAVING: usize = sized(3, 0);

/// A chunk is cut into quarters, and those again, down to this many entries. Fewer are as quick to walk.
const SMALLEST_QUARTER: usize = FULL_CHUNK.div_ceil(4);

/// The summaries of one chunk, quarter or node, one of each type.
pub(super) struct SummaryCache(OnceBox<Item>);

/// The caches of the four quarters of a chunk or of a quarter. It is stored as an item in the cache of the whole.
struct Quarters([SummaryCache; 4]);

struct Item {
    summary: Option<Box<dyn Any + Send + Sync>>,
    next: SummaryCache,
}

impl Drop for Item {
    fn drop(&mut self) {
        panics::contain(|| self.summary = None);
    }
}

impl SummaryCache {
    pub(super) fn new() -> Self {
        Self(OnceBox::new())
    }

    fn items(&self) -> impl Iterator<Item = &Item> {
        iter::successors(self.0.get(), |item| item.next.0.get())
    }

    fn get<S: Any>(&self) -> Option<&S> {
        self.items()
            .find_map(|item| item.summary.as_ref()?.downcast_ref())
    }

    /// If another reader adds any summary meanwhile, this one is left to a later read.
    fn add<S: Any + Send + Sync>(&self, summary: S) {
        let mut end = self;
        while let Some(item) = end.0.get() {
            if item.summary.as_ref().is_some_and(|other| other.is::<S>()) {
                return;
            }
            end = &item.next;
        }
        end.0.set(Item {
            summary: Some(Box::new(summary)),
            next: Self::new(),
        });
    }
}

/// One read's summary, as it is gathered.
pub(crate) struct Summarizer<S> {
    summary: S,
    /// The most entries whose summary proved too large to keep, since one was last kept. No shorter part is tried.
    too_few: usize,
}

impl<S: Default> Summarizer<S> {
    pub(crate) fn new() -> Self {
        Self {
            summary: S::default(),
            too_few: 0,
        }
    }

    pub(crate) fn finish(self) -> S {
        self.summary
    }

    #[inline]
    pub(crate) fn add<'a, V: 'a>(&mut self, entries: impl Iterator<Item = &'a (Timestamp, V)>)
    where
        S: Summary<V>,
    {
        let summary = &mut self.summary;
        entries.for_each(|(timestamp, value)| summary.add(*timestamp, value));
    }

    /// Takes in `range` of a chunk's indices, through the quarters of `span`, which `kept` is for.
    pub(super) fn add_range<V>(
        &mut self,
        kept: &SummaryCache,
        span: Range<usize>,
        range: &Range<usize>,
        walk: &impl Fn(&mut Self, Range<usize>),
    ) where
        S: Summary<V>,
    {
        let within = |span: &Range<usize>| range.start.max(span.start)..range.end.min(span.end);
        let len = span.len().div_ceil(4);
        let divides = (SMALLEST_QUARTER..span.len()).contains(&len);
        if !divides || within(&span).len() < SMALLEST_QUARTER || !self.may_keep(len) {
            return walk(self, within(&span));
        }
        if kept.get::<Quarters>().is_none() {
            kept.add(Quarters(array::from_fn(|_| SummaryCache::new())));
        }
        let Some(Quarters(quarters)) = kept.get() else {
            return walk(self, within(&span));
        };
        for (kept, start) in quarters.iter().zip(span.clone().step_by(len)) {
            let quarter = start..span.end.min(start + len);
            let gather = |into: &mut Self| into.add_range(kept, quarter.clone(), range, walk);
            match within(&quarter).len() {
                0 => {}
                covered if covered == quarter.len() => self.add_whole(kept, covered, gather),
                _ => gather(self),
            }
        }
    }

    fn may_keep<V>(&self, len: usize) -> bool
    where
        S: Summary<V>,
    {
        len > self.too_few && Self::is_worth::<V>(len, 0)
    }

    fn is_worth<V>(len: usize, heap_bytes: usize) -> bool {
        let bytes = heap_bytes.saturating_add(size_of::<S>() + size_of::<Item>());
        bytes.saturating_mul(LEAST_SAVING) <= len * size_of::<(Timestamp, V)>()
    }

    /// Takes in all `len` entries of a chunk, a quarter or a node: from its `kept` summary, or else by `gather`.
    pub(super) fn add_whole<V>(
        &mut self,
        kept: &SummaryCache,
        len: usize,
        gather: impl FnOnce(&mut Self),
    ) where
        S: Summary<V>,
    {
        if let Some(summary) = kept.get() {
            self.too_few = 0;
            return self.summary.merge(summary);
        }
        if !self.may_keep(len) {
            return gather(self);
        }
        let mut part = Self {
            too_few: self.too_few,
            ..Self::new()
        };
        gather(&mut part);
        self.summary.merge(&part.summary);
        self.too_few = part.too_few;
        if Self::is_worth::<V>(len, part.summary.heap_bytes()) {
            // A clone has no spare capacity.
            kept.add(part.summary.clone());
            self.too_few = 0;
        } else {
            self.too_few = self.too_few.max(len);
        }
    }
}
