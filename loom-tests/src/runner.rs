//! Runs a model with crossbeam-epoch inside it.
//!
//! A thread's first pin registers it with the collector, and its exit unregisters it. Both are
//! long runs of atomics that belong to crossbeam, so they happen where loom does not explore:
//! before the thread's closure, and after the whole model. The collector is then emptied while it
//! still exists, since loom destroys its statics before its thread-locals.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::sync::{Arc, Once};
use std::{panic, thread};

use loom::sync::mpsc;

use crate::Payload;

const MAX_BRANCHES: usize = 100_000;
/// In words. Loom's default overflows in the collector, whose bags are passed by value.
const STACK: usize = 1 << 16;

// All the threads of a model run on one real thread.
thread_local! {
    static IN_MODEL: Cell<bool> = const { Cell::new(false) };
    static EXPLORING: Cell<bool> = const { Cell::new(false) };
    static PANICKED: Cell<bool> = const { Cell::new(false) };
    static SPAWNED: RefCell<Vec<Spawned>> = const { RefCell::new(Vec::new()) };
}

struct Spawned {
    may_exit: mpsc::Sender<()>,
    thread: loom::thread::JoinHandle<()>,
}

/// Runs `body` under every schedule with up to two preemptions, or `LOOM_MAX_PREEMPTIONS`.
///
/// The model also fails if a [`Payload`] leaks, or if anything panics, even where a store contains
/// the panic. To panic on purpose, use `std::panic::resume_unwind`.
pub fn model(body: impl Fn() + Send + Sync + 'static) {
    model_bounded(usize::MAX, body);
}

/// Like [`model`], for one too large to finish with more than `most` preemptions.
pub fn model_bounded(most: usize, body: impl Fn() + Send + Sync + 'static) {
    if cfg!(not(crossbeam_loom)) {
        panic!("the library was built without loom: run the models with `cargo loom`");
    }
    watch_for_panics();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(builder.preemption_bound.unwrap_or(2).min(most));
    builder.max_branches = builder.max_branches.max(MAX_BRANCHES);
    builder.expect_explicit_explore = true;

    let body = Arc::new(body);
    IN_MODEL.set(true);
    builder.check(move || {
        let body = Arc::clone(&body);
        // Loom's first thread has a small stack that cannot be changed.
        let first = with_stack(move || run_once(&*body));
        first.join().expect("loom passes panics on by itself");
    });
    IN_MODEL.set(false);
}

fn run_once(body: &impl Fn()) {
    Payload::start_counting();
    drop(crossbeam_epoch::pin());
    set_exploring(true);
    body();
    set_exploring(false);

    for spawned in SPAWNED.take() {
        spawned.may_exit.send(()).expect("the thread waits");
        spawned.thread.join().expect("loom passes panics on");
    }
    // A joined thread has yet to drop its thread-locals.
    loom::thread::yield_now();
    // Garbage may hold more garbage, and a flush collects only a few bags.
    (0..3).for_each(|_| flush_epoch());
    for _ in 0..20 {
        if Payload::live() > 0 {
            flush_epoch();
        }
    }
    assert!(!PANICKED.take(), "a store contained a panic in the model");
    assert_eq!(Payload::live(), 0, "payloads leaked");
}

/// A failing model often aborts, which loses captured output, so its first panic is written at once.
fn watch_for_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if IN_MODEL.get() && !PANICKED.replace(true) {
                let test = thread::current();
                let test = test.name().unwrap_or_default();
                let _ = writeln!(io::stderr(), "\nmodel {test} {panic}");
            } else if !IN_MODEL.get() {
                usual(panic);
            }
        }));
    });
}

fn with_stack(work: impl FnOnce() + Send + 'static) -> loom::thread::JoinHandle<()> {
    let builder = loom::thread::Builder::new().stack_size(STACK);
    builder.spawn(work).expect("loom's spawn does not fail")
}

/// Starts a thread of the model. There may be three, beside the one that runs the body.
///
/// Its thread-locals outlive [`join`](JoinHandle::join). To model a thread's exit, use loom's `spawn`.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let (may_exit, exit) = mpsc::channel();
    let (finish, outcome) = mpsc::channel();
    let thread = with_stack(move || {
        unexplored(|| drop(crossbeam_epoch::pin()));
        finish.send(work()).expect("a model joins its threads");
        exit.recv().expect("the model's end is announced");
    });
    SPAWNED.with_borrow_mut(|spawned| spawned.push(Spawned { may_exit, thread }));
    JoinHandle(outcome)
}

/// A thread started by [`spawn`].
#[must_use = "a model must join its threads"]
#[derive(Debug)]
pub struct JoinHandle<T>(mpsc::Receiver<T>);

impl<T> JoinHandle<T> {
    /// Waits for the thread's closure, and returns its result.
    pub fn join(self) -> T {
        self.0.recv().expect("the thread sends its result")
    }
}

/// Runs `work` as one step, with no other thread in the middle of it. That makes set-up and final
/// checks cheap. It must not join a thread.
pub fn unexplored<R>(work: impl FnOnce() -> R) -> R {
    let was_exploring = set_exploring(false);
    let result = work();
    set_exploring(was_exploring);
    result
}

fn set_exploring(on: bool) -> bool {
    let was = EXPLORING.replace(on);
    match (was, on) {
        (false, true) => loom::explore(),
        (true, false) => loom::stop_exploring(),
        _ => {}
    }
    was
}

/// Moves the epoch on far enough to run what was deferred, unless another thread is pinned.
///
/// It is one step, as with [`unexplored`].
pub fn flush_epoch() {
    unexplored(|| (0..3).for_each(|_| crossbeam_epoch::pin().flush()));
}
