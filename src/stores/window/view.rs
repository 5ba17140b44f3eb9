//! What a read returns.

use std::fmt;
use std::ops::Range;

use super::WindowIter;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::window::Moment;
use crate::series::key::Key;
use crate::stores::common::{Ranked, summary_methods, view_methods};

/// The live entries of a [`Window`](super::Window) at one moment, oldest first.
///
/// It never changes, and holding it stops no write and no trim. It keeps alive the memory of what
/// the window held at that moment, and no more.
///
/// ```
/// use transom::{Timestamp, Window};
///
/// let at = Timestamp::from_secs;
/// let window = Window::<char>::builder().max_len(3).build()?;
/// for (second, value) in [(4, 'd'), (1, 'a'), (3, 'c'), (2, 'b')] {
///     window.insert_at(at(second), value)?;
/// }
///
/// let view = window.read();
/// window.trim_to_len(0);
/// assert_eq!(view.oldest(), Some((at(2), &'b')));
/// assert_eq!(view.range(at(3)..).rev().map(|(_, value)| value).collect::<String>(), "dc");
/// assert_eq!(view.count(..=at(3)), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Values are lent for as long as the view lives:
///
/// ```
/// let window = transom::Window::<String>::builder().max_len(1).build().unwrap();
/// window.insert("kept".into());
/// let view = window.read();
/// let (_, value) = view.newest().unwrap();
/// assert_eq!(value, "kept");
/// drop(view);
/// ```
///
/// ```compile_fail,E0505
/// let window = transom::Window::<String>::builder().max_len(1).build().unwrap();
/// window.insert("kept".into());
/// let view = window.read();
/// let (_, value) = view.newest().unwrap();
/// drop(view);
/// assert_eq!(value, "kept");
/// ```
///
/// And so are iterators:
///
/// ```
/// let window = transom::Window::<String>::builder().max_len(1).build().unwrap();
/// let view = window.read();
/// let entries = view.iter();
/// assert_eq!(entries.count(), 0);
/// drop(view);
/// ```
///
/// ```compile_fail,E0505
/// let window = transom::Window::<String>::builder().max_len(1).build().unwrap();
/// let view = window.read();
/// let entries = view.iter();
/// drop(view);
/// assert_eq!(entries.count(), 0);
/// ```
#[must_use]
pub struct WindowView<V>(Moment<V>);

impl<V: Clone + Send + Sync + 'static> WindowView<V> {
    pub(super) fn new(moment: Moment<V>) -> Self {
        Self(moment)
    }

    view_methods!(V, WindowIter);
    summary_methods!(V);

    fn summarize_between<S: Summary<V>>(&self, from: Timestamp, to: Option<Timestamp>) -> S {
        self.0.summarize(from, to)
    }
}

impl<V: Clone + Send + Sync + 'static> Ranked for WindowView<V> {
    type Iter<'a> = WindowIter<'a, V>;

    fn judged_at(&self) -> Timestamp {
        self.0.now
    }

    fn total(&self) -> usize {
        self.0.live()
    }

    fn rank(&self, timestamp: Timestamp) -> usize {
        self.0
            .read_set
            .rank(Key::before(timestamp))
            .saturating_sub(self.0.dead)
    }

    fn entries(&self, ranks: Range<usize>) -> WindowIter<'_, V> {
        let Moment { read_set, dead, .. } = &self.0;
        WindowIter::new(read_set, dead + ranks.start..dead + ranks.end)
    }
}

impl<'a, V: Clone + Send + Sync + 'static> IntoIterator for &'a WindowView<V> {
    type Item = (Timestamp, &'a V);
    type IntoIter = WindowIter<'a, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<V> fmt::Debug for WindowView<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowView")
            .field("now", &self.0.now)
            .field("len", &self.0.live())
            .finish_non_exhaustive()
    }
}

// It never changes, so a panic cannot leave it half changed.
impl<V: std::panic::RefUnwindSafe> std::panic::UnwindSafe for WindowView<V> {}
impl<V: std::panic::RefUnwindSafe> std::panic::RefUnwindSafe for WindowView<V> {}
