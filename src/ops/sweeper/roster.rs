//! The stores that a sweeper serves.

use std::sync::Weak;

use crate::reclaim::{self, RcuCell};
use crate::stores::Store;
use crate::stores::common::Engine;

/// A list that any thread can read or add to while the sweeper is stuck.
pub(super) struct Roster(RcuCell<Vec<Weak<dyn Engine>>>);

impl Roster {
    pub(super) fn new() -> Self {
        Self(RcuCell::new(Vec::new()))
    }

    pub(super) fn add(&self, store: &impl Store) {
        let new = store.engine().downgrade();
        self.0.update(|stores| {
            let others = stores.iter().filter(|store| !store.ptr_eq(&new));
            others.chain([&new]).filter(is_alive).cloned().collect()
        });
    }

    /// Whether it lists exactly `stores`, and each still has a handle.
    pub(super) fn matches<'a>(
        &self,
        stores: impl ExactSizeIterator<Item = &'a Weak<dyn Engine>>,
    ) -> bool {
        let guard = reclaim::pin();
        let listed = self.0.load(&guard);
        let is_same = |(a, b): (&Weak<_>, _)| a.ptr_eq(b) && is_alive(&a);
        listed.len() == stores.len() && listed.iter().zip(stores).all(is_same)
    }

    /// The stores that still have a handle. It forgets the others.
    pub(super) fn alive(&self) -> Vec<Weak<dyn Engine>> {
        let keep = |stores: &Vec<_>| stores.iter().filter(is_alive).cloned().collect::<Vec<_>>();
        let guard = reclaim::pin();
        let listed = self.0.load(&guard);
        let alive = keep(&listed);
        if alive.len() < listed.len() {
            self.0.update(keep);
        }
        alive
    }
}

fn is_alive(store: &&Weak<dyn Engine>) -> bool {
    store.strong_count() > 0
}
