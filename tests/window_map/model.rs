//! Random calls, against sorted lists that are trimmed whenever time moves.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use fastrand::Rng;
use transom::{Cause, Rejection, Timestamp, WindowMap, WindowMapView};

use crate::Plain;
use crate::common::world::{Debts, Departure, World, has_passed, pick};
use crate::common::{for_each_seed, sized};

#[derive(Default)]
struct Log {
    entries: Vec<(Timestamp, u64)>,
    last_write: Timestamp,
}

struct Model {
    world: World,
    map: Plain,
    max_age: Duration,
    max_idle: Duration,
    max_skew: Duration,
    max_len: usize,
    logs: BTreeMap<u64, Log>,
    debts: Debts,
    accepted: u64,
    refused: u64,
}

impl Model {
    /// A `large` one has two keys, which may hold thousands of entries.
    fn new(rng: &mut Rng, large: bool) -> Self {
        let (mut world, (debts, listener)) = (World::new(rng), Debts::new());
        let [max_age, max_idle, max_skew] = [8, 2, 2].map(|odds| {
            if rng.u8(..odds) > 0 {
                world.interval(rng)
            } else {
                Duration::MAX
            }
        });
        let mut max_len = pick(rng, &[1, 3, 40, usize::MAX]);
        if large {
            (world.keys, world.max_keys) = (2, None);
            max_len = pick(rng, &[200, 257, 700, 3_000, usize::MAX]);
        }
        let map = WindowMap::builder()
            .max_age(max_age)
            .max_idle(max_idle)
            .max_skew(max_skew)
            .max_len(max_len)
            .max_keys(world.max_keys.unwrap_or(usize::MAX))
            .hasher(world.hashing)
            .delivery(world.delivery)
            .clock(world.clock.clone())
            .on_remove(listener)
            .build()
            .unwrap();
        Self {
            world,
            map,
            max_age,
            max_idle,
            max_skew,
            max_len,
            logs: BTreeMap::new(),
            debts,
            accepted: 0,
            refused: 0,
        }
    }

    fn entries(&self, key: u64) -> &[(Timestamp, u64)] {
        self.logs.get(&key).map_or(&[], |log| &log.entries)
    }

    fn deadline(&self, log: &Log) -> Timestamp {
        (log.entries[0].0 + self.max_age).min(log.last_write + self.max_idle)
    }

    fn keys(&self) -> Vec<u64> {
        self.logs.keys().copied().collect()
    }

    /// Takes out the key's oldest entry for as long as `leaves`.
    fn trim(&mut self, key: u64, cause: Cause, leaves: impl Fn(&Self, &Log) -> bool) {
        while let Some(log) = self.logs.get(&key).filter(|log| leaves(self, log)) {
            let since = self.deadline(log).min(self.world.now());
            let entries = &mut self.logs.get_mut(&key).unwrap().entries;
            let (timestamp, value) = entries.remove(0);
            if entries.is_empty() {
                self.logs.remove(&key);
            }
            self.debts.owe(
                Departure {
                    key,
                    value,
                    timestamp,
                    cause,
                },
                since,
            );
        }
    }

    /// Follows an insert that the map has just been asked for.
    fn insert(&mut self, key: u64, timestamp: Timestamp) -> Result<usize, Rejection> {
        let now = self.world.now();
        let too_old = has_passed(timestamp + self.max_age, now);
        if too_old || timestamp > now + self.max_skew {
            self.refused += 1;
            return Err(if too_old {
                Rejection::TooOld
            } else {
                Rejection::TooNew
            });
        }
        if !self.logs.contains_key(&key) && Some(self.logs.len()) == self.world.max_keys {
            // Which one is the map's choice.
            let mut evicted = self.keys();
            evicted.retain(|key| self.map.read(key).is_empty());
            assert_eq!(evicted.len(), 1);
            self.trim(evicted[0], Cause::Evicted, |_, _| true);
        }
        let log = self.logs.entry(key).or_default();
        let place = log.entries.partition_point(|entry| entry.0 <= timestamp);
        log.entries.insert(place, (timestamp, self.accepted));
        log.last_write = now;
        self.accepted += 1;
        self.trim(key, Cause::Overflow, |model, log| {
            log.entries.len() > model.max_len
        });
        Ok(self.entries(key).len())
    }

    fn check_view(&self, key: u64, view: &WindowMapView<u64>, rng: &mut Rng) {
        let (all, now) = (self.entries(key), self.world.now());
        let owned = |(timestamp, &value): (Timestamp, &u64)| (timestamp, value);
        assert_eq!(view.iter().map(owned).collect::<Vec<_>>(), all);
        assert_eq!((view.len(), view.now()), (all.len(), now));
        assert_eq!(view.oldest().map(owned), all.first().copied());
        assert_eq!(view.newest().map(owned), all.last().copied());

        let range = [(); 2].map(|()| {
            let edge = self.world.timestamp(rng);
            pick(
                rng,
                &[
                    Bound::Included(edge),
                    Bound::Excluded(edge),
                    Bound::Unbounded,
                ],
            )
        });
        let range = (range[0], range[1]);
        let inside = all.iter().copied().filter(|entry| range.contains(&entry.0));
        assert_eq!(view.count(range), inside.clone().count());
        assert!(view.range(range).rev().map(owned).eq(inside.rev()));

        let age = self.world.interval(rng);
        let recent = all
            .iter()
            .copied()
            .filter(|entry| !has_passed(entry.0 + age, now));
        assert_eq!(view.count_within(age), recent.clone().count());
        assert!(view.within(age).map(owned).eq(recent));
    }

