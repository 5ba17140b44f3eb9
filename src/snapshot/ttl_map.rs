//! A [`TtlMap`]'s snapshot.

use std::hash::{BuildHasher, Hash};
use std::io::Write;

use super::error::Result;
use super::keyed::{check_added, check_distinct, save_record_table};
use super::portable::Portable;
use super::records::TtlMapRecord;
use super::store::Keep;
use super::stream::RecordWriter;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::records::{Draft, Limits, Seen};
use crate::keyed::{LoadMode, Loader, Shareable, WhenFull};
use crate::per_cpu::engine::Handle;
use crate::stores::TtlMap;
use crate::stores::ttl_map::policy::Entries;

impl<K, V, S> TtlMap<K, V, S>
where
    K: Shareable + Portable + Clone + Hash + Eq,
    V: Shareable + Portable + Clone,
    S: Shareable + BuildHasher,
{
    pub(super) fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, TtlMapRecord<K, V>>,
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

    pub(super) fn load_records(
        &self,
        mode: LoadMode,
        records: impl Iterator<Item = Result<TtlMapRecord<K, V>>>,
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

    pub(super) fn check_records(&self, records: &[TtlMapRecord<K, V>]) -> Result<()> {
        check_distinct(records.iter().map(|record| &record.key))
    }
}
