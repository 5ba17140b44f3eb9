//! The iterator of a set's view.

use std::fmt;
use std::iter::FusedIterator;

use crate::base::time::Timestamp;
use crate::engines::window_set::{Direction, Members};
use crate::stores::common::DefaultHashBuilder;

/// Members of a [`WindowSetView`](crate::WindowSetView), oldest first. It does not know its length, since it finds them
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

impl<'a, M: Send + Sync + 'static, S> Iterator for WindowSetIter<'a, M, S> {
    type Item = (Timestamp, &'a M);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next_member(Direction::Ascending)
    }

    #[inline]
    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

impl<M: Send + Sync + 'static, S> DoubleEndedIterator for WindowSetIter<'_, M, S> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0.next_member(Direction::Descending)
    }
}

impl<M: Send + Sync + 'static, S> FusedIterator for WindowSetIter<'_, M, S> {}

impl<M: Send + Sync + 'static, S> Clone for WindowSetIter<'_, M, S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Send + Sync + 'static, S> fmt::Debug for WindowSetIter<'_, M, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowSetIter").finish_non_exhaustive()
    }
}
