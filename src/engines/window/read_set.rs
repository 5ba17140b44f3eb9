//! Counted references to all that the shards held at one time.

use super::chain::Current;
use super::manifest::Manifest;
use super::order::ShardTree;
use super::shards::Manifests;
use super::walk::Walk;
use crate::base::summary::Summary;
use crate::base::sync::Arc;
use crate::reclaim::OnceBox;
use crate::series::Value;
use crate::series::key::Key;
use crate::series::run::Piece;
use crate::series::summaries::Summarizer;
use crate::series::tree::RunTree;

/// A fixed sequence of entries, in the order of their keys. An entry's rank is its index in that.
pub(crate) struct ReadSet<V> {
    /// With their shards, in that order.
    manifests: Vec<(usize, Arc<Manifest<V>>)>,
    /// The unsealed entries, and their shards, in that order.
    pieces: Vec<(usize, Piece<V>)>,
    /// The pieces as trees. Counting needs no order, so they are sorted only for a walk.
    sorted: OnceBox<Vec<(usize, RunTree<V>)>>,
    len: usize,
    /// How many entries the unlisted shards have ever taken.
    accepted_by_others: u64,
}

impl<V> Manifests<'_, V> {
    /// Takes every shard's sealed entries, and its unsealed ones for up to `depth` chunks.
    pub(super) fn read_set(self, depth: usize) -> ReadSet<V> {
        let Self {
            listed,
            accepted_by_others,
        } = self;
        let mut pieces = Vec::with_capacity(listed.len() + 1);
        for (shard, current) in &listed {
            let unsealed = current
                .unsealed()
                .take(depth)
                .map(|(piece, _)| (*shard, piece));
            pieces.extend(unsealed.filter(|(_, piece)| piece.len() > 0));
        }
        let sealed = listed
            .iter()
            .flat_map(|(_, current)| current.trees())
            .map(RunTree::len);
        let len = sealed
            .chain(pieces.iter().map(|(_, piece)| piece.len()))
            .sum();
        let counted = |(shard, current): (usize, Current<'_, V>)| (shard, Arc::clone(&current));
        ReadSet {
            manifests: listed.into_iter().map(counted).collect(),
            pieces,
            sorted: OnceBox::new(),
            len,
            accepted_by_others,
        }
    }
}

impl<V> ReadSet<V> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

impl<V: Value> ReadSet<V> {
    fn trees(&self) -> impl Iterator<Item = ShardTree<'_, V>> {
        let by_shard = self.manifests.iter();
        by_shard.flat_map(|(shard, manifest)| manifest.trees().map(|tree| (*shard, tree)))
    }

    /// The shards that it covers, in order.
    pub(super) fn shards(&self) -> impl ExactSizeIterator<Item = usize> {
        self.manifests.iter().map(|&(shard, _)| shard)
    }

    /// How many entries the shards have ever taken.
    pub(crate) fn accepted(&self) -> u64 {
        let unsealed = self.pieces.iter().map(|(_, piece)| piece.len() as u64);
        self.manifests
            .iter()
            .map(|(_, manifest)| manifest.sealed())
            .chain(unsealed)
            .chain([self.accepted_by_others])
            .sum()
    }

    /// How many entries are below `cut`.
    pub(crate) fn rank(&self, cut: Key) -> usize {
        if cut == Key::MIN {
            return 0;
        }
        let sealed = self.trees().map(|(shard, tree)| tree.rank(cut.on(shard)));
        let unsealed = self
            .pieces
            .iter()
            .map(|(shard, piece)| piece.rank(cut.on(*shard)));
        sealed.chain(unsealed).sum()
    }

    /// The key of the oldest entry, which may be one that a trim has taken and not yet reported.
    pub(crate) fn oldest_unreported(&self) -> Option<Key> {
        let first = |(shard, tree): (usize, RunTree<V>)| Key {
            in_shard: tree.key(0),
            shard,
        };
        self.with_unreported().into_iter().map(first).min()
    }

    pub(crate) fn key_at(&self, rank: usize) -> Option<Key> {
        self.walk::<false>(rank).next().map(|entry| entry.key)
    }

    /// The summary of the entries from one cut up to another, or to the end.
    pub(crate) fn summarize<S: Summary<V>>(&self, from: Key, to: Option<Key>) -> S {
        let mut summarizer = Summarizer::new();
        for (shard, tree) in self.inputs() {
            let end = to.map_or(tree.len(), |to| tree.rank(to.on(shard)));
            tree.summarize(tree.rank(from.on(shard))..end, &mut summarizer);
        }
        summarizer.finish()
    }

    /// Its entries, and those that trims have taken and not yet reported, as trees in the order of their shards.
    pub(super) fn with_unreported(&self) -> Vec<(usize, RunTree<V>)> {
        let copy = |(shard, tree): ShardTree<'_, V>| (shard, tree.clone());
        let mut trees: Vec<_> = self.inputs().into_iter().map(copy).collect();
        for (shard, manifest) in &self.manifests {
            trees.extend(
                manifest
                    .leaving
                    .iter()
                    .map(|part| (*shard, part.unreported())),
            );
        }
        trees.retain(|(_, tree)| !tree.is_empty());
        trees.sort_by_key(|&(shard, _)| shard);
        trees
    }

    #[cold]
    pub(crate) fn walk<const BACK: bool>(&self, rank: usize) -> Walk<'_, V, BACK> {
        Walk::new(&self.inputs(), rank)
    }

    fn inputs(&self) -> Vec<ShardTree<'_, V>> {
        let sorted = self.sorted.get_or_init(|| self.sort_pieces());
        let mut inputs = Vec::with_capacity(self.manifests.len() + sorted.len());
        inputs.extend(
            self.trees()
                .chain(sorted.iter().map(|(shard, tree)| (*shard, tree))),
        );
        inputs.sort_by_key(|&(shard, _)| shard);
        inputs
    }

    fn sort_pieces(&self) -> Vec<(usize, RunTree<V>)> {
        let mut trees: Vec<(usize, RunTree<V>)> = Vec::new();
        for (shard, run) in self
            .pieces
            .iter()
            .filter_map(|(shard, piece)| Some((*shard, piece.to_run(false)?)))
        {
            let same_shard = trees
                .iter_mut()
                .rev()
                .take_while(|(other, _)| *other == shard);
            match RunTree::best_for(same_shard.map(|(_, tree)| tree), &run) {
                Some(tree) => tree.push(run),
                None => trees.push((shard, RunTree::of(run))),
            }
        }
        trees
    }
}
