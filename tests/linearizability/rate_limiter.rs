//! `RateLimiter`, with one key.

use std::sync::Mutex;

use transom::{Decision, RateLimiter};

use crate::checker::Spec;
use crate::common::secs;
use crate::recorder;

const LIMIT: u64 = 6;
const PER: u64 = 2;

#[derive(Debug)]
enum Call {
    Check(u64, Decision),
    Peek(Decision),
    Remove(bool),
}

/// The deadline of each unit of cost, in the order of the calls.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Units(Vec<u64>);

impl Spec for Units {
    type Call = Call;

    fn accepts(&mut self, call: &Call, now: u64, _: u64) -> bool {
        let mut live = self.0.clone();
        live.retain(|&deadline| now < deadline);
        let remaining = LIMIT - live.len() as u64;
        match *call {
            Call::Check(cost, decision) if cost <= remaining => {
                self.0 = [live, vec![now + PER; cost as usize]].concat();
                decision.is_allowed() && decision.remaining() == remaining - cost
            }
            Call::Check(cost, decision) => {
                let wait = secs(live[(cost - remaining - 1) as usize] - now);
                (decision.remaining(), decision.retry_after()) == (remaining, Some(wait))
            }
            Call::Peek(decision) => decision.remaining() == remaining,
            Call::Remove(had_any) => {
                self.0.clear();
                had_any != live.is_empty()
            }
        }
    }
}

#[test]
fn it_is_linearizable() {
    recorder::check::<Units, _>(|clock| {
        let limiter = RateLimiter::<()>::builder(LIMIT, secs(PER))
            .clock(clock)
            .build()
            .unwrap();
        move |rng, _| {
            let cost = rng.u64(1..3);
            Some(match rng.u8(..12) {
                0..7 => Call::Check(cost, limiter.check_n(&(), cost)),
                7..9 => Call::Peek(limiter.peek(&())),
                9 => Call::Remove(limiter.remove(&())),
                _ => {
                    limiter.sweep();
                    return None;
                }
            })
        }
    });
}

/// Quotas and spans.
const LIMITS: [(u64, u64); 2] = [(4, 1), (7, 3)];

#[derive(Debug)]
enum Booking {
    /// The cost, the longest wait, and the time that was booked or the wait that was refused.
    Reserve(u64, u64, Result<u64, u64>),
    /// A call's time and cost, and its new cost.
    Settle((u64, u64), u64),
    Peek(u64),
}

/// The time and the cost of each call, in order.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Calls(Vec<(u64, u64)>);

impl Calls {
    fn left(&self, time: u64) -> u64 {
        let left = |(quota, per): (u64, u64)| {
            let live = self.0.iter().filter(|call| time < call.0 + per);
            quota.saturating_sub(live.map(|call| call.1).sum())
        };
        LIMITS.map(left).into_iter().min().unwrap()
    }
}

impl Spec for Calls {
    type Call = Booking;

    fn accepts(&mut self, call: &Booking, now: u64, _: u64) -> bool {
        let queue_ends = self.0.last().map_or(now, |last| last.0.max(now));
        match *call {
            Booking::Reserve(cost, most, answer) => {
                let time = (queue_ends..)
                    .find(|&time| cost <= self.left(time))
                    .unwrap();
                if time - now > most {
                    return answer == Err(time - now);
                }
                self.0.push((time, cost));
                answer == Ok(time)
            }
            Booking::Settle(call, actual) => {
                let Some(position) = self.0.iter().position(|&other| other == call) else {
                    return false;
                };
                if actual > call.1 {
                    let time = call.0.max(now);
                    let place = self.0.partition_point(|other| other.0 <= time);
                    self.0.insert(place, (time, actual - call.1));
                    return true;
                }
                self.0[position].1 = actual;
                self.0.retain(|call| call.1 > 0);
                true
            }
            Booking::Peek(remaining) => {
                remaining == if queue_ends > now { 0 } else { self.left(now) }
            }
        }
    }
}

#[test]
fn bookings_and_corrections_are_linearizable() {
    recorder::check::<Calls, _>(|clock| {
        let [first, second] = LIMITS;
        let builder =
            RateLimiter::<()>::builder(first.0, secs(first.1)).and(second.0, secs(second.1));
        let (limiter, held) = (
            builder.clock(clock).build().unwrap(),
            Mutex::new(Vec::new()),
        );
        move |rng, _| {
            let (cost, most) = (rng.u64(1..4), rng.u64(..3));
            Some(match rng.u8(..12) {
                0..6 => {
                    let reserved = limiter.request(&()).cost(cost).reserve_within(secs(most));
                    let answer = reserved.map(|call| {
                        let time = call.ready_at().as_secs();
                        held.lock().unwrap().push((call, (time, cost)));
                        time
                    });
                    Booking::Reserve(
                        cost,
                        most,
                        answer.map_err(|no| no.retry_after().unwrap().as_secs()),
                    )
                }
                6..9 => {
                    let (reservation, call) = held.lock().unwrap().pop()?;
                    reservation.settle(most);
                    Booking::Settle(call, most)
                }
                9..11 => Booking::Peek(limiter.peek(&()).remaining()),
                _ => {
                    limiter.sweep();
                    return None;
                }
            })
        }
    });
}
