//! A rollup's slots, one by one.

use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;

use crate::base::summary::Summary;
use crate::base::time::{Resolution, Timestamp};
use crate::engines::rollup::TimeSlots;

/// The start and the summary of each slot, oldest first, as they were when
/// [`Rollup::slots`](super::Rollup::slots) was called.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, Rollup, Timestamp, Totals};
///
/// let (at, minute) = (Timestamp::from_secs, Duration::from_secs(60));
/// let builder = Rollup::<u32, Totals<u32>>::builder(60 * minute, minute);
/// let bytes = builder.clock(ManualClock::new(at(200))).build()?;
/// for (second, sent) in [(10, 1), (190, 2), (50, 4)] {
///     bytes.insert_at(at(second), sent)?;
/// }
///
/// let plot: Vec<_> = bytes.slots(..).map(|(start, sent)| (start, sent.sum())).collect();
/// assert_eq!(plot, [(at(0), 5), (at(180), 2)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct RollupSlots<V, S> {
    slots: TimeSlots<S>,
    resolution: Resolution,
    _values: PhantomData<fn() -> V>,
}

impl<V, S> RollupSlots<V, S> {
    pub(super) fn new(slots: TimeSlots<S>, resolution: Resolution) -> Self {
        Self {
            slots,
            resolution,
            _values: PhantomData,
        }
    }
}

impl<V, S: Summary<V>> Iterator for RollupSlots<V, S> {
    type Item = (Timestamp, S);

    fn next(&mut self) -> Option<Self::Item> {
        let ((last, pieces), mut total) = (self.slots.advance()?, S::default());
        pieces
            .flat_map(|piece| piece.summaries())
            .for_each(|part| total.merge(part));
        Some((self.resolution.first(last), total))
    }
}

impl<V, S: Summary<V>> FusedIterator for RollupSlots<V, S> {}

impl<V, S> fmt::Debug for RollupSlots<V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RollupSlots").finish_non_exhaustive()
    }
}
