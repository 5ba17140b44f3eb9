//! Random calls give the same results as the Redis commands that `docs/redis.md` pairs them with.
//!
//! They need `redis-server`, so run them with `cargo test --test redis -- --ignored`. A score is a
//! timestamp in seconds.

#[path = "../common/mod.rs"]
mod common;
mod server;

use std::ops::Bound;

use common::{at, for_each_seed, secs};
use fastrand::Rng;
use server::Redis;
use transom::{ManualClock, Rejection, Timestamp, WindowMap, WindowSet};

const MAX_AGE: u64 = 2_000;
const STEPS: u64 = 600;

/// The time and the bounds of one run, which in Redis are the caller's to apply.
struct Run {
    clock: ManualClock,
    max_len: usize,
}

impl Run {
    fn new(rng: &mut Rng) -> Self {
        Self {
            clock: ManualClock::new(at(10 * MAX_AGE)),
            max_len: [3, 12, 1_000][rng.usize(..3)],
        }
    }

    fn now(&self) -> u64 {
        self.clock.now().as_secs()
    }

    /// A score that may have expired or be ahead. Scores are coarse, so that boundaries are met.
    fn score(&self, rng: &mut Rng) -> u64 {
        self.now() + 200 - 100 * rng.u64(..25)
    }

    fn advance(&self, rng: &mut Rng) {
        self.clock.advance(secs(100 * rng.u64(..3)));
    }

    fn is_expired(&self, score: u64) -> bool {
        score + MAX_AGE <= self.now()
    }

    /// The two commands that follow each `ZADD`.
    fn trim(&self, redis: &mut Redis, key: &str) {
        redis.call(&format!(
            "ZREMRANGEBYSCORE {key} -inf {}",
            self.now() - MAX_AGE
        ));
        redis.call(&format!("ZREMRANGEBYRANK {key} 0 -{}", self.max_len + 1));
    }

    /// A range, and Redis's words for it.
    fn range(&self, rng: &mut Rng) -> ((Bound<Timestamp>, Bound<Timestamp>), String) {
        let mut bound = |unbounded: &str| match (rng.u8(..3), self.score(rng)) {
            (0, score) => (Bound::Included(at(score)), score.to_string()),
            (1, score) => (Bound::Excluded(at(score)), format!("({score}")),
            _ => (Bound::Unbounded, unbounded.to_owned()),
        };
        let ((start, min), (end, max)) = (bound("-inf"), bound("+inf"));
        ((start, end), format!("{min} {max}"))
    }
}

fn plain<'a>(entries: impl Iterator<Item = (Timestamp, &'a u64)>) -> Vec<(u64, u64)> {
    entries
        .map(|(timestamp, value)| (timestamp.as_secs(), *value))
        .collect()
}

/// Compares a view of either store with `key`.
macro_rules! compare {
    ($view:expr, $redis:expr, $key:expr, $run:expr, $rng:expr) => {{
        let (view, key, (range, words)) = ($view, $key, $run.range($rng));
        assert_eq!(view.len(), $redis.count(&format!("ZCARD {key}")));
        assert_eq!(
            view.count(range),
            $redis.count(&format!("ZCOUNT {key} {words}"))
        );
        assert_eq!(
            plain(view.range(range)),
            $redis.entries(&format!("ZRANGE {key} {words} BYSCORE"))
        );
        assert_eq!(
            plain(view.iter().rev().take(5)),
            $redis.entries(&format!("ZRANGE {key} 0 4 REV"))
        );
        let since = $run.now() - 500;
        assert_eq!(
            view.count_within(secs(500)),
            $redis.count(&format!("ZCOUNT {key} ({since} +inf"))
        );
    }};
}

