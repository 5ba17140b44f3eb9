//! Keys are split and merged among changing owners, and every answer is that of one store that had them all.

use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use transom::{
    Cause, Dedup, Delivery, ManualClock, RateLimiter, RollupMap, Store, Timestamp, Totals, TtlMap,
    WindowMap, WindowSet,
};

use crate::common::{DELIVERIES, at, for_each_seed, secs};
use crate::{Heard, clock_at};

const KEYS: usize = 8;
const STEPS: u64 = 300;

/// What the stores with keys have in common.
trait Owner: Store {
    fn save_where(&self, keep: impl Fn(u8) -> bool) -> Vec<u8>;
    fn retain(&self, keep: impl Fn(u8) -> bool);
    fn merge(&self, bytes: &[u8]);
}

macro_rules! owners {
    ($($store:ty),*) => {$(
        impl Owner for $store {
            fn save_where(&self, keep: impl Fn(u8) -> bool) -> Vec<u8> {
                let mut bytes = Vec::new();
                self.save_where(&mut bytes, |key| keep(*key)).unwrap();
                bytes
            }

            fn retain(&self, keep: impl Fn(u8) -> bool) {
                self.retain(|key| keep(*key));
            }

            fn merge(&self, bytes: &[u8]) {
                self.merge(bytes).unwrap();
            }
        }
    )*};
}

owners!(Dedup<u8>, TtlMap<u8, u64>, WindowMap<u8, u64>, WindowSet<u8>, RateLimiter<u8>, RollupMap<u8, u64, Totals<u64>>);

/// What a store is built with.
struct Parts {
    clock: ManualClock,
    delivery: Delivery,
    heard: Heard,
}

/// One step's random choices.
struct Step {
    /// Counts up, so it names a value.
    n: u64,
    choice: u8,
    key: u8,
    time: Timestamp,
    span: Duration,
}

/// Makes a step's calls, and gives the answers.
type Calls<S, A> = fn(&S, &Step) -> A;

/// `early_write` is a write that does not depend on what its key holds. With one, keys are also written at their new
/// owner before their state arrives. No two timestamps are then equal, since nothing orders a tie between two stores.
fn check<S: Owner, A: PartialEq + Debug>(
    build: fn(Parts) -> S,
    calls: Calls<S, A>,
    early_write: Option<Calls<S, ()>>,
) {
    for_each_seed(12, |rng| {
        let (clock, delivery) = (clock_at(100), DELIVERIES[rng.usize(..2)]);
        let [heard_by_whole, heard_by_owners] = [(); 2].map(|()| Heard::default());
        let build = |heard: &Heard| {
            let (clock, heard) = (clock.clone(), heard.clone());
            build(Parts {
                clock,
                delivery,
                heard,
            })
        };
        let mut numbers = 0..;
        let mut draw = |rng: &mut Rng| {
            let (n, tick) = (
                numbers.next().unwrap(),
                Duration::from_nanos(early_write.is_some().into()),
            );
            clock.advance(secs([0, 0, 1, 3][rng.usize(..4)]) + tick);
            Step {
                n,
                choice: rng.u8(..10),
                key: rng.u8(..KEYS as u8),
                time: clock.now() + secs(5) - secs(rng.u64(..30)),
                span: secs(rng.u64(1..30)),
            }
        };
        let (whole, mut owners) = (build(&heard_by_whole), vec![build(&heard_by_owners)]);
        let (mut owner_of, mut retired) = ([0; KEYS], Vec::new());
        for _ in 0..STEPS {
            let step = draw(rng);
            let owner = &owners[owner_of[usize::from(step.key)]];
            assert_eq!(calls(owner, &step), calls(&whole, &step), "step {}", step.n);
            if rng.u8(..6) > 0 {
                continue;
            }

            let count = rng.usize(1..=4);
            owner_of = owner_of.map(|_| rng.usize(..count));
            let mut moving = Vec::new();
            for (old, owner) in owners.iter().enumerate() {
                // Otherwise both owners would report what has expired.
                owner.sweep();
                for new in (0..count).filter(|&new| new != old) {
                    moving.push((
                        new,
                        owner.save_where(|key| owner_of[usize::from(key)] == new),
                    ));
                }
                owner.retain(|key| owner_of[usize::from(key)] == old);
            }
            retired.extend(owners.drain(count.min(owners.len())..));
            owners.resize_with(count, || build(&heard_by_owners));
            rng.shuffle(&mut moving);
            for (new, bytes) in moving {
                // Time passes while the state is on its way.
                let step = draw(rng);
                if let Some(write) = early_write {
                    write(&whole, &step);
                    write(&owners[owner_of[usize::from(step.key)]], &step);
                }
                owners[new].merge(&bytes);
            }
        }

        clock.advance(secs(1_000));
        for store in owners.iter().chain(&retired).chain([&whole]) {
            store.sweep();
            let stats = store.stats();
            assert_eq!((stats.gone(), stats.panics), (stats.accepted, 0));
        }
        // An entry leaves its old owner as `Removed`. Whether one overflowed or expired first depends on when it is found.
        let [by_whole, by_owners] = [heard_by_whole, heard_by_owners].map(|heard| {
            let notices = heard.take().into_iter();
            let aged =
                notices.filter(|(_, cause)| matches!(cause, Cause::Expired | Cause::Overflow));
            aged.map(|(value, _)| value).collect::<Vec<_>>()
        });
        assert!(
            early_write.is_some() || by_owners == by_whole,
            "{by_owners:?} for {by_whole:?}"
        );
    });
}

