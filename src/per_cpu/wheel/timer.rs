//! What a wheel needs to know of a timer.

use crate::base::time::Deadline;

pub(crate) trait Timer {
    /// When it fires. This must not change while the timer is in a wheel.
    fn due(&self) -> Deadline;

    /// Starts to load what it points to.
    fn prefetch(&self) {}
}

/// For an owner that has no timers.
impl Timer for std::convert::Infallible {
    fn due(&self) -> Deadline {
        match *self {}
    }
}
