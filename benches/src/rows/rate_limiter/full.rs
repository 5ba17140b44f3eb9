//! New keys at `max_keys`. Each takes the place of an expired key, or is refused.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use transom::{Clock, RateLimiter, Timestamp};

use super::{KEYS, LIMIT};
use crate::input::{WorkClock, new_keys};
use crate::{Foldhash, Load, Row, Setup};

/// Twice as many keys come in a span as there are places.
const CALLS_PER_SPAN: u64 = 2 * KEYS;
const SPAN: Duration = WorkClock::span(CALLS_PER_SPAN);

pub(super) fn row() -> Row {
    let workload = "new keys at a `max_keys` of 100 k, half of them refused";
    let peer = "`Mutex` of a `HashMap<K, VecDeque>` and a FIFO";
    Row::speed("rate-limiter/full", workload, ours).peer(peer, &[], locked)
}

fn flood(
    setup: Setup,
    clock: WorkClock,
    allows: impl Fn(u64) -> bool + Clone + Send + 'static,
) -> Load {
    Load::new(setup, |thread| {
        let (allows, clock, key) = (allows.clone(), clock.clone(), new_keys(setup, thread));
        move |step| {
            clock.tick(step);
            allows(key(step))
        }
    })
    .warm(4 * CALLS_PER_SPAN)
    // The places fill in one half of each span, and keys are refused in the other.
    .with_period(2 * CALLS_PER_SPAN)
}

fn ours(setup: Setup) -> Load {
    let clock = WorkClock::default();
    let limiter = RateLimiter::<u64>::builder(LIMIT, SPAN)
        .hasher(Foldhash::default())
        .max_keys(KEYS as usize)
        .clock(clock.clone())
        .build()
        .unwrap();
    let shared = limiter.clone();
    flood(setup, clock, move |key| shared.check(&key).is_allowed())
        .holding(move || limiter.stats().resident)
}

#[derive(Default)]
struct Logs {
    /// The deadlines of each key's calls.
    by_key: HashMap<u64, VecDeque<Timestamp>, Foldhash>,
    /// The deadline and the key of every call, oldest first.
    calls: VecDeque<(Timestamp, u64)>,
}

impl Logs {
    fn allows(&mut self, key: u64, now: Timestamp) -> bool {
        while let Some((_, key)) = self.calls.pop_front_if(|call| call.0 <= now) {
            let log = self.by_key.get_mut(&key).expect("each call is in a log");
            log.pop_front();
            if log.is_empty() {
                self.by_key.remove(&key);
            }
        }
        let fits = match self.by_key.get(&key) {
            Some(log) => log.len() < LIMIT as usize,
            None => self.by_key.len() < KEYS as usize,
        };
        if fits {
            self.by_key.entry(key).or_default().push_back(now + SPAN);
            self.calls.push_back((now + SPAN, key));
        }
        fits
    }
}

fn locked(setup: Setup) -> Load {
    let (clock, logs) = (WorkClock::default(), Arc::<Mutex<Logs>>::default());
    let shared = Arc::clone(&logs);
    flood(setup, clock.clone(), move |key| {
        let now = clock.now();
        shared.lock().allows(key, now)
    })
    .holding(move || logs.lock().calls.len() as u64)
}
