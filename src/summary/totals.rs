//! Count, sum, least, greatest and mean.

use super::Number;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;

/// The count, sum, least, greatest and mean of some numbers. NaN is left out of all of them.
///
/// Infinities of both signs make the sum NaN. A sum of `Duration`s saturates, and the mean is then too small.
///
/// ```
/// use std::time::Duration;
/// use transom::{Totals, WindowMap};
///
/// let hour = Duration::from_secs(3_600);
/// let payments = WindowMap::<String, u64>::builder().max_age(24 * hour).build()?;
/// payments.insert("card-1", 40);
/// payments.insert("card-1", 75);
///
/// let spent: Totals<u64> = payments.read("card-1").summarize_within(hour);
/// assert_eq!((spent.count(), spent.sum(), spent.max()), (2, 115, Some(75)));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
// Snapshots hold these fields, in this order.
pub struct Totals<T: Number> {
    count: u64,
    sum: T::Sum,
    min: T,
    max: T,
}

impl<T: Number> Totals<T> {
    /// How many numbers there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their sum, or zero if there are none. That of integers is exact, and does not overflow.
    pub fn sum(&self) -> T::Sum {
        self.sum
    }

    /// The least, unless there are none.
    pub fn min(&self) -> Option<T> {
        (self.count > 0).then_some(self.min)
    }

    /// The greatest, unless there are none.
    pub fn max(&self) -> Option<T> {
        (self.count > 0).then_some(self.max)
    }

    /// The sum divided by the count, unless there are none.
    pub fn mean(&self) -> Option<T::Mean> {
        (self.count > 0).then(|| T::mean(self.sum, self.count))
    }
}

impl<T: Number> Default for Totals<T> {
    fn default() -> Self {
        Self {
            count: 0,
            sum: T::Sum::default(),
            min: T::GREATEST,
            max: T::LEAST,
        }
    }
}

impl<T: Number> Summary<T> for Totals<T> {
    #[inline]
    fn add(&mut self, _: Timestamp, &value: &T) {
        // Only NaN has no order.
        if value.partial_cmp(&value).is_some() {
            let (sum, min, max) = (value.to_sum(), value, value);
            self.merge(&Self {
                count: 1,
                sum,
                min,
                max,
            });
        }
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        // Only the counts of a damaged snapshot wrap.
        self.count = self.count.wrapping_add(other.count);
        self.sum = T::add(self.sum, other.sum);
        self.min = if other.min < self.min {
            other.min
        } else {
            self.min
        };
        self.max = if other.max > self.max {
            other.max
        } else {
            self.max
        };
    }
}
