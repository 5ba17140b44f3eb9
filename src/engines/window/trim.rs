//! Taking dead entries out of shards, and reporting them.

use super::bounds::Cut;
use super::compactor::{CHUNKS_PER_STEP, Compactor, Revision, SealScope};
use super::engine::Series;
use super::manifest::Leaving;
use super::walk::Walk;
use crate::base::report::Cause;
use crate::base::sync::Arc;
use crate::per_cpu::pacer;
use crate::reclaim;
use crate::series::Value;
use crate::series::key::Key;
use crate::series::tree::{Grain, RunTree};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    /// It looks at few unsealed chunks, and may go over its limit to take a share of a great backlog.
    Write,
    /// It looks at every chunk, and keeps to its limit.
    Sweep,
}

/// One trim, of one shard or several. What it takes out is for it alone to report.
pub(super) struct Trim<'t, 'a, V: Value> {
    pub(super) compactor: &'t mut Compactor<'a, V>,
    cut: Cut,
    /// How many more entries it may take.
    left: usize,
    caller: Caller,
    /// What it has taken, and from which shards. No part is empty.
    parts: Vec<(usize, Arc<Leaving<V>>)>,
    /// Whether reporting runs the user's code. The parts then stay in `Manifest::leaving` until they are
    /// reported, so that other threads can see how far that has got.
    is_watched: bool,
}

/// One shard's entries, counted against a trim's cut.
struct ShardCounts {
    /// Its entries below the cut. By [`Grain::Run`], only sealed ones count.
    dead: usize,
    /// Whether some of those are not sealed, or it has more unsealed chunks than the trim looks at.
    must_seal: bool,
    /// How many entries it has ever taken.
    accepted: u64,
}

impl<V: Value> Series<V> {
    /// Whether a listener or the audit trail hears of the entries that leave.
    pub(super) fn is_watched(&self) -> bool {
        let causes = [Cause::Expired, Cause::Overflow, Cause::Removed];
        causes
            .into_iter()
            .any(|cause| self.reporter.is_watched(cause))
    }
}

impl<'t, 'a, V: Value> Trim<'t, 'a, V> {
    pub(super) fn new(
        compactor: &'t mut Compactor<'a, V>,
        cut: Cut,
        limit: usize,
        caller: Caller,
    ) -> Self {
        Self {
            is_watched: compactor.series.is_watched(),
            compactor,
            cut,
            left: limit,
            caller,
            parts: Vec::new(),
        }
    }

    /// Takes a shard's dead entries, and says whether it stopped short of them all.
    pub(super) fn take_from(&mut self, shard: usize, grain: Grain) -> bool {
        let counts = self.count(shard, grain);
        if counts.dead == 0 && !counts.must_seal {
            return false;
        }
        if self.caller == Caller::Write {
            self.left = pacer::with_share_of(counts.dead, self.left);
        }
        if self.left == 0 {
            return true;
        }
        let is_unsealed = counts.must_seal && self.seal_through(shard, counts.accepted);
        let taken = self.take_sealed(shard, grain);
        self.left -= taken;
        self.compactor.series.locals.pay_shared_debt(taken);
        is_unsealed || (self.left == 0 && taken < counts.dead)
    }

    fn count(&self, shard: usize, grain: Grain) -> ShardCounts {
        let (guard, cut) = (reclaim::pin(), self.cut.below.on(shard));
        let current = self.compactor.series.shards.get(shard).chain.load(&guard);
        let mut counts = ShardCounts {
            dead: current.trees().map(|tree| tree.rank_by(grain, cut)).sum(),
            must_seal: false,
            accepted: current.sealed(),
        };
        for ((piece, _), chunks) in current.unsealed().zip(1..) {
            let dead = if grain == Grain::Entry {
                piece.rank(cut)
            } else {
                0
            };
            let is_deep = self.caller == Caller::Write && chunks == CHUNKS_PER_STEP;
            counts.dead += dead;
            counts.must_seal |= dead > 0 || is_deep;
            counts.accepted += piece.len() as u64;
            if is_deep {
                break;
            }
        }
        counts
    }

    /// Seals a shard's first `accepted` entries. Says whether it stopped short, at as many as it may take.
    fn seal_through(&mut self, shard: usize, accepted: u64) -> bool {
        let mut sealed = 0;
        while let Some((entries, total)) = self.compactor.seal(shard, SealScope::All) {
            sealed += entries;
            if total >= accepted || sealed >= self.left {
                return total < accepted;
            }
        }
        false
    }

    /// Takes a shard's oldest sealed entries below the cut, and returns how many.
    fn take_sealed(&mut self, shard: usize, grain: Grain) -> usize {
        let taken = self.compactor.update(shard, |seen| {
            let mut new = Revision::of(seen);
            let trees = (new.manifest).take_below(self.cut.below.on(shard), grain, self.left);
            let count = trees.iter().map(RunTree::len).sum();
            let leaving = |tree| Arc::new(Leaving::new(tree));
            let parts: Vec<_> = trees.into_iter().map(leaving).collect();
            if self.is_watched {
                new.manifest.leaving.extend(parts.iter().cloned());
            }
            new.released = count;
            (count > 0).then_some((new, (parts, count)))
        });
        let (parts, count) = taken.unwrap_or_default();
        (self.parts).extend(parts.into_iter().map(|part| (shard, part)));
        count
    }

    /// Ends the trim: reports its entries one by one if they are watched, and otherwise only counts them.
    pub(super) fn report(self) {
        match self.is_watched {
            _ if self.parts.is_empty() => {}
            true => self.report_each(),
            false => self.count_by_cause(),
        }
    }

    /// Counts and reports each entry, oldest first. The thread is not pinned meanwhile.
    fn report_each(mut self) {
        self.parts.sort_by_key(|&(shard, _)| shard);
        let inputs = self.parts.iter().map(|(shard, part)| (*shard, &part.tree));
        let reporter = &self.compactor.series.reporter;
        for entry in Walk::<V, false>::new(&inputs.collect::<Vec<_>>(), 0) {
            let removal = self.cut.causes.removal(entry.key);
            self.compactor.local.count_gone(removal.cause, 1);
            reporter.report(&(), entry.value, removal);
            self.parts[entry.input].1.note_one_reported();
        }
        for parts in self.parts.chunk_by(|a, b| a.0 == b.0) {
            self.compactor.update(parts[0].0, |seen| {
                let mut new = Revision::of(seen);
                let is_ours = |listed: &_| parts.iter().any(|(_, part)| Arc::ptr_eq(part, listed));
                new.manifest.leaving.retain(|listed| !is_ours(listed));
                Some((new, ()))
            });
        }
    }

    /// Counts the entries between the keys at which the cause may change, without visiting them.
    fn count_by_cause(self) {
        let (causes, mut start, mut counted) = (&self.cut.causes, Key::MIN, 0);
        for edge in causes.edges().into_iter().map(Some).chain([None]) {
            let rank = |(shard, part): &(usize, Arc<Leaving<V>>)| {
                edge.map_or(part.tree.len(), |edge| part.tree.rank(edge.on(*shard)))
            };
            let below: usize = self.parts.iter().map(rank).sum();
            if below > counted {
                let cause = causes.removal(start).cause;
                self.compactor.local.count_gone(cause, below - counted);
            }
            (start, counted) = (edge.unwrap_or(start), below);
        }
    }
}
