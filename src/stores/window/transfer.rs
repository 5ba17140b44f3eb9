//! A window's contents as a stream, for saving and restoring it.

use super::Window;
use super::bounds::{Bounds, Moment, Rise};
use super::pace::Rota;
use crate::base::report::Cause;
use crate::base::sync::sized;
use crate::base::time::{Span, Timestamp};
use crate::cores::shard::{Key, OwnedPen, Reach};

/// How many entries are streamed from one snapshot. Only while it lasts is freeing held up.
const PAGE: usize = sized(4_096, 2);

/// One item of the stream. Apart from the first they come oldest first, with ties in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Record<V> {
    /// The first record: the store's time, and the timestamp before which inserts are refused.
    Start {
        now: Timestamp,
        refuse_before: Timestamp,
    },
    /// An entry that has not been reported, live or not.
    Entry(Timestamp, V),
    /// The entries since the last floor have left for `cause`, as will any older than `timestamp`.
    Floor {
        timestamp: Timestamp,
        cause: Cause,
        max_age: Span,
    },
}

#[cfg_attr(not(test), allow(dead_code))]
impl<V: Clone + Send + Sync + 'static> Window<V> {
    /// Streams every entry that is in the window now and has not been reported when its turn comes.
    /// Writers carry on, and `emit` runs unpinned.
    pub(crate) fn export<E>(
        &self,
        mut emit: impl FnMut(Record<&V>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (now, bounds, snapshot) = {
            let guard = crossbeam_epoch::pin();
            let (moment, bounds) = self.inner.observe_with_bounds(usize::MAX, &guard);
            (
                moment.now,
                bounds.fixed_at(&moment),
                moment.snapshot.with_unreported(),
            )
        };
        let newest = snapshot
            .len()
            .checked_sub(1)
            .and_then(|rank| snapshot.key_at(rank));
        drop(snapshot);
        emit(Record::Start {
            now,
            refuse_before: bounds.refuse_before,
        })?;

        let floor = |rise: &Rise| Record::Floor {
            timestamp: rise.below.timestamp(),
            cause: rise.cause,
            max_age: rise.max_age,
        };
        let mut rises = bounds.rises.iter().peekable();
        let mut next = newest.map(|_| Key::MIN);
        while let Some(from) = next.take() {
            let page = self
                .inner
                .shards
                .snapshot(usize::MAX, &crossbeam_epoch::pin())
                .with_unreported();
            for (key, value) in page
                .keyed_from(from)
                .take_while(|&(key, _)| Some(key) <= newest)
                .take(PAGE)
            {
                while let Some(rise) = rises.next_if(|rise| rise.below <= key) {
                    emit(floor(rise))?;
                }
                emit(Record::Entry(key.timestamp(), value))?;
                next = Some(key.after());
            }
        }
        rises.try_for_each(|rise| emit(floor(rise)))
    }

    /// Loads what [`export`](Self::export) streamed into a window that nothing else has used yet.
    /// It reports nothing: the first trim does. The time in `Start` is for the builder's clock.
    pub(crate) fn import<E>(
        &self,
        records: impl IntoIterator<Item = Result<Record<V>, E>>,
    ) -> Result<(), E> {
        let engine = &*self.inner;
        let mut bounds: Bounds = engine.bounds.load(&crossbeam_epoch::pin()).clone();
        let max_age = bounds.limits.max_age;
        let (shard, mut pen): (usize, OwnedPen<V, Rota>) = engine.shards.own();
        let mut loaded = 0;
        for record in records {
            match record? {
                Record::Start { refuse_before, .. } => bounds.refuse_before = refuse_before,
                Record::Entry(timestamp, value) => {
                    loaded += 1;
                    if pen.push(timestamp, value, 0, || engine.pace.chunk_for(loaded)) {
                        let mut keeper = engine.shards.keeper(shard, &engine.reporter.context);
                        if let Some((entries, _)) = keeper.seal(shard, Reach::Ended) {
                            keeper.merge(shard, entries);
                        }
                        keeper.release_some();
                    }
                }
                Record::Floor {
                    timestamp,
                    cause,
                    max_age,
                } => {
                    bounds.limits.max_age = max_age;
                    bounds.raise_floor(Key::before_turn(timestamp, pen.next_turn()), cause);
                }
            }
        }
        bounds.limits.max_age = max_age;
        // If `max_len` does not explain the floor, it has been raised since the save.
        if Moment::new(
            engine.observe(usize::MAX).snapshot,
            bounds.limits,
            Timestamp::MIN,
        )
        .live()
            < bounds.limits.max_len
        {
            bounds.refuse_before = bounds.refuse_before.max(bounds.limits.floor.timestamp());
        }
        engine.bounds.update(|_| bounds.clone());
        engine.update_gate(&crossbeam_epoch::pin());
        Ok(())
    }
}
