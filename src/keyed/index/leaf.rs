//! One small open-addressed table, probed linearly.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::{array, slice};

use super::bucket::{Bucket, freeze};
use super::prefetch::{Prefetch, PrefetchCell};
use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::sync::{AtomicUsize, Ordering, sized};
use crate::keyed::trie::{Copier, FAN_OUT, Format, KeyHash, LeafSize, NewLeaf, RawLeaf, Successor};
use crate::reclaim::{Counted, Memory, Ref, RetireList, Shared, Spares};

/// A leaf that is rebuilt with more items than this becomes a branch. It bounds what one insert copies, and
/// leaves each of the new branch's leaves a dozen items to pay for its link and its spare buckets.
const SPLIT_ABOVE_ITEMS: usize = sized(192, 1);
/// The words for each bucket. A prefetch decides nothing, so loom has no need to explore it.
const STRIDE: usize = sized(2, 1);
/// Only a probe this long makes an insert count the leaf's empty buckets, which reads the whole leaf. It is
/// rare until the leaf is nearly due for a rebuild.
const LONG_PROBE: usize = 40;
const WORDS_PER_CACHE_LINE: usize = CACHE_LINE / size_of::<usize>();

/// What an index holds counted references to.
pub(crate) trait Item: Counted + 'static {
    /// The hash that it was inserted under.
    fn hash(&self) -> KeyHash;
}

/// The buckets that a new leaf gets for `items`. The ratio sets both the index's memory, about 1.6 buckets
/// an item, and how many inserts share the cost of a rebuild.
fn buckets_for(items: usize) -> usize {
    (items * 8 / 5 + 2).max(sized(8, 2))
}

/// Where the probe for `tag` starts, among `len` buckets.
#[inline]
fn home(tag: u16, len: usize) -> usize {
    (usize::from(tag) * len) >> u16::BITS
}

/// A leaf's size is its number of words, which are buckets, each followed by its [`Prefetch`].
pub(super) struct Pointers<T>(PhantomData<fn() -> T>);

// SAFETY: `Leaf::build` allocates a slice of that many words.
unsafe impl<T: Item> Format for Pointers<T> {
    const MERGE_UP_TO: usize = sized(SPLIT_ABOVE_ITEMS, 4) * STRIDE;

    fn layout(leaf: RawLeaf<'_, Self>) -> Layout {
        Layout::for_value(Leaf(leaf).words())
    }
}

impl<T: Item> Copier<Pointers<T>> for RetireList {
    fn retired(&mut self) -> &mut Self {
        self
    }

    fn copy(
        &mut self,
        leaves: &[RawLeaf<'_, Pointers<T>>],
        depth: Option<u32>,
    ) -> Successor<Pointers<T>> {
        let leaves = leaves.iter().map(|&leaf| Leaf(leaf));
        let count = leaves.clone().map(Leaf::freeze).sum();
        let Some(bits) = depth.filter(|_| count > SPLIT_ABOVE_ITEMS) else {
            return Successor::Leaf(Leaf::build(
                count,
                leaves.flat_map(Leaf::filled),
                &mut self.spares,
            ));
        };
        let mut parts: [Vec<(Bucket, Prefetch)>; FAN_OUT] =
            array::from_fn(|_| Vec::with_capacity(2 * SPLIT_ABOVE_ITEMS / FAN_OUT));
        for leaf in leaves {
            leaf.filled()
                .for_each(|(bucket, _)| prefetch(bucket.item::<T>().as_ptr()));
            for (bucket, hint) in leaf.filled() {
                parts[leaf.item(bucket).hash().digit(bits)].push((bucket, hint));
            }
        }
        Successor::Branch(
            parts.map(|part| Leaf::build(part.len(), part.into_iter(), &mut self.spares)),
        )
    }
}

pub(super) struct Leaf<'g, T>(pub(super) RawLeaf<'g, Pointers<T>>);

impl<T> Clone for Leaf<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Leaf<'_, T> {}

/// The bucket at which a probe that found nothing ended, and the one at which it began.
#[derive(Clone, Copy)]
pub(super) struct EmptyBucket {
    position: usize,
    home: usize,
}

