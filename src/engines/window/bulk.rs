//! A window's contents as a stream, for saving, restoring and merging it.

use std::time::Duration;

use super::bounds::{Bounds, Change, Rise};
use super::engine::Series;
use super::upkeep::{Departed, Task};
use super::walk::Walk;
use crate::base::report::{Cause, Removal};
use crate::base::time::{Span, Timestamp};
use crate::per_cpu::OwnedClaim;
use crate::reclaim;
use crate::series::Value;
use crate::series::key::Key;
use crate::series::sizes::FULL_CHUNK;
use crate::series::writer::Sharded;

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

impl<V: Value> Series<V> {
    /// Streams every entry that is in the window now, or has yet to be reported. It keeps those that it
    /// has not streamed. Writers carry on, and `emit` runs unpinned.
    pub(crate) fn export<E>(
        &self,
        mut emit: impl FnMut(Record<V>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (now, bounds, mut trees) = {
            let guard = reclaim::pin();
            let (moment, bounds) = self.observe(usize::MAX, &guard);
            (
                moment.now,
                bounds.fixed_at(&moment),
                moment.read_set.with_unreported(),
            )
        };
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
        while !trees.is_empty() {
            let inputs: Vec<_> = trees.iter().map(|(shard, tree)| (*shard, tree)).collect();
            let mut next = Key::MIN;
            // What has been streamed is let go once a chunk, the least that can be freed.
            for found in Walk::<V, false>::new(&inputs, 0).take(FULL_CHUNK) {
                while let Some(rise) = rises.next_if(|rise| rise.below <= found.key) {
                    emit(floor(rise))?;
                }
                emit(Record::Entry(found.key.timestamp(), found.value.clone()))?;
                next = found.key.after();
            }
            trees.retain_mut(|(shard, tree)| {
                tree.drop_front(tree.rank(next.on(*shard)));
                !tree.is_empty()
            });
        }
        rises.try_for_each(|rise| emit(floor(rise)))
    }

    /// Loads what [`export`](Self::export) streamed into a window that nothing else has used yet.
    /// It reports nothing: the first trim does. The time in `Start` is for the builder's clock.
    pub(crate) fn import<E>(
        &self,
        records: impl IntoIterator<Item = Result<Record<V>, E>>,
    ) -> Result<(), E> {
        let mut bounds = Bounds::clone(&self.bounds.load(&reclaim::pin()));
        let max_age = bounds.limits.max_age;
        let mut tail = OwnedClaim::first_free(self.pool(), |index| self.new_shard(index));
        self.shards.list(&mut tail);
        let shard = tail.index();
        for record in records {
            match record? {
                Record::Start { refuse_before, .. } => bounds.refuse_before = refuse_before,
                Record::Entry(timestamp, value) => {
                    self.begin_write(&mut tail);
                    if tail.room() == 0 {
                        let capacity = self.pace.chunk_for(tail.written() as usize + 1);
                        tail.open_next(|| self.buffer(shard, capacity));
                        self.run_task(shard, Task::Seal);
                    }
                    tail.push_next(timestamp, value);
                }
                Record::Floor {
                    timestamp,
                    cause,
                    max_age,
                } => {
                    bounds.limits.max_age = max_age;
                    bounds
                        .raise_floor(Key::before_sequence(timestamp, tail.next_sequence()), cause);
                }
            }
        }
        bounds.limits.max_age = max_age;
        // If `max_len` does not explain the floor, it has been raised since the save.
        let read_set = self.read().read_set;
        if read_set.len() - read_set.rank(bounds.limits.floor) < bounds.limits.max_len {
            bounds.refuse_before = bounds.refuse_before.max(bounds.limits.floor.timestamp());
        }
        self.bounds.update(|_| bounds.clone());
        self.update_cached_bounds(&reclaim::pin());
        Ok(())
    }

    /// Adds what [`export`](Self::export) streamed to a window that is in use, which then also refuses what was too
    /// old for the other. The entries that had left the other go to an outbox, since in a shard they might be live.
    pub(crate) fn merge_exported<E>(
        &self,
        records: impl Iterator<Item = Result<Record<V>, E>>,
    ) -> Result<(), E> {
        let (mut entries, mut oldest) = (Vec::new(), Timestamp::MIN);
        for record in records {
            match record? {
                Record::Start { refuse_before, .. } => oldest = oldest.max(refuse_before),
                Record::Entry(timestamp, value) => entries.push((timestamp, value)),
                Record::Floor {
                    timestamp,
                    cause,
                    max_age,
                } => {
                    if cause == Cause::Expired {
                        oldest = oldest.max(timestamp);
                    }
                    for (timestamp, value) in entries.drain(..) {
                        self.post_departed(timestamp, value, cause, max_age);
                    }
                }
            }
        }
        self.change(Change::RefuseBefore(oldest));
        for (timestamp, value) in entries {
            self.insert(timestamp, value);
        }
        Ok(())
    }

    /// Accepts an entry that has left another window, whose bound on age was `max_age`.
    fn post_departed(&self, timestamp: Timestamp, value: V, cause: Cause, max_age: Span) {
        let removal = Removal {
            cause,
            timestamp,
            deadline: max_age.after(timestamp),
            removed_at: self.reporter.context.now(),
        };
        let mut local = self.locals.claim();
        local.count_accepted(1);
        local.post(removal.due().1, Departed { value, removal });
        local.deliver_and_free(self);
    }

    /// Reports what merges have left in the outboxes, which an export cannot hold.
    pub(crate) fn deliver_merged(&self, patience: Duration) {
        self.locals.deliver(self, patience);
    }
}

#[cfg(all(test, not(crossbeam_loom)))]
mod tests {
    use std::convert::Infallible;
    use std::sync::mpsc::{self, Receiver};

