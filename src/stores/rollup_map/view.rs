//! What one key of a [`RollupMap`](super::RollupMap) held at one moment.

use std::fmt;
use std::ops::{RangeBounds, RangeInclusive};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::base::report::stripe_number;
use crate::base::summary::Summary;
use crate::base::sync::cores;
use crate::base::time::{Span, Timestamp};
use crate::engines::rollup_map::{Garbage, SharedContents, Tier, Tiers};
use crate::reclaim::OnceBox;
use crate::stores::common::{Engine, closed};

/// What a view needs of its map, which it does not keep alive.
pub(super) struct Backlink<V, S> {
    pub(super) tiers: Tiers,
    pub(super) map: Weak<dyn Engine>,
    /// Set under `Delivery::OnSweep`, where only a sweep may run the destructors of values.
    pub(super) drop_queue: Option<Weak<Garbage<V, S>>>,
}

/// Copies of a map's backlink, each made when a thread first wants it. With just one, every read on every core
/// would write its reference count.
pub(super) struct Backlinks<V, S>(Box<[Stripe<V, S>]>);

type Stripe<V, S> = OnceBox<Arc<Backlink<V, S>>>;

impl<V, S> Backlinks<V, S> {
    pub(super) fn new() -> Self {
        let stripes = 0..cores().next_power_of_two();
        Self(stripes.map(|_| OnceBox::new()).collect())
    }

    pub(super) fn get(&self, make: impl FnOnce() -> Backlink<V, S>) -> Arc<Backlink<V, S>> {
        let stripe = &self.0[stripe_number() & (self.0.len() - 1)];
        Arc::clone(stripe.get_or_init(|| Arc::new(make())))
    }
}

/// One key's tiers as of one call. Each tier answers as a [`Rollup`](crate::Rollup) with its settings would.
///
/// It copies nothing, never changes, and keeps alive only its own key's memory.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, RollupMap, Timestamp, Totals};
///
/// let (at, minute, hour) = (Timestamp::from_secs, Duration::from_secs(60), Duration::from_secs(3_600));
/// let builder = RollupMap::<u32, u32, Totals<u32>>::builder(hour, minute).and(24 * hour, hour);
/// let bytes = builder.clock(ManualClock::new(at(7_300))).build()?;
/// for (second, sent) in [(10, 1), (7_210, 2), (7_290, 4)] {
///     bytes.insert_at(&7, at(second), sent)?;
/// }
///
/// let view = bytes.read(&7);
/// let plot = |from| view.slots(at(from)..).map(|(start, sent)| (start, sent.sum())).collect::<Vec<_>>();
/// assert_eq!(plot(7_200), [(at(7_200), 2), (at(7_260), 4)]);
/// assert_eq!(plot(0), [(at(0), 1), (at(7_200), 6)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct RollupMapView<V, S> {
    /// `None` if the key had no live slot.
    pub(super) contents: Option<SharedContents<V, S>>,
    pub(super) now: Timestamp,
    pub(super) backlink: Arc<Backlink<V, S>>,
}

impl<V, S: Summary<V>> RollupMapView<V, S> {
    /// The store's time when the view was taken. Every answer is as of then.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Whether the key had no live slot.
    pub fn is_empty(&self) -> bool {
        self.contents.is_none()
    }

    /// The summary of the slots that a `max_age` of `age` would keep. It asks the first tier whose `max_age` is at
    /// least `age`, or else the last. So it has every live insert, and reaches up to one of that tier's slots
    /// further back than `age`.
    ///
    /// # Panics
    ///
    /// If the summary's `merge` does. That spoils no later answer.
    pub fn summarize_within(&self, age: Duration) -> S {
        let age = Span::from(age);
        let tier = self.backlink.tiers.choose(|tier| tier.max_age >= age);
        let from = age.min(tier.max_age).oldest_live(self.now);
        self.summarize_tier(tier, from..=Timestamp::MAX)
    }

    /// The summary of the live slots whose last nanosecond is in `range`, so one in which the range ends is left
    /// out. It asks the first tier that still has the slot in which the range starts, or else the last.
    ///
    /// # Panics
    ///
    /// As for [`summarize_within`](Self::summarize_within).
    pub fn summarize(&self, range: impl RangeBounds<Timestamp>) -> S {
        let (tier, range) = self.locate(range);
        self.summarize_tier(tier, range)
    }

    /// The slots that [`summarize`](Self::summarize) would cover, oldest first, each with its start.
    /// Those that had no insert are left out.
    pub fn slots<R: RangeBounds<Timestamp>>(
        &self,
        range: R,
    ) -> impl DoubleEndedIterator<Item = (Timestamp, S)> + ExactSizeIterator + use<V, S, R> {
        let ((tier, range), mut slots) = (self.locate(range), Vec::new());
        if let Some(contents) = &self.contents {
            let whole = (contents.get()).slots(tier, range.clone(), &|| self.count_panic());
            slots.extend(whole.range(range).cloned());
        }
        (slots.into_iter()).map(move |slot| (tier.resolution.first(slot.last), slot.merged()))
    }

    /// The tier that answers for `range`, and the part of the range that is live in it.
    fn locate(&self, range: impl RangeBounds<Timestamp>) -> (Tier, RangeInclusive<Timestamp>) {
        let (from, to) = closed(range).into_inner();
        let tier = (self.backlink.tiers).choose(|tier| tier.reaches(from, self.now));
        (tier, from.max(tier.max_age.oldest_live(self.now))..=to)
    }

    fn summarize_tier(&self, tier: Tier, range: RangeInclusive<Timestamp>) -> S {
        match &self.contents {
            Some(contents) => (contents.get()).summarize(tier, range, &|| self.count_panic()),
            None => S::default(),
        }
    }

    fn count_panic(&self) {
        if let Some(map) = self.backlink.map.upgrade() {
            map.context().count_panic();
        }
    }
}

impl<V, S> Drop for RollupMapView<V, S> {
    fn drop(&mut self) {
        if let Some(last) = self.contents.take().and_then(SharedContents::release)
            && let Some(queue) = self.backlink.drop_queue.as_ref().and_then(Weak::upgrade)
        {
            queue.push(last);
        }
    }
}

impl<V, S> fmt::Debug for RollupMapView<V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RollupMapView")
            .field("now", &self.now)
            .finish_non_exhaustive()
    }
}

// It never changes, so a panic cannot leave it half changed.
impl<V, S> UnwindSafe for RollupMapView<V, S> {}
impl<V, S> RefUnwindSafe for RollupMapView<V, S> {}
