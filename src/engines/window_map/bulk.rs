//! Reading a running table of logs for a snapshot, and putting a snapshot's logs in one.

use std::vec::Drain;

use super::block::{LogBlock, MAX_SMALL, NewBlock, SharedBlock};
use super::calls::Eviction;
use super::departure::Logs;
use super::rebuild::{Successor, cloned};
use super::state::LogState;
use super::unsorted::Unsorted;
use super::values::{SharedValues, Values};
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

/// What came of adding a snapshot's values to a key in one step.
enum MergeOutcome {
    Whole,
    NoEntry,
    /// A write came first, and others would.
    Outrun,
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

    /// Adds clones of the values in `saved` to the key's entry. Returns `false` if it has none.
    fn merge_log(&self, key: &Key<'_, K, K>, saved: LogBlock<'_, V>) -> bool {
        let values = Values::new(saved, saved.find().sorted, Unsorted::NONE);
        match self.merge_at_once(key, &values, saved.last_write()) {
            MergeOutcome::Whole => {}
            MergeOutcome::NoEntry => return false,
            // Appends cannot starve a late insert. It counts as a write now, as the one that came first did.
            MergeOutcome::Outrun => values.iter().for_each(|(timestamp, value)| {
                self.add(
                    &mut Key::borrowed(key.hash, key.get()),
                    Eviction::Beforehand,
                    |_, _, _, unused| Some((timestamp, unused.unwrap_or_else(|| value.clone()))),
                    |_, _| (),
                );
            }),
        }
        true
    }

    /// Replaces the key's block by one that has `values` too, each after those that are no newer.
    fn merge_at_once(
        &self,
        key: &Key<'_, K, K>,
        values: &Values<'_, V>,
        last_write: Timestamp,
    ) -> MergeOutcome {
        let mut first_version = None;
        Call::run(self, key.hash, |call, guard| {
            let found = self.look_up(key.hash, key.get(), guard).ok();
            let Some(state) = found.and_then(|(entry, _)| LogState::load(entry, self.bounds()))
            else {
                return Some(MergeOutcome::NoEntry);
            };
            let version = state.block.version(&state.found);
            if *first_version.get_or_insert(version) != version {
                return Some(MergeOutcome::Outrun);
            }
            let live = state.live_unless_idle(call.read_clock());
            let editor = &mut call.editor(guard);
            if live.len() == 0 {
                return state
                    .close(editor, Cause::Expired)
                    .then_some(MergeOutcome::NoEntry);
            } else if state.help(editor) {
                return None;
            }
            let mut all: Vec<_> = live.iter().chain(values.iter()).map(cloned).collect();
            all.sort_by_key(|(timestamp, _)| *timestamp);
            let block = self.block_of(all.into_iter(), last_write.max(state.last_write));
            let new = Successor {
                block: block.finish(version.wrapping_add(1)),
                added: None,
                released: state.block.sealed(),
            };
            let (next, _) = state.replace(editor, &live, false, new).ok()?;
            editor.local.count_accepted(values.len());
            next.report_all_but(editor, &next.kept(), Cause::Overflow);
            editor.file_earlier_timer(state.entry);
            Some(MergeOutcome::Whole)
        })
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
        let merge = |key: &Key<'_, K, K>, saved: &SharedBlock<V>| {
            table.merge_log(key, LogBlock(saved.get()))
        };
        self.add(Key::owned(hash, key), block, due, len, merge)
    }
}
