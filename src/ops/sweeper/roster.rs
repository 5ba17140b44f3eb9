//! The stores that a sweeper serves.

use std::sync::Weak;

use crate::cores::support::Published;
use crate::stores::Store;
use crate::stores::common::Engine;

/// A list that any thread can read or add to while the sweeper is stuck.
pub(super) struct Roster(Published<Vec<Weak<dyn Engine>>>);

impl Roster {
    pub(super) fn new() -> Self {
        Self(Published::new(Vec::new()))
    }

    pub(super) fn add(&self, store: &impl Store) {
        let new = store.engine().downgrade();
        self.0.update(|stores| {
            let others = stores.iter().filter(|store| !store.ptr_eq(&new));
            others.chain([&new]).filter(is_alive).cloned().collect()
        });
    }

    /// The stores that still have a handle. It forgets the others.
    pub(super) fn alive(&self) -> Vec<Weak<dyn Engine>> {
        let keep = |stores: &Vec<_>| stores.iter().filter(is_alive).cloned().collect::<Vec<_>>();
        let guard = crossbeam_epoch::pin();
        let listed = self.0.load(&guard);
        let alive = keep(listed);
        if alive.len() < listed.len() {
            self.0.update(keep);
        }
        alive
    }
}

fn is_alive(store: &&Weak<dyn Engine>) -> bool {
    store.strong_count() > 0
}
