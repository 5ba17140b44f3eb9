//! One key's block as a call found it, and the sums that can be read from it.

use super::Calls;
use super::block::{Block, Hints};
use super::ledger::Ledger;
use super::limits::{EXACT, Limit, Limits};
use super::ring::{Ring, Suffix};
use crate::base::time::{Deadline, Timestamp};
use crate::cores::keyed::Shareable;
use crate::cores::table::Body;
use crate::cores::table::entry::EntryRef;

/// What is read from it means nothing until a CAS, or [`is_current`](Self::is_current), has succeeded.
pub(super) struct State<'g, K: Shareable> {
    pub(super) entry: EntryRef<'g, K, Calls>,
    pub(super) block: Block<'g>,
    pub(super) hints: Hints,
    pub(super) ring: Ring<'g>,
}

impl<K: Shareable> Clone for State<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Shareable> Copy for State<'_, K> {}

/// What a call is judged by. It is passed apart from the table and the block, so that the usual case can
/// be compiled with no loop and no ledger.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub(super) limits: &'a [Limit],
    pub(super) longest: usize,
    pub(super) ledgers: &'a [Ledger],
}

impl Terms<'_> {
    /// The time of the latest booking, if that is after `now`.
    #[inline]
    pub(super) fn booked_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.ledgers.get(EXACT)?.last().filter(|&last| last > now)
    }
}

/// The calls that count against one limit.
#[derive(Clone, Copy)]
pub(super) struct Usage<'g> {
    /// The limit's ledger, with the cost of its expired calls and then of its live ones.
    ledger: Option<(&'g Ledger, u128, u128)>,
    pub(super) in_ring: Suffix,
}

impl Usage<'_> {
    #[inline]
    pub(super) fn cost(&self) -> u128 {
        self.ledger.map_or(0, |(.., cost)| cost) + u128::from(self.in_ring.cost)
    }

    /// The time of the call that brings the cost, oldest first, to `cost`. That is from 1 to the whole.
    #[inline(always)]
    pub(super) fn time_of(&self, ring: &Ring<'_>, mut cost: u128) -> Timestamp {
        if let Some((ledger, expired, live)) = self.ledger {
            if cost <= live {
                let record = ledger.find(|sum| sum.cost >= expired + cost);
                return record.expect("the ledger has that cost").time;
            }
            cost -= live;
        }
        ring.time_of(self.in_ring, cost as u64)
    }
}

impl<'g, K: Shareable> State<'g, K> {
    /// `None` if the entry has ended.
    #[inline(always)]
    pub(super) fn load(entry: EntryRef<'g, K, Calls>) -> Option<Self> {
        let block = Calls::block(entry)?;
        let hints = block.hints();
        Some(Self {
            entry,
            block,
            hints,
            ring: block.ring(hints),
        })
    }

    /// Whether the key has not changed since it was loaded.
    #[inline]
    pub(super) fn is_current(&self) -> bool {
        match self.ring.is_frozen() {
            true => self.entry.body.address() == self.block.0.as_raw().addr().get(),
            false => self.ring.is_unchanged(),
        }
    }

    /// The time of the key's last change. The calls that had expired by then have been counted.
    #[inline]
    pub(super) fn as_of(&self) -> Timestamp {
        self.block.as_of().max(self.ring.latest())
    }

    /// When its last call stops counting.
    pub(super) fn deadline(&self, limits: &Limits) -> Deadline {
        deadline(limits, self.block.ledgers(), self.ring.last())
    }

    #[inline]
    pub(super) fn terms(&self, limits: &'g Limits) -> Terms<'g> {
        Terms {
            limits: limits.each(),
            longest: limits.longest,
            ledgers: self.block.ledgers(),
        }
    }

    /// The rank of the ring's first call from `time` on. It is near the head of the limit at `index`.
    #[inline(always)]
    pub(super) fn head(&self, index: usize, time: Timestamp) -> usize {
        self.ring.head(time, self.ring.rank(self.hints.head(index)))
    }

    /// What counts at `now` against `limit`, which has that `index`. `ledgers` are the block's.
    #[inline(always)]
    pub(super) fn usage(
        &self,
        ledgers: &'g [Ledger],
        (index, limit): (usize, &Limit),
        now: Timestamp,
    ) -> Usage<'g> {
        let from = limit.lifetime.oldest_live(now);
        Usage {
            ledger: ledgers.get(limit.ledger).map(|ledger| {
                let expired = ledger.before(from).cost;
                (ledger, expired, ledger.total().cost - expired)
            }),
            in_ring: self.ring.suffix(self.head(index, from)),
        }
    }

    /// Whether any cost counts at `now`.
    pub(super) fn has_cost(&self, limits: &Limits, now: Timestamp) -> bool {
        let mut limits = limits.each().iter().enumerate();
        limits.any(|limit| self.usage(self.block.ledgers(), limit, now).cost() > 0)
    }
}

/// When the calls of `ledgers`, and of a ring whose last is at `last`, have all stopped counting.
pub(super) fn deadline(limits: &Limits, ledgers: &[Ledger], last: Option<Timestamp>) -> Deadline {
    let of_ring = last.map_or(Deadline::PAST, |last| limits.deadline(last));
    (ledgers.iter().zip(&limits.ledgers))
        .filter_map(|(ledger, lifetime)| Some(lifetime.deadline(ledger.last()?)))
        .fold(of_ring, Deadline::max)
}
