//! The state of a rollup, its sweeps and its statistics.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::archive::Archive;
use super::shard::{Entry, RollupTail, Shard};
use crate::base::report::{Context, Stats};
use crate::base::summary::Summary;
use crate::base::sync::{Ordering, RelaxedU64};
use crate::base::time::{Deadline, Resolution, Span, Timestamp};
use crate::per_cpu::engine::Engine;
use crate::per_cpu::{Alarm, Amount, Local, Locals, Owner, Pool, SweepLimit, nesting};
use crate::reclaim::{Atomic, DropQueue};
use crate::series::chunk::{Buffer, ChunkWriter, drop_queued};

// Aligned, so that the handles' reference count is not on a line that every insert reads.
#[repr(align(128))]
pub(crate) struct RollupSeries<V: Send + Sync + 'static, S: Summary<V>> {
    pub(super) shards: Arc<Pool<Shard<V, S>, RollupTail<V, S>>>,
    pub(super) archive: CachePadded<Atomic<Box<Archive<S>>>>,
    pub(super) locals: Locals<Self>,
    /// The shard at which a capped sweep last stopped. Sweeps start there, so that no shard starves the others.
    next_swept: RelaxedU64,
    pub(super) drop_queue: Arc<DropQueue<Buffer<Entry<V>>>>,
    pub(crate) max_age: Span,
    pub(crate) resolution: Resolution,
    pub(super) max_skew: Option<Span>,
    pub(super) context: Context,
}

impl<V: Send + Sync + 'static, S: Summary<V>> RollupSeries<V, S> {
    pub(crate) fn new(
        context: Context,
        max_age: Span,
        resolution: Resolution,
        max_skew: Option<Span>,
    ) -> Self {
        Self {
            shards: Arc::new(Pool::new()),
            archive: Atomic::new(Some(Box::default())).into(),
            // SAFETY: manifests and archives are read only through a borrow of the rollup.
            locals: unsafe { Locals::new(Amount::UNLIMITED) },
            next_swept: RelaxedU64::new(0),
            drop_queue: Arc::new(DropQueue::new()),
            max_age,
            resolution,
            max_skew,
            context,
        }
    }

    pub(super) fn deadline(&self, oldest: Option<Timestamp>) -> Deadline {
        oldest.map_or(Deadline::NEVER, |last| self.max_age.after(last))
    }

    /// Empties shards that nobody holds, trims up to `limit` time slots, and says whether work remains.
    fn empty_and_trim(&self, now: Timestamp, limit: usize) -> bool {
        let (mut local, mut left, mut remains) = (self.locals.claim(), limit, false);
        let shards = self
            .shards
            .iter_from(self.next_swept.load(Ordering::Relaxed) as usize);
        for mut tail in shards.filter_map(|(index, _)| self.shards.try_claim(index)) {
            // A capped sweep leaves a busy shard to its writes, so that a loop of them ends.
            let is_wanted = |since| limit == usize::MAX || self.resolution.last(since) < now;
            if !tail.open_since().is_some_and(is_wanted) {
                continue;
            } else if left == 0 {
                self.next_swept
                    .store(tail.index() as u64, Ordering::Relaxed);
                remains = true;
                break;
            }
            left = left.saturating_sub(tail.chunk().len().max(1));
            self.replace_chunk(&mut tail, ChunkWriter::placeholder(), now, &mut local);
        }
        if limit > 0 && self.next_deadline().has_passed(now) {
            while !self.try_update_archive(None, now, limit, &mut local) {}
        }
        remains || self.next_deadline().has_passed(now)
    }
}

impl<V: Send + Sync + 'static, S: Summary<V>> Owner for RollupSeries<V, S> {
    type Timer = Infallible;
    type Parcel = Infallible;
    type Scratch = ();

    fn context(&self) -> &Context {
        &self.context
    }

    fn drop_queued(&self, local: &mut Local<'_, Self>, mut limit: usize) -> bool {
        let spares = &mut local.retired().spares;
        drop_queued(&self.drop_queue, spares, &self.context, &mut limit)
    }
}

impl<V: Send + Sync + 'static, S: Summary<V>> Engine for RollupSeries<V, S> {
    #[inline]
    fn context(&self) -> &Context {
        &self.context
    }

    #[inline]
    fn alarm(&self) -> &Alarm {
        self.locals.alarm()
    }

    fn sweep_at_most(&self, limit: SweepLimit) -> bool {
        if nesting::depth(&self.context) > 0 {
            return false;
        }
        let now = self.context.now();
        nesting::enter(&self.context, || self.empty_and_trim(now, limit.entries))
            | self.locals.sweep(self, limit)
    }

    fn next_deadline(&self) -> Deadline {
        self.deadline(self.observe().census(self.resolution).oldest)
    }

    fn unfreed(&self) -> usize {
        self.locals.unfreed() + self.drop_queue.len()
    }

    fn stats(&self) -> Stats {
        let census = self.observe().census(self.resolution);
        let (deadline, now) = (self.deadline(census.oldest), self.context.now());
        Stats {
            accepted: census.resident + census.expired,
            resident: census.resident,
            expired: census.expired,
            unfreed: self.unfreed() as u64,
            overdue: deadline
                .arrival()
                .map_or(Duration::ZERO, |at| now.duration_since(at)),
            ..self.context.stats()
        }
    }
}
