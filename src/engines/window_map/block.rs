//! An append-only sequence of timestamped values, in one allocation.
//!
//! ```text
//!  positions:  0 .. sealed          sealed ..                  (none)
//!              the tree, if large | sorted links | unsorted links, if large | empty links
//! ```
//!
//! Record `i` holds a *cell*, which has room for one value, and `link[i]`, which names the cell of
//! the `i`th value appended. An append reserves a cell, fills it, and **commits** with one CAS
//! on the first empty link. An append that stalls or loses leaves only an unused cell, so the sequence
//! has no holes and is indexed in constant time. Without contention, link `i` names cell `i`.
//!
//! A *large* block also has a tree of earlier values, and takes a few late ones. The first late link,
//! and each after it, is marked as unsorted.
//!
//! `head` counts the sorted values that have been reported as gone, and a large block has a bit for
//! each unsorted one. Whoever moves the head or sets a bit reports those values.
//!
//! To replace a block, a thread **freezes** the first empty link, then `head`, then the bits. All are
//! final after that.
//!
//! A `RollupMap` uses the appends and the freezing of a small block, with its values in any order.

use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::slice;
use std::sync::{Arc, Weak};

use super::bounds::Trim;
use super::stamps::Stamps;
use super::unsorted::Unsorted;
use crate::base::report::panics;
use crate::base::sync::{AtomicU32, AtomicU64, Ordering, UnsafeCell, sized};
use crate::base::time::{HighWater, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::table::{self, FREED_AT_ONCE};
use crate::reclaim::{self, DropQueue, NewThin, OnceBox, Ref, Spares, Weight};
use crate::series::tree::{DeadRuns, RunTree};

const EMPTY: u32 = u32::MAX;
const FROZEN_LINK: u32 = u32::MAX - 1;
/// Set in a link whose value is unsorted. A link below this is committed and sorted.
const UNSORTED: u32 = 1 << 30;

/// Set in [`Large::reported`] once that is final.
const FROZEN_BITS: u64 = 1 << 63;

/// Set in `head` once that is final.
const FROZEN: u32 = 1 << 31;
/// Set in `head`: a call has lost a rebuild to appends, and wants a successor that takes late values.
const CONTENDED: u32 = 1 << 30;
const POSITION: u32 = CONTENDED - 1;

/// The last cells and unsorted links of a large block are only for writes that have lost a rebuild.
/// A full block is most of what a slow rebuilder sees of a busy key, so it could otherwise lose for ever.
const SPARE: usize = sized(7, 1);

/// A key with more values gets a large block, which bounds what one rebuild copies. It gets a small one again
/// at half as many, so that a key near the line does not change back and forth. A large block has cells for
/// that half, whose appends share the cost of copying a path of its tree.
pub(crate) const MAX_SMALL: usize = sized(256, 3);

/// The header of a block. `X` is what else the key has, which never changes.
pub(crate) struct Log<V, X = ()> {
    /// The values in the tree. Unless it is zero, a [`Large`] follows the records.
    sealed: u32,
    /// How many cells appends have reserved.
    reserved: AtomicU32,
    /// At least this many sorted links are committed.
    len_hint: AtomicU32,
    head: AtomicU32,
    last_write: HighWater,
    /// This plus the committed links counts the key's inserts and trims, wrapping.
    first_version: u64,
    pub(crate) extra: X,
    _owns: PhantomData<V>,
}

/// A counted reference to a block.
pub(crate) type SharedBlock<V, X = ()> = table::SharedBlock<Log<V, X>>;

pub(crate) struct Record<V> {
    link: AtomicU32,
    cell: UnsafeCell<MaybeUninit<(Timestamp, V)>>,
}

/// What waits in the drop queue of a table of logs.
pub(crate) enum Garbage<V> {
    /// From a view that was its last holder.
    Block(SharedBlock<V>),
    /// The rest of a tree that was too large to free at one go.
    Runs(DeadRuns<V>),
}

/// What a large block has besides its records.
pub(crate) struct Large<V> {
    /// The values before those of the block's records. It shares most of its runs with its successor's.
    pub(super) tree: RunTree<V>,
    /// The bits of the unsorted values that have been reported.
    reported: AtomicU64,
    /// A trim that the block's successor must have made, or `None` once it is too late to ask.
    trim: OnceBox<Option<Trim>>,
    queue: Weak<DropQueue<Garbage<V>>>,
}

impl<V> Large<V> {
    /// Leaves `trim` for whoever replaces the block. `false` if another is there, or trims are refused.
    pub(super) fn announce(&self, trim: Trim) -> bool {
        self.trim.set(Some(trim))
    }

    pub(super) fn announced(&self) -> Option<Trim> {
        *self.trim.get()?
    }

    /// Stops any trim from being announced. `false` if one has been already.
    pub(super) fn refuse_trims(&self) -> bool {
        self.trim.get_or_init(|| None).is_none()
    }

    /// Frees the runs that no other tree has. Upkeep, which has `spares`, frees a few and queues the rest.
    /// A view may be the key's last use, so it frees them all.
    fn free(self, spares: Option<&mut Spares>, drop_value: impl FnMut(V)) {
        let (runs, spares) = match spares {
            Some(spares) => (FREED_AT_ONCE, spares),
            None => (usize::MAX, &mut Spares::default()),
        };
        if let Some(rest) = self.tree.into_dead().free_runs(runs, spares, drop_value)
            && let Some(queue) = self.queue.upgrade()
        {
            queue.push(Garbage::Runs(rest));
        }
    }
}

/// Moves out the value that `link` names, if it is committed, and leaves the link frozen.
#[inline]
fn take_value<V>(records: &mut [Record<V>], link: usize) -> Option<V> {
    let named = records[link].link.load(Ordering::Relaxed);
    records[link].link.store(FROZEN_LINK, Ordering::Relaxed);
    let cell = (named < FROZEN_LINK).then(|| &records[(named & !UNSORTED) as usize].cell)?;
    // SAFETY: a link names only a cell that is filled, no other link names that cell, and this one no
    // longer does. The records are not shared.
    let (_, value) = cell.with_mut(|cell| unsafe { (*cell).assume_init_read() });
    Some(value)
}

/// A block, borrowed.
pub(crate) struct LogBlock<'a, V, X = ()>(pub(crate) Ref<'a, SharedBlock<V, X>>);

