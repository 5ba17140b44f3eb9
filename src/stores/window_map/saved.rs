//! A [`WindowMap`]'s snapshot.

use std::hash::{BuildHasher, Hash};

use super::{WindowMap, WindowMapBuilder};
use crate::base::time::Timestamp;
use crate::cores::keyed::Shareable;
use crate::stores::saving::keyed::{load_logs, save_logs};
use crate::stores::saving::records::{LogRecord, StoreKind};
use crate::stores::saving::{Portable, Restore, Result, Save, Sink, Source};

impl<K, V, S> Save for WindowMap<K, V, S>
where
    K: Shareable + Portable + Clone,
    V: Shareable + Portable + Clone,
    S: Shareable,
{
    const KIND: StoreKind = StoreKind::WindowMap;
    type Record = LogRecord<K, V>;

    fn save_records(&self, sink: &mut impl Sink<Self::Record>) -> Result<()> {
        save_logs(&self.inner.table, sink, |entries, sink| {
            (0..)
                .map_while(|index| entries.get(index))
                .try_for_each(|(timestamp, value)| {
                    sink.put(&LogRecord::<K, &V>::Entry {
                        timestamp: timestamp.as_nanos(),
                        value,
                    })
                })
        })
    }
}

impl<K, V, S> Restore for WindowMapBuilder<K, V, S>
where
    K: Shareable + Portable + Clone + Hash + Eq,
    V: Shareable + Portable + Clone,
    S: Shareable + BuildHasher,
{
    type Store = WindowMap<K, V, S>;

    fn restore_records(
        mut self,
        started_at: Timestamp,
        records: &mut impl Source<LogRecord<K, V>>,
    ) -> Result<Self::Store> {
        self.options.not_before = started_at;
        let map = self.build()?;
        load_logs(&map.inner, records, |_, value| value)?;
        Ok(map)
    }
}
