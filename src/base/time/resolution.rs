//! Time cut into time slots.

use std::num::NonZero;
use std::time::Duration;

use super::{Span, Timestamp};

/// The length of a time slot. The first starts at the epoch.
#[derive(Clone, Copy)]
pub(crate) struct Resolution(NonZero<u64>);

impl Resolution {
    /// `span` is not zero.
    pub(crate) fn new(span: Span) -> Self {
        Self(NonZero::new(span.as_nanos()).expect("the builder has checked it"))
    }

    /// The first nanosecond of the time slot that holds `time`.
    pub(crate) fn first(self, time: Timestamp) -> Timestamp {
        Timestamp::from_nanos(time.as_nanos() - time.as_nanos() % self.0)
    }

    /// Its last nanosecond, at which all its entries count as stamped.
    pub(crate) fn last(self, time: Timestamp) -> Timestamp {
        Timestamp::from_nanos(self.first(time).as_nanos().saturating_add(self.0.get() - 1))
    }
}

impl From<Resolution> for Duration {
    fn from(resolution: Resolution) -> Self {
        Span::from(Self::from_nanos(resolution.0.get())).into()
    }
}
