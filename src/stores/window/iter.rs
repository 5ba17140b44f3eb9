//! The iterator of a window's view.

use std::fmt;
use std::iter::FusedIterator;

use crate::base::time::Timestamp;
use crate::engines::window::Entries;

/// Entries of a [`WindowView`](crate::WindowView), oldest first.
///
/// ```edition2021
/// use transom::{Window, WindowIter};
///
/// fn newest(window: &Window<u32>) -> Option<u32> {
///     let view = window.read();
///     view.iter().next_back().map(|(_, value)| *value)
/// }
///
/// let window = Window::<u32>::builder().max_len(2).build()?;
/// (1..=3).for_each(|value| window.insert(value));
/// let view = window.read();
/// let entries: WindowIter<'_, u32> = view.iter();
/// assert_eq!((entries.len(), newest(&window)), (2, Some(3)));
/// for (timestamp, _) in &view {
///     assert!(timestamp <= view.now());
/// }
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "an iterator does nothing until it is consumed"]
pub struct WindowIter<'a, V>(pub(super) Entries<'a, V>);

impl<'a, V: Clone + Send + Sync + 'static> Iterator for WindowIter<'a, V> {
    type Item = (Timestamp, &'a V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }

    #[inline]
    fn count(self) -> usize {
        self.0.count()
    }

    #[inline]
    fn last(self) -> Option<Self::Item> {
        self.0.last()
    }

    #[inline]
    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        self.0.nth(n)
    }

    #[inline]
    fn fold<B, F: FnMut(B, Self::Item) -> B>(self, start: B, step: F) -> B {
        self.0.fold(start, step)
    }
}

impl<V: Clone + Send + Sync + 'static> DoubleEndedIterator for WindowIter<'_, V> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.0.next_back()
    }

    #[inline]
    fn nth_back(&mut self, n: usize) -> Option<Self::Item> {
        self.0.nth_back(n)
    }

    #[inline]
    fn rfold<B, F: FnMut(B, Self::Item) -> B>(self, start: B, step: F) -> B {
        self.0.rfold(start, step)
    }
}

impl<V: Clone + Send + Sync + 'static> ExactSizeIterator for WindowIter<'_, V> {}

impl<V: Clone + Send + Sync + 'static> FusedIterator for WindowIter<'_, V> {}

impl<V> Clone for WindowIter<'_, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> fmt::Debug for WindowIter<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowIter").finish_non_exhaustive()
    }
}
