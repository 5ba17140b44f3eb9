//! Random calls on one thread give the answers and the notices of a sorted list.

use std::collections::VecDeque;
use std::ops::{Bound, RangeBounds};

use fastrand::Rng;
use transom::{Cause, Delivery, Rejection};

use crate::Rig;
use crate::common::{at, for_each_seed, secs};

const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Member {
    name: u64,
    timestamp: u64,
    deadline: u64,
}

/// Times are in seconds.
#[derive(Default)]
struct Model {
    max_age: u64,
    max_len: usize,
    max_skew: u64,
    now: u64,
    /// Oldest first.
    members: Vec<Member>,
    notices: Vec<(u64, Cause, u64)>,
    accepted: u64,
    refused: u64,
}

impl Model {
    fn remove_where(&mut self, cause: Cause, mut goes: impl FnMut(&Member) -> bool) -> bool {
        let before = self.notices.len();
        let gone = self.members.extract_if(.., |member| goes(member));
        self.notices
            .extend(gone.map(|member| (member.name, cause, member.timestamp)));
        self.notices.len() > before
    }

    fn keep_newest(&mut self, len: usize, cause: Cause) {
        let gone = self.members.drain(..self.members.len().saturating_sub(len));
        self.notices
            .extend(gone.map(|member| (member.name, cause, member.timestamp)));
    }

    fn settle(&mut self) {
        let now = self.now;
        self.remove_where(Cause::Expired, |member| member.deadline <= now);
        self.keep_newest(self.max_len, Cause::Overflow);
    }

    fn get(&self, name: u64) -> Option<Member> {
        self.members
            .iter()
            .copied()
            .find(|member| member.name == name)
    }

    fn write(&mut self, name: u64, asked: u64, own: Option<u64>, overwrite: bool) -> bool {
        let old = self.get(name);
        let kept = old.filter(|old| !overwrite && old.timestamp >= asked);
        let timestamp = kept.map_or(asked, |old| old.timestamp);
        let deadline = own
            .or(kept.map(|old| old.deadline))
            .unwrap_or(timestamp.saturating_add(self.max_age));
        if old.is_none_or(|old| (old.timestamp, old.deadline) != (timestamp, deadline)) {
            self.members.retain(|member| member.name != name);
            let place = self
                .members
                .partition_point(|member| member.timestamp <= timestamp);
            self.members.insert(
                place,
                Member {
                    name,
                    timestamp,
                    deadline,
                },
            );
        }
        self.accepted += u64::from(old.is_none());
        self.settle();
        old.is_none()
    }

    fn write_at(
        &mut self,
        name: u64,
        asked: u64,
        own: Option<u64>,
        overwrite: bool,
    ) -> Result<bool, (Rejection, u64)> {
        let reason = if own.unwrap_or(asked.saturating_add(self.max_age)) <= self.now {
            Rejection::TooOld
        } else if asked > self.now.saturating_add(self.max_skew) {
            Rejection::TooNew
        } else {
            return Ok(self.write(name, asked, own, overwrite));
        };
        self.refused += 1;
        Err((reason, name))
    }

    fn entries(&self, wanted: impl Fn(u64) -> bool) -> VecDeque<(u64, u64)> {
        let members = self
            .members
            .iter()
            .filter(|member| wanted(member.timestamp));
        members
            .map(|member| (member.timestamp, member.name))
            .collect()
    }
}

fn near(rng: &mut Rng, now: u64) -> u64 {
    (now + rng.u64(..70)).saturating_sub(55)
}

fn check_view(rig: &Rig, model: &Model, rng: &mut Rng) {
    let view = rig.set.read();
    let plain = |(timestamp, name): (transom::Timestamp, &u64)| (timestamp.as_secs(), *name);
    let mut bound = || {
        let time = near(rng, model.now);
        [
            Bound::Included(time),
            Bound::Excluded(time),
            Bound::Unbounded,
        ][rng.usize(..3)]
    };
    let (range, age) = ((bound(), bound()), rng.u64(..60));
    let stamps = (range.0.map(at), range.1.map(at));

    let all = model.entries(|_| true);
    let mut expected = model.entries(|time| range.contains(&time));
    match rng.u8(..4) {
        0 => {
            assert_eq!(view.newest().map(plain), all.back().copied());
            assert_eq!(view.oldest().map(plain), all.front().copied());
            assert_eq!(view.is_empty(), all.is_empty());
        }
        1 => assert_eq!(
            (view.count(stamps), view.len()),
            (expected.len(), all.len())
        ),
        2 => {
            let recent = model.entries(|time| model.now < time + age);
            assert_eq!(
                view.within(secs(age)).map(plain).collect::<VecDeque<_>>(),
                recent
            );
            assert_eq!(view.count_within(secs(age)), recent.len());
        }
        _ => {
            let mut entries = view.range(stamps).map(plain);
            for _ in 0..expected.len() + 2 {
                if rng.bool() {
                    assert_eq!(entries.next(), expected.pop_front());
                } else {
                    assert_eq!(entries.next_back(), expected.pop_back());
                }
            }
        }
    }
}