#[test]
#[ignore = "needs redis-server"]
fn window_set_matches_a_sorted_set() {
    let mut redis = Redis::start();
    for_each_seed(20, |rng| {
        let run = Run::new(rng);
        let builder = WindowSet::<u64>::builder()
            .max_age(secs(MAX_AGE))
            .max_len(run.max_len);
        let set = builder.clock(run.clock.clone()).build().unwrap();
        redis.call("DEL set");
        for _ in 0..STEPS {
            // Redis breaks ties by the members' bytes, so no two members share a score.
            let member = rng.u64(..40);
            let score = run.score(rng) + member;
            match rng.u8(..40) {
                call @ 0..26 => {
                    let (added, option) = if call < 16 {
                        (set.insert_at(at(score), member), "GT")
                    } else {
                        (set.overwrite_at(at(score), member), "")
                    };
                    let expected = if run.is_expired(score) {
                        Err(Rejection::TooOld)
                    } else {
                        Ok(redis.count(&format!("ZADD set {option} {score} {member}")) == 1)
                    };
                    assert_eq!(added.map_err(Rejection::from), expected);
                }
                26..30 => assert_eq!(
                    set.remove(&member),
                    redis.count(&format!("ZREM set {member}")) == 1
                ),
                30 => {
                    set.trim_before(at(score));
                    redis.call(&format!("ZREMRANGEBYSCORE set -inf ({score}"));
                }
                31 => {
                    set.trim_to_len(member as usize);
                    redis.call(&format!("ZREMRANGEBYRANK set 0 -{}", member + 1));
                }
                _ => run.advance(rng),
            }
            run.trim(&mut redis, "set");
            let expected = redis.call(&format!("ZSCORE set {member}"));
            assert_eq!(set.timestamp(&member), expected.first().copied().map(at));
            if rng.bool() {
                compare!(set.read(), redis, "set", run, rng);
            }
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn window_map_matches_a_sorted_set_for_each_key() {
    let mut redis = Redis::start();
    for_each_seed(20, |rng| {
        let run = Run::new(rng);
        let builder = WindowMap::<String, u64>::builder()
            .max_age(secs(MAX_AGE))
            .max_len(run.max_len);
        let map = builder.clock(run.clock.clone()).build().unwrap();
        redis.call("DEL a b c");
        // The values rise and have as many digits each, so Redis too keeps ties in insertion order.
        for value in 100_000..100_000 + STEPS {
            let (key, score) = (["a", "b", "c"][rng.usize(..3)], run.score(rng));
            run.trim(&mut redis, key);
            match rng.u8(..40) {
                0..30 => {
                    let expected = if run.is_expired(score) {
                        Err(Rejection::TooOld)
                    } else {
                        redis.call(&format!("ZADD {key} {score} {value}"));
                        run.trim(&mut redis, key);
                        Ok(redis.count(&format!("ZCARD {key}")))
                    };
                    assert_eq!(
                        map.insert_at(key, at(score), value)
                            .map_err(Rejection::from),
                        expected
                    );
                }
                30 => assert_eq!(map.remove(key), redis.count(&format!("DEL {key}")) == 1),
                31 => {
                    map.trim_before(key, at(score));
                    redis.call(&format!("ZREMRANGEBYSCORE {key} -inf ({score}"));
                }
                32 => {
                    let len = rng.usize(..12);
                    map.trim_to_len(key, len);
                    redis.call(&format!("ZREMRANGEBYRANK {key} 0 -{}", len + 1));
                }
                _ => {
                    run.advance(rng);
                    run.trim(&mut redis, key);
                }
            }
            if rng.bool() {
                compare!(map.read(key), redis, key, run, rng);
            }
        }
    });
}

#[test]
#[ignore = "needs redis-server"]
fn ties_are_in_write_order_where_redis_has_byte_order() {
    let (mut redis, set) = (
        Redis::start(),
        WindowSet::<u64>::builder().max_len(9).build().unwrap(),
    );
    for member in [2, 1] {
        set.insert_at(at(5), member).unwrap();
        redis.call(&format!("ZADD set 5 {member}"));
    }
    assert_eq!(plain(set.read().iter()), [(5, 2), (5, 1)]);
    assert_eq!(redis.entries("ZRANGE set 0 -1"), [(5, 1), (5, 2)]);
}
