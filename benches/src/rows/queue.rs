//! `TtlQueue`. In `take-or-expire` a call is one push, and every second call also takes an item halfway
//! through its TTL.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};
use tokio::time::Instant;
use tokio_util::time::DelayQueue;
use transom::{Clock, MonotonicClock, Timestamp, TtlQueue};

use crate::input::WorkClock;
use crate::{Foldhash, Load, Row, Setup, Target};

const HELD: u64 = 100_000;
/// Half the items stay for this many calls, and the rest for half as many.
const TTL_CALLS: u64 = HELD * 4 / 3;
const TTL: Duration = WorkClock::span(TTL_CALLS);
/// In `revalidate`, a ticket's turn comes halfway through the grace period that follows its first prompt.
const PROMPT_AFTER: Duration = WorkClock::span(TTL_CALLS / 4);
const GRACE: Duration = WorkClock::span(TTL_CALLS / 2);
const WARM_UP: u64 = 4 * TTL_CALLS;
const LOCKED_DEQUE: &str = "`Mutex<VecDeque>` of deadlines";
const MINUTE: Duration = Duration::from_secs(60);

pub fn rows() -> Vec<Row> {
    let workload = "100 k held; push, half taken, half expire";
    vec![
        Row::speed("queue/take-or-expire", workload, ours).peer(
            "`Mutex<DelayQueue>`",
            &[Target::Throughput(0.8)],
            delay_queue,
        ),
        Row::speed(
            "queue/push-pop",
            "1,000 held; a call is a push and a pop",
            push_pop,
        )
        .peer(LOCKED_DEQUE, &[Target::Throughput(0.6)], locked_deque)
        .peer(
            "`SegQueue` of deadlines",
            &[Target::Throughput(0.75)],
            seg_queue,
        ),
        Row::speed(
            "queue/revalidate",
            "130 k held; each is prompted, half are renewed once, all expire",
            revalidating,
        )
        .peer(
            "`Mutex` of a `HashMap` and two FIFOs of timers",
            &[],
            locked_revalidating,
        ),
        Row::crowded(
            "queue",
            "as `queue/push-pop`",
            push_pop,
            (LOCKED_DEQUE, locked_deque),
        ),
        Row::allocations("queue/allocations", "as `queue/push-pop`", 100.0, push_pop),
        Row::tenfold("queue/tenfold", "`push`", HELD, |clock| {
            let builder = TtlQueue::builder(Duration::from_secs(3_600));
            let queue = builder
                .clock(clock)
                .build()
                .expect("the settings are valid");
            move |n| drop(queue.push(n))
        }),
    ]
}

/// The tickets that one thread is going to take, or to renew.
struct Plan<K> {
    tickets: VecDeque<K>,
    waiting: usize,
}

impl<K> Plan<K> {
    fn new(setup: Setup) -> Self {
        let waiting = TTL_CALLS as usize / 4 / setup.threads;
        let tickets = VecDeque::with_capacity(waiting + 1);
        Self { tickets, waiting }
    }

    /// Notes a push, and gives the ticket whose turn it is.
    fn after_push(&mut self, step: u64, ticket: K) -> Option<K> {
        if step.is_multiple_of(2) {
            self.tickets.push_back(ticket);
        }
        (self.tickets.len() > self.waiting).then(|| self.tickets.pop_front())?
    }
}

fn ours(setup: Setup) -> Load {
    let clock = WorkClock::default();
    let queue = TtlQueue::<u64>::builder(TTL)
        .on_expire(|expired| _ = black_box(expired.into_value()))
        .clock(clock.clone())
        .build()
        .expect("the settings are valid");
    Load::new(setup, |_| {
        let (queue, clock, mut plan) = (queue.clone(), clock.clone(), Plan::new(setup));
        move |step| {
            clock.tick(step);
            let ticket = queue.push(step).expect("it has no limit");
            plan.after_push(step, ticket)
                .and_then(|due| queue.take(due))
                .is_some()
        }
    })
    .warm(WARM_UP)
    .holding(move || queue.stats().resident)
}