impl<V, X> Clone for LogBlock<'_, V, X> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V, X> Copy for LogBlock<'_, V, X> {}

/// A block as one call found it.
#[derive(Clone)]
pub(crate) struct Extent {
    /// The positions of the sorted values that have not been reported.
    pub(super) sorted: Range<usize>,
    /// The unsorted ones that have not.
    pub(super) unsorted: Unsorted,
    /// The committed links, and whether any is unsorted.
    pub(crate) links: usize,
    pub(super) has_unsorted: bool,
    /// Whether an append could follow.
    pub(crate) is_open: bool,
    pub(super) is_contended: bool,
}

/// Whether a write has already built a successor, and lost the race to install it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    First,
    Again,
}

/// Why an append failed, with its value.
pub(crate) enum Unappended<V> {
    /// Another append or a freeze came first.
    Lost(V),
    NoRoom(V),
}

impl<'a, V, X> LogBlock<'a, V, X> {
    #[inline]
    fn header(self) -> &'a Log<V, X> {
        self.0.get()
    }

    #[inline]
    fn records(self) -> &'a [Record<V>] {
        self.0.cells()
    }

    #[inline]
    pub(super) fn large(self) -> Option<&'a Large<V>> {
        self.0.parts().first()
    }

    /// How many values are in its tree.
    #[inline]
    pub(super) fn sealed(self) -> usize {
        self.header().sealed as usize
    }

    /// The garbage that a replaced block is: the `links` values in its records, and the `released` values of
    /// its tree that its successor does not share.
    pub(super) fn weight(self, links: usize, released: usize) -> Weight {
        let bytes = self.capacity() * size_of::<Record<V>>();
        Weight::holding::<V>(
            links + released,
            bytes + released * size_of::<(Timestamp, V)>(),
        )
    }

    #[inline]
    pub(super) fn capacity(self) -> usize {
        self.records().len()
    }

    #[inline]
    pub(crate) fn last_write(self) -> Timestamp {
        self.header().last_write.get()
    }

    /// How many inserts and trims the key had had when the block was `found`.
    #[inline]
    pub(crate) fn version(self, found: &Extent) -> u64 {
        self.header().first_version.wrapping_add(found.links as u64)
    }

    #[inline]
    fn link(self, link: usize) -> u32 {
        // Acquire pairs with the commit in `append`.
        self.records()
            .get(link)
            .map_or(FROZEN_LINK, |record| record.link.load(Ordering::Acquire))
    }

    #[inline(always)]
    pub(crate) fn find(self) -> Extent {
        let header = self.header();
        // Acquire pairs with `claim`: the links read next are no fewer than those that it saw.
        let head = header.head.load(Ordering::Acquire);
        // Acquire pairs with the store in `append`, so that every link below the hint is found.
        let mut links = header.len_hint.load(Ordering::Acquire) as usize;
        let mut next = self.link(links);
        while next < UNSORTED {
            links += 1;
            next = self.link(links);
        }
        let mut found = Extent {
            sorted: (head & POSITION) as usize..self.sealed() + links,
            unsorted: Unsorted::NONE,
            links,
            has_unsorted: next < FROZEN_LINK,
            is_open: next == EMPTY,
            is_contended: head & CONTENDED != 0,
        };
        if found.has_unsorted {
            (found.unsorted, found.links, found.is_open) = self.find_unsorted(links);
        }
        found
    }

    /// The unreported values from link `first` on, the committed links, and whether the block is open.
    #[inline(never)]
    fn find_unsorted(self, first: usize) -> (Unsorted, usize, bool) {
        // Acquire pairs with `claim_unsorted`, as for the head.
        let reported = Unsorted(self.reported().load(Ordering::Acquire));
        let (mut links, mut next) = (first, UNSORTED);
        while next < FROZEN_LINK {
            links += 1;
            next = self.link(links);
        }
        let all = Unsorted((1 << links) - (1 << first));
        (all.without(reported), links, next == EMPTY)
    }

    fn reported(self) -> &'a AtomicU64 {
        &self
            .large()
            .expect("only a large block has unsorted links")
            .reported
    }

    /// The value that `link` names.
    ///
    /// # Panics
    ///
    /// If it is not committed.
    #[inline(always)]
    pub(crate) fn linked(self, link: usize) -> &'a (Timestamp, V) {
        let cell = &self.records()[(self.link(link) & !UNSORTED) as usize].cell;
        // SAFETY: a link names only a cell that is filled, and that is never written again.
        cell.with(|cell| unsafe { (*cell).assume_init_ref() })
    }

    /// The sorted value at `position`.
    #[inline(always)]
    pub(super) fn get(self, position: usize) -> &'a (Timestamp, V) {
        if self.sealed() == 0 {
            return self.linked(position);
        }
        let (stretch, index) = self.stretch(position);
        &stretch[index]
    }

    /// Sorted values that are neighbours in memory, and which of them is at `position`.
    #[inline(never)]
    pub(super) fn stretch(self, position: usize) -> (&'a [(Timestamp, V)], usize) {
        match self.large().filter(|_| position < self.sealed()) {
            Some(large) => large.tree.stretch(position),
            None => (slice::from_ref(self.linked(position - self.sealed())), 0),
        }
    }

    /// Commits a value after those that were `found`. `is_sorted` must be true in a small block, and false
    /// if `found` has an unsorted link.
    #[inline(always)]
    pub(crate) fn append(
        self,
        found: &Extent,
        (stamps, value): (Stamps, V),
        is_sorted: bool,
        attempt: Attempt,
    ) -> Result<(), Unappended<V>> {
        let (header, records) = (self.header(), self.records());
        let link = &records[found.links].link;
        let spare = SPARE * usize::from(header.sealed > 0 && attempt == Attempt::First);
        if !is_sorted && found.links + spare >= Unsorted::LINKS {
            return Err(Unappended::NoRoom(value));
        }
        let reserve = |cell| (cell as usize + spare < records.len()).then(|| cell + 1);
        let Ok(reserved) =
            header
                .reserved
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve)
        else {
            return Err(Unappended::NoRoom(value));
        };
        let cell = &records[reserved as usize].cell;
        // SAFETY: each cell is reserved once, and nothing reads it until a link names it.
        cell.with_mut(|cell| unsafe { (*cell).write((stamps.timestamp, value)) });
        // Before the commit, so that whoever finds the value finds its write's time. A lost append
        // leaves it raised.
        header.last_write.raise(stamps.written);
        let named = if is_sorted {
            reserved
        } else {
            reserved | UNSORTED
        };
        // Release pairs with `link`.
        if (link.compare_exchange(EMPTY, named, Ordering::Release, Ordering::Relaxed)).is_err() {
            // SAFETY: it was filled above, and no link will ever name it.
            let (_, value) = cell.with_mut(|cell| unsafe { (*cell).assume_init_read() });
            return Err(Unappended::Lost(value));
        }
        if is_sorted {
            header
                .len_hint
                .store(found.links as u32 + 1, Ordering::Release);
        }
        Ok(())
    }

    /// The position of the first sorted value that has not been reported.
    pub(super) fn head(self) -> usize {
        (self.header().head.load(Ordering::Relaxed) & POSITION) as usize
    }

    /// Moves `head` up to `to`, and returns where it was, from where the caller must report.
    /// `None` if the block is frozen, which leaves those values to its successor.
    #[inline]
    pub(super) fn claim(self, to: usize) -> Option<usize> {
        let advance =
            |head| (head & !CONTENDED < to as u32).then_some(head & CONTENDED | to as u32);
        // Release pairs with `find`.
        let (Ok(head) | Err(head)) =
            (self.header().head).fetch_update(Ordering::Release, Ordering::Relaxed, advance);
        (head & FROZEN == 0).then_some((head & POSITION) as usize)
    }

    /// Like [`claim`](Self::claim), for unsorted values. It returns those that were already claimed.
    pub(super) fn claim_unsorted(self, values: Unsorted) -> Option<Unsorted> {
        let set = |old| (old & FROZEN_BITS == 0).then_some(old | values.0);
        // Release pairs with `find_unsorted`.
        let old = (self.reported()).fetch_update(Ordering::Release, Ordering::Relaxed, set);
        old.ok().map(Unsorted)
    }

    /// Freezes `link` if it is empty. Returns `false` if it is committed.
    fn freeze_link(self, link: usize) -> bool {
        self.records().get(link).is_none_or(|record| {
            let frozen = (record.link).compare_exchange(
                EMPTY,
                FROZEN_LINK,
                Ordering::Relaxed,
                Ordering::Relaxed,
            );
            frozen.is_ok() || frozen == Err(FROZEN_LINK)
        })
    }

    /// Stops appends, so that every write has to replace the block.
    pub(super) fn close(self, found: &Extent) {
        (found.links..).find(|&link| self.freeze_link(link));
    }

    /// Marks it as contended, and says whether this call did: not if it was marked or frozen already.
    pub(super) fn mark_contended(self) -> bool {
        let mark = |head| (head & (FROZEN | CONTENDED) == 0).then_some(head | CONTENDED);
        let head = &self.header().head;
        head.fetch_update(Ordering::Relaxed, Ordering::Relaxed, mark)
            .is_ok()
    }

    /// Makes the block final, and returns it as it then is. `None` if it has grown or been
    /// marked since it was `found`.
    pub(crate) fn freeze(self, found: &Extent) -> Option<Extent> {
        self.freeze_link(found.links).then_some(())?;
        let head = self.header().head.fetch_or(FROZEN, Ordering::Relaxed);
        let mut last = found.clone();
        last.sorted.start = (head & POSITION) as usize;
        if found.has_unsorted {
            let reported = self.reported().fetch_or(FROZEN_BITS, Ordering::Relaxed);
            last.unsorted = found.unsorted.without(Unsorted(reported));
        }
        ((head & CONTENDED != 0) == found.is_contended).then_some(last)
    }
}

