//! Quantiles and ranks, from the counts in [`bins`](super::bins).

use std::fmt;

use super::bins::{Bin, Bins};
use super::{Number, Totals};
use crate::base::summary::Summary;
use crate::base::time::Timestamp;

/// The quantiles and ranks of some numbers, each within 1%, and their [`Totals`]. NaN is left out of all of them.
///
/// It has no range to set. It takes 260 bytes for each power of two that has a number.
///
/// ```
/// use std::time::Duration;
/// use transom::{Histogram, Window};
///
/// let minute = Duration::from_secs(60);
/// let latencies = Window::<u64>::builder().max_age(5 * minute).build()?;
/// (1..=1_000).for_each(|micros| latencies.insert(micros));
///
/// let p99 = latencies.read().summarize_within::<Histogram<u64>>(minute).quantile(0.99);
/// assert!(p99.is_some_and(|micros| micros.abs_diff(990) <= 9));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Default, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(bound(
        serialize = "T: serde::Serialize, T::Sum: serde::Serialize",
        deserialize = "T: serde::Deserialize<'de>, T::Sum: serde::Deserialize<'de>"
    ))
)]
// Snapshots hold these fields, in this order.
pub struct Histogram<T: Number> {
    totals: Totals<T>,
    bins: Bins,
}

impl<T: Number> Histogram<T> {
    /// The number that a fraction `q` of them are no greater than, by nearest rank and within 1%.
    ///
    /// The first rank and the last are exact, and a `q` beyond 0 or 1 gives those. It is `None` if there
    /// are no numbers, or if `q` is NaN.
    pub fn quantile(&self, q: f64) -> Option<T> {
        let (min, max) = self.min().zip(self.max()).filter(|_| !q.is_nan())?;
        // A `q` such as 0.07 is a little over what it stands for, which must not raise the rank.
        let rank = (q * self.count() as f64 * (1.0 - 4.0 * f64::EPSILON)).ceil() as u64;
        if rank <= 1 || rank >= self.count() {
            return Some(if rank <= 1 { min } else { max });
        }
        let mut seen = 0;
        let (bin, _) = self.bins.iter().find(|&(_, count)| {
            seen = count.saturating_add(seen);
            seen >= rank
        })?;
        Some(self.estimate(bin))
    }

    /// How many of the numbers are no greater than `x`. It is exact, but for numbers within 1% of `x`.
    ///
    /// It never falls as `x` rises. It is exact if `x` is below all the numbers, is at least the greatest,
    /// or is a bound from [`bins`](Self::bins). It is 0 if `x` is NaN.
    ///
    /// ```
    /// use transom::{Histogram, Window};
    ///
    /// let millis = Window::<u32>::builder().max_len(100).build()?;
    /// [20, 45, 280, 900].into_iter().for_each(|latency| millis.insert(latency));
    ///
    /// let histogram: Histogram<u32> = millis.read().summarize(..);
    /// assert_eq!(histogram.count_at_most(300), 3);
    /// assert!(histogram.bins().eq([(20, 1), (45, 1), (283, 1), (903, 1)]));
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    pub fn count_at_most(&self, x: T) -> u64 {
        let bins = self.bins.iter();
        bins.take_while(|&(bin, _)| self.estimate(bin) <= x)
            .fold(0, |seen, (_, count)| seen.saturating_add(count))
    }

    /// Each bin that has a number, in rising order, as a bound and a count.
    ///
    /// A bin's numbers are at most its bound, and those of later bins exceed it. Bounds depend only on `T`,
    /// so a bin has the same one in every histogram.
    pub fn bins(&self) -> impl Iterator<Item = (T, u64)> {
        let bins = self.bins.iter();
        bins.map(|(bin, count)| (T::greatest_within(bin.greatest()), count))
    }

    /// The number that stands for all those in a bin.
    fn estimate(&self, bin: Bin) -> T {
        match (T::from_f64(bin.middle()), self.min(), self.max()) {
            (middle, Some(min), _) if middle < min => min,
            (middle, _, Some(max)) if middle > max => max,
            (middle, ..) => middle,
        }
    }

    /// As for [`Totals::count`].
    pub fn count(&self) -> u64 {
        self.totals.count()
    }

    /// As for [`Totals::sum`].
    pub fn sum(&self) -> T::Sum {
        self.totals.sum()
    }

    /// As for [`Totals::min`].
    pub fn min(&self) -> Option<T> {
        self.totals.min()
    }

    /// As for [`Totals::max`].
    pub fn max(&self) -> Option<T> {
        self.totals.max()
    }

    /// As for [`Totals::mean`].
    pub fn mean(&self) -> Option<T::Mean> {
        self.totals.mean()
    }
}

impl<T: Number> Summary<T> for Histogram<T> {
    #[inline]
    fn add(&mut self, timestamp: Timestamp, value: &T) {
        let number = value.to_f64();
        if !number.is_nan() {
            self.bins.add(Bin::of(number), 1);
            self.totals.add(timestamp, value);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.totals.merge(&other.totals);
        self.bins.merge(&other.bins, self.totals.count());
    }

    fn heap_bytes(&self) -> usize {
        self.bins.heap_bytes()
    }
}

impl<T: Number> fmt::Debug for Histogram<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Histogram")
            .field("totals", &self.totals)
            .finish_non_exhaustive()
    }
}