/// A `DelayQueue` on a paused runtime, which follows the work clock.
struct Delayed {
    items: DelayQueue<u64>,
    runtime: Runtime,
    start: Instant,
    advanced: Duration,
}

impl Delayed {
    fn new() -> Self {
        let mut builder = runtime::Builder::new_current_thread();
        let runtime = builder
            .enable_time()
            .start_paused(true)
            .build()
            .expect("it needs no I/O");
        let (start, items) = runtime.block_on(async { (Instant::now(), DelayQueue::new()) });
        Self {
            items,
            runtime,
            start,
            advanced: Duration::ZERO,
        }
    }

    /// Its timers have a resolution of a millisecond, so it is polled no more often than that.
    fn expire(&mut self, now: Duration) {
        let behind = now.saturating_sub(self.advanced);
        if behind >= Duration::from_millis(1) {
            self.runtime.block_on(tokio::time::advance(behind));
            self.advanced = now;
            let mut context = Context::from_waker(Waker::noop());
            while let Poll::Ready(Some(expired)) = self.items.poll_expired(&mut context) {
                black_box(expired.into_inner());
            }
        }
    }
}

fn delay_queue(setup: Setup) -> Load {
    let (clock, queue) = (WorkClock::default(), Arc::new(Mutex::new(Delayed::new())));
    Load::new(setup, |_| {
        let (queue, clock, mut plan) = (Arc::clone(&queue), clock.clone(), Plan::new(setup));
        move |step| {
            if step == 0 {
                // The thread stays inside the runtime, as one of its workers would.
                mem::forget(queue.lock().runtime.enter());
            }
            clock.tick(step);
            let now = Duration::from_nanos(clock.now().as_nanos());
            let key = {
                let mut queue = queue.lock();
                queue.expire(now);
                let deadline = queue.start + now + TTL;
                queue.items.insert_at(step, deadline)
            };
            let due = plan.after_push(step, key);
            due.and_then(|due| queue.lock().items.try_remove(&due))
                .is_some()
        }
    })
    .warm(WARM_UP)
    .holding(move || queue.lock().items.len() as u64)
}

/// A yes is a renewal that came in time.
fn renewing<K: Send + 'static>(
    setup: Setup,
    clock: &WorkClock,
    push: impl Fn(u64) -> K + Clone + Send + 'static,
    renew: impl Fn(K) -> bool + Clone + Send + 'static,
) -> Load {
    Load::new(setup, |_| {
        let (push, renew) = (push.clone(), renew.clone());
        let (clock, mut plan) = (clock.clone(), Plan::new(setup));
        move |step| {
            clock.tick(step);
            plan.after_push(step, push(step)).is_some_and(&renew)
        }
    })
    .warm(WARM_UP)
}

fn revalidating(setup: Setup) -> Load {
    let clock = WorkClock::default();
    let queue = TtlQueue::<u64>::builder(PROMPT_AFTER)
        .revalidate(GRACE, |ticket, item| _ = black_box((ticket, *item)))
        .on_expire(|expired| _ = black_box(expired.into_value()))
        .clock(clock.clone())
        .build()
        .expect("the settings are valid");
    let (pushes, renewals) = (queue.clone(), queue.clone());
    let push = move |item| pushes.push(item).expect("it has no limit");
    renewing(setup, &clock, push, move |ticket| renewals.renew(ticket))
        .holding(move || queue.stats().resident)
}

/// Every item has the same TTL and grace period, so each kind of timer is in order in a FIFO.
#[derive(Default)]
struct Revalidating {
    /// By ticket, each item and the deadline of its current timer.
    items: HashMap<u64, (u64, Timestamp), Foldhash>,
    prompts: VecDeque<(Timestamp, u64)>,
    expiries: VecDeque<(Timestamp, u64)>,
    tickets: u64,
}

