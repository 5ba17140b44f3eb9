//! Each kind of store behind one interface, with a model of how many of its entries are live.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use transom::{
    Dedup, ManualClock, RateLimiter, Rollup, Stats, Store, Summary, Timestamp, TtlMap, TtlQueue,
    Window, WindowMap, WindowSet,
};

use crate::common::at;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Window,
    /// Written through a `Writer`, except by its own listener and destructors.
    Writer,
    Rollup,
    WindowMap,
    WindowSet,
    TtlMap,
    TtlQueue,
    Dedup,
    RateLimiter,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Window,
        Self::Writer,
        Self::WindowMap,
        Self::WindowSet,
        Self::TtlMap,
        Self::TtlQueue,
        Self::Dedup,
        Self::RateLimiter,
        Self::Rollup,
    ];

    /// Each store once.
    pub fn stores() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|&kind| kind != Self::Writer)
    }
}

/// A summary of values of any type.
#[derive(Clone, Default)]
pub struct Count(u64);

impl<V> Summary<V> for Count {
    fn add(&mut self, _: Timestamp, _: &V) {
        self.0 += 1;
    }

    fn merge(&mut self, other: &Self) {
        self.0 += other.0;
    }
}

/// How often an entry writes a successor, and from where.
#[derive(Clone, Copy, Debug)]
pub enum Retries {
    /// A store that has no listener does not retry.
    FromListener(u8),
    FromDestructor(u8),
}

/// A key or a value. Its clones share one destructor.
#[derive(Clone)]
struct Item {
    id: u64,
    retries: Retries,
    _destructor: Option<Arc<Retry>>,
}

struct Retry(Weak<Subject>, u8);

impl Drop for Retry {
    fn drop(&mut self) {
        if let Some(subject) = self.0.upgrade() {
            subject.retry(Retries::FromDestructor(self.1));
        }
    }
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Item {}

impl Hash for Item {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// Adds an item that lives until about the given time, and returns the exact one.
type Insert = Box<dyn Fn(Item, Timestamp) -> Timestamp + Send + Sync>;

pub struct Subject {
    pub clock: ManualClock,
    interval: Duration,
    this: Weak<Self>,
    insert: Insert,
    stats: Box<dyn Fn() -> Stats + Send + Sync>,
    ids: AtomicU64,
    deadlines: Mutex<BinaryHeap<Reverse<Timestamp>>>,
    /// How many retries this thread is inside, and the most that it has been.
    depth: AtomicU64,
    deepest: AtomicU64,
}

impl Subject {
    /// It is for one thread.
    pub fn new(kind: Kind, interval: Duration) -> Arc<Self> {
        Arc::new_cyclic(|this| {
            let clock = ManualClock::new(at(1_700_000_000));
            let (insert, stats) = build(kind, interval, &clock, this.clone());
            Self {
                clock,
                interval,
                this: this.clone(),
                insert,
                stats,
                ids: AtomicU64::new(0),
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
        let id = self.ids.fetch_add(1, Relaxed);
        let item = Item {
            id,
            retries,
            _destructor,
        };
        let deadline = (self.insert)(item, self.clock.now() + ttl);
        self.deadlines.lock().unwrap().push(Reverse(deadline));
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

    pub fn stats(&self) -> Stats {
        (self.stats)()
    }

    pub fn deepest_retry(&self) -> u64 {
        self.deepest.load(Relaxed)
    }
}

fn build(
    kind: Kind,
    interval: Duration,
    clock: &ManualClock,
    subject: Weak<Subject>,
) -> (Insert, Box<dyn Fn() -> Stats + Send + Sync>) {
    fn parts<S: Store>(
        store: S,
        insert: impl Fn(&S, Item, Timestamp) -> Option<Timestamp> + Send + Sync + 'static,
    ) -> (Insert, Box<dyn Fn() -> Stats + Send + Sync>) {
        let other = store.clone();
        let insert = move |item, deadline| insert(&store, item, deadline).expect("it is accepted");
        (Box::new(insert), Box::new(move || other.stats()))
    }
    let listener = move |item: &Item| {
        if let (Retries::FromListener(left @ 1..), Some(subject)) =
            (item.retries, subject.upgrade())
        {
            subject.retry(Retries::FromListener(left - 1));
        }
    };
    macro_rules! build {
        ($builder:expr) => {
            $builder.clock(clock.clone()).build().unwrap()
        };
    }
    match kind {
        Kind::Window | Kind::Writer => {
            let builder = Window::<Item>::builder().max_age(interval);
            let window = build!(builder.on_remove(move |notice| listener(notice.value())));
            let writer = Mutex::new((kind == Kind::Writer).then(|| window.writer()));
            parts(window, move |window, item, deadline| {
                let inserted = match writer.try_lock().as_deref_mut() {
                    Ok(Some(writer)) => writer.insert_at(deadline - interval, item),
                    _ => window.insert_at(deadline - interval, item),
                };
                inserted.is_ok().then_some(deadline)
            })
        }
        Kind::Rollup => {
            let resolution = interval / 64;
            let rollup = build!(Rollup::<Item, Count>::builder(interval, resolution));
            parts(rollup, move |rollup, item, deadline| {
                let (timestamp, nanos) = (deadline - interval, resolution.as_nanos() as u64);
                let last_of_slot = (timestamp.as_nanos() / nanos + 1) * nanos - 1;
                let inserted = rollup.insert_at(timestamp, item);
                inserted
                    .is_ok()
                    .then_some(Timestamp::from_nanos(last_of_slot) + interval)
            })
        }
        Kind::WindowMap => {
            let builder = WindowMap::<u64, Item>::builder().max_age(interval);
            let map = build!(builder.on_remove(move |notice| listener(notice.value())));
            parts(map, move |map, item, deadline| {
                let inserted = map.insert_at(&(item.id / 2), deadline - interval, item);
                inserted.is_ok().then_some(deadline)
            })
        }
        Kind::WindowSet => {
            let builder = WindowSet::<Item>::builder().max_age(interval);
            let set = build!(builder.on_remove(move |notice| listener(notice.value())));
            parts(set, |set, item, deadline| {
                set.insert_until(item, deadline).then_some(deadline)
            })
        }
        Kind::TtlMap => {
            let builder = TtlMap::<u64, Item>::builder().expire_after_write(interval);
            let map = build!(builder.on_remove(move |notice| listener(notice.value())));
            parts(map, |map, item, deadline| {
                map.insert_until(item.id, item, deadline);
                Some(deadline)
            })
        }
        Kind::TtlQueue => {
            let builder = TtlQueue::<Item>::builder(interval);
            let queue = build!(builder.on_expire(move |expired| listener(expired.value())));
            parts(queue, |queue, item, deadline| {
                let pushed = queue.push_with_ttl(item, deadline.duration_since(queue.now()));
                pushed.is_ok().then_some(deadline)
            })
        }
        Kind::Dedup => parts(
            build!(Dedup::<Item>::builder(interval)),
            move |dedup, item, deadline| {
                (dedup.insert_at(&item, deadline - interval) == Ok(true)).then_some(deadline)
            },
        ),
        Kind::RateLimiter => parts(
            build!(RateLimiter::<Item>::builder(1, interval)),
            move |limiter, item, _| {
                limiter
                    .check(&item)
                    .is_allowed()
                    .then(|| limiter.now() + interval)
            },
        ),
    }
}
