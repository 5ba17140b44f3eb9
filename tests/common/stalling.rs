//! Clocks that let something happen in the middle of a call.

use std::cell::Cell;
use std::thread;
use std::time::Duration;

use transom::{Clock, ManualClock, Timestamp};

thread_local!(static MEANWHILE: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) });

/// The store takes it at its word that it is monotonic, so a stalled reading stays stale.
pub struct Stalling(pub ManualClock);

impl Stalling {
    /// Runs `meanwhile` once this thread has next taken the time, and before it acts on it.
    pub fn during_next_reading(meanwhile: impl FnOnce() + 'static) {
        MEANWHILE.set(Some(Box::new(meanwhile)));
    }
}

impl Clock for Stalling {
    fn now(&self) -> Timestamp {
        let now = self.0.now();
        MEANWHILE.take().into_iter().for_each(|stall| stall());
        now
    }

    fn is_monotonic(&self) -> bool {
        true
    }
}

/// A clock that sometimes gives way after it is read, so that calls interleave where it matters most.
pub struct Yielding(pub ManualClock);

impl Clock for Yielding {
    fn now(&self) -> Timestamp {
        let now = self.0.now();
        if fastrand::u32(..256) == 0 {
            thread::sleep(Duration::from_micros(1));
        }
        now
    }

    fn is_monotonic(&self) -> bool {
        true
    }
}
