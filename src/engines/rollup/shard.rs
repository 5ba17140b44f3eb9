//! What a shard of a rollup holds, for its readers and for its writer.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::archive::Leaving;
use super::tree::SlotTree;
use crate::base::sync::{Arc, AtomicBool};
use crate::base::time::Timestamp;
use crate::reclaim::Atomic;
use crate::series::chunk::Chunk;
use crate::series::sizes::{FULL_CHUNK, MIN_CHUNK, longest_chunk};
use crate::series::tail::Tail;

/// A shard's chunks double while they fill in less time than this, and halve while they take longer. A rollup's
/// memory follows its time slots and not its entries, so only its rate shows whether it is worth long chunks.
/// Without it `a_quiet_route_is_small` fails.
const FILL_TIME: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(1);

/// A value that has yet to be folded.
pub(crate) struct Entry<V> {
    pub(crate) value: V,
    /// Set by the first call that sees its `add` panic. It guards no memory.
    pub(super) is_skipped: AtomicBool,
}

impl<V> Entry<V> {
    #[inline(always)]
    pub(crate) fn new(value: V) -> Self {
        let is_skipped = AtomicBool::new(false);
        Self { value, is_skipped }
    }
}

/// What a shard holds, for readers.
pub(crate) struct Manifest<V, S> {
    pub(super) chunk: Option<Arc<Chunk<Entry<V>>>>,
    pub(super) open: SlotTree<S>,
    pub(super) waiting: SlotTree<S>,
    pub(super) leaving: Option<Leaving<S>>,
}

/// Null while the shard holds nothing.
pub(super) type Shard<V, S> = Atomic<Box<Manifest<V, S>>>;

/// Its chunk has no room while the shard holds nothing.
pub(super) type RollupTail<V, S> = Tail<Entry<V>, WriterState<S>>;

pub(crate) struct WriterState<S> {
    /// When the open chunk was made.
    pub(super) opened_at: Timestamp,
    /// As in the manifest.
    pub(super) open: SlotTree<S>,
    /// The capacity of its chunks, unless more is reserved.
    pub(super) usual: usize,
    /// How many times it has looked at another shard, which says whose turn is next.
    pub(super) looks: usize,
}

impl<V, S> RollupTail<V, S> {
    /// When its chunk was made, unless the shard holds nothing.
    pub(super) fn open_since(&self) -> Option<Timestamp> {
        (self.chunk().capacity() > 0).then_some(self.own.opened_at)
    }

    /// Fits the usual capacity to the time that the last chunk took.
    pub(super) fn adapt(&mut self, now: Timestamp) {
        let longest = longest_chunk::<(Timestamp, Entry<V>)>().clamp(MIN_CHUNK, FULL_CHUNK);
        let Some(took) = self.open_since().map(|since| now.duration_since(since)) else {
            return;
        };
        if took < *FILL_TIME.start() {
            self.own.usual = longest.min(self.own.usual * 2);
        } else if took > *FILL_TIME.end() {
            self.shorten_chunks();
        }
    }

    pub(super) fn shorten_chunks(&mut self) {
        self.own.usual = MIN_CHUNK.max(self.own.usual / 2);
    }
}
