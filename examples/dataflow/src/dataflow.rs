//! One worker: its operators, and the loop that feeds them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use timely::ExchangeData;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Capability, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle, StreamVec};
use timely::worker::Worker;
use transom::Checkpoint;

use crate::checkpoints::{self, PERIOD};
use crate::plain::Plain;
use crate::source::{Delivery, Source};
use crate::stores::Stores;
use crate::{Answer, Fact, Queries, Result, route};

/// The most seconds that a worker's input runs ahead of the output, which bounds what waits in between.
const LEAD: u64 = 2;

#[derive(Debug)]
pub struct Settings {
    /// The events in a second.
    pub rate: u64,
    /// The second at which the stream stops.
    pub end: u64,
    /// Where checkpoints are kept, if anywhere.
    pub directory: Option<PathBuf>,
    pub is_plain: bool,
}

/// Sends each record to the owner of its `key`. There `logic` gets each of the `seconds` in order, once the frontier
/// has passed it. Records come in an order that depends on the network, so it gets them sorted.
fn by_second<'scope, In: ExchangeData + Clone + Ord, Out: Clone + 'static>(
    stream: StreamVec<'scope, u64, In>,
    seconds: Range<u64>,
    key: fn(&In) -> u64,
    mut logic: impl FnMut(u64, Vec<In>) -> Vec<Out> + 'static,
) -> StreamVec<'scope, u64, Out> {
    let by_key = Exchange::new(move |record: &In| route(key(record)));
    stream.unary_frontier(by_key, "BySecond", |capability, _| {
        let start = seconds.start;
        let at = move |held: &Capability<u64>, second| {
            seconds.contains(&second).then(|| held.delayed(&second))
        };
        let mut next = at(&capability, start);
        let mut waiting = BTreeMap::<u64, Vec<In>>::new();
        move |(input, frontier), output| {
            input.for_each_stamp(|stamp, batches| {
                let records = waiting
                    .entry(*stamp.least().expect("it has a time"))
                    .or_default();
                batches.for_each(|batch| records.append(batch));
            });
            while let Some(capability) = next.take_if(|next| !frontier.less_equal(next.time())) {
                let second = *capability.time();
                let mut records = waiting.remove(&second).unwrap_or_default();
                records.sort_unstable();
                output
                    .session(&capability)
                    .give_iterator(logic(second, records).into_iter());
                next = at(&capability, second + 1);
            }
        }
    })
}

/// Drops each hot item that another has more bids than.
fn hottest(mut answers: Vec<Answer>) -> Vec<Answer> {
    let bids = |answer: &Answer| match *answer {
        Answer::HotItem { bids, .. } => Some(bids),
        _ => None,
    };
    let most = answers.iter().filter_map(bids).max();
    answers.retain(|answer| bids(answer).is_none() || bids(answer) == most);
    answers
}

/// Runs to the end of the stream from the latest checkpoint, and returns the second at which it started.
///
/// `emit` gets this worker's share of each second's answers. Those before a checkpoint are all emitted before it is
/// committed, and after a crash those from that second on are emitted again.
pub fn run(
    worker: &mut Worker,
    settings: &Settings,
    mut emit: impl FnMut(u64, &[Answer]) + 'static,
) -> Result<u64> {
    let (index, peers) = (worker.index(), worker.peers());
    // No checkpoint is written until every worker has got past this, so they all choose the same one.
    let latest = settings.directory.as_deref().map(checkpoints::latest);
    let (start, files) = latest.transpose()?.unwrap_or_default();
    let queries: Rc<RefCell<dyn Queries>> = if settings.is_plain {
        Rc::new(RefCell::new(Plain::default()))
    } else {
        let stores = Stores::new(start)?;
        for file in files {
            stores.take_over(&Checkpoint::open(file)?, |key| {
                route(key) as usize % peers == index
            })?;
        }
        Rc::new(RefCell::new(stores))
    };

    let (mut input, probe, seconds) = (InputHandle::new(), ProbeHandle::new(), start..settings.end);
    worker.dataflow::<u64, _, _>(|scope| {
        let deliveries = input.to_stream(scope).container::<Vec<Delivery>>();
        let [seen, state] = [(); 2].map(|()| Rc::clone(&queries));
        let facts = by_second(
            deliveries,
            seconds.clone(),
            |it| it.id,
            move |second, mut deliveries| {
                deliveries.retain(|delivery| seen.borrow_mut().is_first(second, delivery.id));
                deliveries
                    .iter()
                    .flat_map(|it| it.facts)
                    .flatten()
                    .collect()
            },
        );
        let answers = by_second(
            facts,
            seconds.clone(),
            |it: &Fact| it.key,
            move |second, facts| hottest(state.borrow_mut().answer(second, &facts)),
        );
        let key = |answer: &Answer| match *answer {
            Answer::HotItem { .. } => 0,
            Answer::NewSeller { person: key } | Answer::Session { bidder: key, .. } => key,
        };
        let done = by_second(answers, seconds.clone(), key, move |second, answers| {
            emit(second, &hottest(answers));
            Vec::<()>::new()
        });
        done.probe_with(&probe);
    });

    let mut source = Source::new(settings.rate, start, index, peers);
    input.advance_to(start);
    for second in seconds {
        input.send_batch(&mut source.deliveries(second));
        let next = second + 1;
        input.advance_to(next);
        match &settings.directory {
            Some(directory) if next.is_multiple_of(PERIOD) => {
                // This worker's input holds every operator's frontier here until it has saved.
                worker.step_or_park_while(None, || probe.less_than(&next));
                checkpoints::save(directory, next, index, peers, &*queries.borrow())?;
            }
            _ => worker.step_or_park_while(None, || probe.less_than(&next.saturating_sub(LEAD))),
        }
    }
    Ok(start)
}
