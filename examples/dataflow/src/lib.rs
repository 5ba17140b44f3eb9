//! Three queries of the Nexmark benchmark, on any number of Timely Dataflow workers.
//!
//! ```text
//!  source ─ by id ─► drop repeats ─ by auction or person ─► q5, q8, q11 ─ to one worker ─► q5's maximum
//! ```
//!
//! A Timely timestamp is a second of event time. Each worker's stores take their time from the frontier, so the
//! output is the same however many workers there are and however fast they run.

pub mod checkpoints;
pub mod dataflow;
pub mod plain;
pub mod source;
pub mod stores;

use std::error::Error;

use serde::{Deserialize, Serialize};
use transom::CheckpointWriter;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// In seconds: the length of q5's and q8's windows, and the silence that ends a session of q11.
pub const WINDOW: u64 = 10;
/// One of q5's windows ends each this many seconds.
pub const SLIDE: u64 = 2;

/// What an event says about one auction or person, which is the `key`. Facts sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fact {
    pub millis: u64,
    pub key: u64,
    pub verb: Verb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Verb {
    /// The auction got a bid.
    GotBid,
    /// The person made a bid, signed up, or opened an auction.
    Bid,
    Joined,
    Sold,
}

/// The times are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Session {
    pub bids: u64,
    pub first: u64,
    pub last: u64,
}

impl Session {
    /// The session that has a bid at `millis` after those of `open`.
    pub fn with_bid(open: Option<Self>, millis: u64) -> Self {
        Self {
            bids: open.map_or(1, |open| open.bids + 1),
            first: open.map_or(millis, |open| open.first),
            last: millis,
        }
    }

    /// A bid at this time or later starts another.
    pub fn ends_at(&self) -> u64 {
        self.last + WINDOW * 1_000
    }
}

/// Each is given in the second in which it becomes certain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Answer {
    /// q5: no auction had more bids in the window that ends with this second.
    HotItem { auction: u64, bids: usize },
    /// q8: a person signed up and opened an auction in one tumbling window.
    NewSeller { person: u64 },
    /// q11.
    Session { bidder: u64, session: Session },
}

/// One worker's state. Each of its two stages is given the seconds in order.
pub trait Queries {
    /// Whether this is the first delivery of an event.
    fn is_first(&mut self, second: u64, id: u64) -> bool;

    /// Takes a second's facts, in order. Its `HotItem`s are all the candidates among this worker's auctions.
    fn answer(&mut self, second: u64, facts: &[Fact]) -> Vec<Answer>;

    fn save(&self, writer: &mut CheckpointWriter) -> Result<()>;
}

/// Spreads keys over workers, alike in every process. Nexmark's busiest keys are multiples of 100.
pub fn route(key: u64) -> u64 {
    key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32
}
