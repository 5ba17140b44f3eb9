//! An entry, and the three ways to refer to one.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::process;
use std::ptr::NonNull;

use crossbeam_epoch::Guard;

use super::Kind;
use crate::base::sync::{AtomicU32, Ordering};
use crate::base::time::Deadline;
use crate::cores::index::{Hint, Item, KeyHash};
use crate::cores::lanes::LaneId;
use crate::cores::support::{Bin, Retired, prefetch};
use crate::cores::wheel;

#[repr(align(8))] // the index keeps flags in the low bits of its address
pub(crate) struct Entry<K: Kind> {
    hash: KeyHash,
    /// The number of references in the low [`Kind::COUNT_BITS`], and the kind's flags above.
    pub(super) state: AtomicU32,
    pub(super) key: K::Key,
    pub(super) body: K::Body,
}

impl<K: Kind> Entry<K> {
    const COUNT: u32 = u32::MAX >> (u32::BITS - K::COUNT_BITS);

    /// A new entry with two references, one for the index and one for its timer.
    pub(super) fn allocate(hash: KeyHash, flags: u32, key: K::Key, body: K::Body) -> NonNull<Self> {
        NonNull::from(Box::leak(Box::new(Self {
            hash,
            state: AtomicU32::new(flags | 2),
            key,
            body,
        })))
    }
}

impl<K: Kind> Item for Entry<K> {
    const HAS_HINT: bool = K::POINTS_ON;

    #[inline]
    fn prefetch(hint: Hint) {
        K::prefetch(hint);
    }

    #[inline]
    fn hash(&self) -> KeyHash {
        self.hash
    }
}

/// An entry, seen by a pinned thread that borrows its table.
pub(crate) struct EntryRef<'g, K: Kind> {
    entry: NonNull<Entry<K>>,
    pub(super) guard: &'g Guard,
}

impl<K: Kind> Clone for EntryRef<'_, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Kind> Copy for EntryRef<'_, K> {}

impl<'g, K: Kind> EntryRef<'g, K> {
    /// # Safety
    ///
    /// Some reference to `entry` must last throughout `'g`.
    #[inline]
    pub(super) unsafe fn new(entry: NonNull<Entry<K>>, guard: &'g Guard) -> Self {
        Self { entry, guard }
    }

    #[inline]
    pub(super) fn get(self) -> &'g Entry<K> {
        // SAFETY: by the contract of `new`.
        unsafe { self.entry.as_ref() }
    }

    /// Counts one more reference.
    pub(super) fn hold(self) -> Held<K> {
        if self.state.fetch_add(1, Ordering::Relaxed) & Entry::<K>::COUNT > Entry::<K>::COUNT / 2 {
            // As in `Arc`: each reference takes memory, so this is out of reach.
            process::abort();
        }
        Held(self.entry)
    }

    /// # Safety
    ///
    /// The caller must have taken the entry out of the index, and `bin` must be its table's.
    pub(super) unsafe fn retire_from_index(self, bin: &mut Bin) {
        Held(self.entry).retire(bin);
    }
}

impl<K: Kind> Deref for EntryRef<'_, K> {
    type Target = Entry<K>;

    #[inline]
    fn deref(&self) -> &Entry<K> {
        self.get()
    }
}

/// A counted reference. Dropping the last one runs the user's destructors, so on a data path use
/// [`release`](Self::release).
pub(crate) struct Held<K: Kind>(NonNull<Entry<K>>);

// SAFETY: it is an `Arc` of an entry, whose key and body are `Send + Sync`.
unsafe impl<K: Kind> Send for Held<K> {}

impl<K: Kind> Held<K> {
    /// # Safety
    ///
    /// The caller gives up one counted reference to `entry`.
    pub(super) unsafe fn from_raw(entry: NonNull<Entry<K>>) -> Self {
        Self(entry)
    }

    #[inline]
    pub(super) fn pinned<'g>(&'g self, guard: &'g Guard) -> EntryRef<'g, K> {
        EntryRef {
            entry: self.0,
            guard,
        }
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch(self.0.as_ptr());
    }

