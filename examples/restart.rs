//! A consumer of a partitioned log that gives the same answers however often it restarts.
//!
//! ```text
//! cargo run --example restart --features serde
//! ```
//!
//! It drops repeated payments and counts each card's last minute, on event time, by the recipe in
//! `docs/scaling-out.md`. Each partition has its own watermark, stores, offset and checkpoints.

use std::error::Error;
use std::ops::Bound::{Excluded, Included};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, mem};

use transom::{
    Checkpoint, CheckpointWriter, Dedup, DedupBuilder, Rejection, Source, Timestamp, Watermark,
    WatermarkBuilder, WindowMap, WindowMapBuilder,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MINUTE: Duration = Duration::from_secs(60);
const LATENESS: Duration = Duration::from_mins(10);
/// Longer than payments are ever out of order, so that those after a lull agree with each other.
const MAX_JUMP: Duration = Duration::from_mins(30);
/// A partition that has not moved in this many payments needs an operator.
const MAX_HELD: usize = 10_000;

/// Where each partition starts, as the broker would say. The second is five hours ahead.
const STARTS: [u64; 2] = [1_700_000_000, 1_700_018_000];

#[derive(Clone, Copy)]
struct Payment {
    time: Timestamp,
    id: u64,
    card: u64,
}

#[derive(Debug, PartialEq)]
enum Answer {
    /// With the card's payments in the minute up to this one.
    First(usize),
    Repeat,
    Refused(Rejection),
}

/// One consumer's tenure of a partition.
#[derive(Clone)]
struct Assignment {
    /// The partition's checkpoints, each named for the generation that wrote it.
    directory: PathBuf,
    /// The consumer group's, which rises at each rebalance.
    generation: u64,
    start: Timestamp,
}

/// The generations that have a checkpoint in `directory`.
fn generations(directory: &Path) -> Result<Vec<u64>> {
    let mut generations = Vec::new();
    for file in fs::read_dir(directory)? {
        generations.extend(file?.file_name().to_string_lossy().parse::<u64>().ok());
    }
    Ok(generations)
}

struct Consumer {
    assignment: Assignment,
    /// Of the first payment that has no answer yet. The stores are exactly there.
    offset: usize,
    /// The payments from `offset` on that have been read. The watermark refused the first of them.
    held: Vec<Payment>,
    /// A silent source, which keeps time from passing the held payments.
    brake: Option<Source>,
    watermark: Watermark,
    source: Source,
    seen: Dedup<u64>,
    cards: WindowMap<u64, u64>,
}

fn watermark() -> WatermarkBuilder {
    Watermark::builder().lateness(LATENESS).max_jump(MAX_JUMP)
}

fn stores(clock: &Watermark) -> (DedupBuilder<u64>, WindowMapBuilder<u64, u64>) {
    let seen = Dedup::builder(5 * MINUTE).clock(clock.clone());
    let cards = WindowMap::builder().max_age(MINUTE).clock(clock.clone());
    (seen, cards)
}

impl Consumer {
    /// Resumes from the checkpoint of the latest generation, if there is one.
    fn assign(assignment: Assignment) -> Result<Self> {
        let latest = generations(&assignment.directory)?.into_iter().max();
        let path = latest.map(|latest| assignment.directory.join(latest.to_string()));
        let (checkpoint, start) = (path.map(Checkpoint::open).transpose()?, assignment.start);
        let (offset, now, newest) = match &checkpoint {
            Some(checkpoint) => checkpoint.value("position")?,
            None => (0, start - LATENESS, start),
        };
        let watermark = watermark().start_at(now).build()?;
        let source = watermark.source();
        source.advance_to(newest);
        let (seen, cards) = stores(&watermark);
        let (seen, cards) = match &checkpoint {
            Some(checkpoint) => (
                seen.restore(checkpoint.part("seen")?)?,
                cards.restore(checkpoint.part("cards")?)?,
            ),
            None => (seen.build()?, cards.build()?),
        };
        Ok(Self {
            assignment,
            offset,
            held: Vec::new(),
            brake: None,
            watermark,
            source,
            seen,
            cards,
        })
    }

    /// The offset to read next.
    fn position(&self) -> usize {
        self.offset + self.held.len()
    }

    /// Takes the next payment, and gives the answers that are ready, in the order of their payments.
    fn consume(&mut self, payment: Payment) -> Result<Vec<Answer>> {
        let newest = self.source.newest();
        if self.source.observe(payment.time).is_err() && self.brake.is_none() {
            self.brake = Some(self.watermark.source());
        }
        self.held.push(payment);
        // Only where the partition goes next tells a wild timestamp from the end of a lull.
        if self.brake.is_some() && self.source.newest() == newest {
            return match self.held.len() {
                ..MAX_HELD => Ok(Vec::new()),
                _ => Err(format!("the timestamps from offset {} on are wild", self.offset).into()),
            };
        }
        let ready = mem::take(&mut self.held);
        self.offset += ready.len();
        let answer = |payment| self.answer(payment).unwrap_or_else(Answer::Refused);
        let answers = ready.into_iter().map(answer).collect();
        if let Some(brake) = self.brake.take() {
            brake.retire();
        }
        Ok(answers)
    }

    fn answer(&self, payment: Payment) -> std::result::Result<Answer, Rejection> {
        let Payment { time, id, card } = payment;
        // For a held payment this is the retry. One that is refused again is wild.
        self.source.observe(time)?;
        if !self.seen.insert_at(&id, time)? {
            return Ok(Answer::Repeat);
        }
        let payments = self.cards.insert_at_and_read(&card, time, id)?;
        let last_minute = (Excluded(time - MINUTE), Included(time));
        Ok(Answer::First(payments.count(last_minute)))
    }

    /// Held payments have changed neither the stores nor the time, so a restart just reads them again.
    fn checkpoint(&self) -> Result<()> {
        let Assignment {
            directory,
            generation,
            ..
        } = &self.assignment;
        let newest = self.source.newest().expect("it was given its start");
        // An owner that has lost the partition, and does not know it yet, can replace only its own file.
        let mut writer = CheckpointWriter::create(directory.join(generation.to_string()))?;
        writer.value("position", &(self.offset, self.watermark.now(), newest))?;
        self.seen.save(writer.part("seen")?)?;
        self.cards.save(writer.part("cards")?)?;
        writer.commit()?;
        for earlier in generations(directory)?.iter().filter(|&it| it < generation) {
            // Another owner may have removed it, and one that is left is never read.
            _ = fs::remove_file(directory.join(earlier.to_string()));
        }
        Ok(())
    }
}

/// The ids of the payment that is stamped a year ahead, and of those that trickle in after a lull of two hours.
const WILD: u64 = 20;
const NIGHT: std::ops::Range<u64> = 40..60;

/// One partition's payments, with repeats, and some that come late or too late.
fn payments(start: u64) -> Vec<Payment> {
    let (mut random, mut newest) = (fastrand::Rng::with_seed(start), start);
    let mut payments: Vec<Payment> = Vec::new();
    for id in 0..80 {
        newest += match id {
            _ if id == NIGHT.start => 7_200,
            _ if NIGHT.contains(&id) => 120,
            _ => random.u64(..20),
        };
        let second = match id {
            WILD => newest + 365 * 86_400,
            _ if id % 9 == 0 && !NIGHT.contains(&id) => newest - random.u64(..1_200),
            _ => newest,
        };
        let (time, card) = (Timestamp::from_secs(second), random.u64(..3));
        payments.push(Payment { time, id, card });
        if id % 5 == 1 && id > 5 {
            payments.push(payments[payments.len() - 4]);
        }
    }
    payments
}

/// Consumes a partition, and restarts on first coming to each offset that `restarts`.
fn run(start: u64, restarts: impl Fn(usize) -> bool) -> Result<Vec<Answer>> {
    let (payments, directory) = (payments(start), tempfile::tempdir()?);
    let mut assignment = Assignment {
        directory: directory.path().into(),
        generation: 0,
        start: Timestamp::from_secs(start),
    };
    let (mut consumer, mut answers) = (Consumer::assign(assignment.clone())?, Vec::new());
    for offset in 0..payments.len() {
        if restarts(offset) {
            consumer.checkpoint()?;
            assignment.generation += 1;
            consumer = Consumer::assign(assignment.clone())?;
        }
        for &payment in &payments[consumer.position()..=offset] {
            answers.extend(consumer.consume(payment)?);
        }
    }
    Ok(answers)
}

fn main() -> Result<()> {
    for (name, every) in [("no restart", None), ("a restart every 10", Some(10))] {
        let mut answers = Vec::new();
        for start in STARTS {
            answers.extend(run(start, |offset| {
                every.is_some_and(|every| offset % every == 0)
            })?);
        }
        let count = |wanted| answers.iter().filter(|&answer| *answer == wanted).count();
        let [too_old, too_new] =
            [Rejection::TooOld, Rejection::TooNew].map(|why| count(Answer::Refused(why)));
        let (all, repeats) = (answers.len(), count(Answer::Repeat));
        println!("{name}: {all} payments, {repeats} repeats, {too_old} too old, {too_new} too new");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_at_any_point_changes_no_answer() {
        for start in STARTS {
            let expected = run(start, |_| false).unwrap();
            assert_eq!(expected.len(), payments(start).len());
            for point in 0..expected.len() {
                let answers = run(start, |offset| offset == point).unwrap();
                assert_eq!(answers, expected, "at {point}");
            }
            assert_eq!(run(start, |_| true).unwrap(), expected);
        }
    }

    #[test]
    fn the_wild_payment_alone_is_too_new_and_the_lull_loses_none() {
        for start in STARTS {
            let (payments, answers) = (payments(start), run(start, |_| true).unwrap());
            let ids_with = |is_wanted: fn(&Answer) -> bool| {
                let wanted = payments
                    .iter()
                    .zip(&answers)
                    .filter(|(_, it)| is_wanted(it));
                wanted.map(|(payment, _)| payment.id).collect::<Vec<_>>()
            };
            assert_eq!(
                ids_with(|it| *it == Answer::Refused(Rejection::TooNew)),
                [WILD]
            );
            let firsts = ids_with(|it| matches!(it, Answer::First(_)));
            assert!(
                NIGHT.into_iter().all(|id| firsts.contains(&id)),
                "{firsts:?}"
            );
            assert!(firsts.is_sorted_by(|a, b| a < b), "a repeat passed for new");
            assert!(answers.contains(&Answer::Repeat) && answers.contains(&Answer::First(3)));
        }
    }

    #[test]
    fn an_owner_that_has_lost_the_partition_cannot_replace_the_new_owners_checkpoint() {
        let (payments, directory) = (payments(STARTS[0]), tempfile::tempdir().unwrap());
        let assign = |generation| {
            let assignment = Assignment {
                directory: directory.path().into(),
                generation,
                start: Timestamp::from_secs(STARTS[0]),
            };
            Consumer::assign(assignment).unwrap()
        };
        let checkpoint_at = |consumer: &mut Consumer, offset| {
            for &payment in &payments[consumer.position()..offset] {
                consumer.consume(payment).unwrap();
            }
            consumer.checkpoint().unwrap();
        };
        let mut old = assign(9);
        checkpoint_at(&mut old, 5);
        checkpoint_at(&mut assign(10), 15);
        checkpoint_at(&mut old, 8);
        let mut next = assign(11);
        assert_eq!(next.offset, 15);
        checkpoint_at(&mut next, 16);
        assert_eq!(generations(directory.path()).unwrap(), [11]);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
