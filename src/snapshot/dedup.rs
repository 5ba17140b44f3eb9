//! A [`Dedup`]'s snapshot.

use std::hash::{BuildHasher, Hash};
use std::io::Write;

use super::error::Result;
use super::keyed::{check_added, check_capacity, check_distinct, save_record_table};
use super::portable::Portable;
use super::records::{DedupRecord, StoreKind};
use super::store::{Keep, Load, Save};
use super::stream::RecordWriter;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::engines::horizon::end_after;
use crate::keyed::records::Draft;
use crate::keyed::{LoadMode, Loader, Shareable, WhenFull};
use crate::per_cpu::engine::Handle;
use crate::stores::Dedup;
use crate::stores::common::Keyed;

impl<K> DedupRecord<K> {
    fn id(&self) -> Option<&K> {
        match self {
            Self::Id { id, .. } => Some(id),
            Self::PastHorizon { .. } | Self::Settings { .. } => None,
        }
    }
}

impl<K: Shareable + Portable + Clone, S: Shareable> Save for Dedup<K, S> {
    const KIND: StoreKind = StoreKind::Dedup;
    type Record = DedupRecord<K>;
    type Key = K;

    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        keep: Keep<'_, K>,
    ) -> Result<()> {
        let Keyed { table, policy, .. } = &**self.engine();
        save_record_table(
            table,
            sink,
            |seen| DedupRecord::Id {
                id: seen.key().clone(),
                deadline: seen.deadline.as_nanos(),
            },
            |record| record.id().is_some_and(&mut *keep),
        )?;
        // The horizon is read after the ids, and its history last, so that both cover any change made meanwhile.
        let (horizon, latest) = (table.horizon().get(), policy.history.latest(self.now()));
        sink.put(&Self::Record::Settings {
            horizon: horizon.as_nanos(),
            latest: latest.as_nanos(),
            max_len: table.locals().limit().map(|ids| ids as u64),
        })?;
        policy
            .history
            .saved(latest)
            .into_iter()
            .try_for_each(|(end, horizon)| {
                sink.put(&Self::Record::PastHorizon {
                    end: end.as_nanos(),
                    horizon: horizon.as_nanos(),
                })
            })
    }
}

impl<K, S> Load for Dedup<K, S>
where
    K: Shareable + Portable + Clone + Hash + Eq,
    S: Shareable + BuildHasher,
{
    fn load_records(
        &self,
        mode: LoadMode,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()> {
        let Keyed { table, policy, .. } = &**self.engine();
        let mut loader = Loader::new(table, mode, WhenFull::Refuse);
        let (now, mut saved_capacity) = (loader.now, None);
        let add_past = |end, horizon| policy.history.restore(end, Span::from_nanos(horizon), now);
        for record in records {
            match record? {
                DedupRecord::Id { id, deadline } => check_added(loader.insert(
                    self.engine().owned(id),
                    Draft::until((), now, Deadline::from_nanos(deadline)),
                ))?,
                DedupRecord::PastHorizon { end, horizon } => {
                    add_past(Timestamp::from_nanos(end), horizon)
                }
                DedupRecord::Settings {
                    horizon,
                    latest,
                    max_len,
                } => {
                    let latest = Timestamp::from_nanos(latest);
                    policy.history.restore_latest(latest);
                    saved_capacity = max_len;
                    // As if `set_horizon` had been called at the end of the save.
                    if table.horizon().get().as_nanos() > horizon {
                        add_past(end_after(latest), horizon);
                    }
                }
            }
        }
        check_capacity(loader.fit(), table, ("max_len", saved_capacity))
    }

    fn check(&self, records: &[Self::Record]) -> Result<()> {
        check_distinct(records.iter().filter_map(DedupRecord::id))
    }
}
