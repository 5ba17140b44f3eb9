//! Values that callers are loading for absent keys, and how a removal cancels those loads.
//!
//! A load that began before its key was removed may have read what the removal was meant to
//! invalidate, so it must not be stored.
//!
//! # Rules
//!
//! * A load is **listed** before the user's closure starts, and until its write has ended.
//! * The load's write looks its key up, fences, checks that it is not cancelled, and then does its CAS.
//! * A removal **cancels** each listed load of its key, fences, and freezes the word that has the key's
//!   free bucket. Only then does it look for a value to remove. So a load either sees that it is cancelled,
//!   or loses its CAS and looks again, or has stored its value where the removal finds it.

use super::raw::RawTable;
use crate::base::sync::{AtomicUsize, Ordering, fence};
use crate::keyed::Shareable;
use crate::keyed::trie::KeyHash;
use crate::per_cpu::{Claim, Pool};
use crate::reclaim::{self, Atomic, OnceBox, Weight};

/// The tag on a listing whose load has been cancelled.
const CANCELLED: usize = 1;

struct Loading<T> {
    hash: KeyHash,
    key: T,
}

/// Null while its slot of the pool is free.
type Listing<T> = Atomic<Box<Loading<T>>, CANCELLED>;

/// A table's loads. The first of them makes the list.
pub(super) struct Loads<T>(OnceBox<List<T>>);

struct List<T> {
    /// Spares a removal the look at each listing.
    in_flight: AtomicUsize,
    listings: Pool<Listing<T>, ()>,
}

/// One load, which is listed until this is dropped.
pub(crate) struct Load<'t, T: Shareable> {
    table: &'t RawTable,
    loads: &'t List<T>,
    listing: Claim<'t, Listing<T>, ()>,
}

impl<T: Shareable> Loads<T> {
    pub(super) fn new() -> Self {
        Self(OnceBox::new())
    }

    /// Lists a load of `key`, which the caller is about to start.
    pub(super) fn begin<'t>(&'t self, table: &'t RawTable, hash: KeyHash, key: T) -> Load<'t, T> {
        let loads = self.0.get_or_init(|| List {
            in_flight: AtomicUsize::new(0),
            listings: Pool::new(),
        });
        let listing = loads.listings.claim_for(0, |_| (Atomic::new(None), ()));
        listing.shared().fill(Box::new(Loading { hash, key }));
        loads.in_flight.fetch_add(1, Ordering::Relaxed);
        // A removal that follows a change to the user's source then finds this listing, or else the
        // load reads that change.
        // Beyond loom: the other half of that pairing is in the user's code.
        fence(Ordering::SeqCst);
        Load {
            table,
            loads,
            listing,
        }
    }

    /// Cancels the loads whose keys are `removed`.
    #[inline]
    pub(super) fn cancel(&self, table: &RawTable, mut removed: impl FnMut(KeyHash, &T) -> bool) {
        // Acquire pairs with the end of a load, so that the removal finds what that stored.
        let is_busy = |loads: &&List<_>| loads.in_flight.load(Ordering::Acquire) > 0;
        let Some(loads) = self.0.get().filter(is_busy) else {
            return;
        };
        let guard = reclaim::pin();
        for listing in loads.listings.iter() {
            let seen = listing.load_tagged(&guard);
            if let Some(load) = seen.target.filter(|load| removed(load.hash, &load.key)) {
                // If this fails, the load has ended or another removal has cancelled it.
                listing.tag(seen, CANCELLED);
                // Pairs with the fence in `is_cancelled`.
                fence(Ordering::SeqCst);
                table.seek(load.hash, &guard).freeze_vacancy(load.hash);
            }
        }
    }
}

impl<T: Shareable> Load<'_, T> {
    /// Whether its key has been removed since it began. Ask after each look-up of the key.
    pub(crate) fn is_cancelled(&self) -> bool {
        // Pairs with the fence in `Loads::cancel`.
        fence(Ordering::SeqCst);
        self.listing.shared().load_tagged(&reclaim::pin()).tags == CANCELLED
    }
}

impl<T: Shareable> Drop for Load<'_, T> {
    fn drop(&mut self) {
        let (listing, guard) = (self.listing.shared(), reclaim::pin());
        // Only a cancellation can come between, and only once.
        let unlisted = loop {
            if let Ok(replaced) = listing.replace(listing.load_tagged(&guard), None, &guard) {
                break replaced.old.expect("the load was listed");
            }
        };
        drop(guard);
        // Release pairs with `Loads::cancel`.
        // Beyond loom: the fence that stands for the SeqCst CAS of the load's write releases too.
        self.loads.in_flight.fetch_sub(1, Ordering::Release);
        let mut local = self.table.locals.claim();
        let weight = Weight::holding::<T>(1, size_of::<Loading<T>>());
        local.retired().retire(unlisted, weight);
        local.deliver_and_free(self.table);
    }
}
