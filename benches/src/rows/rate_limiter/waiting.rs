//! Tasks that wait in `acquire`. tokio's time is paused, and skips each sleep, so only the work is timed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{self, Instant};
use transom::{RateLimiter, TokioClock};

use crate::{Foldhash, Load, Row, Setup};

const TASKS: usize = 100;
const LIMIT: u64 = 10;
/// Short, because a store's clock ends after some centuries, and each call skips ten spans.
const SPAN: Duration = Duration::from_millis(10);

pub(super) fn row() -> Row {
    let workload = "a call is 100 tasks that wait their turn for one key, limit 10";
    let peer = "tokio's `Mutex<VecDeque>`, held while asleep";
    Row::speed("rate-limiter/waiting", workload, |_| ours())
        .peer(peer, &[], |_| locked())
        .one_thread()
}

fn paused() -> Runtime {
    let mut builder = Builder::new_current_thread();
    let builder = builder.enable_time().start_paused(true);
    builder.build().expect("it needs no I/O")
}

/// A yes is a call whose tasks were all served, and no sooner than the limit allows.
fn in_line<F>(runtime: Runtime, acquire: impl Fn() -> F + Clone + Send + 'static) -> Load
where
    F: Future<Output = bool> + Send + 'static,
{
    let runtime = Arc::new(runtime);
    Load::new(Setup::ONE_THREAD, |_| {
        let (runtime, acquire) = (Arc::clone(&runtime), acquire.clone());
        move |_| {
            runtime.block_on(async {
                let began = Instant::now();
                let tasks: JoinSet<_> = (0..TASKS).map(|_| acquire()).collect();
                let are_served = !tasks.join_all().await.contains(&false);
                are_served && began.elapsed() >= SPAN * (TASKS as u32 / LIMIT as u32 - 1)
            })
        }
    })
    .warm(100)
}

fn ours() -> Load {
    let runtime = paused();
    let limiter = RateLimiter::<u64>::builder(LIMIT, SPAN)
        .hasher(Foldhash::default())
        .clock(runtime.block_on(async { TokioClock::new() }))
        .build()
        .unwrap();
    in_line(runtime, move || {
        let limiter = limiter.clone();
        async move {
            limiter
                .request(&0)
                .acquire(Duration::from_hours(1))
                .await
                .is_ok()
        }
    })
}

fn locked() -> Load {
    let log = Arc::new(Mutex::new(VecDeque::new()));
    in_line(paused(), move || {
        let log = Arc::clone(&log);
        async move {
            let mut deadlines = log.lock().await;
            if deadlines.len() == LIMIT as usize
                && let Some(oldest) = deadlines.pop_front()
                && oldest > Instant::now()
            {
                time::sleep_until(oldest).await;
            }
            deadlines.push_back(Instant::now() + SPAN);
            true
        }
    })
}
