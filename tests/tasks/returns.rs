//! Random waiters, checks, corrections and stalls on one key, judged by when each call returns.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tokio::task::{JoinHandle, LocalSet, spawn_local, yield_now};
use tokio::time::{Instant, advance, sleep};
use transom::{RateLimiter, Reservation, Timestamp};

use crate::common::for_each_seed;
use crate::paused_runtime;

/// Everything happens at a whole number of these, in which the model counts time.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
struct Limit {
    quota: u64,
    per: u32,
    is_fixed: bool,
}

struct Waiter {
    cost: u64,
    deadline: u32,
}

struct Model {
    start: Instant,
    limits: Vec<Limit>,
    /// When each call returned, or an excess was settled, and its cost as it stands.
    charges: Vec<(u32, u64)>,
    /// Reservations that can still be settled, each with the index of its charge.
    open: Vec<(usize, Reservation<()>)>,
    /// In the order in which they asked.
    waiters: BTreeMap<usize, Waiter>,
    /// The calls that were served after a wait, and that were refused after one.
    waited: [usize; 2],
}

impl Model {
    fn now(&self) -> u32 {
        (self.start.elapsed().as_nanos() / TICK.as_nanos()) as u32
    }

    fn fits(&self, cost: u64) -> bool {
        let now = self.now();
        self.limits.iter().all(|limit| {
            let counts = |time: u32| match limit.is_fixed {
                true => time / limit.per == now / limit.per,
                false => now < time + limit.per,
            };
            let live = self.charges.iter().rev().take_while(|it| counts(it.0));
            live.map(|it| it.1).sum::<u64>() + cost <= limit.quota
        })
    }

    fn serve(&mut self, cost: u64, reservation: Option<Reservation<()>>) {
        assert!(self.fits(cost), "a span holds too much");
        self.open
            .extend(reservation.map(|it| (self.charges.len(), it)));
        self.charges.push((self.now(), cost));
    }

    /// Whether a call that has not asked yet would be out of turn.
    fn is_held(&self) -> bool {
        self.waiters.values().any(|it| it.deadline > self.now())
    }

    fn settle(&mut self, rng: &mut Rng) {
        let (index, reservation) = self.open.swap_remove(rng.usize(..self.open.len()));
        let cost = self.charges[index].1;
        let actual = [0, rng.u64(..=cost), cost + rng.u64(..12)][rng.usize(..3)];
        reservation.settle(actual);
        self.charges[index].1 = cost.min(actual);
        self.charges.push((self.now(), actual.saturating_sub(cost)));
    }
}

type Shared = Rc<RefCell<Model>>;

async fn wait(limiter: RateLimiter<()>, model: Shared, number: usize, cost: u64, ticks: u32) {
    /// Takes a dropped waiter out of the model.
    struct Leave(Shared, usize);

    impl Drop for Leave {
        fn drop(&mut self) {
            self.0.borrow_mut().waiters.remove(&self.1);
        }
    }

    let (asked, _leave) = (model.borrow().now(), Leave(Rc::clone(&model), number));
    let deadline = asked + ticks;
    (model.borrow_mut().waiters).insert(number, Waiter { cost, deadline });
    let answer = limiter.request(&()).cost(cost).acquire(ticks * TICK).await;
    let model = &mut *model.borrow_mut();
    let (now, is_first) = (model.now(), model.waiters.keys().next() == Some(&number));
    model.waited[usize::from(answer.is_err())] += usize::from(now > asked);
    match answer {
        Ok(reservation) => {
            assert!(is_first, "it was served out of turn");
            model.serve(cost, Some(reservation));
        }
        Err(refusal) => {
            assert!(!is_first || !model.fits(cost), "it was first, and fits");
            let is_hopeless = refusal.retry_after().unwrap() > ticks * TICK;
            assert!(now >= deadline || now == asked && is_hopeless);
        }
    }
}

/// Lets the tasks run until none has anything to do, without moving time.
async fn rest(model: &Shared) {
    let mut calm = 0;
    while calm < 3 {
        let before = model.borrow().waiters.len();
        yield_now().await;
        calm = (calm + 1) * usize::from(model.borrow().waiters.len() == before);
    }
    let model = model.borrow();
    let first = model.waiters.values().next();
    assert!(
        first.is_none_or(|it| !model.fits(it.cost)),
        "the first waits, and fits"
    );
    assert!(model.waiters.values().all(|it| it.deadline > model.now()));
}

async fn run(rng: &mut Rng) -> [usize; 2] {
    let limit = |_| Limit {
        quota: rng.u64(8..30),
        per: rng.u32(2..25),
        is_fixed: rng.u8(..4) == 0,
    };
    let limits: Vec<_> = (0..3).map(limit).collect();
    let (limits, start) = (limits[rng.usize(..3)..].to_vec(), Instant::now());
    let mut builder = RateLimiter::builder(limits[0].quota, limits[0].per * TICK);
    for (index, limit) in limits.iter().enumerate() {
        if index > 0 {
            builder = builder.and(limit.quota, limit.per * TICK);
        }
        if limit.is_fixed {
            builder = builder.fixed(Timestamp::MIN);
        }
    }
    let limiter = builder.clock(move || Timestamp::MIN + start.elapsed());
    let limiter = limiter.build().unwrap();
    let model = Rc::new(RefCell::new(Model {
        start,
        limits,
        charges: Vec::new(),
        open: Vec::new(),
        waiters: BTreeMap::new(),
        waited: [0; 2],
    }));
    let mut tasks = BTreeMap::<usize, JoinHandle<()>>::new();
    for number in 0..400 {
        let cost = rng.u64(1..=8);
        match rng.u8(..100) {
            0..35 => {
                let ticks = [rng.u32(..10), rng.u32(..80), 10_000][rng.usize(..3)];
                let waiter = wait(limiter.clone(), Rc::clone(&model), number, cost, ticks);
                tasks.insert(number, spawn_local(waiter));
            }
            35..45 => {
                let model = &mut *model.borrow_mut();
                let is_allowed = limiter.check_n(&(), cost).is_allowed();
                assert_eq!(is_allowed, !model.is_held() && model.fits(cost));
                if is_allowed {
                    model.serve(cost, None);
                }
            }
            45..53 => {
                let waiting = rng.choice(model.borrow().waiters.keys().copied());
                waiting.inspect(|number| tasks[number].abort());
            }
            53..70 if !model.borrow().open.is_empty() => model.borrow_mut().settle(rng),
            70..74 => advance(rng.u32(..60) * TICK).await,
            74..77 => limiter.sweep(),
            _ => {
                for _ in 0..rng.u8(..5) {
                    sleep(TICK).await;
                    rest(&model).await;
                }
            }
        }
        rest(&model).await;
    }
    for task in tasks.into_values() {
        task.abort();
        assert!(!task.await.is_err_and(|error| error.is_panic()));
    }
    // Nothing is left of the line.
    model.borrow_mut().open.clear();
    advance(25 * TICK).await;
    limiter.sweep();
    assert_eq!((limiter.key_count(), limiter.stats().resident), (0, 0));
    model.borrow().waited
}

#[test]
fn calls_return_within_the_limits_in_order_and_as_soon_as_they_fit() {
    let (mut seeds, mut served, mut timed_out) = (0, 0, 0);
    for_each_seed(60, |rng| {
        let waited = LocalSet::new().block_on(&paused_runtime(), run(rng));
        (seeds, served, timed_out) = (seeds + 1, served + waited[0], timed_out + waited[1]);
    });
    assert!(
        seeds < 60 || served > 1_000 && timed_out > 100,
        "{served} {timed_out}"
    );
}
