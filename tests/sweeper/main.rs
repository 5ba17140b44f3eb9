//! The sweeper. Tests wait for an outcome, and never assert how soon it came.

#[path = "../common/mod.rs"]
mod common;

mod backlog;
mod faults;
mod finish;
mod idle;
mod memory;
mod pace;
mod setup;
mod sweeps;

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use transom::{Clock, ManualClock, Sweeper, SweeperBuilder, TtlMap, Window};

use common::secs;

/// Only a broken sweeper takes this long.
const PATIENCE: Duration = secs(30);
/// A sleep that outlasts the test.
const AN_HOUR: Duration = secs(3_600);

const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "the condition never came true");
        thread::sleep(millis(1));
    }
}

/// A sweeper that turns unhealthy soon, and that does not wait long when dropped.
fn impatient() -> SweeperBuilder {
    let builder = Sweeper::builder().continuous(millis(1));
    builder.unhealthy_after(millis(50)).stop_timeout(millis(20))
}

/// A window of ten seconds, and the values that leave it.
fn reporting_window(clock: impl Clock) -> (Window<u32>, Receiver<u32>) {
    let (sender, left) = mpsc::channel();
    let builder = Window::builder().max_age(secs(10)).clock(clock);
    let builder = builder.on_remove(move |notice| sender.send(*notice.value()).unwrap());
    (builder.build().unwrap(), left)
}

/// A map whose keys `0..count` have expired, and have not been reported.
fn overdue_map(count: u32, listener: impl Fn(u32) + Send + Sync + 'static) -> TtlMap<u32, ()> {
    let clock = ManualClock::default();
    let builder = TtlMap::builder()
        .expire_after_write(secs(10))
        .clock(clock.clone());
    let map = builder
        .on_remove(move |notice| listener(*notice.key()))
        .build()
        .unwrap();
    (0..count).for_each(|key| map.insert(key, ()));
    clock.advance(secs(10));
    map
}

/// Holds the first thread that passes it, until the test lets go.
#[derive(Clone)]
struct Trap(Arc<Mutex<Option<Receiver<()>>>>);

impl Trap {
    /// Dropping the sender lets go.
    fn new() -> (Self, mpsc::Sender<()>) {
        let (release, released) = mpsc::channel();
        (Self(Arc::new(Mutex::new(Some(released)))), release)
    }

    fn pass(&self) {
        let released = self.0.lock().unwrap().take();
        released.into_iter().flatten().for_each(drop);
    }

    fn is_sprung(&self) -> bool {
        self.0.lock().unwrap().is_none()
    }
}
