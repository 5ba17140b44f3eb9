//! A store whose entries write successors, with a model of how many of them are live.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use transom::{ManualClock, Timestamp, Window};

use crate::common::at;
use crate::common::kit::{AnyStore, Entry, Kind, Setup};

/// What the writes go through.
#[derive(Clone, Copy, Debug)]
pub enum Via {
    Handle(Kind),
    /// A window's `Writer`, except for the writes of its own listener and destructors.
    Writer,
}

impl Via {
    pub fn all() -> impl Iterator<Item = Self> {
        Kind::ALL
            .map(Self::Handle)
            .into_iter()
            .chain([Self::Writer])
    }
}

/// How often an entry writes a successor, and from where.
#[derive(Clone, Copy, Debug)]
pub enum Retries {
    /// A store that has no listener does not retry.
    FromListener(u8),
    FromDestructor(u8),
}

/// Its clones share one destructor.
#[derive(Clone)]
pub struct Item {
    key: u64,
    retries: Retries,
    _destructor: Option<Arc<Retry>>,
}

struct Retry(Weak<Model>, u8);

impl Drop for Retry {
    fn drop(&mut self) {
        if let Some(model) = self.0.upgrade() {
            model.retry(Retries::FromDestructor(self.1));
        }
    }
}

impl Entry for Item {
    type Key = u64;
}

impl Borrow<u64> for Item {
    fn borrow(&self) -> &u64 {
        &self.key
    }
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Item {}

impl Hash for Item {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

/// Returns whether the item was accepted.
type InsertAt = dyn FnMut(Timestamp, Item) -> bool + Send;

pub struct Model {
    pub clock: ManualClock,
    pub store: Box<dyn AnyStore<Item>>,
    writer: Mutex<Option<Box<InsertAt>>>,
    interval: Duration,
    entries_per_key: u64,
    this: Weak<Self>,
    writes: AtomicU64,
    deadlines: Mutex<BinaryHeap<Reverse<Timestamp>>>,
    /// How many retries this thread is inside, and the most that it has been.
    depth: AtomicU64,
    deepest: AtomicU64,
}

impl Model {
    /// It is for one thread.
    pub fn new(via: Via, interval: Duration) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let (clock, model) = (ManualClock::new(at(1_700_000_000)), this.clone());
            let listener = move |item: &Item, _| {
                if let (Retries::FromListener(left @ 1..), Some(model)) =
                    (item.retries, model.upgrade())
                {
                    model.retry(Retries::FromListener(left - 1));
                }
            };
            let (kind, has_writer) = match via {
                Via::Handle(kind) => (kind, false),
                Via::Writer => (Kind::Window, true),
            };
            let store = kind.build::<Item>(Setup {
                listener: Some(Box::new(listener)),
                resolution: interval / 64,
                ..Setup::new(interval, &clock)
            });
            let window = store.downcast::<Window<Item>>().filter(|_| has_writer);
            let writer = window.map(|window| -> Box<InsertAt> {
                let mut writer = window.writer();
                Box::new(move |timestamp, item| writer.insert_at(timestamp, item).is_ok())
            });
            Self {
                writer: Mutex::new(writer),
                clock,
                store,
                interval,
                entries_per_key: if kind == Kind::WindowMap { 2 } else { 1 },
                this: this.clone(),
                writes: AtomicU64::new(0),
                deadlines: Mutex::default(),
                depth: AtomicU64::new(0),
                deepest: AtomicU64::new(0),
            }
        })
    }

    /// Adds a new entry that lives for `ttl`, as nearly as the store allows.
    pub fn write(&self, ttl: Duration, retries: Retries) {
        let _destructor = match retries {
            Retries::FromDestructor(left @ 1..) => {
                Some(Arc::new(Retry(self.this.clone(), left - 1)))
            }
            _ => None,
        };
        let item = Item {
            key: self.writes.fetch_add(1, Relaxed) / self.entries_per_key,
            retries,
            _destructor,
        };
        let deadline = self.insert(item, self.clock.now() + ttl);
        let deadline = deadline.expect("it is accepted");
        self.deadlines.lock().unwrap().push(Reverse(deadline));
    }

    fn insert(&self, item: Item, deadline: Timestamp) -> Option<Timestamp> {
        if let Ok(Some(insert_at)) = self.writer.try_lock().as_deref_mut() {
            return insert_at(deadline - self.interval, item).then_some(deadline);
        }
        self.store.write_until(item, deadline, self.interval)
    }

    fn retry(&self, retries: Retries) {
        self.deepest
            .fetch_max(self.depth.fetch_add(1, Relaxed) + 1, Relaxed);
        self.write(self.interval, retries);
        self.depth.fetch_sub(1, Relaxed);
    }

    pub fn live(&self) -> u64 {
        let (mut deadlines, now) = (self.deadlines.lock().unwrap(), self.clock.now());
        while deadlines.peek().is_some_and(|next| next.0 <= now) {
            deadlines.pop();
        }
        deadlines.len() as u64
    }

    pub fn deepest_retry(&self) -> u64 {
        self.deepest.load(Relaxed)
    }
}
