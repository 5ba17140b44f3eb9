//! A [`RollupMap`]'s snapshot: the live time slots of each tier, and those of the last that await their notices.

use std::hash::{BuildHasher, Hash};
use std::io::Write;
use std::iter;

use super::error::{Result, SnapshotError};
use super::keyed::{check_added, check_distinct, save_leaves};
use super::portable::Portable;
use super::records::{RollupMapRecord, RollupRecord, StoreKind};
use super::rollup::count;
use super::step::Step;
use super::store::{Keep, Load, Save};
use super::stream::RecordWriter;
use crate::base::error::ConfigError;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::rollup::TimeSlot;
use crate::engines::rollup_map::{Rollups, SavedTiers, Tier};
use crate::keyed::{LoadMode, Loader, Shareable};
use crate::per_cpu::engine::Handle;
use crate::stores::RollupMap;

impl<K, V, S, H> Save for RollupMap<K, V, S, H>
where
    K: Shareable + Portable + Clone,
    V: Shareable,
    S: Portable + Summary<V>,
    H: Shareable,
{
    const KIND: StoreKind = StoreKind::RollupMap;
    type Record = RollupMapRecord<K, S>;
    type Key = K;

    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        keep: Keep<'_, K>,
    ) -> Result<()> {
        let table = &self.engine().table;
        sink.start(self.now())?;
        let max_ages = table.settings.0.iter().map(|tier| tier.max_age.as_nanos());
        let max_ages = max_ages.collect();
        sink.put(&Self::Record::Tiers { max_ages })?;
        let copy = |from, keys: &mut Vec<_>| {
            table.visit_contents(from, |key, contents| {
                keys.push((key.clone(), contents.share()))
            })
        };
        save_leaves(table, copy, |(key, contents)| {
            if keep(&key) {
                let (now, last) = (self.now(), table.settings.last());
                sink.put(&Self::Record::Key {
                    key,
                    last_write: contents.get().last_write().as_nanos(),
                    expired_before: last.max_age.oldest_live(now).as_nanos(),
                })?;
                for &tier in &table.settings.0 {
                    let range = match tier.index == last.index {
                        true => Timestamp::MIN..=Timestamp::MAX,
                        false => tier.max_age.oldest_live(now)..=Timestamp::MAX,
                    };
                    let count_panic = || table.context().count_panic();
                    let whole = contents.get().slots(tier, range.clone(), &count_panic);
                    for slot in whole.range(range).flat_map(RollupRecord::of) {
                        let tier = tier.index as u64;
                        sink.put(&RollupMapRecord::<K, &S>::Slot { tier, slot })?;
                    }
                }
            }
            if let Some(last) = contents.release() {
                table.drop_queue.push(last);
            }
            Ok(())
        })
    }
}

/// The keys in `records`, for a `table` that has accepted `total` values. Each tier takes the time
/// slots of the saved one that `summarize_within` would have asked for its `max_age`.
fn keys<K: Shareable, V: Shareable, S: Summary<V>>(
    table: &Rollups<K, V, S>,
    mut total: u64,
    records: impl Iterator<Item = Result<RollupMapRecord<K, S>>>,
) -> Result<impl Iterator<Item = Result<SavedTiers<K, S>>>> {
    const OUT_OF_ORDER: SnapshotError = SnapshotError::Malformed("its slots are out of order");
    let (tiers, mut records) = (&table.settings, records.peekable());
    let max_ages = match records.next().transpose()? {
        Some(RollupMapRecord::Tiers { max_ages }) if !max_ages.is_empty() => max_ages,
        _ => return Err(SnapshotError::Malformed("it lacks its tiers")),
    };
    let source = |max_age| max_ages[..max_ages.len() - 1].partition_point(|&saved| saved < max_age);
    let sources = tiers.0.iter().map(|tier| source(tier.max_age.as_nanos()));
    let sources: Vec<_> = sources.collect();
    // A longer tier's time slots overlap those that are taken, so they cannot be reported either.
    if table.reporter.has_listener() && !sources.contains(&(max_ages.len() - 1)) {
        let problem = "would miss the values that only the snapshot's last tier has: \
            keep a tier that is longer than its earlier ones, or load it with no listener";
        return Err(ConfigError::new("on_remove", problem).into());
    }
    let mut next_key = move || {
        let (key, last_write, expired_before) = match records.next().transpose()? {
            None => return Ok(None),
            Some(RollupMapRecord::Key {
                key,
                last_write,
                expired_before,
            }) => (key, Timestamp::from_nanos(last_write), expired_before),
            Some(_) => return Err(OUT_OF_ORDER),
        };
        let (mut live, mut expired) = (vec![Vec::new(); sources.len()], Vec::new());
        let mut place = (0, 0);
        while let Some(Ok(RollupMapRecord::Slot { tier, slot })) =
            records.next_if(|record| matches!(record, Ok(RollupMapRecord::Slot { .. })))
        {
            if (tier, slot.last) < place {
                return Err(OUT_OF_ORDER);
            }
            place = (tier, slot.last);
            total = count(total, &slot)?;
            let saved = TimeSlot::new(Timestamp::MIN, slot.entries, slot.summary);
            let placed_in = |own: &Tier| {
                let mut placed = saved.clone();
                placed.last = Step(slot.step).apply_to_time_slot(slot.last, own.resolution);
                placed
            };
            if slot.last < expired_before {
                expired.push(placed_in(&tiers.last()));
                continue;
            }
            let takers = tiers
                .0
                .iter()
                .filter(|own| sources[own.index] as u64 == tier);
            takers.for_each(|own| live[own.index].push(placed_in(own)));
        }
        // Only a damaged snapshot has time slots that its last tier lacks, or expired ones in another.
        let lacks_slots = live[live.len() - 1].is_empty() && !live.iter().all(Vec::is_empty);
        if !expired.is_sorted_by_key(|slot| slot.last) || lacks_slots {
            return Err(OUT_OF_ORDER);
        }
        Ok(Some(SavedTiers {
            key,
            last_write,
            live,
            expired,
        }))
    };
    Ok(iter::from_fn(move || next_key().transpose()))
}

impl<K, V, S, H> Load for RollupMap<K, V, S, H>
where
    K: Shareable + Portable + Clone + Hash + Eq,
    V: Shareable,
    S: Portable + Summary<V>,
    H: Shareable + BuildHasher,
{
    fn load_records(
        &self,
        mode: LoadMode,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()> {
        let keyed = self.engine();
        let mut loader = Loader::new(&keyed.table, mode, keyed.table.when_full);
        let mut keys = keys(&keyed.table, self.stats().accepted, records)?;
        let mut add =
            |saved: SavedTiers<K, S>| check_added(loader.tiers(keyed.hash(&saved.key), saved));
        match mode {
            LoadMode::Restore => keys.try_for_each(|saved| add(saved?))?,
            // Gathering a key's records is what checks them, so all are gathered before the map changes.
            LoadMode::Merge => {
                let keys = keys.collect::<Result<Vec<_>>>()?;
                check_distinct(keys.iter().map(|saved| &saved.key))?;
                keys.into_iter().try_for_each(add)?;
            }
        }
        // It evicts, so it fits.
        loader.fit();
        Ok(())
    }
}
