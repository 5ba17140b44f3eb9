//! The eight kinds of store, and the calls that each is given.
//!
//! Values are boxed, so that one that leaks shows on the heap, and one that is read after it was
//! freed upsets the accounts.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use transom::{
    Cause, Dedup, Histogram, ManualClock, RateLimiter, Rollup, Summary, Timestamp, TtlMap,
    TtlQueue, Window, WindowMap, WindowSet,
};

use crate::Mode;
use crate::closures;
use crate::probe::Probe;
use crate::subject::{Setup, Subject};

pub type Value = Box<u64>;

pub fn all(time: &ManualClock, live: u64, age: Duration, mode: Mode) -> Vec<Subject> {
    let build = |name, has_listener, subject: fn(&Setup) -> Subject| {
        let (probe, time) = (Probe::new(), time.clone());
        let setup = Setup {
            probe,
            time,
            name,
            has_listener,
            mode,
            live,
            age,
        };
        setup.probe.meter.watch(|| subject(&setup))
    };
    vec![
        build("Window", true, window),
        build("Rollup", false, rollup),
        build("WindowMap", true, window_map),
        build("WindowSet", true, window_set),
        build("TtlMap", true, ttl_map),
        build("TtlQueue", true, ttl_queue),
        build("Dedup", false, dedup),
        build("RateLimiter", false, rate_limiter),
    ]
}

/// One of a few keys that always stay, or one of a set that drifts with the steps.
pub fn key(step: u64, rng: &mut Rng) -> u64 {
    match rng.u8(..8) {
        0 => rng.u64(..16),
        1..4 => step.saturating_sub(rng.u64(..200)),
        _ => step,
    }
}

/// For one write in eight, a life other than `age`: mostly a little shorter, and now and then far longer.
fn unusual_life(age: Duration, rng: &mut Rng) -> Option<Duration> {
    match rng.u8(..) {
        0 => Some(5 * age),
        1..32 => Some(age - age / 1_000 * rng.u32(..100)),
        _ => None,
    }
}

fn sum<'a, T>(entries: impl Iterator<Item = (T, &'a Value)>) -> u64 {
    entries.fold(0, |sum, (_, value)| sum.wrapping_add(**value))
}

fn window(setup: &Setup) -> Subject {
    let build = || {
        Window::<Value>::builder()
            .max_age(setup.age)
            .max_len(setup.bound())
            .on_remove(setup.probe.listener(|value: &Value| **value))
            .delivery(setup.mode.delivery)
            .clock(setup.clock())
            .build()
            .unwrap()
    };
    let (age, delay) = (setup.age, setup.age / 10);
    setup.subject(
        build,
        move |window, probe, steps, rng| {
            let mut writer = rng.bool().then(|| window.writer());
            for _ in steps {
                let value = rng.u64(..);
                if rng.u8(..16) == 0 {
                    match window.insert_at(window.now() - delay * rng.u32(..12), Box::new(value)) {
                        Ok(()) => probe.accept(value),
                        Err(_) => probe.refuse(),
                    }
                    continue;
                }
                if let Some(life) = unusual_life(age, rng) {
                    match window.insert_at(window.now() + life - age, Box::new(value)) {
                        Ok(()) => probe.accept(value),
                        Err(_) => probe.refuse(),
                    }
                    continue;
                }
                match &mut writer {
                    Some(writer) => writer.insert(Box::new(value)),
                    None => window.insert(Box::new(value)),
                }
                probe.accept(value);
            }
            let view = window.read();
            assert!(view.iter().rev().take(50).is_sorted_by(|a, b| a.0 >= b.0));
        },
        |window, _, meanwhile| {
            let view = window.read();
            let before = (view.len(), sum(view.iter()));
            meanwhile();
            assert_eq!((view.iter().count(), sum(view.iter())), before);
        },
        closures::none,
    )
}

/// The summary of a rollup's boxed values.
#[derive(Clone, Default)]
struct Latencies(Histogram<u64>);

impl Latencies {
    const LONGEST: u64 = 1_000;
}

impl Summary<Value> for Latencies {
    fn add(&mut self, timestamp: Timestamp, value: &Value) {
        assert!(**value <= Self::LONGEST, "it was read after it was freed");
        self.0.add(timestamp, &**value);
    }

    fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }
}