    /// Many inserts into one key, of which none, a few or most are late.
    fn burst(&mut self, rng: &mut Rng) {
        let (key, odds) = (self.world.key(rng), pick(rng, &[0, 1, 20, 250]));
        for _ in 0..rng.u32(..600) {
            let mut timestamp = self.world.now();
            if rng.u8(..) < odds {
                timestamp = self.world.timestamp(rng);
            }
            let result = self.map.insert_at(&key, timestamp, self.accepted);
            assert_eq!(result.map_err(Rejection::from), self.insert(key, timestamp));
        }
        let len = rng.usize(..4_000);
        self.map.trim_to_len(&key, len);
        self.trim(key, Cause::Removed, |_, log| log.entries.len() > len);
        self.debts.after_call(&self.world);
    }

    /// Checks `iter`, and walks each view from both ends at once, with skips.
    fn check_all(&self, rng: &mut Rng) {
        let mut windows: Vec<_> = self.map.iter().collect();
        windows.sort_by_key(|(key, _)| *key);
        assert!(windows.iter().map(|(key, _)| key).eq(self.logs.keys()));
        for (key, view) in windows {
            let owned = |(timestamp, &value): (Timestamp, &u64)| (timestamp, value);
            let (mut found, mut expected) = (view.iter(), self.entries(key).iter().copied());
            for _ in 0..rng.usize(..=view.len()) {
                let n = if rng.u8(..20) == 0 {
                    rng.usize(..100)
                } else {
                    0
                };
                match rng.bool() {
                    true => assert_eq!(found.nth(n).map(owned), expected.nth(n)),
                    false => assert_eq!(found.nth_back(n).map(owned), expected.nth_back(n)),
                }
            }
            found.for_each(|entry| assert_eq!(Some(owned(entry)), expected.next()));
            assert_eq!(expected.next(), None);
        }
    }

    fn step(&mut self, rng: &mut Rng) {
        let (key, value) = (self.world.key(rng), self.accepted);
        let (now, timestamp) = (self.world.now(), self.world.timestamp(rng));
        match rng.u8(..200) {
            0..70 => assert_eq!(Ok(self.map.insert(&key, value)), self.insert(key, now)),
            70..115 => {
                let result = self.map.insert_at(&key, timestamp, value);
                assert_eq!(result.map_err(Rejection::from), self.insert(key, timestamp));
            }
            115..130 => {
                let result = self.map.insert_at_and_read(&key, timestamp, value);
                assert_eq!(result.is_ok(), self.insert(key, timestamp).is_ok());
                result
                    .iter()
                    .for_each(|view| self.check_view(key, view, rng));
            }
            130..155 => self.check_view(key, &self.map.read(&key), rng),
            155..158 => {
                self.map.trim_before(&key, timestamp);
                self.trim(key, Cause::Removed, |_, log| log.entries[0].0 < timestamp);
            }
            158..161 => {
                let len = rng.usize(..6);
                self.map.trim_to_len(&key, len);
                self.trim(key, Cause::Removed, |_, log| log.entries.len() > len);
            }
            161..164 => {
                assert_eq!(self.map.remove(&key), self.logs.contains_key(&key));
                self.trim(key, Cause::Removed, |_, _| true);
            }
            164 if rng.u8(..4) == 0 => {
                self.map.clear();
                self.keys()
                    .into_iter()
                    .for_each(|key| self.trim(key, Cause::Removed, |_, _| true));
            }
            164..190 => {
                self.world.advance(rng);
                for key in self.keys() {
                    self.trim(key, Cause::Expired, |model, log| {
                        has_passed(model.deadline(log), model.world.now())
                    });
                }
            }
            190..195 => {
                let (stats, live) = (
                    self.map.stats(),
                    self.logs.values().map(|log| log.entries.len()),
                );
                assert_eq!(
                    (stats.accepted, stats.refused),
                    (self.accepted, self.refused)
                );
                self.debts.check_stats(&stats, live.sum(), now);
            }
            _ => {
                self.world.sweep(&self.map, rng);
                self.debts.after_sweep(&self.world);
                assert_eq!(self.map.key_count(), self.logs.len());
            }
        }
        self.debts.after_call(&self.world);
        let dues = self.logs.values().map(|log| self.deadline(log));
        self.world
            .check_next(self.map.next_deadline(), dues.chain(self.debts.dues()));
    }
}

#[test]
fn it_agrees_with_the_model() {
    for_each_seed(100, |rng| {
        let mut model = Model::new(rng, false);
        (0..1_000).for_each(|_| model.step(rng));
        model.check_all(rng);
    });
}

#[test]
fn large_keys_agree_with_the_model() {
    let mut largest = 0;
    for_each_seed(sized(40, 8), |rng| {
        let mut model = Model::new(rng, true);
        for _ in 0..25 {
            model.burst(rng);
            largest = largest.max(model.entries(0).len());
            (0..20).for_each(|_| model.step(rng));
            model.check_all(rng);
        }
    });
    assert!(largest > 500 || std::env::var_os("TRANSOM_SEED").is_some());
}
