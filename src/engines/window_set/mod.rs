//! Distinct members in timestamp order: the engine of `WindowSet`.
//!
//! A table of records says who is a member, and decides every race over one of them. The [`order`]
//! is kept beside it, as entries that may be stale, and [`trim`] keeps the count bound.

#[cfg(feature = "serde")]
mod bulk;
#[cfg(feature = "tokio")]
mod consumers;
mod entry;
mod order;
mod pop;
mod reader;
mod sequences;
#[cfg_attr(crossbeam_loom, path = "skiplist_stand_in.rs")]
mod skiplist;
mod strand;
mod trim;
mod versioned_len;
mod walk;

use std::hash::{BuildHasher, Hash};

pub(crate) use self::entry::Direction;
pub(crate) use self::order::{Memberships, Order};
pub(crate) use self::reader::{Members, Reader};
use crate::base::error::{Rejected, Rejection};
use crate::base::report::{Context, Stats};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::records::{Change, RecordTable};
use crate::keyed::{Key, Keyed, Shareable};
use crate::per_cpu::engine::Engine;
use crate::per_cpu::{Alarm, SweepLimit};

/// A set's engine. Its policy, the `Span`, is `max_skew`.
pub(crate) struct OrderedSet<M: Shareable, S>(
    pub(crate) Keyed<RecordTable<Memberships<M>>, S, Span>,
);

/// Which timestamp a write asks for.
#[derive(Clone, Copy)]
pub(crate) enum Stamp {
    Now,
    /// Unless the member has a later one.
    AtLeast(Timestamp),
    Exactly(Timestamp),
    /// A snapshot's, which is never refused. It moves a live member only if it is live too, and later.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    Saved(Timestamp),
}

/// Where a write's deadline comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expires {
    ByMaxAge,
    /// From the timestamp that the call asks for, even if the member keeps a later one.
    After(Span),
    At(Deadline),
}

impl Expires {
    #[inline]
    fn deadline(self, order: &Order, timestamp: Timestamp, asked: Timestamp) -> Deadline {
        match self {
            Self::ByMaxAge => order.max_age.after(timestamp),
            Self::After(ttl) => ttl.after(asked),
            Self::At(deadline) => deadline,
        }
    }
}

impl<M: Shareable, S> OrderedSet<M, S> {
    #[inline]
    pub(crate) fn table(&self) -> &RecordTable<Memberships<M>> {
        &self.0.table
    }

    #[inline]
    fn order(&self) -> &Order {
        &self.0.table.kind().0
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn consumers(&self) -> &consumers::Consumers {
        &self.order().consumers
    }
}

impl<M: Shareable + Hash + Eq, S: BuildHasher> OrderedSet<M, S> {
    /// Adds or moves `member`, and says whether it was added.
    #[inline]
    pub(crate) fn write(
        &self,
        member: M,
        stamp: Stamp,
        expires: Expires,
    ) -> Result<bool, Rejected<M>> {
        let (order, context) = (self.order(), self.table().context());
        let hash = self.0.hash(&member);
        let mut key = Key::owned(hash, member);
        let mut filed = None;
        let outcome = self.table().change(&mut key, |old, now, _| {
            let asked = match self.judge(stamp, expires, now) {
                Ok(asked) => asked,
                Err(reason) => return (Change::Keep, Err(reason)),
            };
            let timestamp = match (&old, stamp) {
                (Some(old), Stamp::Now | Stamp::AtLeast(_)) if asked <= old.timestamp() => {
                    if expires == Expires::ByMaxAge {
                        return (Change::Keep, Ok(false));
                    }
                    old.timestamp()
                }
                (Some(old), Stamp::Saved(_)) => {
                    let deadline = expires.deadline(order, asked, asked);
                    if deadline.has_passed(now)
                        || (asked, deadline) < (old.timestamp(), old.deadline)
                    {
                        return (Change::Keep, Ok(false));
                    }
                    asked
                }
                _ => asked,
            };
            let deadline = expires.deadline(order, timestamp, asked);
            if old
                .as_ref()
                .is_some_and(|old| (old.timestamp(), old.deadline) == (timestamp, deadline))
            {
                return (Change::Keep, Ok(false));
            }
            let joined = old.map(|old| old.value().joined);
            let is_ahead = context.clock.is_ahead(timestamp, now);
            let draft = order.file(hash, joined, timestamp, deadline, is_ahead);
            filed = Some(draft.value.sequence);
            (Change::Amend(draft), Ok(joined.is_none()))
        });
        if let (Ok(true), Some(sequence)) = (outcome, filed) {
            order.len.add(sequence, 1);
        }
        // There may be as many strands as the set's writers have slots.
        order.strands.spread_to(self.table().locals().spread());
        self.keep_bound_afterwards();
        outcome.map_err(|reason| {
            let member = key.into_owned().expect("a refusal adds no entry");
            Rejected::new(context.refuse(reason, order.max_age), member)
        })
    }

    /// The timestamp that a call at `now` asks for, if it is allowed.
    #[inline]
    fn judge(
        &self,
        stamp: Stamp,
        expires: Expires,
        now: Timestamp,
    ) -> Result<Timestamp, Rejection> {
        let (clock, max_skew) = (&self.table().context().clock, self.0.policy);
        let at = match stamp {
            Stamp::Now => return Ok(clock.stamp(now)),
            Stamp::Saved(at) => return Ok(at),
            Stamp::AtLeast(at) | Stamp::Exactly(at) => at,
        };
        if expires.deadline(self.order(), at, at).has_passed(now) {
            Err(Rejection::TooOld)
        } else if clock.is_too_new(at, max_skew, now) {
            Err(Rejection::TooNew)
        } else {
            Ok(at)
        }
    }
}

impl<M: Shareable, S: Shareable> Engine for OrderedSet<M, S> {
    fn context(&self) -> &Context {
        self.0.context()
    }

    fn alarm(&self) -> &Alarm {
        self.0.alarm()
    }

    fn sweep_at_most(&self, limit: SweepLimit) -> bool {
        self.keep_bound();
        let remains = self.0.sweep_at_most(limit);
        self.keep_bound();
        skiplist::collect();
        remains
    }

    fn next_deadline(&self) -> Deadline {
        self.0.next_deadline()
    }

    fn unfreed(&self) -> usize {
        self.0.unfreed()
    }

    fn stats(&self) -> Stats {
        self.0.stats()
    }
}