    use super::*;
    use crate::per_cpu::engine::Handle;
    use crate::{Delivery, ManualClock, Rejection, Window};

    fn at(second: u64) -> Timestamp {
        Timestamp::from_secs(second)
    }

    fn window(clock: &ManualClock, max_len: usize) -> (Window<u64>, Receiver<(u64, Cause)>) {
        let (sender, notices) = mpsc::channel();
        let builder = Window::builder()
            .max_age(Duration::from_secs(1_000))
            .max_len(max_len);
        let builder = builder.clock(clock.clone()).delivery(Delivery::OnSweep);
        let builder = builder
            .on_remove(move |notice| sender.send((*notice.value(), notice.cause())).unwrap());
        (builder.build().unwrap(), notices)
    }

    fn exported(window: &Window<u64>, mut meanwhile: impl FnMut()) -> Vec<Record<u64>> {
        let mut records = Vec::new();
        let Ok(()) = window.engine().export(|record| {
            records.push(record);
            meanwhile();
            Ok::<(), Infallible>(())
        });
        records
    }

    fn values(window: &Window<u64>) -> Vec<u64> {
        window.read().iter().map(|(_, value)| *value).collect()
    }

    #[test]
    fn a_copy_has_the_same_entries_ties_floor_and_pending_notices() {
        let clock = ManualClock::default();
        let (original, expected) = window(&clock, 8_000);
        let mut writer = original.writer();
        for n in 0..10_000 {
            match n % 3 {
                0 => writer.insert_at(at(n * 7 % 100), n).unwrap(),
                _ => original.insert_at(at(n * 7 % 100), n).unwrap(),
            }
        }
        clock.advance_to(at(1_004));
        original.trim_to_len(7_050);
        let records = exported(&original, || {});
        original.sweep();
        let expected: Vec<_> = expected.try_iter().collect();
        assert_eq!(expected.len(), 2_950);

        for max_len in [8_000, 20_000] {
            let (copy, notices) = window(&clock, max_len);
            let Ok(()) = copy
                .engine()
                .import(records.iter().copied().map(Ok::<_, Infallible>));
            assert_eq!(values(&copy), values(&original));
            assert_eq!(
                copy.insert_at(at(28), 0).unwrap_err().reason(),
                Rejection::TooOld
            );
            assert_eq!(notices.try_iter().count(), 0);
            copy.sweep();
            assert_eq!(notices.try_iter().collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn an_export_ends_and_misses_nothing_while_writes_go_on() {
        let (window, _notices) = window(&ManualClock::default(), 100_000);
        (0..9_000).for_each(|n| window.insert_at(at(n % 500), n).unwrap());
        let before = values(&window);
        let mut later = 9_000..;
        let records = exported(&window, || {
            let n = later.next().unwrap();
            window.insert_at(at(n % 600), n).unwrap();
        });
        let old = records.iter().filter_map(|record| match record {
            Record::Entry(_, value) if *value < 9_000 => Some(*value),
            _ => None,
        });
        assert_eq!(old.collect::<Vec<_>>(), before);
    }

    #[test]
    fn an_export_includes_what_a_trim_has_taken_and_not_yet_reported() {
        let (sender, exports) = mpsc::channel();
        let own = std::sync::Arc::new(std::sync::OnceLock::<crate::WeakHandle<Window<u64>>>::new());
        let seen = own.clone();
        let builder = Window::builder().max_len(1).on_remove(move |_| {
            let records = exported(&seen.get().unwrap().upgrade().unwrap(), || {});
            sender
                .send(
                    records
                        .iter()
                        .filter(|record| matches!(record, Record::Entry(..)))
                        .count(),
                )
                .unwrap();
        });
        let window = builder.build().unwrap();
        own.set(window.downgrade()).unwrap();
        (0..4).for_each(|n| window.insert(n));
        window.sweep();
        assert_eq!(exports.try_iter().collect::<Vec<_>>(), [4, 3, 2]);
    }
}
