//! The members of a [`WindowSet`](super::WindowSet), in timestamp order.

use std::fmt;
use std::ops::RangeBounds;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use super::WindowSetIter;
use crate::base::time::{Span, Timestamp};
use crate::engines::window_set::{Members, Reader};
use crate::stores::common::{DefaultHashBuilder, closed};

/// The members of a set, oldest first, with the methods of a [`WindowView`](crate::WindowView).
///
/// Taking it copies nothing. Each method walks the part of the set that it needs when it is called,
/// so `len` and the counts take time in proportion to their answers.
///
/// It has the members that were live at [`now`](Self::now) and have not left since, each at its latest
/// timestamp. One that expires while the view is held leaves it when it is trimmed.
///
/// A walk of the whole set gives each of them once, from either end. A member that is moved during the
/// walk can come last, out of order. A walk of a small part of the set can miss one that is moved meanwhile.
///
/// A walk that is taken to its end makes a second pass, for members that moved, and its memory grows with those
/// that it has met. Where members have TTLs of their own that differ, it can meet and remove expired ones: at most
/// about as many as there are live members with such TTLs.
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
#[must_use]
pub struct WindowSetView<M: Send + Sync + 'static, S = DefaultHashBuilder>(pub(super) Reader<M, S>);

impl<M: Send + Sync + 'static, S> WindowSetView<M, S> {
    /// The store's time when the view was taken. Expiry is judged at it.
    pub fn now(&self) -> Timestamp {
        self.0.now
    }

    /// The number of live members, by walking them.
    pub fn len(&self) -> usize {
        self.count(..)
    }

    /// Whether there are no live members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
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
    pub fn iter(&self) -> WindowSetIter<'_, M, S> {
        self.range(..)
    }

    /// The members with timestamps in `range`, oldest first. One that runs backwards has none.
    pub fn range(&self, range: impl RangeBounds<Timestamp>) -> WindowSetIter<'_, M, S> {
        WindowSetIter(Members::new(&self.0, closed(range)))
    }

    /// The members that a `max_age` of `age` would keep, oldest first.
    pub fn within(&self, age: Duration) -> WindowSetIter<'_, M, S> {
        self.range(Span::from(age).oldest_live(self.0.now)..)
    }

    /// The number of members with timestamps in `range`, by walking them.
    pub fn count(&self, range: impl RangeBounds<Timestamp>) -> usize {
        Members::new(&self.0, closed(range)).count()
    }

    /// The number of members that a `max_age` of `age` would keep, by walking them.
    pub fn count_within(&self, age: Duration) -> usize {
        self.count(Span::from(age).oldest_live(self.0.now)..)
    }
}

impl<'a, M: Send + Sync + 'static, S> IntoIterator for &'a WindowSetView<M, S> {
    type Item = (Timestamp, &'a M);
    type IntoIter = WindowSetIter<'a, M, S>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<M: Send + Sync + 'static, S> fmt::Debug for WindowSetView<M, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowSetView")
            .field("now", &self.now())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

// A panic in the user's code never leaves the set half changed.
impl<M: RefUnwindSafe + Send + Sync + 'static, S> UnwindSafe for WindowSetView<M, S> {}
impl<M: RefUnwindSafe + Send + Sync + 'static, S> RefUnwindSafe for WindowSetView<M, S> {}
