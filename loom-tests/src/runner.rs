//! Runs a model with crossbeam-epoch inside it.
//!
//! A thread's first pin registers it with the collector, and its exit unregisters it. Both are
//! long runs of atomics that belong to crossbeam, so they happen where loom does not explore:
//! before the thread's closure, and after the whole model. The collector is then emptied while it
//! still exists, since loom destroys its statics before its thread-locals.
//!
//! Loom remembers only the last access to an atomic. If a reader runs first, and a writer then loads
//! before it stores, the race is forgotten, and the writer is never tried first. So a model is
//! explored once for each of its threads, with that thread in the lead.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::sync::{Arc, Once};
use std::{env, panic, thread};

use loom::sync::mpsc;

use crate::Payload;

const USUAL_PREEMPTIONS: usize = 2;
const MAX_BRANCHES: usize = 100_000;
/// In words. Loom's default overflows in the collector, whose bags are passed by value.
const STACK: usize = 1 << 16;

// All the threads of a model run on one real thread.
thread_local! {
    static IN_MODEL: Cell<bool> = const { Cell::new(false) };
    static EXPLORING: Cell<bool> = const { Cell::new(false) };
    static LEAKED: Cell<usize> = const { Cell::new(0) };
    static SCHEDULES: Cell<usize> = const { Cell::new(0) };
    static PANICKED: Cell<bool> = const { Cell::new(false) };
    /// The thread that starts first: 0 for the body's, or `n` for the `n`th that it spawns.
    static LEADER: Cell<usize> = const { Cell::new(0) };
    static MOST_SPAWNED: Cell<usize> = const { Cell::new(0) };
    /// The threads that wait for the leader to start.
    static HELD: RefCell<Vec<mpsc::Sender<()>>> = const { RefCell::new(Vec::new()) };
    static SPAWNED: RefCell<Vec<Spawned>> = const { RefCell::new(Vec::new()) };
}

struct Spawned {
    may_exit: mpsc::Sender<()>,
    thread: loom::thread::JoinHandle<()>,
}

/// Runs `body` under every schedule with up to two preemptions.
///
/// The model also fails if a [`Payload`] leaks, or if anything panics, even where a store contains
/// the panic. To panic on purpose, use `std::panic::resume_unwind`.
#[track_caller]
pub fn model(body: impl Fn() + Send + Sync + 'static) {
    model_bounded(USUAL_PREEMPTIONS, body);
}

/// Like [`model`], for a small one whose race takes three preemptions.
#[track_caller]
pub fn model_deep(body: impl Fn() + Send + Sync + 'static) {
    model_bounded(3, body);
}

/// Like [`model`], with up to `most` preemptions, for one that takes too long with two.
///
/// `LOOM_MAX_PREEMPTIONS` takes the place of the usual two, and moves every other bound by as much.
/// `TRANSOM_LOOM_SCHEDULES` stops a model after that many schedules for each leader. Every model then
/// says on stderr whether it was `complete` or `CUT`.
#[track_caller]
pub fn model_bounded(most: usize, body: impl Fn() + Send + Sync + 'static) {
    let asked = setting("LOOM_MAX_PREEMPTIONS").unwrap_or(USUAL_PREEMPTIONS);
    let preemptions = (most + asked).saturating_sub(USUAL_PREEMPTIONS);
    let limit = setting("TRANSOM_LOOM_SCHEDULES");
    let Explored { schedules, is_cut } = explore(preemptions, limit, body);
    if limit.is_some() {
        let verdict = if is_cut { "CUT" } else { "complete" };
        let (test, place) = (thread::current(), panic::Location::caller());
        let test = test.name().unwrap_or_default();
        let line = format!(
            "\n{verdict}: {place} {test}: {schedules} schedules, up to {preemptions} preemptions\n"
        );
        // Not by `eprint`, which the harness hides for a test that passes.
        io::stderr().write_all(line.as_bytes()).expect("stderr");
    }
}

fn setting(name: &str) -> Option<usize> {
    let value = env::var(name).ok()?;
    let number = value.parse();
    Some(number.unwrap_or_else(|_| panic!("{name} is {value:?}, which is not a number")))
}

