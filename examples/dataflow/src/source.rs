//! Nexmark's events, of which some are delivered twice.

use std::collections::BTreeMap;

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;
use serde::{Deserialize, Serialize};

use crate::{Fact, Verb};

/// One event in this many comes again.
const REPEAT_EVERY: u64 = 5;
/// The most seconds after its first delivery that it does.
pub const MAX_DELAY: u64 = 3;

/// A stream of `rate` events a second from the Unix epoch on, which is the same in every run.
pub fn generator(rate: u64) -> EventGenerator {
    EventGenerator::new(NexmarkConfig {
        base_time: 0,
        first_rate: rate as usize,
        next_rate: rate as usize,
        // No query reads the padding, and making it would take most of the time.
        avg_person_byte_size: 0,
        avg_auction_byte_size: 0,
        avg_bid_byte_size: 0,
        ..NexmarkConfig::default()
    })
}

/// What the queries need of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Delivery {
    pub id: u64,
    pub facts: [Option<Fact>; 2],
}

/// One worker's share of the stream, which has nothing to do with the keys that it owns.
#[derive(Debug)]
pub struct Source {
    events: EventGenerator,
    /// The repeats, by the second in which they come.
    repeats: BTreeMap<u64, Vec<Delivery>>,
}

impl Source {
    /// One whose next second is `start`.
    pub fn new(rate: u64, start: u64, index: usize, peers: usize) -> Self {
        // Earlier events have repeats to come. It starts a second before those, since the generator rounds its times.
        let earlier = start.saturating_sub(MAX_DELAY + 1);
        let events = generator(rate).with_offset(earlier * rate + index as u64);
        let mut source = Self {
            events: events.with_step(peers as u64),
            repeats: BTreeMap::new(),
        };
        (earlier..start).for_each(|second| drop(source.deliveries(second)));
        source
    }

    /// What arrives in `second`, which is the one after the last.
    pub fn deliveries(&mut self, second: u64) -> Vec<Delivery> {
        let mut deliveries = self.repeats.remove(&second).unwrap_or_default();
        while self.events.timestamp() / 1_000 <= second {
            let id = self.events.offset();
            let event = self.events.next().expect("the stream has no end");
            let fact = |key: usize, verb| {
                let (millis, key) = (event.timestamp(), key as u64);
                Some(Fact { millis, key, verb })
            };
            let facts = match &event {
                Event::Person(person) => [fact(person.id, Verb::Joined), None],
                Event::Auction(auction) => [fact(auction.seller, Verb::Sold), None],
                Event::Bid(bid) => [fact(bid.auction, Verb::GotBid), fact(bid.bidder, Verb::Bid)],
            };
            let (delivery, luck) = (Delivery { id, facts }, crate::route(id));
            deliveries.push(delivery);
            if luck % REPEAT_EVERY == 0 {
                let later = second + 1 + luck / REPEAT_EVERY % MAX_DELAY;
                self.repeats.entry(later).or_default().push(delivery);
            }
        }
        deliveries
    }
}
