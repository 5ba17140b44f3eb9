//! Counted references to all that the shards held at one time.

use std::ops::Range;

use crossbeam_epoch::Guard;

use super::entries::Entries;
use super::key::Key;
use super::lane::{Grain, Lane};
use super::manifest::Manifest;
use super::order::{self, Strand};
use super::run::Piece;
use super::walk::Walk;
use super::{Shards, Value};
use crate::base::sync::Arc;
use crate::cores::support::OnceBox;

/// A fixed sequence of entries, in the order of their keys. An entry's rank is its index in that.
pub(crate) struct Snapshot<V> {
    /// By shard.
    manifests: Vec<Arc<Manifest<V>>>,
    /// The unsealed entries, and their shards, in that order.
    pieces: Vec<(usize, Piece<V>)>,
    /// The pieces as lanes. Counting needs no order, so they are sorted only for a walk.
    sorted: OnceBox<Vec<(usize, Lane<V>)>>,
    len: usize,
}

/// One shard's part of a snapshot, against a cut.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    /// Its entries below the cut.
    pub(crate) below: usize,
    /// How many of those are not sealed.
    pub(crate) unsealed_below: usize,
    /// How many chunks hold its unsealed entries.
    pub(crate) unsealed_chunks: usize,
    /// How many entries it has ever taken.
    pub(crate) accepted: u64,
}

impl<V: Value, P: Default + 'static> Shards<V, P> {
    /// Takes every shard's sealed entries, and its unsealed ones for up to `depth` chunks.
    pub(crate) fn snapshot(&self, depth: usize, guard: &Guard) -> Snapshot<V> {
        let mut manifests = Vec::with_capacity(self.len());
        // The length is read afresh, since a trim seen here may be based on a shard that is new.
        while manifests.len() < self.len() {
            manifests.push(Arc::clone(self.shard(manifests.len()).manifest.load(guard)));
        }
        let mut pieces = Vec::with_capacity(manifests.len() + 1);
        for (shard, manifest) in manifests.iter().enumerate() {
            let mut next = (depth > 0).then(|| manifest.unsealed());
            for _ in 0..depth {
                let Some(piece) = next else { break };
                // SAFETY: the manifest was loaded under `guard`.
                next = unsafe { piece.following() };
                if piece.len() > 0 {
                    pieces.push((shard, piece));
                }
            }
        }
        Snapshot::new(manifests, pieces)
    }
}

impl<V> Snapshot<V> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl<V: Value> Snapshot<V> {
    fn new(manifests: Vec<Arc<Manifest<V>>>, pieces: Vec<(usize, Piece<V>)>) -> Self {
        let sealed = manifests
            .iter()
            .flat_map(|manifest| manifest.lanes())
            .map(Lane::len);
        let len = sealed
            .chain(pieces.iter().map(|(_, piece)| piece.len()))
            .sum();
        Self {
            manifests,
            pieces,
            sorted: OnceBox::new(),
            len,
        }
    }

