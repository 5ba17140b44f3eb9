//! Counting the values that have left a key, and telling its listener of their time slots.

use std::ops::RangeInclusive;

use super::contents::{Contents, KeyLog, SharedContents};
use crate::base::report::{Cause, Removal};
use crate::base::summary::Summary;
use crate::base::time::{Deadline, Timestamp};
use crate::engines::rollup::TimeSlot;
use crate::keyed::table::{EntryRef, Table};
use crate::keyed::{self, Shareable};
use crate::per_cpu::Local;

pub(crate) type Rollups<K, V, S> = Table<K, KeyLog<V, S>>;

pub(super) type Editor<'g, 't, K, V, S> = keyed::Editor<'g, 't, Rollups<K, V, S>>;

/// Time slots of the last tier that left one key together.
pub(crate) struct Departed<V, S> {
    /// A frozen block, which has those among others.
    pub(super) contents: SharedContents<V, S>,
    /// The range of their `last`.
    slots: RangeInclusive<Timestamp>,
    /// One that had expired by `now` is reported as expired instead.
    cause: Cause,
    now: Timestamp,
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

impl<V: Shareable, S: Summary<V>> Departed<V, S> {
    /// Counts and reports some of the time slots, and hands back the rest.
    pub(super) fn report<K: Shareable>(
        mut self,
        table: &Rollups<K, V, S>,
        local: &mut Local<'_, Rollups<K, V, S>>,
        key: &K,
    ) -> Option<Self> {
        let (tier, count_panic) = (table.settings.last(), || table.context().count_panic());
        let whole = (self.contents.get()).slots(tier, self.slots.clone(), &count_panic);
        let mut slots = whole.range(self.slots.clone());
        // A call that removes or evicts a key reports all of it before it returns.
        let step = match self.cause {
            Cause::Expired => local.notices_per_step(),
            _ => usize::MAX,
        };
        for slot in slots.by_ref().take(step) {
            let deadline = tier.max_age.after(slot.last);
            let removal = Removal::judge(self.cause, slot.last, deadline, self.now);
            local.count_gone(removal.cause, slot.entries() as usize);
            lend(table, slot, |summary| {
                table.reporter.report(key, summary, removal);
            });
        }
        if let Some(next) = slots.next() {
            self.slots = next.last..=*self.slots.end();
            return Some(self);
        }
        local.retired().discard(self.contents.release());
        None
    }
}

/// Shows `report` the summary of `slot`. If merging its parts panics, it is shown each, so that none is lost.
fn lend<K: Shareable, V: Shareable, S: Summary<V>>(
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
