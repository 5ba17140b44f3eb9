//! Making room in a table that is at its capacity.
//!
//! The victim is the earliest record of the leaf that is being written, which is at hand, unless a sampled
//! leaf has one that is clearly earlier. Its permits pass straight to the new entry.

use std::iter;

use super::leaf::{Leaf, Lost, Occupied};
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
/// The most records with extended deadlines that are refiled for one eviction.
const REFILED: usize = 64;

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

    fn of<K: Kind>(record: Record<'_, K>) -> Self {
        Self::new(record.due(), record.timestamp().unwrap_or(Timestamp::MIN))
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
}

/// The entry that needs room.
pub(super) struct Newcomer<'g, K: Kind> {
    pub(super) hash: KeyHash,
    pub(super) rank: Rank,
    /// The record that it will replace, which is no victim.
    pub(super) replaces: Option<Record<'g, K>>,
}

impl<K: Kind> RecordTable<K> {
    /// The leaves in turn, from one that is chosen afresh.
    fn sample<'g>(
        &'g self,
        local: &mut Local<'_, K>,
        guard: &'g Guard,
    ) -> impl Iterator<Item = Leaf<'g, K>> + use<'g, K> {
        let slot = u64::from(local.id().0);
        let samples = &mut local.scratch().sampling.samples;
        *samples += 1;
        let start = KeyHash::new(slot << 48 | *samples);
        let after = move |&hash: &KeyHash| hash.after_prefix(self.trie.descend(hash, guard).bits);
        let from = move |hash| iter::successors(Some(hash), after);
        let hashes = from(start).chain(from(KeyHash::FIRST).take_while(move |&hash| hash < start));
        hashes.map(|hash| self.seek(hash, guard))
    }

    #[inline]
    fn victim<'g>(
        &'g self,
        local: &mut Local<'_, K>,
        newcomer: &Newcomer<'g, K>,
        now: Timestamp,
        guard: &'g Guard,
    ) -> Option<Earliest<'g, K>> {
        let is_other = |entry: Occupied<'g, K>| {
            newcomer
                .replaces
                .is_none_or(|own| !entry.record.has_value_of(own))
        };
        let leaf = self.seek(newcomer.hash, guard);
        let Some(own) = leaf.earliest(is_other) else {
            return self
                .sample(local, guard)
                .find_map(|leaf| leaf.earliest(is_other));
        };
        let is_behind =
            |other| Rank::of(own.entry.record).is_well_behind(other, newcomer.rank, now);
        let sampling = &mut local.scratch().sampling;
        sampling.evictions += 1;
        let is_known =
            leaf.depth() >= LARGE_FROM_BITS && !sampling.evictions.is_multiple_of(SAMPLE_EVERY);
        if leaf.depth() == 0 || is_known && !is_behind(sampling.rank) {
            return Some(own);
        }
        let others = self
            .sample(local, guard)
            .take(2)
            .filter_map(|leaf| leaf.earliest(is_other));
        let Some(other) = others.min_by_key(|other| Rank::of(other.entry.record)) else {
            return Some(own);
        };
        let rank = Rank::of(other.entry.record);
        local.scratch().sampling.rank = rank;
        Some(if is_behind(rank) { other } else { own })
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
        let mut refiled = 0;
        loop {
            let Earliest { entry, is_unsorted } = self.victim(local, newcomer, now, guard)?;
            let state = State::load(entry);
            let is_extended = state.deadline > entry.record.due() && refiled < REFILED;
            refiled += usize::from(is_extended);
            if is_unsorted || is_extended && self.refile(local, &state, now) == Err(Lost::Closed) {
                self.rebuild(
                    local,
                    (entry.slot.leaf, entry.record.hash()),
                    (ExpiredRecords::Kept, now),
                    guard,
                );
            } else if !is_extended
                && let Some(freed) = self.take_out(local, &state, (Cause::Evicted, now), guard)
            {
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
        match self.locals.expire_until(self, now, gather) {
            Expiry::NothingDue if when_full == WhenFull::Evict => {
                self.locals.note_full(permit, wanted)
            }
            Expiry::Enough | Expiry::NothingDue => {}
            // What is due in a slot that another call holds may still be found through the trie.
            Expiry::Busy => {
                let (mut local, guard) = (self.locals.claim(), reclaim::pin());
                let others = self.sample(&mut local, &guard).take(SEARCHED);
                for leaf in iter::once(self.seek(hash, &guard)).chain(others) {
                    while !permit.covers(wanted)
                        && let Some(state) = leaf
                            .earliest(|_| true)
                            .map(|first| State::load(first.entry))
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
