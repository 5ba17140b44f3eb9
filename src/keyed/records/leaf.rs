//! One leaf: a header, an open-addressed table of buckets, and the records that they name.
//!
//! A bucket stays with its key until it is a tombstone, and is never reused. So two inserts of one key race for
//! the same bucket, and one that found its key absent fails if the key has come and gone.

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::{iter, slice};

use super::plan::{
    BUCKET, BUCKET_BITS, EACH, FROZEN, Header, Plan, TOMBSTONE, first, first_empty, is_full,
    layout, zeros,
};
use super::record::{Blank, Record};
use super::shape::{Offsets, Shaped};
use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::sync::{AtomicU32, AtomicU64, Ordering, RelaxedU64, sized};
use crate::base::time::Deadline;
use crate::keyed::trie::{Format, KeyHash, LeafSize, NewLeaf, RawLeaf};
use crate::reclaim::Spares;

/// A leaf that is rebuilt with more records than this becomes a branch. That bounds the time of one rebuild.
pub(super) const SPLIT_ABOVE: usize = sized(448, 1);
/// A rebuild has a fixed cost, which this many records do not repay. So a leaf of this size is not shrunk, one with
/// no more than this out of order is not sorted, and a new one has at least half as many free.
pub(super) const FEW_RECORDS: usize = sized(16, 2);

/// The trie's format for leaves of records, whose size is their number of records.
pub(super) struct Leaves;

// SAFETY: `build` allocates that much, and writes it in the header.
unsafe impl Format for Leaves {
    /// Well below the size at which a leaf splits, so that the two do not alternate.
    const MERGE_UP_TO: usize = sized(SPLIT_ABOVE * 5 / 7, 4);

    fn layout(leaf: RawLeaf<'_, Self>) -> Layout {
        layout(header_of(leaf).bytes as usize)
    }
}

#[inline(always)]
fn header_of(leaf: RawLeaf<'_, Leaves>) -> &Header {
    // SAFETY: a leaf starts with its header.
    unsafe { leaf.start().cast().as_ref() }
}

#[derive(Clone, Copy)]
pub(super) struct Leaf<'g, S = Offsets> {
    raw: RawLeaf<'g, Leaves>,
    shape: S,
    depth: u32,
}

/// One bucket, as a load found it.
#[derive(Clone, Copy)]
pub(super) struct Bucket<'g, S = Offsets> {
    pub(super) leaf: Leaf<'g, S>,
    word: &'g AtomicU64,
    shift: u32,
    seen: u64,
}

/// A bucket, and the record that it named.
#[derive(Clone, Copy)]
pub(super) struct Occupied<'g, S = Offsets> {
    pub(super) bucket: Bucket<'g, S>,
    pub(super) record: Record<'g, S>,
}

/// Where a key that is absent would go.
pub(super) struct Vacancy<'g, S> {
    pub(super) bucket: Bucket<'g, S>,
    /// If the probe passed no tombstone, the key has been absent for as long as the leaf has been in the trie.
    pub(super) is_past_a_tombstone: bool,
}

/// The number of a record that has been reserved.
pub(super) struct Reserved(u32);

impl Reserved {
    #[inline(always)]
    pub(super) fn number(&self) -> u32 {
        self.0
    }
}

/// A record that a frozen leaf was left with. It borrows nothing, so that a slot can keep a list for them.
/// Like the trie's link to its leaf, it is an exposed address.
#[derive(Clone, Copy)]
pub(super) struct Frozen(usize);

impl Frozen {
    /// # Safety
    ///
    /// Its leaf has this `shape`, and was frozen under a guard that lasts for `'g`.
    #[inline(always)]
    pub(super) unsafe fn record<'g, S: Shaped>(self, shape: S) -> Record<'g, S> {
        let start = ptr::with_exposed_provenance_mut(self.0);
        // SAFETY: by the contract, and a bucket named it.
        unsafe { Record::new(NonNull::new_unchecked(start), shape) }
    }
}

/// Why a bucket could not be changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lost {
    Changed,
    /// The leaf is frozen, or has no more records. The caller rebuilds it.
    Closed,
}