fn rollup(setup: &Setup) -> Subject {
    let age = setup.age;
    let build = || {
        Rollup::<Value, Latencies>::builder(age, age / 32)
            .delivery(setup.mode.delivery)
            .clock(setup.clock())
            .build()
            .unwrap()
    };
    setup.subject(
        build,
        move |rollup, probe, steps, rng| {
            let mut writer = rng.bool().then(|| rollup.writer());
            for _ in steps {
                let value = Box::new(rng.u64(..=Latencies::LONGEST));
                let timestamp = match rng.u8(..16) {
                    0 => rollup.now() - age / 10 * rng.u32(..12),
                    _ => rollup.now() + unusual_life(age, rng).unwrap_or(age) - age,
                };
                let inserted = match &mut writer {
                    Some(writer) => writer.insert_at(timestamp, value),
                    None => rollup.insert_at(timestamp, value),
                };
                match inserted {
                    Ok(()) => probe.accept(0),
                    Err(_) => probe.refuse(),
                }
            }
            if rng.u8(..8) == 0 {
                let longest = rollup.summarize_within(age / 2).0.quantile(1.0);
                assert!(longest.is_none_or(|longest| longest < 2 * Latencies::LONGEST));
            }
        },
        |rollup, _, meanwhile| {
            let mut slots = rollup.slots(..);
            let first = slots.next();
            meanwhile();
            assert!(
                first
                    .into_iter()
                    .chain(slots)
                    .is_sorted_by_key(|slot| slot.0)
            );
        },
        closures::none,
    )
}

fn window_map(setup: &Setup) -> Subject {
    const PER_KEY: usize = 32;
    let build = || {
        WindowMap::<u64, Value>::builder()
            .max_age(setup.age)
            .max_len(PER_KEY)
            .max_keys(setup.bound() / 4)
            .on_remove(setup.probe.listener(|value: &Value| **value))
            .delivery(setup.mode.delivery)
            .clock(setup.clock())
            .build()
            .unwrap()
    };
    let age = setup.age;
    setup.subject(
        build,
        move |map, probe, steps, rng| {
            for step in steps {
                let value = rng.u64(..);
                let (written, boxed) = (key(step, rng) / 4, Box::new(value));
                let len = match unusual_life(age, rng) {
                    Some(life) => map.insert_at(&written, map.now() + life - age, boxed),
                    None => Ok(map.insert(&written, boxed)),
                };
                match len {
                    Ok(..=PER_KEY) => probe.accept(value),
                    Ok(len) => panic!("a key has {len} entries"),
                    Err(_) => probe.refuse(),
                }
                match rng.u8(..32) {
                    0 => _ = map.remove(&(key(step, rng) / 4)),
                    1 => assert!(map.read(&0).iter().is_sorted_by_key(|entry| entry.0)),
                    2 => closures::write_in_window_map(map, probe, step, rng),
                    _ => {}
                }
            }
        },
        |map, step, meanwhile| {
            let views = [0, 1, step / 4].map(|key| map.read(&key));
            let sums = || views.each_ref().map(|view| sum(view.iter()));
            let before = sums();
            meanwhile();
            assert_eq!(sums(), before);
        },
        closures::wait_in_window_map,
    )
}

fn window_set(setup: &Setup) -> Subject {
    let build = || {
        WindowSet::<u64>::builder()
            .max_age(setup.age)
            .max_len(setup.bound() * 3 / 4)
            .on_remove(setup.probe.listener(|member: &u64| *member))
            .delivery(setup.mode.delivery)
            .clock(setup.clock())
            .build()
            .unwrap()
    };
    let age = setup.age;
    setup.subject(
        build,
        move |set, probe, steps, rng| {
            for step in steps {
                let member = key(step, rng);
                let is_new = match unusual_life(age, rng) {
                    Some(life) => set.insert_with_ttl(member, life),
                    None => set.insert(member),
                };
                if is_new {
                    probe.accept(member);
                }
                if rng.u8(..32) == 0 {
                    set.remove(&key(step, rng));
                }
            }
        },
        |set, _, meanwhile| {
            let view = set.read();
            let mut walk = view.iter();
            let begun: Vec<_> = walk.by_ref().take(100).collect();
            meanwhile();
            assert!(
                begun
                    .into_iter()
                    .chain(walk)
                    .is_sorted_by_key(|entry| entry.0)
            );
        },
        closures::none,
    )
}

