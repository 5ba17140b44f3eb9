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
pub trait Arithmetic: Sized {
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

    fn to_f64(self) -> f64;

    /// The conversion rounds towards zero, and saturates.
    fn from_f64(value: f64) -> Self;
}

macro_rules! primitives {
    ($($($type:ty),+ => $sum:ty, $add:path, $least:ident..=$greatest:ident;)+) => {$($(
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
        }
    )+)+};
}

primitives! {
    u8, u16, u32, u64, usize => u128, u128::wrapping_add, MIN..=MAX;
    i8, i16, i32, i64, isize => i128, i128::wrapping_add, MIN..=MAX;
    f32, f64 => f64, std::ops::Add::add, NEG_INFINITY..=INFINITY;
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
        self.as_secs() as f64 * 1e9 + f64::from(self.subsec_nanos())
    }

    fn from_f64(nanos: f64) -> Self {
        Self::from_nanos_u128((nanos as u128).min(Self::MAX.as_nanos()))
    }
}
