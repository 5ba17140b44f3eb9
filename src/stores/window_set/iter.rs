//! The iterator of a set's view.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::iter::FusedIterator;
use std::ops::RangeBounds;

use foldhash::fast::FixedState;

use super::WindowSetView;
use super::hint::Serial;
use super::order::Membership;
use super::walk::Walk;
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::cores::keyed::{Pick, Shareable};
use crate::cores::support::Direction;
use crate::stores::common::DefaultHashBuilder;

/// Members of a [`WindowSetView`], oldest first. It does not know its length, since it finds them
/// as it goes.
///
/// ```edition2021
/// use transom::WindowSet;
///
/// fn newest(players: &WindowSet<char>) -> Option<char> {
///     let view = players.read();
///     view.iter().next_back().map(|(_, player)| *player)
/// }
///
/// let players = WindowSet::<char>::builder().max_len(10).build()?;
/// players.insert('a');
/// players.insert('b');
/// let mut order = String::new();
/// for (_, player) in &players.read() {
///     order.push(*player);
/// }
/// assert_eq!((order.as_str(), newest(&players)), ("ab", Some('b')));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "an iterator does nothing until it is consumed"]
pub struct WindowSetIter<'a, M: Send + Sync + 'static, S = DefaultHashBuilder>(
    pub(super) Members<'a, M, S, (Timestamp, &'a M)>,
);

impl<'a, M: Send + Sync + 'static, S> WindowSetIter<'a, M, S> {
    #[inline]
    fn advance(&mut self, direction: Direction) -> Option<(Timestamp, &'a M)> {
        let loans = &self.0.view.loans;
        self.0
            .advance(direction, |pick| (pick.seen().timestamp, loans.lend(pick)))
    }
}

impl<'a, M: Send + Sync + 'static, S> Iterator for WindowSetIter<'a, M, S> {
    type Item = (Timestamp, &'a M);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.advance(Direction::Ascending)
    }

    #[inline]
    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl<M: Send + Sync + 'static, S> DoubleEndedIterator for WindowSetIter<'_, M, S> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.advance(Direction::Descending)
    }
}

impl<M: Send + Sync + 'static, S> FusedIterator for WindowSetIter<'_, M, S> {}

impl<M: Send + Sync + 'static, S> Clone for WindowSetIter<'_, M, S> {
    fn clone(&self) -> Self {
        Self(Members {
            view: self.0.view,
            walk: self.0.walk.clone(),
            met: self.0.met.clone(),
            front: self.0.front.clone(),
            back: self.0.back.clone(),
        })
    }
}

impl<M: Send + Sync + 'static, S> fmt::Debug for WindowSetIter<'_, M, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowSetIter").finish_non_exhaustive()
    }
}

/// A `T` for each live member that a walk meets for the first time.
pub(super) struct Members<'v, M: Shareable, S, T> {
    view: &'v WindowSetView<M, S>,
    walk: Walk<'v>,
    /// By the serials with which they joined.
    met: HashSet<Serial, FixedState>,
    /// What was fetched at each end, outermost first.
    front: VecDeque<T>,
    back: VecDeque<T>,
}

impl<'v, M: Shareable, S, T> Members<'v, M, S, T> {
    pub(super) fn new(view: &'v WindowSetView<M, S>, range: impl RangeBounds<Timestamp>) -> Self {
        Self {
            view,
            walk: Walk::new(view.set.order(), view.newcomers, range),
            met: HashSet::default(),
            front: VecDeque::new(),
            back: VecDeque::new(),
        }
    }

    fn advance(
        &mut self,
        direction: Direction,
        item: impl Fn(&Pick<'_, M, Membership>) -> T,
    ) -> Option<T> {
        let (set, now) = (&self.view.set, self.view.now());
        let (near, far) = match direction {
            Direction::Ascending => (&mut self.front, &mut self.back),
            Direction::Descending => (&mut self.back, &mut self.front),
        };
        while near.is_empty() && !self.walk.is_over() {
            set.table().pick(|picker| {
                self.walk.step(direction, picker, |picker, pick| {
                    let seen = pick.seen();
                    if seen.deadline.has_passed(now) {
                        // So that a write which read the clock earlier cannot bring it back.
                        picker.end(&pick, Cause::Expired, now);
                    } else if self.met.insert(seen.contents.joined) {
                        near.push_back(item(&pick));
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
