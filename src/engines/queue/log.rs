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
//! - **A [`Cursor`]** keeps a leaf from one pin to the next, so that few calls go down from the top. It holds
//!   while the log's `version` does, which rises between a node's unlinking and its retirement, and as a
//!   relisting ends.

use std::iter;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::cover::{Cover, TimerKind};
use super::node::{FAN, Node, Number, POSITIONS, TREES};
use crate::base::report::panics;
use crate::base::sync::{AtomicU64, Ordering, fence};
use crate::base::time::{Deadline, Timestamp};
use crate::reclaim::{Address, Guard, Pointer, RetireList, Reused, Spares, Unlinked, Weight};

/// Owns its entries.
pub(super) struct Log<E> {
    top: Address<Node>,
    /// Every number below this has been used. It moves a leaf at a time, so that few appends write it.
    tail: CachePadded<AtomicU64>,
    version: CachePadded<AtomicU64>,
    /// As through an `Arc`, any thread reads an entry and any may drop it.
    _owns: PhantomData<Arc<E>>,
}

/// Where one caller last appended, or last searched.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    leaf: Option<Address<Node>>,
    number: Number,
    /// The log's, from before the leaf was reached.
    version: u64,
}

/// A number, and the leaf that it was in when a pinned thread looked.
pub(super) struct Leaf<'g, E> {
    pub(super) number: Number,
    pub(super) guard: &'g Guard,
    node: &'g Node,
    log: &'g Log<E>,
}

/// An entry that was in the log when a pinned thread looked.
pub(super) struct LogEntry<'g, E> {
    pub(super) entry: &'g E,
    /// It has the entry's number.
    pub(super) leaf: Leaf<'g, E>,
}

