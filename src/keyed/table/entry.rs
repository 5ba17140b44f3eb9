//! An entry, and its timer.

use std::ops::Deref;

use super::Body;
use super::latest_timer::{Filing, LatestTimer};
use crate::base::prefetch::prefetch;
use crate::base::time::Deadline;
use crate::keyed::Shareable;
use crate::keyed::index::Item;
use crate::keyed::trie::KeyHash;
use crate::per_cpu::wheel;
use crate::reclaim::{Counted, Guard, Ref, RefCount, Shared};

#[repr(align(8))] // the index keeps flags in the low bits of its address
pub(crate) struct Entry<K: Shareable, B: Body> {
    hash: KeyHash,
    count: RefCount,
    pub(super) timer: LatestTimer,
    pub(crate) key: K,
    pub(crate) body: B,
}

impl<K: Shareable, B: Body> Entry<K, B> {
    /// A new entry's two references, one for the index and one for its timer.
    #[inline]
    pub(super) fn allocate(
        hash: KeyHash,
        timer: LatestTimer,
        key: K,
        body: B,
    ) -> [Shared<Self>; 2] {
        let count = RefCount::new();
        Shared::new(Self {
            hash,
            count,
            timer,
            key,
            body,
        })
    }

    pub(crate) fn references(&self) -> u32 {
        self.count.get()
    }

    /// Whether it is alive, and `filing` is that of its latest timer.
    #[inline]
    pub(super) fn wants(&self, filing: Filing) -> bool {
        self.timer.is_latest(filing) && self.body.address() != 0
    }
}

// SAFETY: `count` returns one field.
unsafe impl<K: Shareable, B: Body> Counted for Entry<K, B> {
    #[inline]
    fn count(&self) -> &RefCount {
        &self.count
    }
}

impl<K: Shareable, B: Body> Item for Entry<K, B> {
    #[inline]
    fn hash(&self) -> KeyHash {
        self.hash
    }
}

/// An entry, seen by a pinned thread that borrows its table.
pub(crate) struct EntryRef<'g, K: Shareable, B: Body> {
    entry: Ref<'g, Shared<Entry<K, B>>>,
    pub(crate) guard: &'g Guard,
}

impl<K: Shareable, B: Body> Clone for EntryRef<'_, K, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Shareable, B: Body> Copy for EntryRef<'_, K, B> {}

impl<'g, K: Shareable, B: Body> EntryRef<'g, K, B> {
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

    /// Counts one more reference.
    pub(crate) fn share(self) -> Shared<Entry<K, B>> {
        self.entry.share()
    }
}

impl<K: Shareable, B: Body> Deref for EntryRef<'_, K, B> {
    type Target = Entry<K, B>;

    #[inline]
    fn deref(&self) -> &Entry<K, B> {
        self.get()
    }
}

pub(crate) struct Timer<K: Shareable, B: Body> {
    pub(super) entry: Shared<Entry<K, B>>,
    pub(super) filing: Filing,
}

impl<K: Shareable, B: Body> Timer<K, B> {
    #[inline]
    pub(super) fn entry<'g>(&'g self, guard: &'g Guard) -> EntryRef<'g, K, B> {
        EntryRef::new(self.entry.get(), guard)
    }
}

impl<K: Shareable, B: Body> wheel::Timer for Timer<K, B> {
    #[inline]
    fn due(&self) -> Deadline {
        self.filing.due
    }

    #[inline]
    fn prefetch(&self) {
        prefetch(self.entry.get().as_raw().as_ptr());
    }
}
