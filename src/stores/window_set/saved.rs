//! A [`WindowSet`]'s snapshot.

use std::hash::{BuildHasher, Hash};

use super::WindowSet;
use super::order::{Filing, Membership};
use super::trim::next_to_go;
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::cores::keyed::{Draft, Key, Loader, Seen, Shareable};
use crate::stores::saving::keyed::{once, save_leaves};
use crate::stores::saving::records::{StoreKind, WindowSetRecord};
use crate::stores::saving::{Load, Portable, Result, Save, Sink};

impl<M: Shareable + Portable + Clone, S: Shareable> Save for WindowSet<M, S> {
    const KIND: StoreKind = StoreKind::WindowSet;
    type Record = WindowSetRecord<M>;

    // It goes through the index, which unlike the order misses no member that moves.
    fn save_records(&self, sink: &mut impl Sink<Self::Record>) -> Result<()> {
        let table = self.inner.table();
        let record = |seen: Seen<'_, M, Membership>| WindowSetRecord {
            member: seen.key.clone(),
            timestamp: seen.timestamp.as_nanos(),
            tie: seen.contents.serial.0,
            deadline: seen.deadline.as_nanos(),
        };
        sink.start(self.now())?;
        save_leaves(
            table,
            |from, records| table.visit_unreported(from, |seen| records.push(record(seen))),
            |record| sink.put(&record),
        )
    }
}

impl<M, S> Load for WindowSet<M, S>
where
    M: Shareable + Portable + Clone + Hash + Eq,
    S: Shareable + BuildHasher,
{
    fn load_records(
        &self,
        _started_at: Timestamp,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()> {
        let (table, order) = (self.inner.table(), self.inner.order());
        // Written again in order, they break ties as they did, with serials that are sure to differ.
        let mut members = records.collect::<Result<Vec<_>>>()?;
        members.sort_unstable_by_key(|record| (record.timestamp, record.tie));

        let (mut loader, now) = (Loader::new(table), self.now());
        for record in members {
            let hash = self.inner.0.hash(&record.member);
            let timestamp = Timestamp::from_nanos(record.timestamp);
            let deadline = Deadline::from_nanos(record.deadline);
            let contents = order.file(Filing {
                hash,
                joined: None,
                timestamp,
                deadline,
                is_ahead: timestamp > now,
            });
            once(loader.cell(
                Key::owned(hash, record.member),
                Draft {
                    contents,
                    timestamp,
                    deadline,
                },
            ))?;
            order.headcount().add(1);
        }
        while order
            .max_len
            .is_some_and(|max_len| order.headcount().read().members() > max_len)
        {
            table.pick_unsettled(|picker| {
                next_to_go(order, picker, now).map(|pick| picker.end(&pick, Cause::Overflow, now))
            });
        }
        Ok(())
    }
}
