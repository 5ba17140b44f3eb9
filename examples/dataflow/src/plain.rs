//! The same queries on std's collections, to compare with. They have no checkpoints.

use std::collections::{HashMap, HashSet, VecDeque};

use transom::CheckpointWriter;

use crate::source::MAX_DELAY;
use crate::{Answer, Fact, Queries, Result, SLIDE, Session, Verb, WINDOW};

#[derive(Debug, Default)]
pub struct Plain {
    seen: HashSet<u64>,
    /// The same ids, each with the second in which it came.
    arrivals: VecDeque<(u64, u64)>,
    bids: HashMap<u64, VecDeque<u64>>,
    deeds: HashSet<(u64, Verb)>,
    sessions: HashMap<u64, Session>,
}

impl Queries for Plain {
    fn is_first(&mut self, second: u64, id: u64) -> bool {
        while let Some((_, old)) = self
            .arrivals
            .pop_front_if(|(came, _)| *came + MAX_DELAY < second)
        {
            self.seen.remove(&old);
        }
        let is_first = self.seen.insert(id);
        self.arrivals.extend(is_first.then_some((second, id)));
        is_first
    }

    fn answer(&mut self, second: u64, facts: &[Fact]) -> Vec<Answer> {
        let mut answers = Vec::new();
        if second.is_multiple_of(WINDOW) {
            self.deeds.clear();
        }
        for &Fact { millis, key, verb } in facts {
            match verb {
                Verb::GotBid => self.bids.entry(key).or_default().push_back(second),
                Verb::Bid => {
                    let session = self.sessions.entry(key).and_modify(|session| {
                        let is_open = millis < session.ends_at();
                        if !is_open {
                            let (bidder, session) = (key, *session);
                            answers.push(Answer::Session { bidder, session });
                        }
                        *session = Session::with_bid(is_open.then_some(*session), millis);
                    });
                    session.or_insert(Session::with_bid(None, millis));
                }
                Verb::Joined | Verb::Sold => {
                    if self.deeds.insert((key, verb))
                        && [Verb::Joined, Verb::Sold]
                            .iter()
                            .all(|&verb| self.deeds.contains(&(key, verb)))
                    {
                        answers.push(Answer::NewSeller { person: key });
                    }
                }
            }
        }
        let ended = self
            .sessions
            .extract_if(|_, session| session.ends_at() / 1_000 <= second);
        answers.extend(ended.map(|(bidder, session)| Answer::Session { bidder, session }));
        if (second + 1).is_multiple_of(SLIDE) {
            self.bids.retain(|_, bids| {
                while bids.pop_front_if(|came| *came + WINDOW <= second).is_some() {}
                !bids.is_empty()
            });
            let counts = self
                .bids
                .iter()
                .map(|(&auction, bids)| (auction, bids.len()));
            answers.extend(counts.map(|(auction, bids)| Answer::HotItem { auction, bids }));
        }
        answers
    }

    fn save(&self, _: &mut CheckpointWriter) -> Result<()> {
        Err("the queries on std's collections have no checkpoints".into())
    }
}
