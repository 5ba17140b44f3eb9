//! Reading a set's members in order, as of one time.

use std::collections::{HashSet, VecDeque};
use std::ops::{Bound, ControlFlow, RangeBounds};
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::hint::Sequence;
use super::order::{List, find_member};
use super::walk::Walk;
use super::{Direction, Memberships, OrderedSet};
use crate::base::report::Cause;
use crate::base::time::{Span, Timestamp};
use crate::cores::keyed::Shareable;
use crate::cores::records::{RetainedKeys, VersionRef};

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

    /// It looks from the latest deadline back, and so meets few members that have expired.
    pub(crate) fn is_empty(&self) -> bool {
        let (order, mut is_empty) = (self.set.order(), true);
        self.set.table().pinned(|pinned| {
            for (list, age) in [
                (List::Regular, order.max_age),
                (List::Deadlines, Span::from(Duration::ZERO)),
            ] {
                let from_the_back = (Bound::Unbounded, Direction::Descending);
                order.scan(list, from_the_back, pinned.guard(), |hint| {
                    if !is_empty || age.after(hint.key.time).has_passed(self.now) {
                        return ControlFlow::Break(());
                    }
                    let member = find_member(pinned, hint);
                    is_empty = !member.map(|found| found.seen()).is_some_and(|seen| {
                        seen.value().joined < self.newcomers && !seen.deadline.has_passed(self.now)
                    });
                    ControlFlow::Continue(())
                });
            }
        });
        is_empty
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
    /// By the sequence numbers with which they joined.
    met: HashSet<Sequence, FixedState>,
    /// What was fetched at each end, outermost first.
    front: VecDeque<T>,
    back: VecDeque<T>,
}

impl<'v, M: Shareable, S, T> Members<'v, M, S, T> {
    pub(crate) fn new(reader: &'v Reader<M, S>, range: impl RangeBounds<Timestamp>) -> Self {
        Self {
            reader,
            walk: Walk::new(reader.set.order(), reader.newcomers, range).live_at(reader.now),
            met: HashSet::default(),
            front: VecDeque::new(),
            back: VecDeque::new(),
        }
    }

    fn advance(
        &mut self,
        direction: Direction,
        item: impl Fn(&VersionRef<'_, Memberships<M>>) -> T,
    ) -> Option<T> {
        let (set, now) = (&self.reader.set, self.reader.now);
        let (near, far) = match direction {
            Direction::Ascending => (&mut self.front, &mut self.back),
            Direction::Descending => (&mut self.back, &mut self.front),
        };
        while near.is_empty() && !self.walk.is_over() {
            set.table().pinned(|pinned| {
                self.walk.step(direction, pinned, |pinned, found| {
                    let seen = found.seen();
                    if seen.deadline.has_passed(now) {
                        // So that a write which read the clock earlier cannot bring it back.
                        pinned.end(&found, Cause::Expired, now);
                    } else if self.met.insert(seen.value().joined) {
                        near.push_back(item(&found));
                    }
                });
            });
            set.keep_bound();
        }
        near.pop_front().or_else(|| far.pop_back())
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
            (found.seen().timestamp(), retained.retain(found))
        })
    }
}

impl<M: Shareable, S, T: Clone> Clone for Members<'_, M, S, T> {
    fn clone(&self) -> Self {
        Self {
            reader: self.reader,
            walk: self.walk.clone(),
            met: self.met.clone(),
            front: self.front.clone(),
            back: self.back.clone(),
        }
    }
}
