//! A `WindowMap` or a `RollupMap` with one key, its clock and its notices.

use std::sync::{Arc, Mutex};

use transom::{Cause, ManualClock, Store, Timestamp};
use transom_loom_tests::unexplored;

pub fn at(secs: u64) -> Timestamp {
    Timestamp::from_secs(secs)
}

/// Each is a value, or the sum of a time slot, and why it left.
pub type Notices = Vec<(u64, Cause)>;

type Note = Box<dyn Fn(u64, Cause) + Send + Sync>;

#[derive(Clone)]
pub struct MapRig<M> {
    pub map: M,
    pub clock: ManualClock,
    notices: Arc<Mutex<Notices>>,
}

impl<M: Store> MapRig<M> {
    /// `build` is given the clock, and what its listener must call.
    pub fn build(build: impl FnOnce(ManualClock, Note) -> M, fill: impl FnOnce(&Self)) -> Self {
        unexplored(|| {
            let (clock, notices) = (ManualClock::default(), Arc::new(Mutex::new(Vec::new())));
            let log = Arc::clone(&notices);
            let note = move |value, cause| log.lock().unwrap().push((value, cause));
            let map = build(clock.clone(), Box::new(note));
            let rig = Self {
                map,
                clock,
                notices,
            };
            fill(&rig);
            rig
        })
    }

    /// What `read` gives after a sweep at `now`, and the notices in the order of their values.
    pub fn finish_with<R>(self, now: u64, read: impl FnOnce(&Self) -> R) -> (R, Notices) {
        unexplored(|| {
            self.clock.advance_to(at(now));
            self.map.sweep();
            let mut notices = self.notices.lock().unwrap().clone();
            notices.sort_by_key(|notice| notice.0);
            let result = read(&self);
            drop(self);
            (result, notices)
        })
    }
}