// SAFETY: the records and the tree hold values of `V`, which the header owns as far as `Send` and `Sync`
// go. A cell is written by the one thread that reserved it, and shared only through its link.
// Writes come only through a store, whose handle is invariant in `V`.
unsafe impl<V, X> reclaim::Header for Log<V, X> {
    type Cell = Record<V>;
    type Part = Large<V>;
    type Trailer = ();

    /// A value whose destructor panics stops no other. The first panic is raised again at the end.
    fn dispose(
        records: &mut [Record<V>],
        mut large: impl Iterator<Item = Large<V>>,
        spares: Option<&mut Spares>,
    ) {
        let mut first_panic = None;
        let mut drop_value = |value| match first_panic {
            None => first_panic = panic::catch_unwind(AssertUnwindSafe(|| drop(value))).err(),
            Some(_) => _ = panics::contain(|| drop(value)),
        };
        if mem::needs_drop::<V>() {
            let values = (0..records.len()).filter_map(|link| take_value(records, link));
            values.for_each(&mut drop_value);
        }
        if let Some(large) = large.next() {
            large.free(spares, drop_value);
        }
        match first_panic {
            Some(payload) if !std::thread::panicking() => panic::resume_unwind(payload),
            unraised => _ = panics::contain(|| drop(unraised)),
        }
    }
}

