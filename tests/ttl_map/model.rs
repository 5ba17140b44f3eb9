//! Random calls, against a plain map that is trimmed whenever time moves.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use transom::{Cause, Rejection, Timestamp, TtlMap, Update};

use crate::common::world::{Debts, Departure, World, has_passed};
use crate::common::{Hashing, Number, Opaque, for_each_seed, sized};

#[derive(Clone, Copy)]
struct Entry {
    value: u64,
    written: Timestamp,
    accessed: Timestamp,
    after_access: Duration,
    ttl_ends: Timestamp,
    life_ends: Timestamp,
}

impl Entry {
    fn deadline(&self) -> Timestamp {
        (self.accessed + self.after_access)
            .min(self.ttl_ends)
            .min(self.life_ends)
    }
}

struct Model<N> {
    world: World,
    map: TtlMap<N, N, Hashing>,
    after_write: Duration,
    after_access: Duration,
    lifetime: Duration,
    live: BTreeMap<u64, Entry>,
    debts: Debts,
    accepted: u64,
    refused: u64,
}

impl<N: Number> Model<N> {
    fn new(rng: &mut Rng) -> Self {
        let (world, (debts, listener)) = (World::new(rng), Debts::new());
        let [after_write, after_access, lifetime] = [(); 3].map(|()| {
            if rng.bool() {
                world.interval(rng)
            } else {
                Duration::MAX
            }
        });
        let mut builder = TtlMap::builder()
            .expire_after_write(after_write)
            .expire_after_access(after_access)
            .max_lifetime(lifetime)
            .hasher(world.hashing)
            .delivery(world.delivery)
            .clock(world.clock.clone())
            .on_remove(listener);
        if let Some(keys) = world.max_keys {
            builder = builder.max_len(keys);
        }
        let map = builder.build().unwrap();
        Self {
            world,
            map,
            after_write,
            after_access,
            lifetime,
            live: BTreeMap::new(),
            debts,
            accepted: 0,
            refused: 0,
        }
    }

    fn leave(&mut self, key: u64, cause: Cause) -> Option<Entry> {
        let entry = self.live.remove(&key)?;
        let departure = Departure {
            key,
            value: entry.value,
            timestamp: entry.written,
            cause,
        };
        self.debts
            .owe(departure, entry.deadline().min(self.world.now()));
        Some(entry)
    }

    fn leave_where(&mut self, cause: Cause, leaves: impl Fn(&Self, u64, &Entry) -> bool) -> usize {
        let leaving = self
            .live
            .iter()
            .filter(|(key, entry)| leaves(self, **key, entry));
        let keys: Vec<u64> = leaving.map(|(key, _)| *key).collect();
        keys.iter()
            .filter_map(|&key| self.leave(key, cause))
            .count()
    }

    fn expire(&mut self) {
        self.leave_where(Cause::Expired, |model, _, entry| {
            has_passed(entry.deadline(), model.world.now())
        });
    }

    fn peek(&self, key: u64) -> Option<u64> {
        self.live.get(&key).map(|entry| entry.value)
    }

    fn get(&mut self, key: u64) -> Option<u64> {
        let entry = self.live.get_mut(&key)?;
        entry.accessed = self.world.now();
        Some(entry.value)
    }

    /// Follows a change that the map has just made.
    fn apply(&mut self, key: u64, update: Update<u64>) {
        let (now, old) = (self.world.now(), self.live.get(&key).copied());
        let (value, ttl_ends) = match (update, old) {
            (Update::Keep, _) => return,
            (Update::SetKeepingDeadline(value), Some(old)) => (value, old.ttl_ends),
            (Update::Set(value) | Update::SetKeepingDeadline(value), _) => {
                (value, now + self.after_write)
            }
            (Update::SetWithTtl(value, ttl), _) => (value, now + ttl),
            (Update::SetUntil(value, deadline), _) => (value, deadline),
            _ => {
                self.leave(key, Cause::Removed);
                return;
            }
        };
        self.leave(key, Cause::Replaced);
        if Some(self.live.len()) == self.world.max_keys {
            // Which one is the map's choice.
            let evicted = self.leave_where(Cause::Evicted, |model, key, _| {
                !model.map.contains_key(&N::of(key))
            });
            // A value that has already expired needs no place.
            assert_eq!(evicted, usize::from(!has_passed(ttl_ends, now)));
        }
        let life_ends = old.map_or(now + self.lifetime, |old| old.life_ends);
        let (written, accessed, after_access) = (now, now, self.after_access);
        self.live.insert(
            key,
            Entry {
                value,
                written,
                accessed,
                after_access,
                ttl_ends,
                life_ends,
            },
        );
        self.accepted += 1;
        self.expire();
    }

