//! One item, and the word on which every race for it is decided.
//!
//! `state` points to the item's current [`Revision`], or is null while the push still describes it.
//! A revision's term never changes, so one CAS both checks the deadlines and acts on them:
//!
//! | Call | CAS |
//! |---|---|
//! | `pop`, `take`, expiry | sets `Closed`, for good, and the first two also `Taken`. The winner owns the item |
//! | `renew`, the prompt | installs a new revision, and clears the other tags |
//! | `pop`, on skipping a stale item | sets `Passed`, so that a renewal knows to relist it |
//! | a timer, on finding a stale item | sets `Posted`, so that later timers leave the prompt to its outbox |
//!
//! The race for the value is decided separately, in `loans`, because a snapshot may be cloning it just
//! as the winner wants to move it out. The winner does not wait: it takes a clone too, and the original is
//! dropped with the item. Only if that clone panics does it wait for the original, which would otherwise be lost.
//!
//! An item expires on time even while its prompt is running, but the notice must not come before the prompt. So
//! `notice_holds` counts each prompt under way, and one for the expiry. Whoever releases the last reports the item.

use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use super::life::{Life, Origin, Term};
use super::log::LogEntry;
use super::ticket::{Issuer, Ticket};
use crate::base::sync::{AtomicBool, AtomicU32, Ordering, UnsafeCell, fence, yield_now};
use crate::reclaim::{Atomic, RetireList, Tagged, Weight};

/// A flag in `state`.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Closed = 1,
    Passed = 2,
    Posted = 4,
    /// Closed by a `pop` or a `take`.
    Taken = 8 | 1,
}

/// In `loans`, above the count: the value has been moved out.
const MOVED: u32 = 1 << 31;
/// In `loans`: the winner found the value on loan, and so clones it.
const CLONED: u32 = 1 << 30;

/// The clone that prompts borrow, so that they never touch a value that `take` can move.
pub(super) struct PromptCopy<T>(T);

// SAFETY: the only constructor requires `T: Sync`.
unsafe impl<T> Sync for PromptCopy<T> {}

impl<T> PromptCopy<T> {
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
#[repr(align(16))] // its address has room for the four tags
struct Revision {
    term: Term,
    /// Whether searches may still be skipping the item, since its renewal has yet to relist it.
    unlisted: AtomicBool,
}

pub(super) struct Item<T> {
    state: Atomic<Box<Revision>, { align_of::<Revision>() - 1 }>,
    pub(super) issuer: Issuer,
    origin: Origin,
    /// Present if the queue revalidates.
    pub(super) prompt_copy: Option<Arc<PromptCopy<T>>>,
    loans: AtomicU32,
    notice_holds: AtomicU32,
    value: UnsafeCell<ManuallyDrop<T>>,
}

// SAFETY: one thread moves the value out. Several read it at once only during a loan, and `lend`
// requires `T: Sync`.
unsafe impl<T: Send> Sync for Item<T> {}

/// A reading of an item's state, valid while the reader stays pinned.
#[derive(Clone, Copy)]
pub(super) struct Seen<'g> {
    word: Tagged<'g, Box<Revision>>,
    pub(super) life: Life,
}

impl Seen<'_> {
    #[inline]
    pub(super) fn is(&self, tag: Tag) -> bool {
        self.word.tags & tag as usize == tag as usize
    }

    pub(super) fn is_unlisted(&self) -> bool {
        // Acquire pairs with `ensure_listed`.
        // Beyond loom: the reader's next `pop` pins first, and that fence acquires too.
        self.word
            .target
            .is_some_and(|revision| revision.unlisted.load(Ordering::Acquire))
    }
}

impl Revision {
    fn new(term: Term, unlisted: bool) -> Box<Self> {
        let unlisted = AtomicBool::new(unlisted);
        Box::new(Self { term, unlisted })
    }
}

/// An item in the log, for as long as the reader stays pinned.
pub(super) type ItemRef<'g, T> = LogEntry<'g, Item<T>>;

