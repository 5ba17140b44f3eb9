//! The calls that the soak makes on each kind of store. They include those that only that kind has.
//!
//! Values are boxed, so that one that leaks shows on the heap, and one that is read after it was
//! freed upsets the accounts.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use transom::{
    Cause, Dedup, Histogram, RateLimiter, Rollup, RollupMap, Summary, Timestamp, TtlMap, TtlQueue,
    Window, WindowMap, WindowSet,
};

use crate::closures;
use crate::common::kit::rollup_map::Entries;
use crate::common::kit::{self, Kind};
use crate::group::{Group, Plan};
use crate::probe::Probe;

pub type Value = Box<u64>;

/// The most entries in a key of a `WindowMap`.
pub const PER_KEY: usize = 32;

pub trait Workload: Send + Sync {
    /// `age` is how long most entries live.
    fn take_steps(&self, probe: &Probe, age: Duration, steps: Range<u64>, rng: &mut Rng);

    /// Holds a view or an iterator during `meanwhile`. It is given the number of a recent step.
    fn read_slowly(&self, _step: u64, meanwhile: &mut dyn FnMut()) {
        meanwhile();
    }

    /// Waits in each closure that the store takes. It is given a number that no step or earlier call has.
    fn call_slowly(&self, _: &Probe, _number: u64, meanwhile: &mut dyn FnMut()) {
        meanwhile();
    }
}

