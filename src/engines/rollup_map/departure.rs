//! Counting the values that have left a key, or keeping their time slots for its listener.

use std::ops::RangeInclusive;

use super::contents::{Contents, KeyLog, SharedContents};
use crate::base::report::Cause;
use crate::base::summary::Summary;
use crate::base::time::{Deadline, Timestamp};
use crate::engines::rollup::TimeSlot;
use crate::keyed::table::{EntryRef, Table};
use crate::keyed::{self, Shareable};

pub(crate) type Rollups<K, V, S> = Table<K, KeyLog<V, S>>;

pub(super) type Editor<'g, 't, K, V, S> = keyed::Editor<'g, 't, Rollups<K, V, S>>;

/// Time slots of the last tier that left one key together.
pub(crate) struct Departed<V, S> {
    /// A frozen block, which has those among others.
    pub(super) contents: SharedContents<V, S>,
    /// The range of their `last`.
    pub(super) slots: RangeInclusive<Timestamp>,
    /// One that had expired by `now` is reported as expired instead.
    pub(super) cause: Cause,
    pub(super) now: Timestamp,
}

impl<K: Shareable, V: Shareable, S: Summary<V>> Editor<'_, '_, K, V, S> {
    /// Puts in the outbox the time slots of a replaced block that end by `until`, or just counts their values
    /// if nobody is watching.
    pub(super) fn dismiss(
        &mut self,
        entry: EntryRef<'_, K, KeyLog<V, S>>,
        contents: Contents<'_, V, S>,
        until: Timestamp,
        cause: Cause,
    ) {
        let (tier, reporter) = (self.table.settings.last(), &self.table.reporter);
        let now = self.now;
        if reporter.is_watched(cause) || reporter.is_watched(Cause::Expired) {
            let first_due = tier.deadline(contents.block.0.extra.earliest);
            let departed = Departed {
                contents: contents.share(),
                slots: Timestamp::MIN..=until,
                cause,
                now,
            };
            return self.depart(entry, first_due.min(Deadline::at(now)), departed);
        }
        let all = contents.entries(tier, Timestamp::MIN..=until);
        let live = contents.entries(tier, tier.max_age.oldest_live(now)..=until);
        self.local.count_gone(Cause::Expired, all - live);
        self.local.count_gone(cause, live);
    }
}

/// Shows `report` the summary of `slot`. If merging its parts panics, it is shown each, so that none is lost.
pub(super) fn lend<K: Shareable, V: Shareable, S: Summary<V>>(
    table: &Rollups<K, V, S>,
    slot: &TimeSlot<S>,
    report: impl Fn(&S),
) {
    let is_whole = slot.summaries().count() == 1;
    match (!is_whole).then(|| table.context().attempt(|| slot.merged())) {
        Some(Some(merged)) => table.context().contain(move || report(&merged)),
        _ => slot.summaries().for_each(report),
    }
}
