//! A [`RateLimiter`]'s snapshot. It holds the time and cost of each call, and of each booking.

use std::hash::{BuildHasher, Hash};
use std::io::Write;

use super::error::Result;
use super::keyed::{check_logs, load_logs, save_leaves, start_logs};
use super::portable::Portable;
use super::records::{LogRecord, StoreKind};
use super::store::{Keep, Load, Save};
use super::stream::RecordWriter;
use crate::engines::limiter::SavedCalls;
use crate::keyed::{LoadMode, Shareable};
use crate::per_cpu::engine::Handle;
use crate::stores::RateLimiter;

impl<K: Shareable + Portable + Clone + Eq, S: Shareable> Save for RateLimiter<K, S> {
    const KIND: StoreKind = StoreKind::RateLimiter;
    type Record = LogRecord<K, u64>;
    type Key = K;

    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        keep: Keep<'_, K>,
    ) -> Result<()> {
        let (table, mut saved) = (&*self.engine().table, SavedCalls::default());
        start_logs(table, sink)?;
        let copy = |from, keys: &mut _| table.keys(from, keys);
        save_leaves(table, copy, |(hash, key)| {
            if !keep(&key) || !table.copy_calls(hash, &key, &mut saved) {
                return Ok(());
            }
            let (mut key, limits) = (Some(key), table.limits());
            saved.iter(limits).try_for_each(|call| {
                // A key whose calls have no cost is left out.
                if let Some(key) = key.take() {
                    sink.put(&Self::Record::Key {
                        key,
                        last_write: saved.as_of.as_nanos(),
                        expired: saved.expired(limits, table.context().now()) as u64,
                    })?;
                }
                sink.put(&Self::Record::Entry {
                    timestamp: call.time.as_nanos(),
                    value: call.cost,
                })
            })
        })
    }
}

impl<K, S> Load for RateLimiter<K, S>
where
    K: Shareable + Portable + Clone + Hash + Eq,
    S: Shareable + BuildHasher,
{
    fn load_records(
        &self,
        mode: LoadMode,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()> {
        let keyed = self.engine();
        load_logs(&keyed.table, mode, records, |loader, log| {
            loader.calls(
                keyed.hash(&log.key),
                log.key,
                log.values.as_slice(),
                log.expired,
            )
        })
    }

    fn check(&self, records: &[Self::Record]) -> Result<()> {
        check_logs(records)
    }
}
