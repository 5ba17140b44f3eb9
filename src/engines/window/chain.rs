//! A shard's manifest, and the links through which readers find the chunks that it has yet to seal.
//!
//! The chain owns the links from the manifest's cursor on. The swap that moves the cursor retires each
//! link that it passes. A link does not own the next, and views hold no link, so neither stalled
//! garbage nor a view keeps later chunks alive.

use std::iter;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc as StdArc;

use super::manifest::Manifest;
use crate::base::sync::{Arc, Witness};
use crate::reclaim::{Address, Atomic, Guard, Pointer, Ref, RetireList, Unlinked, Weight};
use crate::series::chunk::Chunk;
use crate::series::run::Piece;

pub(super) struct Link<V> {
    chunk: Arc<Chunk<V>>,
    /// Set once, when `chunk` has had its last entry.
    next: ManuallyDrop<Atomic<Box<Self>>>,
}

impl<V> Link<V> {
    pub(super) fn new(chunk: &Arc<Chunk<V>>) -> Box<Self> {
        let (chunk, next) = (Arc::clone(chunk), ManuallyDrop::new(Atomic::new(None)));
        Box::new(Self { chunk, next })
    }
}

/// The sole right to add links to a chain.
pub(super) struct End<V> {
    last: Address<Link<V>>,
    /// It owns `last`.
    _chain: StdArc<Chain<V>>,
}

impl<V> End<V> {
    /// It neither allocates nor frees.
    pub(super) fn append(&mut self, link: Box<Link<V>>) {
        // SAFETY: this keeps the chain alive, and its cursor cannot pass a link that has no successor.
        // This thread is not pinned, so the link may be freed as soon as `fill` has made its CAS. By
        // then only the atomic word is borrowed, and it is not touched again.
        let added = unsafe { self.last.0.as_ref() }.next.fill(link);
        self.last = Address(added.expect("only the end adds links"));
    }
}

struct Head<V> {
    manifest: Arc<Manifest<V>>,
    /// The link of the chunk at the manifest's cursor.
    link: Address<Link<V>>,
    witness: Witness,
}

pub(super) struct Chain<V> {
    /// Never null.
    head: Atomic<Box<Head<V>>>,
}

/// A shard's manifest, as a pinned thread found it.
pub(super) struct Current<'g, V> {
    chain: &'g Chain<V>,
    head: Ref<'g, Box<Head<V>>>,
    guard: &'g Guard,
}

impl<V> Head<V> {
    fn new(manifest: Manifest<V>, link: Address<Link<V>>) -> Option<Box<Self>> {
        let (manifest, witness) = (Arc::new(manifest), Witness::new());
        Some(Box::new(Self {
            manifest,
            link,
            witness,
        }))
    }
}

impl<V> Chain<V> {
    /// A chain of one link, and its end.
    pub(super) fn new(first: Box<Link<V>>) -> (StdArc<Self>, End<V>) {
        let last = Address(Pointer::into_raw(first));
        let head = Atomic::new(Head::new(Manifest::default(), last));
        let chain = StdArc::new(Self { head });
        let end = End {
            last,
            _chain: StdArc::clone(&chain),
        };
        (chain, end)
    }

    #[inline]
    pub(super) fn load<'g>(&'g self, guard: &'g Guard) -> Current<'g, V> {
        let head = self.head.load(guard).expect("a chain has a head");
        Current {
            chain: self,
            head,
            guard,
        }
    }
}

impl<V> Drop for Chain<V> {
    fn drop(&mut self) {
        // SAFETY: the chain owns the links from the cursor on, and its readers borrowed it.
        let first = |head: Box<Head<V>>| unsafe { Box::from_raw(head.link.0.as_ptr()) };
        let mut next = self.head.take().map(first);
        while let Some(mut link) = next {
            next = link.next.take();
        }
    }
}

impl<'g, V> Current<'g, V> {
    /// The links from the cursor on.
    fn links(&self) -> impl Iterator<Item = Ref<'g, Box<Link<V>>>> + use<'g, V> {
        // SAFETY: this link and those after it are retired only after this head was replaced, and so
        // outlive the guard.
        let (first, guard) = (unsafe { Ref::new(self.head.link.0) }, self.guard);
        iter::successors(Some(first), move |link: &Ref<'g, Box<Link<V>>>| {
            link.get().next.load(guard)
        })
    }

    /// The unsealed entries of each chunk, and whether the chunk has ended.
    pub(super) fn unsealed(&self) -> impl Iterator<Item = (Piece<V>, bool)> + use<'g, V> {
        let (mut links, mut start) = (self.links().peekable(), self.cursor());
        iter::from_fn(move || {
            let link = links.next()?;
            // Known before the chunk's length is read, which is then final.
            let has_ended = links.peek().is_some();
            Some((
                Piece::new(&link.chunk, std::mem::take(&mut start)),
                has_ended,
            ))
        })
    }

    /// Installs `manifest`, whose cursor is `passed` chunks further on, unless another thread has
    /// replaced this one. It retires this one, of `weight`, and the links that were passed.
    pub(super) fn replace(
        &self,
        manifest: Manifest<V>,
        passed: usize,
        weight: Weight,
        retired: &mut RetireList,
    ) -> bool
    where
        V: Send + Sync + 'static,
    {
        let link = self.links().nth(passed).expect("the chunks have ended");
        let new = Head::new(manifest, Address(link.as_raw()));
        let Ok(replaced) = self.chain.head.replace(Some(self.head), new, self.guard) else {
            return false;
        };
        retired.retire(replaced.old.expect("it replaced a head"), weight);
        for link in self.links().take(passed) {
            // SAFETY: it is a box, and this swap alone moved the cursor past it.
            let link = unsafe { Unlinked::<Box<Link<V>>>::new(link.as_raw()) };
            retired.retire(link, Weight::plain(size_of::<Link<V>>()));
        }
        true
    }
}

impl<V> Deref for Current<'_, V> {
    type Target = Arc<Manifest<V>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.head.witness.read();
        &self.head.manifest
    }
}
