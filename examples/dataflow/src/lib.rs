//! Deduplication and a rolling sum for each card, on any number of Timely Dataflow workers.
//!
//! Payments are exchanged by card, so one worker sees all that concerns a card, with every repeat
//! delivery. That worker's stores take their time from the frontier, so the output is the same
//! however many workers there are and however fast they run.

use std::time::Duration;

use transom::{ConfigError, Dedup, ManualClock, Timestamp, WindowMap};

/// The length of the made-up stream. A Timely timestamp is one of its seconds.
pub const SECONDS: u64 = 300;
/// How long an id is remembered. It covers the latest repeat.
pub const HORIZON: Duration = Duration::from_secs(30);
pub const WINDOW: Duration = Duration::from_secs(60);

/// A card, the payment's id, and its amount in cents.
pub type Payment = (u64, u64, u64);

/// The payments that arrive in one second: some new, and some that were delivered before.
pub fn arrivals(second: u64) -> Vec<Payment> {
    const NEW: u64 = 20;
    let payment = |id| {
        let mut rng = fastrand::Rng::with_seed(id);
        (rng.u64(..50), id, rng.u64(1..10_000))
    };
    let mut rng = fastrand::Rng::with_seed(!second);
    let (first, end) = (second * NEW, (second + 1) * NEW);
    let recent = first.saturating_sub((HORIZON.as_secs() - 1) * NEW)..end;
    let repeats = (0..NEW / 4).map(|_| rng.u64(recent.clone()));
    (first..end).chain(repeats).map(payment).collect()
}

/// What one worker knows about the cards that it owns.
#[derive(Debug)]
pub struct Cards {
    clock: ManualClock,
    seen: Dedup<u64>,
    spending: WindowMap<u64, u64>,
}

impl Cards {
    pub fn new() -> Result<Self, ConfigError> {
        let clock = ManualClock::default();
        Ok(Self {
            seen: Dedup::builder(HORIZON).clock(clock.clone()).build()?,
            spending: WindowMap::builder()
                .max_age(WINDOW)
                .clock(clock.clone())
                .build()?,
            clock,
        })
    }

    /// Moves to `second`, once the frontier shows that nothing earlier can arrive.
    pub fn advance_to(&self, second: u64) {
        self.clock.advance_to(Timestamp::from_secs(second));
        self.seen.sweep();
        self.spending.sweep();
    }

    /// Takes a payment, and returns its line of output.
    pub fn pay(&self, (card, id, cents): Payment) -> String {
        let second = self.clock.now().as_secs();
        if !self.seen.insert(&id).expect("it has no capacity to reach") {
            return format!("{second} card {card} payment {id}: duplicate");
        }
        let window = self.spending.insert_and_read(&card, cents);
        let sum: u64 = window.iter().map(|(_, cents)| cents).sum();
        format!(
            "{second} card {card} payment {id}: {sum} cents in {} payments",
            window.len()
        )
    }
}
