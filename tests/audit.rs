//! The audit trail, through a subscriber that escapes nothing itself.
#![cfg(feature = "tracing")]

mod common;

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::panic::resume_unwind;
use std::sync::Once;
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use transom::{Dedup, ManualClock, RateLimiter, TtlMap, TtlQueue, Window};

use common::kit::{Kind, Setup};
use common::secs;

thread_local!(static LOG: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

/// Writes each event to its thread's `LOG`, as its level and its fields but the message.
struct Plain;

struct Line(String);

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        write!(self.0, " {field}=\"{value}\"").unwrap();
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() != "message" {
            write!(self.0, " {field}={value:?}").unwrap();
        }
    }
}

impl Subscriber for Plain {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "transom::audit"
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = Line(event.metadata().level().to_string());
        event.record(&mut line);
        LOG.with_borrow_mut(|log| log.push(line.0));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn logged(work: impl FnOnce(ManualClock)) -> Vec<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Plain).unwrap());
    work(ManualClock::default());
    LOG.take()
}

fn entry(level: &str, store: &str, cause: &str, [age, interval, lateness]: [u32; 3]) -> String {
    format!(
        "{level} store=\"{store}\" cause=\"{cause}\" age_seconds={age}.0 \
         interval_seconds={interval}.0 lateness_seconds={lateness}.0"
    )
}

#[test]
fn every_store_logs_an_expiry_without_its_key_or_value() {
    // A rollup keeps no entries, and the next test has the limiter's events.
    let has_entries = |kind: &Kind| !matches!(kind, Kind::Rollup | Kind::RateLimiter);
    for kind in Kind::ALL.into_iter().filter(has_entries) {
        let log = logged(|clock| {
            let store = kind.build::<u32>(Setup::new(secs(10), &clock));
            clock.advance(secs(100));
            assert!(store.write(1));
            clock.advance(secs(13));
            store.sweep_at_most(usize::MAX);
        });
        let name = format!("{kind:?}");
        assert_eq!(log, [entry("INFO", &name, "expired", [13, 10, 3])]);
    }
}

#[test]
fn a_limiter_logs_each_call_that_expires_once_and_none_that_was_cancelled() {
    // More than a ring holds, and than one step reports.
    const CALLS: u32 = 1_500;
    let log = logged(|clock| {
        let builder = RateLimiter::<u32>::builder(9_999, secs(5)).and(9_999, secs(2_000));
        let limiter = builder.clock(clock.clone()).build().unwrap();
        for _ in 0..CALLS {
            assert!(limiter.check(&1).is_allowed());
            limiter.request(&2).reserve().unwrap().cancel();
            clock.advance(secs(1));
        }
        clock.advance_to(common::at(3_400));
        assert!(limiter.check(&1).is_allowed());
        limiter.sweep();
        assert_eq!(limiter.stats().expired, 1_401);
    });
    let expected = |time: u32| {
        entry(
            "INFO",
            "RateLimiter",
            "expired",
            [3_400 - time, 2_000, 1_400 - time],
        )
    };
    assert!(log.into_iter().eq((0..=1_400).map(expected)));
}

#[test]
fn shed_work_is_a_warning_and_ordinary_removals_are_silent() {
    let log = logged(|clock| {
        let builder = TtlMap::<u32, u32>::builder()
            .name("carts")
            .expire_after_write(secs(10));
        let map = builder.max_len(1).clock(clock.clone()).build().unwrap();
        map.insert(1, 1);
        map.insert(1, 2);
        clock.advance(secs(4));
        map.insert(2, 2);
        map.remove(&2);
        map.sweep();

        let window = Window::builder().max_len(1).build().unwrap();
        (0..3).for_each(|n| window.insert(n));
        window.sweep();
    });
    assert_eq!(log, [entry("WARN", "carts", "evicted", [4, 10, 0])]);
}

