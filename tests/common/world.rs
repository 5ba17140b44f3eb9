//! Random settings and time for a model test, and the account of what a model says has left.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use fastrand::Rng;
use transom::{Cause, Delivery, ManualClock, Notice, Stats, Store, Timestamp};

use super::{DELIVERIES, Hashing, Number};

/// A saturated deadline.
pub const NEVER: Timestamp = Timestamp::MAX;

pub fn has_passed(deadline: Timestamp, now: Timestamp) -> bool {
    deadline <= now && deadline != NEVER
}

/// Time moves in whole ticks, so that calls often land exactly on a deadline.
pub struct World {
    pub clock: ManualClock,
    pub delivery: Delivery,
    pub hashing: Hashing,
    pub max_keys: Option<usize>,
    pub keys: u64,
    tick: u64,
}

impl World {
    pub fn new(rng: &mut Rng) -> Self {
        let tick = pick(rng, &[1, 61, 1_000_000_000, 1 << 44, 1 << 55]);
        let start = pick(rng, &[0, 1_700_000_000 << 30, u64::MAX - 150 * tick]);
        let keys = pick(rng, &[2, 12, 12, 400]);
        Self {
            clock: ManualClock::new(Timestamp::from_nanos(start)),
            delivery: pick(rng, &DELIVERIES),
            hashing: pick(rng, &Hashing::ALL),
            max_keys: (rng.u8(..3) == 0).then(|| rng.usize(1..=keys as usize / 2)),
            keys,
            tick,
        }
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub fn key(&self, rng: &mut Rng) -> u64 {
        rng.u64(..self.keys)
    }

    pub fn ticks(&self, n: u64) -> Duration {
        Duration::from_nanos(n * self.tick)
    }

    /// Never zero.
    pub fn interval(&self, rng: &mut Rng) -> Duration {
        match rng.u8(..16) {
            0 => Duration::MAX,
            1..4 => self.ticks(rng.u64(1..200)),
            _ => self.ticks(rng.u64(1..20)),
        }
    }

    pub fn timestamp(&self, rng: &mut Rng) -> Timestamp {
        match rng.u8(..60) {
            0 => Timestamp::MIN,
            1 => Timestamp::MAX,
            2..40 => self.now() - self.ticks(rng.u64(..20)),
            _ => self.now() + self.ticks(rng.u64(..10)),
        }
    }

    pub fn advance(&self, rng: &mut Rng) {
        let most = if rng.u8(..40) == 0 { 60 } else { 3 };
        self.clock.advance(self.ticks(rng.u64(..most)));
    }

    /// Checks a store's `next_deadline` against the times at which the model has something to report.
    #[track_caller]
    pub fn check_next(&self, next: Option<Timestamp>, dues: impl Iterator<Item = Timestamp>) {
        let due = dues.min().unwrap_or(NEVER);
        assert!(next.unwrap_or(NEVER) <= due, "{next:?} is after {due:?}");
    }

    /// Sweeps whole or in small steps, and checks that nothing is due afterwards.
    #[track_caller]
    pub fn sweep(&self, store: &impl Store, rng: &mut Rng) {
        if rng.bool() {
            store.sweep();
        } else {
            let step = rng.usize(1..5);
            assert!((0..100_000).any(|_| !store.sweep_at_most(step)));
        }
        assert!(store.next_deadline().is_none_or(|next| next > self.now()));
        assert_eq!(store.stats().overdue, Duration::ZERO);
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure {
    pub key: u64,
    pub value: u64,
    pub timestamp: Timestamp,
    pub cause: Cause,
}

/// The notices that a store owes. Values must be unique.
pub struct Debts {
    /// By value, with the time at which each left.
    owed: HashMap<u64, (Departure, Timestamp)>,
    heard: Receiver<(Departure, Timestamp)>,
    paid: HashMap<Cause, u64>,
}

impl Debts {
    /// The account, and the listener that pays into it.
    pub fn new<N: Number>() -> (Self, impl Fn(Notice<'_, N, N>) + Send + Sync + 'static) {
        let (tell, heard) = mpsc::channel();
        let listener = move |notice: Notice<'_, N, N>| {
            let departure = Departure {
                key: (*notice.key()).into(),
                value: (*notice.value()).into(),
                timestamp: notice.timestamp(),
                cause: notice.cause(),
            };
            tell.send((departure, notice.removed_at())).unwrap();
        };
        let (owed, paid) = Default::default();
        (Self { owed, heard, paid }, listener)
    }

    pub fn owe(&mut self, departure: Departure, since: Timestamp) {
        self.owed.insert(departure.value, (departure, since));
    }

    pub fn dues(&self) -> impl Iterator<Item = Timestamp> {
        self.owed.values().map(|&(_, since)| since)
    }

    /// Checks off the notices that have come, and returns how many.
    #[track_caller]
    pub fn collect(&mut self, now: Timestamp) -> usize {
        let mut count = 0;
        for (departure, removed_at) in self.heard.try_iter() {
            let owed = self.owed.remove(&departure.value);
            let (expected, since) = owed.unwrap_or_else(|| panic!("{departure:?} was not owed"));
            assert_eq!(departure, expected);
            assert!((since..=now).contains(&removed_at), "{departure:?}");
            *self.paid.entry(departure.cause).or_default() += 1;
            count += 1;
        }
        count
    }

    /// Checks the notices of a call other than a sweep.
    #[track_caller]
    pub fn after_call(&mut self, world: &World) {
        let heard = self.collect(world.now());
        if world.delivery == Delivery::OnSweep {
            assert_eq!(heard, 0, "notices outside a sweep");
        } else {
            let mut waiting = self.owed.values();
            let held_back = waiting.find(|(departure, _)| departure.cause != Cause::Expired);
            assert_eq!(held_back, None);
        }
    }

    #[track_caller]
    pub fn after_sweep(&mut self, world: &World) {
        self.collect(world.now());
        assert!(self.owed.is_empty(), "unreported: {:?}", self.owed);
    }

    #[track_caller]
    pub fn check_stats(&self, stats: &Stats, live: usize, now: Timestamp) {
        for (&cause, &paid) in &self.paid {
            assert_eq!(stats.gone_by(cause), paid, "{cause:?}");
        }
        assert_eq!(stats.gone(), self.paid.values().sum::<u64>());
        assert_eq!(stats.resident as usize, live + self.owed.len());
        assert_eq!(stats.panics, 0);
        let oldest = self.dues().min().unwrap_or(now);
        assert_eq!(stats.overdue, now.duration_since(oldest), "overdue");
    }
}