    fn write(&mut self, key: u64, rng: &mut Rng) {
        let (map, value, old) = (&self.map, self.accepted, self.peek(key));
        let update = match rng.u8(..10) {
            0 => Update::Keep,
            1 => Update::Remove,
            2 => Update::SetKeepingDeadline(value),
            3 | 4 => Update::SetWithTtl(value, self.world.interval(rng)),
            5 => Update::SetUntil(value, self.world.timestamp(rng)),
            _ => Update::Set(value),
        };
        let (id, number) = (N::of(key), N::of(value));
        match (update, rng.u8(..3)) {
            (Update::Set(_), 0) => map.insert(id, number),
            (Update::Set(_), 1) => assert_eq!(map.update(&id, |_| number).into(), value),
            (Update::SetWithTtl(_, ttl), 0 | 1) => map.insert_with_ttl(id, number, ttl),
            (Update::SetUntil(_, deadline), 0 | 1) => map.insert_until(id, number, deadline),
            (Update::Remove, 0 | 1) => assert_eq!(map.remove(&id).map(N::into), old),
            _ => {
                let left = map.compute(&id, |seen| {
                    assert_eq!(seen.copied().map(N::into), old);
                    match update {
                        Update::Keep => Update::Keep,
                        Update::Set(_) => Update::Set(number),
                        Update::SetKeepingDeadline(_) => Update::SetKeepingDeadline(number),
                        Update::SetWithTtl(_, ttl) => Update::SetWithTtl(number, ttl),
                        Update::SetUntil(_, deadline) => Update::SetUntil(number, deadline),
                        _ => Update::Remove,
                    }
                });
                let left = left.map(N::into);
                match update {
                    Update::Keep => assert_eq!(left, old),
                    Update::Remove => assert_eq!(left, None),
                    _ => assert_eq!(left, Some(value)),
                }
            }
        }
        self.apply(key, update);
    }

    fn reconfigure(&mut self, rng: &mut Rng) {
        let interval = self.world.interval(rng);
        let (result, setting) = match rng.u8(..3) {
            0 => (
                self.map.set_expire_after_write(interval),
                &mut self.after_write,
            ),
            1 => (
                self.map.set_expire_after_access(interval),
                &mut self.after_access,
            ),
            _ => (self.map.set_max_lifetime(interval), &mut self.lifetime),
        };
        result.unwrap();
        *setting = interval;
    }

    fn step(&mut self, rng: &mut Rng) {
        let key = self.world.key(rng);
        let id = N::of(key);
        match rng.u8(..200) {
            0..10 => {
                let (old, value) = (self.peek(key), self.accepted);
                let is_full = old.is_none() && Some(self.live.len()) == self.world.max_keys;
                let answer = self.map.try_insert(id, N::of(value));
                let answer = answer
                    .map(|old| old.map(N::into))
                    .map_err(|full| (full.reason(), full.into_inner().into()));
                assert_eq!(
                    answer,
                    if is_full {
                        Err((Rejection::Full, value))
                    } else {
                        Ok(old)
                    }
                );
                self.refused += u64::from(is_full);
                if answer == Ok(None) {
                    self.apply(key, Update::Set(value));
                }
            }
            10..110 => self.write(key, rng),
            110..135 => assert_eq!(self.map.get(&id).map(N::into), self.get(key)),
            135..142 => assert_eq!(self.map.peek(&id).map(N::into), self.peek(key)),
            142..155 => assert_eq!(
                self.map.deadline(&id),
                self.live.get(&key).map(Entry::deadline)
            ),
            155..165 => {
                let (old, value) = (self.get(key), self.accepted);
                assert_eq!(
                    self.map.get_or_insert_with(&id, || N::of(value)).into(),
                    old.unwrap_or(value)
                );
                self.apply(key, old.map_or(Update::Set(value), |_| Update::Keep));
            }
            165..188 => {
                self.world.advance(rng);
                self.expire();
            }
            188 => self.reconfigure(rng),
            189 => {
                let mut entries: Vec<_> = self
                    .map
                    .iter()
                    .map(|(key, value)| (key.into(), value.into()))
                    .collect();
                entries.sort_unstable();
                assert!(
                    entries
                        .into_iter()
                        .eq(self.live.iter().map(|(key, entry)| (*key, entry.value)))
                );
            }
            190 if rng.u8(..4) == 0 => {
                self.map.clear();
                self.leave_where(Cause::Removed, |_, _, _| true);
            }
            190..195 => {
                let stats = self.map.stats();
                assert_eq!(
                    (stats.accepted, stats.refused),
                    (self.accepted, self.refused)
                );
                self.debts
                    .check_stats(&stats, self.live.len(), self.world.now());
            }
            _ => {
                self.world.sweep(&self.map, rng);
                self.debts.after_sweep(&self.world);
                assert_eq!(self.map.len(), self.live.len());
            }
        }
        self.debts.after_call(&self.world);
        let dues = self
            .live
            .values()
            .map(Entry::deadline)
            .chain(self.debts.dues());
        self.world.check_next(self.map.next_deadline(), dues);
    }
}

#[test]
fn it_agrees_with_the_model() {
    fn agree<N: Number>(rng: &mut Rng) {
        let mut model = Model::<N>::new(rng);
        (0..1_000).for_each(|_| model.step(rng));
    }
    for_each_seed(sized(100, 30), agree::<u64>);
    for_each_seed(sized(100, 30), agree::<Opaque>);
}
