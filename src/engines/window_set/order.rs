//! The members' order, kept as [`OrderEntry`]s beside the table of records.
//!
//! # Rules
//!
//! * Each write of a member makes a new *version* of it. The table is the authority: an entry counts only
//!   while the version that it names is current.
//! * A write files its entry **before** the CAS that publishes its version, and withdraws it if that
//!   fails. Whoever swaps a version out withdraws its entry **afterwards**. So every current version
//!   has an entry, and a stopped thread leaves only a spare one, which readers step over.
//! * Entries hold nothing of the user's.
//!
//! | A version that | has its entry in |
//! |---|---|
//! | comes in timestamp order | its CPU's [`Strand`] |
//! | comes out of order | `strays` |
//! | has a deadline of its own | `exceptions`, and by its deadline in `deadlines` |
//!
//! In the first two, timestamp order is deadline order. So if any member has expired, one is at the
//! front of those or of `deadlines`.

use std::marker::PhantomData;
use std::ops::ControlFlow;

use super::entry::{Direction, Locator, OrderEntry, OrderKey, Sequence};
use super::sequences::Sequences;
use super::skiplist::Ordered;
use super::strand::{EntryRef, Strand, Tail};
use super::versioned_len::VersionedLen;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::records::{Kind, Pinned, Seen};
use crate::keyed::trie::KeyHash;
use crate::per_cpu::Pool;
use crate::reclaim::Guard;

pub(crate) struct Order {
    pub(super) max_age: Span,
    pub(super) max_len: Option<usize>,
    pub(super) sequences: Sequences,
    pub(super) len: VersionedLen,
    strands: Pool<Strand, Tail>,
    strays: Ordered<Locator>,
    exceptions: Ordered<Locator>,
    deadlines: Ordered<Locator>,
}

/// A part of the order that can be scanned alone.
#[derive(Clone, Copy)]
pub(super) enum List {
    /// The members that expire by `max_age`.
    Regular,
    /// The members with deadlines of their own.
    Exceptions,
    /// The exceptions again, with deadlines in place of timestamps.
    Deadlines,
}

/// Where a version's entry is, with what it takes to withdraw it.
#[derive(Clone)]
enum Filed {
    Strand(EntryRef),
    Stray(Timestamp),
    Exception(Timestamp, Deadline),
}

/// The value in a member's record. Each version has its own.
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
            self.0.len.add(old.sequence, -1);
        }
    }

    #[inline]
    fn after_swap(&self, old: &Membership, leaves: bool, won: bool) {
        let order = &self.0;
        match (won, leaves) {
            (false, true) => order.len.add(old.sequence, 1),
            (true, false) => order.len.invalidate_if_over(),
            _ => {}
        }
        if won {
            order.withdraw(old);
        }
    }
}

/// The version that `entry` names or, if that is not current, the current one of its member.
#[inline]
pub(super) fn find_member<'g, M: Shareable>(
    pinned: &Pinned<'g, '_, Memberships<M>>,
    OrderEntry { key, locator }: OrderEntry,
) -> Option<Seen<'g, Memberships<M>>> {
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
    /// Whether it is ahead of the clock. In a strand it would put every later entry out of order.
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

    /// Lets there be as many strands as the set's writers have `slots`.
    #[inline]
    pub(super) fn spread_to(&self, slots: usize) {
        self.strands.spread_to(slots);
    }

    /// Files the entry for a version, and returns the version's contents.
    #[inline]
    pub(super) fn file(&self, filing: Filing) -> Membership {
        let (time, deadline) = (filing.timestamp, filing.deadline);
        let sequence = self.sequences.next(time);
        let joined = filing.joined.unwrap_or(sequence);
        let (key, locator) = (
            OrderKey { time, sequence },
            Locator::new(filing.hash, joined),
        );
        let filed = if deadline != self.max_age.after(time) {
            self.exceptions.insert(key, locator);
            let due = deadline.timestamp();
            self.deadlines
                .insert(OrderKey { time: due, ..key }, locator);
            Filed::Exception(time, deadline)
        } else if !filing.is_ahead
            && let Some(at) = self.append(OrderEntry { key, locator })
        {
            Filed::Strand(at)
        } else {
            self.strays.insert(key, locator);
            Filed::Stray(time)
        };
        Membership {
            sequence,
            joined,
            filed,
        }
    }

    #[inline]
    fn append(&self, entry: OrderEntry) -> Option<EntryRef> {
        let mut tail = self
            .strands
            .claim(|number| (Strand::new(number), Tail::default()));
        let strand = tail.shared();
        tail.is_before(entry.key)
            .then(|| strand.append(&mut tail, entry))
    }

    /// Takes out the entry of a version that is not current, and never will be.
    #[inline]
    pub(super) fn withdraw(&self, version: &Membership) {
        let sequence = version.sequence;
        let key = |time| OrderKey { time, sequence };
        match version.filed {
            Filed::Strand(ref at) => {
                if at.strike()
                    && let Some(strand) = self.strands.shared(at.strand())
                {
                    strand.remove(at);
                }
            }
            Filed::Stray(timestamp) => self.strays.remove(key(timestamp)),
            Filed::Exception(timestamp, deadline) => {
                self.exceptions.remove(key(timestamp));
                self.deadlines.remove(key(deadline.timestamp()));
            }
        }
    }

    /// Shows `each` the entries from `start` on, in sorted runs. A break ends only that run.
    pub(super) fn scan(
        &self,
        list: List,
        start: OrderKey,
        direction: Direction,
        guard: &Guard,
        mut each: impl FnMut(OrderEntry) -> ControlFlow<()>,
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
            each(OrderEntry { key, locator })
        });
    }
}
