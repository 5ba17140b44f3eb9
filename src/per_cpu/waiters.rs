//! Lets a write wake a task that waits for what it adds.
//!
//! A task counts itself in, registers, and then looks. A write publishes, and then reads the count. With a
//! `SeqCst` fence between the steps on both sides, one of them sees the other. Only when a task is counted
//! does the write go on to tokio, which takes a lock.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::sync::Notify;

use crate::base::report::panics;
use crate::base::sync::{AtomicUsize, Ordering, fence};

pub(crate) struct Waiters {
    count: AtomicUsize,
    notify: Notify,
}

/// Takes a task off `Waiters::count` when dropped.
struct CountGuard<'a>(&'a AtomicUsize);

impl Drop for CountGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Waiters {
    pub(crate) fn new() -> Self {
        Self {
            count: AtomicUsize::new(0),
            notify: Notify::new(),
        }
    }

    /// Wakes the task that has waited longest, after the caller has published one item.
    #[inline]
    pub(crate) fn wake_one(&self) {
        fence(Ordering::SeqCst);
        if self.count.load(Ordering::Relaxed) > 0 {
            self.notify.notify_one();
        }
    }

    /// Waits until `take` gives an item. It tries when it is woken, and when a future from `next_look` is ready.
    /// If it is dropped, tokio passes its wake-up on.
    pub(crate) async fn wait_for<T, F: Future<Output = ()>>(
        &self,
        take: impl Fn() -> Option<T>,
        next_look: impl Fn() -> F,
    ) -> T {
        if let Some(item) = take() {
            return item;
        }
        self.count.fetch_add(1, Ordering::Relaxed);
        let _guard = CountGuard(&self.count);
        // Pairs with the fence in `wake_one`.
        fence(Ordering::SeqCst);
        loop {
            let mut woken = pin!(self.notify.notified());
            woken.as_mut().enable();
            if let Some(item) = take() {
                // Dropping it may pass a wake-up on, and a waker that panics must not cost the caller its item.
                panics::contain(|| woken.set(self.notify.notified()));
                return item;
            }
            let mut next_look = pin!(next_look());
            poll_fn(|task| match woken.as_mut().poll(task) {
                Poll::Pending => next_look.as_mut().poll(task),
                ready => ready,
            })
            .await;
        }
    }
}