impl<'g, S: Shaped> Leaf<'g, S> {
    /// `depth` is the number of bits that lead to it.
    ///
    /// # Safety
    ///
    /// It is a leaf of the table that has this `shape`.
    #[inline(always)]
    pub(super) unsafe fn new(raw: RawLeaf<'g, Leaves>, shape: S, depth: u32) -> Self {
        Self { raw, shape, depth }
    }

    #[inline(always)]
    pub(super) fn untyped(self) -> Leaf<'g> {
        Leaf {
            raw: self.raw,
            shape: self.shape.offsets(),
            depth: self.depth,
        }
    }

    #[inline]
    pub(super) fn raw(self) -> RawLeaf<'g, Leaves> {
        self.raw
    }

    #[inline]
    pub(super) fn depth(self) -> u32 {
        self.depth
    }

    #[inline]
    pub(super) fn capacity(self) -> usize {
        self.raw.size()
    }

    #[inline(always)]
    fn plan(self) -> Plan {
        Plan(self.raw.size())
    }

    #[inline(always)]
    fn at(self, offset: usize) -> *mut u8 {
        self.raw.start().as_ptr().wrapping_add(offset)
    }

    #[inline(always)]
    pub(super) fn header(self) -> &'g Header {
        header_of(self.raw)
    }

    #[inline(always)]
    fn words(self) -> &'g [AtomicU64] {
        // SAFETY: `build` wrote them.
        unsafe {
            slice::from_raw_parts(
                self.at(self.plan().word_offset(0)).cast(),
                self.plan().words(),
            )
        }
    }

    #[inline(always)]
    fn record_start(self, number: usize) -> *mut u8 {
        self.at(self.plan().record_offset(number, self.shape))
    }

    /// # Safety
    ///
    /// The caller has loaded a bucket that names this record. Or else it came with the leaf, and the caller
    /// reads neither its key nor its value.
    #[inline(always)]
    unsafe fn record(self, number: usize) -> Record<'g, S> {
        // SAFETY: it has been filled. What a bucket names is retired after it has left the trie.
        unsafe {
            Record::new(
                NonNull::new_unchecked(self.record_start(number)),
                self.shape,
            )
        }
    }

    /// The order and the hash of a record that came with the leaf, which may have left since.
    #[inline]
    pub(super) fn sorted(self, number: usize) -> Option<(Deadline, KeyHash)> {
        // SAFETY: only its head is read.
        let record =
            (number < self.header().sorted as usize).then(|| unsafe { self.record(number) })?;
        Some((record.order(), record.hash()))
    }

    #[inline]
    pub(super) fn prefetch_buckets(self, hash: KeyHash) {
        prefetch(self.at(self.plan().word_offset(self.plan().home(hash))));
    }

    #[inline]
    pub(super) fn prefetch_header(self) {
        prefetch(self.at(0));
    }

    #[inline]
    pub(super) fn prefetch_records(self, numbers: Range<usize>) {
        let offset = |number| self.plan().record_offset(number, self.shape);
        let lines = offset(numbers.start) / CACHE_LINE..offset(numbers.end).div_ceil(CACHE_LINE);
        lines.for_each(|line| prefetch(self.at(line * CACHE_LINE)));
    }

    /// The bucket at `shift` of a word that was loaded from this leaf, if it names a record.
    #[inline(always)]
    fn occupied(self, word: &'g AtomicU64, seen: u64, shift: u32) -> Option<Occupied<'g, S>> {
        let bucket = Bucket {
            leaf: self,
            word,
            shift,
            seen,
        };
        // SAFETY: the bucket names it.
        let record = unsafe { self.record(bucket.number()?) };
        Some(Occupied { bucket, record })
    }

    /// Finds the record with `hash` that `matches`.
    #[inline(always)]
    pub(super) fn probe(
        self,
        hash: KeyHash,
        mut matches: impl FnMut(Occupied<'g, S>) -> bool,
    ) -> Result<Occupied<'g, S>, Vacancy<'g, S>> {
        self.probe_tags(hash, |entry| entry.record.hash() == hash && matches(entry))
    }

    /// Finds the bucket with the tag of `hash` that `matches`, and reads no record itself.
    #[inline(always)]
    pub(super) fn probe_tags(
        self,
        hash: KeyHash,
        mut matches: impl FnMut(Occupied<'g, S>) -> bool,
    ) -> Result<Occupied<'g, S>, Vacancy<'g, S>> {
        let plan = self.plan();
        let (tags, mask) = (plan.tag(hash) * EACH, plan.tag_mask() * EACH);
        let (mut at, mut passed) = (plan.home(hash), 0);
        loop {
            let word = &self.words()[at];
            let seen = load(word);
            let mut candidates = zeros((seen ^ tags) & mask);
            while candidates != 0 {
                if let Some(entry) = self.occupied(word, seen, first(candidates))
                    && matches(entry)
                {
                    return Ok(entry);
                }
                candidates &= candidates - 1;
            }
            passed |= seen;
            if !is_full(seen) {
                let bucket = Bucket {
                    leaf: self,
                    word,
                    shift: first_empty(seen),
                    seen,
                };
                return Err(Vacancy {
                    bucket,
                    is_past_a_tombstone: passed & (TOMBSTONE * EACH) != 0,
                });
            }
            at = plan.after(at);
        }
    }

    /// The bucket that names a record, unless that has left.
    #[inline]
    pub(super) fn bucket_of(self, number: usize, hash: KeyHash) -> Option<Occupied<'g, S>> {
        self.probe_tags(hash, |entry| entry.bucket.number() == Some(number))
            .ok()
    }

    /// Each bucket that names a record.
    #[inline]
    pub(super) fn all_occupied(self) -> impl Iterator<Item = Occupied<'g, S>> {
        self.occupied_from(0)
    }

    /// Each bucket that names a record in the tail.
    #[inline]
    pub(super) fn tail(self) -> impl Iterator<Item = Occupied<'g, S>> {
        let sorted = self.header().sorted as usize;
        self.prefetch_records(sorted..self.reserved());
        self.occupied_from(sorted)
    }

    #[inline(always)]
    fn occupied_from(self, lowest: usize) -> impl Iterator<Item = Occupied<'g, S>> {
        let numbers = self.plan().number_mask() * EACH;
        // A number that is high enough carries into the top bit of its bucket.
        let carry = (TOMBSTONE - 1 - lowest as u64) * EACH;
        let (mut words, mut wanted) = (self.words().iter(), 0);
        let (mut word, mut seen) = (&self.words()[0], 0);
        iter::from_fn(move || {
            while wanted == 0 {
                word = words.next()?;
                seen = load(word);
                wanted = ((seen & numbers) + carry) & (TOMBSTONE * EACH);
            }
            let shift = first(wanted);
            wanted &= wanted - 1;
            self.occupied(word, seen, shift)
        })
    }

    /// Fails every insert of a key with `hash` that has already looked for its bucket. The next write
    /// there rebuilds the leaf.
    pub(super) fn freeze_vacancy(self, hash: KeyHash) {
        if let Err(Vacancy { bucket, .. }) = self.probe_tags(hash, |_| false) {
            bucket.word.fetch_or(FROZEN, Ordering::Relaxed);
        }
    }

    /// Stops the leaf from changing, and appends its records to `list` in the order of their numbers. Returns
    /// how many are in the tail. `named` is scratch space.
    #[inline(never)]
    pub(super) fn freeze(self, named: &mut Vec<bool>, list: &mut Vec<Frozen>) -> usize {
        self.prefetch_records(0..self.reserved());
        let named = freeze_buckets(self.words(), self.plan(), named);
        // Each record is listed, and the next overwrites one that is not named. A branch would be mispredicted.
        let mut len = list.len();
        list.resize(len + named.len(), Frozen(0));
        let room = &mut list[..];
        for (number, &is_named) in named.iter().enumerate() {
            room[len] = Frozen(self.record_start(number).expose_provenance());
            len += usize::from(is_named);
        }
        list.truncate(len);
        let tail = &named[self.header().sorted as usize..];
        tail.iter().filter(|&&is_named| is_named).count()
    }

    /// How many records have been handed out.
    #[inline]
    pub(super) fn reserved(self) -> usize {
        self.capacity()
            .min(self.header().reserved.load(Ordering::Relaxed) as usize)
    }

    /// About how many records have left since the leaf was built.
    #[inline]
    pub(super) fn ended(self) -> usize {
        self.header().ended.load(Ordering::Relaxed) as usize
    }

    /// Racing calls may count once between them.
    #[inline]
    pub(super) fn count_ended(self) {
        self.header()
            .ended
            .store(self.ended() as u64 + 1, Ordering::Relaxed);
    }

    /// About how many records it has.
    #[inline]
    pub(super) fn len(self) -> usize {
        self.reserved().saturating_sub(self.ended())
    }

    /// A record before which all have left.
    #[inline]
    pub(super) fn cursor(self) -> usize {
        self.header().cursor.load(Ordering::Relaxed) as usize
    }
}