impl<E: Send + 'static> Log<E> {
    /// # Safety
    ///
    /// It is never given a cursor that another log has moved.
    pub(super) unsafe fn new() -> Self {
        Self {
            top: Address(Box::leak(Box::new(Node::new(None))).into()),
            tail: AtomicU64::new(Number::FIRST.0).into(),
            version: AtomicU64::new(0).into(),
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

    /// Changes whenever an entry has been relisted, or a node unlinked.
    #[inline]
    pub(super) fn version(&self) -> u64 {
        // Acquire pairs with `raise_version`, so that a descent from here on sees the change.
        self.version.load(Ordering::Acquire)
    }

    fn raise_version(&self) {
        // Release pairs with `version`.
        self.version.fetch_add(1, Ordering::Release);
    }

    /// Borrows the top node, or what the caller has reached from it under `_guard`, by positions that were
    /// not gone or a cursor that held. `X` is `E` for the target of a leaf's position, and otherwise `Node`.
    #[inline]
    fn follow<'g, X>(&'g self, target: NonNull<()>, _guard: &'g Guard) -> &'g X {
        // SAFETY: it had not been retired when the guard was taken, so its retire list outwaits the guard.
        unsafe { target.cast().as_ref() }
    }

    /// The node on `level` of a number's path, or else the next number that may have one. Given `spares`, it
    /// makes the nodes that are missing.
    fn descend<'g>(
        &'g self,
        number: Number,
        level: usize,
        mut spares: Option<&mut Spares>,
        guard: &'g Guard,
    ) -> Result<&'g Node, Option<Number>> {
        if number.height() >= TREES {
            return Err(None);
        }
        let mut node: &Node = self.follow(self.top.0.cast(), guard);
        for above in (level + 1..number.height() + 2).rev() {
            let position = number.position(above);
            if node.is_gone(position) {
                return Err(Some(number.after(above)));
            }
            let child = (node.target(position)).or_else(|| grow(node, position, spares.as_mut()?));
            node = self.follow(child.ok_or(None)?, guard);
        }
        Ok(node)
    }

    #[inline]
    fn leaf_at<'g>(&'g self, number: Number, node: &'g Node, guard: &'g Guard) -> Leaf<'g, E> {
        node.witness.read();
        Leaf {
            number,
            guard,
            node,
            log: self,
        }
    }

    /// The cursor's leaf. If the cursor no longer holds, it first moves to the one that `seek` finds.
    #[inline]
    fn resume<'g>(
        &'g self,
        cursor: &mut Cursor,
        guard: &'g Guard,
        seek: impl FnOnce() -> Option<(Number, &'g Node)>,
    ) -> Option<Leaf<'g, E>> {
        let version = self.version();
        if cursor.leaf.is_none() || cursor.version != version {
            let (number, node) = seek()?;
            cursor.leaf = Some(Address(node.into()));
            (cursor.number, cursor.version) = (number, version);
        }
        let node = self.follow(cursor.leaf?.0.cast(), guard);
        Some(self.leaf_at(cursor.number, node, guard))
    }

    /// Adds an entry that searches want until `wanted_until`, and returns its number and leaf.
    #[inline]
    pub(super) fn append<'g>(
        &'g self,
        entry: E,
        wanted_until: Deadline,
        back: &mut Cursor,
        spares: &mut Spares,
        guard: &'g Guard,
    ) -> Leaf<'g, E> {
        let entry = Reused::new(entry, spares).into_raw().cast();
        loop {
            let first = Number(self.tail()).max(back.number);
            back.leaf = back.leaf.filter(|_| first == back.number);
            let seek = || {
                let found = self.descend(first, 0, Some(spares), guard);
                let pass = |next: Option<_>| self.advance_tail(next.expect("numbers remain"));
                Some((first, found.map_err(pass).ok()?))
            };
            let Some(Leaf { node, .. }) = self.resume(back, guard, seek) else {
                continue;
            };
            node.raise(wanted_until);
            let won = (first.position(0)..FAN)
                .find(|&position| node.target(position).is_none() && node.fill(position, entry));
            if won.is_none_or(|position| position == FAN - 1) {
                self.advance_tail(first.after(1));
            }
            if let Some(position) = won {
                back.number = first.sibling(position);
                return self.leaf_at(back.number, node, guard);
            }
        }
    }

    /// Leaves the numbers below `to` that are still free unused, so that the next append gets `to`. Returns
    /// `false` if it is too late for that.
    #[cfg(any(feature = "serde", test))]
    pub(super) fn skip_to(&mut self, to: Number, retired: &mut RetireList) -> bool {
        let guard = crate::reclaim::pin();
        let mut from = self.end(&guard);
        while from < to {
            let fits = |&level: &usize| {
                from.0.is_multiple_of(Number::span(level)) && from.after(level) <= to
            };
            let level = (1..=from.height()).take_while(fits).last().unwrap_or(0);
            if let Ok(node) = self.descend(from, level, Some(&mut retired.spares), &guard) {
                // The position is empty, so nothing of either type is retired from it.
                self.unlink::<Node>(node, from, level, retired);
            }
            from = from.after(level);
        }
        self.advance_tail(to);
        from == to
    }

    /// The leaf that has this number, unless all its entries are gone.
    #[inline]
    pub(super) fn leaf<'g>(&'g self, number: Number, guard: &'g Guard) -> Option<Leaf<'g, E>> {
        let node = self.descend(number, 0, None, guard).ok()?;
        Some(self.leaf_at(number, node, guard))
    }

    #[inline]
    pub(super) fn get<'g>(&'g self, number: Number, guard: &'g Guard) -> Option<LogEntry<'g, E>> {
        self.leaf(number, guard)?.get(number)
    }

    /// The first entry whose number is at least `from`.
    pub(super) fn next<'g>(
        &'g self,
        mut from: Number,
        guard: &'g Guard,
    ) -> Option<LogEntry<'g, E>> {
        loop {
            from = match self.descend(from, 0, None, guard) {
                Ok(node) if node.is_gone(from.position(0)) => from.after(0),
                Ok(node) => return self.leaf_at(from, node, guard).entry(from.position(0)),
                Err(next) => next?,
            };
        }
    }

    /// A number above that of every append that has returned, and below which none is yet to come.
    #[cfg(any(feature = "serde", test))]
    pub(super) fn end(&self, guard: &Guard) -> Number {
        let tail = Number(self.tail());
        let unused = |leaf: &Node| leaf.linked().find(|&at| leaf.target(at).is_none());
        match self.descend(tail, 0, None, guard) {
            Ok(leaf) => tail.sibling(unused(leaf).unwrap_or(FAN)),
            Err(next) => next.unwrap_or(tail),
        }
    }

    /// Shows `visit` the entries that may be wanted at `now`, oldest first, until it returns a result.
    /// An entry that it declines may be left out of every later search, until it is relisted.
    #[inline]
    pub(super) fn find<'g, R>(
        &'g self,
        now: Timestamp,
        front: &mut Cursor,
        guard: &'g Guard,
        mut visit: impl FnMut(LogEntry<'g, E>) -> Option<R>,
    ) -> Option<R> {
        loop {
            let leaf = self.resume(front, guard, || self.first_leaf(now, guard))?;
            let parent = leaf.node.parent()?;
            let passed = parent.passed();
            for position in leaf.node.linked() {
                if let Some(result) = visit(leaf.entry(position)?) {
                    return Some(result);
                }
            }
            parent.pass(leaf.number.position(1), passed);
            front.leaf = None;
        }
    }

    /// The first leaf that may have an entry that is wanted at `now`, and its first number.
    #[cold]
    fn first_leaf<'g>(&'g self, now: Timestamp, guard: &'g Guard) -> Option<(Number, &'g Node)> {
        let tail = self.tail();
        // Each round goes down by the first candidates, to a leaf or to a node that it then passes. A round
        // is repeated only if a relisting defeats that.
        loop {
            let mut parent: &Node = self.follow(self.top.0.cast(), guard);
            let mut passed = parent.passed();
            let mut position = parent.candidate(passed, TREES)?;
            // The level of the node at `position`, and the first number under it.
            let (mut level, mut start) = (position, 0);
            loop {
                let node: &Node = self.follow(parent.target(position)?, guard);
                if start + Number::span(level + 1) <= tail && has_lapsed(node, now) {
                    break;
                } else if level == 0 {
                    return Some((Number(start), node));
                }
                let passed_here = node.passed();
                let Some(first) = node.candidate(passed_here, FAN) else {
                    break;
                };
                (parent, passed, position) = (node, passed_here, first);
                (level, start) = (level - 1, start + first as u64 * Number::span(level));
            }
            parent.pass(position, passed);
        }
    }

    /// Unlinks a number's position in `node`, which is on `level`, and then each node that this empties.
    /// `X` is as for `follow`.
    #[inline(always)]
    fn unlink<X: Send + 'static>(
        &self,
        node: &Node,
        number: Number,
        level: usize,
        retired: &mut RetireList,
    ) {
        let position = number.position(level);
        let (target, was_last) = (node.target(position), node.set_gone(position));
        if level > 0 {
            self.raise_version();
        }
        if let Some(target) = target {
            // SAFETY: a target is a box, `set_gone` returns to one call for each, and no cursor holds it.
            let target = unsafe { Unlinked::<Reused<X>>::new(target.cast()) };
            retired.retire(target, Weight::plain(size_of::<X>()));
        }
        if was_last && let Some(parent) = node.parent() {
            self.unlink::<Node>(parent, number, level + 1, retired);
        }
    }
}

