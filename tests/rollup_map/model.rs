//! A map against a list of events for each key.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, RangeBounds};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use fastrand::Rng;
use transom::{Cause, Rejection, RollupMap, RollupMapView, Summary, Timestamp};

use crate::common::world::{World, has_passed, pick};
use crate::common::{Fingerprint, Hashing, for_each_seed, sized};

#[derive(Clone, Copy)]
struct Tier {
    max_age: Duration,
    resolution: u64,
}

impl Tier {
    fn first(self, time: Timestamp) -> Timestamp {
        Timestamp::from_nanos(time.as_nanos() / self.resolution * self.resolution)
    }

    fn last(self, time: Timestamp) -> Timestamp {
        self.first(time) + Duration::from_nanos(self.resolution - 1)
    }

    fn is_live(self, time: Timestamp, now: Timestamp) -> bool {
        !has_passed(self.last(time) + self.max_age, now)
    }

    /// The summary of each slot that has one of `events`, by its last nanosecond.
    fn slots(self, events: &[(Timestamp, u64)]) -> BTreeMap<Timestamp, Fingerprint> {
        let mut slots = BTreeMap::<_, Fingerprint>::new();
        for (time, value) in events {
            let last = self.last(*time);
            slots.entry(last).or_default().add(last, value);
        }
        slots
    }
}

/// A key, a slot's last nanosecond, its summary, and why it left.
type Left = (u64, Timestamp, Fingerprint, Cause);

struct Model {
    world: World,
    tiers: Vec<Tier>,
    map: RollupMap<u64, u64, Fingerprint, Hashing>,
    /// Those whose slot is live in the last tier.
    events: HashMap<u64, Vec<(Timestamp, u64)>>,
    owed: Vec<Left>,
    heard: Option<Receiver<Left>>,
    accepted: u64,
    removed: u64,
}

impl Model {
    fn new(rng: &mut Rng) -> Self {
        let mut world = World::new(rng);
        world.keys = pick(rng, &[1, 3, 12]);
        let mut tiers = vec![Tier {
            max_age: world.ticks(rng.u64(1..12)),
            resolution: world.ticks(1).as_nanos().div_ceil(pick(rng, &[1, 1, 50])) as u64,
        }];
        for _ in 0..rng.u8(..3) {
            let before = tiers[tiers.len() - 1];
            tiers.push(Tier {
                max_age: before.max_age + world.ticks(rng.u64(1..40)),
                resolution: before.resolution * rng.u64(1..5),
            });
        }
        let settings = |tier: &Tier| (tier.max_age, Duration::from_nanos(tier.resolution));
        let (max_age, resolution) = settings(&tiers[0]);
        let mut builder = RollupMap::builder(max_age, resolution).hasher(world.hashing);
        for (max_age, resolution) in tiers[1..].iter().map(settings) {
            builder = builder.and(max_age, resolution);
        }
        let (tell, heard) = mpsc::channel();
        let heard = (rng.u8(..4) > 0).then_some(heard);
        if heard.is_some() {
            builder = builder.on_remove(move |it| {
                let left = (*it.key(), it.timestamp(), *it.value(), it.cause());
                tell.send(left).unwrap();
            });
        }
        let builder = builder.clock(world.clock.clone()).delivery(world.delivery);
        Self {
            map: builder.build().unwrap(),
            world,
            tiers,
            events: HashMap::new(),
            owed: Vec::new(),
            heard,
            accepted: 0,
            removed: 0,
        }
    }

    fn last_tier(&self) -> Tier {
        self.tiers[self.tiers.len() - 1]
    }

    /// Any time from a little before the last tier's reach to a little ahead.
    fn time(&self, rng: &mut Rng) -> Timestamp {
        let reach = pick(rng, &self.tiers).max_age.as_nanos() as u64;
        match rng.u8(..3) {
            0 => self.world.timestamp(rng),
            _ => self.world.now() - Duration::from_nanos(rng.u64(..=reach + reach / 8)),
        }
    }

    fn insert(&mut self, key: u64, rng: &mut Rng) {
        let (now, value) = (self.world.now(), rng.u64(..));
        let (time, agrees) = (self.time(rng), rng.bool());
        let (time, agrees, outcome) = match rng.u8(..12) {
            0..5 => {
                self.map.insert(&key, value);
                (now, true, Ok(()))
            }
            5 => {
                let check = |view: &_| (self.check(key, view, rng), agrees).1;
                (
                    time,
                    agrees,
                    self.map.insert_at_if(&key, time, value, check),
                )
            }
            _ => (time, true, self.map.insert_at(&key, time, value)),
        };
        let reason = match self.last_tier().is_live(time, now) {
            true => (!agrees).then_some(Rejection::Declined),
            false => Some(Rejection::TooOld),
        };
        let refusal = outcome.err().map(|it| (it.reason(), it.into_inner()));
        assert_eq!(refusal, reason.map(|reason| (reason, value)));
        if reason.is_none() {
            self.events.entry(key).or_default().push((time, value));
            self.accepted += 1;
        }
    }

