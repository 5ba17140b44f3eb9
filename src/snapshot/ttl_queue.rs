//! A [`TtlQueue`]'s snapshot.

use std::io::{Read, Write};

use super::error::{Result, SnapshotError};
use super::portable::Portable;
use super::records::{StoreKind, TtlQueueRecord};
use super::store::{Keep, Save};
use super::stream::{RecordReader, RecordWriter};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::engines::queue::{LoadError, Origin, Queue, Saved, Term};
use crate::per_cpu::engine::{Engine, Handle};
use crate::stores::{Ticket, TtlQueue, TtlQueueBuilder};

impl<T: Portable + Clone + Send + Sync + 'static> Save for TtlQueue<T> {
    const KIND: StoreKind = StoreKind::TtlQueue;
    type Record = TtlQueueRecord<T>;
    type Key = ();

    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        _: Keep<'_, ()>,
    ) -> Result<()> {
        let mut items = self.engine().saved();
        // The clock is read after the items, so that no more than `max_len` of the items are live at this time.
        sink.start(self.now())?;
        items.try_for_each(|saved| sink.put(&TtlQueueRecord::from(saved)))
    }
}

impl<T: Clone + Send + Sync + 'static> TtlQueueBuilder<T> {
    /// A queue cannot be filled once it is built, since its items keep their tickets.
    pub(super) fn load(
        self,
        records: &mut RecordReader<impl Read, TtlQueueRecord<T>>,
    ) -> Result<TtlQueue<T>>
    where
        T: Portable,
    {
        let (settings, reporter) = self.into_parts()?;
        records.start(&reporter.context.clock)?;
        let mut queue = Queue::new(settings, reporter);
        for record in &mut *records {
            queue.load(record?.into()).map_err(|error| match error {
                LoadError::Ticket => {
                    SnapshotError::Malformed("a ticket is out of order or out of range")
                }
                LoadError::Config(error) => error.into(),
            })?;
        }
        queue.context().clock.start_no_earlier(records.time());
        Ok(TtlQueue::new(queue))
    }
}

impl<T> From<Saved<T>> for TtlQueueRecord<T> {
    fn from(
        Saved {
            ticket,
            origin,
            term,
            value,
        }: Saved<T>,
    ) -> Self {
        let ticket = u128::from(ticket);
        Self {
            item: value,
            ticket_issuer: (ticket >> 64) as u64,
            ticket_number: ticket as u64,
            pushed_at: origin.pushed_at.as_nanos(),
            ttl: origin.ttl.as_nanos(),
            end_of_life: origin.end.as_nanos(),
            started_at: term.started_at.as_nanos(),
            renewals: term.renewals,
            grace_ends: term.grace_ends.map(Deadline::as_nanos),
        }
    }
}

impl<T> From<TtlQueueRecord<T>> for Saved<T> {
    fn from(record: TtlQueueRecord<T>) -> Self {
        Self {
            ticket: Ticket::from(
                u128::from(record.ticket_issuer) << 64 | u128::from(record.ticket_number),
            ),
            origin: Origin {
                pushed_at: Timestamp::from_nanos(record.pushed_at),
                ttl: Span::from_nanos(record.ttl),
                end: Deadline::from_nanos(record.end_of_life),
            },
            term: Term {
                started_at: Timestamp::from_nanos(record.started_at),
                renewals: record.renewals,
                grace_ends: record.grace_ends.map(Deadline::from_nanos),
            },
            value: record.item,
        }
    }
}
