//! Metrics, through a recorder that escapes nothing itself.
#![cfg(feature = "metrics")]

mod common;

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use transom::{ManualClock, Metrics, Sweeper, Window};

use common::{at, secs};

#[derive(Default)]
struct Plain {
    counters: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
    gauges: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
    described: Mutex<Vec<String>>,
}

fn cell(cells: &Mutex<BTreeMap<String, Arc<AtomicU64>>>, key: &Key) -> Arc<AtomicU64> {
    let labels = key
        .labels()
        .map(|label| format!(" {}={}", label.key(), label.value()));
    let series = key.name().to_owned() + &labels.collect::<String>();
    Arc::clone(cells.lock().unwrap().entry(series).or_default())
}

impl Recorder for Plain {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        assert!(name.as_str().ends_with("_total"));
        self.described.lock().unwrap().push(name.as_str().into());
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, _: SharedString) {
        assert!(!name.as_str().ends_with("_total"));
        assert_eq!(
            name.as_str().ends_with("_seconds"),
            unit == Some(Unit::Seconds)
        );
        self.described.lock().unwrap().push(name.as_str().into());
    }

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(cell(&self.counters, key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(cell(&self.gauges, key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

/// Publishes to a new recorder, and checks that every metric has help text and is in the manual.
fn scrape(metrics: &Metrics) -> BTreeMap<String, f64> {
    let recorder = Plain::default();
    metrics::with_local_recorder(&recorder, || metrics.publish());
    let counters = recorder.counters.into_inner().unwrap().into_iter();
    let gauges = recorder.gauges.into_inner().unwrap().into_iter();
    let all: BTreeMap<_, _> = counters
        .map(|(series, count)| (series, count.load(SeqCst) as f64))
        .chain(gauges.map(|(series, bits)| (series, f64::from_bits(bits.load(SeqCst)))))
        .collect();
    let described = recorder.described.into_inner().unwrap();
    for name in all.keys().filter_map(|series| series.split(' ').next()) {
        assert!(described.iter().any(|known| known == name), "{name}");
        assert!(
            include_str!("../docs/production.md").contains(name),
            "{name}"
        );
    }
    all
}

fn named(name: &str) -> Window<u32> {
    Window::builder().name(name).max_len(100).build().unwrap()
}

#[test]
fn a_stores_statistics_are_published_as_they_stand() {
    let clock = ManualClock::new(at(100));
    let builder = Window::builder().name("w").max_age(secs(10)).max_len(9);
    let window = builder.clock(clock.clone()).build().unwrap();
    (0..2).for_each(|n| window.insert(n));
    clock.advance(secs(10));
    window.sweep();
    (0..12).for_each(|n| window.insert(n));
    window.sweep();
    window.trim_to_len(5);
    window.sweep();
    window.insert_at(at(0), 0).unwrap_err();
    clock.advance(secs(17));
    // Another test's thread may have been pinned during the sweeps.
    let unfreed = window.stats().unfreed as f64;

    let metrics = Metrics::new();
    metrics.add(&window).unwrap();
    let mut scraped = scrape(&metrics);
    assert!(
        scraped
            .remove("transom_last_publish_timestamp_seconds")
            .unwrap()
            > 1.7e9
    );
    let expected = [
        ("transom_entries_accepted_total store=w", 14.0),
        ("transom_entries_refused_total store=w", 1.0),
        ("transom_entries_gone_total store=w cause=expired", 2.0),
        ("transom_entries_gone_total store=w cause=overflow", 3.0),
        ("transom_entries_gone_total store=w cause=removed", 4.0),
        ("transom_entries_gone_total store=w cause=evicted", 0.0),
        ("transom_entries_gone_total store=w cause=replaced", 0.0),
        ("transom_entries_resident store=w", 5.0),
        ("transom_overdue_seconds store=w", 7.0),
        ("transom_unfreed_allocations store=w", unfreed),
        ("transom_panics_total store=w", 0.0),
    ];
    assert_eq!(
        scraped,
        expected
            .map(|(series, value)| (series.into(), value))
            .into()
    );
}

#[test]
fn a_dropped_sweeper_is_published_as_unhealthy() {
    let clock = ManualClock::default();
    let window = Window::builder()
        .max_age(secs(10))
        .clock(clock.clone())
        .build()
        .unwrap();
    let start = || {
        let builder = Sweeper::builder().name("s").unhealthy_after(secs(600));
        builder
            .stop_timeout(secs(600))
            .store(&window)
            .build()
            .unwrap()
    };
    let (metrics, sweeper) = (Metrics::new(), start());
    metrics.add_sweeper(&sweeper.monitor()).unwrap();
    assert!(metrics.add_sweeper(&sweeper.monitor()).is_err());
    assert_eq!(scrape(&metrics)["transom_sweeper_healthy sweeper=s"], 1.0);

    drop(sweeper);
    window.insert(1);
    clock.advance(secs(13));
    let scraped = scrape(&metrics);
    assert_eq!(scraped["transom_sweeper_healthy sweeper=s"], 0.0);
    assert_eq!(scraped["transom_sweeper_lag_seconds sweeper=s"], 3.0);
    assert_eq!(scraped["transom_sweeper_stores sweeper=s"], 1.0);

    let successor = start();
    metrics.add_sweeper(&successor.monitor()).unwrap();
    assert_eq!(scrape(&metrics)["transom_sweeper_healthy sweeper=s"], 1.0);
}

#[test]
fn counters_carry_on_when_a_store_is_dropped_and_rebuilt() {
    let metrics = Metrics::new();
    let figures = || {
        let scraped = scrape(&metrics);
        ["accepted_total", "resident"]
            .map(|name| scraped[&format!("transom_entries_{name} store=w")])
    };
    for round in [1.0, 2.0, 3.0] {
        let window = named("w");
        metrics.add(&window).unwrap();
        assert_eq!(metrics.add(&named("w")).unwrap_err().setting(), "name");
        (0..5).for_each(|n| window.insert(n));
        assert_eq!(figures(), [5.0 * round, 5.0]);
        drop(window);
        assert_eq!(figures(), [5.0 * round, 0.0]);
    }
}

#[test]
fn a_name_cannot_forge_a_metric_or_pass_for_another() {
    let metrics = Metrics::new();
    let stores = ["a\"} 1\nb{c=\"\\", "a|g,b:1", "a%0A", "a\n", "café/v1.2"].map(named);
    stores.iter().for_each(|store| metrics.add(store).unwrap());
    let scraped = scrape(&metrics);
    let labels = scraped
        .keys()
        .filter_map(|series| series.strip_prefix("transom_panics_total store="));
    let expected = [
        "a%0A",
        "a%22%7D 1%0Ab%7Bc%3D%22%5C",
        "a%250A",
        "a%7Cg%2Cb%3A1",
        "café/v1.2",
    ];
    assert_eq!(labels.collect::<Vec<_>>(), expected);
}

#[test]
fn a_panicking_clock_silences_no_other_store() {
    static BROKEN: AtomicBool = AtomicBool::new(false);
    let clock = || {
        if BROKEN.load(SeqCst) {
            resume_unwind(Box::new(()))
        } else {
            at(0)
        }
    };
    let faulty = Window::<u32>::builder()
        .max_age(secs(1))
        .clock(clock)
        .build()
        .unwrap();
    let (sound, metrics) = (named("sound"), Metrics::new());
    metrics.add(&faulty).unwrap();
    metrics.add(&sound).unwrap();
    faulty.insert(1);
    sound.insert(1);
    BROKEN.store(true, SeqCst);
    assert_eq!(
        scrape(&metrics)["transom_entries_resident store=sound"],
        1.0
    );
}

#[test]
fn a_dropped_store_is_published_as_empty_and_then_goes() {
    let (metrics, kept, dropped) = (Metrics::new(), named("kept"), named("dropped"));
    for window in [&kept, &dropped] {
        metrics.add(window).unwrap();
        window.insert(1);
    }
    drop(dropped);
    assert_eq!(
        scrape(&metrics)["transom_entries_resident store=dropped"],
        0.0
    );
    let scraped = scrape(&metrics);
    assert!(scraped.keys().all(|series| !series.contains("dropped")));
    assert_eq!(scraped["transom_entries_accepted_total store=kept"], 1.0);
}

#[test]
fn the_recorders_counters_carry_on_under_the_name_of_a_store_that_has_gone() {
    let (metrics, recorder) = (Metrics::new(), Plain::default());
    let publish = || metrics::with_local_recorder(&recorder, || metrics.publish());
    let accepted =
        || recorder.counters.lock().unwrap()["transom_entries_accepted_total store=w"].load(SeqCst);
    let mut total = 0;
    for publishes_between in [3, 0, 3, 1, 2] {
        let window = named("w");
        metrics.add(&window).unwrap();
        for _ in 0..2 {
            window.insert(1);
            total += 1;
            publish();
            assert_eq!(accepted(), total);
        }
        drop(window);
        (0..publishes_between).for_each(|_| publish());
    }
}

#[test]
fn only_the_last_names_to_go_are_kept() {
    let metrics = Metrics::new();
    let accepted_under = |name: &str| {
        let window = named(name);
        metrics.add(&window).unwrap();
        window.insert(1);
        scrape(&metrics)[&format!("transom_entries_accepted_total store={name}")]
    };
    assert_eq!(["first", "second"].map(accepted_under), [1.0; 2]);
    metrics.publish();
    for n in 0..1_023 {
        metrics.add(&named(&n.to_string())).unwrap();
    }
    metrics.publish();
    assert_eq!(["second", "first"].map(accepted_under), [2.0, 1.0]);
}
