//! A thread stopped anywhere outside the allocator stops no other.

use std::time::Duration;

use transom::{ManualClock, Window, Writer};

use crate::common::{Ledger, Tracked, Tracker, at, stopped};

#[test]
fn a_stopped_thread_stops_no_call() {
    let (ledger, tracker, clock) = (Ledger::new(), Tracker::new(), ManualClock::new(at(1)));
    let book = ledger.clone();
    let nanos = Duration::from_nanos;
    let window = Window::<Tracked>::builder()
        .max_age(nanos(600))
        .max_len(400)
        .clock(clock.clone())
        .on_remove(move |notice| book.leave(notice.value().get(), notice.cause()))
        .build()
        .unwrap();
    let call = |writer: &mut Writer<Tracked>, step: u64| {
        clock.advance(nanos(1));
        match step % 150 {
            0 => window.sweep(),
            10 => assert!(
                window
                    .read()
                    .iter()
                    .take(20)
                    .is_sorted_by_key(|entry| entry.0)
            ),
            20 => window.set_max_len(300 + step as usize % 101).unwrap(),
            30 => window.set_max_age(nanos(500 + step % 101)).unwrap(),
            40 => window.trim_to_len(350),
            50 => window.trim_before(clock.now() - nanos(450)),
            60 => *writer = window.writer(),
            70 => writer.reserve(10),
            80 => _ = (window.stats(), window.next_deadline()),
            _ => {
                let (id, stamp) = (ledger.next_id(), clock.now() - nanos(step * 37 % 300));
                let outcome = match step % 2 {
                    0 => writer.insert_at(stamp, tracker.make(id)),
                    _ => window.insert_at(stamp, tracker.make(id)),
                };
                if outcome.is_ok() {
                    ledger.accept(id);
                }
            }
        }
    };
    let (mut victim, mut other) = (window.writer(), window.writer());
    stopped::check(
        |step| call(&mut victim, step),
        |_| {
            (0..300).for_each(|step| call(&mut other, step));
            assert!((1..=400).contains(&window.read().len()));
        },
    );
    window.sweep();
    ledger.assert_agrees(&window.stats());
    drop((victim, other, window));
    tracker.assert_all_dropped();
}
