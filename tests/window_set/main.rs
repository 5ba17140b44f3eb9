//! `WindowSet`, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/contract/mod.rs"]
mod contract;
#[path = "../common/contract/keyed/mod.rs"]
mod keyed_contract;
#[path = "../common/contract/keyed_listeners.rs"]
mod keyed_listener_contract;
#[path = "../common/contract/listeners.rs"]
mod listener_contract;

mod api;
mod memory;
mod misbehaving;
mod model;
#[cfg(feature = "serde")]
mod saved;
mod scenarios;
#[cfg(unix)]
mod stopped;
mod threads;
mod walks;

use std::sync::{Arc, Mutex};

use common::kit::window_set as tested;
use transom::{Cause, ManualClock, WindowSet, WindowSetBuilder};

/// A set on a manual clock, and the notices that it has sent.
struct Rig {
    set: WindowSet<u64>,
    clock: ManualClock,
    /// Member, cause and timestamp in seconds.
    notices: Arc<Mutex<Vec<(u64, Cause, u64)>>>,
}

impl Rig {
    fn new(configure: impl FnOnce(WindowSetBuilder<u64>) -> WindowSetBuilder<u64>) -> Self {
        Self::made_by(|builder| configure(builder).build().unwrap())
    }

    fn made_by(make: impl FnOnce(WindowSetBuilder<u64>) -> WindowSet<u64>) -> Self {
        let (clock, notices) = (ManualClock::default(), Arc::<Mutex<Vec<_>>>::default());
        let heard = Arc::clone(&notices);
        let builder = WindowSet::builder()
            .clock(clock.clone())
            .on_remove(move |notice| {
                let notice = (
                    *notice.value(),
                    notice.cause(),
                    notice.timestamp().as_secs(),
                );
                heard.lock().unwrap().push(notice);
            });
        Self {
            set: make(builder),
            clock,
            notices,
        }
    }

    fn go_to(&self, second: u64) {
        self.clock.advance_to(common::at(second));
    }

    /// The notices since the last call.
    fn heard(&self) -> Vec<(u64, Cause, u64)> {
        self.notices.lock().unwrap().drain(..).collect()
    }

    /// Oldest first.
    fn members(&self) -> Vec<u64> {
        self.set.read().iter().map(|(_, member)| *member).collect()
    }
}