impl<'g, S: Shaped> Occupied<'g, S> {
    #[inline(always)]
    pub(super) fn untyped(self) -> Occupied<'g> {
        let Bucket {
            leaf,
            word,
            shift,
            seen,
        } = self.bucket;
        let leaf = leaf.untyped();
        Occupied {
            bucket: Bucket {
                leaf,
                word,
                shift,
                seen,
            },
            record: self.record.untyped(),
        }
    }
}

impl<'g, S: Shaped> Bucket<'g, S> {
    #[inline(always)]
    pub(super) fn number(self) -> Option<usize> {
        ((self.seen >> self.shift & self.leaf.plan().number_mask()) as usize).checked_sub(1)
    }

    /// What the bucket names now.
    #[inline]
    pub(super) fn reload(self) -> Option<Occupied<'g, S>> {
        self.leaf.occupied(self.word, load(self.word), self.shift)
    }

    /// Whether it and its neighbours are still as they were loaded.
    #[inline(always)]
    pub(super) fn is_as_seen(self) -> bool {
        self.word.load(Ordering::Relaxed) == self.seen
    }

    /// Whether a rebuild has frozen it by now.
    #[inline]
    pub(super) fn is_frozen(self) -> bool {
        self.word.load(Ordering::Relaxed) & FROZEN != 0
    }

    /// Takes a record for this bucket.
    #[inline(always)]
    pub(super) fn reserve(self) -> Result<(Reserved, Blank<'g, S>), Lost> {
        let leaf = self.leaf;
        if self.seen & FROZEN != 0 {
            return Err(Lost::Closed);
        }
        let number = leaf.header().reserved.fetch_add(1, Ordering::Relaxed);
        if number as usize >= leaf.capacity() {
            return Err(Lost::Closed);
        }
        // The leaf's next write then finds its record in some cache.
        prefetch(leaf.record_start(number as usize + 2).wrapping_sub(1));
        // SAFETY: it is within the leaf, and each number is handed out once. A call that finds the leaf
        // full freezes it, so the count cannot wrap.
        let blank = unsafe {
            Blank::new(
                NonNull::new_unchecked(leaf.record_start(number as usize)),
                leaf.shape,
            )
        };
        Ok((Reserved(number), blank))
    }

    /// Has the bucket name a record, if it is still as seen.
    ///
    /// # Safety
    ///
    /// The record was reserved for this bucket, and has been filled.
    #[inline(always)]
    pub(super) unsafe fn publish(
        self,
        Reserved(number): Reserved,
        hash: KeyHash,
    ) -> Result<(), Lost> {
        self.exchange(self.leaf.plan().tag(hash) | u64::from(number + 1))
    }

    /// Leaves a tombstone, if the bucket is still as seen.
    #[inline]
    pub(super) fn clear(self) -> Result<(), Lost> {
        self.exchange(TOMBSTONE)
    }

    #[inline(always)]
    fn exchange(self, new: u64) -> Result<(), Lost> {
        let (mut seen, mask) = (self.seen, BUCKET << self.shift);
        loop {
            if seen & FROZEN != 0 {
                return Err(Lost::Closed);
            } else if (seen ^ self.seen) & mask != 0 {
                return Err(Lost::Changed);
            }
            let word = seen & !mask | new << self.shift;
            // It releases to `load`. SeqCst pairs with the fence in `rearm`.
            match self
                .word
                .compare_exchange(seen, word, Ordering::SeqCst, Ordering::Relaxed)
            {
                Ok(_) => return Ok(()),
                Err(now) => seen = now,
            }
        }
    }
}

