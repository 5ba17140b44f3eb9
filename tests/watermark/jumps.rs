//! `max_jump`: strays are refused, and a real gap is followed.

use transom::{Rejection, Source, Watermark};

use crate::common::{at, secs};

fn wary() -> Watermark {
    Watermark::builder().max_jump(secs(60)).build().unwrap()
}

/// Observes each of `seconds`, and gives those that were refused.
fn refused(source: &Source, seconds: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let is_refused = |second: &u64| source.observe(at(*second)) == Err(Rejection::TooNew);
    seconds.into_iter().filter(is_refused).collect()
}

#[test]
fn a_real_lull_costs_sixteen_refusals_which_can_be_retried() {
    for step in [0, 1, 60] {
        let watermark = wary();
        let source = watermark.source();
        source.observe(at(1_000)).unwrap();
        let held = refused(&source, (0..10_000).map(|n| 1_061 + n * step));
        assert_eq!(held.len(), 16);
        assert_eq!(watermark.now(), at(1_061 + 9_999 * step));
        assert_eq!(refused(&source, held), []);
    }
}

#[test]
fn strays_among_timely_records_are_all_refused() {
    let watermark = wary();
    let source = watermark.source();
    // A timely record ends a run of strays, even if it moves nothing.
    for timely in [1_000, 1_000, 999, 1_001] {
        source.observe(at(timely)).unwrap();
        assert_eq!(refused(&source, [90_000; 16]).len(), 16);
    }
    assert_eq!(watermark.now(), at(1_001));
}

#[test]
fn strays_that_disagree_are_never_followed() {
    let watermark = wary();
    let source = watermark.source();
    source.observe(at(1_000)).unwrap();
    let rising = (0..100).map(|n| 10_000 + 61 * n);
    assert_eq!(refused(&source, rising.clone()).len(), 100);
    assert_eq!(refused(&source, rising.rev()).len(), 100);
    assert_eq!(watermark.now(), at(1_000));
}

#[test]
fn each_source_is_judged_by_its_own_newest_timestamp() {
    const LEAD: u64 = 3 * 3_600;
    let watermark = wary();
    let (lagging, leader) = (watermark.source(), watermark.source());
    assert_eq!(refused(&lagging, [1_000]), []);
    assert_eq!(refused(&leader, [1_000 + LEAD]), []);
    let times = [1_001, 1_000 + LEAD, 1_002];
    assert_eq!(refused(&lagging, times), [1_000 + LEAD]);
    assert_eq!(watermark.now(), at(1_002));
}
