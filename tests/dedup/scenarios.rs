//! Faults that users of other libraries met.

use transom::{Dedup, ManualClock, Rejection};

use crate::common::{at, secs, wary_watermark};

#[test]
fn a_duplicate_never_extends_its_ids_life() {
    let clock = ManualClock::default();
    let dedup = Dedup::<u64>::builder(secs(10))
        .clock(clock.clone())
        .build()
        .unwrap();
    let is_first = |&second: &u64| {
        clock.advance_to(at(second));
        dedup.insert(&7).unwrap()
    };
    assert_eq!(
        (0..35).filter(is_first).collect::<Vec<_>>(),
        [0, 10, 20, 30]
    );
}

#[test]
fn a_long_life_holds_up_no_shorter_one_behind_it() {
    let clock = ManualClock::default();
    let builder = Dedup::<u64>::builder(secs(60)).max_len(2);
    let dedup = builder.clock(clock.clone()).build().unwrap();
    dedup.insert_at(&1, at(3_600)).unwrap();
    dedup.insert(&2).unwrap();
    clock.advance_to(at(120));
    assert_eq!((dedup.insert(&3), dedup.insert(&1)), (Ok(true), Ok(false)));
}

#[test]
fn one_wild_timestamp_costs_no_other_event() {
    let (watermark, source) = wary_watermark();
    let builder = Dedup::<u64>::builder(secs(60)).max_skew(secs(3_600));
    let dedup = builder.clock(watermark).build().unwrap();
    let seconds = [0, 120, 86_520, 180, 180, 360, 720];
    for (id, second) in (0..).zip(seconds) {
        let verdict = if second > 720 {
            Err(Rejection::TooNew)
        } else {
            Ok(())
        };
        assert_eq!(source.observe(at(second)), verdict);
        assert_eq!(dedup.insert_at(&id, at(second)), verdict.map(|()| true));
    }
}
