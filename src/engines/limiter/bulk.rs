//! Reading a limiter's calls for a snapshot, and putting a snapshot's calls in one.

use std::iter;

use super::change::Change;
use super::draft::{Draft, Reason};
use super::ledger::Ledger;
use super::limits::Limits;
use super::ring::Charge;
use super::state::{KeyState, Limiter};
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::keyed::trie::KeyHash;
use crate::keyed::{Key, Loader, Shareable};
use crate::reclaim;

/// A copy of one key's calls that had not expired at its last change.
#[derive(Default)]
pub(crate) struct SavedCalls {
    pub(crate) as_of: Timestamp,
    ledgers: Vec<Ledger>,
    ring: Vec<Charge>,
}

impl SavedCalls {
    /// Calls with a cost, oldest first, that count against each of `limits` just as the key's do.
    ///
    /// Ledgers know a call's time only to its time slot, or not at all. So each unit of cost is given the
    /// latest time that they all allow, and units of one time are one call.
    pub(crate) fn iter(&self, limits: &Limits) -> impl Iterator<Item = Charge> {
        let ledgers = (self.ledgers.iter().zip(&limits.ledgers)).map(|(ledger, lifetime)| {
            let from = lifetime.oldest_live(self.as_of);
            (ledger, from, (ledger.total() - ledger.before(from)).cost)
        });
        let ledgers: Vec<_> = ledgers.collect();
        let latest = self.ring.first().map_or(Timestamp::MAX, |first| first.time);
        let mut left = ledgers.iter().map(|&(.., live)| live).max().unwrap_or(0);
        let older = iter::from_fn(move || {
            (left > 0).then_some(())?;
            let (mut time, mut cost) = (latest, left.min(u64::MAX.into()));
            for &(ledger, from, live) in &ledgers {
                let (bound, alike) = if live < left {
                    (Timestamp::from_nanos(from.as_nanos() - 1), left - live)
                } else {
                    let earlier = ledger.total().cost - left;
                    let record = ledger.find(|sum| sum.cost > earlier)?;
                    (record.time, record.sum.cost - earlier)
                };
                (time, cost) = (time.min(bound), cost.min(alike));
            }
            left -= cost;
            Some(Charge {
                time,
                cost: cost as u64,
            })
        });
        older.chain(self.ring.iter().copied().filter(|call| call.cost > 0))
    }

    /// How many of those have expired at `now`.
    pub(crate) fn expired(&self, limits: &Limits, now: Timestamp) -> usize {
        let from = limits.oldest_live(now);
        self.iter(limits)
            .take_while(|call| call.time < from)
            .count()
    }
}

impl<K: Shareable + Eq> Limiter<K> {
    /// Copies the calls of `key` to `saved`, and says whether it has an entry.
    pub(crate) fn copy_calls(&self, hash: KeyHash, key: &K, saved: &mut SavedCalls) -> bool {
        let guard = reclaim::pin();
        let entry = self.look_up(hash, key, &guard).ok().map(|it| it.0);
        // Frozen, since a long copy of a busy key might never find it unchanged.
        let mut must_freeze = false;
        while let Some(state) = entry.and_then(KeyState::load) {
            let is_final = must_freeze && state.ring.freeze();
            saved.as_of = state.as_of;
            saved.ring.clear();
            let unreported = state.suffix(0, self.limits().oldest_live(saved.as_of)).head;
            state.ring.copy_into(unreported, &mut saved.ring);
            if is_final || state.is_current() {
                saved.ledgers = state.ledgers().to_vec();
                return true;
            }
            must_freeze = true;
        }
        false
    }

    /// Adds those of `calls` that still count to the key's entry. Returns `false` if it has none.
    ///
    /// A large batch would keep losing to the key's checks, so each loss shrinks it.
    fn merge_calls(&self, key: &Key<'_, K, K>, mut calls: &[Charge]) -> bool {
        let (limits, mut batch, mut has_lost) = (self.limits(), calls.len(), false);
        let count_before = |calls: &[Charge], time| calls.partition_point(|call| call.time < time);
        while !calls.is_empty() {
            let rest = self.edit(key.hash, key.get(), |state, editor| {
                let live = &calls[count_before(calls, limits.oldest_live(editor.now))..];
                let (added, rest) = live.split_at(batch.min(live.len()));
                if added.is_empty() {
                    return Some(rest);
                }
                if !state.amend(editor, Change::Merge(added), has_lost) {
                    (batch, has_lost) = (batch.div_ceil(2), true);
                    return None;
                }
                // The statistics follow the longest limit, and no later change would count these as expired.
                let unseen = count_before(added, limits.longest().lifetime.oldest_live(editor.now));
                editor.local.count_accepted(added.len() - unseen);
                batch = 2 * added.len();
                Some(rest)
            });
            let Some(rest) = rest else {
                return false;
            };
            calls = rest;
        }
        true
    }
}

impl<K: Shareable + Eq> Loader<'_, Limiter<K>> {
    /// Adds a key's calls, which are in order. The first `expired` stay so, whatever the limits. A restore returns
    /// `false` if the key has been added already.
    pub(crate) fn calls(
        &mut self,
        hash: KeyHash,
        key: K,
        calls: &[(Timestamp, u64)],
        expired: usize,
    ) -> bool {
        let (table, now, limits) = (self.table, self.now, self.table.limits());
        let from = limits.oldest_live(now);
        let is_revived = calls[..expired]
            .last()
            .is_some_and(|&(time, _)| time >= from);
        let (gone, kept) = calls.split_at(if is_revived { expired } else { 0 });
        let mut local = table.locals.claim();
        local.count_accepted(gone.len());
        local.count_gone(Cause::Expired, gone.len());
        let Some((&(first, _), &(last, _))) = kept.first().zip(kept.last()) else {
            return true;
        };
        // A ring's calls that had expired by its last are taken to have been counted.
        let (reason, as_of) =
            match last <= now && first >= limits.longest().lifetime.oldest_live(last) {
                true => (Reason::Growth, last),
                false => (Reason::Disorder, first.min(now)),
            };
        let calls = kept.iter().map(|&(time, cost)| Charge { time, cost });
        let mut draft = Draft::new(&mut local, as_of);
        draft.calls.extend(calls.clone());
        draft.reason = reason;
        let (block, due) = draft.finish(table, &mut local);
        drop(local);
        self.add(Key::owned(hash, key), block, due, kept.len(), |key, _| {
            table.merge_calls(key, &calls.clone().collect::<Vec<_>>())
        })
    }
}
