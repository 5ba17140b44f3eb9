//! `RateLimiter`, against a hand-made sliding log, rate-net's, and governor.

mod full;
mod waiting;

use std::collections::VecDeque;
use std::num::NonZero;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use clock_lib::{Monotonic, Wall};
use dashmap::DashMap;
use governor::Quota;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::keyed::DashMapStateStore;
use rate_net::Algorithm;
use transom::{Clock, ManualClock, RateLimiter, RateLimiterBuilder, Timestamp};

use crate::heap::Meter;
use crate::input::{Spread, WorkClock, scramble};
use crate::{Foldhash, Load, Row, Setup, Target};

const KEYS: u64 = 100_000;
const LIMIT: u64 = 100;

/// Which keys call. The mean key asks for just its limit, so uniform logs are nearly full, and some
/// calls are refused.
#[derive(Clone, Copy)]
struct Traffic {
    keys: u64,
    spread: Spread,
}

impl Traffic {
    const UNIFORM: Self = Self {
        keys: KEYS,
        spread: Spread::Uniform,
    };
    const ZIPF: Self = Self {
        keys: KEYS,
        spread: Spread::Zipf,
    };

    fn calls_per_span(self) -> u64 {
        self.keys * LIMIT
    }

    fn per(self) -> Duration {
        WorkClock::span(self.calls_per_span())
    }
}

pub(super) fn rows() -> Vec<Row> {
    let check = |name, keys, traffic: Traffic, target, over_governor: &[Target]| {
        let workload = format!("{keys}, limit 100, {}", traffic.spread.name());
        Row::speed(format!("rate-limiter/{name}"), workload, move |setup| {
            ours(setup, traffic)
        })
        .peer(
            "`DashMap<K, VecDeque>`",
            &[Target::Throughput(target)],
            move |setup| hand_made(setup, traffic),
        )
        .peer("governor (not exact)", over_governor, move |setup| {
            governor(setup, traffic)
        })
    };
    let few = |keys| Traffic {
        keys,
        ..Traffic::UNIFORM
    };
    let beside_plain = |name, workload, target, side: fn(Setup, Traffic) -> Load| {
        Row::speed(name, workload, move |setup| side(setup, Traffic::ZIPF)).peer(
            "itself, plain",
            &[Target::Throughput(target)],
            |setup| ours(setup, Traffic::ZIPF),
        )
    };
    let hourly = |name, workload, most, resolution| {
        Row::heap(name, workload, most, move |meter| heap(meter, resolution))
    };
    vec![
        check("one-key", "one key", few(1), 1.0, &[]),
        check("few-keys", "1 k keys", few(1_000), 1.1, &[]),
        check("uniform", "100 k keys", Traffic::UNIFORM, 1.1, &[]).peer(
            "rate-net's sliding log, with its own hasher",
            &[Target::Throughput(1.2)],
            |setup| rate_net(setup, Traffic::UNIFORM),
        ),
        check(
            "zipf",
            "100 k keys",
            Traffic::ZIPF,
            1.1,
            &[Target::Throughput(0.7)],
        )
        .charted(),
        beside_plain(
            "rate-limiter/two-limits",
            "as `rate-limiter/zipf`, and 20 in a tenth of the span",
            0.7,
            two_limits,
        ),
        beside_plain(
            "rate-limiter/settle",
            "as `rate-limiter/zipf`: reserve 2, settle at 1",
            0.4,
            settled,
        ),
        Row::speed(
            "rate-limiter/settle-uniform",
            "as `rate-limiter/uniform`: reserve 2, settle at 1",
            |setup| settled(setup, Traffic::UNIFORM),
        )
        .peer("itself, plain", &[Target::Throughput(0.4)], |setup| {
            ours(setup, Traffic::UNIFORM)
        }),
        Row::speed(
            "rate-limiter/acquire",
            "as `rate-limiter/zipf`, by an `acquire` that may not wait",
            |setup| acquired(setup, Traffic::ZIPF),
        )
        .peer("`DashMap<K, VecDeque>`", &[], |setup| {
            hand_made(setup, Traffic::ZIPF)
        }),
        waiting::row(),
        full::row(),
        Row::crowded(
            "rate-limiter",
            "as `rate-limiter/zipf`",
            |setup| ours(setup, Traffic::ZIPF),
            ("`DashMap<K, VecDeque>`", |setup| {
                hand_made(setup, Traffic::ZIPF)
            }),
        ),
        Row::allocations(
            "rate-limiter/allocations",
            "as `rate-limiter/uniform`",
            10.0,
            |setup| ours(setup, Traffic::UNIFORM),
        ),
        hourly(
            "rate-limiter/heap",
            "per key that uses 1,000 an hour",
            16_000.0,
            None,
        ),
        hourly(
            "rate-limiter/heap-slotted",
            "the same, at a `resolution` of a minute",
            1_600.0,
            Some(Duration::from_mins(1)),
        ),
        Row::tenfold(
            "rate-limiter/tenfold",
            "100 k keys of 10 calls",
            10 * KEYS,
            |clock| {
                let limiter = RateLimiter::<u64>::builder(LIMIT, Duration::from_hours(1))
                    .hasher(Foldhash::default())
                    .clock(clock)
                    .build()
                    .unwrap();
                move |n| assert!(limiter.check(&scramble(n / 10)).is_allowed())
            },
        ),
    ]
}

