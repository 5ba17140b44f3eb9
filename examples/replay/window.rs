//! How large a window over the log would have been.

use std::time::Duration;

use transom::{ConfigError, ManualClock, Timestamp, Window, Writer};

use crate::plot::Plot;

pub struct WindowReplay {
    clock: ManualClock,
    window: Window<()>,
    writer: Writer<()>,
    pub too_old: u64,
    pub live: usize,
    pub plot: Plot,
}

impl WindowReplay {
    pub fn new(
        max_age: Option<Duration>,
        max_len: Option<usize>,
        clock: &ManualClock,
    ) -> Result<Self, ConfigError> {
        let mut builder = Window::builder().clock(clock.clone());
        if let Some(max_age) = max_age {
            builder = builder.max_age(max_age);
        }
        if let Some(max_len) = max_len {
            builder = builder.max_len(max_len);
        }
        let window = builder.build()?;
        Ok(Self {
            clock: clock.clone(),
            writer: window.writer(),
            window,
            too_old: 0,
            live: 0,
            plot: Plot::default(),
        })
    }

    /// Moves the clock to `time`, unless it is already past that, and inserts the row.
    pub fn feed(&mut self, time: Timestamp) {
        // The window shrinks between rows too, so the plot stops the clock on the way.
        self.plot.extend_to(time, |stop| {
            self.clock.advance_to(stop);
            self.window.read().len()
        });
        self.clock.advance_to(time);
        if self.writer.insert_at(time, ()).is_err() {
            self.too_old += 1;
        }
        self.live = self.window.read().len();
        self.plot.record(self.live);
    }
}
