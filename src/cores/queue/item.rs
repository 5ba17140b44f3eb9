//! One item, and the word on which every race for it is settled.
//!
//! `state` points to the item's current [`Revision`], or is null while the push still describes it.
//! A revision's term never changes, so one CAS both checks the deadlines and acts on them:
//!
//! | Call | CAS |
//! |---|---|
//! | `pop`, `take`, expiry | sets `CLOSED`, for good, and the first two also `TAKEN`. The winner owns the item |
//! | `renew`, the prompt | installs a new revision, and clears `PASSED` |
//! | `pop`, on skipping a stale item | sets `PASSED`, so that a renewal knows to relist it |
//!
//! The value is settled apart, in `loans`, because a snapshot may be cloning it just as the winner
//! wants to move it out. The winner does not wait: it takes a clone too, and the original is dropped
//! with the item.

use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::life::{Life, Origin, Term};
use super::ticket::Issuer;
use crate::base::report::Cause;
use crate::base::sync::{AtomicBool, AtomicPtr, AtomicU32, Ordering, UnsafeCell};
use crate::cores::lanes::LaneId;
use crate::cores::support::{Bin, Retired};

const CLOSED: usize = 1;
const PASSED: usize = 2;
const TAKEN: usize = 4;

/// In `loans`, above the count: the value has been moved out.
const MOVED: u32 = 1 << 31;
/// In `loans`: the winner has taken a clone in place of the value.
const CLONED: u32 = 1 << 30;

/// The clone that prompts borrow, so that they never touch a value that `take` can move.
pub(super) struct Spare<T>(T);

// SAFETY: the only constructor requires `T: Sync`.
unsafe impl<T> Sync for Spare<T> {}

impl<T> Spare<T> {
    pub(super) fn of(value: &T) -> Arc<Self>
    where
        T: Clone + Sync,
    {
        Arc::new(Self(value.clone()))
    }

    pub(super) fn get(&self) -> &T {
        &self.0
    }
}

/// A term after the first.
#[repr(align(8))] // its address has room for the three marks
pub(super) struct Revision {
    term: Term,
    /// Where the timer for this term is.
    lane: LaneId,
    /// Whether searches may still be skipping the item, since its renewal has yet to relist it.
    unlisted: AtomicBool,
}

pub(super) struct Item<T> {
    state: AtomicPtr<Revision>,
    pub(super) issuer: Issuer,
    origin: Origin,
    /// Present if the queue revalidates.
    pub(super) spare: Option<Arc<Spare<T>>>,
    loans: AtomicU32,
    /// Where the push filed the timer for its first term, and the one for its lifetime.
    first_lane: LaneId,
    pub(super) lifetime_lane: LaneId,
    value: UnsafeCell<ManuallyDrop<T>>,
}

// SAFETY: one thread moves the value out. Several read it at once only during a loan, and `lend`
// requires `T: Sync`.
unsafe impl<T: Send> Sync for Item<T> {}

/// A reading of an item's state, valid while the reader stays pinned.
#[derive(Clone, Copy)]
pub(super) struct Seen<'g> {
    word: *mut Revision,
    revision: Option<&'g Revision>,
    pub(super) life: Life,
    /// Where the timer for this term is.
    pub(super) lane: LaneId,
}

impl Seen<'_> {
    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.word.addr() & CLOSED != 0
    }

    /// Whether a `pop` or a `take` has won it.
    #[cfg(any(feature = "serde", test))]
    pub(super) fn is_taken(&self) -> bool {
        self.word.addr() & TAKEN != 0
    }

    pub(super) fn is_passed(&self) -> bool {
        self.word.addr() & PASSED != 0
    }

    pub(super) fn is_unlisted(&self) -> bool {
        // Acquire pairs with `set_listed`.
        // Beyond loom: the reader's next `pop` pins first, and that fence acquires too.
        self.revision
            .is_some_and(|revision| revision.unlisted.load(Ordering::Acquire))
    }

    pub(super) fn set_listed(&self) {
        if let Some(revision) = self.revision {
            // Release pairs with `is_unlisted`, and passes on the relisting.
            revision.unlisted.store(false, Ordering::Release);
        }
    }
}

#[inline]
fn untagged(word: *mut Revision) -> *mut Revision {
    word.map_addr(|bits| bits & !(CLOSED | PASSED | TAKEN))
}

fn boxed(term: Term, lane: LaneId, unlisted: bool) -> *mut Revision {
    let unlisted = AtomicBool::new(unlisted);
    Box::into_raw(Box::new(Revision {
        term,
        lane,
        unlisted,
    }))
}

impl<T> Item<T> {
    /// `lanes` are those of the timers for its term and for its lifetime.
    #[inline]
    pub(super) fn new(
        value: T,
        spare: Option<Arc<Spare<T>>>,
        issuer: Issuer,
        Life { origin, term, .. }: Life,
        (first_lane, lifetime_lane): (LaneId, LaneId),
    ) -> Box<Self> {
        let state = if term == Term::first(&origin) {
            ptr::null_mut()
        } else {
            boxed(term, first_lane, false)
        };
        Box::new(Self {
            state: AtomicPtr::new(state),
            issuer,
            origin,
            spare,
            loans: AtomicU32::new(0),
            first_lane,
            lifetime_lane,
            value: UnsafeCell::new(ManuallyDrop::new(value)),
        })
    }

