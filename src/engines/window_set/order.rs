//! The members' order, kept as hints beside the table of records.
//!
//! # Rules
//!
//! * Each write of a member makes a new *version* of it. The table is the authority: a hint counts only
//!   while the version that it names is current.
//! * A write files its hint **before** the CAS that publishes its version, and withdraws it if that
//!   fails. Whoever swaps a version out withdraws its hint **afterwards**. So every current version
//!   has a hint, and a stopped thread leaves only a spare one, which readers step over.
//! * Hints hold nothing of the user's.
//!
//! | A version that | has its hint in |
//! |---|---|
//! | comes in timestamp order | its core's [`Strand`] |
//! | comes out of order | `strays` |
//! | has a deadline of its own | `exceptions`, and by its deadline in `deadlines` |
//!
//! In the first two, timestamp order is deadline order. So if any member has expired, one is at the
//! front of those or of `deadlines`.

use std::marker::PhantomData;
use std::ops::{Bound, ControlFlow};

use super::hint::{Hint, Locator, OrderKey, Sequence};
use super::sequences::Sequences;
use super::skiplist::{Direction, Ordered};
use super::strand::{HintRef, Strand, Tail};
use super::versioned_len::VersionedLen;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::records::{Kind, Pinned, VersionRef};
use crate::keyed::trie::KeyHash;
use crate::per_cpu::Pool;
use crate::reclaim::{self, Guard};

pub(crate) struct Order {
    pub(super) max_age: Span,
    pub(super) max_len: Option<usize>,
    pub(super) sequences: Sequences,
    len: VersionedLen,
    strands: Pool<Strand, Tail>,
    strays: Ordered<OrderKey, Locator>,
    exceptions: Ordered<OrderKey, Locator>,
    deadlines: Ordered<OrderKey, Locator>,
}

/// A part of the hints.
#[derive(Clone, Copy)]
pub(super) enum List {
    /// Of the members that expire by `max_age`.
    Regular,
    Exceptions,
    /// The exceptions again, with deadlines in place of timestamps.
    Deadlines,
}

#[derive(Clone)]
enum Filed {
    Strand(HintRef),
    Stray(Timestamp),
    Exception(Timestamp, Deadline),
}

/// What a version holds.
#[derive(Clone)]
pub(crate) struct Membership {
    pub(super) sequence: Sequence,
    /// The sequence number of the write that made it a member. Moves keep it.
    pub(super) joined: Sequence,
    filed: Filed,
}

/// The records of a set, which keep its order in step.
pub(crate) struct Memberships<M>(pub(super) Order, PhantomData<fn() -> M>);

impl<M> From<Order> for Memberships<M> {
    fn from(order: Order) -> Self {
        Self(order, PhantomData)
    }
}

impl<M: Shareable> Kind for Memberships<M> {
    type Key = M;
    type Value = Membership;
    type Lent = M;

    const LENDS_KEYS: bool = true;

    fn lent<'a>(member: &'a M, _: &'a Membership) -> &'a M {
        member
    }

    #[inline]
    fn before_swap(&self, old: &Membership, leaves: bool) {
        if leaves {
            self.0.len().add(old.sequence, -1);
        }
    }

    #[inline]
    fn after_swap(&self, old: &Membership, leaves: bool, won: bool) {
        let order = &self.0;
        match (won, leaves) {
            (false, true) => order.len().add(old.sequence, 1),
            (true, false) => order.len().invalidate_if_over(),
            _ => {}
        }
        if won {
            order.withdraw(old);
        }
    }
}

/// The version that `hint` names or, if that is not current, the current one of its member.
#[inline]
pub(super) fn find_member<'g, M: Shareable>(
    pinned: &Pinned<'g, '_, Memberships<M>>,
    Hint { key, locator }: Hint,
) -> Option<VersionRef<'g, Memberships<M>>> {
    // The sequence number comes first, since two members with one hash can have the same `locator`.
    (pinned.find(locator.hash(), |version| version.sequence == key.sequence))
        .or_else(|| pinned.find(locator.hash(), |version| locator.is_for(version.joined)))
}

