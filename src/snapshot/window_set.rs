//! A [`WindowSet`]'s snapshot.

use std::hash::{BuildHasher, Hash};
use std::io::Write;

use super::error::Result;
use super::keyed::{check_added, check_distinct, save_record_table};
use super::portable::Portable;
use super::records::{StoreKind, WindowSetRecord};
use super::store::{Keep, Load, Save};
use super::stream::RecordWriter;
use crate::base::time::{Deadline, Timestamp};
use crate::engines::window_set::Memberships;
use crate::keyed::records::Seen;
use crate::keyed::{LoadMode, Shareable};
use crate::per_cpu::engine::Handle;
use crate::stores::WindowSet;

impl<M: Shareable + Portable + Clone, S: Shareable> Save for WindowSet<M, S> {
    const KIND: StoreKind = StoreKind::WindowSet;
    type Record = WindowSetRecord<M>;
    type Key = M;

    // A walk by hash misses no member that moves, as a walk in order of time could.
    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        keep: Keep<'_, M>,
    ) -> Result<()> {
        let table = self.engine().table();
        let record = |seen: Seen<'_, Memberships<M>>| WindowSetRecord {
            member: seen.key().clone(),
            timestamp: seen.timestamp().as_nanos(),
            tie: seen.value().tie(),
            deadline: seen.deadline.as_nanos(),
        };
        save_record_table(table, sink, record, |record| keep(&record.member))
    }
}

impl<M, S> Load for WindowSet<M, S>
where
    M: Shareable + Portable + Clone + Hash + Eq,
    S: Shareable + BuildHasher,
{
    fn load_records(
        &self,
        mode: LoadMode,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()> {
        // Members that are written again in order break ties as they did, and get sequence numbers that differ.
        let mut members = records.collect::<Result<Vec<_>>>()?;
        members.sort_unstable_by_key(|record| (record.timestamp, record.tie));
        check_added(self.engine().load(
            mode,
            members.into_iter().map(|record| {
                let timestamp = Timestamp::from_nanos(record.timestamp);
                (
                    record.member,
                    timestamp,
                    Deadline::from_nanos(record.deadline),
                )
            }),
        ))
    }

    fn check(&self, records: &[Self::Record]) -> Result<()> {
        check_distinct(records.iter().map(|record| &record.member))
    }
}