    /// # Safety
    ///
    /// The caller stays pinned while it borrows the item, or has closed it.
    #[inline]
    pub(super) unsafe fn see(&self) -> Seen<'_> {
        // Acquire pairs with `swap_state`.
        let word = self.state.load(Ordering::Acquire);
        // SAFETY: a replaced revision outwaits pinned threads, and the last lives with the item.
        let revision = unsafe { untagged(word).as_ref() };
        let (term, lane) = match revision {
            Some(revision) => (revision.term, revision.lane),
            None => (Term::first(&self.origin), self.first_lane),
        };
        let (origin, soft) = (self.origin, self.spare.is_some());
        Seen {
            word,
            revision,
            life: Life { origin, term, soft },
            lane,
        }
    }

    #[inline]
    fn swap_state(&self, seen: &Seen<'_>, new: *mut Revision) -> bool {
        // Release pairs with `see`.
        !seen.is_closed()
            && self
                .state
                .compare_exchange(seen.word, new, Ordering::Release, Ordering::Relaxed)
                .is_ok()
    }

    /// Wins the item, if its state is still as seen.
    #[inline]
    pub(super) fn close(&self, seen: &Seen<'_>, cause: Cause) -> bool {
        let taken = if cause == Cause::Removed { TAKEN } else { 0 };
        self.swap_state(seen, seen.word.map_addr(|bits| bits | CLOSED | taken))
    }

    /// Notes that searches may skip the item from now on, if its state is still as seen.
    pub(super) fn pass(&self, seen: &Seen<'_>) -> bool {
        seen.is_passed() || self.swap_state(seen, seen.word.map_addr(|bits| bits | PASSED))
    }

    /// Starts a new term, if the state is still as seen.
    ///
    /// # Safety
    ///
    /// `bin` is one that the item's readers keep alive.
    pub(super) unsafe fn revise(
        &self,
        seen: &Seen<'_>,
        (term, lane): (Term, LaneId),
        unlisted: bool,
        bin: &mut Bin,
    ) -> bool {
        let new = boxed(term, lane, unlisted);
        let won = self.swap_state(seen, new);
        if !won {
            // SAFETY: it was boxed above, and never shared.
            drop(unsafe { Box::from_raw(new) });
        } else if let Some(old) = NonNull::new(untagged(seen.word)) {
            // SAFETY: it is a box, which this call has just unlinked.
            bin.retire(unsafe { Retired::boxed(old) }, size_of::<Revision>());
        }
        won
    }

    /// Moves the value out, unless it is on loan. Either way, no new loan is made.
    ///
    /// # Safety
    ///
    /// The caller closed the item, and calls this once.
    #[inline]
    pub(super) unsafe fn move_out(&self) -> Result<T, OnLoan<'_, T>> {
        // Acquire pairs with both ends of a loan: its reads are over, or its set-up is seen.
        let unlent = self
            .loans
            .compare_exchange(0, MOVED, Ordering::Acquire, Ordering::Acquire);
        if unlent.is_err() {
            self.loans.fetch_or(CLONED, Ordering::Relaxed);
            return Err(OnLoan(self));
        }
        // SAFETY: `MOVED` keeps out every reader, and the destructor.
        Ok(self
            .value
            .with_mut(|value| unsafe { ManuallyDrop::take(&mut *value) }))
    }

    /// Shows `read` the value, unless the item has been handed over.
    #[cfg(any(feature = "serde", test))]
    pub(super) fn lend<R>(&self, read: impl FnOnce(&T) -> R) -> Option<R>
    where
        T: Sync,
    {
        struct Loan<'a>(&'a AtomicU32);

        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                // Release pairs with `move_out`.
                self.0.fetch_sub(1, Ordering::Release);
            }
        }

        let add = |loans| (loans & (MOVED | CLONED) == 0).then_some(loans + 1);
        // Release pairs with `move_out`, whose caller then needs the lender's way to clone.
        self.loans
            .fetch_update(Ordering::Release, Ordering::Relaxed, add)
            .ok()?;
        let _loan = Loan(&self.loans);
        // SAFETY: a value on loan is not moved.
        Some(self.value.with(|value| read(unsafe { &*value })))
    }
}

/// A value that a snapshot was reading when its item was won. It stays in the item.
pub(super) struct OnLoan<'a, T>(&'a Item<T>);

impl<T> OnLoan<'_, T> {
    pub(super) fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        // SAFETY: it is never moved now, and there was a loan, so `T` is `Sync`.
        self.0.value.with(|value| read(unsafe { &*value }))
    }
}

impl<T> Drop for Item<T> {
    #[inline]
    fn drop(&mut self) {
        let revision = untagged(self.state.load(Ordering::Relaxed));
        if !revision.is_null() {
            // SAFETY: it is a box, and the last revision belongs to the item.
            drop(unsafe { Box::from_raw(revision) });
        }
        if self.loans.load(Ordering::Relaxed) & MOVED == 0 {
            // SAFETY: it has not been moved, and nothing else can reach the item.
            let value = self
                .value
                .with_mut(|value| unsafe { ManuallyDrop::take(&mut *value) });
            // Both destructors may panic, and a panic during unwinding would abort.
            let spare = panic::catch_unwind(AssertUnwindSafe(|| drop(self.spare.take())));
            drop(value);
            spare.unwrap_or_else(|payload| panic::resume_unwind(payload));
        }
    }
}