impl Revalidating {
    fn push(&mut self, item: u64, now: Timestamp) -> u64 {
        self.fire(now);
        self.tickets += 1;
        self.items.insert(self.tickets, (item, now + PROMPT_AFTER));
        self.prompts.push_back((now + PROMPT_AFTER, self.tickets));
        self.tickets
    }

    fn renew(&mut self, ticket: u64, now: Timestamp) -> bool {
        self.fire(now);
        let Some((_, deadline)) = self.items.get_mut(&ticket) else {
            return false;
        };
        *deadline = now + PROMPT_AFTER;
        self.prompts.push_back((*deadline, ticket));
        true
    }

    fn fire(&mut self, now: Timestamp) {
        while let Some((due, ticket)) = self.prompts.pop_front_if(|timer| timer.0 <= now) {
            if let Some((item, deadline)) = self.items.get_mut(&ticket).filter(|held| held.1 == due)
            {
                black_box((ticket, *item));
                *deadline = now + GRACE;
                self.expiries.push_back((*deadline, ticket));
            }
        }
        while let Some((due, ticket)) = self.expiries.pop_front_if(|timer| timer.0 <= now) {
            if self.items.get(&ticket).is_some_and(|held| held.1 == due) {
                black_box(self.items.remove(&ticket));
            }
        }
    }
}

fn locked_revalidating(setup: Setup) -> Load {
    let (clock, queue) = (WorkClock::default(), Arc::<Mutex<Revalidating>>::default());
    let [(pushes, push_clock), (renewals, renew_clock)] =
        [(); 2].map(|()| (Arc::clone(&queue), clock.clone()));
    let push = move |item| {
        let now = push_clock.now();
        pushes.lock().push(item, now)
    };
    let renew = move |ticket| {
        let now = renew_clock.now();
        renewals.lock().renew(ticket, now)
    };
    renewing(setup, &clock, push, renew).holding(move || queue.lock().items.len() as u64)
}

fn in_and_out(
    setup: Setup,
    push: impl Fn(u64) + Clone + Send + 'static,
    pop: impl Fn() -> Option<u64> + Clone + Send + 'static,
) -> Load {
    (0..1_000).for_each(&push);
    Load::new(setup, |_| {
        let (push, pop) = (push.clone(), pop.clone());
        move |step| {
            push(step);
            pop().is_some()
        }
    })
    .warm(WARM_UP)
}

fn push_pop(setup: Setup) -> Load {
    let queue = TtlQueue::builder(MINUTE)
        .build()
        .expect("the settings are valid");
    let back = queue.clone();
    in_and_out(
        setup,
        move |item| drop(back.push(item)),
        move || queue.pop(),
    )
}

fn locked_deque(setup: Setup) -> Load {
    let (items, clock) = (Arc::new(Mutex::new(VecDeque::new())), MonotonicClock::new());
    let (back, back_clock) = (Arc::clone(&items), clock.clone());
    let push = move |item| {
        let deadline = back_clock.now() + MINUTE;
        back.lock().push_back((deadline, item));
    };
    let pop = move || {
        let (now, mut items) = (clock.now(), items.lock());
        std::iter::from_fn(|| items.pop_front())
            .find_map(|(deadline, item)| (now < deadline).then_some(item))
    };
    in_and_out(setup, push, pop)
}

/// It has no tickets, and nothing leaves it but by `pop`.
fn seg_queue(setup: Setup) -> Load {
    let (items, clock) = (Arc::new(SegQueue::new()), MonotonicClock::new());
    let (back, back_clock) = (Arc::clone(&items), clock.clone());
    let push = move |item| back.push((back_clock.now() + MINUTE, item));
    let pop = move || {
        let now = clock.now();
        std::iter::from_fn(|| items.pop())
            .find_map(|(deadline, item)| (now < deadline).then_some(item))
    };
    in_and_out(setup, push, pop)
}
