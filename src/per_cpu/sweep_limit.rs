//! How much one sweep may do.

use std::time::Instant;

/// Where a sweep stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct SweepLimit {
    /// About how many more entries it may report. Zero only asks whether any is due.
    pub(crate) entries: usize,
    /// It also stops after the first work that ends later than this.
    pub(crate) until: Option<Instant>,
}

impl SweepLimit {
    pub(crate) const NONE: Self = Self::entries(usize::MAX);

    pub(crate) const fn entries(entries: usize) -> Self {
        let until = None;
        Self { entries, until }
    }

    /// Takes `work` off its entries, or all of them if that work has used up its time.
    pub(crate) fn spend(&mut self, work: usize) {
        self.entries = match self.until {
            Some(until) if work > 0 && Instant::now() >= until => 0,
            _ => self.entries.saturating_sub(work),
        };
    }
}
