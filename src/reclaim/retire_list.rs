//! Memory that has been unlinked, and waits for its readers to finish.
//!
//! ```text
//!  open ── seal ──► sealed, sealed, ... ── a grace period ends ──► reclaimable ── free
//! ```
//!
//! The list keeps its own garbage in batches, and stamps each with the [`GracePeriod`] that it waits
//! for. Its owner then frees reclaimable items a few at a time, on a call of its choosing.

use std::collections::VecDeque;
use std::mem;
use std::ops::{AddAssign, SubAssign};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::grace::{self, GracePeriod};
use super::{Address, Pointer, Spares, Unlinked, collector};
use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::report::{Context, panics};
use crate::base::sizes::{MAX_SPARE_BYTES, SMALL_BATCH};
use crate::base::sync::sized;

/// A batch is sealed at this many bytes, however few its items, so that large values and leaves are freed soon.
/// What one batch frees then fits among the spares.
const BATCH_BYTES: usize = MAX_SPARE_BYTES / 2;
/// While the epoch is moving, about this many batches are waiting.
const USUAL_BATCHES: usize = 3;
/// The garbage that may wait for the epoch before writes yield the core. A large store is allowed more.
const BUDGET: Weight = Weight {
    items: 8_192,
    bytes: 256 << 10,
    load: 1 << 16,
    destructors: usize::MAX,
};
/// A slot that serves fewer entries than this gets only their share of the budget's bytes. Otherwise a process of many
/// small stores would make the whole budget of garbage in each before any gave way, which the soak shows.
const FULL_BUDGET_FROM: usize = 128;
/// An epoch that has not moved for this long is held by a thread that is stopped, and not merely
/// preempted. Yielding would not help it.
const MAX_STALL: Duration = Duration::from_secs(1);
/// Two grace periods take four steps, and may queue behind other deferred functions.
const MAX_STEPS: usize = sized(8, 5);
/// Each item of a heavy batch pays for visiting this many threads at each step of a grace period. So
/// in a process with thousands of threads, heavy values go in batches as full as any others.
const THREADS_PER_ITEM: usize = 32;

/// About how much some garbage keeps alive.
#[derive(Clone, Copy, Default)]
pub(crate) struct Weight {
    items: usize,
    bytes: usize,
    /// The weight by the user's `max_weight` function, scaled so that a slot may keep `BUDGET.load`.
    load: usize,
    /// The user's values that have destructors.
    destructors: usize,
}

impl Weight {
    /// An allocation of `bytes` that holds `values` of the user's type `V`. A value with a
    /// destructor may own any amount of memory, so each counts as two items.
    #[inline]
    pub(crate) fn holding<V>(values: usize, bytes: usize) -> Self {
        let destructors = values * usize::from(mem::needs_drop::<V>());
        Self {
            items: (2 * destructors).max(1),
            destructors,
            ..Self::plain(bytes)
        }
    }

    /// An allocation that holds nothing of the user's.
    #[inline]
    pub(crate) fn plain(bytes: usize) -> Self {
        Self {
            items: 1,
            bytes,
            ..Self::default()
        }
    }

    /// A node of a trie. A large one counts as several items, so that a small store keeps few.
    #[inline]
    pub(crate) fn trie_node(bytes: usize) -> Self {
        let items = bytes.div_ceil(2 * CACHE_LINE);
        Self {
            items,
            ..Self::plain(bytes)
        }
    }

    /// Sets `load`, for a value that the user weighs at `weight`, where a slot may keep `allowance`.
    pub(crate) fn weighed(self, weight: u64, allowance: u64) -> Self {
        let load = (u128::from(weight) * BUDGET.load as u128).div_ceil(allowance.max(1).into());
        let load = load.min(2 * BUDGET.load as u128) as usize;
        Self { load, ..self }
    }
}

impl AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.items += more.items;
        self.bytes += more.bytes;
        self.load += more.load;
        self.destructors += more.destructors;
    }
}

