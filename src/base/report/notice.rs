//! What a listener is told.

use std::time::Duration;

use crate::base::time::{Deadline, Timestamp};

/// Why an entry left. Each accepted entry leaves once, with one cause.
///
/// ```
/// use transom::{Cause, Window};
///
/// let window = Window::<u32>::builder().max_len(1).build()?;
/// window.insert(1);
/// window.insert(2);
/// window.sweep();
/// assert_eq!(window.stats().gone_by(Cause::Overflow), 1);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Its deadline passed, even if an overwrite or a removal is what found it.
    Expired,
    /// Newer entries pushed it out of a window's count bound.
    Overflow,
    /// It was still live, and was shed to keep the store within its capacity.
    Evicted,
    /// A write to its key took its place.
    Replaced,
    /// A call removed, trimmed or took it.
    Removed,
}

/// Which calls run a store's listeners and the destructors of its keys and values.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use transom::{Delivery, TtlMap};
///
/// let (sender, notices) = mpsc::channel();
/// let map = TtlMap::<u32, u32>::builder()
///     .expire_after_write(Duration::from_secs(60))
///     .delivery(Delivery::OnSweep)
///     .on_remove(move |notice| sender.send(*notice.value()).unwrap())
///     .build()?;
/// map.insert(1, 10);
/// map.insert(1, 11);
/// assert!(notices.try_recv().is_err());
/// map.sweep();
/// assert_eq!(notices.try_recv(), Ok(10));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Delivery {
    /// Whichever call does the trimming. Writes alone then keep memory bounded.
    #[default]
    Inline,
    /// Only `sweep` and `sweep_at_most`. Answers are as exact, but what has left keeps its memory
    /// until the next sweep.
    ///
    /// A value that loses a race to be written, and so was never accepted, is still dropped by its own call.
    OnSweep,
}

/// When and why an entry left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Removal {
    pub(crate) cause: Cause,
    /// The time of its last write.
    pub(crate) timestamp: Timestamp,
    pub(crate) deadline: Deadline,
    pub(crate) removed_at: Timestamp,
}

impl Removal {
    /// Its cause, and the time from which its notice is overdue.
    #[inline]
    pub(crate) fn due(&self) -> (Cause, Deadline) {
        (self.cause, self.deadline.min(Deadline::at(self.removed_at)))
    }

    /// An entry found at `now` by something that removes it for `cause`, unless it has expired.
    #[inline]
    pub(crate) fn judge(
        cause: Cause,
        timestamp: Timestamp,
        deadline: Deadline,
        now: Timestamp,
    ) -> Self {
        let cause = if deadline.has_passed(now) {
            Cause::Expired
        } else {
            cause
        };
        Self {
            cause,
            timestamp,
            deadline,
            removed_at: now,
        }
    }
}

/// An entry that has left, lent to an `on_remove` listener. `K` is `()` in a store without keys.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use transom::{Cause, ManualClock, TtlMap};
///
/// let clock = ManualClock::default();
/// let (sender, notices) = mpsc::channel();
/// let map = TtlMap::<&str, u32>::builder()
///     .expire_after_write(Duration::from_secs(10))
///     .clock(clock.clone())
///     .on_remove(move |n| sender.send((*n.key(), *n.value(), n.cause(), n.lateness())).unwrap())
///     .build()?;
/// map.insert("a", 1);
/// clock.advance(Duration::from_secs(12));
/// map.sweep();
/// assert_eq!(notices.try_recv(), Ok(("a", 1, Cause::Expired, Duration::from_secs(2))));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Debug)]
pub struct Notice<'a, K, V> {
    key: &'a K,
    value: &'a V,
    removal: Removal,
}

impl<'a, K, V> Notice<'a, K, V> {
    pub(crate) fn new(key: &'a K, value: &'a V, removal: Removal) -> Self {
        Self {
            key,
            value,
            removal,
        }
    }

    /// Why the entry left.
    pub fn cause(&self) -> Cause {
        self.removal.cause
    }

    /// The entry's key.
    pub fn key(&self) -> &'a K {
        self.key
    }

    /// The entry's value.
    pub fn value(&self) -> &'a V {
        self.value
    }

    /// The timestamp of the entry's last write.
    pub fn timestamp(&self) -> Timestamp {
        self.removal.timestamp
    }

    /// The store's time at the call that removed the entry.
    pub fn removed_at(&self) -> Timestamp {
        self.removal.removed_at
    }

    /// How long after its deadline the entry was removed. Zero unless it expired.
    pub fn lateness(&self) -> Duration {
        match self.removal.cause {
            Cause::Expired => self.removal.deadline.lateness(self.removal.removed_at),
            _ => Duration::ZERO,
        }
    }
}

impl<K, V> Clone for Notice<'_, K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Notice<'_, K, V> {}
