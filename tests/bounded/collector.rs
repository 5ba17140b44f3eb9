//! The stores share no collector with the rest of the program.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread;

use transom::{Dedup, ManualClock, TtlMap, Window, WindowSet};

use crate::common::kit::Stores;
use crate::common::{Tracker, alone, secs};

#[test]
fn no_call_runs_another_crates_destructor() {
    alone(|| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        let stores = Stores::<u64>::new(secs(10), &clock);
        let (set, dedup): (WindowSet<u64>, Dedup<u64>) = (stores.get(), stores.get());
        let foreign = tracker.make(0);
        let guard = crossbeam_epoch::pin();
        guard.defer(move || drop(foreign));
        guard.flush();
        drop(guard);
        for n in 0..2_000 {
            stores.write(n);
            set.insert_with_ttl(n, secs(5));
            dedup.set_horizon(secs(10 + n % 2)).unwrap();
            clock.advance(secs(1));
        }
        stores
            .iter()
            .for_each(|store| _ = store.sweep_at_most(usize::MAX));
        assert_eq!(tracker.live(), 1);
        tracker.assert_all_dropped();
    });
}

#[test]
fn another_crates_guard_holds_up_no_freeing() {
    alone(|| {
        let tracker = Tracker::new();
        let map = TtlMap::builder().max_len(1).build().unwrap();
        let _foreign = crossbeam_epoch::pin();
        (0..1_000).for_each(|n| map.insert(0, tracker.make(n)));
        map.sweep();
        assert_eq!(tracker.live(), 1);
    });
}

#[test]
fn a_thread_locals_destructor_may_write_after_the_threads_handle_has_gone() {
    struct WritesOnExit(Arc<Stores<u64>>);

    impl Drop for WritesOnExit {
        fn drop(&mut self) {
            (1..=500).for_each(|n| self.0.write(n));
            self.0.get::<Window<u64>>().sweep();
        }
    }

    thread_local!(static LAST: RefCell<Option<WritesOnExit>> = const { RefCell::new(None) });
    let stores = Arc::new(Stores::<u64>::new(secs(10), &ManualClock::default()));
    let theirs = Arc::clone(&stores);
    let work = move || {
        // Destructors run in the reverse order of first use.
        LAST.set(Some(WritesOnExit(Arc::clone(&theirs))));
        theirs.write(0);
    };
    thread::spawn(work).join().unwrap();
    for store in stores.iter() {
        assert_eq!(store.stats().resident, 501, "{store:?}");
    }
}