    fn owe(&mut self, key: u64, events: &[(Timestamp, u64)], cause: Cause) {
        let slots = self.last_tier().slots(events).into_iter();
        (self.owed).extend(slots.map(|(last, slot)| (key, last, slot, cause)));
    }

    fn remove(&mut self, key: u64) -> bool {
        let events = self.events.remove(&key).unwrap_or_default();
        self.removed += events.len() as u64;
        self.owe(key, &events, Cause::Removed);
        !events.is_empty()
    }

    fn advance(&mut self, rng: &mut Rng) {
        self.world.advance(rng);
        let (tier, now) = (self.last_tier(), self.world.now());
        for (key, events) in std::mem::take(&mut self.events) {
            let (live, gone): (Vec<_>, _) = events.iter().partition(|it| tier.is_live(it.0, now));
            self.owe(key, &gone, Cause::Expired);
            self.events
                .extend((!live.is_empty()).then_some((key, live)));
        }
    }

    fn collect_notices(&mut self) {
        let Some(heard) = &self.heard else {
            return self.owed.clear();
        };
        for left in heard.try_iter() {
            let index = self.owed.iter().position(|owed| *owed == left);
            (self.owed).swap_remove(index.unwrap_or_else(|| panic!("{left:?} was not owed")));
        }
    }

    fn sweep(&mut self, rng: &mut Rng) {
        self.world.sweep(&self.map, rng);
        self.collect_notices();
        assert_eq!(self.owed, []);
        let resident = self.events.values().map(Vec::len).sum::<usize>() as u64;
        let stats = self.map.stats();
        assert_eq!(
            (stats.accepted, stats.resident, stats.removed, stats.panics),
            (self.accepted, resident, self.removed, 0)
        );
        assert_eq!(stats.expired, self.accepted - resident - self.removed);
        assert_eq!(self.map.key_count(), self.events.len());
    }

    fn check(&self, key: u64, view: &RollupMapView<u64, Fingerprint>, rng: &mut Rng) {
        let (now, events) = (self.world.now(), self.events.get(&key));
        assert_eq!((view.now(), view.is_empty()), (now, events.is_none()));
        let first = |suits: &dyn Fn(&Tier) -> bool| {
            let tier = self.tiers.iter().copied().find(suits);
            tier.unwrap_or(self.last_tier())
        };
        let slots = |tier: Tier, is_in: &dyn Fn(Timestamp) -> bool| -> Vec<_> {
            let all = tier.slots(events.map_or(&[], |it| it)).into_iter();
            all.filter(|(last, _)| tier.is_live(*last, now) && is_in(*last))
                .map(|(last, slot)| (tier.first(last), slot))
                .collect()
        };
        let total = |slots: &[(Timestamp, Fingerprint)]| {
            let mut total = Fingerprint::default();
            slots.iter().for_each(|(_, slot)| total.merge(slot));
            total
        };

        let exact = pick(rng, &self.tiers).max_age;
        let ages = [exact, now - self.time(rng), Duration::MAX];
        for age in ages {
            let tier = first(&|tier| tier.max_age >= age);
            let within = slots(tier, &|last| !has_passed(last + age, now));
            assert_eq!(view.summarize_within(age), total(&within));
        }

        let range = [(); 2].map(|()| match (rng.u8(..5), self.time(rng)) {
            (0, _) => Bound::Unbounded,
            (1..3, time) => Bound::Included(time),
            (_, time) => Bound::Excluded(time),
        });
        let start = match range[0] {
            Bound::Unbounded => Timestamp::MIN,
            Bound::Included(time) => time,
            Bound::Excluded(time) => time + Duration::from_nanos(1),
        };
        let range = (range[0], range[1]);
        let tier = first(&|tier| tier.is_live(start, now));
        let inside = slots(tier, &|last| range.contains(&last));
        assert_eq!(view.summarize(range), total(&inside));
        assert_eq!(view.slots(range).collect::<Vec<_>>(), inside);
    }
}

#[test]
fn it_agrees_with_a_list_of_events() {
    for_each_seed(sized(600, 40), |rng| {
        let mut model = Model::new(rng);
        for _ in 0..150 {
            let key = model.world.key(rng);
            match rng.u8(..100) {
                0..8 => model.sweep(rng),
                8 => assert_eq!(model.map.remove(&key), model.remove(key)),
                9 if rng.u8(..4) == 0 => {
                    model.map.clear();
                    (0..model.world.keys).for_each(|key| _ = model.remove(key));
                }
                9..12 => {
                    assert_eq!(model.map.iter().count(), model.events.len());
                    (model.map.iter()).for_each(|(key, view)| model.check(key, &view, rng));
                }
                12..50 => model.advance(rng),
                50..55 => (0..rng.u8(..120)).for_each(|_| model.insert(key, rng)),
                _ => model.insert(key, rng),
            }
            model.collect_notices();
            model.check(key, &model.map.read(&key), rng);
        }
        model.sweep(rng);
    });
}
