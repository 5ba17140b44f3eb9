//! `RateLimiter`, with one key.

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
