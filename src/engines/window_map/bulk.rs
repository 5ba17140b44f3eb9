//! Reading a running table of logs for a snapshot, and putting a snapshot's logs in one.

use std::vec::Drain;

use super::block::{LogBlock, MAX_SMALL, NewBlock, SharedBlock};
use super::bounds::Trim;
use super::departure::Logs;
use super::rebuild::{Successor, cloned};
use super::stamps::Stamps;
use super::start::Eviction;
use super::state::LogState;
use super::unsorted::Unsorted;
use super::values::{SharedValues, Values};
use crate::base::error::Rejection;
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, LoadMode, Loader, Shareable};
use crate::reclaim::{self, Spares};
use crate::series::tree::RunTree;

/// One key's unreported values.
pub(crate) struct SavedLog<K, I> {
    pub(crate) key: K,
    pub(crate) last_write: Timestamp,
    /// How many of the oldest had expired. They stay so, whatever the bounds that they are loaded under.
    pub(crate) expired: usize,
    pub(crate) values: I,
}

impl<K: Shareable + Clone + Eq, V: Shareable + Clone> Logs<K, V> {
    /// Appends the logs of one leaf to `logs`, and returns where the next leaf starts.
    pub(crate) fn unreported(
        &self,
        from: KeyHash,
        logs: &mut Vec<SavedLog<K, SharedValues<V>>>,
    ) -> Option<KeyHash> {
        // Read first, so that a key which is written meanwhile is not taken for idle.
        let now = self.context().now();
        let guard = reclaim::pin();
        let (entries, next) = self.scan(from, &guard);
        let states = entries.filter_map(|entry| LogState::load(entry, self.bounds()));
        logs.extend(states.map(|state| {
            let live = state.live_unless_idle(now).len();
            SavedLog {
                key: state.entry.key.clone(),
                last_write: state.last_write,
                expired: state.kept().len() - live,
                values: state.kept().share(),
            }
        }));
        next
    }

    /// A block of `values`, which are in timestamp order and no fewer than one.
    fn block_of(
        &self,
        values: impl ExactSizeIterator<Item = (Timestamp, V)>,
        last_write: Timestamp,
    ) -> NewBlock<V> {
        let spares = &mut Spares::default();
        if values.len() > MAX_SMALL {
            let mut tree = RunTree::default();
            tree.insert(values.collect(), spares);
            return NewBlock::large(tree, &self.drop_queue, last_write, spares);
        }
        let mut new = NewBlock::small(values.len(), last_write, spares);
        values.for_each(|entry| new.push(entry));
        new
    }

