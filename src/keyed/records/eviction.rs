//! Making room in a table that is at its capacity.
//!
//! The victim is the earliest record of the leaf that is being written, which is at hand, unless a sampled
//! leaf has one that is clearly earlier. A leaf's records are in the order of the deadlines that they were
//! written with, so those that reads have extended are moved back first. The victim's permits pass straight
//! to the new entry.

use std::iter;

use super::leaf::Lost;
use super::observed::Observed;
use super::raw::{Call, Editor, ExpiredRecords, LARGE_FROM_BITS};
use super::terms::Terms;
use super::timers::Earliest;
use crate::base::report::Cause;
use crate::base::sync::sized;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::WhenFull;
use crate::keyed::trie::KeyHash;
use crate::per_cpu::{Amount, Expiry, Permit};
use crate::reclaim;

/// In a large table, a sample serves this many evictions, unless a victim ranks well behind it.
/// Each sample costs cache misses in other leaves, and one for every eviction adds 40% to `ttl-map/full`.
const SAMPLE_EVERY: u64 = 16;
/// The most leaves that one write samples: for a victim that would expire before the newcomer, or for an expired
/// record. Where short-lived entries are few among long-lived ones, most leaves have none.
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

    fn of(seen: &Observed<'_>) -> Self {
        let timestamp = seen.entry.record.timestamp();
        Self::new(seen.deadline, timestamp.unwrap_or(Timestamp::MIN))
    }

    /// Whether it is behind `other` by over an eighth of that one's life, or of the way to `newest`.
    fn is_well_behind(self, other: Self, newest: Self, now: Timestamp) -> bool {
        let life = other.0.saturating_sub(now.as_nanos().into());
        self.0 > other.0 + life.min(newest.0.saturating_sub(other.0)) / 8
    }
}

/// What a slot remembers of other leaves.
#[derive(Default)]
pub(super) struct Sampling {
    evictions: u64,
    samples: u64,
    /// The rank of the earliest record in the last sample.
    rank: Rank,
    /// The hash of the last entry that evicted another. Its leaf has a victim for a newcomer like it.
    last_newcomer: Option<KeyHash>,
}

/// The entry that needs room.
pub(super) struct Newcomer<'g> {
    pub(super) hash: KeyHash,
    /// `Rank::default()` when a restore evicts, since no entry then waits for the room.
    pub(super) rank: Rank,
    /// The terms of the value that it will replace, which is no victim. Only a write with a weight needs room
    /// to replace a value, and such a value has terms.
    pub(super) replaces: Option<&'g Terms>,
}

