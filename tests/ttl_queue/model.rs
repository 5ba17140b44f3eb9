//! Random calls, against a list that is searched from the front.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use transom::{Delivery, Ticket};

use crate::Rig;
use crate::common::{at, for_each_seed, secs};

const NEVER: u64 = 1 << 32;

#[derive(Clone, Copy, Debug)]
struct Item {
    pushed: u64,
    ttl: u64,
    started: u64,
    renewals: u64,
    grace_ends: Option<u64>,
}

/// Times are in seconds. Only the moment of each prompt is taken from the queue.
struct Model {
    now: u64,
    grace: Option<u64>,
    lifetime: u64,
    max_len: usize,
    items: BTreeMap<u64, Item>,
    unreported: BTreeMap<u64, Item>,
}

impl Model {
    fn stale_at(&self, item: &Item) -> u64 {
        (item.started + item.ttl).min(item.pushed + self.lifetime)
    }

    fn expiry(&self, item: &Item) -> u64 {
        match self.grace {
            None => self.stale_at(item),
            Some(_) => item
                .grace_ends
                .unwrap_or(u64::MAX)
                .min(item.pushed + self.lifetime),
        }
    }

    fn deadline(&self, item: &Item) -> u64 {
        item.grace_ends
            .map_or(self.stale_at(item), |_| self.expiry(item))
    }

    fn expire(&mut self) {
        let due = self
            .items
            .iter()
            .filter(|(_, item)| self.expiry(item) <= self.now);
        for id in due.map(|(&id, _)| id).collect::<BTreeSet<_>>() {
            self.unreported.extend(self.items.remove_entry(&id));
        }
    }

    /// Checks what the listeners were told during the last call.
    fn hear(&mut self, rig: &Rig, tickets: &[Ticket]) {
        self.expire();
        for (ticket, id) in rig.prompts.try_iter() {
            let item = self.items[&id];
            assert!(self.stale_at(&item) <= self.now && item.grace_ends.is_none());
            assert_eq!(ticket, tickets[id as usize]);
            self.items.get_mut(&id).unwrap().grace_ends = Some(self.now + self.grace.unwrap());
        }
        for expired in rig.expired.try_iter() {
            let item = self.unreported.remove(expired.value()).expect("it is due");
            assert_eq!(expired.ticket(), tickets[*expired.value() as usize]);
            assert_eq!(expired.deadline(), at(self.expiry(&item)));
            assert_eq!(
                (expired.pushed_at(), expired.ttl()),
                (at(item.pushed), secs(item.ttl))
            );
            assert_eq!(expired.renewals(), item.renewals);
        }
    }
}

#[test]
fn random_calls_agree_with_the_model() {
    for_each_seed(40, run);
}

fn run(rng: &mut Rng) {
    let mut model = Model {
        now: 0,
        grace: rng.bool().then(|| rng.u64(1..40)),
        lifetime: if rng.bool() { rng.u64(5..80) } else { NEVER },
        max_len: if rng.bool() {
            rng.usize(1..100)
        } else {
            usize::MAX
        },
        items: BTreeMap::new(),
        unreported: BTreeMap::new(),
    };
    let mut ttl = rng.u64(1..30);
    let delivery = [Delivery::Inline, Delivery::OnSweep][rng.usize(..2)];
    let rig = Rig::new(secs(ttl), model.grace.map(secs), |b| {
        b.max_lifetime(secs(model.lifetime))
            .max_len(model.max_len)
            .delivery(delivery)
    });
    let (queue, mut tickets) = (&rig.queue, vec![]);
    let (pushes, pace) = (rng.u32(30..150), rng.u32(2..200));
    for _ in 0..2_000 {
        if rng.u32(..pace) == 0 {
            model.now += rng.u64(1..8);
            rig.at(model.now);
            model.expire();
        }
        let now = model.now;
        let id = tickets.len().saturating_sub(rng.usize(1..200)) as u64;
        match (rng.u32(..60 + pushes), tickets.get(id as usize).copied()) {
            (0..15, _) => {
                let live = |item| model.stale_at(item) > now;
                let oldest = model
                    .items
                    .iter()
                    .find(|(_, item)| live(item))
                    .map(|(&id, _)| id);
                assert_eq!(queue.pop(), oldest);
                oldest.map(|id| model.items.remove(&id));
            }
            (15..25, Some(ticket)) => {
                assert_eq!(queue.take(ticket), model.items.remove(&id).map(|_| id));
            }
            (25..45, Some(ticket)) => {
                let item = model.items.get_mut(&id);
                assert_eq!(queue.renew(ticket), item.is_some());
                if let Some(item) = item {
                    (item.started, item.grace_ends) = (now, None);
                    item.renewals += 1;
                }
            }
            (45..55, Some(ticket)) => {
                let deadline = model.items.get(&id).map(|item| at(model.deadline(item)));
                assert_eq!(queue.deadline(ticket), deadline);
            }
            (55, _) => assert_eq!(queue.len(), model.items.len()),
            (56, _) => {
                ttl = rng.u64(1..30);
                queue.set_ttl(secs(ttl)).unwrap();
            }
            (57, _) => _ = queue.sweep_at_most(rng.usize(..20)),
            (58, _) => {
                queue.sweep();
                model.hear(&rig, &tickets);
                assert!(model.unreported.is_empty());
                assert!(model.items.values().all(|item| model.deadline(item) > now));
                assert_eq!(queue.stats().resident, model.items.len() as u64);
            }
            (59, _) => {
                let due = model.items.values().map(|item| model.deadline(item));
                let due = due.chain(model.unreported.values().map(|item| model.expiry(item)));
                if let Some(first) = due.min() {
                    assert!(queue.next_deadline().unwrap() <= at(first.max(now)));
                }
            }
            (kind, _) => {
                let id = tickets.len() as u64;
                let own = (kind % 8 == 0).then(|| rng.u64(..100));
                let pushed =
                    own.map_or_else(|| queue.push(id), |own| queue.push_with_ttl(id, secs(own)));
                assert_eq!(pushed.is_ok(), model.items.len() < model.max_len);
                if let Ok(ticket) = pushed {
                    tickets.push(ticket);
                    let ttl = own.unwrap_or(ttl);
                    let item = Item {
                        pushed: now,
                        ttl,
                        started: now,
                        renewals: 0,
                        grace_ends: None,
                    };
                    model.items.insert(id, item);
                }
            }
        }
        model.hear(&rig, &tickets);
    }
    assert_eq!(queue.stats().panics, 0);
}
