//! Entries in order of arrival, found by number, in memory proportional to those that remain.
//!
//! The log is a forest of radix trees under one top node: tree `h` holds the numbers of `h + 1`
//! digits, so no root ever has to be replaced.
//!
//! - **Appending** is a CAS on the first empty slot. The number is the slot that was won, so there
//!   is no moment at which a number is taken and its entry missing, and the slots fill in order.
//! - **Unlinking** sets the slot's `gone` bit. The call that sets a node's last bit unlinks the node
//!   from its parent in the same way. Readers are pinned, and test the bit before they follow a slot.
//! - **Searching** skips a subtree that is gone, that an earlier search `passed`, or whose `latest`
//!   deadline has arrived. The last two apply only below `tail`, where no append can land.
//! - **A renewal** brings an entry back into searches. Beforehand it raises `latest` along the path,
//!   and afterwards it clears the `passed` bits from the leaf up. A search reads a node's version
//!   before it looks below, and sets a bit only under that version, so it cannot undo the clearing.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::node::{FAN, Node, Number, TREES};
use crate::base::prefetch::prefetch;
use crate::base::report::panics;
use crate::base::sync::{AtomicU64, Ordering, fence};
use crate::base::time::{Deadline, Timestamp};
use crate::reclaim::{Address, Guard, Pointer, RetireList, Reused, Spares, Unlinked, Weight};

/// Owns its entries.
pub(super) struct Log<E> {
    top: Address<Node>,
    /// Every number below this has been used. It moves a leaf at a time.
    tail: CachePadded<AtomicU64>,
    /// As through an `Arc`, any thread reads an entry and any may drop it.
    _owns: PhantomData<Arc<E>>,
}

/// An entry that was in the log when a pinned thread looked.
pub(super) struct Found<'g, E> {
    location: Location<E>,
    pub(super) guard: &'g Guard,
    _lends: PhantomData<&'g E>,
}

/// Where an entry is. The entry and its path stay allocated for as long as it is linked.
pub(super) struct Location<E> {
    pub(super) number: Number,
    pub(super) entry: Address<E>,
    leaf: Address<Node>,
}

/// Why a search left a subtree.
enum Search<R> {
    Found(R),
    /// The subtree is full, and nothing in it is wanted.
    Exhausted,
    /// It came to the end of the log.
    End,
}

/// The state of one call to [`Log::find`].
struct Seeker<F> {
    now: Timestamp,
    tail: u64,
    visit: F,
}

impl<E: Send> Log<E> {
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

    /// Borrows the top node, or one that the caller reached from it under `_guard`.
    #[inline]
    fn node<'g>(&'g self, node: NonNull<Node>, _guard: &'g Guard) -> &'g Node {
        // SAFETY: its `gone` bit was clear after the guard was taken, so its retire list outwaits the guard.
        unsafe { node.as_ref() }
    }

    /// The node on `level` of a number's path, made if need be, with the bounds down to it raised to
    /// `wanted_until`. If the path is gone, it returns the next number that may not be.
    #[inline]
    fn reach(
        &self,
        number: Number,
        level: usize,
        wanted_until: Deadline,
        spares: &mut Spares,
        guard: &Guard,
    ) -> Result<NonNull<Node>, Number> {
        let mut at = self.top.0;
        for above in (level + 1..=number.height() + 1).rev() {
            let (node, slot) = (self.node(at, guard), number.slot(above));
            if node.is_gone(slot) {
                return Err(number.after(above));
            }
            let child = node.target(slot);
            at = child.map_or_else(|| self.grow(at, slot, spares, guard), NonNull::cast);
            self.node(at, guard).raise(wanted_until);
        }
        Ok(at)
    }

