//! Event time as the clock of each store.

use std::ops::Bound::{Excluded, Included};

use transom::{
    Dedup, RateLimiter, Rejection, Source, TtlMap, Watermark, WatermarkBuilder, Window, WindowMap,
};

use crate::common::kit::{Setup, Stores, rollup};
use crate::common::{at, secs};

fn with_one_source(builder: WatermarkBuilder) -> (Watermark, Source) {
    let watermark = builder.build().unwrap();
    let source = watermark.source();
    (watermark, source)
}

#[test]
fn it_drives_every_store() {
    let (clock, source) = with_one_source(Watermark::builder().lateness(secs(5)));
    let stores = Stores::<u32>::new(secs(10), &clock);
    source.observe(at(105)).unwrap();
    stores.write(1);

    for (time, live) in [(114, true), (115, false)] {
        source.observe(at(time)).unwrap();
        stores.assert_live(1, live);
        assert_eq!(
            stores.get::<RateLimiter<u32>>().check(&1).is_allowed(),
            !live
        );
    }
}

#[test]
fn one_wild_timestamp_costs_only_itself() {
    let (clock, source) = with_one_source(Watermark::builder().max_jump(secs(3_600)));
    let builder = Window::builder().max_age(secs(1_000)).max_skew(secs(3_600));
    let window = builder.clock(clock).build().unwrap();
    let wild = 120 + 86_400;
    for time in [0, 120, wild].into_iter().chain((180..=720).step_by(60)) {
        let expected = if time == wild {
            Err(Rejection::TooNew)
        } else {
            Ok(())
        };
        assert_eq!(source.observe(at(time)), expected);
        assert_eq!(
            window.insert_at(at(time), time).map_err(Rejection::from),
            expected
        );
    }
    assert_eq!((window.now(), window.read().len()), (at(720), 12));
}

#[test]
fn events_at_the_watermark_are_not_late() {
    let (clock, source) = with_one_source(Watermark::builder());
    let window = Window::builder()
        .max_age(secs(1))
        .clock(clock.clone())
        .build()
        .unwrap();
    let dedup = Dedup::<u32>::builder(secs(1)).clock(clock).build().unwrap();
    for id in [1, 2] {
        source.observe(at(50)).unwrap();
        window.insert_at(at(50), id).unwrap();
        assert_eq!(dedup.insert_at(&id, at(50)), Ok(true));
    }
    assert_eq!(window.read().len(), 2);
}

#[test]
fn skew_is_measured_from_the_newest_timestamp_and_not_from_the_time() {
    let (clock, source) = with_one_source(Watermark::builder().lateness(secs(500)));
    let builder = Dedup::<u32>::builder(secs(60)).max_skew(secs(10));
    let dedup = builder.clock(clock).build().unwrap();
    assert_eq!(
        dedup.insert_at(&1, at(1_000)),
        Ok(true),
        "nothing to measure from"
    );
    source.observe(at(1_000)).unwrap();
    assert_eq!(dedup.insert_at(&2, at(1_010)), Ok(true));
    assert_eq!(dedup.insert_at(&3, at(1_011)), Err(Rejection::TooNew));

    let (clock, _source) = with_one_source(Watermark::builder().start_at(at(0)));
    let builder = Window::builder().max_len(5).max_skew(secs(10));
    let window = builder.clock(clock).build().unwrap();
    assert_eq!(
        window.insert_at(at(11), ()).unwrap_err().reason(),
        Rejection::TooNew
    );
}

#[test]
fn a_watermark_that_starts_where_another_was_refuses_no_later_event() {
    let builder = || Watermark::builder().lateness(secs(600)).max_jump(secs(60));
    let (old, source) = with_one_source(builder());
    source.observe(at(10_000)).unwrap();
    let (clock, source) = with_one_source(builder().start_at(old.now()));
    let dedup = Dedup::<u32>::builder(secs(60))
        .max_skew(secs(60))
        .clock(clock)
        .build()
        .unwrap();
    assert_eq!(dedup.insert_at(&1, at(10_060)), Ok(true));
    assert_eq!(source.observe(at(10_061)), Err(Rejection::TooNew));
    assert_eq!(source.observe(at(10_060)), Ok(()));
}

