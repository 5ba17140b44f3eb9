//! Reading a set's members in order, as of one time.
//!
//! A [`Walk`] can miss a member that moves behind it, so a reader catches up when the walk has ended:
//!
//! * **A scan of the table** finds every member, wherever it has moved. It costs the table's whole size, so
//!   it is for a walk that met a good part of the table, or a walk of the whole set that has raced a write.
//! * **A second walk** does otherwise. It ascends, and so follows members that move to the present. It also
//!   finds one that was moved by a write already under way when the view was taken: a member can move only
//!   once before some write takes a new sequence number, so it stays put for one of the two walks.

use std::collections::{HashSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::OrderedSet;
use super::entry::{Direction, Sequence};
use super::order::{Memberships, key_of};
use super::walk::Walk;
use crate::base::number_hasher::NumberHashBuilder;
use crate::base::sync::sized;
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::keyed::records::{RetainedKeys, Seen};
use crate::keyed::trie::KeyHash;

/// A scan reads records where they lie, and a walk searches for each. So a table is scanned if it has
/// no more than this many records for each member that the walk met. Always to scan would make a walk of a
/// few members cost the whole table, and never to scan would let a walk of most of them miss one that moves.
const SCAN_RATIO: usize = sized(4, 0);

type Range = RangeInclusive<Timestamp>;

/// What a view holds: the set, the time at which it judges expiry, and the keys that it has lent.
pub(crate) struct Reader<M: Shareable, S> {
    set: Arc<OrderedSet<M, S>>,
    /// Members that joined with this sequence number or a later one came after the view, and are left out.
    newcomers: Sequence,
    pub(crate) now: Timestamp,
    retained: RetainedKeys<M>,
}

impl<M: Shareable, S> Reader<M, S> {
    pub(crate) fn new(set: &Arc<OrderedSet<M, S>>) -> Self {
        set.keep_bound();
        // Read before the clock. If a write took an expired member for absent, and its sequence number
        // is lower, the member has expired for this view too, and cannot be shown in both lives.
        let newcomers = set.order().sequences.cutoff();
        Self {
            now: set.table().context().now(),
            newcomers,
            set: Arc::clone(set),
            retained: RetainedKeys::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        let mut members = Members::new(self, Timestamp::MIN..=Timestamp::MAX);
        members.advance(Direction::Descending, |_| ()).is_none()
    }

    fn shows(&self, seen: &Seen<'_, Memberships<M>>) -> bool {
        seen.value().joined < self.newcomers && !seen.deadline.has_passed(self.now)
    }

    fn has_raced_a_write(&self) -> bool {
        self.set.order().sequences.any_taken_since(self.newcomers)
    }

    fn walk(&self, range: &Range) -> Walk<'_> {
        Walk::new(self.set.order(), self.newcomers, range, Some(self.now))
    }

    /// Takes one step of `walk`, and shows `each` the live members that it meets.
    fn step(
        &self,
        walk: &mut Walk<'_>,
        direction: Direction,
        mut each: impl FnMut(&Seen<'_, Memberships<M>>),
    ) {
        let table = self.set.table();
        table.pinned(|pinned| walk.step(direction, pinned, |_, found| each(&found)));
        self.set.keep_bound_afterwards();
    }

    /// Shows `each` every live member, in no order. It is pinned for one leaf at a time.
    fn scan_table(&self, mut each: impl FnMut(&Seen<'_, Memberships<M>>)) {
        let mut next = Some(KeyHash::FIRST);
        while let Some(from) = next {
            next = self.set.table().pinned(|pinned| {
                let (versions, after) = pinned.scan(from);
                let shown = versions.iter().filter(|found| self.shows(found));
                shown.for_each(&mut each);
                after
            });
        }
    }
}

impl<M: Shareable, S> Drop for Reader<M, S> {
    fn drop(&mut self) {
        self.set.table().release(&mut self.retained);
    }
}

/// A `T` for each live member that a walk meets for the first time.
pub(crate) struct Members<'v, M: Shareable, S, T> {
    reader: &'v Reader<M, S>,
    walk: Walk<'v>,
    /// The walk's range, until the members that it missed have been looked for.
    to_catch_up: Option<Range>,
    /// By the sequence numbers with which they joined.
    met: HashSet<Sequence, NumberHashBuilder>,
    /// What was fetched at each end, outermost first.
    front: VecDeque<T>,
    back: VecDeque<T>,
}

impl<'v, M: Shareable, S, T> Members<'v, M, S, T> {
    pub(crate) fn new(reader: &'v Reader<M, S>, range: Range) -> Self {
        Self {
            reader,
            walk: reader.walk(&range),
            to_catch_up: Some(range),
            met: HashSet::default(),
            front: VecDeque::new(),
            back: VecDeque::new(),
        }
    }

    fn advance(
        &mut self,
        direction: Direction,
        item: impl Fn(&Seen<'_, Memberships<M>>) -> T,
    ) -> Option<T> {
        loop {
            let (near, far) = match direction {
                Direction::Ascending => (&mut self.front, &mut self.back),
                Direction::Descending => (&mut self.back, &mut self.front),
            };
            while near.is_empty() && !self.walk.is_over() {
                self.reader.step(&mut self.walk, direction, |found| {
                    if self.met.insert(found.value().joined) {
                        near.push_back(item(found));
                    }
                });
            }
            if let Some(next) = near.pop_front().or_else(|| far.pop_back()) {
                return Some(next);
            }
            let range = self.to_catch_up.take()?;
            self.catch_up(range, &item);
        }
    }

    /// Fetches the members in `range` that the walk has missed.
    fn catch_up(&mut self, range: Range, item: impl Fn(&Seen<'_, Memberships<M>>) -> T) {
        let reader = self.reader;
        let is_scan_cheap = reader.set.table().len() <= SCAN_RATIO * self.met.len();
        let mut missed = Vec::new();
        let mut fetch = |found: &Seen<'_, Memberships<M>>| {
            if range.contains(&found.timestamp()) && self.met.insert(found.value().joined) {
                missed.push((key_of(found), item(found)));
            }
        };
        let mut second = reader.walk(&range);
        while !is_scan_cheap && !second.is_over() {
            reader.step(&mut second, Direction::Ascending, &mut fetch);
        }
        let is_whole = range == (Timestamp::MIN..=Timestamp::MAX);
        if is_scan_cheap || is_whole && reader.has_raced_a_write() {
            reader.scan_table(fetch);
        }
        missed.sort_unstable_by_key(|(key, _)| *key);
        self.front.extend(missed.into_iter().map(|(_, item)| item));
    }
}

/// For counting, which lends nothing.
impl<M: Shareable, S> Iterator for Members<'_, M, S, ()> {
    type Item = ();

    fn next(&mut self) -> Option<()> {
        self.advance(Direction::Ascending, |_| ())
    }
}

impl<'v, M: Shareable, S> Members<'v, M, S, (Timestamp, &'v M)> {
    #[inline]
    pub(crate) fn next_member(&mut self, direction: Direction) -> Option<(Timestamp, &'v M)> {
        let retained = &self.reader.retained;
        self.advance(direction, |found| {
            (found.timestamp(), retained.retain(found))
        })
    }
}

impl<M: Shareable, S, T: Clone> Clone for Members<'_, M, S, T> {
    fn clone(&self) -> Self {
        Self {
            reader: self.reader,
            walk: self.walk.clone(),
            to_catch_up: self.to_catch_up.clone(),
            met: self.met.clone(),
            front: self.front.clone(),
            back: self.back.clone(),
        }
    }
}
