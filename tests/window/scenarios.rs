//! Faults that users of other libraries have met.

use std::time::Duration;

use transom::{Rejection, Timestamp, Window};

use crate::common::{at, secs, wary_watermark};
use crate::{Rig, values};

#[test]
fn the_longest_age_never_expires_and_never_overflows() {
    let rig = Rig::new(|b| {
        b.max_age(Duration::MAX)
            .max_skew(Duration::MAX)
            .trim_every(usize::MAX)
    });
    rig.put([0, 1]);
    rig.window.insert_at(Timestamp::MAX, 2).unwrap();
    for now in [at(100 * 365 * 86_400), Timestamp::MAX] {
        rig.clock.advance_to(now);
        rig.window.sweep();
        rig.window.trim_to_len(usize::MAX);
        assert_eq!((rig.values(), rig.notices()), (vec![0, 1, 2], vec![]));
        assert_eq!(rig.window.next_deadline(), None);
    }
}

#[test]
fn a_deadline_already_past_is_never_readable() {
    let rig = Rig::new(|b| b.max_age(secs(10)));
    rig.clock.advance_to(at(100));
    let refused = rig.window.insert_at(at(90), 1).unwrap_err();
    assert_eq!(
        (refused.reason(), rig.values()),
        (Rejection::TooOld, vec![])
    );
}

#[test]
fn equal_entries_are_all_kept() {
    let rig = Rig::new(|b| b.max_age(secs(10)));
    rig.put([5, 5, 5]);
    assert_eq!(rig.window.read().len(), 3);
}

#[test]
fn a_frozen_clock_keeps_exactly_the_last_entries() {
    let rig = Rig::new(|b| b.max_len(10));
    (0..1_000).for_each(|value| rig.window.insert(value));
    assert_eq!(rig.values(), Vec::from_iter(990..1_000));
}

#[test]
fn an_event_a_day_ahead_is_refused_and_the_rest_are_kept() {
    let (watermark, source) = wary_watermark();
    let window = Window::builder()
        .max_age(secs(3_600))
        .max_skew(secs(3_600))
        .clock(watermark)
        .build()
        .unwrap();
    let events = [0, 120, 86_400, 180, 180, 720];
    let outcomes = events.map(|second| {
        let outcome = window
            .insert_at(at(second), second)
            .map_err(Rejection::from);
        assert_eq!(source.observe(at(second)), outcome);
        outcome
    });
    assert_eq!(outcomes[2], Err(Rejection::TooNew));
    assert_eq!(values(&window), [0, 120, 180, 180, 720]);
}
