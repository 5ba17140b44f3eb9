//! Reading a running table of logs for a snapshot, and loading one key's log into a new table.

use super::block::{Log, MAX_SMALL, NewBlock};
use super::departure::{Editor, Logs};
use super::state::LogState;
use super::values::SharedValues;
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::keyed::table::EntryRef;
use crate::keyed::trie::KeyHash;
use crate::keyed::{Key, Loader, Shareable};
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

impl<K: Shareable + Clone, V: Shareable + Clone> Logs<K, V> {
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
}

impl<K: Shareable + Clone + Eq, V: Shareable + Clone> Loader<'_, Logs<K, V>> {
    /// Adds a log, whose values are in timestamp order and no fewer than one or than `expired`, unless
    /// its key has been added already.
    pub(crate) fn log(
        &mut self,
        hash: KeyHash,
        log: SavedLog<K, impl ExactSizeIterator<Item = (Timestamp, V)>>,
    ) -> bool {
        let SavedLog {
            key,
            last_write,
            expired,
            values,
        } = log;
        let (table, now, bounds, len) = (self.table, self.now, self.table.bounds(), values.len());
        let deadline_of = |timestamp| bounds.deadline(timestamp, last_write);
        let (mut due, mut revived) = (None, false);
        let values = values.enumerate().map(|(position, (timestamp, value))| {
            if position == 0 {
                due = Some(deadline_of(timestamp));
            }
            revived |= position < expired && !deadline_of(timestamp).has_passed(now);
            (timestamp, value)
        });
        let spares = &mut Spares::default();
        let new = if len > MAX_SMALL {
            let mut tree = RunTree::default();
            tree.insert(values.collect(), spares);
            NewBlock::large(tree, &table.drop_queue, last_write, spares)
        } else {
            let mut new = NewBlock::small(len, last_write, spares);
            values.for_each(|entry| new.push(entry));
            new
        };
        let due = due.expect("a log has a value");
        // Only under other bounds does anything leave that no timer would find.
        let out_of_bounds = (revived || len > bounds.max_len).then(|| key.clone());
        let added = self.add(Key::owned(hash, key), new.finish(0), due);
        if added {
            table.locals.claim().count_accepted(len);
            let guard = reclaim::pin();
            if let Some(Ok((entry, _))) = out_of_bounds.map(|key| table.look_up(hash, &key, &guard))
            {
                self.bring_within_bounds(entry, expired, len);
            }
        }
        added
    }

    fn bring_within_bounds(&self, entry: EntryRef<'_, K, Log<V>>, expired: usize, len: usize) {
        let (table, mut local) = (self.table, self.table.locals.claim());
        let state = LogState::load(entry, table.bounds()).expect("it was added just now");
        let mut editor = Editor::new(table, &mut local, self.now, entry.guard);
        if expired == len {
            state.close(&mut editor, Cause::Expired);
            return;
        }
        let overflow = len.saturating_sub(table.bounds().max_len);
        for (end, cause) in [(expired, Cause::Expired), (overflow, Cause::Overflow)] {
            let rest = state.unreported().newest(len - end);
            state.report_all_but(&mut editor, &rest, cause);
        }
    }
}
