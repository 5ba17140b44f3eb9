//! The tasks that wait for a member's timestamp to arrive.
//!
//! * Each write that adds or moves a member wakes one task, which looks at the oldest member. It does so before it
//!   runs any listener, since that may block.
//! * A task that finds that member still to come *watches* its timestamp, unless another is watching one that is no
//!   later. So one task wakes for each member, however many wait.
//! * A task gives up its watch before it looks again. One that leaves, with a member or without, wakes another to look
//!   in its place.

use std::sync::PoisonError;

use crate::base::report::panics;
use crate::base::sync::Mutex;
use crate::base::time::Deadline;
use crate::per_cpu::Waiters;

pub(crate) struct Consumers {
    pub(super) waiters: Waiters,
    /// Some task will look at the set by this time. Only tasks that wait take the lock.
    watched: Mutex<Deadline>,
}

/// The duty to look at the set by some time.
pub(crate) struct Watch<'c>(&'c Consumers);

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        // If that was another's watch, the next task to look also takes one, which does no harm.
        self.0.with_watched(|watched| *watched = Deadline::NEVER);
    }
}

/// Wakes another task when dropped.
struct Handover<'c>(&'c Waiters);

impl Drop for Handover<'_> {
    fn drop(&mut self) {
        // A waker is the user's code, and the task may be leaving with a member.
        panics::contain(|| self.0.wake_one());
    }
}

impl Consumers {
    pub(super) fn new() -> Self {
        Self {
            waiters: Waiters::new(),
            watched: Mutex::new(Deadline::NEVER),
        }
    }

    fn with_watched<R>(&self, change: impl FnOnce(&mut Deadline) -> R) -> R {
        change(&mut self.watched.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Makes the caller watch `time`, unless another task will look by then.
    pub(crate) fn watch(&self, time: Deadline) -> Option<Watch<'_>> {
        self.with_watched(|watched| {
            (time < *watched).then(|| {
                *watched = time;
                Watch(self)
            })
        })
    }

    /// As [`Waiters::wait_for`]. The future of `next_look` holds any watch.
    pub(crate) async fn wait_for<T, F: Future<Output = ()>>(
        &self,
        take: impl Fn() -> Option<T>,
        next_look: impl Fn() -> F,
    ) -> T {
        let _handover = Handover(&self.waiters);
        self.waiters.wait_for(take, next_look).await
    }
}