fn ttl_map(setup: &Setup) -> Subject {
    let build = || {
        TtlMap::<u64, Value>::builder()
            .expire_after_access(setup.age)
            .max_len(setup.bound() * 3 / 4)
            .on_remove(setup.probe.listener(|value: &Value| **value))
            .delivery(setup.mode.delivery)
            .clock(setup.clock())
            .build()
            .unwrap()
    };
    let age = setup.age;
    // A value ends in its key.
    let belongs = |key: u64, value: &Value| key as u32 == **value as u32;
    setup.subject(
        build,
        move |map, probe, steps, rng| {
            for step in steps {
                let (written, other) = (key(step, rng), key(step, rng));
                let value = rng.u64(..) << 32 | u64::from(written as u32);
                match unusual_life(age, rng) {
                    Some(life) => map.insert_with_ttl(written, Box::new(value), life),
                    None => map.insert(written, Box::new(value)),
                }
                probe.accept(value);
                let found = match rng.u8(..32) {
                    0 => map.remove(&other),
                    _ => map.get(&other),
                };
                assert!(found.is_none_or(|value| belongs(other, &value)));
                if rng.u8(..32) == 0 {
                    closures::write_in_ttl_map(map, probe, step, rng);
                }
            }
        },
        |map, _, meanwhile| {
            let mut walk = map.iter();
            let first = walk.next();
            meanwhile();
            assert!(
                first
                    .into_iter()
                    .chain(walk)
                    .all(|(key, value)| key as u32 == *value as u32)
            );
        },
        closures::wait_in_ttl_map,
    )
}

fn ttl_queue(setup: &Setup) -> Subject {
    let build = || {
        let probe = Arc::clone(&setup.probe);
        TtlQueue::<Value>::builder(setup.age)
            .max_len(setup.bound() * 3 / 4)
            .on_expire(move |expired| probe.leave(*expired.into_value(), Cause::Expired))
            .delivery(setup.mode.delivery)
            .clock(setup.clock())
            .build()
            .unwrap()
    };
    let age = setup.age;
    setup.subject(
        build,
        move |queue, probe, steps, rng| {
            let mut earlier = None;
            for _ in steps {
                let value = rng.u64(..);
                let ticket = queue
                    .push_with_ttl(Box::new(value), unusual_life(age, rng).unwrap_or(age))
                    .ok();
                match ticket {
                    Some(_) => probe.accept(value),
                    None => probe.refuse(),
                }
                let left = match (rng.u8(..8), earlier) {
                    (0, _) => queue.pop(),
                    (1, Some(ticket)) => queue.take(ticket),
                    (2, Some(ticket)) => {
                        queue.renew(ticket);
                        None
                    }
                    _ => None,
                };
                if let Some(value) = left {
                    probe.leave(*value, Cause::Removed);
                }
                earlier = ticket;
            }
        },
        |_, _, meanwhile| meanwhile(),
        closures::none,
    )
}

fn dedup(setup: &Setup) -> Subject {
    let build = || {
        Dedup::<u64>::builder(setup.age)
            .max_len(setup.bound() * 3 / 4)
            .delivery(setup.mode.delivery)
            .clock(setup.clock())
            .build()
            .unwrap()
    };
    let age = setup.age;
    setup.subject(
        build,
        move |dedup, probe, steps, rng| {
            for step in steps {
                let timestamp = dedup.now() + unusual_life(age, rng).unwrap_or(age) - age;
                match dedup.insert_at(&key(step, rng), timestamp) {
                    Ok(true) => probe.accept(0),
                    Ok(false) => {}
                    Err(_) => probe.refuse(),
                }
                if rng.u8(..32) == 0 {
                    dedup.remove(&key(step, rng));
                }
            }
        },
        |_, _, meanwhile| meanwhile(),
        closures::none,
    )
}

fn rate_limiter(setup: &Setup) -> Subject {
    let build = || {
        RateLimiter::<u64>::builder(20, setup.age)
            .max_keys(setup.bound() / 4)
            .delivery(setup.mode.delivery)
            .clock(setup.clock())
            .build()
            .unwrap()
    };
    setup.subject(
        build,
        |limiter, probe, steps, rng| {
            for step in steps {
                let key = key(step, rng) / 4;
                let is_allowed = match rng.u8(..8) {
                    0 => limiter
                        .request(&key)
                        .reserve()
                        .map(|call| call.settle(2))
                        .is_ok(),
                    _ => limiter.check(&key).is_allowed(),
                };
                match is_allowed {
                    true => probe.accept(0),
                    false => probe.refuse(),
                }
            }
        },
        |_, _, meanwhile| meanwhile(),
        closures::none,
    )
}