    fn lanes(&self) -> impl Iterator<Item = Strand<'_, V>> {
        let by_shard = self.manifests.iter().enumerate();
        by_shard.flat_map(|(shard, manifest)| manifest.lanes().map(move |lane| (shard, lane)))
    }

    /// The entries that trims have taken and not yet reported, with the index of the first in each.
    fn leaving(&self) -> impl Iterator<Item = (Strand<'_, V>, usize)> {
        let by_shard = self.manifests.iter().enumerate();
        let all = by_shard.flat_map(|(shard, manifest)| {
            manifest
                .leaving
                .iter()
                .map(move |leaving| ((shard, &leaving.lane), leaving.reported()))
        });
        all.filter(|&((_, lane), reported)| reported < lane.len())
    }

    /// How many chunks hold its unsealed entries.
    pub(crate) fn unsealed_chunks(&self) -> usize {
        self.pieces.len()
    }

    /// How many entries the shards have ever taken.
    pub(crate) fn accepted(&self) -> u64 {
        let unsealed = self.pieces.iter().map(|(_, piece)| piece.len() as u64);
        self.manifests
            .iter()
            .map(|manifest| manifest.sealed())
            .chain(unsealed)
            .sum()
    }

    /// How many entries are below `cut`.
    pub(crate) fn rank(&self, cut: Key) -> usize {
        if cut == Key::MIN {
            return 0;
        }
        let sealed = self.lanes().map(|(shard, lane)| lane.rank(cut.on(shard)));
        let unsealed = self
            .pieces
            .iter()
            .map(|(shard, piece)| piece.rank(cut.on(*shard)));
        sealed.chain(unsealed).sum()
    }

    /// By shard, how many entries are in sealed runs that are wholly below `cut`.
    pub(crate) fn runs_below(&self, cut: Key) -> Vec<usize> {
        let below = |(shard, manifest): (usize, &Arc<Manifest<V>>)| {
            manifest
                .lanes()
                .map(|lane| lane.rank_by(Grain::Run, cut.on(shard)))
                .sum()
        };
        self.manifests.iter().enumerate().map(below).collect()
    }

    /// A cut with at most `most` sealed entries below it. It reads no entry.
    pub(crate) fn cut_within(&self, most: usize) -> Key {
        order::cut_within(&self.lanes().collect::<Vec<_>>(), most)
    }

    /// By shard.
    pub(crate) fn shares(&self, cut: Key) -> Vec<Share> {
        let sealed = |(shard, manifest): (usize, &Arc<Manifest<V>>)| Share {
            below: manifest.lanes().map(|lane| lane.rank(cut.on(shard))).sum(),
            unsealed_below: 0,
            unsealed_chunks: 0,
            accepted: manifest.sealed(),
        };
        let mut shares: Vec<_> = self.manifests.iter().enumerate().map(sealed).collect();
        for (shard, piece) in &self.pieces {
            let (share, below) = (&mut shares[*shard], piece.rank(cut.on(*shard)));
            share.below += below;
            share.unsealed_below += below;
            share.unsealed_chunks += 1;
            share.accepted += piece.len() as u64;
        }
        shares
    }

    /// The key of rank zero, found without sorting.
    pub(crate) fn oldest(&self) -> Option<Key> {
        let sealed = self.lanes().map(|(shard, lane)| Key {
            place: lane.place(0),
            shard,
        });
        let unsealed = self.pieces.iter().filter_map(|&(shard, ref piece)| {
            Some(Key {
                place: piece.oldest()?,
                shard,
            })
        });
        sealed.chain(unsealed).min()
    }

    /// Like [`oldest`](Self::oldest), but it includes entries that a trim has yet to report.
    pub(crate) fn oldest_unreported(&self) -> Option<Key> {
        let leaving = self.leaving().map(|((shard, lane), first)| Key {
            place: lane.place(first),
            shard,
        });
        leaving.chain(self.oldest()).min()
    }

    pub(crate) fn key_at(&self, rank: usize) -> Option<Key> {
        self.walk::<false>(rank).next().map(|found| found.key)
    }

    pub(crate) fn entries(&self, ranks: Range<usize>) -> Entries<'_, V> {
        Entries::new(self, ranks)
    }

    /// Adds the entries that trims have taken and not yet reported.
    #[cfg(feature = "serde")]
    pub(crate) fn with_unreported(mut self) -> Self {
        let mut lanes = self.sort_pieces();
        for ((shard, lane), reported) in self.leaving() {
            let mut lane = lane.clone();
            lane.drop_front(reported);
            lanes.push((shard, lane));
        }
        self.sorted = OnceBox::new();
        self.sorted.set(lanes);
        self.len = self.strands().iter().map(|(_, lane)| lane.len()).sum();
        self
    }

    /// The entries from `cut` on, with their keys.
    #[cfg(feature = "serde")]
    pub(crate) fn keyed_from(&self, cut: Key) -> impl Iterator<Item = (Key, &V)> {
        let strands = self.strands();
        let rank = strands
            .iter()
            .map(|&(shard, lane)| lane.rank(cut.on(shard)))
            .sum();
        Walk::<V, false>::new(&strands, rank).map(|found| (found.key, found.value))
    }

    #[cold]
    pub(super) fn walk<const BACK: bool>(&self, rank: usize) -> Walk<'_, V, BACK> {
        Walk::new(&self.strands(), rank)
    }

    fn strands(&self) -> Vec<Strand<'_, V>> {
        let sorted = self.sorted.get_or_init(|| self.sort_pieces());
        let mut strands = Vec::with_capacity(self.manifests.len() + sorted.len());
        strands.extend(
            self.lanes()
                .chain(sorted.iter().map(|(shard, lane)| (*shard, lane))),
        );
        strands.sort_by_key(|&(shard, _)| shard);
        strands
    }

    fn sort_pieces(&self) -> Vec<(usize, Lane<V>)> {
        let mut lanes: Vec<(usize, Lane<V>)> = Vec::new();
        for (shard, run) in self
            .pieces
            .iter()
            .filter_map(|(shard, piece)| Some((*shard, piece.to_run()?)))
        {
            let same_shard = lanes
                .iter_mut()
                .rev()
                .take_while(|(other, _)| *other == shard);
            match Lane::best_for(same_shard.map(|(_, lane)| lane), &run) {
                Some(lane) => lane.push(run),
                None => lanes.push((shard, Lane::of(run))),
            }
        }
        lanes
    }
}
