//! A [`WindowMap`]'s snapshot.

use std::hash::{BuildHasher, Hash};
use std::io::Write;

use super::error::Result;
use super::keyed::{check_logs, load_logs, save_leaves, start_logs};
use super::portable::Portable;
use super::records::{LogRecord, StoreKind};
use super::store::{Keep, Load, Save};
use super::stream::RecordWriter;
use crate::engines::window_map::Garbage;
use crate::keyed::{LoadMode, Shareable};
use crate::per_cpu::engine::Handle;
use crate::stores::WindowMap;

impl<K, V, S> Save for WindowMap<K, V, S>
where
    K: Shareable + Portable + Clone + Eq,
    V: Shareable + Portable + Clone,
    S: Shareable,
{
    const KIND: StoreKind = StoreKind::WindowMap;
    type Record = LogRecord<K, V>;
    type Key = K;

    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        keep: Keep<'_, K>,
    ) -> Result<()> {
        let table = &self.engine().table;
        start_logs(table, sink)?;
        let copy = |from, logs: &mut _| table.unreported(from, logs);
        save_leaves(table, copy, |mut log| {
            if keep(&log.key) {
                sink.put(&Self::Record::Key {
                    key: log.key,
                    last_write: log.last_write.as_nanos(),
                    expired: log.expired as u64,
                })?;
                for (timestamp, value) in log.values.get().iter() {
                    let timestamp = timestamp.as_nanos();
                    sink.put(&LogRecord::<K, &V>::Entry { timestamp, value })?;
                }
            }
            if let Some(last) = log.values.release() {
                table.drop_queue.push(Garbage::Block(last));
            }
            Ok(())
        })
    }
}

impl<K, V, S> Load for WindowMap<K, V, S>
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
        let keyed = self.engine();
        load_logs(&keyed.table, mode, records, |loader, log| {
            loader.log(keyed.hash(&log.key), log)
        })
    }

    fn check(&self, records: &[Self::Record]) -> Result<()> {
        check_logs(records)
    }
}
