//! One key's block as a call found it, and the sums that can be read from it.

use std::sync::Arc;
use std::time::Duration;

use super::block::{Calls, SearchStarts};
use super::ledger::Ledger;
use super::limits::{EXACT, Limit, Limits};
use super::line::Line;
use super::ring::{Format, Ring, Suffix};
use super::rows::Sum;
use super::verdict::Purpose;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::table::{EntryRef, SharedBlock, Table};
use crate::keyed::{self, Shareable};
use crate::reclaim::Ref;

pub(crate) type Limiter<K> = Table<K, Calls>;

pub(super) type Editor<'g, 't, K> = keyed::Editor<'g, 't, Limiter<K>>;

/// How often the timer of an entry that has no call looks whether anything still holds it. Such an entry has no
/// permit, so if it waited a whole span, keys whose calls were cancelled would pile up beyond `max_keys`.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// One reading of a key. Its ring may be changing, so a sum that is read from it can be trusted only after a
/// CAS on the ring, or [`is_current`](Self::is_current), has succeeded.
pub(super) struct KeyState<'g, K: Shareable> {
    pub(super) entry: EntryRef<'g, K, Calls>,
    pub(super) block: Ref<'g, SharedBlock<Calls>>,
    pub(super) hints: SearchStarts,
    pub(super) ring: Ring<'g>,
    /// The time of the key's last change. The calls that had expired by then have been counted.
    pub(super) as_of: Timestamp,
}

impl<K: Shareable> Clone for KeyState<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Shareable> Copy for KeyState<'_, K> {}

/// What a call is judged by. It is passed apart from the table and the block, so that the usual case can
/// be compiled with no loop and no ledger.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub(super) limits: &'a [Limit],
    pub(super) longest: usize,
    pub(super) ledgers: &'a [Ledger],
    line: Option<&'a Arc<Line>>,
}

impl<'a> Terms<'a> {
    /// For one limit, and a key with no ledger and no line.
    #[inline]
    pub(super) fn plain(limits: &'a [Limit]) -> Self {
        Self {
            limits,
            longest: 0,
            ledgers: &[],
            line: None,
        }
    }

    /// The key's line, if a call comes after it, and any task's time to wait is not yet up.
    #[inline(always)]
    pub(super) fn line_ahead(&self, purpose: Purpose, now: Timestamp) -> Option<&'a Arc<Line>> {
        let line = self.line.filter(|_| !matches!(purpose, Purpose::Turn(_)));
        line.filter(|line| !line.until().has_passed(now))
    }

    /// The time of the latest booking, if that is after `now`.
    #[inline]
    pub(super) fn booked_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.ledgers.get(EXACT)?.last().filter(|&last| last > now)
    }
}

/// The calls that count against one limit.
#[derive(Clone, Copy)]
pub(super) struct Usage<'g> {
    /// The limit's ledger, with the cost of its live calls, and the sum of its expired ones.
    pub(super) ledger: Option<(&'g Ledger, u128, Sum)>,
    pub(super) in_ring: Suffix,
}

impl Usage<'_> {
    #[inline]
    pub(super) fn cost(&self) -> u128 {
        self.ledger.map_or(0, |(_, cost, _)| cost) + u128::from(self.in_ring.cost)
    }

    /// The time of the call that brings the cost, oldest first, to `cost`. That is from 1 to the whole.
    #[inline(always)]
    pub(super) fn time_of(&self, ring: &Ring<'_>, mut cost: u128) -> Timestamp {
        if let Some((ledger, live, expired)) = self.ledger {
            if cost <= live {
                let record = ledger.find(|sum| sum.cost >= expired.cost + cost);
                return record.expect("the ledger has that cost").time;
            }
            cost -= live;
        }
        ring.time_of(self.in_ring, cost as u64)
    }
}

impl<'g, K: Shareable> KeyState<'g, K> {
    /// `None` if the entry has ended.
    #[inline(always)]
    pub(super) fn load(entry: EntryRef<'g, K, Calls>) -> Option<Self> {
        let block = entry.block()?;
        block.witness.read();
        let (hints, base, shift) = (block.hints(), block.base, block.tag());
        let ring = Ring::load(block.cells(), Format { base, shift }, hints.tail());
        Some(Self {
            entry,
            block,
            hints,
            ring,
            as_of: block.as_of.max(ring.latest()),
        })
    }