fn step(rig: &Rig, model: &mut Model, names: u64, rng: &mut Rng) {
    let (set, now) = (&rig.set, model.now);
    let (name, time, own) = (rng.u64(..names), near(rng, now), near(rng, now + 45));
    let plain = |result: Result<bool, transom::Rejected<u64>>| {
        result.map_err(|refused| (refused.reason(), refused.into_inner()))
    };
    match rng.u16(..430) {
        0..100 => assert_eq!(set.insert(name), model.write(name, now, None, false)),
        100..160 => assert_eq!(
            plain(set.insert_at(at(time), name)),
            model.write_at(name, time, None, false)
        ),
        160..200 => assert_eq!(
            plain(set.overwrite_at(at(time), name)),
            model.write_at(name, time, None, true)
        ),
        200..215 => assert_eq!(
            set.insert_until(name, at(own)),
            model.write(name, now, Some(own), false)
        ),
        215..225 => {
            let ttl = rng.u64(..90);
            assert_eq!(
                set.insert_with_ttl(name, secs(ttl)),
                model.write(name, now, Some(now + ttl), false)
            );
        }
        225..240 => assert_eq!(
            plain(set.insert_at_until(at(time), name, at(own))),
            model.write_at(name, time, Some(own), false)
        ),
        240..265 => assert_eq!(
            set.remove(&name),
            model.remove_where(Cause::Removed, |member| member.name == name)
        ),
        265..300 => {
            let expected = model
                .get(name)
                .map(|member| (at(member.timestamp), at(member.deadline)));
            assert_eq!(set.timestamp(&name).zip(set.deadline(&name)), expected);
        }
        300..345 => check_view(rig, model, rng),
        345..385 => {
            model.now += if rng.u8(..60) == 0 { 45 } else { rng.u64(..3) };
            rig.go_to(model.now);
            model.settle();
        }
        385..388 => {
            set.trim_before(at(time));
            model.remove_where(Cause::Removed, |member| member.timestamp < time);
        }
        388..391 => {
            let len = rng.usize(..names as usize);
            set.trim_to_len(len);
            model.keep_newest(len, Cause::Removed);
        }
        391 if rng.bool() => {
            set.clear();
            model.keep_newest(0, Cause::Removed);
        }
        392..396 => _ = set.sweep_at_most(3),
        400.. => {
            let oldest = model.entries(|timestamp| timestamp <= time).pop_front();
            let expected = oldest.map(|(timestamp, name)| (at(timestamp), name));
            assert_eq!(set.pop_until(at(time)), expected);
            model.remove_where(Cause::Removed, |member| {
                oldest.is_some_and(|(_, name)| member.name == name)
            });
        }
        _ => check_books(rig, model),
    }
}

fn check_books(rig: &Rig, model: &mut Model) {
    rig.set.sweep();
    let mut heard = rig.heard();
    for notices in [&mut heard, &mut model.notices] {
        notices.sort_by_key(|&(name, cause, timestamp)| (name, timestamp, cause as u8));
    }
    assert_eq!(heard, model.notices);
    model.notices.clear();

    let (stats, len) = (rig.set.stats(), model.members.len());
    assert_eq!(
        (stats.accepted, stats.refused),
        (model.accepted, model.refused)
    );
    assert_eq!((stats.resident, rig.set.len()), (len as u64, len));
    let due = model.members.iter().map(|member| member.deadline).min();
    if let Some(due) = due.filter(|&due| due != NEVER) {
        assert!(rig.set.next_deadline().is_some_and(|next| next <= at(due)));
    }
}

#[test]
fn random_calls_match_a_sorted_list() {
    for_each_seed(120, |rng| {
        let names = [4, 40, 400][rng.usize(..3)];
        let len = rng.usize(1..names as usize);
        let (max_age, max_len) =
            [(40, usize::MAX), (NEVER, len), (40, len), (40, len / 4 + 1)][rng.usize(..4)];
        let max_skew = [8, NEVER][rng.usize(..2)];
        let delivery = [Delivery::Inline, Delivery::OnSweep][rng.usize(..2)];
        let rig = Rig::new(|builder| {
            let builder = builder
                .max_age(secs(max_age))
                .max_skew(secs(max_skew))
                .delivery(delivery);
            if max_len == usize::MAX {
                builder
            } else {
                builder.max_len(max_len)
            }
        });
        let mut model = Model {
            max_age,
            max_len,
            max_skew,
            ..Model::default()
        };
        for _ in 0..1_500 {
            step(&rig, &mut model, names, rng);
        }
        check_books(&rig, &mut model);
    });
}
