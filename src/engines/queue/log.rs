//! Entries in order of arrival, found by number, in memory proportional to those that remain.
//!
//! The log is a forest of radix trees under one top node: tree `h` holds the numbers of `h + 1`
//! digits, so no root ever has to be replaced.
//!
//! - **Appending** is a CAS on the first empty position. The number is the position that was won, so
//!   there is no moment at which a number is taken and its entry missing, and positions fill in order.
//! - **Unlinking** sets the position's `gone` bit. The call that sets a node's last bit unlinks the node
//!   from its parent in the same way. Whoever reads or unlinks is pinned, and tests the bit before it
//!   follows a position.
//! - **Searching** skips a subtree that is gone, that an earlier search `passed`, or whose `latest`
//!   deadline has arrived. The last two apply only to a full subtree, where no append can land.
//! - **A renewal** brings an entry back into searches. Beforehand it raises `latest` along the path,
//!   and afterwards it clears the `passed` bits from the leaf up. A search reads a node's version
//!   before it looks below, and sets a bit only under that version, so it cannot undo the clearing.

use std::iter;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::node::{FAN, Node, Number, POSITIONS, TREES};
use crate::base::prefetch::prefetch;
use crate::base::report::panics;
use crate::base::sync::{AtomicU64, Ordering, fence};
use crate::base::time::{Deadline, Timestamp};
use crate::reclaim::{Address, Guard, Pointer, RetireList, Reused, Spares, Unlinked, Weight};

/// Owns its entries.
pub(super) struct Log<E> {
    top: Address<Node>,
    /// Every number below this has been used. It moves a leaf at a time, so that few appends write it.
    tail: CachePadded<AtomicU64>,
    /// As through an `Arc`, any thread reads an entry and any may drop it.
    _owns: PhantomData<Arc<E>>,
}

/// An entry that was in the log when a pinned thread looked.
pub(super) struct LogEntry<'g, E> {
    pub(super) number: Number,
    pub(super) entry: &'g E,
    pub(super) guard: &'g Guard,
    leaf: &'g Node,
}