#[test]
fn ids_that_change_owner_answer_as_in_one_store() {
    check(
        |Parts {
             clock, delivery, ..
         }| {
            let builder = Dedup::<u8>::builder(secs(15));
            builder.clock(clock).delivery(delivery).build().unwrap()
        },
        |dedup, step| {
            let removed = step.choice == 0 && dedup.remove(&step.key);
            let listed = dedup.iter().find(|(id, _)| *id == step.key);
            (
                removed,
                listed,
                dedup.insert_at(&step.key, step.time),
                dedup.contains(&step.key),
            )
        },
        None,
    );
}

#[test]
fn values_that_change_owner_answer_as_in_one_store() {
    check(
        |parts| {
            let builder = TtlMap::<u8, u64>::builder().expire_after_write(secs(25));
            let builder = builder.expire_after_access(secs(15)).max_lifetime(secs(40));
            let builder = builder.clock(parts.clock).delivery(parts.delivery);
            builder.on_remove(parts.heard.listener()).build().unwrap()
        },
        |map, step| {
            match step.choice {
                0 => _ = map.remove(&step.key),
                1 => map.insert_with_ttl(step.key, step.n, step.span),
                2..5 => map.insert(step.key, step.n),
                _ => {}
            }
            (map.get(&step.key), map.deadline(&step.key))
        },
        None,
    );
    check(
        |Parts {
             clock, delivery, ..
         }| {
            let builder = TtlMap::<u8, u64>::builder().expire_after_write(secs(25));
            builder.clock(clock).delivery(delivery).build().unwrap()
        },
        |map, step| {
            let before = (map.get(&step.key), map.deadline(&step.key));
            map.insert(step.key, step.n);
            before
        },
        Some(|map: &TtlMap<u8, u64>, step| map.insert(step.key, step.n)),
    );
}

#[test]
fn windows_that_change_owner_answer_as_in_one_store() {
    fn build(parts: Parts, max_idle: Duration) -> WindowMap<u8, u64> {
        let builder = WindowMap::builder()
            .max_age(secs(40))
            .max_len(4)
            .max_idle(max_idle);
        let builder = builder.clock(parts.clock).delivery(parts.delivery);
        builder.on_remove(parts.heard.listener()).build().unwrap()
    }
    let calls = |map: &WindowMap<u8, u64>, step: &Step| {
        let count = match step.choice {
            0 => Some(usize::from(map.remove(&step.key))),
            1..3 => None,
            _ => map.insert_at(&step.key, step.time, step.n).ok(),
        };
        let view = map.read(&step.key);
        (
            count,
            Vec::from_iter(view.iter().map(|(time, value)| (time, *value))),
        )
    };
    check(|parts| build(parts, secs(18)), calls, None);
    check(
        |parts| build(parts, Duration::MAX),
        calls,
        Some(|map, step| _ = map.insert_at(&step.key, step.time, step.n)),
    );
}

