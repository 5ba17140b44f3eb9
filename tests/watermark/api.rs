use std::thread;
use std::time::Duration;

use transom::{ManualClock, Timestamp, Watermark};

use crate::common::{at, secs};

fn idle_after_ten() -> (Watermark, ManualClock) {
    let real = ManualClock::default();
    let builder = Watermark::builder()
        .idle_after(secs(10))
        .idle_clock(real.clone());
    (builder.build().unwrap(), real)
}

#[test]
fn a_zero_bound_names_its_setting() {
    let setting = |result: Result<Watermark, transom::ConfigError>| result.unwrap_err().setting();
    assert_eq!(
        setting(Watermark::builder().max_jump(secs(0)).build()),
        "max_jump"
    );
    assert_eq!(
        setting(Watermark::builder().idle_after(secs(0)).build()),
        "idle_after"
    );
}

#[test]
fn a_source_holds_time_back_until_it_is_heard_from() {
    let watermark = Watermark::builder()
        .start_at(at(5))
        .lateness(secs(2))
        .build()
        .unwrap();
    let (first, second) = (watermark.source(), watermark.source());
    first.observe(at(100)).unwrap();
    assert_eq!(watermark.now(), at(5));
    second.observe(at(50)).unwrap();
    assert_eq!(watermark.now(), at(48));

    let newcomer = watermark.source();
    second.observe(at(200)).unwrap();
    newcomer.observe(at(1)).unwrap();
    assert_eq!(watermark.now(), at(48));
}

#[test]
fn retiring_lets_time_go_and_dropping_does_not() {
    let watermark = Watermark::builder().build().unwrap();
    let [fast, ended, crashed] = [100, 10, 20].map(|time| {
        let source = watermark.source();
        (source, at(time))
    });
    for (source, time) in [&fast, &ended, &crashed] {
        source.observe(*time).unwrap();
    }
    ended.0.retire();
    assert_eq!(watermark.now(), at(20));
    drop(crashed);
    watermark.source().retire();
    fast.0.observe(at(200)).unwrap();
    assert_eq!(watermark.now(), at(20));
}

#[test]
fn an_idle_source_holds_time_back_again_once_heard_from() {
    let (watermark, real) = idle_after_ten();
    let (busy, quiet) = (watermark.source(), watermark.source());
    real.advance(secs(9));
    busy.observe(at(100)).unwrap();
    assert_eq!(watermark.now(), at(0));
    real.advance(secs(1));
    assert_eq!(watermark.now(), at(100));

    quiet.observe(at(50)).unwrap();
    busy.observe(at(200)).unwrap();
    assert_eq!(watermark.now(), at(100));
}

#[test]
fn time_stands_still_while_every_source_is_idle() {
    let (watermark, real) = idle_after_ten();
    let (slow, fast) = (watermark.source(), watermark.source());
    slow.observe(at(10)).unwrap();
    fast.observe(at(100)).unwrap();
    real.advance(secs(1_000));
    assert_eq!(watermark.now(), at(10));
}

#[test]
fn idleness_is_real_time_by_default() {
    let silence = Duration::from_millis(200);
    let watermark = Watermark::builder().idle_after(silence).build().unwrap();
    let (busy, _quiet) = (watermark.source(), watermark.source());
    thread::sleep(silence);
    busy.observe(at(7)).unwrap();
    assert_eq!(watermark.now(), at(7));
}

#[test]
fn extreme_values_saturate() {
    let builder = Watermark::builder()
        .max_jump(Duration::MAX)
        .max_skew(Duration::MAX)
        .idle_after(Duration::MAX);
    let watermark = builder.build().unwrap();
    let source = watermark.source();
    source.observe(Timestamp::MIN).unwrap();
    source.observe(Timestamp::MAX).unwrap();
    assert_eq!(watermark.now(), Timestamp::MAX);

    let watermark = Watermark::builder()
        .lateness(Duration::MAX)
        .build()
        .unwrap();
    watermark.source().advance_to(Timestamp::MAX);
    assert_eq!(watermark.now(), Timestamp::MIN);
}

#[test]
fn sources_that_go_idle_in_turn_leave_one_time_whether_or_not_it_was_read_in_between() {
    for is_read in [false, true] {
        let (watermark, real) = idle_after_ten();
        let (slow, fast) = (watermark.source(), watermark.source());
        slow.observe(at(100)).unwrap();
        real.advance(secs(2));
        fast.observe(at(200)).unwrap();
        real.advance(secs(9));
        if is_read {
            watermark.now();
        }
        real.advance(secs(9));
        slow.observe(at(101)).unwrap();
        assert_eq!(watermark.now(), at(200));
    }
}

#[test]
fn no_source_goes_idle_until_the_last_pause_has_ended() {
    let (watermark, real) = idle_after_ten();
    let (ahead, behind) = (watermark.source(), watermark.source());
    behind.observe(at(1_000)).unwrap();
    real.advance(secs(9));
    for pause in [watermark.pause(), watermark.pause()] {
        real.advance(secs(31));
        ahead.observe(at(5_000)).unwrap();
        drop(pause);
    }
    assert_eq!(watermark.now(), at(1_000));
    real.advance(secs(1));
    assert_eq!(watermark.now(), at(5_000));
}

#[test]
fn time_follows_the_slowest_of_many_sources() {
    let watermark = Watermark::builder().build().unwrap();
    let sources: Vec<_> = (0..500).map(|_| watermark.source()).collect();
    for (time, source) in (0..2_000).zip(sources.iter().cycle()) {
        source.observe(at(time)).unwrap();
        assert_eq!(watermark.now(), at(time.saturating_sub(499)));
    }
}
