//! The tasks that wait for one key, in order. Only the first asks the log, and is charged as it leaves.
//!
//! # Rules
//!
//! * The queue is behind a lock. Waiters take it, and so does a refund or a removal, to wake the first.
//!   Every other call reads only the atomics. No table is called and no task woken under the lock.
//! * A line **closes** for good when it is empty, or when every waiter's deadline has passed. The key's
//!   next block then leaves it out. The CAS on `until` decides that race with a task that joins.
//! * The first waiter calls [`Place::ahead`], then asks the log, and then sleeps unless it has been woken
//!   since that call. A refund changes the log, and then wakes. So one of them sees the other.
//! * Each waiter watches the deadline of the one before it, in case nobody polls that one. So a
//!   departure wakes one task, however long the line.
#![cfg_attr(not(feature = "tokio"), allow(dead_code))]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::DerefMut;
use std::sync::{Arc, PoisonError};
use std::task::{Poll, Waker};

use super::limits::Limits;
use super::verdict::Demand;
use crate::base::sync::{AtomicU64, Mutex, Ordering};
use crate::base::time::{Deadline, Timestamp};

const CLOSED: u64 = Deadline::PAST.as_nanos();

/// The atomics guard no memory, so they are relaxed.
pub(crate) struct Line {
    /// The latest deadline of any waiter, or [`CLOSED`].
    until: AtomicU64,
    /// What the waiters will be charged in all.
    cost: AtomicU64,
    /// For each limit, the largest quota that any waiter has brought.
    quotas: Box<[AtomicU64]>,
    queue: Mutex<Queue>,
}

/// Waiters are numbered in the order in which they joined.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket(u64);

#[derive(Default)]
struct Queue {
    waiters: BTreeMap<Ticket, Waiter>,
    deadlines: BTreeSet<(Deadline, Ticket)>,
    cost: u128,
    /// The first waiter, while it asks the log. Its cost is not published, or it might count twice.
    asking: Option<Ticket>,
    next: Ticket,
}

struct Waiter {
    cost: u64,
    deadline: Deadline,
    is_woken: bool,
    waker: Option<Waker>,
}

/// Who is ahead of a waiter.
pub(crate) enum Ahead {
    Nobody,
    /// The one just before it has this deadline.
    Waiter(Deadline),
    /// Those behind it have gone ahead, since it was not polled by its deadline.
    Passed,
}

impl Line {
    /// An empty line, for a task that will wait `until` then.
    pub(super) fn new(limits: &Limits, until: Deadline) -> Self {
        Self {
            until: AtomicU64::new(until.as_nanos()),
            cost: AtomicU64::new(0),
            quotas: limits.each().iter().map(|_| AtomicU64::new(0)).collect(),
            queue: Mutex::default(),
        }
    }

    pub(super) fn until(&self) -> Deadline {
        Deadline::from_nanos(self.until.load(Ordering::Relaxed))
    }

    pub(super) fn cost(&self) -> u64 {
        self.cost.load(Ordering::Relaxed)
    }

    pub(super) fn quota(&self, limit: usize) -> u64 {
        self.quotas[limit].load(Ordering::Relaxed)
    }

