//! A key or value that notices a leak, a double drop or a use after its drop, and panics on request.

use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, Instant};
use std::{cmp, fmt, panic, process, ptr, thread};

use super::cells::Cells;
use super::heap;

/// The user's code that a store may call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Drop,
    Clone,
    Hash,
    /// Also the ordering comparisons.
    Eq,
}

impl Hook {
    pub const ALL: [Self; 4] = [Self::Drop, Self::Clone, Self::Hash, Self::Eq];
}

/// Makes [`Tracked`] values, and follows each of them and their clones. Copies share one record.
///
/// A store contains panics in destructors, so faults are counted, and a test must end with
/// [`assert_all_dropped`](Self::assert_all_dropped) or [`assert_sound`](Self::assert_sound).
#[derive(Clone, Copy)]
pub struct Tracker(&'static Record);

#[derive(Default)]
struct Record {
    /// By serial number, 1 once dropped.
    is_dropped: Cells,
    made: AtomicU64,
    live: AtomicU64,
    double_drops: AtomicU64,
    uses_after_drop: AtomicU64,
    /// By hook, the calls up to and including the one that panics, or `ALWAYS`, or 0 for never.
    fuses: [AtomicI64; Hook::ALL.len()],
    panics: AtomicU64,
}

const ALWAYS: i64 = -1;

impl Tracker {
    pub fn new() -> Self {
        Self(heap::immortal(Record::default()))
    }

    /// A value that compares and hashes as `value`.
    pub fn make(self, value: u64) -> Tracked {
        let serial = self.0.made.fetch_add(1, Relaxed);
        self.0.live.fetch_add(1, Relaxed);
        Tracked {
            value,
            serial,
            tracker: self,
            seal: seal(value, serial, self),
        }
    }

    /// Values made or cloned so far.
    pub fn made(self) -> u64 {
        self.0.made.load(Relaxed)
    }

    /// Values not yet dropped.
    pub fn live(self) -> u64 {
        self.0.live.load(Relaxed)
    }

    /// Lets `calls` calls of `hook` pass, and has the next one panic. The panic prints nothing.
    pub fn panic_after(self, hook: Hook, calls: u32) {
        self.0.fuses[hook as usize].store(i64::from(calls) + 1, Relaxed);
    }

    /// Has every call of `hook` panic, unless its thread is already unwinding.
    pub fn panic_always(self, hook: Hook) {
        self.0.fuses[hook as usize].store(ALWAYS, Relaxed);
    }

    /// Cancels the panics that were asked for.
    pub fn calm(self) {
        self.0.fuses.iter().for_each(|fuse| fuse.store(0, Relaxed));
    }

    /// How many panics have been raised on request.
    pub fn panics(self) -> u64 {
        self.0.panics.load(Relaxed)
    }

    /// Asserts that no value was dropped twice, or used after its drop.
    #[track_caller]
    pub fn assert_sound(self) {
        assert_eq!(self.0.double_drops.load(Relaxed), 0, "double drops");
        assert_eq!(self.0.uses_after_drop.load(Relaxed), 0, "uses after drop");
    }

    /// Asserts soundness, and that nothing leaked. It gives the epoch time to free what it holds.
    #[track_caller]
    pub fn assert_all_dropped(self) {
        self.assert_all_dropped_within(Duration::from_secs(10));
    }

    #[track_caller]
    pub fn assert_all_dropped_within(self, patience: Duration) {
        let start = Instant::now();
        while self.live() > 0 && start.elapsed() < patience {
            crossbeam_epoch::pin().flush();
            thread::yield_now();
        }
        self.assert_sound();
        assert_eq!(self.live(), 0, "values leaked, of {}", self.made());
    }

    fn enter(self, hook: Hook) {
        let burn = |calls| (calls > 0).then(|| calls - 1);
        let fuse = self.0.fuses[hook as usize].fetch_update(Relaxed, Relaxed, burn);
        if matches!(fuse, Ok(1) | Err(ALWAYS)) && !thread::panicking() {
            self.0.panics.fetch_add(1, Relaxed);
            panic::resume_unwind(Box::new(hook));
        }
    }
}

/// See [`Tracker`]. It owns no heap memory.
pub struct Tracked {
    value: u64,
    serial: u64,
    tracker: Tracker,
    /// A digest of the other fields, which freed or uninitialized memory will not match.
    seal: u64,
}

fn seal(value: u64, serial: u64, tracker: Tracker) -> u64 {
    let address = ptr::from_ref(tracker.0).addr() as u64;
    !(value ^ serial.rotate_left(21) ^ address.rotate_left(42)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl Tracked {
    pub fn get(&self) -> u64 {
        *self.as_number()
    }

    pub fn as_number(&self) -> &u64 {
        let record = self.record();
        if record.is_dropped.get(self.serial).load(Relaxed) != 0 {
            record.uses_after_drop.fetch_add(1, Relaxed);
        }
        &self.value
    }

    fn record(&self) -> &'static Record {
        if self.seal != seal(self.value, self.serial, self.tracker) {
            // There is no tracker to tell, and a panic might be contained.
            let _ = writeln!(io::stderr(), "a Tracked was read from freed memory");
            process::abort();
        }
        self.tracker.0
    }

    fn get_in(&self, hook: Hook) -> u64 {
        let value = self.get();
        self.tracker.enter(hook);
        value
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let record = self.record();
        if record.is_dropped.get(self.serial).swap(1, Relaxed) == 0 {
            record.live.fetch_sub(1, Relaxed);
        } else {
            record.double_drops.fetch_add(1, Relaxed);
        }
        self.tracker.enter(Hook::Drop);
    }
}

impl Clone for Tracked {
    fn clone(&self) -> Self {
        let value = self.get_in(Hook::Clone);
        self.tracker.make(value)
    }
}

impl Hash for Tracked {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.get_in(Hook::Hash).hash(state);
    }
}

impl PartialEq for Tracked {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Tracked {}

impl PartialOrd for Tracked {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Tracked {
    fn cmp(&self, other: &Self) -> cmp::Ordering {
        self.get_in(Hook::Eq).cmp(&other.get())
    }
}

impl fmt::Debug for Tracked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tracked({})", self.get())
    }
}