impl SubAssign for Weight {
    fn sub_assign(&mut self, less: Self) {
        self.items -= less.items;
        self.bytes -= less.bytes;
        self.load -= less.load;
        self.destructors -= less.destructors;
    }
}

/// A pointer of any type that is `Send`. It leaks unless it is freed.
struct Retired {
    target: Address<()>,
    free: unsafe fn(NonNull<()>, &mut Spares),
}

impl Retired {
    #[inline]
    fn new<P: Pointer + Send + 'static>(target: NonNull<P::Target>) -> Self {
        Self {
            target: Address(target.cast()),
            // SAFETY: `RetireList::free` calls this once, when the pointer is reclaimable.
            free: |target, spares| unsafe { P::from_raw(target.cast()) }.recycle(spares),
        }
    }
}

struct Batch {
    items: Vec<Retired>,
    weight: Weight,
    waits_for: GracePeriod,
}

/// Frees each item only after every thread that was pinned when it came in has unpinned.
#[derive(Default)]
pub(crate) struct RetireList {
    open: Vec<Retired>,
    open_weight: Weight,
    open_age: usize,
    /// The slots that the store is large enough for, as of the last trim.
    spread: usize,
    /// How many entries short of [`FULL_BUDGET_FROM`] the last trim found the slot. The slots of a window or a
    /// rollup have no such trims. They keep the whole budget, since their writes give way many times at once.
    short_of_full: usize,
    /// Oldest first.
    sealed: VecDeque<Batch>,
    sealed_weight: Weight,
    reclaimable: Vec<Retired>,
    /// Whether a batch that has the user's destructors is being freed.
    is_dropping: bool,
    /// An emptied batch, kept for its allocation.
    emptied: Vec<Retired>,
    /// The items in all three states.
    len: usize,
    /// When the oldest sealed batch was first found to hold the list over its budget.
    stalled_since: Option<Instant>,
    /// Set by a seal, or as the open batch becomes heavy, until this list has moved the epoch on.
    must_hurry: bool,
    /// Whether the last seal had any items. If not, the list has gone quiet, and its sealed batches should not
    /// wait for more to share their grace period.
    is_filling: bool,
    /// Set when a batch is sealed over the budget, for [`is_over_budget`](Self::is_over_budget) to take.
    is_held_up: bool,
    pub(crate) spares: Spares,
}