impl<E: Send + 'static> Log<E> {
    pub(super) fn new() -> Self {
        Self {
            top: Address(Box::leak(Box::new(Node::new(None, 0))).into()),
            tail: AtomicU64::new(Number::FIRST.0).into(),
            _owns: PhantomData,
        }
    }

    #[inline]
    fn tail(&self) -> u64 {
        // Acquire pairs with `advance_tail`, so that the bounds below the tail are all seen.
        // Beyond loom: the fence in `has_lapsed` acquires too.
        self.tail.load(Ordering::Acquire)
    }

    fn advance_tail(&self, to: Number) {
        // Release pairs with `tail`.
        self.tail.fetch_max(to.0, Ordering::Release);
    }

    /// Borrows the top node, or what the caller has reached from it under `_guard`, by positions that were
    /// not gone. `X` is `E` for the target of a leaf's position, and otherwise `Node`.
    #[inline]
    fn follow<'g, X>(&'g self, target: NonNull<()>, _guard: &'g Guard) -> &'g X {
        // SAFETY: its `gone` bit was clear after the guard was taken, so its retire list outwaits the guard.
        unsafe { target.cast().as_ref() }
    }

    #[inline]
    fn top<'g>(&'g self, guard: &'g Guard) -> &'g Node {
        self.follow(self.top.0.cast(), guard)
    }

    /// The node on `level` of a number's path, made if need be, with the bounds down to it raised to
    /// `wanted_until`. If the path is gone, it returns the next number that may not be.
    #[inline]
    fn reach<'g>(
        &'g self,
        number: Number,
        level: usize,
        wanted_until: Deadline,
        spares: &mut Spares,
        guard: &'g Guard,
    ) -> Result<&'g Node, Number> {
        let mut node = self.top(guard);
        for above in (level + 1..number.height() + 2).rev() {
            let position = number.position(above);
            if node.is_gone(position) {
                return Err(number.after(above));
            }
            let child = node.target(position);
            node = self.follow(child.unwrap_or_else(|| grow(node, position, spares)), guard);
            node.raise(wanted_until);
        }
        Ok(node)
    }

    /// Adds an entry that searches want until `wanted_until`.
    #[inline]
    pub(super) fn append(
        &self,
        entry: E,
        wanted_until: Deadline,
        spares: &mut Spares,
        guard: &Guard,
    ) -> Number {
        let entry = Reused::new(entry, spares).into_raw().cast();
        loop {
            let first = Number(self.tail());
            let leaf = match self.reach(first, 0, wanted_until, spares, guard) {
                Ok(leaf) => leaf,
                Err(next) => {
                    self.advance_tail(next);
                    continue;
                }
            };
            let won = (first.position(0)..FAN).find(|&position| {
                leaf.target(position).is_none() && leaf.fill(position, entry).is_ok()
            });
            if won.is_none_or(|position| position == FAN - 1) {
                self.advance_tail(first.after(1));
            }
            if let Some(position) = won {
                return Number(first.0 + (position - first.position(0)) as u64);
            }
        }
    }

    /// Leaves the numbers below `to` that are still free unused, so that the next append gets `to`.
    #[cfg(any(feature = "serde", test))]
    pub(super) fn skip_to(&mut self, to: Number, retired: &mut RetireList) {
        let guard = crate::reclaim::pin();
        let mut from = self.end(&guard);
        while from < to {
            let fits = |&level: &usize| {
                from.0.is_multiple_of(Number::span(level)) && from.after(level) <= to
            };
            let level = (1..=from.height()).take_while(fits).last().unwrap_or(0);
            if let Ok(node) = self.reach(from, level, Deadline::PAST, &mut retired.spares, &guard) {
                unlink_path::<E>(node, from, level, retired);
            }
            from = from.after(level);
        }
        self.advance_tail(to);
    }

    /// The entry with this number, or else the next number that may have one.
    #[inline]
    fn look<'g>(
        &'g self,
        number: Number,
        guard: &'g Guard,
    ) -> Result<LogEntry<'g, E>, Option<Number>> {
        if number.height() >= TREES {
            return Err(None);
        }
        let (mut node, mut level) = (self.top(guard), number.height() + 1);
        loop {
            let position = number.position(level);
            if node.is_gone(position) {
                return Err(Some(number.after(level)));
            }
            let target = node.target(position).ok_or(None)?;
            if level == 0 {
                return Ok(self.entry(number, target, node, guard));
            }
            (node, level) = (self.follow(target, guard), level - 1);
        }
    }

    #[inline]
    fn entry<'g>(
        &'g self,
        number: Number,
        target: NonNull<()>,
        leaf: &'g Node,
        guard: &'g Guard,
    ) -> LogEntry<'g, E> {
        LogEntry {
            number,
            entry: self.follow(target, guard),
            guard,
            leaf,
        }
    }

    #[inline]
    pub(super) fn get<'g>(&'g self, number: Number, guard: &'g Guard) -> Option<LogEntry<'g, E>> {
        self.look(number, guard).ok()
    }

    /// The first entry whose number is at least `from`.
    pub(super) fn next<'g>(
        &'g self,
        mut from: Number,
        guard: &'g Guard,
    ) -> Option<LogEntry<'g, E>> {
        loop {
            match self.look(from, guard) {
                Ok(found) => return Some(found),
                Err(next) => from = next?,
            }
        }
    }

    /// A number above that of every append that has returned, and below which none is yet to come.
    #[cfg(any(feature = "serde", test))]
    pub(super) fn end(&self, guard: &Guard) -> Number {
        let mut next = Number(self.tail());
        let leaf_end = next.after(1);
        while next < leaf_end {
            next = match self.look(next, guard) {
                Ok(_) => next.after(0),
                Err(Some(beyond)) => beyond,
                Err(None) => break,
            };
        }
        next
    }

    /// Changes whenever an entry has been relisted.
    #[inline]
    pub(super) fn relistings(&self, guard: &Guard) -> u32 {
        self.top(guard).passed().version()
    }

    /// Shows `visit` the entries that may be wanted at `now`, oldest first, until it returns a result.
    /// An entry that it declines may be left out of every later search, until it is relisted.
    #[inline]
    pub(super) fn find<'g, R>(
        &'g self,
        now: Timestamp,
        guard: &'g Guard,
        mut visit: impl FnMut(LogEntry<'g, E>) -> Option<R>,
    ) -> Option<R> {
        let tail = self.tail();
        // Each round goes down by the first candidates, to a result or to a node that it then passes. A round
        // is repeated only if a relisting defeats that.
        loop {
            let mut parent = self.top(guard);
            let mut passed = parent.passed();
            let mut position = parent.candidates(passed, TREES).next()?;
            // The level of the node at `position`, and the first number under it.
            let (mut level, mut start) = (position, 0);
            loop {
                let node: &Node = self.follow(parent.target(position)?, guard);
                if start + Number::span(level + 1) <= tail && has_lapsed(node, now) {
                    break;
                }
                let passed_here = node.passed();
                let mut candidates = node.candidates(passed_here, FAN);
                if level == 0 {
                    for position in candidates {
                        let number = Number(start + position as u64);
                        let entry = self.entry(number, node.target(position)?, node, guard);
                        if let Some(result) = visit(entry) {
                            return Some(result);
                        }
                    }
                    break;
                }
                let Some(first) = candidates.next() else {
                    break;
                };
                (parent, passed, position) = (node, passed_here, first);
                (level, start) = (level - 1, start + first as u64 * Number::span(level));
            }
            parent.pass(position, passed);
        }
    }
}

