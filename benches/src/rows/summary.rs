//! Summaries against walks, and `insert_if` against a hand-made running total.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use fastrand::Rng;
use transom::{Histogram, MonotonicClock, Timestamp, Totals, Window, WindowMap, WindowView};

use crate::input::{Spread, latencies};
use crate::{Foldhash, Load, Row, Setup, Target};

const KEPT: usize = 1_000_000;
const WRITES_PER_READ: usize = 1_000;
const KEYS: u64 = 100_000;
const KEPT_EACH: usize = 100;
const MAX_AGE: Duration = Duration::from_hours(1);
/// A full key's sum is about 4,950, so few payments are declined.
const LIMIT: u64 = 6_200;

type Read = fn(&WindowView<u64>) -> u64;

pub(super) fn rows() -> Vec<Row> {
    let sum: Read = |view| view.summarize::<Totals<u64>>(..).sum() as u64;
    let p99: Read = |view| {
        view.summarize::<Histogram<u64>>(..)
            .quantile(0.99)
            .unwrap_or(0)
    };
    let walked_sum: Read = |view| view.iter().map(|(_, value)| value).sum();
    let walked_p99: Read = |view| {
        let mut values: Vec<_> = view.iter().map(|(_, &value)| value).collect();
        *values.select_nth_unstable(view.len() * 99 / 100).1
    };
    let mut rows = Vec::new();
    for (name, ours, walked, target) in [
        ("sum", sum, walked_sum, 300.0),
        ("p99", p99, walked_p99, 100.0),
    ] {
        let workload = |size| format!("the {name} of {size}, with 1,000 writes between reads");
        rows.extend([
            Row::speed(format!("summary/{name}"), workload("1 M"), move |s| {
                reading(s, KEPT, ours)
            })
            .peer(
                "walking the view",
                &[Target::Throughput(target)],
                move |s| reading(s, KEPT, walked),
            ),
            Row::speed(format!("summary/{name}-10m"), workload("10 M"), move |s| {
                reading(s, 10 * KEPT, ours)
            })
            .peer("itself at 1 M", &[Target::Time(2.0)], move |s| {
                reading(s, KEPT, ours)
            }),
        ]);
    }
    rows.extend([
        Row::heap(
            "summary/heap",
            "heap per live entry, 1 M, read with `Totals` and `Histogram`",
            27.0,
            move |meter| {
                let window = keeping(KEPT);
                let mut write = writer(&window, 0);
                for _ in 0..3 * KEPT / WRITES_PER_READ {
                    write();
                    black_box([sum, p99].map(|read| read(&window.read())));
                }
                meter.per_entry(KEPT as u64)
            },
        ),
        Row::speed(
            "summary/insert-if",
            "`insert_if` on a sum, 100 k keys of 100",
            conditional,
        )
        .peer(
            "`DashMap` of a deque and a running total",
            &[],
            running_totals,
        ),
    ]);
    rows
}

fn keeping(kept: usize) -> Window<u64> {
    Window::builder()
        .max_len(kept)
        .build()
        .expect("the settings are valid")
}

/// Writes a batch of latencies.
fn writer(window: &Window<u64>, thread: usize) -> impl FnMut() + use<> {
    let (mut writer, mut latencies) = (window.writer(), (0..).map(latencies(thread)));
    move || {
        latencies
            .by_ref()
            .take(WRITES_PER_READ)
            .for_each(|micros| writer.insert(micros))
    }
}

/// Each thread writes a batch and then reads. Only the read is timed.
fn reading(setup: Setup, kept: usize, read: Read) -> Load {
    let window = keeping(kept);
    let batches = (2 * kept / WRITES_PER_READ) as u64;
    Load::new(setup, |thread| {
        let (window, mut write) = (window.clone(), writer(&window, thread));
        move |step| {
            write();
            let started = Instant::now();
            // It reads only once the window is full.
            if step >= batches / setup.threads as u64 {
                black_box(read(&window.read()));
            }
            started.elapsed()
        }
    })
    .warm(batches + 8)
}

/// A yes is a payment that was accepted.
fn paying(setup: Setup, pay: impl Fn(u64, u64) -> bool + Clone + Send + 'static) -> Load {
    Load::new(setup, |thread| {
        let (pay, key, mut rng) = (
            pay.clone(),
            Spread::Uniform.draws(KEYS, thread),
            Rng::with_seed(thread as u64),
        );
        move |step| pay(key(step), rng.u64(..100))
    })
    .warm(3 * KEYS * KEPT_EACH as u64 / 2)
}

fn conditional(setup: Setup) -> Load {
    let builder = WindowMap::<u64, u64>::builder()
        .hasher(Foldhash::default())
        .max_len(KEPT_EACH)
        .max_age(MAX_AGE);
    let map = builder.build().expect("the settings are valid");
    paying(setup, move |key, amount| {
        let fits = |sum| sum + amount <= LIMIT;
        map.insert_if(&key, amount, |view| {
            fits(view.summarize::<Totals<u64>>(..).sum() as u64)
        })
        .is_ok()
    })
}

fn running_totals(setup: Setup) -> Load {
    type Card = (VecDeque<(Timestamp, u64)>, u64);
    let (cards, clock) = (
        Arc::new(DashMap::<u64, Card, Foldhash>::default()),
        MonotonicClock::new(),
    );
    paying(setup, move |key, amount| {
        let now = clock.now();
        let mut card = cards.entry(key).or_default();
        let (payments, sum) = &mut *card;
        while let Some((_, expired)) = payments.pop_front_if(|(time, _)| *time + MAX_AGE <= now) {
            *sum -= expired;
        }
        let fits = *sum + amount <= LIMIT;
        if fits {
            if payments.len() == KEPT_EACH {
                *sum -= payments.pop_front().map_or(0, |(_, oldest)| oldest);
            }
            payments.push_back((now, amount));
            *sum += amount;
        }
        fits
    })
}
