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

#[cfg(feature = "tokio")]
use super::consumers::Consumers;
use super::entry::{Direction, Locator, OrderEntry, OrderKey, Sequence};
use super::sequences::Sequences;
use super::skiplist::Ordered;
use super::strand::{EntryRef, Strand, Tail};
use super::versioned_len::VersionedLen;
use crate::base::report::Reporter;
use crate::base::sync::{AtomicU64, Ordering};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::records::{Draft, Inlining, Kind, Pinned, RecordTable, Seen, Settings};
use crate::keyed::trie::KeyHash;
use crate::per_cpu::Pool;
use crate::reclaim::{self, Guard};

pub(crate) struct Order {
    pub(super) max_age: Span,
    pub(super) sequences: Sequences,
    pub(super) len: VersionedLen,
    pub(super) strands: Pool<Strand, Option<Tail>>,
    strays: Ordered<Locator>,
    exceptions: Ordered<Locator>,
    deadlines: Ordered<Locator>,
    /// The most nanoseconds that any exception has had between its timestamp and its deadline.
    longest_life: AtomicU64,
    #[cfg(feature = "tokio")]
    pub(super) consumers: Consumers,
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

/// The value in a member's record. Each version has its own. It is inline, so a move allocates and retires nothing.
pub(crate) struct Membership {
    pub(super) sequence: Sequence,
    /// The sequence number of the write that made it a member. Moves keep it.
    pub(super) joined: Sequence,
    /// Its entry, if that is in a strand and has not been withdrawn.
    pub(super) in_strand: Option<EntryRef>,
}

impl PartialEq for Membership {
    fn eq(&self, other: &Self) -> bool {
        self.sequence == other.sequence
    }
}

/// The records of a set, which keep its order in step.
pub(crate) struct Memberships<M>(pub(super) Order, PhantomData<fn() -> M>);

impl<M: Shareable> Memberships<M> {
    /// An empty table for `order`, which keeps the count bound itself.
    pub(crate) fn table(order: Order, reporter: Reporter<M, M>) -> RecordTable<Self> {
        let settings = Settings {
            max_len: None,
            budget: None,
            // SAFETY: a shared membership gives only its numbers. It takes the owner to use its `EntryRef`.
            inlining: unsafe { Inlining::of_unique_values() },
        };
        RecordTable::new(Self(order, PhantomData), reporter, settings)
    }
}

impl<M: Shareable> Kind for Memberships<M> {
    type Key = M;
    type Value = Membership;
    type Lent = M;

    const IS_ORDERED: bool = true;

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
    }

    #[inline(always)]
    fn withdraw(&self, version: &mut Membership, time: Timestamp, due: Deadline, guard: &Guard) {
        let (order, sequence) = (&self.0, version.sequence);
        let strand = |number| order.strands.shared(number).expect("strands stay");
        match version.in_strand.take() {
            Some(at) => at.strike(strand, guard),
            None => order.remove_single(OrderKey { time, sequence }, due, guard),
        }
    }

    #[cfg(feature = "tokio")]
    #[inline]
    fn after_put(&self) {
        // A waker is the user's code, and the write has yet to count its member.
        crate::base::report::panics::contain(|| self.0.consumers.waiters.wake_one());
    }
}

/// A version's place in the order of timestamps.
pub(super) fn key_of<M: Shareable>(version: &Seen<'_, Memberships<M>>) -> OrderKey {
    let (time, sequence) = (version.timestamp(), version.value().sequence);
    OrderKey { time, sequence }
}

/// The version that `entry` names, if it is current.
#[inline]
pub(super) fn find_version<'g, M: Shareable>(
    pinned: &Pinned<'g, '_, Memberships<M>>,
    OrderEntry { key, locator }: OrderEntry,
) -> Option<Seen<'g, Memberships<M>>> {
    pinned.find(locator.hash(), |version| version.sequence == key.sequence)
}