impl RetireList {
    #[inline]
    pub(crate) fn retire<P: Pointer + Send + 'static>(
        &mut self,
        item: Unlinked<P>,
        weight: Weight,
    ) {
        self.open.push(Retired::new::<P>(item.0.0));
        self.len += 1;
        self.open_weight += weight;
        if self.open_weight.items >= self.batch_size() || self.open_weight.bytes >= BATCH_BYTES {
            self.seal();
        } else if self.is_heavy() {
            self.must_hurry = true;
        }
    }

    /// Takes a pointer that no reader can reach, and leaves its destructors to [`free`](Self::free).
    #[inline]
    pub(crate) fn discard<P: Pointer + Send + 'static>(&mut self, pointer: Option<P>) {
        if let Some(pointer) = pointer {
            self.reclaimable.push(Retired::new::<P>(pointer.into_raw()));
            self.len += 1;
        }
    }

    /// The items at which a batch is sealed. It grows with the store, since each seal writes to the
    /// collector, which all cores share.
    #[inline]
    fn batch_size(&self) -> usize {
        SMALL_BATCH + self.spares.live / SMALL_BATCH
    }

    /// Notes one more trim of a slot that serves `live` entries, in a store that is large enough for
    /// `spread` slots.
    #[inline]
    pub(crate) fn age(&mut self, live: usize, spread: usize) {
        (self.spares.live, self.spread) = (live, spread);
        self.short_of_full = FULL_BUDGET_FROM.saturating_sub(live);
        self.open_age += 1;
        // A batch that fills slowly must not put its destructors off for ever.
        if self.open_age >= self.batch_size() {
            self.seal();
        }
    }

    /// The items that await freeing.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether any item is outside the open batch.
    #[inline]
    pub(crate) fn has_sealed(&self) -> bool {
        self.len != self.open.len()
    }

    /// Whether [`free`](Self::free) would free anything.
    #[inline]
    pub(crate) fn has_reclaimable(&self) -> bool {
        !self.reclaimable.is_empty() || self.has_finished_batch()
    }

    /// Whether the grace period of a sealed batch has ended.
    #[inline]
    fn has_finished_batch(&self) -> bool {
        (self.sealed.front()).is_some_and(|batch| batch.waits_for.is_over())
    }

    /// Whether the values that came in since the last seal weigh more than a slot may keep, by the
    /// user's measure, and so call for a [`flush`](Self::flush).
    #[inline]
    pub(crate) fn is_heavy(&self) -> bool {
        self.open_weight.load > BUDGET.load
            && self.open_weight.items >= collector::threads() / THREADS_PER_ITEM
    }

    /// Whether the next [`free`](Self::free) should not wait: a batch has been sealed, is heavy, or may
    /// be [paced](Self::is_paced).
    #[inline]
    pub(crate) fn is_pressing(&self) -> bool {
        self.must_hurry | self.is_dropping
    }

    /// Whether each write should free just one item: they have the user's destructors, and nothing else is waiting.
    /// What those free then stays in the allocator's cache for this thread, where the next write finds it. Freed in
    /// bursts it goes back to the thread that allocated it, and the row `dedup/string` takes a fifth longer.
    #[inline]
    pub(crate) fn is_paced(&self) -> bool {
        self.is_dropping && !self.has_finished_batch() && self.backlog_share() == 0
    }

    /// Whether more than the budget waits for a pinned thread that may only have lost its core. It says
    /// so once for each batch.
    #[inline]
    pub(crate) fn is_over_budget(&mut self) -> bool {
        self.is_held_up && mem::take(&mut self.is_held_up)
    }

    /// Whether more is waiting than the budget allows.
    fn is_long(&self) -> bool {
        let Weight {
            items, bytes, load, ..
        } = self.sealed_weight;
        let (live, share) = (self.spares.live, BUDGET.bytes / FULL_BUDGET_FROM);
        let is_large = items > BUDGET.items + live / 8
            || bytes > BUDGET.bytes - share * self.short_of_full + 8 * live;
        load > BUDGET.load || is_large && self.sealed.len() > USUAL_BATCHES
    }

    /// Starts the wait for the items that came in since the last seal.
    pub(crate) fn seal(&mut self) {
        self.open_age = 0;
        (self.must_hurry, self.is_filling) = (true, !self.open.is_empty());
        if self.open.is_empty() {
            return;
        }
        let weight = mem::take(&mut self.open_weight);
        self.sealed_weight += weight;
        self.sealed.push_back(Batch {
            items: mem::replace(&mut self.open, mem::take(&mut self.emptied)),
            weight,
            waits_for: GracePeriod::next(),
        });
    }

    /// How many batches may wait before this list begins a grace period. Each period costs every core a
    /// cache miss, so a store that is spread over many lets several batches share one.
    fn patience(&self) -> usize {
        /// With more, the count of grace periods fails the simulation's `window-set/insert`.
        const SLOTS_PER_BATCH: usize = 12;
        match self.is_filling && self.sealed_weight.bytes < BUDGET.bytes && !self.is_long() {
            true => (self.spread / SLOTS_PER_BATCH).min(2 * USUAL_BATCHES),
            false => 0,
        }
    }

    /// Moves the epoch on after a seal. That waits for [`free`](Self::free), since a seal is often made while
    /// pinned, and a thread's own pin can hold the epoch back.
    #[cold]
    fn hurry_overdue(&mut self) {
        // One step begins the newest batch's period, and other calls' pins may end it before the next seal.
        // Each older batch that is still waiting adds the two steps of a period.
        let overdue = self.sealed.len().saturating_sub(self.patience());
        let steps = match overdue {
            0 => 0,
            _ => MAX_STEPS.min(2 * self.sealed.len() - 1),
        };
        self.hurry(overdue.saturating_sub(2), steps);
        // The rest was for the batches of a stall.
        if self.sealed.capacity() > 8 * self.sealed.len().max(USUAL_BATCHES) {
            self.sealed.shrink_to(2 * USUAL_BATCHES);
        }
    }

    /// Pushes the epoch on until the sealed batch at `index` is reclaimable, unless a thread is pinned.
    fn hurry(&mut self, index: usize, steps: usize) {
        self.must_hurry = false;
        let Some(period) = self.sealed.get(index).map(|batch| batch.waits_for) else {
            return;
        };
        (0..steps)
            .take_while(|_| !period.is_over())
            .for_each(|_| grace::step());
        self.is_held_up = self.is_long()
            && !self.sealed[0].waits_for.is_over()
            && (self.stalled_since.get_or_insert_with(Instant::now)).elapsed() < MAX_STALL;
    }

    #[inline]
    fn next_reclaimable(&mut self) -> Option<Retired> {
        if self.reclaimable.is_empty() {
            let batch = self
                .sealed
                .pop_front_if(|batch| batch.waits_for.is_over())?;
            self.sealed_weight -= batch.weight;
            self.stalled_since = None;
            self.is_dropping = batch.weight.destructors > 0;
            self.emptied = mem::replace(&mut self.reclaimable, batch.items);
        }
        self.len -= 1;
        // The one after, for the next call. Freeing writes to it.
        match &self.reclaimable[..] {
            [.., next, _] => prefetch(next.target.0.as_ptr()),
            _ => self.is_dropping = false,
        }
        self.reclaimable.pop()
    }

    /// How many more items a write should free, while the list is longer than usual.
    #[inline]
    pub(crate) fn backlog_share(&self) -> usize {
        let excess = self.len.saturating_sub(USUAL_BATCHES * self.batch_size());
        excess.div_ceil(16).min(SMALL_BATCH)
    }

    /// Frees up to `limit` items whose readers have finished, and returns how many.
    ///
    /// It runs the user's destructors, so the caller should not be pinned.
    #[inline(always)]
    pub(crate) fn free(&mut self, limit: usize, context: &Context) -> usize {
        match self.has_sealed() || self.must_hurry {
            true => self.free_sealed(limit, context),
            false => 0,
        }
    }

    #[inline]
    fn free_sealed(&mut self, limit: usize, context: &Context) -> usize {
        if self.must_hurry {
            self.hurry_overdue();
        }
        for freed in 0..limit {
            let Some(Retired { target, free }) = self.next_reclaimable() else {
                return freed;
            };
            // SAFETY: it is reclaimable, and has left the list.
            context.contain(|| unsafe { free(target.0, &mut self.spares) });
        }
        limit
    }

    /// Like [`free`](Self::free), but first pushes the epoch on, so that with no other thread pinned
    /// even the newest item is reclaimable.
    pub(crate) fn flush(&mut self, limit: usize, context: &Context) -> usize {
        self.seal();
        self.hurry(self.sealed.len().saturating_sub(1), MAX_STEPS);
        self.free(limit, context)
    }

    /// Like [`flush`](Self::flush), for a sweep, and says whether more could be freed.
    pub(crate) fn sweep(&mut self, limit: usize, context: &Context) -> bool {
        self.seal();
        if !self.is_empty() && grace::catch_up(limit) {
            // One item stays, since it is the list's garbage that brings a sweep back here.
            self.free(limit.min(self.len - 1), context);
            return true;
        }
        self.flush(limit, context) == limit && self.has_reclaimable()
    }

    /// If no garbage is left, gives back the spares and the list's own memory.
    pub(crate) fn shrink_if_empty(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }

    /// Frees every item at once. A destructor that panics stops no other.
    ///
    /// # Safety
    ///
    /// No thread is reading any of them.
    pub(crate) unsafe fn free_all(mut self) {
        let sealed = self.sealed.into_iter().flat_map(|batch| batch.items);
        for Retired { target, free } in sealed.chain(self.open).chain(self.reclaimable) {
            // SAFETY: by the contract.
            panics::contain(|| unsafe { free(target.0, &mut self.spares) });
        }
    }
}
