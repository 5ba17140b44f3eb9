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

use super::bounds::{Causes, Moment, Observation};
use super::chunk::FULL_CHUNK;
use super::compactor::Compactor;
use super::order::cut_within;
use super::shards::Manifests;
use super::tree::{Grain, RunTree};
use super::{Key, Series, Value};
use crate::reclaim::{self, Weight};

/// How many unsealed chunks of each shard a write's trim looks at. Only reserved writes leave more.
pub(super) const SAMPLED_DEPTH: usize = 4;

/// More trees than a shard usually has. A survey by runs falls short by up to a run in each.
const USUAL_TREES: usize = 32;

/// What a survey found.
pub(super) struct Survey {
    pub(super) cut: Key,
    pub(super) causes: Causes,
    pub(super) has_dead: bool,
}

impl<V: Value> Series<V> {
    /// Reads every shard. By [`Grain::Run`] it reads no entry and clones no `Arc`, and goes no
    /// further than about `limit` entries for each shard.
    pub(super) fn survey(&self, grain: Grain, limit: usize) -> Survey {
        if grain == Grain::Entry {
            let (observation, causes) = self.observe_with_causes(SAMPLED_DEPTH);
            let moment = Moment::new(observation);
            self.adapt(moment.live(), moment.read_set.shards().len());
            let (cut, has_dead) = (moment.cut(), moment.dead > 0);
            return Survey {
                cut,
                causes,
                has_dead,
            };
        }
        let guard = reclaim::pin();
        let look = || self.shards.manifests(&guard).listed;
        let (manifests, bounds, now) = self.with_stable_bounds(look, &guard);
        let mut trees = Vec::with_capacity(manifests.len());
        for (shard, current) in &manifests {
            trees.extend(current.trees().map(|tree| (*shard, tree)));
        }
        let len: usize = trees.iter().map(|(_, tree)| tree.len()).sum();
        // The search takes a step for each run, so it must not cover the whole of a great backlog.
        let most = (limit.saturating_add(USUAL_TREES * FULL_CHUNK)).saturating_mul(manifests.len());
        let mut cut = bounds.limits.floor_at(now);
        if len > bounds.limits.max_len {
            cut = cut.max(cut_within(&trees, most.min(len - bounds.limits.max_len)));
        }
        let below = |&(shard, tree): &(usize, &RunTree<V>)| tree.rank_by(grain, cut.on(shard));
        let dead: usize = trees.iter().map(below).sum();
        self.adapt((len - dead).min(bounds.limits.max_len), manifests.len());
        let (causes, has_dead) = (bounds.causes(now), dead > 0);
        Survey {
            cut,
            causes,
            has_dead,
        }
    }

    pub(super) fn adapt(&self, live: usize, shards: usize) {
        let can_wait = !mem::needs_drop::<V>() && !self.is_watched();
        self.pace.adapt(live, shards, can_wait);
        self.shards.fit(live);
    }

    /// Raises the published cut. If another survey publishes meanwhile, that one will do.
    pub(super) fn publish(&self, compactor: &mut Compactor<'_, V>, cut: Key) {
        let guard = reclaim::pin();
        let seen = self.cut.load(&guard);
        if seen.map_or(Key::MIN, |seen| *seen) < cut
            && let Ok(replaced) = self.cut.replace(seen, Some(Box::new(cut)), &guard)
            && let Some(old) = replaced.old
        {
            compactor
                .local
                .retired()
                .retire(old, Weight::plain(size_of::<Key>()));
            compactor.retired += 1;
        }
    }

    /// The highest cut that is known without reading any shard but `own`. That one may be over the
    /// bound on count by itself, if it has up to `unsealed` entries beyond its sealed ones.
    pub(super) fn known_cut(&self, own: usize, unsealed: usize) -> (Key, Causes) {
        let guard = reclaim::pin();
        let look = || {
            let current = self.shards.get(own).chain.load(&guard);
            let sealed: usize = current.trees().map(RunTree::len).sum();
            let may_overflow =
                sealed.saturating_add(unsealed) > self.bounds.load(&guard).limits.max_len;
            let alone = || Manifests {
                listed: vec![(own, current)],
                accepted_by_others: 0,
            };
            let published = self.cut.load(&guard).map_or(Key::MIN, |cut| *cut);
            (
                published,
                may_overflow.then(|| alone().read_set(SAMPLED_DEPTH)),
            )
        };
        let ((published, alone), bounds, now) = self.with_stable_bounds(look, &guard);
        let limits = bounds.limits;
        let own_cut = alone.map_or(limits.floor_at(now), |read_set| {
            Moment::new(Observation {
                read_set,
                limits,
                now,
            })
            .cut()
        });
        (published.max(own_cut), bounds.causes(now))
    }
}
