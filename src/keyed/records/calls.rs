//! What a map can ask of a table.

use std::borrow::Borrow;

use super::kind::{Draft, Kind};
use super::leaf::{Leaf, Occupied, Vacancy};
use super::loads::Load;
use super::observed::Seen;
use super::raw::Call;
use super::shape::Shape;
use super::table::RecordTable;
use super::terms::{Terms, UNCOUNTED};
use super::write::{Over, Setback};
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::keyed::trie::KeyHash;
use crate::keyed::{Key, WhenFull};
use crate::reclaim::{self, Guard};

/// What a write does to the value that it saw, or to its absence.
pub(crate) enum Change<V> {
    Keep,
    /// Keeps it, and counts as a read that may extend its deadline.
    Touch,
    /// A new entry, in the counts. One that it takes the place of leaves as `Replaced`.
    Write(Draft<V>),
    /// The same entry with a new value: nothing leaves, and nothing more is accepted.
    Amend(Draft<V>),
    Remove,
}

impl<'g, K: Kind> Leaf<'g, Shape<K>> {
    #[inline(always)]
    pub(super) fn find<Q>(
        self,
        hash: KeyHash,
        key: &Q,
    ) -> Result<Occupied<'g, Shape<K>>, Vacancy<'g, Shape<K>>>
    where
        K::Key: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.probe_tags(hash, |entry| entry.record.has_key(hash, key))
    }
}

