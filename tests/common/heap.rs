//! The tests' global allocator.
//!
//! Each block opens with the account of the [`Meter`] that was watching when it was allocated, so
//! its free is credited to that meter on any thread, and tests that run in parallel never mix.
//! Freed blocks are overwritten, so that a use after free reads nonsense.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, PoisonError};

const OVERWRITTEN_BYTES: usize = 8 << 10;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

type Owner = Option<&'static Account>;

thread_local! {
    static OWNER: Cell<Owner> = const { Cell::new(None) };
    static INSIDE: AtomicBool = const { AtomicBool::new(false) };
}

#[derive(Debug, Default)]
struct Account {
    /// Smaller blocks are not counted in `allocations`.
    smallest: usize,
    allocations: AtomicUsize,
    live: AtomicUsize,
    peak: AtomicUsize,
    total: AtomicUsize,
}

/// Counts what is allocated inside [`watch`](Self::watch). Copies share their counts.
#[derive(Clone, Copy, Debug)]
pub struct Meter(&'static Account);

impl Meter {
    pub fn new() -> Self {
        Self(immortal(Account::default()))
    }

    /// A meter whose [`allocations`](Self::allocations) are only those of `bytes` or more.
    pub fn at_least(bytes: usize) -> Self {
        Self(immortal(Account {
            smallest: bytes,
            ..Account::default()
        }))
    }

    /// Charges what this thread allocates during `work` to this meter. Any number of threads may.
    pub fn watch<R>(self, work: impl FnOnce() -> R) -> R {
        charge(Some(self.0), work)
    }

    /// Charges all that this thread allocates from now on, for a thread that the test did not start.
    pub fn adopt_thread(self) {
        OWNER.set(Some(self.0));
    }

    /// How many times memory was allocated or reallocated.
    pub fn allocations(self) -> usize {
        self.0.allocations.load(Relaxed)
    }

    /// The bytes that no thread has freed yet.
    pub fn live(self) -> usize {
        self.0.live.load(Relaxed)
    }

    /// The bytes that were allocated, freed or not.
    pub fn total(self) -> usize {
        self.0.total.load(Relaxed)
    }

    /// The most that [`live`](Self::live) has been.
    pub fn peak(self) -> usize {
        self.0.peak.load(Relaxed)
    }
}

/// How many times this thread allocates during `work`.
pub fn allocations_in(work: impl FnOnce()) -> usize {
    let meter = Meter::new();
    meter.watch(work);
    meter.allocations()
}

/// Keeps a test's own bookkeeping off the meter that is watching.
pub fn unmetered<R>(work: impl FnOnce() -> R) -> R {
    charge(None, work)
}

fn charge<R>(owner: Owner, work: impl FnOnce() -> R) -> R {
    struct Restore(Owner);

    impl Drop for Restore {
        fn drop(&mut self) {
            OWNER.set(self.0);
        }
    }

    let _restore = Restore(OWNER.replace(owner));
    work()
}

/// Leaks `value`, but keeps it reachable, so that LeakSanitizer does not report it.
pub(super) fn immortal<T: Sync>(value: T) -> &'static T {
    static KEPT: Mutex<Vec<&'static dyn Sync>> = Mutex::new(Vec::new());
    unmetered(|| {
        let value = &*Box::leak(Box::new(value));
        let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
        kept.push(value);
        value
    })
}

/// Whether this thread is in the system's allocator, which has locks. A signal handler may ask.
pub(super) fn is_inside() -> bool {
    INSIDE.with(|inside| inside.load(Relaxed))
}

fn inside<R>(system_call: impl FnOnce() -> R) -> R {
    INSIDE.with(|inside| {
        inside.store(true, Relaxed);
        compiler_fence(SeqCst);
        let result = system_call();
        compiler_fence(SeqCst);
        inside.store(false, Relaxed);
        result
    })
}

/// The layout of an owner followed by `layout`, and the offset of the latter.
fn with_owner(layout: Layout) -> Option<(Layout, usize)> {
    Layout::new::<Owner>().extend(layout).ok()
}

struct Metered;

// SAFETY: each block is the tail of a block from `System`, at an offset that keeps its alignment.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some((whole, offset)) = with_owner(layout) else {
            return std::ptr::null_mut();
        };
        // SAFETY: `whole` is not empty.
        let start = inside(|| unsafe { System.alloc(whole) });
        if start.is_null() {
            return start;
        }
        let owner = OWNER.get();
        if let Some(account) = owner {
            account
                .allocations
                .fetch_add(usize::from(layout.size() >= account.smallest), Relaxed);
            let before = account.live.fetch_add(layout.size(), Relaxed);
            account.total.fetch_add(layout.size(), Relaxed);
            account.peak.fetch_max(before + layout.size(), Relaxed);
        }
        // SAFETY: `whole` has room for the owner at its start, and the caller's block at `offset`.
        unsafe {
            start.cast::<Owner>().write(owner);
            start.add(offset)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // If the optimizer sees that `block` came from an allocation of `layout`, it takes the owner before it to
        // be out of bounds, and puts any value in its place.
        let block = std::hint::black_box(block);
        // SAFETY: `alloc` made `block` from the same layout, and wrote its owner.
        unsafe {
            let (whole, offset) = with_owner(layout).unwrap_unchecked();
            let start = block.sub(offset);
            if let Some(account) = start.cast::<Owner>().read() {
                account.live.fetch_sub(layout.size(), Relaxed);
            }
            block.write_bytes(0xDD, layout.size().min(OVERWRITTEN_BYTES));
            inside(|| System.dealloc(std::hint::black_box(start), whole));
        }
    }
}
