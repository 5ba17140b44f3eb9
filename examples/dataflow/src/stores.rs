//! The queries, on transom's stores.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use transom::{
    Cause, Checkpoint, CheckpointWriter, Dedup, ManualClock, Timestamp, TtlMap, WindowMap,
};

use crate::source::MAX_DELAY;
use crate::{Answer, Fact, Queries, Result, SLIDE, Session, Verb, WINDOW};

#[derive(Debug)]
pub struct Stores {
    /// The first stage may be some seconds ahead of the second, so each has a clock.
    delivery_time: ManualClock,
    event_time: ManualClock,
    seen: Dedup<u64>,
    /// q5: each auction's bids in the last window.
    bids: WindowMap<u64, ()>,
    /// q8: who has signed up or sold in this window.
    deeds: Dedup<(u64, Verb)>,
    /// q11: a session ends when it expires.
    sessions: TtlMap<u64, Session>,
    ended: Receiver<Answer>,
}

/// The last instant before `second`.
fn just_before(second: u64) -> Timestamp {
    Timestamp::from_secs(second) - Duration::from_nanos(1)
}

impl Stores {
    /// Empty stores, whose next second is `start`.
    pub fn new(start: u64) -> Result<Self> {
        let [delivery_time, event_time] = [(); 2].map(|()| ManualClock::new(just_before(start)));
        let (window, (sender, ended)) = (Duration::from_secs(WINDOW), mpsc::channel());
        let seen = Dedup::builder(Duration::from_secs(MAX_DELAY + 1));
        let sessions = TtlMap::builder()
            .expire_after_write(window)
            .on_remove(move |notice| {
                if notice.cause() == Cause::Expired {
                    let (bidder, session) = (*notice.key(), *notice.value());
                    _ = sender.send(Answer::Session { bidder, session });
                }
            });
        Ok(Self {
            seen: seen.clock(delivery_time.clone()).build()?,
            bids: WindowMap::builder()
                .max_age(window)
                .clock(event_time.clone())
                .build()?,
            deeds: Dedup::builder(window)
                .inline_keys()
                .clock(event_time.clone())
                .build()?,
            sessions: sessions.inline_values().clock(event_time.clone()).build()?,
            delivery_time,
            event_time,
            ended,
        })
    }

    /// Takes from one of the last run's workers the keys that this one `owns`.
    pub fn take_over(&self, checkpoint: &Checkpoint, owns: impl Fn(u64) -> bool) -> Result<()> {
        self.seen.merge(checkpoint.part("seen")?)?;
        self.seen.retain(|id| owns(*id));
        self.bids.merge(checkpoint.part("bids")?)?;
        self.bids.retain(|auction| owns(*auction));
        self.deeds.merge(checkpoint.part("deeds")?)?;
        self.deeds.retain(|(person, _)| owns(*person));
        self.sessions.merge(checkpoint.part("sessions")?)?;
        self.sessions.retain(|bidder| owns(*bidder));
        Ok(())
    }

    /// Whether this is the deed that makes `person` a new seller in the window that has `second`.
    fn completes_new_seller(&self, second: u64, person: u64, verb: Verb) -> bool {
        // Stamped with the start of the window, a deed expires at its end.
        let start = Timestamp::from_secs(second - second % WINDOW);
        let is_first = self.deeds.insert_at(&(person, verb), start);
        is_first.expect("the window is open")
            && [Verb::Joined, Verb::Sold]
                .iter()
                .all(|&verb| self.deeds.contains(&(person, verb)))
    }
}

impl Queries for Stores {
    fn is_first(&mut self, second: u64, id: u64) -> bool {
        self.delivery_time.advance_to(Timestamp::from_secs(second));
        self.seen.insert(&id).expect("it has no capacity to reach")
    }

    fn answer(&mut self, second: u64, facts: &[Fact]) -> Vec<Answer> {
        let mut answers = Vec::new();
        for &Fact { millis, key, verb } in facts {
            self.event_time.advance_to(Timestamp::from_millis(millis));
            match verb {
                Verb::GotBid => _ = self.bids.insert(&key, ()),
                Verb::Bid => {
                    _ = self
                        .sessions
                        .update(&key, |open| Session::with_bid(open.copied(), millis))
                }
                Verb::Joined | Verb::Sold => {
                    if self.completes_new_seller(second, key, verb) {
                        answers.push(Answer::NewSeller { person: key });
                    }
                }
            }
        }
        self.event_time.advance_to(just_before(second + 1));
        self.sessions.sweep();
        answers.extend(self.ended.try_iter());
        if (second + 1).is_multiple_of(SLIDE) {
            let counts = self
                .bids
                .iter()
                .map(|(auction, bids)| (auction, bids.len()));
            answers.extend(counts.map(|(auction, bids)| Answer::HotItem { auction, bids }));
        }
        answers
    }

    fn save(&self, writer: &mut CheckpointWriter) -> Result<()> {
        self.seen.save(writer.part("seen")?)?;
        self.bids.save(writer.part("bids")?)?;
        self.deeds.save(writer.part("deeds")?)?;
        Ok(self.sessions.save(writer.part("sessions")?)?)
    }
}
