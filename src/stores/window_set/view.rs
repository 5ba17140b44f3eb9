//! The members of a [`WindowSet`](super::WindowSet), in timestamp order.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::iter::FusedIterator;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::engine::Shared;
use super::hint::Serial;
use super::order::Membership;
use super::walk::Walk;
use crate::base::report::Cause;
use crate::base::time::{Span, Timestamp};
use crate::cores::keyed::{Loans, Pick, Shareable};
use crate::cores::support::Direction;
use crate::stores::common::DefaultHashBuilder;

/// The members of a set, oldest first, with the methods of a [`WindowView`](crate::WindowView).
///
/// Taking it copies nothing. Each method walks the part of the set that it needs when it is called,
/// so `len` and the counts take time in proportion to their answers.
///
/// It has the members that were live at [`now`](Self::now) and have not left since, each at its latest
/// timestamp. A walk shows no member twice, but may miss one that is moved meanwhile.
///
/// It holds up no other call. Like a handle it keeps the set alive, and also the members that it has lent.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, WindowSet};
///
/// let clock = ManualClock::default();
/// let players = WindowSet::<&str>::builder().max_len(100).clock(clock.clone()).build()?;
/// for name in ["ada", "bo", "cy", "ada"] {
///     clock.advance(Duration::from_secs(20));
///     players.insert(name);
/// }
///
/// let view = players.read();
/// assert_eq!((view.len(), view.count_within(Duration::from_secs(30))), (3, 2));
/// let latest: Vec<_> = view.iter().rev().take(2).map(|(_, name)| *name).collect();
/// assert_eq!(latest, ["ada", "cy"]);
/// # Ok::<(), transom::ConfigError>(())
/// ```
///
/// What it lends cannot outlive it:
///
/// ```compile_fail,E0505
/// # let players = transom::WindowSet::<&str>::builder().max_len(100).build()?;
/// let view = players.read();
/// let newest = view.newest();
/// drop(view);
/// assert_eq!(newest.map(|(_, name)| *name), Some("ada"));
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct WindowSetView<M: Send + Sync + 'static, S = DefaultHashBuilder> {
    set: Arc<Shared<M, S>>,
    newcomers: Serial,
    now: Timestamp,
    loans: Loans<M, Membership>,
}

impl<M: Send + Sync + 'static, S> WindowSetView<M, S> {
    pub(super) fn new(set: &Arc<Shared<M, S>>) -> Self {
        set.keep_bound();
        // Read before the clock. If a write took an expired member for absent, and its serial is
        // lower, the member has expired for this view too, and cannot be shown in both lives.
        let newcomers = set.order().next_serial();
        Self {
            now: set.table().context().now(),
            newcomers,
            set: Arc::clone(set),
            loans: Loans::new(),
        }
    }

    /// The store's time when the view was taken. Expiry is judged at it.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The number of live members, by walking them.
    pub fn len(&self) -> usize {
        self.count(..)
    }

    /// Whether there are no live members.
    pub fn is_empty(&self) -> bool {
        self.members(.., |_| ()).next().is_none()
    }

    /// The member with the earliest timestamp.
    pub fn oldest(&self) -> Option<(Timestamp, &M)> {
        self.iter().next()
    }

    /// The member with the latest timestamp.
    pub fn newest(&self) -> Option<(Timestamp, &M)> {
        self.iter().next_back()
    }

    /// Every member, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Timestamp, &M)> + FusedIterator + Clone {
        self.range(..)
    }

    /// The members with timestamps in `range`, oldest first. One that runs backwards has none.
    pub fn range(
        &self,
        range: impl RangeBounds<Timestamp>,
    ) -> impl DoubleEndedIterator<Item = (Timestamp, &M)> + FusedIterator + Clone {
        self.members(range, |pick| (pick.seen().timestamp, self.loans.lend(pick)))
    }

    /// The members that a `max_age` of `age` would keep, oldest first.
    pub fn within(
        &self,
        age: Duration,
    ) -> impl DoubleEndedIterator<Item = (Timestamp, &M)> + FusedIterator + Clone {
        self.range(Span::from(age).oldest_live(self.now)..)
    }

    /// The number of members with timestamps in `range`, by walking them.
    pub fn count(&self, range: impl RangeBounds<Timestamp>) -> usize {
        self.members(range, |_| ()).count()
    }

    /// The number of members that a `max_age` of `age` would keep, by walking them.
    pub fn count_within(&self, age: Duration) -> usize {
        self.count(Span::from(age).oldest_live(self.now)..)
    }

    fn members<T, F: Fn(&Pick<'_, M, Membership>) -> T>(
        &self,
        range: impl RangeBounds<Timestamp>,
        item: F,
    ) -> Members<'_, M, S, T, F> {
        Members {
            view: self,
            walk: Walk::new(self.set.order(), self.newcomers, range),
            item,
            met: HashSet::default(),
            front: VecDeque::new(),
            back: VecDeque::new(),
        }
    }
}

impl<M: Send + Sync + 'static, S> Drop for WindowSetView<M, S> {
    fn drop(&mut self) {
        self.set.table().take_back(&mut self.loans);
    }
}

impl<M: fmt::Debug + Send + Sync + 'static, S> fmt::Debug for WindowSetView<M, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// The `item` of each live member that a walk meets for the first time.
struct Members<'v, M: Shareable, S, T, F> {
    view: &'v WindowSetView<M, S>,
    walk: Walk<'v>,
    item: F,
    /// By the serials with which they joined.
    met: HashSet<Serial, FixedState>,
    /// What was fetched at each end, outermost first.
    front: VecDeque<T>,
    back: VecDeque<T>,
}

impl<M: Shareable, S, T, F: Fn(&Pick<'_, M, Membership>) -> T> Members<'_, M, S, T, F> {
    fn advance(&mut self, direction: Direction) -> Option<T> {
        let WindowSetView { set, now, .. } = self.view;
        let (near, far) = match direction {
            Direction::Ascending => (&mut self.front, &mut self.back),
            Direction::Descending => (&mut self.back, &mut self.front),
        };
        while near.is_empty() && !self.walk.is_over() {
            set.table().pick(|picker| {
                self.walk.step(direction, picker, |picker, pick| {
                    let seen = pick.seen();
                    if seen.deadline.has_passed(*now) {
                        // So that a write which read the clock earlier cannot bring it back.
                        picker.end(&pick, Cause::Expired, *now);
                    } else if self.met.insert(seen.contents.joined) {
                        near.push_back((self.item)(&pick));
                    }
                });
            });
            set.keep_bound();
        }
        near.pop_front().or_else(|| far.pop_back())
    }
}

impl<M: Shareable, S, T, F: Fn(&Pick<'_, M, Membership>) -> T> Iterator
    for Members<'_, M, S, T, F>
{
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.advance(Direction::Ascending)
    }
}

impl<M: Shareable, S, T, F: Fn(&Pick<'_, M, Membership>) -> T> DoubleEndedIterator
    for Members<'_, M, S, T, F>
{
    fn next_back(&mut self) -> Option<T> {
        self.advance(Direction::Descending)
    }
}

impl<M: Shareable, S, T, F: Fn(&Pick<'_, M, Membership>) -> T> FusedIterator
    for Members<'_, M, S, T, F>
{
}

impl<M: Shareable, S, T: Clone, F: Clone> Clone for Members<'_, M, S, T, F> {
    fn clone(&self) -> Self {
        Self {
            view: self.view,
            walk: self.walk.clone(),
            item: self.item.clone(),
            met: self.met.clone(),
            front: self.front.clone(),
            back: self.back.clone(),
        }
    }
}
