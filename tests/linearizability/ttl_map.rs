//! `TtlMap`, with one key whose deadline both reads and writes move.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use transom::{Timestamp, TtlMap};

use crate::checker::Spec;
use crate::common::{Number, Opaque, secs};
use crate::recorder;

const AFTER_WRITE: u64 = 4;
const AFTER_ACCESS: u64 = 2;
/// As no `expire_after_access` at all, under which a value may be inline.
const NEVER: u64 = 1 << 60;

#[derive(Debug)]
enum Call {
    Insert {
        value: u64,
        ttl: u64,
    },
    Update {
        value: u64,
        saw: Option<u64>,
    },
    GetOrInsert {
        value: u64,
        got: u64,
        beside_removal: bool,
    },
    TryInsert {
        value: u64,
        saw: Option<u64>,
    },
    Get(Option<u64>),
    Deadline(Option<u64>),
    Remove(Option<u64>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Entry {
    value: u64,
    idle_at: u64,
    ttl_ends: u64,
}

impl Entry {
    fn deadline(self) -> u64 {
        self.idle_at.min(self.ttl_ends)
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Slot<const IDLE: u64>(Option<Entry>);

impl<const IDLE: u64> Spec for Slot<IDLE> {
    type Call = Call;

    fn accepts(&mut self, call: &Call, now: u64, _: u64) -> bool {
        self.0.take_if(|entry| entry.deadline() <= now);
        let (old, idle_at) = (self.0.map(|entry| entry.value), now + IDLE);
        let new = |value, ttl| {
            Some(Entry {
                value,
                idle_at,
                ttl_ends: now + ttl,
            })
        };
        let touched = self.0.map(|entry| Entry {
            idle_at: idle_at.max(entry.idle_at),
            ..entry
        });
        let accepted;
        (self.0, accepted) = match *call {
            Call::Insert { value, ttl } => (new(value, ttl), true),
            Call::Update { value, saw } => (new(value, AFTER_WRITE), saw == old),
            Call::GetOrInsert { value, got, .. } => (
                touched.or(new(value, AFTER_WRITE)),
                got == old.unwrap_or(value),
            ),
            Call::TryInsert { value, saw } => (self.0.or(new(value, AFTER_WRITE)), saw == old),
            Call::Get(got) => (touched, got == old),
            Call::Deadline(got) => (self.0, got == self.0.map(Entry::deadline)),
            Call::Remove(got) => (None, got == old),
        };
        accepted
    }

    fn outcomes(&self, call: &Call, now: u64, latest: u64) -> Vec<Self> {
        let mut next = self.clone();
        if !next.accepts(call, now, latest) {
            return Vec::new();
        }
        let old = self.0.filter(|entry| entry.deadline() > now);
        match *call {
            // A value that replaces another counts its idle time from any time in the rest of its call.
            Call::Insert { .. } | Call::Update { .. } if old.is_some() => {
                let idle_at = |idle_at| Self(next.0.map(|entry| Entry { idle_at, ..entry }));
                (now + IDLE..=latest + IDLE).map(idle_at).collect()
            }
            // A load that a removal cancels stores nothing.
            Call::GetOrInsert {
                beside_removal: true,
                ..
            } if old.is_none() => vec![next, Self(None)],
            _ => vec![next],
        }
    }
}

#[test]
fn it_is_linearizable() {
    check::<u64, AFTER_ACCESS>();
    check::<Opaque, AFTER_ACCESS>();
    check::<u64, NEVER>();
    check::<Opaque, NEVER>();
}

fn check<N: Number, const IDLE: u64>() {
    recorder::check::<Slot<IDLE>, _>(|clock| {
        let builder = TtlMap::<N, N>::builder().expire_after_write(secs(AFTER_WRITE));
        let map = builder
            .expire_after_access(secs(IDLE))
            .clock(clock)
            .build()
            .unwrap();
        let (removals_begun, removals_ended) = (AtomicU64::new(0), AtomicU64::new(0));
        move |rng, value| {
            let (key, number) = (N::of(0), N::of(value));
            Some(match rng.u8(..16) {
                0 | 1 => {
                    let ttl = rng.u64(..6);
                    map.insert_with_ttl(key, number, secs(ttl));
                    Call::Insert { value, ttl }
                }
                2 | 3 => {
                    let mut saw = None;
                    map.update(&key, |old| {
                        saw = old.copied().map(N::into);
                        number
                    });
                    Call::Update { value, saw }
                }
                4 | 5 => {
                    let ended_before = removals_ended.load(SeqCst);
                    Call::GetOrInsert {
                        value,
                        got: map.get_or_insert_with(&key, || number).into(),
                        beside_removal: removals_begun.load(SeqCst) > ended_before,
                    }
                }
                6..10 => Call::Get(map.get(&key).map(N::into)),
                10 | 11 => Call::Deadline(map.deadline(&key).map(Timestamp::as_secs)),
                12 => {
                    removals_begun.fetch_add(1, SeqCst);
                    let removed = map.remove(&key).map(N::into);
                    removals_ended.fetch_add(1, SeqCst);
                    Call::Remove(removed)
                }
                13 | 14 => Call::TryInsert {
                    value,
                    saw: map.try_insert(key, number).ok()?.map(N::into),
                },
                _ => {
                    map.sweep();
                    return None;
                }
            })
        }
    });
}
