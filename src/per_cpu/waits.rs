//! What outlives a call that waits for a sweep's work, and is dropped.
//!
//! A `select!` drops such a call whenever its other branch is ready, and then makes a new one. If each began
//! anew, a busy task would never get to the end of a wait. So a call borrows its [`Wait`] from the store.

use std::mem;
use std::ops::DerefMut;
use std::pin::pin;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::alarm::{Alarm, Wake};
use crate::base::sync::Mutex;

/// The waits that no call has just now. Only tasks that wait take the lock.
#[derive(Default)]
pub(super) struct Waits(Mutex<Vec<Wait>>);

impl Waits {
    fn lock(&self) -> impl DerefMut<Target = Vec<Wait>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Wait {
    /// When the first call since the last return was made.
    since: Option<Instant>,
    /// Whether a call is yielding, or was dropped as it did.
    is_yielding: bool,
    /// What the alarm notifies, and its subscription. That lasts, since each new one leaves garbage.
    bell: Option<(Arc<Notify>, Arc<Wake>)>,
}

/// A call's [`Wait`], which goes back to the store as this is dropped.
pub(crate) struct Waiting<'a> {
    alarm: &'a Alarm,
    wait: Wait,
}

impl<'a> Waiting<'a> {
    /// Takes up the wait of the call that was dropped last, or begins one.
    pub(crate) fn resume(alarm: &'a Alarm) -> Self {
        let (mut wait, now) = (alarm.waits.lock().pop().unwrap_or_default(), Instant::now());
        // A runtime whose time is paused may have left a time that is still to come.
        wait.since = Some(wait.since.map_or(now, |since| since.min(now)));
        Self { alarm, wait }
    }

    /// Yields, unless the last call was dropped as it did. A call that is polled only once gets no further otherwise.
    pub(crate) async fn yield_now(&mut self) {
        if !mem::replace(&mut self.wait.is_yielding, true) {
            tokio::task::yield_now().await;
        }
        self.wait.is_yielding = false;
    }

    /// How long this call and those that were dropped before it have waited.
    pub(crate) fn elapsed(&self) -> Duration {
        (self.wait.since).map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// What the alarm notifies from now on.
    pub(crate) fn bell(&mut self) -> &Notify {
        let (bell, _) = self.wait.bell.get_or_insert_with(|| {
            let bell = Arc::new(Notify::new());
            let rung = Arc::clone(&bell);
            let wake: Arc<Wake> = Arc::new(move || rung.notify_one());
            self.alarm.subscribe(&wake);
            (bell, wake)
        });
        // This uses up a ring that came between two calls.
        pin!(bell.notified()).enable();
        bell
    }

    /// Has the next call begin a new wait.
    pub(crate) fn end(mut self) {
        self.wait.since = None;
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.alarm.waits.lock().push(mem::take(&mut self.wait));
    }
}
