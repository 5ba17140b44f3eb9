//! The writing end of a shard.

use std::ops::DerefMut;
use std::ptr::NonNull;
use std::sync::Weak;

use super::chunk::{Chunk, Fill, Numbering};
use super::graveyard::Graveyard;
use super::key::Turns;
use crate::base::sync::Arc;
use crate::base::time::Timestamp;

/// What belongs to a shard's one writer.
pub(crate) struct Tail<V, P> {
    /// The shard's last chunk. The cursor cannot pass a chunk without a link, so it stays alive.
    chunk: NonNull<Chunk<V>>,
    fill: Fill,
    /// The length at which `chunk` ends.
    end: usize,
    /// The timestamp of the last entry in `chunk`.
    latest: Timestamp,
    /// The next turn, less the length of `chunk`.
    turn_base: u64,
    /// The entries in earlier chunks.
    written_before: u64,
    /// Whether a turn was skipped inside `chunk`. The next one then lists its turns.
    skipped: bool,
    turns: Turns,
    /// Empty chunks that list their turns.
    spares: Vec<Arc<Chunk<V>>>,
    graveyard: Weak<Graveyard<V>>,
    policy: P,
}

// SAFETY: `chunk` stands for a shared reference to a chunk.
unsafe impl<V: Send + Sync, P: Send> Send for Tail<V, P> {}
// SAFETY: as for `Send`.
unsafe impl<V: Send + Sync, P: Sync> Sync for Tail<V, P> {}

impl<V, P: Default> Tail<V, P> {
    /// # Safety
    ///
    /// `first` is a placeholder at the cursor of a shard that has no other tail, and that lives for
    /// as long as this one is used.
    pub(super) unsafe fn new(
        first: &Arc<Chunk<V>>,
        graveyard: Weak<Graveyard<V>>,
        turns: Turns,
    ) -> Self {
        Self {
            chunk: NonNull::from(&**first),
            fill: Fill::default(),
            end: 0,
            latest: Timestamp::MIN,
            turn_base: 0,
            written_before: 0,
            skipped: false,
            turns,
            spares: Vec::new(),
            graveyard,
            policy: P::default(),
        }
    }
}

impl<V, P> Tail<V, P> {
    #[inline]
    fn chunk(&self) -> &Chunk<V> {
        // SAFETY: the shard keeps its last chunk alive, and outlives the use of its tail.
        unsafe { self.chunk.as_ref() }
    }

    #[inline]
    fn next_turn(&self) -> u64 {
        self.turn_base + self.fill.len() as u64
    }

    #[cold]
    fn skip_to(&mut self, turn: u64) {
        self.turn_base += turn - self.next_turn();
        self.skipped |= self.fill.len() < self.end;
        if !self.chunk().lists_turns() {
            self.end = self.fill.len();
        }
    }

    #[cold]
    fn open_next(&mut self, capacity: usize) {
        let next = self.spares.pop().unwrap_or_else(|| {
            let numbering = if self.skipped {
                Numbering::listed(capacity)
            } else {
                Numbering::From(self.next_turn())
            };
            Arc::new(Chunk::new(capacity, numbering, &self.graveyard))
        });
        self.move_to(next);
    }

    fn move_to(&mut self, next: Arc<Chunk<V>>) {
        let ended = self.chunk;
        self.turn_base = self.next_turn();
        self.written_before += self.fill.len() as u64;
        self.chunk = NonNull::from(&*next);
        self.end = next.capacity();
        (self.fill, self.latest, self.skipped) = (Fill::default(), Timestamp::MIN, false);
        // SAFETY: this is the shard's only tail, and it does not use `ended` again.
        unsafe { Chunk::link(ended, next) };
    }
}

/// A claim on a tail. It does not lend the tail, which must stay with its shard.
pub(crate) struct Pen<C>(C);

impl<C> Pen<C> {
    #[inline]
    pub(super) fn new(claim: C) -> Self {
        Self(claim)
    }
}

impl<V: 'static, P, C: DerefMut<Target = Tail<V, P>>> Pen<C> {
    #[inline]
    pub(crate) fn policy(&mut self) -> &mut P {
        &mut self.0.policy
    }

    /// Later than the turn of every entry in the shard, and no later than that of the next.
    #[cfg(feature = "serde")]
    pub(crate) fn next_turn(&self) -> u64 {
        self.0.next_turn()
    }

    /// How many entries the shard has ever taken.
    #[inline]
    pub(crate) fn written(&self) -> u64 {
        self.0.written_before + self.0.fill.len() as u64
    }

    /// Publishes an entry, with a turn no earlier than `earliest_turn`, in a bounded number of steps.
    ///
    /// Returns whether it began a new chunk. That is a spare, or else is allocated with `capacity()`.
    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        timestamp: Timestamp,
        value: V,
        earliest_turn: u64,
        capacity: impl FnOnce() -> usize,
    ) -> bool {
        let tail = &mut *self.0;
        let earliest_turn = earliest_turn.max(tail.turns.earliest());
        if earliest_turn > tail.next_turn() {
            tail.skip_to(earliest_turn);
        }
        let began = tail.fill.len() == tail.end;
        if began {
            tail.open_next(capacity());
        }
        let (turn, fill) = (
            tail.next_turn(),
            tail.fill.plus_one(timestamp < tail.latest),
        );
        (tail.fill, tail.latest) = (fill, timestamp);
        tail.turns.take(turn);
        // SAFETY: this is the shard's only tail, and its `fill` was the one last published.
        unsafe { tail.chunk().push(fill, timestamp, turn, value) };
        began
    }

    /// Allocates chunks of `capacity` until `n` more entries fit, whatever their turns.
    pub(crate) fn reserve(&mut self, n: usize, capacity: usize) {
        let tail = &mut *self.0;
        let open = if tail.chunk().lists_turns() {
            tail.end - tail.fill.len()
        } else {
            0
        };
        let room = open
            + tail
                .spares
                .iter()
                .map(|spare| spare.capacity())
                .sum::<usize>();
        let chunks = n.saturating_sub(room).div_ceil(capacity);
        tail.spares
            .try_reserve(chunks)
            .expect("the reservation fits in memory");
        let spare = |_| {
            Arc::new(Chunk::new(
                capacity,
                Numbering::listed(capacity),
                &tail.graveyard,
            ))
        };
        tail.spares.extend((0..chunks).map(spare));
    }

    /// Frees the chunks that were reserved and not begun.
    pub(crate) fn drop_spares(&mut self) {
        self.0.spares = Vec::new();
    }

    /// Ends the open chunk, so that it can be freed once its entries have left.
    pub(super) fn end_chunk(&mut self) {
        self.0.move_to(Arc::new(Chunk::placeholder()));
    }
}
