//! Faults that users of other libraries have met.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use transom::{Delivery, Timestamp, TtlQueue};

use crate::common::{at, secs};
use crate::{Rig, Way, drain};

#[test]
fn a_short_ttl_behind_a_long_one_expires_and_frees_its_place() {
    let rig = Rig::hard(3_600, |b| b.max_len(2));
    rig.push(1);
    rig.queue.push_with_ttl(2, secs(60)).unwrap();
    rig.at(120).sweep();
    assert_eq!((rig.expired(), rig.queue.len()), (vec![2], 1));
    rig.push(3);
    assert_eq!(rig.queue.pop(), Some(1));
}

#[test]
fn the_longest_intervals_never_end() {
    for grace in [None, Some(Duration::MAX)] {
        let rig = Rig::new(Duration::MAX, grace, |b| b.max_lifetime(Duration::MAX));
        let ticket = rig.at(5).push(1).unwrap();
        rig.queue.push_with_ttl(2, secs(1)).unwrap();
        for time in [at(100 * 365 * 86_400), Timestamp::MAX] {
            rig.clock.advance_to(time);
            rig.queue.sweep();
            assert!(rig.queue.renew(ticket));
            assert_eq!(rig.queue.deadline(ticket), Some(Timestamp::MAX));
        }
        assert_eq!(rig.expired().len(), usize::from(grace.is_none()));
        assert_eq!(rig.queue.pop(), Some(1));
    }
}

#[test]
fn a_zero_ttl_is_never_readable_and_is_reported_by_the_next_sweep() {
    let rig = Rig::hard(10, |b| b);
    let ticket = rig.queue.push_with_ttl(1, secs(0)).unwrap();
    rig.queue.push_with_ttl(2, secs(0)).unwrap();
    assert_eq!((rig.queue.take(ticket), rig.queue.pop()), (None, None));
    rig.queue.push_with_ttl(3, secs(0)).unwrap();
    rig.queue.sweep();
    assert_eq!(rig.expired(), [1, 2, 3]);
}

#[test]
fn a_clock_that_steps_back_revives_nothing_and_shortens_nothing() {
    let time = Arc::new(AtomicU64::new(4_000));
    let reading = Arc::clone(&time);
    let rig = Rig::hard(10, |b| b.clock(move || at(reading.load(Relaxed))));
    let old = rig.push(1);
    time.store(4_010, Relaxed);
    let young = rig.push(2);
    time.store(410, Relaxed);
    assert_eq!(rig.queue.take(old), None);
    assert!(rig.queue.renew(young));
    assert_eq!(rig.queue.deadline(young), Some(at(4_020)));
}

#[test]
fn equal_items_at_one_time_are_all_kept() {
    let rig = Rig::hard(10, |b| b);
    let tickets = [7, 7, 7].map(|n| rig.push(n));
    assert!(tickets[0] != tickets[1] && tickets[1] != tickets[2]);
    assert_eq!(drain(&rig.queue), [7, 7, 7]);
}

#[test]
fn one_late_sweep_reports_everything_and_leaves_no_timer() {
    let rig = Rig::hard(10, |b| b);
    for ttl in [13, 3, 8] {
        rig.queue.push_with_ttl(ttl, secs(ttl)).unwrap();
    }
    rig.at(60).sweep();
    let lateness: Vec<_> = rig.expired.try_iter().map(|e| e.lateness()).collect();
    assert_eq!(lateness, [57, 52, 47].map(secs));
    assert_eq!(rig.queue.next_deadline(), None);
}

#[test]
fn a_sweep_reports_mixed_ttls_in_deadline_order() {
    let rig = Rig::hard(10, |b| b);
    for ttl in (0..500).map(|n| n * 137 % 500 + 1) {
        rig.queue.push_with_ttl(ttl, secs(ttl)).unwrap();
    }
    rig.at(250);
    while rig.queue.sweep_at_most(7) {}
    rig.at(500).sweep();
    assert_eq!(rig.expired(), Vec::from_iter(1..=500));
}

#[test]
fn the_timer_from_before_a_renewal_expires_nothing() {
    let rig = Rig::hard(10, |b| b);
    let ticket = rig.push(1);
    rig.at(5).renew(ticket);
    rig.at(14).sweep();
    assert_eq!(rig.expired(), [0; 0]);
    rig.at(15).sweep();
    assert_eq!(rig.expired(), [1]);
}

#[test]
fn every_call_returns_when_the_listener_pushes_the_item_again() {
    for (ttl, max_len) in [(0, 3), (10, 3), (0, 1_000), (10, 1_000)] {
        for delivery in [Delivery::Inline, Delivery::OnSweep] {
            let way = Way::default();
            let back = way.clone();
            let rig = Rig::hard(10, |b| {
                b.max_len(max_len)
                    .delivery(delivery)
                    .on_expire(move |item| {
                        _ = back.queue().push_with_ttl(item.into_value(), secs(ttl));
                    })
            });
            way.lead_to(&rig.queue);
            (0..3).for_each(|n| _ = rig.push(n));
            rig.at(10).sweep();
            let stats = rig.queue.stats();
            assert!(stats.expired >= 3 && stats.resident == 3, "{stats:?}");
            assert!(rig.queue.len() <= 3);
            for n in 0..50 {
                _ = (rig.queue.push(n), rig.queue.pop());
            }
            assert_eq!(rig.queue.stats().panics, 0);
        }
    }
}

#[test]
fn a_prompt_may_renew_take_and_sweep() {
    for ttl in [0, 10] {
        let (way, rig) = (Way::default(), Rig::hard(1, |b| b));
        let back = way.clone();
        let prompt = move |ticket, &item: &u64| {
            let queue = back.queue();
            assert!(if item == 1 {
                queue.renew(ticket)
            } else {
                queue.take(ticket) == Some(2)
            });
            queue.sweep_at_most(usize::from(ttl > 0));
        };
        let builder = TtlQueue::builder(secs(1)).revalidate(secs(5), prompt);
        let queue = builder.clock(rig.clock.clone()).build().unwrap();
        way.lead_to(&queue);
        let tickets = [1, 2].map(|n| queue.push_with_ttl(n, secs(ttl)).unwrap());
        rig.at(10);
        queue.sweep();
        assert_eq!(
            tickets.map(|t| queue.deadline(t)),
            [Some(at(10 + ttl)), None]
        );
        assert_eq!(queue.stats().panics, 0);
    }
}

#[test]
fn a_sweep_reports_what_its_listeners_own_calls_found_expired() {
    let way = Way::default();
    let back = way.clone();
    let rig = Rig::hard(10, |b| {
        b.delivery(Delivery::OnSweep)
            .on_expire(move |_| _ = back.queue().len() + drain(&back.queue()).len())
    });
    way.lead_to(&rig.queue);
    (0..62).for_each(|n| _ = rig.push(n));
    rig.queue
        .take(rig.queue.push_with_ttl(0, secs(99)).unwrap());
    rig.at(10).sweep();
    assert_eq!(rig.queue.stats().expired, 62);
}
