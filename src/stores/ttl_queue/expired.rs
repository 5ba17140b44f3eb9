//! What a queue's `on_expire` listener is given.

use std::fmt;
use std::time::Duration;

use super::Ticket;
use crate::base::time::Timestamp;
use crate::engines::queue::Lapsed;

/// An item that expired in a [`TtlQueue`](super::TtlQueue), now owned by the listener.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use transom::{ManualClock, TtlQueue};
///
/// let secs = Duration::from_secs;
/// let clock = ManualClock::default();
/// let (sender, lapsed) = mpsc::channel();
/// let queue = TtlQueue::builder(secs(10))
///     .on_expire(move |expired| sender.send(expired).unwrap())
///     .clock(clock.clone())
///     .build()?;
///
/// let ticket = queue.push("quote")?;
/// clock.advance(secs(4));
/// queue.renew(ticket);
/// clock.advance(secs(13));
/// queue.sweep();
///
/// let expired = lapsed.try_recv()?;
/// assert_eq!((expired.ticket(), expired.ttl(), expired.renewals()), (ticket, secs(10), 1));
/// assert_eq!((expired.age(), expired.lateness()), (secs(17), secs(3)));
/// assert_eq!(expired.into_value(), "quote");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Expired<T>(pub(super) Lapsed<T>);

impl<T> Expired<T> {
    /// The item.
    pub fn value(&self) -> &T {
        &self.0.value
    }

    /// Takes the item.
    pub fn into_value(self) -> T {
        self.0.value
    }

    /// The ticket that its push returned.
    pub fn ticket(&self) -> Ticket {
        self.0.ticket
    }

    /// When it was pushed.
    pub fn pushed_at(&self) -> Timestamp {
        self.0.life.origin.pushed_at
    }

    /// When it expired: the end of its TTL, of its grace period or of its maximum lifetime.
    pub fn deadline(&self) -> Timestamp {
        self.0.life.expiry().timestamp()
    }

    /// The queue's time at the call that found it expired.
    pub fn removed_at(&self) -> Timestamp {
        self.0.removed_at
    }

    /// The time from its push to [`removed_at`](Self::removed_at).
    pub fn age(&self) -> Duration {
        self.removed_at().duration_since(self.pushed_at())
    }

    /// Its own TTL.
    pub fn ttl(&self) -> Duration {
        self.0.life.origin.ttl.into()
    }

    /// How many times it was renewed.
    pub fn renewals(&self) -> u64 {
        self.0.life.term.renewals
    }

    /// How long after its deadline it was found.
    pub fn lateness(&self) -> Duration {
        self.removed_at().duration_since(self.deadline())
    }
}

// Leaves the value out, as `Rejected` does.
impl<T> fmt::Debug for Expired<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expired")
            .field("ticket", &self.ticket())
            .field("age", &self.age())
            .field("ttl", &self.ttl())
            .field("renewals", &self.renewals())
            .field("lateness", &self.lateness())
            .finish_non_exhaustive()
    }
}