    /// Closes it if every waiter's deadline has passed, and says whether it is still open.
    pub(super) fn stays_open(&self, now: Timestamp) -> bool {
        let close = |until| (Deadline::from_nanos(until).has_passed(now)).then_some(CLOSED);
        (self
            .until
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, close))
        .is_err()
    }

    /// Takes the last place, unless the line has closed.
    pub(super) fn join(
        self: Arc<Self>,
        limits: &Limits,
        demand: &Demand<'_>,
        deadline: Deadline,
    ) -> Option<Place> {
        for (index, (limit, most)) in limits.each().iter().zip(&self.quotas).enumerate() {
            most.fetch_max(demand.quota(index, limit), Ordering::Relaxed);
        }
        let (ticket, is_open) = {
            let mut queue = self.lock();
            (queue.push(demand.cost, deadline), self.publish(&queue))
        };
        is_open.then_some(Place { line: self, ticket })
    }

    /// Has the first waiter ask again, after the caller has freed room in the log.
    pub(super) fn wake_first(&self) {
        let waker = self.lock().wake_from(Ticket::default());
        waker.into_iter().for_each(Waker::wake);
    }

    fn lock(&self) -> impl DerefMut<Target = Queue> {
        // Only cloning a waker can panic under the lock, and that leaves the queue whole.
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Brings the atomics up to date, and says whether the line is open.
    fn publish(&self, queue: &Queue) -> bool {
        let asking = queue.asking.and_then(|ticket| queue.waiters.get(&ticket));
        let cost = queue.cost - asking.map_or(0, |waiter| waiter.cost.into());
        (self.cost).store(cost.try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
        let until = (queue.deadlines.last()).map_or(CLOSED, |(last, _)| last.as_nanos());
        let set = |old| (old != CLOSED).then_some(until);
        (self
            .until
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, set))
        .is_ok()
    }

    /// Takes a waiter out, and wakes the one behind it.
    fn remove(&self, ticket: Ticket) {
        let mut queue = self.lock();
        let Some(waiter) = queue.waiters.remove(&ticket) else {
            return;
        };
        queue.deadlines.remove(&(waiter.deadline, ticket));
        queue.cost -= u128::from(waiter.cost);
        self.publish(&queue);
        let waker = queue.wake_from(ticket);
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Queue {
    fn push(&mut self, cost: u64, deadline: Deadline) -> Ticket {
        let ticket = self.next;
        self.next.0 += 1;
        self.cost += u128::from(cost);
        self.deadlines.insert((deadline, ticket));
        let waiter = Waiter {
            cost,
            deadline,
            is_woken: false,
            waker: None,
        };
        self.waiters.insert(ticket, waiter);
        ticket
    }

    fn before(&self, ticket: Ticket) -> Option<(Ticket, Deadline)> {
        let (&ticket, waiter) = self.waiters.range(..ticket).next_back()?;
        Some((ticket, waiter.deadline))
    }

    /// Marks the first waiter from `ticket` on as woken. The caller unlocks, and then uses the waker.
    fn wake_from(&mut self, ticket: Ticket) -> Option<Waker> {
        let (_, waiter) = self.waiters.range_mut(ticket..).next()?;
        waiter.is_woken = true;
        waiter.waker.take()
    }
}

/// One task's place in a line.
pub(crate) struct Place {
    line: Arc<Line>,
    ticket: Ticket,
}

impl Place {
    /// If it is first, the waiter now asks the log.
    pub(crate) fn ahead(&self) -> Ahead {
        let mut queue = self.line.lock();
        let Some(waiter) = queue.waiters.get_mut(&self.ticket) else {
            return Ahead::Passed;
        };
        waiter.is_woken = false;
        if let Some((_, deadline)) = queue.before(self.ticket) {
            return Ahead::Waiter(deadline);
        }
        queue.asking = Some(self.ticket);
        self.line.publish(&queue);
        Ahead::Nobody
    }

    /// Ready if there has been news since [`ahead`](Self::ahead).
    pub(crate) fn poll_woken(&self, waker: &Waker) -> Poll<()> {
        let mut queue = self.line.lock();
        if queue.asking == Some(self.ticket) {
            queue.asking = None;
            self.line.publish(&queue);
        }
        match queue.waiters.get_mut(&self.ticket) {
            Some(waiter) if !waiter.is_woken => {
                // The old one may be a task's last reference, so it is dropped unlocked.
                let _old = waiter.waker.replace(waker.clone());
                drop(queue);
                Poll::Pending
            }
            _ => Poll::Ready(()),
        }
    }

    /// Goes ahead of the waiters just before it whose deadlines had passed at `then`.
    pub(crate) fn pass_overdue(&self, then: Timestamp) {
        let before = || self.line.lock().before(self.ticket);
        while let Some((ticket, _)) = before().filter(|(_, deadline)| deadline.has_passed(then)) {
            self.line.remove(ticket);
        }
    }

    /// Says whether the line has closed.
    pub(super) fn leave(&self) -> bool {
        self.line.remove(self.ticket);
        self.line.until() == Deadline::PAST
    }
}
