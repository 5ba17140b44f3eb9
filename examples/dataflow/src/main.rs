//! Runs the dataflow. The arguments are Timely's own.
//!
//! ```text
//! cargo run -p transom-dataflow
//! cargo run -p transom-dataflow -- -n 2 -p 0 & cargo run -p transom-dataflow -- -n 2 -p 1
//! ```

use std::collections::BTreeMap;
use std::env;

use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Inspect, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};
use transom_dataflow::{Cards, Payment, SECONDS, arrivals};

fn main() -> Result<(), String> {
    let workers = timely::execute_from_args(env::args(), |worker| {
        let (mut input, probe) = (InputHandle::new(), ProbeHandle::new());
        worker.dataflow::<u64, _, _>(|scope| {
            let by_card = Exchange::new(|(card, ..): &Payment| *card);
            input
                .to_stream(scope)
                .container::<Vec<Payment>>()
                .unary_frontier(by_card, "Cards", |_, _| {
                    let cards = Cards::new().expect("the settings are valid");
                    let mut waiting = BTreeMap::new();
                    move |(input, frontier), output| {
                        input.for_each_stamp(|stamp, batches| {
                            if let Some(capability) = stamp.retain_least(output.output_index()) {
                                let (_, payments) = waiting
                                    .entry(*capability.time())
                                    .or_insert((capability, Vec::new()));
                                batches.for_each(|batch| payments.append(batch));
                            }
                        });
                        // A second is complete once the frontier has passed it.
                        while let Some(first) = waiting.first_entry()
                            && !frontier.less_equal(first.key())
                        {
                            let (second, (capability, mut payments)) = first.remove_entry();
                            // They came in an order that depends on the network.
                            payments.sort_unstable();
                            cards.advance_to(second);
                            output.session(&capability).give_iterator(
                                payments.into_iter().map(|payment| cards.pay(payment)),
                            );
                        }
                        // Also frees the state of a worker whose cards have gone quiet.
                        if let Some(&second) = frontier.frontier().first() {
                            cards.advance_to(second);
                        }
                    }
                })
                .container::<Vec<String>>()
                .inspect(|line| println!("{line}"))
                .probe_with(&probe);
        });

        // Each worker reads a share of the stream that has nothing to do with cards.
        for second in 0..SECONDS {
            let share = arrivals(second).into_iter().skip(worker.index());
            share
                .step_by(worker.peers())
                .for_each(|payment| input.send(payment));
            input.advance_to(second + 1);
            while probe.less_than(&second.saturating_sub(10)) {
                worker.step_or_park(None);
            }
        }
    })?;
    workers.join().into_iter().collect()
}
