//! Counting the calls that have left a key, and telling the audit trail.
//!
//! Each change to a key counts the calls that have expired since the change before it. That follows from
//! the two times alone, so nothing marks a call as counted.

use std::ops::Range;

use super::ledger::Ledger;
use super::ring::Ring;
use super::state::{Editor, KeyState, Limiter, Terms, Usage};
use crate::base::report::{Cause, Removal};
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::per_cpu::{Local, NOTICES_PER_STEP};

/// Expired calls that the audit trail has yet to hear of.
pub(crate) struct Departed {
    /// The older ones are the calls with these ranks in the ledger.
    ledger: Ledger,
    ranks: Range<u64>,
    /// The times of the others, newest first.
    from_ring: Vec<Timestamp>,
    now: Timestamp,
}

impl Departed {
    #[cold]
    fn new(
        ledger: Option<&Ledger>,
        ranks: Range<u64>,
        ring: Ring<'_>,
        in_ring: Range<usize>,
        now: Timestamp,
    ) -> Box<Self> {
        Box::new(Self {
            ledger: ledger
                .filter(|_| !ranks.is_empty())
                .cloned()
                .unwrap_or(Ledger::EMPTY),
            ranks,
            from_ring: in_ring.rev().map(|rank| ring.time(rank)).collect(),
            now,
        })
    }

    fn first(&self) -> Option<Timestamp> {
        if self.ranks.is_empty() {
            return self.from_ring.last().copied();
        }
        Some(self.ledger.find(|sum| sum.calls > self.ranks.start)?.time)
    }

    /// Reports some, and hands back the rest.
    pub(super) fn report<K: Shareable>(
        mut self: Box<Self>,
        table: &Limiter<K>,
        local: &mut Local<'_, Limiter<K>>,
        key: &K,
    ) -> Option<Box<Self>> {
        let lifetime = table.limits().longest().lifetime;
        for _ in 0..NOTICES_PER_STEP {
            let time = self.first()?;
            if self.ranks.next().is_none() {
                self.from_ring.pop();
            }
            let (stamp, deadline) = (lifetime.stamp(time), lifetime.deadline(time));
            local.count_gone(Cause::Expired, 1);
            let removal = Removal::judge(Cause::Expired, stamp, deadline, self.now);
            table.reporter.report(key, &(), removal);
        }
        self.first().map(|_| self)
    }
}

/// The calls that a change will have to count, if it succeeds.
pub(super) enum Expired {
    Unwatched(usize),
    Watched(Box<Departed>),
}

impl<K: Shareable> KeyState<'_, K> {
    /// What has expired since the last change. `live` is what still counts against the longest limit.
    #[inline(always)]
    pub(super) fn expired(
        &self,
        editor: &Editor<'_, '_, K>,
        terms: Terms<'_>,
        live: &Usage<'_>,
    ) -> Expired {
        let (table, now) = (editor.table, editor.now);
        let from = terms.limits[terms.longest].lifetime.oldest_live(self.as_of);
        let in_ring = self.ring.count_before(&live.in_ring, from);
        let (ledger, gone) = live.ledger.map(|(it, _, gone)| (it, gone.calls)).unzip();
        let ranks = ledger.map_or(0, |it| it.before(from).calls)..gone.unwrap_or(0);
        let len = in_ring + (ranks.end - ranks.start) as usize;
        if len == 0 || !table.reporter.is_watched(Cause::Expired) {
            return Expired::Unwatched(len);
        }
        let in_ring = live.in_ring.head - in_ring..live.in_ring.head;
        Expired::Watched(Departed::new(ledger, ranks, self.ring, in_ring, now))
    }

    /// Counts what had `expired`, once the change has been made.
    #[inline(always)]
    pub(super) fn dismiss(&self, editor: &mut Editor<'_, '_, K>, expired: Expired) {
        match expired {
            Expired::Unwatched(len) => editor.local.count_gone(Cause::Expired, len),
            Expired::Watched(departed) => {
                let first = departed.first().expect("a call has expired");
                let since = editor.table.limits().longest().lifetime.deadline(first);
                editor.depart(self.entry, since, departed);
            }
        }
    }
}
