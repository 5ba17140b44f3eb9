//! A [`Rollup`]'s live time slots.

use std::io::Write;
use std::iter;

use super::error::{Result, SnapshotError};
use super::portable::Portable;
use super::records::{RollupRecord, StoreKind};
use super::step::Step;
use super::store::{Keep, Load, Save};
use super::stream::RecordWriter;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::rollup::TimeSlot;
use crate::keyed::LoadMode;
use crate::per_cpu::engine::Handle;
use crate::stores::Rollup;

/// More entries than a rollup can have taken. It keeps the restored counts from overflowing.
const TOO_MANY: u64 = 1 << 63;

impl<'a, S> RollupRecord<&'a S> {
    /// The records of a time slot: one for each of its summaries, and at least one.
    pub(super) fn of(slot: &'a TimeSlot<S>) -> impl Iterator<Item = Self> {
        let mut summaries = slot.summaries();
        let first = (slot.entries(), summaries.next());
        let all = iter::once(first).chain(summaries.map(|summary| (0, Some(summary))));
        all.map(|(entries, summary)| Self {
            last: slot.last.as_nanos(),
            entries,
            summary,
            step: 0,
        })
    }
}

impl<V: Send + Sync + 'static, S: Portable + Summary<V>> Save for Rollup<V, S> {
    const KIND: StoreKind = StoreKind::Rollup;
    type Record = RollupRecord<S>;
    type Key = ();

    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        _: Keep<'_, ()>,
    ) -> Result<()> {
        let mut slots = self.engine().slots(Timestamp::MIN..=Timestamp::MAX);
        sink.start(self.now())?;
        while let Some((_, pieces)) = slots.advance() {
            pieces
                .flat_map(RollupRecord::of)
                .try_for_each(|record| sink.put(&record))?;
        }
        Ok(())
    }
}

impl<V: Send + Sync + 'static, S: Portable + Summary<V>> Load for Rollup<V, S> {
    fn load_records(
        &self,
        _: LoadMode,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()> {
        let mut total = 0;
        for record in records {
            let record = record?;
            total = count(total, &record)?;
            let last = Step(record.step).apply_to_time_slot(record.last, self.engine().resolution);
            self.engine().import(last, record.entries, record.summary);
        }
        Ok(())
    }

    fn check(&self, records: &[Self::Record]) -> Result<()> {
        records
            .iter()
            .try_fold(self.stats().accepted, count)
            .map(drop)
    }
}

/// Adds the entries of `record` to `total`.
pub(super) fn count<S>(total: u64, record: &RollupRecord<S>) -> Result<u64> {
    let total = Some(total.saturating_add(record.entries)).filter(|&total| total < TOO_MANY);
    total.ok_or(SnapshotError::Malformed("its slots count too many entries"))
}
