//! Waiting, in a tokio task, for a time on a store's clock.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Engine;
use crate::base::report::Context;
use crate::base::sync::Ordering;
use crate::base::time::{Deadline, Span};
use crate::per_cpu::{SweepLimit, Waiting};

/// The longest sleep between two looks at a clock that is not keeping up with tokio's, or is not known to be.
const SHORT_NAP: Duration = Duration::from_millis(50);
/// The longest sleep between two looks at a clock that is keeping up.
pub(crate) const LONG_NAP: Duration = Duration::from_secs(1);
/// How long `due` leaves work that another thread holds.
const HELD_UP: Duration = Duration::from_millis(10);
/// How long `due` lets garbage gather. Without a wait, a busy store would be swept for every write.
const GATHER: Duration = Duration::from_millis(10);
/// In `Alarm::leftover`, for a sweep that stopped at its limit. Otherwise that has what it could not free.
const WORK_REMAINS: u64 = u64::MAX;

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

/// Tells [`due`] how a sweep has ended.
pub(crate) fn note_sweep(store: &dyn Engine, remains: bool) {
    let leftover = match remains {
        true => WORK_REMAINS,
        false => store.unfreed() as u64,
    };
    store.alarm().leftover.store(leftover, Ordering::Relaxed);
}

/// Waits until a sweep of `store` has something to do, or for [`LONG_NAP`].
pub(crate) async fn due(store: &dyn Engine) {
    let mut waiting = Waiting::resume(store.alarm());
    waiting.yield_now().await;
    let waited = waiting.elapsed();
    if waited < LONG_NAP {
        _ = timeout(LONG_NAP - waited, await_work(store, waited, waiting.bell())).await;
    }
    waiting.end();
}

/// Waits until a sweep of `store` has something to do. Calls that were dropped have already `waited` for that.
async fn await_work(store: &dyn Engine, waited: Duration, rung: &Notify) {
    let (context, alarm) = (store.context(), store.alarm());
    let leftover = alarm.leftover.load(Ordering::Relaxed);
    let garbage_has_changed = || store.unfreed() as u64 != leftover;
    if leftover == WORK_REMAINS {
        return alarm.leftover.store(0, Ordering::Relaxed);
    } else if waited >= GATHER && garbage_has_changed() {
        return;
    } else if store.next_deadline().has_passed(context.now()) {
        if waited < HELD_UP && !store.sweep_at_most(SweepLimit::entries(0)) {
            sleep(HELD_UP).await;
        }
        return;
    }
    let latest = Span::from(LONG_NAP).after(context.now());
    let next = || store.next_deadline().min(latest);
    // After each `set`, it looks again: a write that came before the alarm was set did not ring it.
    loop {
        if store.unfreed() == 0 {
            alarm.set(Deadline::NEVER);
            if store.unfreed() == 0 {
                sleep_until_rung(context, next(), rung).await;
            }
        }
        alarm.set(next());
        let woken = timeout(GATHER, sleep_until_rung(context, next(), rung)).await;
        if woken.is_ok() || garbage_has_changed() {
            return;
        }
    }
}

async fn sleep_until_rung(context: &Context, deadline: Deadline, rung: &Notify) {
    let (mut arrived, mut rung) = (pin!(sleep_until(context, deadline)), pin!(rung.notified()));
    poll_fn(|task| match rung.as_mut().poll(task) {
        Poll::Pending => arrived.as_mut().poll(task),
        ready => ready,
    })
    .await;
}
