//! `Window`, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/contract/mod.rs"]
mod contract;
#[path = "../common/contract/listeners.rs"]
mod listener_contract;

mod api;
mod listeners;
mod memory;
mod model;
mod scenarios;
mod shards;
mod stamps;
#[cfg(unix)]
mod stopped;
mod threads;
mod values;

use std::sync::{Arc, Mutex};

use common::kit::window as tested;
use transom::{Cause, ManualClock, Window, WindowBuilder};

/// A window on a manual clock that starts at zero, with a log of its notices.
struct Rig {
    window: Window<u64>,
    clock: ManualClock,
    log: Arc<Mutex<Vec<(u64, Cause)>>>,
}

impl Rig {
    fn new(settings: impl FnOnce(WindowBuilder<u64>) -> WindowBuilder<u64>) -> Self {
        let (clock, log) = (ManualClock::default(), Arc::<Mutex<Vec<_>>>::default());
        let sink = Arc::clone(&log);
        let builder = Window::builder()
            .clock(clock.clone())
            .on_remove(move |notice| sink.lock().unwrap().push((*notice.value(), notice.cause())));
        let window = settings(builder).build().unwrap();
        Self { window, clock, log }
    }

    /// Inserts each of `seconds` at that time.
    fn put(&self, seconds: impl IntoIterator<Item = u64>) {
        for second in seconds {
            self.window.insert_at(common::at(second), second).unwrap();
        }
    }

    fn values(&self) -> Vec<u64> {
        values(&self.window)
    }

    /// The notices since this was last called.
    fn notices(&self) -> Vec<(u64, Cause)> {
        std::mem::take(&mut self.log.lock().unwrap())
    }
}

fn values(window: &Window<u64>) -> Vec<u64> {
    window.read().iter().map(|(_, value)| *value).collect()
}