impl<V: Shareable, X: Shareable> table::Header for Log<V, X> {
    /// Both ends of its values. For a large block the first is wrong.
    #[inline]
    fn ends(&self) -> [usize; 2] {
        [&self.head, &self.len_hint].map(|end| (end.load(Ordering::Relaxed) & POSITION) as usize)
    }
}

/// A block that no other thread has seen, and that is filled with plain writes.
pub(crate) struct NewBlock<V, X = ()> {
    block: NewThin<Log<V, X>>,
    len: usize,
}

impl<V> NewBlock<V> {
    /// A small block for `len` values. Its spare cells are what makes appends amortized.
    #[inline]
    pub(super) fn small(len: usize, last_write: Timestamp, spares: &mut Spares) -> Self {
        Self::new(
            len + len / 2 + len.min(sized(4, 1)),
            None,
            (),
            last_write,
            spares,
        )
    }

    /// A large block whose earlier values are in `tree`, which is not empty.
    pub(super) fn large(
        tree: RunTree<V>,
        queue: &Arc<DropQueue<Garbage<V>>>,
        last_write: Timestamp,
        spares: &mut Spares,
    ) -> Self {
        let large = Large {
            tree,
            reported: AtomicU64::new(0),
            trim: OnceBox::new(),
            queue: Arc::downgrade(queue),
        };
        Self::new(
            MAX_SMALL.div_ceil(2) + SPARE,
            Some(large),
            (),
            last_write,
            spares,
        )
    }
}

