//! `Totals` and `Histogram`, against a sorted list.

use std::time::Duration;

use fastrand::Rng;
use transom::{Histogram, Number, Summary, Timestamp, Totals};

use crate::common::{for_each_seed, sized};

fn summary<T, S: Summary<T>>(values: &[T]) -> S {
    crate::walk(values.iter().map(|value| (Timestamp::MIN, value)))
}

/// `make` gives numbers from all over the type's range, and `as_f64` is for comparing them.
fn check<T: Number>(make: impl Fn(&mut Rng) -> T, limits: [T; 3], as_f64: impl Fn(T) -> f64) {
    for_each_seed(sized(20, 6), |rng| {
        let mut values: Vec<_> = (0..rng.usize(1..400)).map(|_| make(rng)).collect();
        (0..rng.usize(..12)).for_each(|_| values.push(limits[rng.usize(..3)]));
        let (front, back) = values.split_at(rng.usize(..values.len()));
        let mut histogram: Histogram<T> = summary(back);
        histogram.merge(&summary(front));
        values.sort_by(|a, b| a.partial_cmp(b).unwrap());

        assert_eq!(histogram.count(), values.len() as u64);
        assert_eq!(
            [histogram.min(), histogram.quantile(0.0)],
            [values.first().copied(); 2]
        );
        assert_eq!(
            [histogram.max(), histogram.quantile(1.0)],
            [values.last().copied(); 2]
        );
        for (rank, &value) in values.iter().enumerate() {
            let found = histogram
                .quantile((rank as f64 + 0.5) / values.len() as f64)
                .unwrap();
            let is_close = (as_f64(found) / as_f64(value) - 1.0).abs() <= 0.01;
            assert!(found == value || is_close, "{found:?} for {value:?}");
        }

        check_bins(&histogram, &values);
        let others = (0..20).map(|_| make(rng)).chain(limits);
        for x in others.chain(values.iter().copied().step_by(8)) {
            let is_far = |value: T| {
                let is_close = (as_f64(value) / as_f64(x) - 1.0).abs() <= 0.01;
                value != x && !is_close
            };
            let least = values.iter().filter(|&&v| v <= x && is_far(v)).count();
            let most = values.iter().filter(|&&v| v <= x || !is_far(v)).count();
            let found = histogram.count_at_most(x) as usize;
            assert!((least..=most).contains(&found), "{found} at most {x:?}");
        }
    });
}

/// Each bin holds exactly the values between the bound before it and its own.
fn check_bins<T: Number>(histogram: &Histogram<T>, sorted: &[T]) {
    let mut seen = 0;
    for (index, (bound, count)) in histogram.bins().enumerate() {
        assert!(count > 0);
        seen += count;
        let at_most = sorted.partition_point(|&value| value <= bound);
        assert_eq!(seen, at_most as u64, "up to {bound:?}");
        if index % 8 == 0 {
            assert_eq!(histogram.count_at_most(bound), seen, "at most {bound:?}");
        }
    }
    assert_eq!(seen, sorted.len() as u64);
}

/// A bin's bound is in that bin, and the number that `next` gives after it is not.
fn check_edges<T: Number>(make: impl Fn(&mut Rng) -> T, next: impl Fn(T) -> Option<T>) {
    for_each_seed(sized(2_000, 200), |rng| {
        let value = make(rng);
        let (bound, _) = summary::<_, Histogram<T>>(&[value]).bins().next().unwrap();
        let values = Vec::from_iter([value, bound].into_iter().chain(next(bound)));
        let histogram: Histogram<T> = summary(&values);
        assert_eq!(histogram.bins().next(), Some((bound, 2)), "{value:?}");
        check_bins(&histogram, &values);
    });
}

#[test]
fn a_bins_bound_is_the_greatest_number_in_it() {
    check_edges(|rng| rng.u8(..), |n| n.checked_add(1));
    check_edges(|rng| rng.u64(..) >> rng.u8(..64), |n| n.checked_add(1));
    check_edges(|rng| rng.i64(..) >> rng.u8(..64), |n| n.checked_add(1));
    let sign = |rng: &mut Rng| rng.choice([-1_i8, 1]).unwrap();
    check_edges(
        |rng| f64::from_bits(rng.u64(..f64::MAX.to_bits()) >> rng.u8(..64)) * f64::from(sign(rng)),
        |n| Some(n.next_up()),
    );
    check_edges(
        |rng| f32::from_bits(rng.u32(..f32::MAX.to_bits()) >> rng.u8(..32)) * f32::from(sign(rng)),
        |n| Some(n.next_up()),
    );
    check_edges(
        |rng| Duration::from_nanos_u128(rng.u128(..Duration::MAX.as_nanos()) >> rng.u8(..94)),
        |d| d.checked_add(Duration::from_nanos(1)),
    );
}

