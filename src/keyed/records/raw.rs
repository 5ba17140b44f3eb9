//! The part of a record table that does not know its keys and values, and so is compiled once.

use std::any::Any;
use std::sync::Arc;

use super::leaf::{Frozen, Leaf, Leaves, Lost, Occupied};
use super::observed::Observed;
use super::shape::{Offsets, Shaped};
use crate::base::report::{Cause, Context};
use crate::base::sync::sized;
use crate::keyed;
use crate::keyed::trie::{KeyHash, RawLeaf, Trie};
use crate::per_cpu::{self, Locals};
use crate::reclaim::{Guard, RetireList};

/// A leaf that this many bits of hash lead to is in a large table, of over 7,000 keys. In a smaller one, every
/// leaf is in cache.
pub(super) const LARGE_FROM_BITS: u32 = sized(8, 0) as u32;

/// Its methods, and those of its calls and editors, are given only its own leaves and records.
pub(crate) struct RawTable {
    pub(super) trie: Trie<Leaves, 1>,
    pub(super) offsets: Offsets,
    pub(super) locals: Locals<Self>,
    /// Whether its values have no destructor, no weight and no place in an order.
    pub(super) has_plain_values: bool,
    pub(super) contents: Arc<dyn AnyContents>,
    pub(super) context: Context,
}

pub(super) type Local<'t> = per_cpu::Local<'t, RawTable>;
pub(super) type Call<'t> = keyed::Call<'t, RawTable>;
pub(super) type Editor<'g, 't> = keyed::Editor<'g, 't, RawTable>;

/// What a raw table leaves to code that knows its keys and values. No method may unwind.
pub(super) trait AnyContents: Send + Sync {
    /// Whether anyone looks at single entries that expire.
    fn is_expiry_watched(&self) -> bool;

    /// Leaves a tombstone in place of a record, if its bucket is still as seen, and hands on its key and value.
    fn remove(
        &self,
        editor: &mut Editor<'_, '_>,
        seen: &Observed<'_>,
        cause: Cause,
    ) -> Result<(), Lost>;

    /// Retires the keys and the values of `records`, with no notice.
    ///
    /// # Safety
    ///
    /// The caller alone has just taken them out of the table, and put nothing in their place. It is still pinned.
    unsafe fn retire(&self, records: &[Frozen], retired: &mut RetireList);

    /// As [`Owner::deliver`](per_cpu::Owner::deliver).
    fn deliver(&self, table: &RawTable, parcel: Box<dyn AnyParcel>, local: &mut Local<'_>);

    /// As [`Owner::drop_queued`](per_cpu::Owner::drop_queued).
    fn drop_queued(&self, context: &Context, limit: usize) -> bool;
}

/// A departure that waits in an outbox.
pub(crate) trait AnyParcel: Any + Send {
    /// Retires what it holds, with no notice.
    fn retire(&mut self, retired: &mut RetireList);
}

/// What a rebuild does with records that have expired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ExpiredRecords {
    Kept,
    /// Only where [`RawTable::is_lazy`] allows it.
    Dropped,
}

impl RawTable {
    /// A leaf that the table's trie has given, which `depth` bits of hash lead to.
    #[inline(always)]
    pub(super) fn leaf<'g>(&self, raw: RawLeaf<'g, Leaves>, depth: u32) -> Leaf<'g> {
        // SAFETY: a raw table is given only its own leaves.
        unsafe { Leaf::new(raw, self.offsets, depth) }
    }

    /// Walks to the leaf for `hash`, and starts to load the buckets that a look-up reads first.
    #[inline(always)]
    pub(super) fn seek<'g>(&'g self, hash: KeyHash, guard: &'g Guard) -> Leaf<'g> {
        let descent = self.trie.descend(hash, guard);
        let leaf = self.leaf(descent.leaf, descent.bits);
        leaf.prefetch_buckets(hash);
        leaf
    }

    #[inline(always)]
    pub(super) fn observe<'g, S: Shaped>(&self, entry: Occupied<'g, S>) -> Observed<'g, S> {
        Observed::new(entry, &self.context)
    }

    /// Whether writes may let the leaf's expired records pile up until a rebuild drops them together.
    /// That is so only where no listener, value's destructor or weight would show the delay.
    pub(super) fn is_lazy(&self, leaf: Leaf<'_>) -> bool {
        self.has_plain_values
            && leaf.depth() >= LARGE_FROM_BITS
            && self.context.is_inline()
            && !self.contents.is_expiry_watched()
    }
}