/// The version that a write is about to publish.
#[derive(Clone, Copy)]
pub(super) struct Filing {
    pub(super) hash: KeyHash,
    /// `None` for a new member.
    pub(super) joined: Option<Sequence>,
    pub(super) timestamp: Timestamp,
    pub(super) deadline: Deadline,
    /// Whether it is ahead of the clock. In a strand it would put every later hint out of order.
    pub(super) is_ahead: bool,
}

impl Order {
    pub(crate) fn new(max_age: Span, max_len: Option<usize>) -> Self {
        Self {
            max_age,
            max_len,
            sequences: Sequences::new(),
            len: VersionedLen::new(max_len),
            strands: Pool::new(),
            strays: Ordered::new(),
            exceptions: Ordered::new(),
            deadlines: Ordered::new(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> &VersionedLen {
        &self.len
    }

    /// Lets there be as many strands as the set's writers have `slots`.
    #[inline]
    pub(super) fn spread_to(&self, slots: usize) {
        self.strands.spread_to(slots);
    }

    /// Files the hint for a version, and returns the version's contents.
    #[inline]
    pub(super) fn file(
        &self,
        Filing {
            hash,
            joined,
            timestamp,
            deadline,
            is_ahead,
        }: Filing,
    ) -> Membership {
        let sequence = self.sequences.next(timestamp);
        let joined = joined.unwrap_or(sequence);
        let (key, locator) = (
            OrderKey {
                time: timestamp,
                sequence,
            },
            Locator::new(hash, joined),
        );
        let filed = if deadline != self.max_age.after(timestamp) {
            let guard = reclaim::pin();
            self.exceptions.insert(key, locator, &guard);
            self.deadlines.insert(
                OrderKey {
                    time: deadline.timestamp(),
                    sequence,
                },
                locator,
                &guard,
            );
            Filed::Exception(timestamp, deadline)
        } else if !is_ahead && let Some(slot) = self.append(Hint { key, locator }) {
            Filed::Strand(slot)
        } else {
            self.strays.insert(key, locator, &reclaim::pin());
            Filed::Stray(timestamp)
        };
        Membership {
            sequence,
            joined,
            filed,
        }
    }

    #[inline]
    fn append(&self, hint: Hint) -> Option<HintRef> {
        let mut tail = self
            .strands
            .claim(|number| (Strand::new(number), Tail::default()));
        let strand = tail.shared();
        tail.is_before(hint.key)
            .then(|| strand.append(&mut tail, hint))
    }

    /// Takes out the hint of a version that is not current, and never will be.
    #[inline]
    pub(super) fn withdraw(
        &self,
        &Membership {
            sequence,
            ref filed,
            ..
        }: &Membership,
    ) {
        let remove =
            |list: &Ordered<_, _>, time| list.remove(OrderKey { time, sequence }, &reclaim::pin());
        match *filed {
            Filed::Strand(ref slot) => {
                if slot.strike()
                    && let Some(strand) = self.strands.shared(slot.strand())
                {
                    strand.remove(slot);
                }
            }
            Filed::Stray(timestamp) => remove(&self.strays, timestamp),
            Filed::Exception(timestamp, deadline) => {
                remove(&self.exceptions, timestamp);
                remove(&self.deadlines, deadline.timestamp());
            }
        }
    }

    /// Shows `each` the hints from `start` on, in sorted runs. A break ends only that run.
    pub(super) fn scan(
        &self,
        list: List,
        (start, direction): (Bound<OrderKey>, Direction),
        guard: &Guard,
        mut each: impl FnMut(Hint) -> ControlFlow<()>,
    ) {
        let singles = match list {
            List::Regular => {
                for strand in self.strands.iter() {
                    strand.scan(start, direction, guard, &mut each);
                }
                &self.strays
            }
            List::Exceptions => &self.exceptions,
            List::Deadlines => &self.deadlines,
        };
        singles.scan(start, direction, guard, |key, &locator| {
            each(Hint { key, locator })
        });
    }
}
