//! Making room in a table that is at its capacity.
//!
//! The victim is the earliest record of the leaf that is being written, which is at hand, unless a sampled
//! leaf has one that is clearly earlier. A leaf's records are in the order of the deadlines that they were
//! written with, so those that reads have extended are moved back first. The victim's permits pass straight
//! to the new entry.

use std::iter;

use super::leaf::{Lost, Occupied};
use super::rebuild::ExpiredRecords;
use super::record::Record;
use super::state::State;
use super::timers::Earliest;
use super::{Kind, LARGE_FROM_BITS, Local, RecordTable};
use crate::base::report::Cause;
use crate::base::sync::sized;
use crate::base::time::{Deadline, Timestamp};
use crate::cores::keyed::WhenFull;
use crate::cores::trie::KeyHash;
use crate::local::{Amount, Expiry, Permit};
use crate::reclaim::{self, Guard};

/// In a large table, a sample serves this many evictions, unless a victim looks late beside it.
const SAMPLE_EVERY: u64 = 16;
/// The leaves that are searched for an expired record, while another call holds timers that are due.
const SEARCHED: usize = sized(8, 2);
/// The most leaves that are sampled for a victim that would expire before the newcomer. Where short-lived
/// entries are few among long-lived ones, most leaves have none.
const MOST_SAMPLED: usize = sized(32, 2);

/// The order of eviction: by deadline, and then, for records that never expire, by timestamp.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(u128);

impl Rank {
    pub(super) fn new(deadline: Deadline, timestamp: Timestamp) -> Self {
        let after_never = if deadline == Deadline::NEVER {
            timestamp.as_nanos()
        } else {
            0
        };
        Self(u128::from(deadline.as_nanos()) + u128::from(after_never))
    }

    fn of<K: Kind>(state: &State<'_, K>) -> Self {
        let timestamp = state.entry.record.timestamp();
        Self::new(state.deadline, timestamp.unwrap_or(Timestamp::MIN))
    }

    /// Whether it is behind `other` by over an eighth of that one's life, or of the way to `newest`.
    fn is_well_behind(self, other: Self, newest: Self, now: Timestamp) -> bool {
        let life = other.0.saturating_sub(now.as_nanos().into());
        self.0 > other.0 + life.min(newest.0.saturating_sub(other.0)) / 8
    }
}

/// What a core's slot remembers of other leaves.
#[derive(Default)]
pub(super) struct Sampling {
    evictions: u64,
    samples: u64,
    /// Of the earliest record in the last sample.
    rank: Rank,
    /// Of the last entry that evicted another. Its leaf has a victim for a newcomer like it.
    last_newcomer: Option<KeyHash>,
}

/// The entry that needs room.
pub(super) struct Newcomer<'g, K: Kind> {
    pub(super) hash: KeyHash,
    /// The default if room is wanted for no entry.
    pub(super) rank: Rank,
    /// The record that it will replace, which is no victim.
    pub(super) replaces: Option<Record<'g, K>>,
}