impl Order {
    pub(crate) fn new(max_age: Span, max_len: Option<usize>) -> Self {
        Self {
            max_age,
            sequences: Sequences::new(),
            len: VersionedLen::new(max_len),
            strands: Pool::new(),
            strays: Ordered::new(),
            exceptions: Ordered::new(),
            deadlines: Ordered::new(),
            longest_life: AtomicU64::new(0),
            #[cfg(feature = "tokio")]
            consumers: Consumers::new(),
        }
    }

    #[inline]
    fn is_exception(&self, timestamp: Timestamp, deadline: Deadline) -> bool {
        deadline != self.max_age.after(timestamp)
    }

    /// Every entry of `list` that is below this key has expired at `now`.
    pub(super) fn first_live(&self, list: List, now: Timestamp) -> OrderKey {
        let life = match list {
            List::Regular => self.max_age,
            List::Exceptions => Span::from_nanos(self.longest_life.load(Ordering::Relaxed)),
            List::Deadlines => Span::ZERO,
        };
        OrderKey::before(life.oldest_live(now))
    }

    /// Files the entry for a version that a write is about to publish. A new member has not `joined` yet.
    ///
    /// One that `is_ahead` of the clock stays out of the strands, where it would put every later entry out of order.
    #[inline]
    pub(super) fn file(
        &self,
        hash: KeyHash,
        joined: Option<Sequence>,
        time: Timestamp,
        deadline: Deadline,
        is_ahead: bool,
    ) -> Draft<Membership> {
        let sequence = self.sequences.next(time);
        let joined = joined.unwrap_or(sequence);
        let key = OrderKey { time, sequence };
        let (locator, mut in_strand) = (Locator::new(hash, joined), None);
        if !is_ahead && !self.is_exception(time, deadline) {
            let mut tail = self.strands.claim(|number| (Strand::new(number), None));
            in_strand = tail.shared().append(&mut tail, OrderEntry { key, locator });
        }
        if in_strand.is_none() {
            self.add_single(key, locator, deadline);
        }
        let membership = Membership {
            sequence,
            joined,
            in_strand,
        };
        Draft::until(membership, time, deadline)
    }

    /// Files an entry that is in no strand.
    #[inline(never)]
    fn add_single(&self, key: OrderKey, locator: Locator, deadline: Deadline) {
        let guard = &reclaim::pin();
        if !self.is_exception(key.time, deadline) {
            self.strays.insert(key, locator, guard);
            return;
        }
        let (life, time) = (deadline.wait(key.time).as_nanos(), deadline.timestamp());
        // Raised first, so whoever knows of this version has seen it raised.
        if life > self.longest_life.load(Ordering::Relaxed) {
            self.longest_life.fetch_max(life, Ordering::Relaxed);
        }
        self.exceptions.insert(key, locator, guard);
        (self.deadlines).insert(OrderKey { time, ..key }, locator, guard);
    }

    #[inline(never)]
    fn remove_single(&self, key: OrderKey, deadline: Deadline, guard: &Guard) {
        if !self.is_exception(key.time, deadline) {
            return self.strays.remove(key, guard);
        }
        let time = deadline.timestamp();
        self.exceptions.remove(key, guard);
        self.deadlines.remove(OrderKey { time, ..key }, guard);
    }

    /// Shows `each` the entries from `start` on, as sorted runs.
    pub(super) fn scan(
        &self,
        list: List,
        start: OrderKey,
        direction: Direction,
        guard: &Guard,
        mut each: impl FnMut(&mut dyn Iterator<Item = OrderEntry>),
    ) {
        let singles = match list {
            List::Regular => {
                for strand in self.strands.iter() {
                    each(&mut strand.scan(start, direction, guard));
                }
                &self.strays
            }
            List::Exceptions => &self.exceptions,
            List::Deadlines => &self.deadlines,
        };
        let singles = singles.scan(start, direction, guard);
        each(&mut singles.map(|(key, &locator)| OrderEntry { key, locator }));
    }
}