impl<'g, T: Item> Leaf<'g, T> {
    #[inline]
    fn words(self) -> &'g [AtomicUsize] {
        // SAFETY: `build` made it, and it lasts for `'g`.
        unsafe { slice::from_raw_parts(self.0.start().cast().as_ptr(), self.0.size()) }
    }

    /// A new leaf that holds `items`, of which there are `count`.
    pub(super) fn build(
        count: usize,
        items: impl Iterator<Item = (Bucket, Prefetch)>,
        spares: &mut Spares,
    ) -> NewLeaf<Pointers<T>> {
        let size = LeafSize::about(buckets_for(count) * STRIDE);
        let words = spares.take_slice(size.get(), || AtomicUsize::new(0));
        let (buckets, _) = words.as_chunks::<STRIDE>();
        for (item, hint) in items {
            let (earlier, later) = buckets.split_at(home(item.tag(), buckets.len()));
            let is_empty =
                |it: &&[AtomicUsize; STRIDE]| it[0].load(Ordering::Relaxed) == Bucket::EMPTY.0;
            let bucket = later.iter().chain(earlier).find(is_empty);
            let bucket = bucket.expect("it has more buckets than items");
            bucket[0].store(item.thawed().0, Ordering::Relaxed);
            PrefetchCell(bucket.get(1)).refresh(|| hint);
        }
        let layout = Layout::for_value(&*words);
        let start = NonNull::from(Box::leak(words)).cast();
        // SAFETY: the box has given up its memory, which is such a leaf.
        unsafe { NewLeaf::new(Memory::from_raw(start, layout), size) }
    }

    /// The item of a filled bucket that was loaded from this leaf.
    #[inline]
    pub(super) fn item(self, bucket: Bucket) -> Ref<'g, Shared<T>> {
        // SAFETY: the leaf was in the trie under a guard that lasts for `'g`, and the index's count
        // of an item is retired only after the item has left the trie.
        unsafe { Ref::new(bucket.item()) }
    }

    #[inline]
    fn buckets(self) -> &'g [[AtomicUsize; STRIDE]] {
        self.words().as_chunks().0
    }

    #[inline]
    fn len(self) -> usize {
        self.buckets().len()
    }

    #[inline]
    pub(super) fn prefetch_cell(self, position: usize) -> PrefetchCell<'g> {
        PrefetchCell(self.buckets()[position].get(1))
    }

    #[inline]
    fn after(self, position: usize) -> usize {
        let next = position + 1;
        if next < self.len() { next } else { 0 }
    }

    /// Starts to load the first two cache lines of a probe.
    #[inline]
    pub(super) fn prefetch(self, tag: u16) {
        let first = (self.words().as_ptr()).wrapping_add(home(tag, self.len()) * STRIDE);
        prefetch(first);
        prefetch(first.wrapping_add(WORDS_PER_CACHE_LINE));
    }

    #[inline]
    fn load(self, position: usize) -> Bucket {
        // Acquire pairs with `fill`, for the item, and with `set_tombstone`, for the time of its removal.
        Bucket(self.buckets()[position][0].load(Ordering::Acquire))
    }

    /// Finds the filled bucket with `tag` that `matches`, and its position. The error is `None` if the leaf is
    /// full or frozen.
    #[inline(always)]
    pub(super) fn probe(
        self,
        tag: u16,
        mut matches: impl FnMut(usize, Bucket) -> bool,
    ) -> Result<(usize, Bucket), Option<EmptyBucket>> {
        let home = home(tag, self.len());
        let mut position = home;
        loop {
            let bucket = self.load(position);
            if bucket.tag() == tag && bucket.is_filled() && matches(position, bucket) {
                return Ok((position, bucket));
            }
            if bucket.is_empty() {
                return Err((!bucket.is_frozen()).then_some(EmptyBucket { position, home }));
            }
            position = self.after(position);
            if position == home {
                return Err(None);
            }
        }
    }

    /// A bucket's word, for a count. Its item must not be read.
    #[inline]
    fn peek(self, position: usize) -> Bucket {
        Bucket(self.buckets()[position][0].load(Ordering::Relaxed))
    }

    fn count(self, wanted: impl Fn(Bucket) -> bool) -> usize {
        let is_wanted = |&position: &usize| wanted(self.peek(position));
        (0..self.len()).filter(is_wanted).count()
    }

    /// Whether an insert should go where its probe ended. In a leaf just built, it always should.
    #[inline]
    pub(super) fn has_room_at(self, end: EmptyBucket) -> bool {
        let distance = (end.position + self.len() - end.home) % self.len();
        distance < LONG_PROBE || self.count(Bucket::is_empty) * 5 > self.len()
    }

    #[inline]
    fn replace(self, position: usize, old: Bucket, new: Bucket) -> bool {
        // Release pairs with `load`.
        self.buckets()[position][0]
            .compare_exchange(old.0, new.0, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }

    #[inline]
    pub(super) fn fill(self, end: EmptyBucket, bucket: Bucket, hint: Prefetch) -> bool {
        let is_filled = self.replace(end.position, Bucket::EMPTY, bucket);
        if is_filled {
            self.prefetch_cell(end.position).refresh(|| hint);
        }
        is_filled
    }

    /// Whoever then finds the key absent reads a later time than the caller did.
    #[inline]
    pub(super) fn set_tombstone(self, position: usize, bucket: Bucket) -> bool {
        self.replace(position, bucket, Bucket::TOMBSTONE)
    }

    /// Whether the leaf should shrink, as under a quarter of it is filled. It reads on from `position` only
    /// while what it has read is that sparse. So a dense leaf costs a few loads, and the emptier a sparse one
    /// is, the likelier it is found so.
    #[inline]
    pub(super) fn is_sparse_from(self, mut position: usize) -> bool {
        let mut filled = 0;
        self.len() > buckets_for(0)
            && (2..=self.len()).all(|read| {
                position = self.after(position);
                filled += usize::from(self.peek(position).is_filled());
                filled * 4 < read
            })
    }

    pub(super) fn filled(self) -> impl Iterator<Item = (Bucket, Prefetch)> {
        let hint = move |position| self.prefetch_cell(position).get();
        (0..self.len())
            .map(move |position| (self.load(position), hint(position)))
            .filter(|(bucket, _)| bucket.is_filled())
    }

    /// Stops the leaf from changing, and returns how many items it is left with.
    pub(super) fn freeze(self) -> usize {
        self.words()
            .chunks(WORDS_PER_CACHE_LINE)
            .for_each(|line| prefetch(line.as_ptr()));
        self.buckets().iter().for_each(|words| freeze(&words[0]));
        self.count(Bucket::is_filled)
    }
}
