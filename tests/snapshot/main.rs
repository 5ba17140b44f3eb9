//! `save`, `restore` and `merge` on every store, and checkpoints.
#![cfg(feature = "serde")]

#[path = "../common/mod.rs"]
mod common;

/// The bytes that a store saves.
macro_rules! saved {
    ($store:expr) => {{
        let mut bytes = Vec::new();
        $store.save(&mut bytes).unwrap();
        bytes
    }};
}

mod checkpoint;
mod damage;
mod exercise;
mod files;
mod fixtures;
mod memory;
mod merge;
mod merge_threads;
mod model;
mod moved;
mod owners;
mod retain;
mod settings;
mod threads;
mod types;
mod wire;

use std::mem;
use std::sync::{Arc, Mutex};

use transom::{Cause, ManualClock, Notice};

fn clock_at(second: u64) -> ManualClock {
    ManualClock::new(common::at(second))
}

/// Collects the values and causes of notices.
#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<(u64, Cause)>>>);

impl Heard {
    fn note(&self, value: u64, cause: Cause) {
        self.0.lock().unwrap().push((value, cause));
    }

    fn listener<K>(&self) -> impl Fn(Notice<'_, K, u64>) + Send + Sync + use<K> {
        let heard = self.clone();
        move |notice| heard.note(*notice.value(), notice.cause())
    }

    /// What was heard since the last call, by value.
    fn take(&self) -> Vec<(u64, Cause)> {
        let mut heard = mem::take(&mut *self.0.lock().unwrap());
        heard.sort_by_key(|(value, _)| *value);
        heard
    }
}