/// How far [`explore`] got.
#[derive(Debug)]
pub struct Explored {
    /// How many times the body ran.
    pub schedules: usize,
    /// Whether it reached its limit, and so may have left schedules untried.
    pub is_cut: bool,
}

/// Runs a model with exactly these bounds. `limit` is the most schedules for each leader.
pub fn explore(
    preemptions: usize,
    limit: Option<usize>,
    body: impl Fn() + Send + Sync + 'static,
) -> Explored {
    if cfg!(not(crossbeam_loom)) {
        panic!("the library was built without loom: run the models with `cargo loom`");
    }
    watch_for_panics();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = builder.max_branches.max(MAX_BRANCHES);
    builder.expect_explicit_explore = true;
    // Loom's own limits come from the environment, and would pass a model without a word.
    builder.max_duration = None;
    builder.max_permutations = limit.map(|limit| limit + 1);
    // It looks at the limit only at a checkpoint, before that schedule is run.
    builder.checkpoint_interval = limit.map_or(builder.checkpoint_interval, |limit| limit + 1);

    let body = Arc::new(body);
    let (mut schedules, mut is_cut) = (0, false);
    IN_MODEL.set(true);
    LEADER.set(0);
    MOST_SPAWNED.set(0);
    while LEADER.get() <= MOST_SPAWNED.get() {
        let body = Arc::clone(&body);
        builder.check(move || {
            SCHEDULES.set(SCHEDULES.get() + 1);
            let body = Arc::clone(&body);
            // Loom's first thread has a small stack that cannot be changed.
            let first = with_stack(move || run_once(&*body));
            first.join().expect("loom passes panics on by itself");
        });
        is_cut |= Some(SCHEDULES.get()) == limit;
        schedules += SCHEDULES.take();
        LEADER.set(LEADER.get() + 1);
    }
    IN_MODEL.set(false);
    // Judged out here, where a panic fails one test and does not abort the rest.
    assert!(!PANICKED.take(), "a store contained a panic in the model");
    assert_eq!(LEAKED.take(), 0, "payloads leaked");
    Explored { schedules, is_cut }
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
    LEAKED.set(LEAKED.get().max(Payload::live()));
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

/// Starts a thread of the model. There may be three, beside the one that runs the body. The body may
/// wait for one only by joining it.
///
/// Its thread-locals outlive [`join`](JoinHandle::join). To model a thread's exit, use loom's `spawn`.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let (may_exit, exit) = mpsc::channel();
    let (finish, outcome) = mpsc::channel();
    let number = SPAWNED.with_borrow(Vec::len) + 1;
    MOST_SPAWNED.set(MOST_SPAWNED.get().max(number));
    let leads = number == LEADER.get();
    let this_thread = (number < LEADER.get()).then(hold);
    let spawner = leads.then(hold);
    let thread = with_stack(move || {
        wait(this_thread);
        unexplored(|| drop(crossbeam_epoch::pin()));
        if leads {
            release_held();
        }
        finish.send(work()).expect("a model joins its threads");
        wait(Some(exit));
    });
    SPAWNED.with_borrow_mut(|spawned| spawned.push(Spawned { may_exit, thread }));
    wait(spawner);
    JoinHandle(outcome)
}

fn hold() -> mpsc::Receiver<()> {
    let (release, released) = mpsc::channel();
    HELD.with_borrow_mut(|held| held.push(release));
    released
}

fn release_held() {
    for release in HELD.take() {
        unexplored(|| release.send(())).expect("the thread waits");
    }
}

fn wait(word: Option<mpsc::Receiver<()>>) {
    if let Some(word) = word {
        word.recv().expect("the word is sent");
    }
}

/// A thread started by [`spawn`].
#[must_use = "a model must join its threads"]
#[derive(Debug)]
pub struct JoinHandle<T>(mpsc::Receiver<T>);

impl<T> JoinHandle<T> {
    /// Waits for the thread's closure, and returns its result.
    pub fn join(self) -> T {
        // The leader may be spawned only after this thread has finished.
        release_held();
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