impl<K: Kind> RecordTable<K> {
    /// A hash in each leaf in turn, from one that is chosen afresh.
    fn sample<'g>(
        &'g self,
        local: &mut Local<'_, K>,
        guard: &'g Guard,
    ) -> impl Iterator<Item = KeyHash> + use<'g, K> {
        let slot = u64::from(local.id().0);
        let samples = &mut local.scratch().sampling.samples;
        *samples += 1;
        let start = KeyHash::new(slot << 48 | *samples);
        let after = move |&hash: &KeyHash| hash.after_prefix(self.trie.descend(hash, guard).bits);
        let from = move |hash| iter::successors(Some(hash), after);
        from(start).chain(from(KeyHash::FIRST).take_while(move |&hash| hash < start))
    }

    /// The record of the leaf for `hash` that expires first, apart from the one that `newcomer` replaces.
    #[inline]
    fn first_to_expire<'g>(
        &'g self,
        local: &mut Local<'_, K>,
        (hash, newcomer): (KeyHash, &Newcomer<'g, K>),
        now: Timestamp,
        guard: &'g Guard,
    ) -> Option<State<'g, K>> {
        let is_other = |entry: Occupied<'g, K>| {
            (newcomer.replaces).is_none_or(|own| !entry.record.has_value_of(own))
        };
        let mut refiled = 0;
        loop {
            let leaf = self.seek(hash, guard);
            let Earliest { entry, is_unsorted } = leaf.earliest(is_other)?;
            let state = self.state(entry);
            // Reads may extend records as fast as they are refiled, so each has one turn.
            let is_extended = state.deadline > entry.record.due() && refiled < leaf.len();
            if !is_extended && !is_unsorted {
                return Some(state);
            } else if is_unsorted || self.refile(local, &state, now) == Err(Lost::Closed) {
                self.rebuild(local, (leaf, hash), (ExpiredRecords::Kept, now), guard);
            } else {
                refiled += 1;
            }
        }
    }

    #[inline]
    fn victim<'g>(
        &'g self,
        local: &mut Local<'_, K>,
        newcomer: &Newcomer<'g, K>,
        now: Timestamp,
        guard: &'g Guard,
    ) -> Option<State<'g, K>> {
        let first_in = |local: &mut Local<'_, K>, hash| {
            self.first_to_expire(local, (hash, newcomer), now, guard)
        };
        let Some(own) = first_in(local, newcomer.hash) else {
            return (self.sample(local, guard)).find_map(|hash| first_in(local, hash));
        };
        let is_behind = |other| Rank::of(&own).is_well_behind(other, newcomer.rank, now);
        let outlives_newcomer = |victim: &State<'_, K>| {
            Rank::of(victim) > newcomer.rank && newcomer.rank != Rank::default()
        };
        let (depth, sampling) = (own.entry.slot.leaf.depth(), &mut local.scratch().sampling);
        let last_newcomer = sampling.last_newcomer.replace(newcomer.hash);
        sampling.evictions += 1;
        let is_known = depth >= LARGE_FROM_BITS && !sampling.evictions.is_multiple_of(SAMPLE_EVERY);
        if depth == 0 || is_known && !is_behind(sampling.rank) && !outlives_newcomer(&own) {
            return Some(own);
        }
        let mut best: Option<State<'g, K>> = None;
        let hashes = self.sample(local, guard).take(MOST_SAMPLED);
        for (sampled, hash) in hashes.chain(last_newcomer).enumerate() {
            if sampled >= 2
                && !(outlives_newcomer(&own) && best.as_ref().is_none_or(outlives_newcomer))
            {
                break;
            }
            best = best
                .into_iter()
                .chain(first_in(local, hash))
                .min_by_key(Rank::of);
        }
        let Some(other) = best else {
            return Some(own);
        };
        local.scratch().sampling.rank = Rank::of(&other);
        Some(if is_behind(Rank::of(&other)) {
            other
        } else {
            own
        })
    }

    /// Evicts an entry, or expires it if it is due, and returns its permits. `None` if there is no other entry.
    #[inline]
    pub(super) fn evict<'g>(
        &'g self,
        local: &mut Local<'_, K>,
        newcomer: &Newcomer<'g, K>,
        now: Timestamp,
        guard: &'g Guard,
    ) -> Option<Amount> {
        loop {
            let victim = self.victim(local, newcomer, now, guard)?;
            if let Some(freed) = self.take_out(local, &victim, (Cause::Evicted, now), guard) {
                return Some(freed);
            }
        }
    }

    /// Expires entries until `permit` covers `wanted`, or none is due. The caller is unpinned, and holds no slot.
    #[cold]
    pub(super) fn expire_for(
        &self,
        permit: &mut Permit<'_>,
        wanted: Amount,
        (hash, when_full): (KeyHash, WhenFull),
    ) {
        let now = self.context().now();
        let gather = || match when_full {
            WhenFull::Evict => self.locals.gather(permit, wanted, None).is_ok(),
            WhenFull::Refuse => self.locals.gather_whole(permit, wanted).is_ok(),
        };
        let can_evict = when_full == WhenFull::Evict;
        match self.locals.expire_for_room(self, (now, can_evict), gather) {
            Expiry::NothingDue if can_evict => self.locals.note_full(permit, wanted),
            Expiry::Enough | Expiry::NothingDue => {}
            // What is due in a slot that another call holds may still be found through the trie.
            Expiry::Busy => {
                let (mut local, guard) = (self.locals.claim(), reclaim::pin());
                let others = self.sample(&mut local, &guard).take(SEARCHED);
                for leaf in iter::once(hash)
                    .chain(others)
                    .map(|hash| self.seek(hash, &guard))
                {
                    while !permit.covers(wanted)
                        && let Some(state) =
                            leaf.earliest(|_| true).map(|first| self.state(first.entry))
                        && state.deadline.has_passed(now)
                        && let Some(freed) =
                            self.take_out(&mut local, &state, (Cause::Expired, now), &guard)
                    {
                        permit.absorb(freed);
                    }
                }
                drop(guard);
                local.settle(self);
            }
        }
    }
}