#[test]
fn ranks_are_exact_for_small_integers_and_beyond_the_ends() {
    let small: Histogram<i8> = summary(&Vec::from_iter(-100..=100));
    for x in -100..=100 {
        assert_eq!(small.count_at_most(x), x.abs_diff(-101).into());
    }
    let close: Histogram<f64> = summary(&[1_000.5, 1_001.0]);
    let ranks = [1_000.4, 1_001.0, f64::NAN].map(|x| close.count_at_most(x));
    assert_eq!(ranks, [0, 2, 0]);
    let none = Histogram::<u8>::default();
    assert_eq!((none.count_at_most(u8::MAX), none.bins().count()), (0, 0));
}

#[test]
fn quantiles_and_ranks_are_within_one_percent_over_each_types_whole_range() {
    let float = |rng: &mut Rng| {
        let bits = rng.u64(..) >> rng.choice([0, 0, 1, 13, 40, 58]).unwrap();
        Some(f64::from_bits(bits))
            .filter(|number| !number.is_nan())
            .unwrap_or(-0.0)
    };
    check(|rng| rng.u8(..), [0, 1, u8::MAX], f64::from);
    check(
        |rng| rng.i16(..) >> rng.u8(..16),
        [i16::MIN, 0, i16::MAX],
        f64::from,
    );
    check(
        |rng| rng.u64(..) >> rng.u8(..64),
        [0, 1, u64::MAX],
        |n| n as f64,
    );
    check(
        |rng| rng.i64(..) >> rng.u8(..64),
        [i64::MIN, 0, i64::MAX],
        |n| n as f64,
    );
    check(float, [f64::NEG_INFINITY, 0.0, f64::INFINITY], |n| n);
    check(float, [f64::MIN, f64::MIN_POSITIVE, f64::MAX], |n| n);
    let single =
        |rng: &mut Rng| f32::from_bits(rng.u32(..0x7F80_0000) >> rng.choice([0, 9, 24]).unwrap());
    check(single, [f32::MIN, 0.0, f32::MAX], f64::from);
    let duration = |rng: &mut Rng| {
        Duration::from_nanos_u128(rng.u128(..Duration::MAX.as_nanos()) >> rng.u8(..94))
    };
    check(
        duration,
        [Duration::ZERO, Duration::from_nanos(1), Duration::MAX],
        |d| d.as_secs_f64(),
    );
}

#[test]
fn a_quantile_is_by_nearest_rank() {
    let histogram: Histogram<u32> = summary(&Vec::from_iter(1..=100));
    for percent in 1..=100 {
        assert_eq!(
            histogram.quantile(f64::from(percent) / 100.0),
            Some(percent)
        );
    }
    let odd = [-1.0, 0.011, 2.0, f64::NAN].map(|q| histogram.quantile(q));
    assert_eq!(odd, [Some(1), Some(2), Some(100), None]);
}

#[test]
fn sums_do_not_overflow_and_nan_is_left_out() {
    let large: Totals<u64> = summary(&[u64::MAX; 3]);
    assert_eq!(
        (large.sum(), large.mean()),
        (3 * u128::from(u64::MAX), Some(u64::MAX as f64))
    );
    assert_eq!(summary::<_, Totals<i8>>(&[i8::MIN; 3]).sum(), -384);
    assert_eq!(
        summary::<_, Totals<Duration>>(&[Duration::MAX; 2]).sum(),
        Duration::MAX
    );
    let times: Totals<Duration> = summary(&[1, 2].map(Duration::from_secs));
    assert_eq!(times.mean(), Some(Duration::from_millis(1_500)));

    let (totals, histogram): (Totals<f64>, Histogram<f64>) =
        summary(&[f64::NAN, 1.0, 4.0, -f64::NAN]);
    assert_eq!(
        (totals.count(), totals.mean(), totals.min()),
        (2, Some(2.5), Some(1.0))
    );
    assert_eq!(
        (histogram.count(), histogram.sum(), histogram.quantile(0.9)),
        (2, 5.0, Some(4.0))
    );

    let none: Histogram<f32> = summary(&[f32::NAN]);
    assert_eq!((none.count(), none.sum(), none.mean()), (0, 0.0, None));
    assert_eq!([none.min(), none.max(), none.quantile(0.5)], [None; 3]);
}

#[test]
fn counts_beyond_32_bits_keep_their_quantiles() {
    let mut histogram = Histogram::<u64>::default();
    [10, 10, 10, 20, 30]
        .iter()
        .for_each(|n| histogram.add(crate::nanos(0), n));
    for _ in 0..40 {
        histogram.merge(&histogram.clone());
    }
    histogram.add(crate::nanos(0), &5);
    assert_eq!(histogram.count(), (5 << 40) + 1);
    let quantiles = [0.0, 0.59, 0.61, 0.81].map(|q| histogram.quantile(q).unwrap());
    assert_eq!(quantiles, [5, 10, 20, 30]);
    assert_eq!(histogram.count_at_most(20), (4 << 40) + 1);
    assert_eq!(histogram.bins().nth(1), Some((10, 3 << 40)));
}