#[test]
fn tiers_that_change_owner_answer_as_in_one_store() {
    type Sums = RollupMap<u8, u64, Totals<u64>>;
    let build = |Parts {
                     clock,
                     delivery,
                     heard,
                 }| {
        let builder = Sums::builder(secs(8), secs(2)).and(secs(20), secs(6));
        let builder = builder.on_remove(move |it| heard.note(it.value().sum() as u64, it.cause()));
        builder.clock(clock).delivery(delivery).build().unwrap()
    };
    let calls = |map: &Sums, step: &Step| {
        let is_done = match step.choice {
            0 => map.remove(&step.key),
            1..3 => false,
            _ => map.insert_at(&step.key, step.time, step.n).is_ok(),
        };
        let view = map.read(&step.key);
        let slots = Vec::from_iter(view.slots(step.time..));
        (is_done, view.summarize_within(step.span), slots)
    };
    check(build, calls, None);
    check(
        build,
        calls,
        Some(|map, step| _ = map.insert_at(&step.key, step.time, step.n)),
    );
}

#[test]
fn members_that_change_owner_answer_as_in_one_store() {
    let build = |Parts {
                     clock,
                     delivery,
                     heard,
                 }| {
        let builder = WindowSet::<u8>::builder().max_age(secs(25));
        let builder =
            builder.on_remove(move |it| heard.note(it.timestamp().as_nanos(), it.cause()));
        builder.clock(clock).delivery(delivery).build().unwrap()
    };
    fn look(set: &WindowSet<u8>, step: &Step) -> impl PartialEq + Debug + use<> {
        let view = set.read();
        assert!(view.iter().is_sorted_by_key(|(time, _)| time));
        let listed = view.iter().find(|(_, member)| **member == step.key);
        (listed.map(|(time, _)| time), set.deadline(&step.key))
    }
    check(
        build,
        |set, step| {
            let answer = match step.choice {
                0 => Some(set.remove(&step.key)),
                1 => Some(set.insert_with_ttl(step.key, step.span)),
                2 => set.overwrite_at(step.time, step.key).ok(),
                _ => set.insert_at(step.time, step.key).ok(),
            };
            (answer, look(set, step))
        },
        None,
    );
    check(
        build,
        |set, step| (set.insert_at(step.time, step.key).ok(), look(set, step)),
        Some(|set, step| _ = set.insert_at(step.time, step.key)),
    );
}

#[test]
fn limits_that_change_owner_answer_as_in_one_store() {
    let exact: fn(Parts) -> RateLimiter<u8> = |Parts {
                                                   clock, delivery, ..
                                               }| {
        let builder = RateLimiter::builder(12, secs(15)).and(25, secs(60));
        builder.clock(clock).delivery(delivery).build().unwrap()
    };
    let slotted: fn(Parts) -> RateLimiter<u8> =
        |Parts {
             clock, delivery, ..
         }| {
            let builder = RateLimiter::builder(12, secs(15))
                .and(25, secs(60))
                .resolution(secs(10));
            let builder = builder.and(20, secs(45)).fixed(at(7));
            builder.clock(clock).delivery(delivery).build().unwrap()
        };
    for build in [exact, slotted] {
        check(
            build,
            |limiter, step| {
                let request = limiter.request(&step.key).cost(step.choice.into());
                let booking = (step.n % 5 == 0).then(|| request.reserve_within(step.span));
                (
                    booking.map(|it| it.map(|it| it.ready_at())),
                    request.check(),
                )
            },
            None,
        );
        check(
            build,
            |limiter, step| limiter.check_n(&step.key, step.choice.into()),
            Some(|limiter, step| {
                let request = limiter.request(&step.key).cost(step.choice.into());
                assert!(request.limits(&[9_999; 3]).check().is_allowed());
            }),
        );
    }
}
