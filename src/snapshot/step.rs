//! Moving a snapshot's times by a step of the system's time.
//!
//! The default clock starts at Unix time and ignores later steps, so the next process's clock differs from
//! it by those steps. Moved by as much, each entry keeps the life that it had left. A host whose time is behind
//! the save's is taken to have been stepped back.

use std::time::Duration;

use super::records::{
    DedupRecord, LogRecord, RollupMapRecord, RollupRecord, TtlMapRecord, TtlQueueRecord,
    WindowRecord, WindowSetRecord,
};
use crate::base::time::{Resolution, Timestamp};

/// How far the system's time has been stepped, in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct Step(pub(super) i64);

impl Step {
    /// The step that moves the time `from` back to the time `to`.
    pub(super) fn between(from: u64, to: u64) -> Self {
        Self(to.checked_signed_diff(from).unwrap_or(i64::MIN))
    }

    /// Moves a time by the step. 0 and `u64::MAX` stay, since they stand for bounds that are not set.
    #[inline]
    pub(super) fn apply<const N: usize>(self, times: [&mut u64; N]) {
        for time in times
            .into_iter()
            .filter(|time| (1..u64::MAX).contains(*time))
        {
            *time = time.saturating_add_signed(self.0).min(u64::MAX - 1);
        }
    }

    /// The `last` that a saved time slot has in a store with this `resolution`. It moves by the nearest whole number
    /// of time slots: by the step itself, the least drift would put it in the next one, at every restart.
    pub(super) fn apply_to_time_slot(self, mut last: u64, resolution: Resolution) -> Timestamp {
        let half = Duration::from(resolution) / 2;
        let whole = resolution.first(Timestamp::from_nanos(self.0.unsigned_abs()) + half);
        let whole = i64::try_from(whole.as_nanos()).unwrap_or(i64::MAX);
        Self(whole * self.0.signum()).apply([&mut last]);
        resolution.last(Timestamp::from_nanos(last))
    }
}

/// A record. Its points in time move, and its intervals do not.
pub(crate) trait Timed {
    fn shift(&mut self, step: Step);
}

impl<V> Timed for WindowRecord<V> {
    fn shift(&mut self, step: Step) {
        let (Self::Entry { timestamp, .. }
        | Self::Floor { timestamp, .. }
        | Self::RefuseBefore { timestamp }) = self;
        step.apply([timestamp]);
    }
}

impl<K, V> Timed for LogRecord<K, V> {
    fn shift(&mut self, step: Step) {
        match self {
            Self::Entry {
                timestamp: time, ..
            }
            | Self::Key {
                last_write: time, ..
            } => step.apply([time]),
            Self::Settings { .. } => {}
        }
    }
}

impl<M> Timed for WindowSetRecord<M> {
    fn shift(&mut self, step: Step) {
        step.apply([&mut self.timestamp, &mut self.deadline]);
    }
}

impl<K, V> Timed for TtlMapRecord<K, V> {
    fn shift(&mut self, step: Step) {
        step.apply([
            &mut self.last_write,
            &mut self.deadline,
            &mut self.ceiling,
            &mut self.end_of_life,
        ]);
    }
}

impl<K> Timed for DedupRecord<K> {
    fn shift(&mut self, step: Step) {
        let (Self::Id { deadline: time, .. }
        | Self::PastHorizon { end: time, .. }
        | Self::Settings { latest: time, .. }) = self;
        step.apply([time]);
    }
}

impl<T> Timed for TtlQueueRecord<T> {
    fn shift(&mut self, step: Step) {
        step.apply([
            &mut self.pushed_at,
            &mut self.end_of_life,
            &mut self.started_at,
        ]);
        self.grace_ends.iter_mut().for_each(|end| step.apply([end]));
    }
}

impl<K, S> Timed for RollupMapRecord<K, S> {
    fn shift(&mut self, step: Step) {
        match self {
            Self::Slot { slot, .. } => slot.shift(step),
            // `expired_before` is compared with the time slots as they were saved.
            Self::Key { last_write, .. } => step.apply([last_write]),
            Self::Tiers { .. } => {}
        }
    }
}

impl<S> Timed for RollupRecord<S> {
    fn shift(&mut self, step: Step) {
        self.step = self.step.saturating_add(step.0);
    }
}