#[test]
fn until_it_first_moves_a_plain_write_counts_from_the_newest_time_heard() {
    for builder in [Watermark::builder(), Watermark::builder().start_at(at(5))] {
        let (clock, first) = with_one_source(builder);
        let second = clock.source();
        let stores = Stores::<u32>::new(secs(1_800), &clock);
        let (window, limiter): (Window<u32>, RateLimiter<u32>) = (stores.get(), stores.get());
        let by_seconds: Setup<u32> = Setup {
            resolution: secs(1),
            ..Setup::new(secs(1_799), &clock)
        };
        let rollup = rollup::builder(by_seconds).build().unwrap();
        let idling = WindowMap::<u32, u32>::builder().max_len(9);
        let idling = idling.max_idle(secs(1_800)).clock(clock).build().unwrap();
        first.observe(at(100_000)).unwrap();
        stores.write(1);
        window.writer().insert(1);
        rollup.insert(1);
        rollup.writer().insert(1);
        idling.insert(&1, 1);

        for (time, live) in [(99_000, true), (101_799, true), (101_800, false)] {
            first.observe(at(time)).unwrap();
            second.observe(at(time)).unwrap();
            stores.assert_live(1, live);
            let answers = [
                window.read().len() == 2,
                rollup.summarize(..).0 == 2,
                !idling.read(&1).is_empty(),
                !limiter.check(&1).is_allowed(),
            ];
            assert_eq!(answers, [live; 4], "at {time}");
        }
    }
}

#[test]
fn until_it_first_moves_a_read_extends_from_the_newest_time_heard() {
    let (clock, first) = with_one_source(Watermark::builder());
    let second = clock.source();
    let sessions = TtlMap::builder().expire_after_access(secs(60));
    let sessions = sessions.clock(clock).build().unwrap();
    first.observe(at(1_000)).unwrap();
    sessions.insert(1, ());
    first.observe(at(1_050)).unwrap();
    assert_eq!(sessions.get(&1), Some(()));
    assert_eq!(sessions.deadline(&1), Some(at(1_110)));
    second.observe(at(1_100)).unwrap();
    assert_eq!(sessions.get(&1), Some(()));
}

#[test]
fn a_limiters_key_that_is_ahead_of_the_watermark_expires_no_other() {
    let (clock, leader) = with_one_source(Watermark::builder());
    let lagging = clock.source();
    let limiter = RateLimiter::<u32>::builder(1_000, secs(60));
    let limiter = limiter.clock(clock).build().unwrap();
    leader.observe(at(9_000)).unwrap();
    assert!(limiter.check(&1).is_allowed());
    lagging.observe(at(1_000)).unwrap();
    assert_eq!(limiter.check(&2).remaining(), 999);
    (0..500).for_each(|_| assert!(limiter.check(&1).is_allowed()));
    assert_eq!(limiter.check(&2).remaining(), 998);
}

#[test]
fn a_limiters_key_does_not_stand_still_until_a_lagging_source_catches_up() {
    let (clock, leader) = with_one_source(Watermark::builder());
    let lagging = clock.source();
    let limiter = RateLimiter::<u32>::builder(10, secs(1)).and(10_000, secs(86_400));
    let limiter = limiter.clock(clock).build().unwrap();
    leader.observe(at(11_800)).unwrap();
    assert!(limiter.check(&1).is_allowed());
    let passes = |&second: &u64| {
        lagging.observe(at(second)).unwrap();
        limiter.check(&1).is_allowed()
    };
    assert_eq!((1_000..4_000).filter(passes).count(), 3_000);
}

#[test]
fn once_every_source_is_heard_a_plain_write_counts_from_the_watermark() {
    // As after a restart, where the time is not moved by the sources' old timestamps.
    let (clock, leader) = with_one_source(Watermark::builder().start_at(at(1_000)));
    let lagging = clock.source();
    let window = Window::builder().max_len(9).clock(clock).build().unwrap();
    window.insert(());
    leader.advance_to(at(5_000));
    lagging.advance_to(at(1_000));
    window.insert(());
    assert_eq!(window.read().count(at(1_000)..=at(1_000)), 2);
}

#[test]
fn a_count_up_to_an_event_has_one_answer_whatever_the_lag() {
    // The range is as long as `max_age`, so it leaves out its start, as `within` does.
    let counts = [0, 100, 160].map(|other| {
        let (clock, source) = with_one_source(Watermark::builder());
        clock.source().observe(at(other)).unwrap();
        let logins = WindowMap::<u32, ()>::builder().max_age(secs(60));
        let logins = logins.clock(clock).build().unwrap();
        for time in [at(100), at(160)] {
            source.observe(time).unwrap();
            logins.insert_at(&1, time, ()).unwrap();
        }
        (logins.read(&1)).count((Excluded(at(160) - secs(60)), Included(at(160))))
    });
    assert_eq!(counts, [1; 3]);
}
