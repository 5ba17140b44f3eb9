//! Snapshots. The fixture is in format version 3.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use transom::{
    Cause, Clock, Delivery, ManualClock, Rollup, RollupMap, RollupMapBuilder, SnapshotError,
    Timestamp, Totals,
};

use crate::common::{at, secs, sized};
use crate::{DAY, HOUR, MINUTE, Sums, listening, month};

const FIXTURE: &[u8] = include_bytes!("../snapshot/v3/rollup_map.snapshot");

/// Each tier's `max_age` and `resolution` are in seconds.
fn builder(tiers: &[(u64, u64)]) -> RollupMapBuilder<u64, u64, Totals<u64>> {
    let first = Sums::builder(secs(tiers[0].0), secs(tiers[0].1));
    let all = (tiers[1..].iter()).fold(first, |all, tier| all.and(secs(tier.0), secs(tier.1)));
    all.clock(ManualClock::default())
}

const TIERS: [(u64, u64); 2] = [(10, 1), (60, 10)];

/// Key 1 has a slot that has expired, folded values and unfolded ones. All of key 2 has expired.
fn sample() -> Vec<u8> {
    let clock = ManualClock::new(at(1_000));
    let builder = builder(&TIERS).delivery(Delivery::OnSweep);
    let sums = builder.clock(clock.clone()).build().unwrap();
    sums.insert_at(&1, at(945), 7).unwrap();
    sums.insert_at(&2, at(941), 9).unwrap();
    (1..=100).for_each(|n| sums.insert_at(&1, at(971), n).unwrap());
    (sums.insert(&1, 20), sums.insert_at(&1, at(1_007), 300))
        .1
        .unwrap();
    clock.advance_to(at(1_015));
    let mut bytes = Vec::new();
    sums.save(&mut bytes).unwrap();
    bytes
}

/// The start and the sum of key 1's slots, from a second on.
fn plot(sums: &Sums, from: u64) -> Vec<(u64, u128)> {
    let slots = sums.read(&1).slots(at(from)..);
    Vec::from_iter(slots.map(|(start, slot)| (start.as_secs(), slot.sum())))
}

#[test]
fn the_fixture_and_a_new_save_restore_alike_and_report_what_had_expired() {
    for bytes in [FIXTURE, &sample()] {
        // A higher `max_age` brings nothing back.
        for max_age in [60, 600] {
            let (builder, heard) = listening(builder(&[(10, 1), (max_age, 10)]));
            let sums = builder.restore(bytes).unwrap();
            assert_eq!((sums.now(), heard.try_recv().ok()), (at(1_015), None));
            assert_eq!(plot(&sums, 0), [(970, 5_050), (1_000, 320)]);
            assert_eq!(plot(&sums, 1_005), [(1_007, 300)]);
            sums.sweep();
            let mut heard: Vec<_> = heard.try_iter().collect();
            heard.sort_unstable_by_key(|notice| notice.0);
            let expired = [(1, 7), (2, 9)].map(|(key, sum)| (key, 949, sum, Cause::Expired));
            assert_eq!(heard, expired);
            let stats = sums.stats();
            assert_eq!(
                (stats.accepted, stats.expired, sums.key_count()),
                (104, 2, 1)
            );
        }
    }
}

#[test]
fn another_tier_takes_whole_the_slots_of_the_saved_one_that_covers_it() {
    let restored = |tiers: &[_], from| plot(&builder(tiers).restore(FIXTURE).unwrap(), from);
    assert_eq!(restored(&[(10, 5)], 0), [(1_005, 300)]);
    assert_eq!(restored(&[(20, 1)], 0), [(1_009, 320)]);
    assert_eq!(restored(&[(60, 60)], 0), [(960, 5_370)]);
    let more = [(10, 1), (60, 10), (3_600, 600)];
    assert_eq!(restored(&more, 1_005), [(1_007, 300)]);
    assert_eq!(
        builder(&more).restore(FIXTURE).unwrap().stats().accepted,
        104
    );
}

#[test]
fn a_listener_that_would_miss_what_only_a_longer_saved_tier_has_is_an_error() {
    let listened = |tiers: &[_]| listening(builder(tiers)).0;
    let error = listened(&[(10, 1)]).restore(FIXTURE).unwrap_err();
    assert!(
        error.to_string().contains("`on_remove` would miss"),
        "{error}"
    );
    let sums = listened(&[(10, 1)])
        .clock(ManualClock::new(at(1_015)))
        .build()
        .unwrap();
    assert!(sums.merge(FIXTURE).is_err() && sums.stats().accepted == 0);

    // A last tier that is only shorter is given every value.
    let (shorter, heard) = listening(builder(&[(11, 10)]));
    shorter.restore(FIXTURE).unwrap().sweep();
    assert_eq!(heard.try_iter().map(|it| it.2).sum::<u128>(), 7 + 9 + 5_050);
}

/// A system clock that has ignored a step of the system's time, in milliseconds.
struct Stepped(ManualClock, i64);

