//! `Window` in the kit.

use std::time::Duration;

use transom::{Timestamp, Window, WindowBuilder};

use super::{Entry, Kind, Setup, Subject};

pub const KIND: Kind = Kind::Window;

/// The type that the contract tests.
pub type Tested<E> = Window<E>;

pub fn builder<E: Entry, S>(setup: Setup<E, S>) -> WindowBuilder<E> {
    let mut builder = Window::builder().max_age(setup.interval);
    if let Some(capacity) = setup.capacity {
        builder = builder.max_len(capacity);
    }
    if let Some(listener) = setup.listener {
        builder = builder.on_remove(move |notice| listener(notice.value(), notice.cause()));
    }
    builder.clock(setup.clock).delivery(setup.delivery)
}

impl<E: Entry> Subject<E> for Window<E> {
    fn write(&self, entry: E) -> bool {
        self.insert(entry);
        true
    }

    fn write_until(&self, entry: E, deadline: Timestamp, interval: Duration) -> Option<Timestamp> {
        self.insert_at(deadline - interval, entry)
            .is_ok()
            .then_some(deadline)
    }

    fn has(&self, _: &E::Key) -> bool {
        !self.read().is_empty()
    }

    fn forget(&self, _: &E::Key) -> bool {
        let rest = self.read().len().checked_sub(1);
        rest.map(|rest| self.trim_to_len(rest)).is_some()
    }

    fn keys(&self) -> usize {
        self.read().len()
    }
}
