//! A [`RateLimiter`]'s snapshot. It holds each call's cost, where the limiter keeps running totals.

use std::hash::{BuildHasher, Hash};
use std::mem;

use super::{RateLimiter, RateLimiterBuilder};
use crate::base::time::Timestamp;
use crate::cores::keyed::Shareable;
use crate::stores::saving::keyed::{load_logs, save_logs};
use crate::stores::saving::records::{LogRecord, StoreKind};
use crate::stores::saving::{Portable, Restore, Result, Save, Sink, Source};

impl<K: Shareable + Portable + Clone, S: Shareable> Save for RateLimiter<K, S> {
    const KIND: StoreKind = StoreKind::RateLimiter;
    type Record = LogRecord<K, u64>;

    fn save_records(&self, sink: &mut impl Sink<Self::Record>) -> Result<()> {
        save_logs(&self.inner.table, sink, |calls, sink| {
            let mut previous = calls.previous().copied().unwrap_or(0);
            (0..)
                .map_while(|index| calls.get(index))
                .try_for_each(|(timestamp, &total)| {
                    sink.put(&Self::Record::Entry {
                        timestamp: timestamp.as_nanos(),
                        value: total.wrapping_sub(mem::replace(&mut previous, total)),
                    })
                })
        })
    }
}

impl<K, S> Restore for RateLimiterBuilder<K, S>
where
    K: Shareable + Portable + Clone + Hash + Eq,
    S: Shareable + BuildHasher,
{
    type Store = RateLimiter<K, S>;

    fn restore_records(
        mut self,
        started_at: Timestamp,
        records: &mut impl Source<LogRecord<K, u64>>,
    ) -> Result<Self::Store> {
        self.options.not_before = started_at;
        let limiter = self.build()?;
        let total = |previous: Option<&u64>, cost| previous.unwrap_or(&0).wrapping_add(cost);
        load_logs(&limiter.inner, records, total)?;
        Ok(limiter)
    }
}
