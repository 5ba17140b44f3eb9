//! Random calls, against a map from id to deadline.

use std::collections::HashMap;
use std::time::Duration;

use transom::{Dedup, ManualClock, Rejection, Timestamp};

use crate::common::world::{World, has_passed};
use crate::common::{Number, Opaque, at, for_each_seed, secs, sized};

#[derive(Default)]
struct Model {
    horizon: Duration,
    max_skew: Duration,
    live: HashMap<u64, Timestamp>,
    accepted: u64,
    refused: u64,
    removed: u64,
}

impl Model {
    fn insert(&mut self, world: &World, id: u64, timestamp: Timestamp) -> Result<bool, Rejection> {
        let refusal = if has_passed(timestamp + self.horizon, world.now()) {
            Rejection::TooOld
        } else if timestamp > world.now() + self.max_skew {
            Rejection::TooNew
        } else if self.live.contains_key(&id) {
            return Ok(false);
        } else if Some(self.live.len()) == world.max_keys {
            Rejection::Full
        } else {
            self.live.insert(id, timestamp + self.horizon);
            self.accepted += 1;
            return Ok(true);
        };
        self.refused += 1;
        Err(refusal)
    }
}

#[test]
fn it_agrees_with_the_model() {
    agree::<u64>();
    agree::<Opaque>();
}

fn agree<N: Number>() {
    for_each_seed(100, |rng| {
        let world = World::new(rng);
        let mut model = Model {
            horizon: world.interval(rng),
            max_skew: world.interval(rng),
            ..Model::default()
        };
        let dedup = Dedup::<N>::builder(model.horizon)
            .max_skew(model.max_skew)
            .max_len(world.max_keys.unwrap_or(usize::MAX))
            .hasher(world.hashing)
            .delivery(world.delivery)
            .clock(world.clock.clone())
            .build()
            .unwrap();
        for _ in 0..1_000 {
            let (id, now) = (world.key(rng), world.now());
            match rng.u8(..100) {
                0..3 => {
                    let batch = Vec::from_iter(
                        (0..rng.u8(..80)).map(|_| (world.key(rng), world.timestamp(rng))),
                    );
                    let ids = Vec::from_iter(batch.iter().map(|&(id, _)| N::of(id)));
                    let (answers, is_stamped) = match rng.bool() {
                        true => (
                            dedup.insert_all_at(ids.iter().zip(batch.iter().map(|id| id.1))),
                            true,
                        ),
                        false => (dedup.insert_all(&ids), false),
                    };
                    let each = |&(id, stamp)| {
                        model.insert(&world, id, if is_stamped { stamp } else { now })
                    };
                    assert_eq!(answers, Vec::from_iter(batch.iter().map(each)));
                }
                3..35 => assert_eq!(dedup.insert(&N::of(id)), model.insert(&world, id, now)),
                35..65 => {
                    let stamp = world.timestamp(rng);
                    assert_eq!(
                        dedup.insert_at(&N::of(id), stamp),
                        model.insert(&world, id, stamp)
                    );
                }
                65..75 => assert_eq!(dedup.contains(&N::of(id)), model.live.contains_key(&id)),
                75..85 => {
                    let was_live = model.live.remove(&id).is_some();
                    model.removed += u64::from(was_live);
                    assert_eq!(dedup.remove(&N::of(id)), was_live);
                }
                85..97 => {
                    world.advance(rng);
                    model
                        .live
                        .retain(|_, deadline| !has_passed(*deadline, world.now()));
                }
                97 => {
                    model.horizon = model.horizon.min(world.interval(rng));
                    dedup.set_horizon(model.horizon).unwrap();
                }
                _ => {
                    world.sweep(&dedup, rng);
                    let (stats, live) = (dedup.stats(), model.live.len());
                    assert_eq!((dedup.len(), stats.resident as usize), (live, live));
                    assert_eq!(
                        (stats.accepted, stats.refused, stats.removed),
                        (model.accepted, model.refused, model.removed)
                    );
                    assert_eq!(stats.gone(), stats.expired + stats.removed);
                }
            }
            world.check_next(dedup.next_deadline(), model.live.values().copied());
        }
    });
}

#[test]
fn no_event_is_first_twice_however_the_horizon_changes() {
    for_each_seed(100, |rng| {
        let world = World::new(rng);
        let builder = Dedup::<Timestamp>::builder(world.interval(rng));
        let dedup = builder.clock(world.clock.clone()).build().unwrap();
        let mut firsts = std::collections::HashSet::new();
        for _ in 0..500 {
            match rng.u8(..20) {
                0 => dedup.set_horizon(world.interval(rng)).unwrap(),
                1..5 => world.advance(rng),
                _ => {
                    let event = world.timestamp(rng);
                    match dedup.insert_at(&event, event) {
                        Ok(first) => assert_eq!(first, firsts.insert(event)),
                        Err(reason) => assert!(reason == Rejection::TooOld && event < world.now()),
                    }
                }
            }
        }
    });
}

/// Writes let such a store's expired ids pile up, and rebuilds drop them.
#[test]
fn a_large_store_agrees_too_and_holds_little_more_than_is_live() {
    fn check<N: Number>(rng: &mut fastrand::Rng) {
        const HORIZON: u64 = 20_000;
        let (clock, mut deadlines) = (ManualClock::default(), HashMap::new());
        let dedup = Dedup::<N>::builder(secs(HORIZON))
            .clock(clock.clone())
            .build()
            .unwrap();
        let (lateness, mut firsts) = (rng.u64(1..HORIZON / 4), 0);
        for now in HORIZON..6 * HORIZON {
            clock.advance_to(at(now));
            let (id, stamp) = (rng.u64(..10 * HORIZON), now - rng.u64(..lateness));
            let deadline = deadlines.entry(id).or_insert(0);
            let is_first = *deadline <= now;
            assert_eq!(dedup.insert_at(&N::of(id), at(stamp)), Ok(is_first));
            if is_first {
                (*deadline, firsts) = (stamp + HORIZON, firsts + 1);
            }
            if now % 4_999 == 0 {
                let live = deadlines.values().filter(|&&deadline| deadline > now);
                assert!(dedup.next_deadline().unwrap() <= at(*live.clone().min().unwrap()));
                let live = live.count();
                assert!(
                    (live..=live + live / 4).contains(&dedup.len()),
                    "{} for {live}",
                    dedup.len()
                );
            }
        }
        dedup.sweep();
        let live = deadlines
            .values()
            .filter(|&&deadline| deadline >= 6 * HORIZON)
            .count();
        assert_eq!(
            (dedup.len(), dedup.stats().expired),
            (live, firsts - live as u64)
        );
    }
    for_each_seed(sized(2, 1), check::<u64>);
    for_each_seed(sized(2, 1), check::<Opaque>);
}