    /// Lets go now, unless this is the last reference: that goes by way of `bin`.
    #[inline]
    pub(super) fn release(self, bin: &mut Bin) {
        let fewer = |state: u32| (state & Entry::<K>::COUNT > 1).then(|| state - 1);
        let this = ManuallyDrop::new(self);
        // Release pairs with the load in `drop`.
        if this
            .state
            .fetch_update(Ordering::Release, Ordering::Relaxed, fewer)
            .is_err()
        {
            ManuallyDrop::into_inner(this).retire(bin);
        }
    }

    /// Lets go after the epoch.
    #[inline]
    fn retire(self, bin: &mut Bin) {
        unsafe fn release<K: Kind>(entry: NonNull<()>) {
            drop(Held::<K>(entry.cast()));
        }
        // SAFETY: the reference that `self` counted passes to the result, and `Held` is `Send`.
        let retired = unsafe { Retired::new(ManuallyDrop::new(self).0.cast(), release::<K>) };
        bin.retire(retired, size_of::<Entry<K>>());
    }
}

impl<K: Kind> Deref for Held<K> {
    type Target = Entry<K>;

    #[inline]
    fn deref(&self) -> &Entry<K> {
        // SAFETY: `self` is counted.
        unsafe { self.0.as_ref() }
    }
}

impl<K: Kind> Drop for Held<K> {
    #[inline]
    fn drop(&mut self) {
        // Release pairs with the load below, on whichever thread lets go last.
        if self.state.fetch_sub(1, Ordering::Release) & Entry::<K>::COUNT == 1 {
            // A load, since ThreadSanitizer cannot see a fence.
            self.state.load(Ordering::Acquire);
            // SAFETY: `allocate` boxed it, and this was the last reference.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

pub(crate) struct Timer<K: Kind> {
    pub(super) entry: Held<K>,
    pub(super) filing: K::Filing,
}

impl<K: Kind> wheel::Timer for Timer<K> {
    #[inline]
    fn due(&self) -> Deadline {
        K::due(&self.entry.body, self.filing)
    }
}

/// The filing of a timer whose entry's deadline can move.
#[derive(Clone, Copy)]
pub(crate) struct Appointment {
    pub(super) due: Deadline,
    number: u32,
}

/// Names an entry's latest timer: a serial number, and its lane in the low byte.
///
/// A later deadline needs no new timer, since the old one is refiled when it fires. A write that
/// brings the deadline forward files another, and the older ones are then unwanted.
pub(super) struct LatestTimer(AtomicU32);

impl LatestTimer {
    pub(super) fn new(lane: LaneId, due: Deadline) -> (Self, Appointment) {
        let number = u32::from(lane.0);
        (Self(AtomicU32::new(number)), Appointment { due, number })
    }

    pub(super) fn lane(&self) -> LaneId {
        LaneId(self.0.load(Ordering::Relaxed) as u8)
    }

    #[inline]
    pub(super) fn is_latest(&self, appointment: Appointment) -> bool {
        self.0.load(Ordering::Relaxed) == appointment.number
    }

    /// Makes way for a timer in `lane`, and returns its filing and the lane of the one before.
    ///
    /// The filing's time must be read from the entry after this call: of two writes that race here,
    /// the later one then sees both deadlines.
    pub(super) fn supersede(&self, lane: LaneId) -> (Appointment, LaneId) {
        let next = |number: u32| (number | 0xFF).wrapping_add(1) | u32::from(lane.0);
        // AcqRel pairs with itself, in the other write.
        let (Ok(old) | Err(old)) =
            self.0
                .fetch_update(Ordering::AcqRel, Ordering::Relaxed, |old| Some(next(old)));
        (
            Appointment {
                due: Deadline::PAST,
                number: next(old),
            },
            LaneId(old as u8),
        )
    }
}

impl Appointment {
    pub(super) fn moved_to(self, due: Deadline) -> Self {
        Self { due, ..self }
    }
}