    /// Tries once to replace the key's block by one that has the `saved` values too, each after those that are no
    /// newer. One by one, each that is late would cost a copy of a small key.
    fn merge_at_once(
        &self,
        key: &Key<'_, K, K>,
        saved: &Values<'_, V>,
        written: Timestamp,
    ) -> bool {
        let attempt = |call: &mut Call<'_, Self>, guard: &_| {
            let (entry, _) = self.look_up(key.hash, key.get(), guard).ok()?;
            let state = LogState::load(entry, self.bounds())?;
            let (now, editor) = (call.read_clock(), &mut call.editor(guard));
            let live = state.live_unless_idle(now);
            // A large key takes a few late values for less than a copy of it.
            let is_worth_a_copy = (1..=MAX_SMALL.max(saved.len())).contains(&live.len());
            let has_expired = (self.bounds().deadline(saved.get(0)?.0, written)).has_passed(now);
            if !is_worth_a_copy || has_expired || state.help(editor) {
                return None;
            }
            let mut all: Vec<_> = live.iter().chain(saved.iter()).map(cloned).collect();
            all.sort_by_key(|(timestamp, _)| *timestamp);
            let block = self.block_of(all.into_iter(), written.max(state.last_write));
            let new = Successor {
                block: block.finish(state.block.version(&state.found).wrapping_add(1)),
                added: None,
                released: state.block.sealed(),
            };
            let (next, _) = state.replace(editor, &live, new, false).ok()?;
            editor.local.count_accepted(saved.len());
            next.report_all_but(editor, &next.kept(), Cause::Overflow);
            editor.file_earlier_timer(entry);
            Some(())
        };
        Call::run(self, key.hash, |call, guard| {
            Some(attempt(call, guard).is_some())
        })
    }

    /// Adds clones of the values in `saved`, as writes that were made when its last was. If they cannot go in at
    /// once they go one by one, which appends cannot starve. Returns those that had expired when their turn came,
    /// which a later write to the key would otherwise bring back.
    fn merge_log(&self, key: &Key<'_, K, K>, saved: LogBlock<'_, V>) -> Vec<(Timestamp, V)> {
        let values = Values::new(saved, saved.find().sorted, Unsorted::NONE);
        let (written, mut expired) = (saved.last_write(), Vec::new());
        if self.merge_at_once(key, &values, written) {
            return expired;
        }
        // This ends a key that has emptied, so that its last write counts no more than if it had been swept.
        self.trim(key.hash, key.get(), Trim::Before(Timestamp::MIN));
        for (timestamp, value) in values.iter() {
            let deadline = self.bounds().deadline(timestamp, written);
            let outcome = self.add(
                &mut Key::borrowed(key.hash, key.get()),
                value.clone(),
                Eviction::Beforehand,
                |_, _, now| match deadline.has_passed(now) {
                    true => Err(Rejection::TooOld),
                    false => Ok(Stamps { timestamp, written }),
                },
                |_, _| (),
            );
            expired.extend(outcome.err().map(|it| (timestamp, it.into_inner())));
        }
        expired
    }
}

impl<K: Shareable + Clone + Eq, V: Shareable + Clone> Loader<'_, Logs<K, V>> {
    /// Adds a log, whose values are in timestamp order and no fewer than `expired`. A restore returns `false` if
    /// its key has been added already.
    pub(crate) fn log(
        &mut self,
        hash: KeyHash,
        log: SavedLog<K, Drain<'_, (Timestamp, V)>>,
    ) -> bool {
        let SavedLog {
            key,
            last_write,
            expired,
            mut values,
        } = log;
        let (table, now, bounds) = (self.table, self.now, self.table.bounds());
        let deadline_of = |(timestamp, _): &(Timestamp, V)| bounds.deadline(*timestamp, last_write);
        let past = (values.as_slice()).partition_point(|value| deadline_of(value).has_passed(now));
        let overflow = values.len().saturating_sub(bounds.max_len);
        // The key's timer finds what has expired, unless the bounds are others, or a later write is merged with it.
        if expired > past || overflow > 0 || self.mode == LoadMode::Merge {
            let mut gone = 0;
            for (end, cause) in [
                (expired.max(past), Cause::Expired),
                (overflow, Cause::Overflow),
            ] {
                while gone < end {
                    // A longer block would report its oldest values as overflow, whatever the cause.
                    let len = bounds.max_len.min(end - gone);
                    let block = table.block_of(values.by_ref().take(len), last_write);
                    self.discard(Key::owned(hash, key.clone()), block.finish(0), len, cause);
                    gone += len;
                }
            }
        }
        let (Some(due), len) = (values.as_slice().first().map(deadline_of), values.len()) else {
            return true;
        };
        let block = table.block_of(values, last_write).finish(0);
        let mut unmerged = None;
        let merge = |key: &Key<'_, K, K>, saved: &SharedBlock<V>| {
            let expired = table.merge_log(key, LogBlock(saved.get()));
            unmerged = (!expired.is_empty()).then(|| (key.get().clone(), expired));
            true
        };
        let is_added = self.add(Key::owned(hash, key), block, due, len, merge);
        if let Some((key, expired)) = unmerged {
            let (len, block) = (
                expired.len(),
                table.block_of(expired.into_iter(), last_write),
            );
            self.discard(Key::owned(hash, key), block.finish(0), len, Cause::Expired);
        }
        is_added
    }
}