/// Freezes a leaf's `words`, and says of each record whether they name it.
fn freeze_buckets<'n>(words: &[AtomicU64], plan: Plan, named: &'n mut Vec<bool>) -> &'n [bool] {
    (words.chunks(CACHE_LINE / size_of::<u64>())).for_each(|line| prefetch(line.as_ptr()));
    for word in words {
        word.fetch_or(FROZEN, Ordering::Relaxed);
    }
    let mask = plan.number_mask() as usize;
    named.clear();
    named.resize(plan.0 + 1, false);
    let named = &mut named[..];
    for seen in words.iter().map(load) {
        (0..3).for_each(|bucket| named[(seen >> (bucket * BUCKET_BITS)) as usize & mask] = true);
    }
    &named[1..]
}

#[inline(always)]
fn load(word: &AtomicU64) -> u64 {
    // Acquire pairs with `exchange`: for the record, or for the time of its removal.
    word.load(Ordering::Acquire)
}

/// What a new leaf's header starts with.
#[derive(Clone, Copy)]
pub(super) struct NewHeader {
    /// About how many records it has room for.
    pub(super) capacity: usize,
    pub(super) generation: u32,
    /// The version of the first record that will be written to it.
    pub(super) next_version: u64,
    pub(super) armed: Deadline,
    pub(super) timer_slot: u8,
}

