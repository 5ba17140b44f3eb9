//! `Rollup`. Here a shard's first chunk holds one entry and later ones two, and it keeps one slot open.
#![cfg(crossbeam_loom)]

use std::time::Duration;

use transom::{ManualClock, Rollup, RollupWriter, Timestamp};
use transom_loom_tests::{Payload, Sum, flush_epoch, model, model_bounded, spawn, unexplored};

type Sums = Rollup<Payload, Sum>;

/// Slots of a second, kept for 100, and a writer for each list of values.
fn fixture<const N: usize>(
    values: [&[u64]; N],
) -> (Sums, ManualClock, [RollupWriter<Payload, Sum>; N]) {
    unexplored(|| {
        let (clock, second) = (ManualClock::default(), Duration::from_secs(1));
        let sums = Sums::builder(100 * second, second)
            .clock(clock.clone())
            .build()
            .unwrap();
        let writers = values.map(|values| {
            let mut writer = sums.writer();
            values.iter().for_each(|&value| write(&mut writer, value));
            writer
        });
        (sums, clock, writers)
    })
}

/// Each entry's value is its timestamp.
fn write(writer: &mut RollupWriter<Payload, Sum>, value: u64) {
    writer
        .insert_at(Timestamp::from_secs(value), Payload::new(value))
        .unwrap();
}

fn total(sums: &Sums) -> u64 {
    sums.summarize(..).get()
}

#[test]
fn a_read_against_a_fold() {
    model(|| {
        let (sums, _, [mut writer]) = fixture([&[1]]);
        let thread = spawn(move || {
            write(&mut writer, 2);
            writer
        });
        assert!([1, 3].contains(&total(&sums)));
        let writer = thread.join();
        unexplored(|| {
            assert_eq!(total(&sums), 3);
            drop((writer, sums));
        });
    });
}

#[test]
fn a_read_against_a_move_to_the_archive() {
    model(|| {
        let (sums, _, [writer]) = fixture([&[1]]);
        let thread = spawn(move || {
            drop(writer);
            flush_epoch();
        });
        assert_eq!(total(&sums), 1);
        thread.join();
        unexplored(|| drop(sums));
    });
}

/// The second replaces the archive that names the first one's receipt.
#[test]
fn a_read_against_a_move_and_a_later_archive() {
    model(|| {
        let (sums, _, [first, second]) = fixture([&[1], &[2]]);
        let (reader, mover) = (sums.clone(), spawn(move || drop(first)));
        unexplored(|| {
            drop(second);
            assert_eq!(total(&reader), 3);
        });
        mover.join();
        unexplored(|| {
            assert_eq!(total(&sums), 3);
            drop((reader, sums));
        });
    });
}

/// It counts and does not summarize, which leaves few enough steps for three threads.
#[test]
fn a_count_against_a_receipt_that_is_being_signed() {
    model_bounded(1, || {
        let (sums, _, [first, second]) = fixture([&[1], &[2]]);
        let movers = [
            spawn(move || drop(first)),
            spawn(move || unexplored(|| drop(second))),
        ];
        assert_eq!(sums.stats().accepted, 2);
        movers.into_iter().for_each(|mover| mover.join());
        unexplored(|| drop(sums));
    });
}

#[test]
fn a_move_against_a_trim() {
    model(|| {
        let (sums, clock, [first, second]) = fixture([&[1], &[1, 50]]);
        unexplored(|| {
            drop(first);
            clock.advance_to(Timestamp::from_secs(120));
        });
        let mover = spawn(move || drop(second));
        unexplored(|| sums.sweep());
        mover.join();
        unexplored(|| {
            let stats = sums.stats();
            assert_eq!((total(&sums), stats.resident, stats.expired), (50, 1, 2));
            drop(sums);
        });
    });
}