#[test]
fn a_refusal_is_logged_only_if_it_is_for_capacity() {
    let log = logged(|clock| {
        let dedup = Dedup::<u32>::builder(secs(10))
            .max_len(1)
            .clock(clock.clone())
            .build()
            .unwrap();
        let queue = TtlQueue::<u32>::builder(secs(10))
            .max_len(1)
            .clock(clock.clone())
            .build()
            .unwrap();
        let limiter = RateLimiter::<u32>::builder(1, secs(10))
            .max_keys(1)
            .clock(clock.clone())
            .build()
            .unwrap();
        clock.advance(secs(100));
        for n in [1, 2] {
            assert_eq!(dedup.insert(&n).is_ok(), n == 1);
            assert_eq!(queue.push(n).is_ok(), n == 1);
            assert_eq!(limiter.check(&n).is_allowed(), n == 1);
        }
        assert!(dedup.insert_at(&3, common::at(0)).is_err());
        assert!(!limiter.check(&1).is_allowed());
    });
    let stores = ["Dedup", "TtlQueue", "RateLimiter"];
    assert_eq!(
        log,
        stores.map(|store| format!("WARN store=\"{store}\" cause=\"full\" interval_seconds=10.0"))
    );
}

#[test]
fn a_refusal_gives_the_interval_that_the_entry_would_have_had() {
    let log = logged(|clock| {
        let builder = TtlQueue::<u32>::builder(secs(10)).max_len(1);
        let queue = builder.clock(clock).build().unwrap();
        queue.push(1).unwrap();
        queue.set_ttl(secs(7)).unwrap();
        queue.push(2).unwrap_err();
        queue.push_with_ttl(3, secs(3)).unwrap_err();
        queue.push_with_ttl(4, Duration::MAX).unwrap_err();
    });
    let intervals = [" interval_seconds=7.0", " interval_seconds=3.0", ""];
    assert_eq!(
        log[1..],
        intervals.map(|interval| format!("WARN store=\"TtlQueue\" cause=\"full\"{interval}"))
    );
}

#[test]
fn a_prompt_is_logged_before_the_expiry() {
    let log = logged(|clock| {
        let builder = TtlQueue::<u32>::builder(secs(10)).revalidate(secs(5), |_, _| {});
        let queue = builder.name("orders").clock(clock.clone()).build().unwrap();
        queue.push(1).unwrap();
        for step in [12, 6] {
            clock.advance(secs(step));
            queue.sweep();
        }
    });
    let prompt = entry("INFO", "orders", "prompted", [12, 10, 2]);
    assert_eq!(
        log,
        [prompt, entry("INFO", "orders", "expired", [18, 17, 1])]
    );
}

#[test]
fn a_change_of_interval_is_logged_and_older_entries_keep_theirs() {
    let log = logged(|clock| {
        let builder = TtlMap::<u32, u32>::builder().expire_after_write(secs(10));
        let map = builder.clock(clock.clone()).build().unwrap();
        map.insert(1, 1);
        map.set_expire_after_write(secs(2)).unwrap();
        clock.advance(secs(10));
        map.sweep();

        let window = Window::<u32>::builder().max_len(1).build().unwrap();
        window.set_max_age(secs(5)).unwrap();
    });
    let change = |store, rest| format!("INFO store=\"{store}\" cause=\"interval_changed\" {rest}");
    let expected = [
        change(
            "TtlMap",
            "setting=\"expire_after_write\" old_seconds=10.0 new_seconds=2.0",
        ),
        entry("INFO", "TtlMap", "expired", [10, 10, 0]),
        change("Window", "setting=\"max_age\" new_seconds=5.0"),
    ];
    assert_eq!(log, expected);
}

#[test]
fn a_name_or_a_label_cannot_forge_a_line_or_a_field() {
    let hostile = "é\" cause=\"evicted\r\nWARN\u{1b}[0m\u{2028}\\";
    let log = logged(|clock| {
        let builder = Window::<&str>::builder()
            .max_age(secs(10))
            .clock(clock.clone());
        let builder = builder.name(hostile).audit_label(|value| value.to_string());
        let window = builder.build().unwrap();
        window.insert(hostile);
        clock.advance(secs(10));
        window.sweep();
    });
    let escaped = r#"é\" cause=\"evicted\r\nWARN\u{1b}[0m\u{2028}\\"#;
    let event = entry("INFO", escaped, "expired", [10, 10, 0]);
    assert_eq!(log, [format!("{event} label=\"{escaped}\"")]);
}

#[test]
fn a_label_that_panics_loses_only_itself() {
    let log = logged(|clock| {
        let builder = Window::<u32>::builder()
            .max_age(secs(10))
            .clock(clock.clone());
        let window = builder
            .audit_label(|_| resume_unwind(Box::new(())))
            .build()
            .unwrap();
        window.insert(1);
        clock.advance(secs(10));
        window.sweep();
        assert_eq!(window.stats().panics, 1);
    });
    assert_eq!(log, [entry("INFO", "Window", "expired", [10, 10, 0])]);
}
