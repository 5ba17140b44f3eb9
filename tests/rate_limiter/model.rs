//! Random calls, against a list of every allowed call.

use std::collections::HashMap;
use std::time::Duration;

use transom::{RateLimiter, Refusal, Timestamp};

use crate::api::parts;
use crate::common::for_each_seed;
use crate::common::world::{NEVER, World, has_passed, pick};

/// The deadline and the cost of each live call.
type Log = Vec<(Timestamp, u64)>;

fn used(log: &[(Timestamp, u64)]) -> u128 {
    log.iter().map(|&(_, cost)| u128::from(cost)).sum()
}

/// The answer to a call, with what remains before it.
fn judge(
    log: &Log,
    cost: u64,
    limit: u64,
    now: Timestamp,
) -> (Option<Refusal>, u64, Option<Duration>) {
    let remaining = u128::from(limit).saturating_sub(used(log)) as u64;
    if cost > limit {
        return (Some(Refusal::NeverFits), remaining, None);
    } else if cost <= remaining {
        return (None, remaining, None);
    }
    let fits_without = |&last: &usize| used(&log[last + 1..]) <= u128::from(limit - cost);
    let wait = match log[(0..).find(fits_without).unwrap()].0 {
        NEVER => Duration::MAX,
        deadline => deadline.duration_since(now),
    };
    (Some(Refusal::OverLimit), remaining, Some(wait))
}

#[test]
fn it_agrees_with_the_model() {
    for_each_seed(100, |rng| {
        let world = World::new(rng);
        let (limit, per) = (pick(rng, &[1, 5, 60, u64::MAX]), world.interval(rng));
        let limiter = RateLimiter::<u64>::builder(limit, per)
            .max_keys(world.max_keys.unwrap_or(usize::MAX))
            .hasher(world.hashing)
            .delivery(world.delivery)
            .clock(world.clock.clone())
            .build()
            .unwrap();
        let mut logs = HashMap::<u64, Log>::new();
        let (mut accepted, mut refused, mut removed) = (0, 0, 0);
        for _ in 0..1_000 {
            let (key, now) = (world.key(rng), world.now());
            let log = logs.get(&key).cloned().unwrap_or_default();
            match rng.u8(..100) {
                0..70 => {
                    let (small, any) = (rng.u64(..8), rng.u64(..=limit));
                    let cost = pick(rng, &[1, 1, 1, 1, small, any]);
                    let limit = pick(rng, &[limit, limit, limit, any, small]);
                    let mut expected = judge(&log, cost, limit, now);
                    if expected.0.is_none() && cost > 0 {
                        if log.is_empty() && Some(logs.len()) == world.max_keys {
                            expected = (Some(Refusal::Full), 0, None);
                        } else {
                            logs.entry(key).or_default().push((now + per, cost));
                            expected.1 -= cost;
                            accepted += 1;
                        }
                    }
                    refused += u64::from(expected.0.is_some());
                    assert_eq!(parts(limiter.check_with(&key, cost, limit)), expected);
                }
                70..80 => assert_eq!(parts(limiter.peek(&key)), judge(&log, 1, limit, now)),
                80 | 81 => {
                    removed += log.len() as u64;
                    assert_eq!(limiter.remove(&key), logs.remove(&key).is_some());
                }
                82..97 => {
                    world.advance(rng);
                    logs.retain(|_, log| {
                        log.retain(|&(deadline, _)| !has_passed(deadline, world.now()));
                        !log.is_empty()
                    });
                }
                _ => {
                    world.sweep(&limiter, rng);
                    let (stats, live) = (limiter.stats(), logs.values().flatten().count() as u64);
                    assert_eq!(limiter.key_count(), logs.len());
                    assert_eq!(
                        (stats.accepted, stats.refused, stats.removed),
                        (accepted, refused, removed)
                    );
                    assert_eq!(stats.gone(), stats.expired + removed);
                    // A record may count as resident until its key is next written, or freed.
                    assert!(stats.resident >= live && (live > 0 || stats.resident == 0));
                }
            }
            let emptied_at = logs.values().map(|log| log[log.len() - 1].0);
            world.check_next(limiter.next_deadline(), emptied_at);
        }
    });
}