    #[cold]
    fn grow(
        &self,
        parent: NonNull<Node>,
        slot: usize,
        spares: &mut Spares,
        guard: &Guard,
    ) -> NonNull<Node> {
        // No number starts with a zero, so a root has no use for its first slot.
        let node = Node::new(Some(Address(parent)), usize::from(parent == self.top.0));
        let new = Reused::new(node, spares).into_raw();
        match self.node(parent, guard).fill(slot, new.cast()) {
            Ok(()) => new,
            Err(winner) => {
                // SAFETY: it was boxed above, and never shared.
                drop(unsafe { Box::from_raw(new.as_ptr()) });
                winner.cast()
            }
        }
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
                Ok(leaf) => self.node(leaf, guard),
                Err(next) => {
                    self.advance_tail(next);
                    continue;
                }
            };
            let won = (first.slot(0)..FAN)
                .find(|&slot| leaf.target(slot).is_none() && leaf.fill(slot, entry).is_ok());
            if won.is_none_or(|slot| slot == FAN - 1) {
                self.advance_tail(first.after(1));
            }
            if let Some(slot) = won {
                return Number(first.0 + (slot - first.slot(0)) as u64);
            }
        }
    }

    /// Leaves the numbers from `from` up to `to` unused, so that the next append gets `to`.
    ///
    /// # Safety
    ///
    /// No other thread is using the log, and the next append would get `from`.
    #[cfg(any(feature = "serde", test))]
    pub(super) unsafe fn skip(&self, mut from: Number, to: Number, retired: &mut RetireList) {
        let guard = crate::reclaim::pin();
        while from < to {
            let fits = |&level: &usize| {
                from.0.is_multiple_of(Number::span(level)) && from.after(level) <= to
            };
            let level = (1..=from.height()).take_while(fits).last().unwrap_or(0);
            if let Ok(node) = self.reach(from, level, Deadline::PAST, &mut retired.spares, &guard) {
                // SAFETY: the slot has never been used, so it is not gone.
                unsafe { vacate(node, from, level, retired) };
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
    ) -> Result<Found<'g, E>, Option<Number>> {
        if number.height() >= TREES {
            return Err(None);
        }
        let (mut at, mut level) = (self.top.0, number.height() + 1);
        loop {
            let (node, slot) = (self.node(at, guard), number.slot(level));
            if node.is_gone(slot) {
                return Err(Some(number.after(level)));
            }
            let target = node.target(slot).ok_or(None)?;
            if level == 0 {
                return Ok(Found::new(number, target, at, guard));
            }
            (at, level) = (target.cast(), level - 1);
        }
    }

    #[inline]
    pub(super) fn get<'g>(&'g self, number: Number, guard: &'g Guard) -> Option<Found<'g, E>> {
        self.look(number, guard).ok()
    }

    /// Starts to load the first 64 bytes of an entry, which may lie across two cache lines.
    #[inline]
    pub(super) fn prefetch(&self, number: Number, guard: &Guard) {
        if let Some(found) = self.get(number, guard) {
            let start = found.location.entry.0.as_ptr().cast::<u8>();
            prefetch(start);
            prefetch(start.wrapping_add(63));
        }
    }

    /// The first entry whose number is at least `from`.
    pub(super) fn next<'g>(&'g self, mut from: Number, guard: &'g Guard) -> Option<Found<'g, E>> {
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
        self.node(self.top.0, guard).passed().version()
    }

    /// Shows `visit` the entries that may be wanted at `now`, oldest first, until it returns a result.
    /// An entry that it declines may be left out of every later search, until it is relisted.
    #[inline]
    pub(super) fn find<'g, R>(
        &'g self,
        now: Timestamp,
        guard: &'g Guard,
        visit: impl FnMut(Found<'g, E>) -> Option<R>,
    ) -> Option<R> {
        let tail = self.tail();
        match self.search(
            self.top.0,
            TREES,
            0,
            &mut Seeker { now, tail, visit },
            guard,
        ) {
            Search::Found(result) => Some(result),
            Search::Exhausted | Search::End => None,
        }
    }

    /// Searches a node whose first slot starts at the number `base`. The top is on level `TREES`.
    fn search<'g, R>(
        &'g self,
        at: NonNull<Node>,
        level: usize,
        base: u64,
        seeker: &mut Seeker<impl FnMut(Found<'g, E>) -> Option<R>>,
        guard: &'g Guard,
    ) -> Search<R> {
        let node = self.node(at, guard);
        let passed = node.passed();
        let mut candidates = node.candidates(passed);
        loop {
            let slot = candidates.trailing_zeros() as usize;
            candidates &= candidates - 1;
            if slot >= if level == TREES { TREES } else { FAN } {
                return Search::Exhausted;
            }
            let Some(target) = node.target(slot) else {
                return Search::End;
            };
            let (below, start) = match level {
                TREES => (slot, 0),
                _ => (
                    level.wrapping_sub(1),
                    base + slot as u64 * Number::span(level),
                ),
            };
            if level == 0 {
                match (seeker.visit)(Found::new(Number(start), target, at, guard)) {
                    Some(result) => return Search::Found(result),
                    None => continue,
                }
            }
            let full = start + Number::span(below + 1) <= seeker.tail;
            if !(full && has_lapsed(self.node(target.cast(), guard), seeker.now)) {
                match self.search(target.cast(), below, start, seeker, guard) {
                    Search::Exhausted => {}
                    outcome => return outcome,
                }
            }
            node.pass(slot, passed);
        }
    }
}