fn load(
    setup: Setup,
    traffic: Traffic,
    clock: WorkClock,
    allows: impl Fn(u64) -> bool + Clone + Send + 'static,
) -> Load {
    Load::new(setup, |thread| {
        let (allows, clock, key) = (
            allows.clone(),
            clock.clone(),
            traffic.spread.draws(traffic.keys, thread),
        );
        move |step| {
            clock.tick(step);
            allows(key(step))
        }
    })
    .warm(2 * traffic.calls_per_span())
}

fn with(
    setup: Setup,
    traffic: Traffic,
    configure: impl FnOnce(RateLimiterBuilder<u64, Foldhash>) -> RateLimiterBuilder<u64, Foldhash>,
    allows: impl Fn(&RateLimiter<u64, Foldhash>, u64) -> bool + Clone + Send + 'static,
) -> Load {
    let clock = WorkClock::default();
    let builder = configure(RateLimiter::builder(LIMIT, traffic.per()).hasher(Foldhash::default()));
    let limiter = builder.clock(clock.clone()).build().unwrap();
    let shared = limiter.clone();
    load(setup, traffic, clock, move |key| allows(&shared, key))
        .holding(move || limiter.stats().resident)
}

fn ours(setup: Setup, traffic: Traffic) -> Load {
    with(
        setup,
        traffic,
        |plain| plain,
        |limiter, key| limiter.check(&key).is_allowed(),
    )
}

fn two_limits(setup: Setup, traffic: Traffic) -> Load {
    let second = |first: RateLimiterBuilder<_, Foldhash>| first.and(LIMIT / 5, traffic.per() / 10);
    with(setup, traffic, second, |limiter, key| {
        limiter.check(&key).is_allowed()
    })
}

fn settled(setup: Setup, traffic: Traffic) -> Load {
    with(
        setup,
        traffic,
        |plain| plain,
        |limiter, key| {
            let reserved = limiter.request(&key).cost(2).reserve();
            reserved.map(|reservation| reservation.settle(1)).is_ok()
        },
    )
}

fn acquired(setup: Setup, traffic: Traffic) -> Load {
    with(
        setup,
        traffic,
        |plain| plain,
        |limiter, key| {
            let acquire = pin!(limiter.request(&key).acquire(Duration::ZERO));
            match acquire.poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(answer) => answer.is_ok(),
                Poll::Pending => panic!("a call that may not wait is waiting"),
            }
        },
    )
}

/// 1,000 keys each make 1,000 calls an hour, evenly, for three hours.
fn heap(meter: &Meter, resolution: Option<Duration>) -> f64 {
    const USERS: u64 = 1_000;
    let (clock, hour) = (ManualClock::default(), Duration::from_hours(1));
    let builder = RateLimiter::<u64>::builder(1_000, hour)
        .hasher(Foldhash::default())
        .clock(clock.clone());
    let limiter = resolution
        .into_iter()
        .fold(builder, RateLimiterBuilder::resolution)
        .build()
        .unwrap();
    for call in 0..3 * 1_000 * USERS {
        clock.advance(hour / 1_000_000);
        _ = limiter.check(&(call % USERS));
    }
    meter.per_entry(USERS)
}

/// It trims a key only when that key calls, and never frees one.
fn hand_made(setup: Setup, traffic: Traffic) -> Load {
    let clock = WorkClock::default();
    let logs = Arc::new(DashMap::<u64, VecDeque<Timestamp>, Foldhash>::default());
    let (shared, per) = (Arc::clone(&logs), traffic.per());
    load(setup, traffic, clock.clone(), move |key| {
        let now = clock.now();
        let mut deadlines = shared.entry(key).or_default();
        while deadlines
            .pop_front_if(|deadline| *deadline <= now)
            .is_some()
        {}
        let fits = deadlines.len() < LIMIT as usize;
        if fits {
            deadlines.push_back(now + per);
        }
        fits
    })
    .holding(move || logs.iter().map(|log| log.len() as u64).sum())
}

#[derive(Clone)]
struct RateNetClock {
    work: WorkClock,
    start: Monotonic,
}

impl clock_lib::Clock for RateNetClock {
    fn now(&self) -> Monotonic {
        self.start + Duration::from_nanos(self.work.now().as_nanos())
    }

    fn wall(&self) -> Wall {
        Wall::now()
    }
}

fn rate_net(setup: Setup, traffic: Traffic) -> Load {
    let (clock, start) = (WorkClock::default(), Monotonic::now());
    let work = clock.clone();
    let builder = rate_net::RateLimiter::builder()
        .algorithm(Algorithm::SlidingWindowLog)
        .quota(LIMIT as u32, traffic.per())
        .clock(RateNetClock { work, start });
    let limiter = Arc::new(builder.try_build().unwrap());
    load(setup, traffic, clock, move |key| {
        limiter.check(key).is_allow()
    })
}

struct GovernorClock(WorkClock);

impl governor::clock::Clock for GovernorClock {
    type Instant = Nanos;

    fn now(&self) -> Nanos {
        self.0.now().as_nanos().into()
    }
}

fn governor(setup: Setup, traffic: Traffic) -> Load {
    type Keys = DashMapStateStore<u64, Foldhash>;
    type Limiter = governor::RateLimiter<u64, Keys, GovernorClock, NoOpMiddleware<Nanos>>;
    let clock = WorkClock::default();
    let burst = NonZero::new(LIMIT as u32).unwrap();
    let quota = Quota::with_period(traffic.per() / burst.get())
        .unwrap()
        .allow_burst(burst);
    let limiter = Arc::new(Limiter::new(
        quota,
        Keys::default(),
        GovernorClock(clock.clone()),
    ));
    load(setup, traffic, clock, move |key| {
        limiter.check_key(&key).is_ok()
    })
}
