//! Random calls, against a map from id to deadline.

use std::collections::HashMap;
use std::time::Duration;

use transom::{Dedup, Rejection, Timestamp};

use crate::common::for_each_seed;
use crate::keyed::world::{World, has_passed};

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
    for_each_seed(100, |rng| {
        let world = World::new(rng);
        let mut model = Model {
            horizon: world.interval(rng),
            max_skew: world.interval(rng),
            ..Model::default()
        };
        let dedup = Dedup::builder(model.horizon)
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
                0..35 => assert_eq!(dedup.insert(&id), model.insert(&world, id, now)),
                35..65 => {
                    let stamp = world.timestamp(rng);
                    assert_eq!(dedup.insert_at(&id, stamp), model.insert(&world, id, stamp));
                }
                65..75 => assert_eq!(dedup.contains(&id), model.live.contains_key(&id)),
                75..85 => {
                    let was_live = model.live.remove(&id).is_some();
                    model.removed += u64::from(was_live);
                    assert_eq!(dedup.remove(&id), was_live);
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