impl Clock for Stepped {
    fn now(&self) -> Timestamp {
        self.0.now()
    }

    fn system_step(&self) -> Option<i64> {
        Some(self.1 * 1_000_000)
    }
}

#[test]
fn a_step_of_the_systems_time_moves_slots_by_the_nearest_whole_number_of_them() {
    let written = at(0) + 100 * DAY;
    for (step, minutes) in [
        (20, 0),
        (-20, 0),
        (29_000, 0),
        (31_000, 1),
        (120_020, 2),
        (-59_000, -1),
    ] {
        let clock = ManualClock::new(written);
        let sums = |step| month::<u64, Totals<u64>>(&clock).clock(Stepped(clock.clone(), step));
        let rollup = |step| {
            Rollup::<u64, Totals<u64>>::builder(HOUR, MINUTE).clock(Stepped(clock.clone(), step))
        };
        let (map, series) = (sums(step).build().unwrap(), rollup(step).build().unwrap());
        let (mut saved_map, mut saved_series) = (Vec::new(), Vec::new());
        map.insert(&1, 5);
        series.insert(5);
        map.save(&mut saved_map).unwrap();
        series.save(&mut saved_series).unwrap();

        clock.advance(10 * MINUTE);
        let minute = at(written.as_secs().strict_add_signed(minutes * 60));
        let view = sums(0).restore(&saved_map[..]).unwrap().read(&1);
        let starts =
            [HOUR, DAY, 30 * DAY].map(|age| view.slots(view.now() - age..).next().unwrap().0);
        assert_eq!(starts, [minute, written, written], "after {step} ms");
        let series = rollup(0).restore(&saved_series[..]).unwrap();
        assert_eq!(
            series.slots(..).next().unwrap().0,
            minute,
            "after {step} ms"
        );
    }
}

#[test]
fn another_summary_is_an_error() {
    let builder = RollupMap::<u64, f64, Totals<f64>>::builder(secs(60), secs(10));
    let outcome = builder.restore(FIXTURE);
    assert!(matches!(outcome, Err(SnapshotError::WrongTypes)));
}

#[test]
fn a_save_beside_a_writer_has_each_earlier_insert_once_in_every_tier() {
    const INSERTS: u64 = sized(200_000, 50_000);
    let (tiers, clock) = ([(100, 1), (600, 10)], ManualClock::default());
    let sums = builder(&tiers).clock(clock.clone()).build().unwrap();
    let returned = AtomicU64::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            for n in 1..=INSERTS {
                clock.advance(Duration::from_micros(200));
                sums.insert(&1, n);
                returned.store(n, SeqCst);
            }
        });
        let mut before = 0;
        while before < INSERTS {
            before = returned.load(SeqCst);
            let mut bytes = Vec::new();
            sums.save(&mut bytes).unwrap();
            let view = builder(&tiers).restore(&bytes[..]).unwrap().read(&1);
            let [fine, all] = [100, 600].map(|age| view.summarize_within(secs(age)));
            let count = all.count();
            assert!(fine == all && count >= before);
            assert_eq!(all.sum(), (count * (count + 1) / 2).into());
        }
    });
}

#[test]
fn merges_get_into_a_key_that_is_written_without_pause_and_lose_nothing() {
    const MERGES: u64 = 20;
    let (tiers, clock) = ([(100, 1), (600, 10)], ManualClock::new(at(1_000)));
    let (builder_of_sums, heard) = listening(builder(&tiers));
    let sums = builder_of_sums.clock(clock.clone()).build().unwrap();
    let (other, mut bytes) = (
        builder(&tiers).clock(clock.clone()).build().unwrap(),
        Vec::new(),
    );
    (901..=1_000).for_each(|second| other.insert_at(&1, at(second), 1).unwrap());
    other.save(&mut bytes).unwrap();

    let (inserts, is_merging) = (AtomicU64::new(0), AtomicBool::new(true));
    thread::scope(|scope| {
        scope.spawn(|| {
            while is_merging.load(SeqCst) {
                sums.insert(&1, 0);
                inserts.fetch_add(1, SeqCst);
            }
        });
        for merged in 1..=MERGES {
            sums.merge(&bytes[..]).unwrap();
            let seen = [100, 600].map(|age| sums.read(&1).summarize_within(secs(age)).sum());
            let is_whole = seen == [u128::from(100 * merged); 2];
            is_merging.store(merged < MERGES && is_whole, SeqCst);
            assert!(is_whole, "{seen:?} after {merged}");
        }
    });
    let accepted = inserts.into_inner() + 100 * MERGES;
    assert_eq!(sums.read(&1).summarize(..).count(), accepted);
    clock.advance(secs(700));
    sums.sweep();
    let windows = Vec::from_iter(heard.try_iter().map(|(_, _, sum, _)| sum as u64 / MERGES));
    assert_eq!(windows, [9, 10, 10, 10, 10, 10, 10, 10, 10, 10, 1]);
    assert_eq!(sums.stats().expired, accepted);
}
