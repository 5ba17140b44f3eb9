//! `TtlQueue`, with items of differing TTLs.

use std::sync::OnceLock;

use transom::{Ticket, TtlQueue};

use crate::checker::Spec;
use crate::common::secs;
use crate::recorder::{self, CALLS};

#[derive(Debug)]
enum Call {
    Push { item: u64, ttl: u64 },
    Pop(Option<u64>),
    Take(u64, bool),
    Renew(u64, bool),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Entry {
    item: u64,
    ttl: u64,
    deadline: u64,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Line(Vec<Entry>);

impl Spec for Line {
    type Call = Call;

    fn accepts(&mut self, call: &Call, now: u64, latest: u64) -> bool {
        let place = |item| self.0.iter().position(|entry| entry.item == item);
        match *call {
            Call::Push { item, ttl } => {
                self.0.push(Entry {
                    item,
                    ttl,
                    deadline: now + ttl,
                });
                true
            }
            Call::Pop(None) => self.0.drain(..).all(|entry| entry.deadline <= now),
            Call::Pop(Some(item)) => place(item).is_some_and(|place| {
                self.0.remove(place).deadline > now
                    && self.0.drain(..place).all(|entry| entry.deadline <= latest)
            }),
            Call::Take(item, found) | Call::Renew(item, found) => {
                let Some(place) = place(item) else {
                    return !found;
                };
                let entry = &mut self.0[place];
                let is_live = now < entry.deadline;
                if is_live && matches!(call, Call::Renew(..)) {
                    entry.deadline = entry.deadline.max(now + entry.ttl);
                } else {
                    self.0.remove(place);
                }
                found == is_live
            }
        }
    }
}

#[test]
fn it_is_linearizable() {
    recorder::check::<Line, _>(|clock| {
        let queue = TtlQueue::builder(secs(1)).clock(clock).build().unwrap();
        let tickets = [const { OnceLock::<Ticket>::new() }; CALLS as usize];
        move |rng, item| {
            let earlier = (0..item.saturating_sub(rng.u64(..4))).rev();
            let mut known = earlier.filter_map(|item| Some((item, *tickets[item as usize].get()?)));
            Some(match (rng.u8(..12), known.next()) {
                (0..3, _) => Call::Pop(queue.pop()),
                (3 | 4, Some((item, ticket))) => Call::Take(item, queue.take(ticket).is_some()),
                (5 | 6, Some((item, ticket))) => Call::Renew(item, queue.renew(ticket)),
                (7, _) => {
                    queue.sweep();
                    return None;
                }
                _ => {
                    let ttl = rng.u64(1..4);
                    let ticket = queue.push_with_ttl(item, secs(ttl)).unwrap();
                    tickets[item as usize].set(ticket).unwrap();
                    Call::Push { item, ttl }
                }
            })
        }
    });
}
