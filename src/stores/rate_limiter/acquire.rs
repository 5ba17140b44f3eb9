//! Waiting, in a tokio task, until a call fits.

use std::borrow::Borrow;
use std::future::{pending, poll_fn};
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::sleep;

use super::{Decision, RateLimitRequest, Reservation};
use crate::base::report::Context;
use crate::base::time::{Deadline, Span};
use crate::engines::limiter::{Ahead, Outcome, Place, Purpose};
use crate::stores::common::tasks::sleep_until;

/// How long a waiter whose time is up has to leave, before the next goes ahead of it. It is one tick of
/// tokio's timer, so that waiters that are woken together still go in order.
const GRACE: Duration = Duration::from_millis(1);

impl<K, Q, S> RateLimitRequest<'_, K, Q, S>
where
    K: Borrow<Q> + From<Q::Owned> + Send + Sync + 'static,
    Q: Hash + Eq + ToOwned + ?Sized,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Like [`reserve`](Self::reserve), but waits up to `max_wait` for the call to fit. The call is charged
    /// as this returns, so one that is dropped before that has used nothing. It loses its place in the line.
    ///
    /// A key's callers are served in order, and its other calls, plain checks too, queue behind them. Room
    /// that a refund or a dropped waiter frees goes to the next at once. A waiter that is first and fits
    /// when it is polled is served, however late. One that nobody polls holds the key up only for its
    /// `max_wait`.
    ///
    /// # Errors
    ///
    /// The refusal. It comes at once if the call never fits, or if serving the key's waiters and then this
    /// call would take more than `max_wait`. Otherwise it comes when that has passed.
    ///
    /// # Panics
    ///
    /// If it has to wait outside a tokio runtime that has its timer enabled.
    pub async fn acquire(self, max_wait: Duration) -> Result<Reservation<K>, Decision> {
        // A caller that is answered at once, again and again, must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        let (inner, max_wait) = (&self.limiter.inner, Span::from(max_wait));
        let (context, at_once) = (inner.table.context(), Purpose::Reserve(Span::ZERO));
        let (waiting, deadline) = loop {
            let answer = self.ask(at_once);
            let (outcome, wait) = (answer.verdict.outcome, answer.verdict.wait);
            if outcome != Outcome::OverLimit || wait > max_wait || wait == Span::FOREVER {
                return self.conclude(answer);
            }
            let (hash, deadline) = (inner.hash(self.key), max_wait.after(answer.now));
            if let Some(waiting) = inner
                .table
                .join(hash, self.key, self.demand(at_once), deadline)
            {
                break (waiting, deadline);
            }
        };
        let place = &waiting.place;
        loop {
            match (place.ahead(), context.now()) {
                (Ahead::Nobody, _) => {
                    let answer = self.ask(waiting.turn);
                    let (verdict, now) = (answer.verdict, answer.now);
                    if verdict.outcome != Outcome::OverLimit || deadline.has_passed(now) {
                        return self.conclude(answer);
                    }
                    let until = verdict.wait.after(now).min(deadline);
                    is_woken_during(place, sleep_until(context, until)).await;
                }
                (Ahead::Waiter(its_deadline), now) if its_deadline.has_passed(now) => {
                    if !is_woken_during(place, sleep(GRACE)).await {
                        place.pass_overdue(now);
                    }
                }
                (Ahead::Waiter(its_deadline), now) if !deadline.has_passed(now) => {
                    is_woken_during(place, sleep_soundly(context, its_deadline.min(deadline)))
                        .await;
                }
                _ => break,
            }
        }
        // Its time is up, and it is not first. So it asks as any other call would.
        drop(waiting);
        self.reserve()
    }
}

/// Waits for `timer` or for news of the line, and says whether it was news.
async fn is_woken_during(place: &Place, timer: impl Future<Output = ()>) -> bool {
    let mut timer = pin!(timer);
    poll_fn(|task| match place.poll_woken(task.waker()) {
        Poll::Ready(()) => Poll::Ready(true),
        Poll::Pending => timer.as_mut().poll(task).map(|()| false),
    })
    .await
}

/// Like [`sleep_until`], but does not look at the clock until the time should have come. Only the first of a
/// line looks more often, or the work would grow with the square of its length.
async fn sleep_soundly(context: &Context, deadline: Deadline) {
    match deadline.wait(context.now()).if_set() {
        Some(wait) => sleep(wait).await,
        None => pending().await,
    }
    sleep_until(context, deadline).await;
}
