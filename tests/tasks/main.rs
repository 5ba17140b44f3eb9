//! Waiting in tokio's tasks, on its paused time.
#![cfg(feature = "tokio")]

#[path = "../bounded/blocked.rs"]
mod blocked;
#[path = "../common/mod.rs"]
mod common;

mod acquire;
mod delays;
mod due;
mod line;
mod pop;
mod returns;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use tokio::runtime::{self, Runtime};
use transom::TokioClock;

use common::secs;

fn paused_runtime() -> Runtime {
    let mut builder = runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}

/// A future that is polled by hand, and notes whether it has been woken since.
struct Task<F> {
    future: Pin<Box<F>>,
    flag: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl<F: Future> Task<F> {
    /// Polls it once, and it must not be ready.
    fn started(future: F) -> Self {
        let (future, flag) = (Box::pin(future), Arc::new(Flag(false.into())));
        let mut task = Self { future, flag };
        assert!(task.poll().is_pending());
        task
    }

    fn poll(&mut self) -> Poll<F::Output> {
        self.flag.0.store(false, SeqCst);
        let waker = Waker::from(Arc::clone(&self.flag));
        self.future.as_mut().poll(&mut Context::from_waker(&waker))
    }

    fn is_woken(&self) -> bool {
        self.flag.0.load(SeqCst)
    }
}

#[tokio::test(start_paused = true)]
async fn the_clock_follows_its_runtime_on_any_thread() {
    let clock = TokioClock::new();
    let start = clock.now();
    tokio::time::advance(secs(3_600)).await;
    let other = clock.clone();
    let elsewhere = std::thread::spawn(move || other.now()).join().unwrap();
    assert_eq!([clock.now(), elsewhere], [start + secs(3_600); 2]);
}
