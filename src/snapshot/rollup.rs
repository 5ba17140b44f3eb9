//! A [`Rollup`]'s live time slots.

use std::io::Write;

use super::error::{Result, SnapshotError};
use super::portable::Portable;
use super::records::{RollupRecord, StoreKind};
use super::store::{Load, Save};
use super::stream::RecordWriter;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::per_cpu::engine::Handle;
use crate::stores::Rollup;

/// More entries than a rollup can have taken. It keeps the restored counts from overflowing.
const TOO_MANY: u64 = 1 << 63;

impl<V: Send + Sync + 'static, S: Portable + Summary<V>> Save for Rollup<V, S> {
    const KIND: StoreKind = StoreKind::Rollup;
    type Record = RollupRecord<S>;

    fn save_records(&self, sink: &mut RecordWriter<impl Write, Self::Record>) -> Result<()> {
        let mut slots = self.engine().slots(Timestamp::MIN..=Timestamp::MAX);
        sink.start(self.now())?;
        while let Some((last, pieces)) = slots.advance() {
            let last = last.as_nanos();
            for piece in pieces {
                let mut summaries = piece.summaries();
                let (entries, summary) = (piece.entries, summaries.next());
                sink.put(&RollupRecord {
                    last,
                    entries,
                    summary,
                })?;
                for summary in summaries.map(Some) {
                    sink.put(&RollupRecord {
                        last,
                        entries: 0,
                        summary,
                    })?;
                }
            }
        }
        Ok(())
    }
}

impl<V: Send + Sync + 'static, S: Portable + Summary<V>> Load for Rollup<V, S> {
    fn load_records(
        &self,
        _: Timestamp,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()> {
        let mut total: u64 = 0;
        self.engine().import(records.map(|record| {
            let RollupRecord {
                last,
                entries,
                summary,
            } = record?;
            total = total.saturating_add(entries);
            if total >= TOO_MANY {
                return Err(SnapshotError::Malformed("its slots count too many entries"));
            }
            Ok((Timestamp::from_nanos(last), entries, summary))
        }))
    }
}
