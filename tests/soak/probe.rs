//! What watches one store: its accounts, its heap, and the brake on its sweeper.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use transom::{Cause, Clock, ManualClock, Stats, Timestamp};

use crate::common::{CAUSES, Meter};

pub const SWEEPER: &str = "transom-sweeper";

thread_local!(static IS_SWEEPER: bool = thread::current().name() == Some(SWEEPER));

/// Counts and wrapping sums, so that the accounts take no more memory as the run goes on.
pub struct Probe {
    pub meter: Meter,
    pub hold_sweeper: AtomicBool,
    pub sweeper_is_held: AtomicBool,
    /// Takes one more step, from inside the listener. It is given a random number.
    pub retry: OnceLock<Box<dyn Fn(u64) + Send + Sync>>,
    accepted: AtomicU64,
    refused: AtomicU64,
    gone: [AtomicU64; CAUSES.len()],
    /// The values that went in, less those that came out.
    balance: AtomicU64,
}

impl Probe {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            meter: Meter::new(),
            hold_sweeper: AtomicBool::new(false),
            sweeper_is_held: AtomicBool::new(false),
            retry: OnceLock::new(),
            accepted: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            gone: Default::default(),
            balance: AtomicU64::new(0),
        })
    }

    pub fn accept(&self, value: u64) {
        self.accepted.fetch_add(1, Relaxed);
        self.balance.fetch_add(value, Relaxed);
    }

    pub fn refuse(&self) {
        self.refused.fetch_add(1, Relaxed);
    }

    pub fn leave(&self, value: u64, cause: Cause) {
        let index = CAUSES.iter().position(|known| *known == cause).unwrap();
        // Before it counts as gone, so that the accounts do not settle between the two.
        if cause == Cause::Expired && fastrand::u8(..8) == 0 {
            self.retry.get().unwrap()(fastrand::u64(..));
        }
        self.gone[index].fetch_add(1, Relaxed);
        self.balance.fetch_sub(value, Relaxed);
        self.brake();
    }

    fn brake(&self) {
        if self.hold_sweeper.load(Relaxed) && IS_SWEEPER.with(|is| *is) {
            self.sweeper_is_held.store(true, Relaxed);
            while self.hold_sweeper.load(Relaxed) {
                thread::sleep(Duration::from_millis(5));
            }
            self.sweeper_is_held.store(false, Relaxed);
        }
    }

    /// Whether the store is empty, and its counts agree with what callers and listeners saw.
    pub fn is_settled(&self, stats: &Stats, has_listener: bool) -> bool {
        let heard = |(cause, gone): (_, &AtomicU64)| gone.load(Relaxed) == stats.gone_by(cause);
        stats.accepted == self.accepted.load(Relaxed)
            && stats.refused == self.refused.load(Relaxed)
            && stats.gone() == stats.accepted
            && stats.panics == 0
            && (!has_listener
                || CAUSES.into_iter().zip(&self.gone).all(heard) && self.balance.load(Relaxed) == 0)
    }

    pub fn accounts(&self) -> String {
        format!(
            "accepted {:?}, refused {:?}, gone {:?}, balance {:?}",
            self.accepted, self.refused, self.gone, self.balance
        )
    }
}

/// The run's time. Reading it puts the store's sweeper on the store's meter.
#[derive(Clone)]
pub struct ProbedClock {
    pub time: ManualClock,
    pub probe: Arc<Probe>,
    /// A store with no listener has its sweeper held here.
    pub brakes: bool,
}

impl Clock for ProbedClock {
    fn now(&self) -> Timestamp {
        if IS_SWEEPER.with(|is| *is) {
            self.probe.meter.adopt_thread();
            if self.brakes {
                self.probe.brake();
            }
        }
        self.time.now()
    }
}
