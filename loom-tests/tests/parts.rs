//! The reference counts of a keyed entry and of a block, and the naming of an entry's latest timer.
//!
//! Inside a store, the fence of a pin or the claim of a lane lies on nearly every path between two
//! holders, and hides a weak ordering. So these files are compiled into this test, and used alone.
#![cfg(crossbeam_loom)]
#![allow(unexpected_cfgs)] // The features in those files are the library's.

#[allow(unused)]
#[path = "../../src/base/mod.rs"]
mod base;
#[allow(unused)]
#[path = "../../src/cores/keyed/logs/block.rs"]
mod block;
#[allow(unused)]
#[path = "../../src/cores"]
mod cores {
    pub(crate) mod index;
    pub(crate) mod lanes;
    pub(crate) mod support;
    pub(crate) mod wheel;
}
#[allow(unused)]
#[path = "../../src/cores/keyed/entry.rs"]
mod entry;

use std::sync::Arc;

use base::public::*;
use base::sync::{AtomicBool, Ordering};
use base::time::Deadline;
use block::{NewBlock, SharedBlock};
use cores::index::{Hint, KeyHash};
use cores::lanes::LaneId;
use cores::support::Bin;
use entry::{Entry, Held, LatestTimer};
use transom_loom_tests::{Payload, model, spawn};

/// As much of the library's trait as an entry needs.
trait Kind: Send + Sync + Sized + 'static {
    type Key: Send + Sync + 'static;
    type Body: Send + Sync + 'static;
    type Filing: Copy + Send;

    const COUNT_BITS: u32 = u32::BITS;
    const POINTS_ON: bool = false;

    fn prefetch(_: Hint) {}

    fn due(_: &Self::Body, _: Self::Filing) -> Deadline {
        Deadline::NEVER
    }
}

struct Bare;

impl Kind for Bare {
    type Key = Payload;
    type Body = ();
    type Filing = ();
}

/// Two threads each read through a reference and let go: one by `drop`, and the other by each of
/// `drop` and `release`. The payload's own drop must come after both reads.
fn last_holder_frees<H: Send + 'static>(
    share: fn() -> [H; 2],
    read: fn(&H) -> u64,
    release: fn(H, &mut Bin),
) {
    for let_go in [|held, _: &mut Bin| drop(held), release] {
        model(move || {
            let [mine, theirs] = share();
            let other = spawn(move || {
                assert_eq!(read(&theirs), 1);
                let_go(theirs, &mut Bin::default());
            });
            assert_eq!(read(&mine), 1);
            drop(mine);
            other.join();
            assert_eq!(Payload::live(), 0);
        });
    }
}

#[test]
fn an_entry_is_freed_after_all_its_holders_reads() {
    let share = || {
        let entry = Entry::<Bare>::allocate(KeyHash::FIRST, 0, Payload::new(1), ());
        // SAFETY: it was made with two references.
        [(); 2].map(|()| unsafe { Held::from_raw(entry) })
    };
    last_holder_frees(share, |held| held.key.get(), Held::release);
}

#[test]
fn a_block_is_freed_after_all_its_holders_reads() {
    let share = || {
        let mut new = NewBlock::new(1, Timestamp::MIN);
        new.push((Timestamp::MIN, Payload::new(1)));
        let header = std::ptr::NonNull::new(new.finish(0)).unwrap();
        std::mem::forget(new);
        // SAFETY: it is the reference that `new` had.
        let first = unsafe { SharedBlock::<Payload>::from_raw(header) };
        [first.get().share(), first]
    };
    last_holder_frees(
        share,
        |block| block.get().get(0).1.get(),
        SharedBlock::release,
    );
}

#[test]
fn the_later_of_two_timers_is_filed_knowing_both_writes() {
    model(|| {
        let (latest, _) = LatestTimer::new(LaneId(0), Deadline::NEVER);
        let shared = Arc::new((latest, [(); 2].map(|()| AtomicBool::new(false))));
        let write = |(latest, written): &(LatestTimer, [AtomicBool; 2]), me: usize| {
            written[me].store(true, Ordering::Relaxed);
            let (filing, _) = latest.supersede(LaneId(0));
            (filing, written[1 - me].load(Ordering::Relaxed))
        };
        let other = Arc::clone(&shared);
        let other = spawn(move || write(&other, 1));
        let writes = [write(&shared, 0), other.join()];
        let wanted = writes
            .iter()
            .filter(|(filing, _)| shared.0.is_latest(*filing));
        assert_eq!(Vec::from_iter(wanted.map(|&(_, saw)| saw)), [true]);
    });
}