/// A leaf with `records`, which come in deadline order. `words` is scratch space.
#[inline(never)]
pub(super) fn build<'g>(
    shape: Offsets,
    records: impl ExactSizeIterator<Item = Record<'g>>,
    new_header: NewHeader,
    words: &mut Vec<u64>,
    spares: &mut Spares,
) -> NewLeaf<Leaves> {
    let size = LeafSize::about(new_header.capacity);
    let plan = Plan(size.get());
    assert!(
        plan.0 < TOMBSTONE as usize,
        "too many keys have the same hash"
    );
    let bytes = plan.record_offset(plan.0, shape);
    let memory = spares.take(layout(bytes));
    let (start, sorted) = (memory.start(), records.len());
    assert!(sorted <= plan.0);
    words.clear();
    words.resize(plan.words(), 0);
    let words = &mut words[..];
    for (number, old) in (0..sorted).zip(records) {
        // SAFETY: it is within the allocation, which nothing else has.
        let blank = unsafe { Blank::new(start.add(plan.record_offset(number, shape)), shape) };
        blank.copy(old, old.due());
        // The new leaf is seldom in cache, and the stores above wait for it while the bucket is worked out.
        let mut at = plan.home(old.hash());
        while is_full(words[at]) {
            at = plan.after(at);
        }
        words[at] = words[at] << BUCKET_BITS | plan.tag(old.hash()) | (number as u64 + 1);
    }
    let header = Header {
        reserved: AtomicU32::new(sorted as u32),
        sorted: sorted as u32,
        generation: new_header.generation,
        bytes: u32::try_from(bytes).expect("the capacity has been checked"),
        first_version: new_header.next_version.wrapping_sub(sorted as u64),
        earliest_in_tail: AtomicU64::new(Deadline::NEVER.as_nanos()),
        armed: AtomicU64::new(new_header.armed.as_nanos()),
        timer_slot: RelaxedU64::new(new_header.timer_slot.into()),
        cursor: RelaxedU64::new(0),
        ended: RelaxedU64::new(0),
    };
    // SAFETY: the plan's parts are within the allocation, and these complete the leaf.
    unsafe {
        start.cast().write(header);
        for (at, &word) in words.iter().enumerate() {
            start
                .add(plan.word_offset(at))
                .cast()
                .write(AtomicU64::new(word));
        }
        NewLeaf::new(memory, size)
    }
}
