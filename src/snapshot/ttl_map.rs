//! A [`TtlMap`]'s snapshot.

use std::hash::{BuildHasher, Hash};
use std::io::Write;

use super::error::Result;
use super::keyed::{check_added, check_distinct, save_record_table};
use super::portable::Portable;
use super::records::{StoreKind, TtlMapRecord};
use super::store::{Keep, Load, Save};
use super::stream::RecordWriter;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::records::{Draft, Limits, Seen};
use crate::keyed::{LoadMode, Loader, Shareable, WhenFull};
use crate::per_cpu::engine::Handle;
use crate::stores::TtlMap;
use crate::stores::ttl_map::policy::Entries;

impl<K, V, S> Save for TtlMap<K, V, S>
where
    K: Shareable + Portable + Clone,
    V: Shareable + Portable + Clone,
    S: Shareable,
{
    const KIND: StoreKind = StoreKind::TtlMap;
    type Record = TtlMapRecord<K, V>;
    type Key = K;

    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        keep: Keep<'_, K>,
    ) -> Result<()> {
        let table = &self.engine().table;
        let record = |seen: Seen<'_, Entries<K, V>>| TtlMapRecord {
            key: seen.key().clone(),
            value: seen.value().clone(),
            last_write: seen.timestamp().as_nanos(),
            deadline: seen.deadline.as_nanos(),
            after_access: seen.limits().after_access.as_nanos(),
            ceiling: seen.limits().ceiling.as_nanos(),
            end_of_life: seen.limits().end_of_life.as_nanos(),
        };
        save_record_table(table, sink, record, |record| keep(&record.key))
    }
}

impl<K, V, S> Load for TtlMap<K, V, S>
where
    K: Shareable + Portable + Clone + Hash + Eq,
    V: Shareable + Portable + Clone,
    S: Shareable + BuildHasher,
{
    fn load_records(
        &self,
        mode: LoadMode,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()> {
        let mut loader = Loader::new(&self.engine().table, mode, WhenFull::Evict);
        for record in records {
            let record = record?;
            let limits = Limits {
                after_access: Span::from_nanos(record.after_access),
                ceiling: Deadline::from_nanos(record.ceiling),
                end_of_life: Deadline::from_nanos(record.end_of_life),
            };
            let deadline = Deadline::from_nanos(record.deadline);
            let draft = Draft {
                value: record.value,
                limits,
                timestamp: Timestamp::from_nanos(record.last_write),
                deadline,
            };
            check_added(loader.insert(self.engine().owned(record.key), draft))?;
        }
        loader.fit();
        Ok(())
    }

    fn check(&self, records: &[Self::Record]) -> Result<()> {
        check_distinct(records.iter().map(|record| &record.key))
    }
}