impl<V, X> NewBlock<V, X> {
    #[inline]
    pub(crate) fn new(
        capacity: usize,
        large: Option<Large<V>>,
        extra: X,
        last_write: Timestamp,
        spares: &mut Spares,
    ) -> Self {
        let sealed = large.as_ref().map_or(0, |large| large.tree.len());
        assert!(large.is_some() == (sealed > 0));
        assert!(
            sealed + capacity < POSITION as usize,
            "one key holds fewer than 2^30 entries"
        );
        let header = Log {
            sealed: sealed as u32,
            reserved: AtomicU32::new(0),
            len_hint: AtomicU32::new(0),
            head: AtomicU32::new(0),
            last_write: HighWater::new(last_write),
            first_version: 0,
            extra,
            _owns: PhantomData::<V>,
        };
        let empty = || Record {
            link: AtomicU32::new(EMPTY),
            cell: UnsafeCell::new(MaybeUninit::uninit()),
        };
        let block = NewThin::new(header, 0, capacity, empty, large.into_iter(), None, spares);
        Self { block, len: 0 }
    }

    #[inline]
    pub(crate) fn push(&mut self, entry: (Timestamp, V)) {
        let record = &mut self.block.get_mut().1[self.len];
        record.cell = UnsafeCell::new(MaybeUninit::new(entry));
        record.link.store(self.len as u32, Ordering::Relaxed);
        self.len += 1;
    }

    /// Sets the block's counts, and the [`version`](LogBlock::version) that it has with these values.
    pub(crate) fn finish(mut self, version: u64) -> SharedBlock<V, X> {
        let (header, _) = self.block.get_mut();
        header.first_version = version.wrapping_sub(self.len as u64);
        header.reserved.store(self.len as u32, Ordering::Relaxed);
        header.len_hint.store(self.len as u32, Ordering::Relaxed);
        self.block.share()
    }
}

/// Takes the value of one link back out of a block that was never published, and drops the rest.
pub(crate) fn into_value<V, X>(unpublished: SharedBlock<V, X>, link: usize) -> V {
    let mut block = NewThin::unshared(unpublished).expect("it was never shared");
    let value = take_value(block.get_mut().1, link).expect("the link is committed");
    // A copy's destructor must not cost the caller its value.
    panics::contain(|| drop(block));
    value
}
