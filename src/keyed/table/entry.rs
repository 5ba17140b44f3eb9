//! An entry, and its timer.

use std::ops::Deref;

use super::latest_timer::{Filing, LatestTimer};
use crate::base::prefetch::prefetch;
use crate::base::time::Deadline;
use crate::keyed::Shareable;
use crate::keyed::index::{Item, Prefetch};
use crate::keyed::trie::KeyHash;
use crate::per_cpu::wheel;
use crate::reclaim::{self, Atomic, Counted, Guard, Ref, RefCount, Shared, Thin};

/// The header of a key's block.
pub(crate) trait Header: reclaim::Header + Shareable {
    /// The indices of the two cells that the next call will probably read first.
    fn ends(&self) -> [usize; 2];
}

/// A counted reference to a block with the header `B`.
pub(crate) type SharedBlock<B> = Shared<Thin<B>>;

#[repr(align(8))] // the index keeps flags in the low bits of its address
pub(crate) struct Entry<K: Shareable, B: Header> {
    hash: KeyHash,
    count: RefCount,
    pub(super) timer: LatestTimer,
    pub(crate) key: K,
    /// Null once the entry has ended.
    pub(super) block: Atomic<SharedBlock<B>>,
}

impl<K: Shareable, B: Header> Entry<K, B> {
    /// A new entry's two references, one for the index and one for its timer.
    #[inline]
    pub(super) fn allocate(
        hash: KeyHash,
        timer: LatestTimer,
        key: K,
        block: SharedBlock<B>,
    ) -> [Shared<Self>; 2] {
        let count = RefCount::new();
        Shared::new(Self {
            hash,
            count,
            timer,
            key,
            block: Atomic::new(Some(block)),
        })
    }

    pub(crate) fn references(&self) -> u32 {
        self.count.get()
    }

    /// The address of its block, or zero once it has ended. This does not read the block.
    #[inline]
    pub(crate) fn block_address(&self) -> usize {
        self.block.address()
    }

    /// Starts to load its key and the pointer to its block, which may be on two cache lines.
    #[inline]
    pub(crate) fn prefetch(&self) {
        prefetch(&raw const self.key);
        prefetch(&raw const self.block);
    }

    /// Whether it is alive, and `filing` is that of its latest timer.
    #[inline]
    pub(super) fn wants(&self, filing: Filing) -> bool {
        self.timer.is_latest(filing) && self.block_address() != 0
    }
}

// SAFETY: `count` returns one field.
unsafe impl<K: Shareable, B: Header> Counted for Entry<K, B> {
    #[inline]
    fn count(&self) -> &RefCount {
        &self.count
    }
}

impl<K: Shareable, B: Header> Item for Entry<K, B> {
    #[inline]
    fn hash(&self) -> KeyHash {
        self.hash
    }
}

/// An entry, seen by a pinned thread that borrows its table.
pub(crate) struct EntryRef<'g, K: Shareable, B: Header> {
    entry: Ref<'g, Shared<Entry<K, B>>>,
    pub(crate) guard: &'g Guard,
}

impl<K: Shareable, B: Header> Clone for EntryRef<'_, K, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Shareable, B: Header> Copy for EntryRef<'_, K, B> {}

impl<'g, K: Shareable, B: Header> EntryRef<'g, K, B> {
    #[inline]
    pub(crate) fn new(entry: Ref<'g, Shared<Entry<K, B>>>, guard: &'g Guard) -> Self {
        Self { entry, guard }
    }

    #[inline]
    pub(crate) fn get(self) -> &'g Entry<K, B> {
        self.entry.get()
    }

    #[inline]
    pub(crate) fn counted(self) -> Ref<'g, Shared<Entry<K, B>>> {
        self.entry
    }

    /// `None` once the entry has ended.
    #[inline]
    pub(crate) fn block(self) -> Option<Ref<'g, SharedBlock<B>>> {
        self.get().block.load(self.guard)
    }

    /// What the next call on this entry should load first.
    #[inline(always)]
    pub(crate) fn next_prefetch(self) -> Prefetch {
        self.block().map_or(Prefetch::default(), |block| {
            let offset = |end: usize| Thin::<B>::cell_offset(end.saturating_sub(1));
            Prefetch::new(block.as_raw().addr().get(), block.ends().map(offset))
        })
    }
}

impl<K: Shareable, B: Header> Deref for EntryRef<'_, K, B> {
    type Target = Entry<K, B>;

    #[inline]
    fn deref(&self) -> &Entry<K, B> {
        self.get()
    }
}

pub(crate) struct Timer<K: Shareable, B: Header> {
    pub(super) entry: Shared<Entry<K, B>>,
    pub(super) filing: Filing,
}

impl<K: Shareable, B: Header> Timer<K, B> {
    #[inline]
    pub(super) fn entry<'g>(&'g self, guard: &'g Guard) -> EntryRef<'g, K, B> {
        EntryRef::new(self.entry.get(), guard)
    }
}

impl<K: Shareable, B: Header> wheel::Timer for Timer<K, B> {
    #[inline]
    fn due(&self) -> Deadline {
        self.filing.due
    }

    #[inline]
    fn prefetch(&self) {
        prefetch(self.entry.get().as_raw().as_ptr());
    }
}
