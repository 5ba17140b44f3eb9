//! Waiting, in a tokio task, for a time on a store's clock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use super::Engine;
use crate::base::report::Context;
use crate::base::time::{Deadline, Span};
use crate::local::Wake;

/// The longest sleep between two looks at a clock that is not keeping up with tokio's, or is not known to be.
const SHORT_NAP: Duration = Duration::from_millis(50);
/// The longest for one that is.
const LONG_NAP: Duration = Duration::from_secs(1);
/// How long `due` leaves work that another thread holds.
const HELD_UP: Duration = Duration::from_millis(10);

/// Sleeps until `deadline` has passed on the store's clock, which may stand still or jump.
pub(crate) async fn sleep_until(context: &Context, deadline: Deadline) {
    let (mut least, mut most, mut now) = (Duration::ZERO, SHORT_NAP, context.now());
    while !deadline.has_passed(now) {
        let nap = Duration::from(deadline.wait(now)).clamp(least, most);
        sleep(nap).await;
        let before = std::mem::replace(&mut now, context.now());
        (least, most) = match now.duration_since(before) >= nap / 2 + Duration::from_nanos(1) {
            true => (Duration::ZERO, (2 * most).min(LONG_NAP)),
            // Each nap doubles, so a clock that stops just short of the deadline is not polled hard.
            false => (
                (2 * nap).clamp(Duration::from_millis(1), SHORT_NAP),
                SHORT_NAP,
            ),
        };
    }
}

/// Waits until a sweep of `store` has something to do, or for [`LONG_NAP`].
pub(crate) async fn due(store: &dyn Engine) {
    yield_now().await;
    let context = store.context();
    if store.next_deadline().has_passed(context.now()) {
        if !store.sweep_at_most(0) {
            sleep(HELD_UP).await;
        }
        return;
    }
    let rung = Arc::new(Notify::new());
    let notify = Arc::clone(&rung);
    let wake: Arc<Wake> = Arc::new(move || notify.notify_one());
    store.alarm().subscribe(&wake);
    let latest = Span::from(LONG_NAP).after(context.now());
    let until = store.next_deadline().min(latest);
    store.alarm().set(until);
    // A write that came before the alarm was set did not ring it.
    let mut arrived = pin!(sleep_until(context, until.min(store.next_deadline())));
    let mut rung = pin!(rung.notified());
    let either = poll_fn(|task| match rung.as_mut().poll(task) {
        Poll::Pending => arrived.as_mut().poll(task),
        ready => ready,
    });
    _ = timeout(LONG_NAP, either).await;
}
