//! With no sweep, the resident entries stay within a constant factor of the live ones.

use std::time::Duration;

use fastrand::Rng;
use transom::Window;

use crate::common::kit::Kind;
use crate::common::{alone, for_each_seed, secs, sized};
use crate::model::{Model, Retries, Via};

const HOUR: Duration = secs(3_600);
const MONTH: Duration = secs(30 * 24 * 3_600);

/// A workload that repeats: `bursts` bursts of `burst` writes, and then a pause until `period` is over.
#[derive(Clone, Copy, Debug)]
struct Shape {
    interval: Duration,
    periods_per_interval: u32,
    bursts: u32,
    burst: u64,
    /// Between two bursts, and between two writes of one.
    gaps: (Duration, Duration),
    /// Whether the first entry lives for a month.
    has_outlier: bool,
    /// Each write lives for up to this much less than the interval.
    lateness: Duration,
    retries: Retries,
    intervals: u32,
}

impl Shape {
    const STEADY: Self = Self {
        interval: HOUR,
        periods_per_interval: 1_000,
        bursts: 1,
        burst: sized(10, 2),
        gaps: (Duration::ZERO, Duration::ZERO),
        has_outlier: false,
        lateness: Duration::ZERO,
        retries: Retries::FromListener(0),
        intervals: sized(200, 10) as u32,
    };

    const BURSTS: Self = Self {
        periods_per_interval: 60,
        bursts: sized(10, 2) as u32,
        burst: 400,
        gaps: (Duration::from_millis(100), Duration::from_micros(1)),
        intervals: sized(48, 3) as u32,
        ..Self::STEADY
    };

    fn random(rng: &mut Rng) -> Self {
        let interval = Duration::from_nanos(1 << rng.u32(30..50));
        let periods_per_interval = [4, 30, 500][rng.usize(..3)];
        let bursts = rng.u32(1..4);
        let retries = [Retries::FromListener, Retries::FromDestructor][rng.usize(..2)];
        Self {
            interval,
            periods_per_interval,
            bursts,
            burst: u64::from(1_500 / periods_per_interval / bursts),
            gaps: (interval / 10_000, Duration::from_nanos(1 << rng.u32(..8))),
            has_outlier: rng.bool(),
            lateness: [Duration::ZERO, interval / 1_000_000, interval / 2][rng.usize(..3)],
            retries: retries([0, 1, 2, 5][rng.usize(..4)]),
            intervals: sized(60, 12) as u32,
        }
    }

    /// Requires that the most resident be within `percent` of the most live.
    fn assert_bounded(self, via: Via, percent: u64, rng: &mut Rng) {
        /// What a small store may hold on top: a few trims' worth in each of its slots.
        const SLACK: u64 = 300;
        let model = Model::new(via, self.interval);
        if self.has_outlier {
            model.write(MONTH.max(100 * self.interval), Retries::FromListener(0));
        }
        let (mut live, mut resident) = (0, 0);
        for _ in 0..self.intervals * self.periods_per_interval {
            let end = model.clock.now() + self.interval / self.periods_per_interval;
            for _ in 0..self.bursts {
                for _ in 0..self.burst {
                    let late = Duration::from_nanos(rng.u64(..=self.lateness.as_nanos() as u64));
                    model.write(self.interval - late, self.retries);
                    model.clock.advance(self.gaps.1);
                }
                model.clock.advance(self.gaps.0);
            }
            live = live.max(model.live());
            // Statistics move timers on, so reading them often would do some of the upkeep.
            if rng.u32(..self.periods_per_interval) == 0 {
                resident = resident.max(model.store.stats().resident);
            }
            model.clock.advance_to(end);
        }
        let (stats, depth) = (model.store.stats(), model.deepest_retry());
        let resident = resident.max(stats.resident);
        let case =
            format!("{via:?}: {resident} resident for {live} live, {depth} deep, in {self:?}");
        println!("{case}");
        assert!(resident <= live * percent / 100 + SLACK, "{case}");
        assert!(depth <= 5 && stats.panics == 0, "{case}");
    }

    fn assert_all_bounded(self, percent: u64) {
        for via in Via::all() {
            self.assert_bounded(via, percent, &mut Rng::with_seed(1));
        }
    }
}

#[test]
fn any_shape_of_workload_is_bounded() {
    alone(|| {
        for_each_seed(sized(30, 4), |rng| {
            let shape = Shape::random(rng);
            Via::all().for_each(|via| shape.assert_bounded(via, 150, rng));
        });
    });
}

#[test]
fn one_long_interval_among_bursts_of_short_ones() {
    Shape {
        has_outlier: true,
        ..Shape::BURSTS
    }
    .assert_all_bounded(125);
}

#[test]
fn bursts_that_are_a_little_late() {
    let shape = Shape {
        lateness: Duration::from_micros(200),
        ..Shape::BURSTS
    };
    for kind in [Kind::Dedup, Kind::WindowMap] {
        shape.assert_bounded(Via::Handle(kind), 125, &mut Rng::with_seed(1));
    }
}

#[test]
fn a_listener_that_puts_each_entry_back_twice() {
    Shape {
        retries: Retries::FromListener(2),
        ..Shape::STEADY
    }
    .assert_all_bounded(150);
}

#[test]
fn a_listener_that_puts_each_entry_back_thirty_times() {
    let (retries, periods_per_interval) = (Retries::FromListener(30), 50);
    Shape {
        retries,
        periods_per_interval,
        intervals: 60,
        ..Shape::STEADY
    }
    .assert_all_bounded(150);
}

#[test]
fn a_destructor_that_writes_to_its_own_store() {
    alone(|| {
        Shape {
            retries: Retries::FromDestructor(1),
            ..Shape::STEADY
        }
        .assert_all_bounded(150)
    });
}

#[test]
fn every_window_in_a_chain_of_listeners_trims_itself() {
    let mut chain = vec![Window::<u64>::builder().max_len(10).build().unwrap()];
    for _ in 1..20 {
        let next = chain.last().unwrap().clone();
        let builder = Window::builder().max_len(10);
        chain.push(
            builder
                .on_remove(move |notice| next.insert(*notice.value()))
                .build()
                .unwrap(),
        );
    }
    (0..5_000).for_each(|value| chain.last().unwrap().insert(value));
    for stats in chain.iter().map(Window::stats) {
        assert!(stats.accepted > 4_000 && stats.resident <= 50, "{stats:?}");
    }
}
