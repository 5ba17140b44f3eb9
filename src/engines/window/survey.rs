//! Finding the cut below which a write may trim, without every trim reading every shard.
//!
//! The bound on age and the floor need nothing from other shards. The bound on count does. So a trim now
//! and then *surveys* the shards, and publishes the cut that it finds for the trims in between. Those
//! also keep their own shard within `max_len`.
//!
//! A published cut never goes out of date, it only falls behind: what is below it has `max_len` newer
//! entries, and a change of the bounds raises the floor over all such. Whoever loads a cut also sees
//! those entries, and so does a read that sees a trim made from it.

use std::mem;

use super::bounds::{Cut, Moment};
use super::compactor::CHUNKS_PER_STEP;
use super::engine::Series;
use super::order::cut_within;
use super::shards::Manifests;
use crate::reclaim::{self, RetireList, Weight};
use crate::series::Value;
use crate::series::key::Key;
use crate::series::sizes::MAX_CHUNK;
use crate::series::tree::{Grain, RunTree};

impl<V: Value> Series<V> {
    /// Finds a cut from the ends of every shard's runs. It reads no entry and clones no `Arc`, and goes no
    /// further than about `limit` entries for each shard.
    pub(super) fn survey_by_runs(&self, limit: usize) -> Cut {
        let guard = reclaim::pin();
        let (all, bounds, now) = self.with_stable_bounds(|| self.shards.manifests(&guard), &guard);
        let manifests = all.listed;
        let mut trees = Vec::with_capacity(manifests.len());
        for (shard, current) in &manifests {
            trees.extend(current.trees().map(|tree| (*shard, tree)));
        }
        let len: usize = trees.iter().map(|(_, tree)| tree.len()).sum();
        // The search takes a step for each run, so it must not cover the whole of a great backlog. It
        // falls short by up to a run in each tree.
        let most = limit * manifests.len() + MAX_CHUNK * (trees.len() + 1);
        let mut cut = bounds.limits.floor_at(now);
        if len > bounds.limits.max_len {
            cut = cut.max(cut_within(&trees, most.min(len - bounds.limits.max_len)));
        }
        let below = |&(shard, tree): &(usize, &RunTree<V>)| tree.rank_by(Grain::Run, cut.on(shard));
        let dead: usize = trees.iter().map(below).sum();
        let sealed: u64 = manifests.iter().map(|(_, current)| current.sealed()).sum();
        self.adapt(
            (len - dead).min(bounds.limits.max_len),
            sealed + all.accepted_by_others,
            manifests.len(),
        );
        Cut {
            below: cut,
            causes: bounds.causes(now),
        }
    }

    /// Reads every shard, with up to `depth` of its unsealed chunks, and counts the dead entries.
    pub(super) fn survey_exactly(&self, depth: usize) -> (Moment<V>, Cut) {
        let (moment, causes) = self.observe_with_causes(depth);
        let all = &moment.read_set;
        self.adapt(moment.live(), all.accepted(), all.shards().len());
        let below = moment.cut();
        (moment, Cut { below, causes })
    }

    /// Fits the period and the number of shards to what a survey found.
    fn adapt(&self, live: usize, accepted: u64, shards: usize) {
        let can_wait = !mem::needs_drop::<V>() && !self.is_watched();
        self.pace.adapt(live, accepted, shards, can_wait);
        self.shards.pool.fit(|| live);
    }

    /// Raises the published cut. If another survey publishes meanwhile, that one will do.
    pub(super) fn publish_cut(&self, cut: Key, retired: &mut RetireList) {
        let guard = reclaim::pin();
        let seen = self.cut.load(&guard);
        // The swap's release publishes only the box. The entries that the cut rests on are already ordered before
        // it, by the survey's fence in `with_stable_bounds`, so no model of the window can show that release.
        if seen.map_or(Key::MIN, |seen| *seen) < cut
            && let Ok(replaced) = self.cut.replace(seen, Some(Box::new(cut)), &guard)
            && let Some(old) = replaced.old
        {
            retired.retire(old, Weight::plain(size_of::<Key>()));
        }
    }

    /// The highest cut that is known without reading any shard but `own`. That shard may be over
    /// `max_len` by itself.
    pub(super) fn known_cut(&self, own: usize) -> Cut {
        let guard = reclaim::pin();
        let look = || {
            let alone = Manifests {
                listed: vec![(own, self.shards.get(own).chain.load(&guard))],
                accepted_by_others: 0,
            };
            let published = self.cut.load(&guard).map_or(Key::MIN, |cut| *cut);
            (published, alone.read_set(CHUNKS_PER_STEP))
        };
        let ((published, read_set), bounds, now) = self.with_stable_bounds(look, &guard);
        let alone = Moment::new(read_set, bounds.limits, now);
        Cut {
            below: published.max(alone.cut()),
            causes: bounds.causes(now),
        }
    }
}
