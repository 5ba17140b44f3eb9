//! The types that the built-in summaries take.

use std::fmt::Debug;
use std::time::Duration;

/// A type that [`Totals`](crate::Totals) and [`Histogram`](crate::Histogram) take: an integer of up to 64
/// bits, a float or a [`Duration`]. No other type can implement it.
///
/// ```
/// use transom::{Number, Totals, Window};
///
/// fn sum<T: Number>(window: &Window<T>) -> T::Sum {
///     window.read().summarize::<Totals<T>>(..).sum()
/// }
///
/// let bytes = Window::<u8>::builder().max_len(10).build()?;
/// [200, 100].into_iter().for_each(|n| bytes.insert(n));
/// assert_eq!(sum(&bytes), 300);
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub trait Number: Arithmetic + Copy + PartialOrd + Debug + Send + Sync + 'static {
    /// `u128` or `i128` for integers, `f64` for floats, and a `Duration`, which saturates.
    type Sum: Copy + Default + PartialOrd + Debug + Send + Sync + 'static;
    /// `f64`, or a `Duration`.
    type Mean: Copy + PartialOrd + Debug;
}

/// The part of a [`Number`] that is not exported.
pub trait Arithmetic: Default {
    const LEAST: Self;
    const GREATEST: Self;

    fn to_sum(self) -> <Self as Number>::Sum
    where
        Self: Number;

    fn add(a: <Self as Number>::Sum, b: <Self as Number>::Sum) -> <Self as Number>::Sum
    where
        Self: Number;

    fn mean(sum: <Self as Number>::Sum, count: u64) -> <Self as Number>::Mean
    where
        Self: Number;

    /// The conversion rounds to the nearest, so it keeps numbers in order.
    fn to_f64(self) -> f64;

    /// The conversion rounds towards zero, and saturates.
    fn from_f64(value: f64) -> Self;

    /// The greatest number that `to_f64` takes to `limit` or less. It saturates.
    fn greatest_within(limit: f64) -> Self;
}

/// As [`Arithmetic::greatest_within`]. A large integer rounds to `limit` until halfway to the next `f64`.
fn greatest_integer_within(limit: f64) -> i128 {
    let halfway = i128::midpoint(limit.floor() as i128, limit.next_up().floor() as i128);
    halfway.saturating_sub(i128::from(halfway as f64 > limit))
}

macro_rules! primitives {
    ($($($type:ty),+ => $sum:ty, $add:path, $least:ident..=$greatest:ident, $within:expr;)+) => {$($(
        impl Number for $type {
            type Sum = $sum;
            type Mean = f64;
        }

        impl Arithmetic for $type {
            const LEAST: Self = Self::$least;
            const GREATEST: Self = Self::$greatest;

            #[inline]
            fn to_sum(self) -> $sum {
                self as $sum
            }

            #[inline]
            fn add(a: $sum, b: $sum) -> $sum {
                $add(a, b)
            }

            fn mean(sum: $sum, count: u64) -> f64 {
                sum as f64 / count as f64
            }

            #[inline]
            fn to_f64(self) -> f64 {
                self as f64
            }

            fn from_f64(value: f64) -> Self {
                value as Self
            }

            fn greatest_within(limit: f64) -> Self {
                $within(limit)
            }
        }
    )+)+};
}

primitives! {
    u8, u16, u32, u64, usize => u128, u128::wrapping_add, MIN..=MAX,
        |limit| greatest_integer_within(limit).clamp(0, Self::MAX as i128) as Self;
    i8, i16, i32, i64, isize => i128, i128::wrapping_add, MIN..=MAX,
        |limit| greatest_integer_within(limit).clamp(Self::MIN as i128, Self::MAX as i128) as Self;
    f32, f64 => f64, std::ops::Add::add, NEG_INFINITY..=INFINITY,
        |limit| match limit as Self {
            rounded if rounded.to_f64() > limit => rounded.next_down(),
            number => number,
        };
}

impl Number for Duration {
    type Sum = Self;
    type Mean = Self;
}

impl Arithmetic for Duration {
    const LEAST: Self = Self::ZERO;
    const GREATEST: Self = Self::MAX;

    #[inline]
    fn to_sum(self) -> Self {
        self
    }

    #[inline]
    fn add(a: Self, b: Self) -> Self {
        a.saturating_add(b)
    }

    fn mean(sum: Self, count: u64) -> Self {
        Self::from_nanos_u128(sum.as_nanos() / u128::from(count))
    }

    /// In nanoseconds.
    #[inline]
    fn to_f64(self) -> f64 {
        match u32::try_from(self.as_secs()) {
            // The product is exact, so this rounds once. It is faster than converting a `u128`.
            Ok(secs) => f64::from(secs) * 1e9 + f64::from(self.subsec_nanos()),
            Err(_) => self.as_nanos() as f64,
        }
    }

    fn from_f64(nanos: f64) -> Self {
        Self::from_nanos_u128((nanos as u128).min(Self::MAX.as_nanos()))
    }

    fn greatest_within(limit: f64) -> Self {
        let nanos = greatest_integer_within(limit).max(0) as u128;
        Self::from_nanos_u128(nanos.min(Self::MAX.as_nanos()))
    }
}