    /// Empty if the ring has every call.
    #[inline]
    pub(super) fn ledgers(&self) -> &'g [Ledger] {
        self.block.parts()
    }

    #[inline]
    pub(super) fn line(&self) -> Option<&'g Arc<Line>> {
        self.block.trailer()?.line.as_ref()
    }

    #[inline]
    pub(super) fn removals(&self) -> u32 {
        self.block.trailer().map_or(0, |trailer| trailer.removals)
    }

    /// Whether the key has not changed since it was loaded.
    #[inline]
    pub(super) fn is_current(&self) -> bool {
        match self.ring.is_frozen() {
            true => self.has_its_block(),
            false => self.ring.is_unchanged(),
        }
    }

    #[inline]
    pub(super) fn has_its_block(&self) -> bool {
        self.entry.block_address() == self.block.as_raw().addr().get()
    }

    /// When its last call stops counting.
    pub(super) fn deadline(&self, limits: &Limits) -> Deadline {
        deadline(limits, self.ledgers(), self.ring.last())
    }

    #[inline]
    pub(super) fn terms(&self, limits: &'g Limits) -> Terms<'g> {
        self.terms_with(limits.each(), limits.longest)
    }

    #[inline]
    pub(super) fn terms_with(&self, limits: &'g [Limit], longest: usize) -> Terms<'g> {
        Terms {
            limits,
            longest,
            ledgers: self.ledgers(),
            line: self.line(),
        }
    }

    /// Whether the entry stays only for its reservations.
    #[inline(always)]
    pub(super) fn is_dormant(&self) -> bool {
        self.ring.last().is_none() && self.ledgers().is_empty() && self.line().is_none()
    }

    /// Whether a reservation may be open, besides `own` of the caller's. A reservation counts its reference
    /// before its call is recorded, so that this sees it. Now and then a spare timer is taken for one.
    pub(super) fn may_be_reserved(&self, own: u32) -> bool {
        const OF_THE_INDEX_AND_THE_TIMER: u32 = 2;
        self.entry.references() > OF_THE_INDEX_AND_THE_TIMER + own
    }

    /// The key's line, unless it has closed or closes now.
    pub(super) fn open_line(&self, now: Timestamp) -> Option<&'g Arc<Line>> {
        self.line().filter(|line| line.stays_open(now))
    }

    /// The ring's calls from `time` on. They start near the head of the limit at `index`.
    #[inline(always)]
    pub(super) fn suffix(&self, index: usize, time: Timestamp) -> Suffix {
        self.ring.suffix(time, self.hints.head(index))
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
                let expired = ledger.before(from);
                (ledger, ledger.total().cost - expired.cost, expired)
            }),
            in_ring: self.suffix(index, from),
        }
    }

    /// What counts at `now` against the longest limit.
    pub(super) fn live(&self, limits: &Limits, now: Timestamp) -> Usage<'g> {
        let longest = (limits.longest, limits.longest());
        self.usage(self.ledgers(), longest, now)
    }
}

/// When the timer should fire for a block that was changed at `as_of`, and whose calls have that `deadline`.
pub(super) fn due(deadline: Deadline, as_of: Timestamp) -> Deadline {
    match deadline.has_passed(as_of) {
        true => Span::from(LOOK_AGAIN).after(as_of),
        false => deadline,
    }
}

/// When the calls of `ledgers`, and of a ring whose last is at `last`, have all stopped counting.
pub(super) fn deadline(limits: &Limits, ledgers: &[Ledger], last: Option<Timestamp>) -> Deadline {
    let of_ring = last.map_or(Deadline::PAST, |last| limits.deadline(last));
    (ledgers.iter().zip(&limits.ledgers))
        .filter_map(|(ledger, lifetime)| Some(lifetime.deadline(ledger.last()?)))
        .fold(of_ring, Deadline::max)
}