pub fn group(plan: &Plan) -> Group {
    // Where a key has several entries, four steps share it.
    let (entries, keys) = (plan.bound * 3 / 4, plan.bound / 4);
    macro_rules! of {
        ($builder:expr, $capacity:expr) => {
            plan.group(|| $builder(plan.setup($capacity)).build().unwrap())
        };
    }
    match plan.kind {
        Kind::Window => of!(kit::window::builder::<Value, _>, plan.bound),
        Kind::Rollup => of!(kit::rollup::summarizing::<Value, _, Latencies>, plan.bound),
        Kind::WindowMap => of!(kit::window_map::builder::<Value, _>, keys),
        Kind::RollupMap => of!(kit::rollup_map::tiered::<Value, _>, keys),
        Kind::WindowSet => of!(kit::window_set::builder::<u64, _>, entries),
        Kind::TtlMap => of!(kit::ttl_map::builder::<Value, _>, entries),
        Kind::TtlQueue => of!(kit::ttl_queue::builder::<Value, _>, entries),
        Kind::Dedup => of!(kit::dedup::builder::<u64, _>, entries),
        Kind::RateLimiter => of!(kit::rate_limiter::builder::<u64, _>, keys),
    }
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

impl Workload for Window<Value> {
    fn take_steps(&self, probe: &Probe, age: Duration, steps: Range<u64>, rng: &mut Rng) {
        let mut writer = rng.bool().then(|| self.writer());
        for _ in steps {
            let value = rng.u64(..);
            if rng.u8(..16) == 0 {
                match self.insert_at(self.now() - age / 10 * rng.u32(..12), Box::new(value)) {
                    Ok(()) => probe.accept(value),
                    Err(_) => probe.refuse(),
                }
                continue;
            }
            if let Some(life) = unusual_life(age, rng) {
                match self.insert_at(self.now() + life - age, Box::new(value)) {
                    Ok(()) => probe.accept(value),
                    Err(_) => probe.refuse(),
                }
                continue;
            }
            match &mut writer {
                Some(writer) => writer.insert(Box::new(value)),
                None => self.insert(Box::new(value)),
            }
            probe.accept(value);
        }
        let view = self.read();
        assert!(view.iter().rev().take(50).is_sorted_by(|a, b| a.0 >= b.0));
    }

    fn read_slowly(&self, _: u64, meanwhile: &mut dyn FnMut()) {
        let view = self.read();
        let before = (view.len(), sum(view.iter()));
        meanwhile();
        assert_eq!((view.iter().count(), sum(view.iter())), before);
    }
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

impl Workload for Rollup<Value, Latencies> {
    fn take_steps(&self, probe: &Probe, age: Duration, steps: Range<u64>, rng: &mut Rng) {
        let mut writer = rng.bool().then(|| self.writer());
        for _ in steps {
            let value = Box::new(rng.u64(..=Latencies::LONGEST));
            let timestamp = match rng.u8(..16) {
                0 => self.now() - age / 10 * rng.u32(..12),
                _ => self.now() + unusual_life(age, rng).unwrap_or(age) - age,
            };
            let inserted = match &mut writer {
                Some(writer) => writer.insert_at(timestamp, value),
                None => self.insert_at(timestamp, value),
            };
            match inserted {
                Ok(()) => probe.accept(0),
                Err(_) => probe.refuse(),
            }
        }
        if rng.u8(..8) == 0 {
            let longest = self.summarize_within(age / 2).0.quantile(1.0);
            assert!(longest.is_none_or(|longest| longest < 2 * Latencies::LONGEST));
        }
    }

    fn read_slowly(&self, _: u64, meanwhile: &mut dyn FnMut()) {
        let mut slots = self.slots(..);
        let first = slots.next();
        meanwhile();
        assert!(
            first
                .into_iter()
                .chain(slots)
                .is_sorted_by_key(|slot| slot.0)
        );
    }
}

impl Workload for WindowMap<u64, Value> {
    fn take_steps(&self, probe: &Probe, age: Duration, steps: Range<u64>, rng: &mut Rng) {
        for step in steps {
            let value = rng.u64(..);
            let (written, boxed) = (key(step, rng) / 4, Box::new(value));
            let len = match unusual_life(age, rng) {
                Some(life) => self.insert_at(&written, self.now() + life - age, boxed),
                None => Ok(self.insert(&written, boxed)),
            };
            match len {
                Ok(..=PER_KEY) => probe.accept(value),
                Ok(len) => panic!("a key has {len} entries"),
                Err(_) => probe.refuse(),
            }
            match rng.u8(..32) {
                0 => _ = self.remove(&(key(step, rng) / 4)),
                1 => assert!(self.read(&0).iter().is_sorted_by_key(|entry| entry.0)),
                2 => closures::write_in_window_map(self, probe, step, rng),
                _ => {}
            }
        }
    }

    fn read_slowly(&self, step: u64, meanwhile: &mut dyn FnMut()) {
        let views = [0, 1, step / 4].map(|key| self.read(&key));
        let sums = || views.each_ref().map(|view| sum(view.iter()));
        let before = sums();
        meanwhile();
        assert_eq!(sums(), before);
    }

    fn call_slowly(&self, probe: &Probe, number: u64, meanwhile: &mut dyn FnMut()) {
        closures::wait_in_window_map(self, probe, number, meanwhile);
    }
}

impl Workload for RollupMap<u64, Value, Entries<Value>> {
    fn take_steps(&self, probe: &Probe, age: Duration, steps: Range<u64>, rng: &mut Rng) {
        for step in steps {
            let value = rng.u64(..);
            let timestamp = match rng.u8(..16) {
                0 => self.now() - age / 10 * rng.u32(..12),
                _ => self.now() + unusual_life(age, rng).unwrap_or(age) - age,
            };
            match self.insert_at(&(key(step, rng) / 4), timestamp, Box::new(value)) {
                Ok(()) => probe.accept(value),
                Err(_) => probe.refuse(),
            }
            match rng.u8(..32) {
                0 => _ = self.remove(&(key(step, rng) / 4)),
                1 => assert!(
                    self.read(&(step / 4))
                        .slots(..)
                        .is_sorted_by_key(|slot| slot.0)
                ),
                2 => self.call_slowly(probe, step, &mut || {
                    self.insert(&(key(step, rng) / 4), Box::new(step));
                    probe.accept(step);
                }),
                _ => {}
            }
        }
    }

    fn read_slowly(&self, step: u64, meanwhile: &mut dyn FnMut()) {
        let views = [0, 1, step / 4].map(|key| self.read(&key));
        let values = || views.each_ref().map(|view| view.summarize(..).0);
        let before = values();
        meanwhile();
        assert_eq!(values(), before);
    }

    fn call_slowly(&self, probe: &Probe, number: u64, meanwhile: &mut dyn FnMut()) {
        closures::wait_in_rollup_map(self, probe, number, meanwhile);
    }
}

impl Workload for WindowSet<u64> {
    fn take_steps(&self, probe: &Probe, age: Duration, steps: Range<u64>, rng: &mut Rng) {
        for step in steps {
            let member = key(step, rng);
            let is_new = match unusual_life(age, rng) {
                Some(life) => self.insert_with_ttl(member, life),
                None => self.insert(member),
            };
            if is_new {
                probe.accept(member);
            }
            if rng.u8(..32) == 0 {
                self.remove(&key(step, rng));
            }
        }
    }

    fn read_slowly(&self, _: u64, meanwhile: &mut dyn FnMut()) {
        let (began, view) = (self.now(), self.read());
        let mut walk = view.iter();
        let mut met: Vec<_> = walk.by_ref().take(100).collect();
        meanwhile();
        met.extend(walk);
        // One that has moved meanwhile may come last.
        let unmoved = met.iter().filter(|entry| entry.0 < began);
        assert!(unmoved.is_sorted_by_key(|entry| entry.0));
        let members: HashSet<_> = met.iter().map(|entry| entry.1).collect();
        assert_eq!(members.len(), met.len());
    }
}

/// A value of a `TtlMap` ends in its key.
fn belongs(key: u64, value: &Value) -> bool {
    key as u32 == **value as u32
}

impl Workload for TtlMap<u64, Value> {
    fn take_steps(&self, probe: &Probe, age: Duration, steps: Range<u64>, rng: &mut Rng) {
        for step in steps {
            let (written, other) = (key(step, rng), key(step, rng));
            let value = rng.u64(..) << 32 | u64::from(written as u32);
            match unusual_life(age, rng) {
                Some(life) => self.insert_with_ttl(written, Box::new(value), life),
                None => self.insert(written, Box::new(value)),
            }
            probe.accept(value);
            let found = match rng.u8(..32) {
                0 => self.remove(&other),
                _ => self.get(&other),
            };
            assert!(found.is_none_or(|value| belongs(other, &value)));
            if rng.u8(..32) == 0 {
                closures::write_in_ttl_map(self, probe, step, rng);
            }
        }
    }

    fn read_slowly(&self, _: u64, meanwhile: &mut dyn FnMut()) {
        let mut walk = self.iter();
        let first = walk.next();
        meanwhile();
        assert!(
            first
                .into_iter()
                .chain(walk)
                .all(|(key, value)| belongs(key, &value))
        );
    }

    fn call_slowly(&self, probe: &Probe, number: u64, meanwhile: &mut dyn FnMut()) {
        closures::wait_in_ttl_map(self, probe, number, meanwhile);
    }
}

impl Workload for TtlQueue<Value> {
    fn take_steps(&self, probe: &Probe, age: Duration, steps: Range<u64>, rng: &mut Rng) {
        let mut earlier = None;
        for _ in steps {
            let value = rng.u64(..);
            let ticket = self
                .push_with_ttl(Box::new(value), unusual_life(age, rng).unwrap_or(age))
                .ok();
            match ticket {
                Some(_) => probe.accept(value),
                None => probe.refuse(),
            }
            let left = match (rng.u8(..8), earlier) {
                (0, _) => self.pop(),
                (1, Some(ticket)) => self.take(ticket),
                (2, Some(ticket)) => {
                    self.renew(ticket);
                    None
                }
                _ => None,
            };
            if let Some(value) = left {
                probe.leave(*value, Cause::Removed);
            }
            earlier = ticket;
        }
    }
}

impl Workload for Dedup<u64> {
    fn take_steps(&self, probe: &Probe, age: Duration, steps: Range<u64>, rng: &mut Rng) {
        for step in steps {
            let timestamp = self.now() + unusual_life(age, rng).unwrap_or(age) - age;
            match self.insert_at(&key(step, rng), timestamp) {
                Ok(true) => probe.accept(0),
                Ok(false) => {}
                Err(_) => probe.refuse(),
            }
            if rng.u8(..32) == 0 {
                self.remove(&key(step, rng));
            }
        }
    }
}

impl Workload for RateLimiter<u64> {
    fn take_steps(&self, probe: &Probe, _: Duration, steps: Range<u64>, rng: &mut Rng) {
        for step in steps {
            let key = key(step, rng) / 4;
            let is_allowed = match rng.u8(..8) {
                0 => self
                    .request(&key)
                    .reserve()
                    .map(|call| call.settle(2))
                    .is_ok(),
                _ => self.check(&key).is_allowed(),
            };
            match is_allowed {
                true => probe.accept(0),
                false => probe.refuse(),
            }
        }
    }
}