impl<'g, T: Send + 'static> ItemRef<'g, T> {
    pub(super) fn ticket(&self) -> Ticket {
        let (issuer, number) = (self.entry.issuer, self.leaf.number);
        Ticket { issuer, number }
    }

    #[inline]
    pub(super) fn see(&self) -> Seen<'g> {
        let item = self.entry;
        let word = item.state.load_tagged(self.leaf.guard);
        let term = (word.target).map_or(Term::first(&item.origin), |revision| revision.term);
        let (origin, soft) = (item.origin, item.prompt_copy.is_some());
        let life = Life { origin, term, soft };
        Seen { word, life }
    }

    /// The item's state, unless a call has closed it.
    #[inline]
    pub(super) fn open(&self) -> Option<Seen<'g>> {
        Some(self.see()).filter(|seen| !seen.is(Tag::Closed))
    }

    /// Sets a tag, if the state is still as seen. Whoever closes the item has won it.
    #[inline]
    pub(super) fn tag(&self, seen: &Seen<'_>, tag: Tag) -> bool {
        !seen.is(Tag::Closed) && self.entry.state.tag(seen.word, tag as usize)
    }

    /// Starts a new term, if the state is still as seen.
    pub(super) fn revise(
        &self,
        seen: &Seen<'g>,
        term: Term,
        unlisted: bool,
        retired: &mut RetireList,
    ) -> bool {
        // A revision would clear `Closed`, and the item could be won twice.
        assert!(!seen.is(Tag::Closed));
        let new = Some(Revision::new(term, unlisted));
        let Ok(replaced) = self.entry.state.replace(seen.word, new, self.leaf.guard) else {
            return false;
        };
        if let Some(old) = replaced.old {
            retired.retire(old, Weight::plain(size_of::<Revision>()));
        }
        // Pairs with the fence in `Cover::take`.
        fence(Ordering::SeqCst);
        true
    }

    /// Finishes the renewal that made `seen`, so that `pop` finds the item.
    pub(super) fn ensure_listed(&self, seen: &Seen<'_>) {
        if let Some(revision) = seen.word.target.filter(|_| seen.is_unlisted()) {
            self.relist();
            // Release pairs with `is_unlisted`, and passes on the relisting.
            revision.unlisted.store(false, Ordering::Release);
        }
    }
}

impl<T> Item<T> {
    #[inline]
    pub(super) fn new(
        value: T,
        prompt_copy: Option<Arc<PromptCopy<T>>>,
        issuer: Issuer,
        Life { origin, term, .. }: Life,
    ) -> Self {
        let revision = (term != Term::first(&origin)).then(|| Revision::new(term, false));
        Self {
            state: Atomic::new(revision),
            issuer,
            origin,
            prompt_copy,
            loans: AtomicU32::new(0),
            notice_holds: AtomicU32::new(1),
            value: UnsafeCell::new(ManuallyDrop::new(value)),
        }
    }

    /// Holds back the notice of its expiry, unless that is being reported.
    pub(super) fn hold_notice(&self) -> bool {
        let add = |holds| (holds > 0).then_some(holds + 1);
        (self.notice_holds)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)
            .is_ok()
    }

    /// Releases a prompt's hold or the expiry's, and says whether it was the last.
    pub(super) fn release_notice(&self) -> bool {
        // AcqRel pairs with itself: whoever reports comes after the expiry and every prompt.
        self.notice_holds.fetch_sub(1, Ordering::AcqRel) == 1
    }

    /// Moves the value out, or if it is on loan, gives its `clone`. Either way, no new loan is made.
    /// If `clone` gives nothing, this waits for the loans to end, and then moves the value out.
    ///
    /// # Panics
    ///
    /// If it has been called before.
    #[inline(always)]
    pub(super) fn take_value(&self, clone: impl FnOnce(&T) -> Option<T>) -> T {
        let end_loans = |loans| match loans {
            0 => Some(MOVED),
            _ => (loans & (MOVED | CLONED) == 0).then_some(loans | CLONED),
        };
        // Acquire pairs with both ends of a loan: its reads are over, or its set-up is seen.
        let loans = (self.loans).fetch_update(Ordering::Acquire, Ordering::Relaxed, end_loans);
        if loans.expect("an item is won once") > 0 {
            // SAFETY: `CLONED` keeps the value in place. There was a loan, so `T` is `Sync`.
            if let Some(copy) = self.value.with(|value| clone(unsafe { &*value })) {
                return copy;
            }
            // Acquire pairs with the end of a loan.
            while self.loans.load(Ordering::Acquire) != CLONED {
                yield_now();
            }
            self.loans.store(MOVED, Ordering::Relaxed);
        }
        // SAFETY: `MOVED` keeps out every reader, and the destructor.
        (self.value).with_mut(|value| unsafe { ManuallyDrop::take(&mut *value) })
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
                // Release pairs with `take_value`.
                self.0.fetch_sub(1, Ordering::Release);
            }
        }

        let add = |loans| (loans & (MOVED | CLONED) == 0).then_some(loans + 1);
        // Release pairs with `take_value`, whose caller then needs the lender's way to clone.
        self.loans
            .fetch_update(Ordering::Release, Ordering::Relaxed, add)
            .ok()?;
        let _loan = Loan(&self.loans);
        // SAFETY: a value on loan is not moved.
        Some(self.value.with(|value| read(unsafe { &*value })))
    }
}

impl<T> Drop for Item<T> {
    #[inline]
    fn drop(&mut self) {
        if self.loans.load(Ordering::Relaxed) & MOVED == 0 {
            // SAFETY: it has not been moved, and nothing else can reach the item.
            let value = (self.value).with_mut(|value| unsafe { ManuallyDrop::take(&mut *value) });
            // Both destructors may panic, and a panic during unwinding would abort.
            let prompt_copy =
                panic::catch_unwind(AssertUnwindSafe(|| drop(self.prompt_copy.take())));
            drop(value);
            prompt_copy.unwrap_or_else(|payload| panic::resume_unwind(payload));
        }
    }
}