/// Gives an empty position a new node, unless another call does so first, and returns its node.
#[cold]
fn grow(parent: &Node, position: usize, spares: &mut Spares) -> NonNull<()> {
    // No number starts with a zero, so a root has no use for its first position.
    let is_root = parent.parent.is_none();
    let node = Node::new(Some(Address(parent.into())), usize::from(is_root));
    let new = Reused::new(node, spares).into_raw();
    let Err(winner) = parent.fill(position, new.cast()) else {
        return new.cast();
    };
    // SAFETY: it was boxed above, and never shared.
    drop(unsafe { Box::from_raw(new.as_ptr()) });
    winner
}

/// Whether no entry under a full node is wanted at `now`, nor can be renewed by an earlier time.
#[inline]
fn has_lapsed(node: &Node, now: Timestamp) -> bool {
    node.latest().has_passed(now) && {
        // Pairs with the fence in `LogEntry::raise`. Either this sees the raised bound, or the renewal
        // goes on to read a time no earlier than `now`.
        fence(Ordering::SeqCst);
        node.latest().has_passed(now)
    }
}

/// A node that was reached under a guard, and then those above it, up to the top.
#[inline]
fn path(node: &Node) -> impl Iterator<Item = &Node> {
    // SAFETY: the node was reached through them, under the guard that its borrow has.
    iter::successors(Some(node), |node| Some(unsafe { node.parent?.0.as_ref() }))
}

/// Unlinks the position of `node`, which is on `level` of a number's path, and then each node that this empties.
#[inline]
fn unlink_path<E: Send + 'static>(
    node: &Node,
    number: Number,
    level: usize,
    retired: &mut RetireList,
) {
    for (level, node) in (level..).zip(path(node)) {
        let was_last = match level {
            0 => unlink::<E>(node, number.position(level), retired),
            _ => unlink::<Node>(node, number.position(level), retired),
        };
        if !was_last {
            break;
        }
    }
}

/// Unlinks a position, retires the `X` that it has if it was filled, and says whether it was the node's last.
#[inline]
fn unlink<X: Send + 'static>(node: &Node, position: usize, retired: &mut RetireList) -> bool {
    let (target, was_last) = (node.target(position), node.set_gone(position));
    if let Some(target) = target {
        // SAFETY: a target is a box, and `set_gone` returns to one call for each.
        let target = unsafe { Unlinked::<Reused<X>>::new(target.cast()) };
        retired.retire(target, Weight::plain(size_of::<X>()));
    }
    was_last
}

impl<E: Send + 'static> LogEntry<'_, E> {
    /// Takes the entry out of the log, and leaves it to `retired`. It panics if that has been done.
    #[inline]
    pub(super) fn remove(&self, retired: &mut RetireList) {
        unlink_path::<E>(self.leaf, self.number, 0, retired);
    }

    /// Starts to load the entry's first 64 bytes, which may lie across two cache lines.
    #[inline]
    pub(super) fn prefetch(&self) {
        let start = ptr::from_ref(self.entry).cast::<u8>();
        prefetch(start);
        prefetch(start.wrapping_add(63));
    }

    /// Comes before a renewal. A search that skipped the entry by the old bounds did so at a time no
    /// later than the caller's next reading of the clock.
    pub(super) fn raise(&self, wanted_until: Deadline) {
        let bounded = path(self.leaf).filter(|node| node.parent.is_some());
        bounded.for_each(|node| node.raise(wanted_until));
        // Pairs with the fence in `has_lapsed`.
        fence(Ordering::SeqCst);
    }

    /// Comes after a renewal, if a search may have declined or skipped the entry.
    pub(super) fn relist(&self) {
        for (level, node) in path(self.leaf).enumerate().skip(1) {
            node.relist(self.number.position(level));
        }
    }
}

/// An entry whose destructor panics stops no other.
impl<E> Drop for Log<E> {
    fn drop(&mut self) {
        free_tree::<E>(self.top.0, TREES);
    }
}

/// Frees a node on `level` of a log that is being dropped, and all that is still linked below it.
fn free_tree<E>(node: NonNull<Node>, level: usize) {
    // SAFETY: it is a box that has not been retired, and readers borrow the log, so none is left.
    let node = unsafe { Box::from_raw(node.as_ptr()) };
    for position in (0..POSITIONS).filter(|&position| !node.is_gone(position)) {
        match (node.target(position), level) {
            (None, _) => {}
            (Some(entry), 0) => {
                // SAFETY: as above.
                let entry = unsafe { Box::<E>::from_raw(entry.cast().as_ptr()) };
                panics::contain(|| drop(entry));
            }
            (Some(root), TREES) => free_tree::<E>(root.cast(), position),
            (Some(child), _) => free_tree::<E>(child.cast(), level - 1),
        }
    }
}
