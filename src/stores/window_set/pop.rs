//! A [`WindowSet`] as a delay queue.

use std::hash::{BuildHasher, Hash};

use super::WindowSet;
use crate::base::time::Timestamp;

impl<M, S> WindowSet<M, S>
where
    M: Clone + Hash + Eq + Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Takes the oldest live member, if it is stamped no later than `timestamp`.
    ///
    /// One caller gets each member, which leaves as [`Removed`](crate::Cause::Removed). One that is moved
    /// meanwhile is not taken under its old timestamp. A member that is added during the call, or moved more
    /// than once, may be left for the next call.
    ///
    /// The caller gets a clone, since a view or a notice may be lending the member. If that `clone` panics,
    /// the member stays.
    ///
    /// ```
    /// use std::time::Duration;
    /// use transom::{Timestamp, WindowSet};
    ///
    /// let at = Timestamp::from_secs;
    /// let jobs = WindowSet::<&str>::builder().max_age(Duration::MAX).max_skew(Duration::MAX).build()?;
    /// jobs.overwrite_at(at(30), "send")?;
    /// jobs.overwrite_at(at(10), "bill")?;
    /// assert_eq!(jobs.pop_until(at(20)), Some((at(10), "bill")));
    /// assert_eq!(jobs.pop_until(at(20)), None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pop_until(&self, timestamp: Timestamp) -> Option<(Timestamp, M)> {
        self.inner.pop_until(timestamp)
    }

    /// Waits until a member's timestamp has arrived, and takes it as [`pop_until`](Self::pop_until) does. It
    /// needs the runtime's timer. [Delayed retries](crate::guide::tasks#delayed-retries) shows its use.
    ///
    /// It wakes for a member that is added or moved ahead of the one that it was waiting for. If it is dropped
    /// before it is ready, it loses no member and no other consumer's wake-up. A write that finds a consumer
    /// waiting wakes it through tokio, which takes a lock.
    #[cfg(feature = "tokio")]
    pub async fn pop_async(&self) -> (Timestamp, M) {
        // A consumer that always finds a member due must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        let take = || self.pop_until(self.now());
        (self.inner.consumers().wait_for(take, || self.next_look())).await
    }

    /// Waits until a consumer that no write has woken should look again.
    #[cfg(feature = "tokio")]
    async fn next_look(&self) {
        use crate::base::time::Deadline;
        use crate::stores::common::tasks::{LONG_NAP, sleep_until};

        let due = (self.inner.oldest_timestamp()).map_or(Deadline::NEVER, Deadline::at);
        match self.inner.consumers().watch(due) {
            Some(_watch) => sleep_until(self.inner.table().context(), due).await,
            // In case nobody polls the task that watches, or the one that the next write wakes.
            None => tokio::time::sleep(LONG_NAP).await,
        }
    }
}
