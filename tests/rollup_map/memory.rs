//! Memory follows the slots that have values.

use std::time::Duration;

use transom::{Histogram, ManualClock, RollupMap, Summary, Timestamp};

use crate::common::{Meter, alone, at, secs};
use crate::{DAY, HOUR, MINUTE, Sums, month};

/// The heap that `fill` adds to a swept map, for each of `keys`.
fn bytes_per_key<S: Summary<u64>>(
    map: &RollupMap<u64, u64, S>,
    (meter, keys): (Meter, u64),
    fill: impl Fn(u64),
) -> usize {
    // What a slot takes once is not any key's.
    map.insert(&u64::MAX, 0);
    map.remove(&u64::MAX);
    map.sweep();
    meter.watch(|| ((0..keys).for_each(fill), map.sweep()));
    let bytes = meter.live() / keys as usize;
    println!("{bytes} bytes for each key");
    bytes
}

/// A time in each live slot of each tier, oldest first.
fn in_every_slot(now: Timestamp, tiers: &[(Duration, Duration)]) -> Vec<Timestamp> {
    let slots = |&(max_age, resolution): &(Duration, Duration)| {
        (0..=(max_age.as_secs() / resolution.as_secs()) as u32).map(move |n| now - resolution * n)
    };
    let mut times: Vec<_> = tiers.iter().flat_map(slots).collect();
    times.sort_unstable();
    times
}

#[test]
fn a_key_with_one_value_takes_300_bytes() {
    alone(|| {
        let sums: Sums = month(&ManualClock::default()).build().unwrap();
        assert!(bytes_per_key(&sums, (Meter::new(), 10_000), |key| sums.insert(&key, 1)) <= 300);
    });
}

#[test]
fn a_key_with_every_slot_in_use_takes_12_kilobytes_and_less_as_its_tiers_empty() {
    alone(|| {
        let (now, meter) = (at(0) + 40 * DAY + secs(1_830), Meter::new());
        let clock = ManualClock::new(now);
        let sums: Sums = month(&clock).build().unwrap();
        let times = in_every_slot(now, &Vec::from_iter(sums.tiers()));
        let fill = |key| {
            (times.iter()).for_each(|&time| sums.insert_at(&key, time, 1).unwrap());
            (0..500).for_each(|_| sums.insert(&key, 1));
        };
        assert!(bytes_per_key(&sums, (meter, 100), fill) <= 12 << 10);
        let slots = [HOUR, DAY, 30 * DAY].map(|age| sums.read(&0).slots(now - age..).len());
        assert_eq!(slots, [61, 25, 31]);

        // Nobody writes, and the last tier loses nothing in this time.
        clock.advance(2 * HOUR);
        meter.watch(|| sums.sweep());
        assert!(meter.live() / 100 <= 6_500, "{}", meter.live());
    });
}

#[test]
fn three_days_of_a_routes_latencies_take_a_megabyte() {
    alone(|| {
        let now = at(0) + 40 * DAY + secs(1_835);
        let builder = RollupMap::<u64, u64, Histogram<u64>>::builder(5 * MINUTE, secs(10));
        let builder = builder.and(6 * HOUR, 5 * MINUTE).and(3 * DAY, HOUR);
        let latencies = builder.clock(ManualClock::new(now)).build().unwrap();
        let times = in_every_slot(now, &Vec::from_iter(latencies.tiers()));
        let fill = |key| {
            for &time in &times {
                // Microseconds, from 100 to 100,000.
                let spread = (0..100).map(|n| (100.0 * 1_000_f64.powf(f64::from(n) / 99.0)) as u64);
                spread.for_each(|micros| latencies.insert_at(&key, time, micros).unwrap());
            }
        };
        assert!(bytes_per_key(&latencies, (Meter::new(), 2), fill) <= 1_000_000);
    });
}

#[test]
fn writes_alone_keep_memory_flat_whatever_the_rate() {
    alone(|| {
        let (meter, clock) = (Meter::new(), ManualClock::default());
        meter.watch(|| {
            let sums: Sums = month(&clock).build().unwrap();
            for step in [MINUTE, Duration::from_millis(1)] {
                (0..60_000).for_each(|_| (sums.insert(&1, 1), clock.advance(step)).1);
            }
        });
        assert!(meter.peak() < 300_000, "{}", meter.peak());
    });
}

#[test]
fn a_fold_copies_neither_every_slot_nor_a_summary_that_has_grown_large() {
    use crate::tested::Entries;

    alone(|| {
        let (meter, clock) = (Meter::new(), ManualClock::default());
        let builder = RollupMap::<u64, u64, Entries<u64>>::builder(DAY, secs(1)).and(30 * DAY, DAY);
        let all = builder.clock(clock.clone()).build().unwrap();
        let write =
            |values| (0..values).for_each(|n| (all.insert(&1, n), clock.advance(secs(1))).1);
        write(40_000);
        meter.watch(|| write(10_000));
        assert!(meter.total() / 10_000 < 1_500, "{}", meter.total());
    });
}
