//! Random calls against a plain list of sources, in whole seconds.

use transom::{Clock, ManualClock, Rejection, Source, Timestamp, Watermark};

use crate::common::{at, for_each_seed, secs};

struct Partition {
    /// `None` once dropped.
    source: Option<Source>,
    newest: Option<u64>,
    /// What it has refused since it last accepted a record.
    refused: Vec<u64>,
    heard_at: u64,
    retired: bool,
}

impl Partition {
    /// Whether `max_jump` lets `time` through, for a source that counts from no earlier than `start`.
    fn passes(&self, time: u64, start: Option<u64>, max_jump: Option<u64>) -> bool {
        let Some((from, jump)) = self.newest.max(start).zip(max_jump) else {
            return true;
        };
        let records = [&self.refused[..], &[time]].concat();
        let steps = records.windows(2).rev();
        let in_a_row = steps.take_while(|pair| pair[0].abs_diff(pair[1]) <= jump);
        time <= from + jump || in_a_row.count() >= 16
    }
}

#[test]
fn agrees_with_the_model() {
    for_each_seed(300, |rng| {
        let mut maybe = |most| rng.bool().then(|| rng.u64(1..most));
        let (start_at, max_jump, idle_after) = (maybe(100), maybe(40), maybe(20));
        let lateness = maybe(10).unwrap_or(0);

        let real = ManualClock::default();
        let mut builder = Watermark::builder()
            .lateness(secs(lateness))
            .idle_clock(real.clone());
        if let Some(start) = start_at {
            builder = builder.start_at(at(start));
        }
        if let Some(jump) = max_jump {
            builder = builder.max_jump(secs(jump));
        }
        if let Some(silence) = idle_after {
            builder = builder.idle_after(secs(silence));
        }
        let watermark = builder.build().unwrap();

        let slowest = |partitions: &[Partition], real_now| {
            let is_idle = |p: &Partition| idle_after.is_some_and(|d| real_now >= p.heard_at + d);
            let active = partitions.iter().filter(|p| !p.retired && !is_idle(p));
            let least = active.map(|p| p.newest.unwrap_or(0)).min().unwrap_or(0);
            least.saturating_sub(lateness)
        };
        let mut partitions: Vec<Partition> = Vec::new();
        let resumes_at = start_at.map(|start| start + lateness);
        // `now` leaves `start_at` out.
        let (mut now, mut heard) = (0, None);
        // Real time, less the pauses.
        let (mut real_now, mut pauses) = (0, Vec::new());
        for _ in 0..rng.choice([0, 0, 0, 70]).unwrap() {
            let source = watermark.source();
            source.advance_to(at(0));
            heard = Some(0);
            partitions.push(Partition {
                source: Some(source),
                newest: Some(0),
                refused: Vec::new(),
                heard_at: 0,
                retired: false,
            });
        }
        for _ in 0..200 {
            let time = (heard.max(resumes_at).unwrap_or(100) + rng.u64(..60)).saturating_sub(30);
            let held = partitions.iter_mut().filter(|p| p.source.is_some());
            match (rng.u32(..100), rng.choice(held.collect::<Vec<_>>())) {
                (..4, _) | (_, None) => partitions.push(Partition {
                    source: Some(watermark.source()),
                    newest: None,
                    refused: Vec::new(),
                    heard_at: real_now,
                    retired: false,
                }),
                (4, _) => pauses.push(watermark.pause()),
                (..8, _) => drop(pauses.pop()),
                (..20, _) => {
                    for _ in 0..rng.u64(..8) {
                        real.advance(secs(1));
                        real_now += u64::from(pauses.is_empty());
                        now = now.max(slowest(&partitions, real_now));
                    }
                }
                (20, Some(partition)) => partition.source = None,
                (..24, Some(partition)) => {
                    partition.source.as_ref().unwrap().retire();
                    partition.retired = true;
                }
                (call, Some(partition)) => {
                    let source = partition.source.as_ref().unwrap();
                    // A burst may be long enough for a jump to be followed.
                    for _ in 0..if call < 90 { 1 } else { rng.u32(10..25) } {
                        let time = time + rng.u64(..3);
                        let passes = call < 30 || partition.passes(time, resumes_at, max_jump);
                        if call < 30 {
                            source.advance_to(at(time));
                        } else {
                            let expected = passes.then_some(()).ok_or(Rejection::TooNew);
                            assert_eq!(source.observe(at(time)), expected);
                        }
                        if passes {
                            partition.newest = partition.newest.max(Some(time));
                            partition.refused.clear();
                            partition.heard_at = real_now;
                            heard = heard.max(Some(time));
                        } else {
                            partition.refused.push(time);
                        }
                        assert_eq!(source.newest(), partition.newest.map(at));
                    }
                }
            }

            now = now.max(slowest(&partitions, real_now));
            // The time must not depend on how often it is read.
            if rng.bool() {
                let time = now.max(start_at.unwrap_or(0));
                assert_eq!(watermark.now(), at(time));
                let early = heard.filter(|_| now == 0).unwrap_or(0);
                assert_eq!(watermark.write_time(), Some(at(time.max(early))));
            }
            assert_eq!(
                watermark.skew_origin(),
                Some(heard.max(resumes_at).map_or(Timestamp::MAX, at))
            );
        }
    });
}
