//! A [`Dedup`]'s snapshot.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use super::{Dedup, DedupBuilder, Era};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::cores::keyed::{Loader, Shareable};
use crate::stores::common::Keyed;
use crate::stores::saving::keyed::{finish, once, save_leaves};
use crate::stores::saving::records::{DedupRecord, StoreKind};
use crate::stores::saving::{Portable, Restore, Result, Save, Sink, Source};

impl<K: Shareable + Portable + Clone, S: Shareable> Save for Dedup<K, S> {
    const KIND: StoreKind = StoreKind::Dedup;
    type Record = DedupRecord<K>;

    fn save_records(&self, sink: &mut impl Sink<Self::Record>) -> Result<()> {
        let Keyed { table, policy, .. } = &*self.inner;
        sink.start(self.now())?;
        save_leaves(
            table,
            |from, ids| {
                let (copies, next) = table.unreported(from);
                ids.extend(copies);
                next
            },
            |(id, deadline)| {
                sink.put(&DedupRecord::Id {
                    id,
                    deadline: deadline.as_nanos(),
                })
            },
        )?;
        // After the ids, and the eras after the horizon, so that they cover any change made meanwhile.
        sink.put(&Self::Record::Settings {
            horizon: table.horizon().get().as_nanos(),
            latest: self.now().max(policy.ahead.get()).as_nanos(),
            max_len: table.capacity().map(|ids| ids as u64),
        })?;
        let eras = policy.eras.load(&crossbeam_epoch::pin()).clone();
        eras.into_iter().try_for_each(|era| {
            sink.put(&Self::Record::Era {
                end: era.end.as_nanos(),
                horizon: era.horizon.as_nanos(),
            })
        })
    }
}

impl<K, S> Restore for DedupBuilder<K, S>
where
    K: Shareable + Portable + Clone + Hash + Eq,
    S: Shareable + BuildHasher,
{
    type Store = Dedup<K, S>;

    fn restore_records(
        mut self,
        started_at: Timestamp,
        records: &mut impl Source<DedupRecord<K>>,
    ) -> Result<Self::Store> {
        self.options.not_before = started_at;
        let dedup = self.build()?;
        let Keyed { table, policy, .. } = &*dedup.inner;
        let (mut loader, mut saved_capacity) = (Loader::new(table), None);
        let close_era = |end, horizon| {
            policy.close_era(
                Era {
                    end,
                    horizon: Span::from_nanos(horizon),
                },
                started_at,
            )
        };
        for record in &mut *records {
            match record? {
                DedupRecord::Id { id, deadline } => {
                    once(loader.mark(dedup.inner.owned(id), Deadline::from_nanos(deadline)))?
                }
                DedupRecord::Era { end, horizon } => close_era(Timestamp::from_nanos(end), horizon),
                DedupRecord::Settings {
                    horizon,
                    latest,
                    max_len,
                } => {
                    let latest = Timestamp::from_nanos(latest);
                    policy.ahead.raise(latest);
                    saved_capacity = max_len;
                    // As if `set_horizon` had been called at the end of the save.
                    if table.horizon().get().as_nanos() > horizon {
                        close_era(latest + Duration::from_nanos(1), horizon);
                    }
                }
            }
        }
        table.context().clock.start_no_earlier(records.ended_at());
        finish(loader, table, ("max_len", saved_capacity))?;
        Ok(dedup)
    }
}
