//! Published parts of a chunk: a [`Piece`] as it was written, and a [`Run`] in order.
//!
//! Both name only slots that were published when they were made, so reading them is safe.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc as StdArc, Weak};

use super::chunk::{Chunk, Fill, MAX_CHUNK, Numbering};
use super::graveyard::Graveyard;
use super::key::Place;
use crate::base::sync::Arc;
use crate::base::time::Timestamp;
use crate::cores::support::{CACHE_LINE, prefetch};

/// Enough bits for a slot's index.
const SLOT_BITS: u32 = MAX_CHUNK.ilog2();

/// The first index in `0..len` for which `is_below` is false. It must be true for a prefix.
#[inline]
pub(super) fn partition_point(len: usize, is_below: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = (low + high) / 2;
        if is_below(middle) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

/// The slots of a chunk from some index to the last that was published. It may be empty.
pub(super) struct Piece<V> {
    chunk: Arc<Chunk<V>>,
    start: usize,
    fill: Fill,
    /// The link that was read before `fill`. If there is one, the chunk will get no more entries.
    next: Option<Link<V>>,
}

/// A link's target, which may have been freed.
struct Link<V>(NonNull<Chunk<V>>);

// SAFETY: it gives access to a chunk only as an `Arc` of it does.
unsafe impl<V: Send + Sync> Send for Link<V> {}
// SAFETY: as for `Send`.
unsafe impl<V: Send + Sync> Sync for Link<V> {}

impl<V> Piece<V> {
    pub(super) fn new(chunk: Arc<Chunk<V>>, start: usize) -> Self {
        let next = chunk.next().map(Link);
        let fill = chunk.fill();
        Self {
            chunk,
            start,
            fill,
            next,
        }
    }

    /// All that is published of the next chunk, if this piece is the end of its own.
    ///
    /// # Safety
    ///
    /// This chunk was reached from a manifest loaded under a pin that is still held.
    pub(super) unsafe fn following(&self) -> Option<Self> {
        let next = self.next.as_ref()?.0.as_ptr();
        // SAFETY: the link's count is given up through the epoch, after that manifest is replaced.
        let chunk = unsafe {
            Arc::increment_strong_count(next);
            Arc::from_raw(next)
        };
        Some(Self::new(chunk, 0))
    }

    pub(super) fn chunk(&self) -> &Arc<Chunk<V>> {
        &self.chunk
    }

    pub(super) fn slots(&self) -> Range<usize> {
        self.start..self.fill.len()
    }

    pub(super) fn len(&self) -> usize {
        self.slots().len()
    }

    #[inline]
    fn places(&self) -> impl Iterator<Item = Place> {
        // SAFETY: the slots are below `fill`.
        self.slots().map(|slot| unsafe { self.chunk.entry(slot) }.0)
    }

    /// How many entries are below `cut`.
    pub(super) fn rank(&self, cut: Place) -> usize {
        if self.fill.is_sorted() {
            // SAFETY: the slots are below `fill`.
            partition_point(
                self.len(),
                |index| unsafe { self.chunk.entry(self.start + index) }.0 < cut,
            )
        } else {
            self.places().filter(|&place| place < cut).count()
        }
    }

    pub(super) fn oldest(&self) -> Option<Place> {
        if self.fill.is_sorted() {
            self.places().next()
        } else {
            self.places().min()
        }
    }

    /// The same entries in order, unless there are none. No value is moved.
    pub(super) fn to_run(&self) -> Option<Run<V>> {
        let (order, span) = match self.len() {
            0 => return None,
            _ if self.fill.is_sorted() => (None, self.slots()),
            len => (Some(self.sorted_slots()), 0..len),
        };
        Some(Run {
            chunk: Arc::clone(&self.chunk),
            order,
            start: span.start as u16,
            end: span.end as u16,
        })
    }

    /// Turns rise with the slot, so the slot can break ties.
    fn sorted_slots(&self) -> StdArc<[u16]> {
        let mut nanos: Vec<u64> = self
            .places()
            .map(|place| place.timestamp().as_nanos())
            .collect();
        let (least, most) = nanos.iter().fold((u64::MAX, 0), |(least, most), &n| {
            (least.min(n), most.max(n))
        });
        if (most - least).leading_zeros() < SLOT_BITS {
            let mut slots: Vec<u16> = self.slots().map(|slot| slot as u16).collect();
            slots.sort_by_key(|&slot| nanos[usize::from(slot) - self.start]);
            return slots.into();
        }
        // Within 200 days of each other, a timestamp and a slot fit one word, which sorts much faster.
        for (word, slot) in nanos.iter_mut().zip(self.slots()) {
            *word = (*word - least) << SLOT_BITS | slot as u64;
        }
        nanos.sort_unstable();
        nanos
            .iter()
            .map(|word| (word % (1 << SLOT_BITS)) as u16)
            .collect()
    }
}

/// One or more entries of a chunk, sorted.
pub(super) struct Run<V> {
    chunk: Arc<Chunk<V>>,
    /// The slots in order, where they were not written so. `start..end` then indexes this.
    order: Option<StdArc<[u16]>>,
    start: u16,
    end: u16,
}

impl<V> Clone for Run<V> {
    fn clone(&self) -> Self {
        self.slice(0..self.len())
    }
}

impl<V> Run<V> {
    /// A new chunk of the next `len` of `entries`, which are sorted.
    pub(super) fn collect(
        len: usize,
        entries: impl Iterator<Item = (Place, V)>,
        graveyard: &Weak<Graveyard<V>>,
    ) -> Self {
        let chunk = Chunk::new(len, Numbering::listed(len), graveyard);
        let mut fill = Fill::default();
        for (place, value) in entries.take(len) {
            fill = fill.plus_one(false);
            // SAFETY: the chunk is not shared yet.
            unsafe { chunk.push(fill, place.timestamp(), place.turn(), value) };
        }
        Self {
            chunk: Arc::new(chunk),
            order: None,
            start: 0,
            end: fill.len() as u16,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        usize::from(self.end - self.start)
    }

    /// Whether it uses enough of its chunk to be worth keeping the chunk for.
    pub(super) fn is_dense(&self) -> bool {
        2 * self.len() >= self.chunk.capacity()
    }

    #[inline]
    pub(super) fn entry(&self, index: usize) -> (Place, &V) {
        assert!(index < self.len());
        let index = usize::from(self.start) + index;
        let slot = self
            .order
            .as_ref()
            .map_or(index, |order| order[index].into());
        // SAFETY: a run names only published slots.
        unsafe { self.chunk.entry(slot) }
    }

    /// Some of its entries, without their turns.
    #[inline]
    pub(super) fn pairs(
        &self,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &(Timestamp, V)> {
        assert!(range.end <= self.len());
        let (slots, order, start) = (
            self.chunk.slots(),
            self.order.as_deref(),
            usize::from(self.start),
        );
        (start + range.start..start + range.end).map(move |index| {
            // SAFETY: a run names only published slots.
            unsafe { slots.get(order.map_or(index, |order| order[index].into())) }
        })
    }

    /// Starts to load some of its entries. If they were not written in order, it may miss a few.
    #[inline]
    pub(super) fn prefetch(&self, range: Range<usize>) {
        let per_line = (CACHE_LINE / size_of::<(Timestamp, V)>()).max(1);
        for index in range.step_by(per_line) {
            self.pairs(index..index + 1).for_each(|pair| prefetch(pair));
        }
    }

    #[inline]
    pub(super) fn place(&self, index: usize) -> Place {
        self.entry(index).0
    }

    pub(super) fn last(&self) -> Place {
        self.place(self.len() - 1)
    }

    /// How many entries are below `cut`.
    pub(super) fn rank(&self, cut: Place) -> usize {
        partition_point(self.len(), |index| self.place(index) < cut)
    }

    pub(super) fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start < range.end && range.end <= self.len());
        Self {
            chunk: Arc::clone(&self.chunk),
            order: self.order.clone(),
            start: self.start + range.start as u16,
            end: self.start + range.end as u16,
        }
    }
}
