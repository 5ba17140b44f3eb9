//! The stores that a sweeper serves.
#![expect(
    clippy::disallowed_types,
    reason = "no store's call takes this lock, and none of the user's code runs under it"
)]

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};
use std::{fmt, mem};

use crate::stores::Store;
use crate::stores::common::Engine;

/// A list that any thread can read or add to while the sweeper is stuck.
#[derive(Default)]
pub(super) struct Roster(Mutex<Listed>);

#[derive(Default)]
struct Listed {
    /// By address, which no other store can have while its `Weak` is here.
    all: HashMap<usize, Weak<dyn Engine>>,
    /// Those that the sweeper's thread has yet to take.
    new: Vec<Weak<dyn Engine>>,
}

impl Roster {
    pub(super) fn add(&self, store: &impl Store) {
        let store = store.engine().downgrade();
        let Listed { all, new } = &mut *self.lock();
        // A sweeper that is stuck forgets none. Each of these scans is paid for by as many adds.
        if new.len() == new.capacity() {
            new.retain(|store| is_alive(store) || all.remove(&address(store)).is_none());
            new.reserve(new.len());
        }
        if all.insert(address(&store), store.clone()).is_none() {
            new.push(store);
        }
    }

    /// The stores that have been added since the last call.
    pub(super) fn take_new(&self) -> Vec<Weak<dyn Engine>> {
        mem::take(&mut self.lock().new)
    }

    pub(super) fn forget(&self, store: &Weak<dyn Engine>) {
        self.lock().all.remove(&address(store));
    }

    /// The stores that still have a handle.
    pub(super) fn alive(&self) -> Vec<Weak<dyn Engine>> {
        let all = &self.lock().all;
        all.values().filter(|s| is_alive(s)).cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, Listed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Roster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Roster").finish_non_exhaustive()
    }
}

fn address(store: &Weak<dyn Engine>) -> usize {
    store.as_ptr().addr()
}

fn is_alive(store: &Weak<dyn Engine>) -> bool {
    store.strong_count() > 0
}