/// Whether no entry under a full node is wanted at `now`, nor can be renewed by an earlier time.
#[inline]
fn has_lapsed(node: &Node, now: Timestamp) -> bool {
    node.latest().has_passed(now) && {
        // Pairs with the fence in `Found::raise`. Either this sees the raised bound, or the renewal
        // goes on to read a time no earlier than `now`.
        fence(Ordering::SeqCst);
        node.latest().has_passed(now)
    }
}

/// Unlinks the slot on `level` of a number's path, and retires the nodes that this empties.
///
/// # Safety
///
/// `node` is on that level and path, and the caller alone may unlink the slot, which is not gone.
#[inline]
unsafe fn vacate(
    mut node: NonNull<Node>,
    number: Number,
    mut level: usize,
    retired: &mut RetireList,
) {
    let mut emptied: Option<NonNull<Node>> = None;
    loop {
        // SAFETY: the slot is not gone, so the node is still linked. A child that it held is a box,
        // which this call unlinks.
        let (parent, was_last, child) = unsafe {
            let parent = node.as_ref().parent.map(|parent| parent.0);
            let was_last = Node::vacate(node.as_ptr(), number.slot(level));
            (
                parent,
                was_last,
                emptied.map(|child| Unlinked::<Reused<Node>>::new(child)),
            )
        };
        if let Some(child) = child {
            retired.retire(child, Weight::plain(size_of::<Node>()));
        }
        match parent {
            Some(parent) if was_last => (emptied, node, level) = (Some(node), parent, level + 1),
            _ => return,
        }
    }
}

impl<E: Send + 'static> Location<E> {
    /// Unlinks the entry, and leaves it to `retired`.
    ///
    /// # Safety
    ///
    /// No other call removes this entry.
    #[inline]
    pub(super) unsafe fn remove(self, retired: &mut RetireList) {
        // SAFETY: by the contract. The entry is a box, which this call unlinks.
        let entry = unsafe {
            vacate(self.leaf.0, self.number, 0, retired);
            Unlinked::<Reused<E>>::new(self.entry.0)
        };
        retired.retire(entry, Weight::plain(size_of::<E>()));
    }
}

impl<'g, E> Found<'g, E> {
    #[inline]
    fn new(number: Number, entry: NonNull<()>, leaf: NonNull<Node>, guard: &'g Guard) -> Self {
        let (entry, leaf) = (Address(entry.cast()), Address(leaf));
        Self {
            location: Location {
                number,
                entry,
                leaf,
            },
            guard,
            _lends: PhantomData,
        }
    }

    #[inline]
    pub(super) fn number(&self) -> Number {
        self.location.number
    }

    #[inline]
    pub(super) fn entry(&self) -> &'g E {
        // SAFETY: it was linked after the guard was taken, so its retire list outwaits the guard.
        unsafe { self.location.entry.0.as_ref() }
    }

    #[inline]
    pub(super) fn location(&self) -> Location<E> {
        Location { ..self.location }
    }

    /// The nodes from the leaf up to the top.
    fn path(&self) -> impl Iterator<Item = &'g Node> {
        // SAFETY: they were all linked after the guard was taken.
        let follow = |node: Address<Node>| unsafe { node.0.as_ref() };
        std::iter::successors(Some(follow(self.location.leaf)), move |node| {
            node.parent.map(follow)
        })
    }

    /// Comes before a renewal. A search that skipped the entry by the old bounds did so at a time no
    /// later than the caller's next reading of the clock.
    pub(super) fn raise(&self, wanted_until: Deadline) {
        let bounded = self.path().filter(|node| node.parent.is_some());
        bounded.for_each(|node| node.raise(wanted_until));
        // Pairs with the fence in `has_lapsed`.
        fence(Ordering::SeqCst);
    }

    /// Comes after a renewal, if a search may have declined or skipped the entry.
    pub(super) fn relist(&self) {
        for (level, node) in self.path().enumerate().skip(1) {
            node.relist(self.location.number.slot(level));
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
    for slot in (0..node.slots.len()).filter(|&slot| !node.is_gone(slot)) {
        match (node.target(slot), level) {
            (None, _) => {}
            (Some(entry), 0) => {
                // SAFETY: as above.
                let entry = unsafe { Box::<E>::from_raw(entry.cast().as_ptr()) };
                panics::contain(|| drop(entry));
            }
            (Some(root), TREES) => free_tree::<E>(root.cast(), slot),
            (Some(child), _) => free_tree::<E>(child.cast(), level - 1),
        }
    }
}
