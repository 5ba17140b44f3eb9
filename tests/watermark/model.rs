//! Random calls against a plain list of sources, in whole seconds.

use transom::{Clock, ManualClock, Rejection, Source, Timestamp, Watermark};

use crate::common::{at, for_each_seed, secs};

struct Partition {
    /// `None` once dropped.
    source: Option<Source>,
    newest: u64,
    heard_at: u64,
    retired: bool,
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

        let mut partitions: Vec<Partition> = Vec::new();
        let (mut now, mut origin) = (start_at.unwrap_or(0), start_at);
        for _ in 0..200 {
            let real_now = real.now().as_secs();
            let time = (origin.unwrap_or(100) + rng.u64(..60)).saturating_sub(30);
            let held = partitions.iter_mut().filter(|p| p.source.is_some());
            match (rng.u32(..100), rng.choice(held.collect::<Vec<_>>())) {
                (..4, _) | (_, None) => partitions.push(Partition {
                    source: Some(watermark.source()),
                    newest: 0,
                    heard_at: real_now,
                    retired: false,
                }),
                (..20, _) => real.advance(secs(rng.u64(..8))),
                (20, Some(partition)) => partition.source = None,
                (..24, Some(partition)) => {
                    partition.source.as_ref().unwrap().retire();
                    partition.retired = true;
                }
                (call, Some(partition)) => {
                    let source = partition.source.as_ref().unwrap();
                    let wild = origin
                        .zip(max_jump)
                        .is_some_and(|(from, jump)| time > from + jump);
                    if call < 30 {
                        source.advance_to(at(time));
                    } else if wild {
                        assert_eq!(source.observe(at(time)), Err(Rejection::TooNew));
                    } else {
                        assert_eq!(source.observe(at(time)), Ok(()));
                    }
                    if call < 30 || !wild {
                        partition.newest = partition.newest.max(time);
                        partition.heard_at = real_now;
                        origin = origin.max(Some(time));
                    }
                }
            }

            let is_idle =
                |p: &Partition| idle_after.is_some_and(|d| real.now() >= at(p.heard_at + d));
            let active = partitions.iter().filter(|p| !p.retired && !is_idle(p));
            let least = active.map(|p| p.newest).min().unwrap_or(0);
            now = now.max(least.saturating_sub(lateness));
            assert_eq!(watermark.now(), at(now));
            assert_eq!(
                watermark.skew_origin(),
                Some(origin.map_or(Timestamp::MAX, at))
            );
        }
    });
}