/// Gives an empty position a new node, unless another call does so first, and returns its node.
#[cold]
fn grow(parent: &Node, position: usize, spares: &mut Spares) -> Option<NonNull<()>> {
    let new = Reused::new(Node::new(Some(parent)), spares).into_raw();
    if !parent.fill(position, new.cast()) {
        // SAFETY: it was boxed above, and never shared.
        drop(unsafe { Box::from_raw(new.as_ptr()) });
    }
    parent.target(position)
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

impl<'g, E: Send + 'static> Leaf<'g, E> {
    /// The entry at a position that the caller has seen is not gone, if it has been filled.
    #[inline]
    fn entry(&self, position: usize) -> Option<LogEntry<'g, E>> {
        let entry = self.log.follow(self.node.target(position)?, self.guard);
        let number = self.number.sibling(position);
        let leaf = Leaf { number, ..*self };
        Some(LogEntry { entry, leaf })
    }

    /// The entry with one of its numbers.
    #[inline]
    pub(super) fn get(&self, number: Number) -> Option<LogEntry<'g, E>> {
        let position = number.position(0);
        (!self.node.is_gone(position)).then(|| self.entry(position))?
    }

    #[inline]
    pub(super) fn entries(&self) -> impl Iterator<Item = LogEntry<'g, E>> {
        (self.node.linked()).map_while(|position| self.entry(position))
    }

    /// Whether all that has been put in it is gone. Positions fill in order, so one look tells.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries().next().is_none()
    }

    #[inline]
    pub(super) fn cover(&self, kind: TimerKind) -> &'g Cover {
        &self.node.covers[kind as usize]
    }
}

impl<E: Send + 'static> LogEntry<'_, E> {
    /// Takes the entry out of the log, and leaves it to `retired`. It panics if that has been done.
    #[inline(always)]
    pub(super) fn remove(&self, retired: &mut RetireList) {
        (self.leaf.log).unlink::<E>(self.leaf.node, self.leaf.number, 0, retired);
    }

    /// Comes before a renewal. A search that skipped the entry by the old bounds did so at a time no
    /// later than the caller's next reading of the clock.
    pub(super) fn raise(&self, wanted_until: Deadline) {
        self.leaf.node.raise(wanted_until);
        // Pairs with the fence in `has_lapsed`.
        fence(Ordering::SeqCst);
    }

    /// Comes after a renewal, if a search may have declined or skipped the entry.
    pub(super) fn relist(&self) {
        let above = iter::successors(self.leaf.node.parent(), |node| node.parent());
        for (level, node) in (1..).zip(above) {
            node.relist(self.leaf.number.position(level));
        }
        self.leaf.log.raise_version();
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