impl<K: Kind> RecordTable<K> {
    /// Shows `read` the live value of `key`, while pinned. With `touch` that counts as an access.
    #[inline]
    pub(crate) fn read<Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        touch: bool,
        read: impl FnOnce(Seen<'_, K>) -> R,
    ) -> Option<R>
    where
        K::Key: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let guard = reclaim::pin();
        let entry = self.seek(hash, &guard).probe_tags(hash, |_| true).ok()?;
        // Reading the clock holds up the processor, so it is done while the record is on its way.
        entry.record.prefetch();
        let now = self.context().now();
        if entry.record.has_key(hash, key) && entry.bucket.is_as_seen() {
            let sliding = entry.record.sliding();
            let deadline = sliding.map_or(entry.record.due(), Terms::deadline);
            let is_counted = |sliding: &Terms| {
                deadline != UNCOUNTED
                    && (!touch || sliding.extend(deadline, self.context().clock.stamp(now)))
            };
            if !deadline.has_passed(now) && sliding.is_none_or(is_counted) {
                return Some(read(Seen { entry, deadline }));
            }
        }
        self.read_again(guard, hash, key, touch, read)
    }

    /// If the value has expired this removes it, so that a write which read the clock earlier cannot
    /// build on it.
    #[inline(never)]
    fn read_again<Q, R>(
        &self,
        guard: Guard,
        hash: KeyHash,
        key: &Q,
        touch: bool,
        read: impl FnOnce(Seen<'_, K>) -> R,
    ) -> Option<R>
    where
        K::Key: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (mut call, mut result) = (Call::new(&self.raw, WhenFull::Refuse), None);
        while let Ok(entry) = self.seek(hash, &guard).find(hash, key) {
            let (seen, now) = (self.raw.observe(entry), call.read_clock());
            if seen.deadline.has_passed(now) {
                if call.editor(&guard).end(&seen, Cause::Expired) {
                    break;
                }
            } else if !touch || seen.touch(self.context().clock.stamp(now)) {
                result = Some(read(seen));
                break;
            }
        }
        drop(guard);
        // The listener may put the entry back, and only a write pays for that.
        call.finish(1);
        result
    }

    /// The records of one leaf whose hashes are at least `from`, and where the next leaf starts. Such calls
    /// in turn find exactly once each key that stays throughout, and no key twice.
    pub(super) fn scan<'g>(
        &'g self,
        from: KeyHash,
        guard: &'g Guard,
    ) -> (Vec<Seen<'g, K>>, Option<KeyHash>) {
        let leaf = self.seek(from, guard);
        leaf.prefetch_records(0..leaf.reserved());
        // Only after a merge does `from` fall inside a leaf.
        let entries: Vec<_> = leaf
            .all_occupied()
            .filter(|entry| entry.record.hash() >= from)
            .collect();
        // A key that left and came back meanwhile is in two buckets, and the first is a tombstone by now.
        let records = entries.iter().filter_map(|entry| entry.bucket.reload());
        (
            records.map(|entry| self.raw.observe(entry)).collect(),
            from.after_prefix(leaf.depth()),
        )
    }

    /// Shows `each` the live values of one leaf, while pinned, and returns where the next starts.
    pub(crate) fn visit(
        &self,
        from: KeyHash,
        mut each: impl FnMut(Seen<'_, K>),
    ) -> Option<KeyHash> {
        Call::run(&self.raw, from, |call, guard| {
            let ((records, next), now) = (self.scan(from, guard), call.read_clock());
            let is_live = |seen: &&Seen<'_, K>| !seen.deadline.has_passed(now);
            for seen in records.iter().filter(|seen| !is_live(seen)) {
                call.editor(guard).end(seen, Cause::Expired).then_some(())?;
            }
            let live = records.iter().filter(is_live);
            live.for_each(|seen| each(*seen));
            Some(next)
        })
    }

    /// Lists a load of `key`, which the caller is about to start.
    pub(crate) fn begin_load(&self, hash: KeyHash, key: K::Key) -> Load<'_, K::Key> {
        self.loads.begin(&self.raw, hash, key)
    }

    /// Cancels the loads of `key`. The caller then removes any value that it has.
    #[inline]
    pub(crate) fn cancel_loads_of<Q>(&self, hash: KeyHash, key: &Q)
    where
        K::Key: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.loads.cancel(&self.raw, |other_hash, other| {
            other_hash == hash && other.borrow() == key
        });
    }

    /// Removes every entry that is there throughout the call, and cancels every load.
    pub(crate) fn clear(&self) {
        self.loads.cancel(&self.raw, |_, _| true);
        let mut next = Some(KeyHash::FIRST);
        while let Some(from) = next {
            // No listener runs before the leaf is done, so none can keep it from ending.
            next = Call::run(&self.raw, from, |call, guard| {
                let (records, after) = self.scan(from, guard);
                call.read_clock();
                let end = |seen| call.editor(guard).end(seen, Cause::Removed);
                records.iter().all(end).then_some(after)
            });
        }
    }

    /// Changes `key` atomically, and evicts if the table is full.
    ///
    /// `decide` gets the live value, the time of the call, and the value that it offered last time if that
    /// attempt failed. It runs pinned, and again until an attempt succeeds, so it calls no closure of the user's.
    #[inline]
    pub(crate) fn change<Q, R>(
        &self,
        key: &mut Key<'_, K::Key, Q>,
        decide: impl FnMut(Option<Seen<'_, K>>, Timestamp, Option<K::Value>) -> (Change<K::Value>, R),
    ) -> R
    where
        K::Key: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let outcome = self.try_change(key, WhenFull::Evict, decide);
        outcome.unwrap_or_else(|_| unreachable!("a call that evicts is never refused"))
    }

    /// Like [`change`](Self::change), but it may refuse a value, which then comes back.
    #[inline]
    pub(crate) fn try_change<Q, R>(
        &self,
        key: &mut Key<'_, K::Key, Q>,
        when_full: WhenFull,
        mut decide: impl FnMut(
            Option<Seen<'_, K>>,
            Timestamp,
            Option<K::Value>,
        ) -> (Change<K::Value>, R),
    ) -> Result<R, K::Value>
    where
        K::Key: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (mut call, mut unused) = (Call::new(&self.raw, when_full), None);
        // Not `Call::retry`: a failed attempt's result may hold a user's value, and must be dropped unpinned.
        let outcome = loop {
            let guard = reclaim::pin();
            let hash = key.hash;
            let leaf = self.seek(hash, &guard);
            leaf.prefetch_header();
            let found = leaf
                .find(hash, key.get())
                .map(|entry| self.raw.observe(entry));
            let now = call.read_clock();
            let live = (found.as_ref().ok()).filter(|seen| !seen.deadline.has_passed(now));
            let is_live = live.is_some();
            let (change, result) = decide(live.copied(), now, unused.take());
            let cause =
                (!is_live || !matches!(change, Change::Amend(_))).then_some(Cause::Replaced);
            let is_done = match (found, change) {
                (found, Change::Write(draft) | Change::Amend(draft)) => {
                    let over = found.map_or_else(
                        |vacancy| Over::Nothing(vacancy.bucket),
                        |old| Over::Record(old, cause),
                    );
                    let (timestamp, deadline) = (draft.timestamp, draft.deadline);
                    match self.put(&mut call, key, over, draft, true, &guard) {
                        Ok(()) => {
                            drop(guard);
                            self.kind().after_put();
                            break Ok(result);
                        }
                        Err((value, Setback::Full)) => break Err(value),
                        Err((value, Setback::Retry)) => {
                            let value = unused.insert(value);
                            self.kind().withdraw(value, timestamp, deadline, &guard);
                        }
                    }
                    false
                }
                (Err(_), _) => true,
                (Ok(_), Change::Keep) if is_live => true,
                (Ok(seen), Change::Touch) if is_live => seen.touch(self.context().clock.stamp(now)),
                (Ok(seen), _) => call.editor(&guard).end(&seen, Cause::Removed),
            };
            if is_done {
                break Ok(result);
            }
            drop(guard);
            call.recover(key.hash);
        };
        call.finish(1);
        outcome
    }
}
