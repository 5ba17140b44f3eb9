//! Several limits, costs, corrections, bookings, resolutions and fixed periods, against a plain list of calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use transom::{Decision, RateLimiter, RateLimiterBuilder, Refusal, Reservation, Timestamp};

use crate::common::for_each_seed;
use crate::common::world::{NEVER, World, has_passed, pick};

#[derive(Clone, Copy, Debug)]
struct Limit {
    quota: u64,
    per: Duration,
    resolution: Option<Duration>,
    origin: Option<Timestamp>,
}

impl Limit {
    fn deadline(&self, time: Timestamp) -> Timestamp {
        if let Some(origin) = self.origin {
            let [time, origin] = [time, origin].map(|it| i128::from(it.as_nanos()));
            let per = self.per.as_nanos().min(u64::MAX.into()) as i128;
            let end = origin + ((time - origin).div_euclid(per) + 1) * per;
            return end.try_into().map_or(NEVER, Timestamp::from_nanos);
        }
        let slot = self.resolution.map_or(1, |slot| slot.as_nanos() as u64);
        let first = time.as_nanos() / slot * slot;
        Timestamp::from_nanos(first.saturating_add(slot - 1)) + self.per
    }
}

#[derive(Clone, Copy)]
struct Call {
    id: usize,
    time: Timestamp,
    cost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Answer {
    reason: Option<Refusal>,
    used: u64,
    remaining: u64,
    retry_after: Option<Duration>,
    limit: u64,
    per: Duration,
    reset_after: Duration,
}

impl From<Decision> for Answer {
    fn from(decision: Decision) -> Self {
        Self {
            reason: decision.reason(),
            used: decision.used(),
            remaining: decision.remaining(),
            retry_after: decision.retry_after(),
            limit: decision.limit(),
            per: decision.per(),
            reset_after: decision.reset_after(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Peek,
    Check,
    Reserve(Duration),
}

fn wait(until: Timestamp, now: Timestamp) -> Duration {
    if until == NEVER {
        Duration::MAX
    } else {
        until.duration_since(now)
    }
}

/// The answer to a call on a key whose `calls` are in order, and the time at which it fits.
fn judge(
    limits: &[Limit],
    calls: &[Call],
    cost: u64,
    kind: Kind,
    now: Timestamp,
) -> (Answer, Timestamp) {
    let counted = |limit: Limit| {
        let counts =
            move |call: &&Call| call.cost > 0 && !has_passed(limit.deadline(call.time), now);
        calls.iter().filter(counts)
    };
    let used = |limit: Limit| {
        counted(limit)
            .map(|call| u128::from(call.cost))
            .sum::<u128>()
    };
    let left = |limit: Limit| u128::from(limit.quota).saturating_sub(used(limit)) as u64;
    let booked = calls
        .last()
        .map(|last| last.time)
        .filter(|&last| last > now);
    let mut fits_at = booked.filter(|_| cost > 0);
    for &limit in limits.iter().filter(|_| cost > 0) {
        let mut total = used(limit) + u128::from(cost);
        for call in counted(limit) {
            if total > limit.quota.into() {
                total -= u128::from(call.cost);
                fits_at = fits_at.max(Some(limit.deadline(call.time)));
            }
        }
    }
    let reason = match (fits_at, kind) {
        _ if limits.iter().any(|limit| cost > limit.quota) => Some(Refusal::NeverFits),
        (None, _) => None,
        (Some(time), Kind::Reserve(most)) if time != NEVER && wait(time, now) <= most => None,
        _ => Some(Refusal::OverLimit),
    };
    let tightest = *limits
        .iter()
        .min_by_key(|&&limit| (left(limit), Reverse(limit.per)))
        .unwrap();
    let charged = if reason.is_none() && kind != Kind::Peek {
        cost
    } else {
        0
    };
    let time = fits_at.unwrap_or(now);
    let remaining = booked.map_or(left(tightest).saturating_sub(charged), |_| 0);
    // Under each limit, calls expire oldest first until more than that is left.
    let rises_at = |&limit: &Limit| {
        let new = (charged > 0).then_some((time, charged));
        let mut all: Vec<_> = counted(limit)
            .map(|it| (it.time, it.cost))
            .chain(new)
            .collect();
        all.sort();
        let (mut total, mut rises_at) = (used(limit) + u128::from(charged), now);
        for (time, cost) in all {
            if total + u128::from(remaining) >= limit.quota.into() {
                total -= u128::from(cost);
                rises_at = limit.deadline(time);
            }
        }
        (remaining < limit.quota).then_some(rises_at)
    };
    let rises_at: Option<Vec<_>> = limits.iter().map(rises_at).collect();
    let last_booking = booked.max((charged > 0).then_some(time));
    let rises_at = rises_at.and_then(|each| each.into_iter().chain(last_booking).max());
    let answer = Answer {
        reason,
        used: (used(tightest) + u128::from(charged)).min(u64::MAX.into()) as u64,
        remaining,
        retry_after: (reason == Some(Refusal::OverLimit)).then(|| wait(time, now)),
        limit: tightest.quota,
        per: tightest.per,
        reset_after: rises_at.map_or(Duration::ZERO, |rises_at| wait(rises_at, now)),
    };
    (answer, time)
}

fn builder(limits: &[Limit]) -> RateLimiterBuilder<u64> {
    let slotted = |builder, limit: &Limit| {
        let builder = (limit.origin.into_iter()).fold(builder, RateLimiterBuilder::fixed);
        (limit.resolution.into_iter()).fold(builder, RateLimiterBuilder::resolution)
    };
    let first = slotted(
        RateLimiter::builder(limits[0].quota, limits[0].per),
        &limits[0],
    );
    (limits[1..].iter()).fold(first, |builder, limit| {
        slotted(builder.and(limit.quota, limit.per), limit)
    })
}

/// A reservation, with its key and call unless the key has been removed since.
type Held = (Option<(u64, Call)>, Reservation<u64>);

struct Pair {
    world: World,
    limits: Vec<Limit>,
    limiter: RateLimiter<u64, crate::common::Hashing>,
    keys: BTreeMap<u64, Vec<Call>>,
    held: Vec<Held>,
    accepted: usize,
}

impl Pair {
    fn new(world: World, limits: Vec<Limit>) -> Self {
        let builder = builder(&limits).max_keys(world.max_keys.unwrap_or(usize::MAX));
        let builder = builder.hasher(world.hashing).delivery(world.delivery);
        let limiter = builder.clock(world.clock.clone()).build().unwrap();
        Self {
            world,
            limits,
            limiter,
            keys: BTreeMap::new(),
            held: Vec::new(),
            accepted: 0,
        }
    }

    fn calls(&self, key: u64) -> &[Call] {
        self.keys.get(&key).map_or(&[], |calls| calls)
    }

    fn insert(&mut self, key: u64, call: Call) {
        let calls = self.keys.entry(key).or_default();
        calls.insert(calls.partition_point(|it| it.time <= call.time), call);
    }

    fn record(&mut self, key: u64, time: Timestamp, cost: u64) -> Call {
        let id = self.accepted;
        self.insert(key, Call { id, time, cost });
        self.accepted += 1;
        Call { id, time, cost }
    }

    fn ask(&mut self, key: u64, cost: u64, quotas: &[u64], kind: Kind) {
        let mut limits = self.limits.clone();
        (limits.iter_mut().zip(quotas)).for_each(|(limit, &quota)| limit.quota = quota);
        let (mut expected, time) = judge(&limits, self.calls(key), cost, kind, self.world.now());
        let is_kept =
            expected.reason.is_none() && kind != Kind::Peek && (cost > 0 || kind != Kind::Check);
        let most = self.world.max_keys.unwrap_or(usize::MAX);
        let is_full = self.calls(key).is_empty() && self.keys.len() >= most;
        if is_kept && is_full && cost > 0 {
            (expected.reason, expected.reset_after) = (Some(Refusal::Full), Duration::ZERO);
            (expected.used, expected.remaining) = (0, 0);
        }
        let request = self.limiter.request(&key).cost(cost).limits(quotas);
        let (decision, reservation) = match kind {
            Kind::Peek => (request.peek(), None),
            Kind::Check => (request.check(), None),
            Kind::Reserve(most) => match request.reserve_within(most) {
                Ok(reservation) => (reservation.decision(), Some(reservation)),
                Err(decision) => (decision, None),
            },
        };
        assert_eq!(Answer::from(decision), expected, "{limits:?}, cost {cost}");
        if is_kept && !is_full {
            let call = self.record(key, time, cost);
            if let Some(reservation) = reservation {
                assert_eq!(reservation.ready_at(), time);
                self.held.push((Some((key, call)), reservation));
            }
        }
    }

    /// Settles a reservation, or drops it.
    fn close(&mut self, position: usize, actual: Option<u64>) {
        let (call, reservation) = self.held.swap_remove(position);
        actual
            .into_iter()
            .zip([reservation])
            .for_each(|(actual, it)| it.settle(actual));
        let Some((key, Call { id, time, cost })) = call else {
            return;
        };
        if let Some(actual) = actual.filter(|&actual| actual > cost) {
            let (id, time, cost) = (usize::MAX, time.max(self.world.now()), actual - cost);
            self.insert(key, Call { id, time, cost });
        } else if let Some(calls) = self.keys.get_mut(&key)
            && let Some(position) = calls.iter().position(|call| call.id == id)
        {
            calls[position].cost = actual.unwrap_or(calls[position].cost);
            if calls[position].cost == 0 {
                calls.remove(position);
            }
        }
        self.keys.retain(|_, calls| !calls.is_empty());
    }

    fn deadline(&self, call: &Call) -> Timestamp {
        self.limits
            .iter()
            .map(|limit| limit.deadline(call.time))
            .max()
            .unwrap()
    }

    fn expire(&mut self) {
        let mut keys = std::mem::take(&mut self.keys);
        keys.retain(|_, calls| {
            calls.retain(|call| !has_passed(self.deadline(call), self.world.now()));
            !calls.is_empty()
        });
        self.keys = keys;
    }

    fn compare_whole(&self, rng: &mut Rng) {
        let peek = |(&key, calls): (_, &Vec<_>)| {
            (
                key,
                judge(&self.limits, calls, 1, Kind::Peek, self.world.now()).0,
            )
        };
        let mut listed: Vec<_> = self
            .limiter
            .iter()
            .map(|(key, now)| (key, Answer::from(now)))
            .collect();
        listed.sort_by_key(|(key, _)| *key);
        assert_eq!(listed, self.keys.iter().map(peek).collect::<Vec<_>>());
        self.world.sweep(&self.limiter, rng);
        let stats = self.limiter.stats();
        assert_eq!(
            (self.limiter.key_count(), stats.accepted),
            (self.keys.len(), self.accepted as u64)
        );
        assert!(stats.gone() <= stats.accepted && (stats.resident == 0 || !self.keys.is_empty()));
    }

    /// A restored copy answers as the list does, from now on.
    #[cfg(feature = "serde")]
    fn compare_restored(&self, rng: &mut Rng) {
        let (mut bytes, clock) = (Vec::new(), transom::ManualClock::new(self.world.now()));
        self.limiter.save(&mut bytes).unwrap();
        let copy = builder(&self.limits)
            .clock(clock.clone())
            .restore(&bytes[..])
            .unwrap();
        for _ in 0..6 {
            for (key, calls) in self.keys.iter().take(12) {
                let cost = rng.u64(1..=self.limits[0].quota);
                let (expected, _) = judge(&self.limits, calls, cost, Kind::Peek, copy.now());
                assert_eq!(
                    Answer::from(copy.request(key).cost(cost).peek()),
                    expected,
                    "{:?}",
                    self.limits
                );
            }
            clock.advance(self.world.ticks(rng.u64(..8)));
        }
    }

    fn step(&mut self, key: u64, rng: &mut Rng) {
        let (small, any) = (rng.u64(..8), rng.u64(..=self.limits[0].quota));
        let cost = pick(rng, &[1, 1, 1, 1, 0, small, small, any]);
        let quotas: Vec<_> = (0..rng.usize(..20).saturating_sub(14))
            .map(|_| pick(rng, &[small, any, 40]))
            .collect();
        let waits = [
            Duration::ZERO,
            Duration::ZERO,
            self.world.ticks(rng.u64(..40)),
            Duration::MAX,
        ];
        match rng.u8(..100) {
            0..25 => self.ask(key, cost, &quotas, Kind::Check),
            25..50 => self.ask(key, cost, &quotas, Kind::Reserve(pick(rng, &waits))),
            50..58 => self.ask(key, cost, &quotas, Kind::Peek),
            58..78 if !self.held.is_empty() => {
                let huge = if rng.u8(..8) == 0 { u64::MAX } else { any };
                let actual = pick(
                    rng,
                    &[None, Some(0), Some(0), Some(small), Some(small), Some(huge)],
                );
                self.close(rng.usize(..self.held.len()), actual);
            }
            78 if rng.u8(..4) == 0 => {
                let calls = self.keys.remove(&key).unwrap_or_default();
                for (call, _) in &mut self.held {
                    call.take_if(|(of, _)| *of == key);
                }
                assert_eq!(
                    self.limiter.remove(&key),
                    calls.iter().any(|call| call.cost > 0)
                );
            }
            79..82 => self.compare_whole(rng),
            #[cfg(feature = "serde")]
            82 => self.compare_restored(rng),
            _ => {
                self.world.advance(rng);
                self.expire();
            }
        }
        let emptied_at = self
            .keys
            .values()
            .map(|calls| self.deadline(calls.last().unwrap()));
        self.world
            .check_next(self.limiter.next_deadline(), emptied_at);
    }

    /// Every call has been counted as gone once.
    fn finish(self) {
        self.limiter.clear();
        self.limiter.sweep();
        let stats = self.limiter.stats();
        assert_eq!(stats.expired + stats.removed, self.accepted as u64);
    }
}

fn limits(world: &World, quotas: &[u64], rng: &mut Rng) -> Vec<Limit> {
    let len = pick(rng, &[1, 1, 2, 2, 3, 5]);
    let limit = |_| {
        let per = world.interval(rng);
        let slot = world.ticks(rng.u64(1..12)).min(per);
        let resolution = (rng.u8(..3) == 0).then_some(slot);
        let soon = world.now() + world.ticks(rng.u64(..50));
        let origin = pick(rng, &[Timestamp::MIN, soon, Timestamp::MAX]);
        Limit {
            quota: pick(rng, quotas),
            per,
            resolution,
            origin: (resolution.is_none() && rng.u8(..4) == 0).then_some(origin),
        }
    };
    (0..len).map(limit).collect()
}

#[test]
fn limits_corrections_and_bookings_agree_with_a_list_of_calls() {
    for_each_seed(150, |rng| {
        let world = World::new(rng);
        let limits = limits(&world, &[1, 5, 60, 60, 1 << 40, u64::MAX], rng);
        let mut pair = Pair::new(world, limits);
        for _ in 0..600 {
            pair.step(pair.world.key(rng), rng);
        }
        pair.finish();
    });
}

#[test]
fn a_key_of_thousands_of_calls_agrees_with_it_too() {
    for_each_seed(6, |rng| {
        let mut world = World::new(rng);
        while world.ticks(1) != Duration::from_secs(1)
            || world.now() > Timestamp::from_nanos(1 << 62)
        {
            world = World::new(rng);
        }
        let limits = limits(&world, &[7_000, 20_000], rng);
        let mut pair = Pair::new(world, limits);
        for _ in 0..4 {
            // Each at a time of its own, so that the ledger has three levels.
            for call in 0..rng.usize(..7_000) {
                pair.world.clock.advance(Duration::from_nanos(1));
                let now = pair.world.now();
                if let Ok(reservation) = pair.limiter.request(&0).reserve() {
                    let recorded = pair.record(0, now, 1);
                    if call % 40 == 0 {
                        pair.held.push((Some((0, recorded)), reservation));
                    }
                }
            }
            pair.expire();
            (0..30).for_each(|_| pair.step(0, rng));
        }
        pair.finish();
    });
}