impl<'g> Editor<'g, '_> {
    /// A hash in each leaf in turn, once round the table from a new starting point.
    fn sample(&mut self) -> impl Iterator<Item = KeyHash> + use<'g> {
        let (trie, guard) = (&self.table.trie, self.guard);
        let slot = u64::from(self.local.id().0);
        let samples = &mut self.local.scratch().sampling.samples;
        *samples += 1;
        let start = KeyHash::new(slot << 48 | *samples);
        let distance = move |hash: KeyHash| hash.to_bits().wrapping_sub(start.to_bits());
        iter::successors(Some(start), move |&hash| {
            let next = hash.after_prefix(trie.descend(hash, guard).bits);
            Some(next.unwrap_or(KeyHash::FIRST)).filter(|&next| distance(next) > distance(hash))
        })
    }

    /// The record of the leaf for `hash` that expires first, apart from the one that `newcomer` replaces.
    #[inline(never)]
    fn first_to_expire(&mut self, hash: KeyHash, newcomer: &Newcomer<'g>) -> Option<Observed<'g>> {
        let mut refiled = 0;
        loop {
            let leaf = self.table.seek(hash, self.guard);
            let Earliest { entry, is_unsorted } = leaf.earliest(newcomer.replaces)?;
            let seen = self.table.observe(entry);
            // Reads may extend records as fast as they are refiled, so each has one turn.
            let is_extended = seen.deadline > entry.record.due() && refiled < leaf.len();
            if !is_extended && !is_unsorted {
                return Some(seen);
            } else if is_unsorted || self.refile(&seen) == Err(Lost::Closed) {
                self.rebuild(leaf, hash, ExpiredRecords::Kept);
            } else {
                refiled += 1;
            }
        }
    }

    #[inline]
    fn victim(&mut self, newcomer: &Newcomer<'g>) -> Option<Observed<'g>> {
        let now = self.now;
        let Some(own) = self.first_to_expire(newcomer.hash, newcomer) else {
            return self
                .sample()
                .find_map(|hash| self.first_to_expire(hash, newcomer));
        };
        let is_behind = |other| Rank::of(&own).is_well_behind(other, newcomer.rank, now);
        let outlives_newcomer = |victim: &Observed<'_>| {
            Rank::of(victim) > newcomer.rank && newcomer.rank != Rank::default()
        };
        let depth = own.entry.bucket.leaf.depth();
        let sampling = &mut self.local.scratch().sampling;
        let last_newcomer = sampling.last_newcomer.replace(newcomer.hash);
        sampling.evictions += 1;
        let is_known = depth >= LARGE_FROM_BITS && !sampling.evictions.is_multiple_of(SAMPLE_EVERY);
        if depth == 0 || is_known && !is_behind(sampling.rank) && !outlives_newcomer(&own) {
            return Some(own);
        }
        let mut best: Option<Observed<'g>> = None;
        let hashes = self.sample().take(MOST_SAMPLED);
        for (sampled, hash) in hashes.chain(last_newcomer).enumerate() {
            if sampled >= 2
                && !(outlives_newcomer(&own) && best.as_ref().is_none_or(outlives_newcomer))
            {
                break;
            }
            best = best
                .into_iter()
                .chain(self.first_to_expire(hash, newcomer))
                .min_by_key(Rank::of);
        }
        let Some(other) = best else {
            return Some(own);
        };
        self.local.scratch().sampling.rank = Rank::of(&other);
        Some(if is_behind(Rank::of(&other)) {
            other
        } else {
            own
        })
    }

    /// Expires records of the leaf for `hash`, and then of others, until `permit` covers `wanted`.
    fn expire_sampled(&mut self, hash: KeyHash, permit: &mut Permit<'_>, wanted: Amount) {
        for hash in iter::once(hash).chain(self.sample().take(MOST_SAMPLED)) {
            while let Some(first) = self.table.seek(hash, self.guard).earliest(None)
                && let seen = self.table.observe(first.entry)
                && seen.deadline.has_passed(self.now)
                && let Some(freed) = self.take_out(&seen, Cause::Expired)
            {
                permit.absorb(freed);
                if permit.covers(wanted) {
                    return;
                }
            }
        }
    }

    /// Evicts an entry, or expires it if it is due, and returns its permits. `None` if there is no other entry.
    #[inline]
    pub(super) fn evict(&mut self, newcomer: &Newcomer<'g>) -> Option<Amount> {
        loop {
            let victim = self.victim(newcomer)?;
            if let Some(freed) = self.take_out(&victim, Cause::Evicted) {
                return Some(freed);
            }
        }
    }
}

impl Call<'_> {
    /// Expires entries until its permit covers `wanted`, or none is due.
    #[cold]
    pub(super) fn make_room(&mut self, wanted: Amount, hash: KeyHash) {
        let (table, now) = (self.table, self.table.context.now());
        let can_evict = self.when_full == WhenFull::Evict;
        match self.expire_for(wanted, now) {
            Expiry::NothingDue if can_evict => table.locals.note_full(&self.permit, wanted),
            Expiry::Enough | Expiry::NothingDue => {}
            // What is due in a slot that another call holds may still be found through the trie.
            Expiry::Busy => {
                let mut local = table.locals.claim();
                Editor::new(table, &mut local, now, &reclaim::pin()).expire_sampled(
                    hash,
                    &mut self.permit,
                    wanted,
                );
                local.deliver_and_free(table);
            }
        }
    }
}
