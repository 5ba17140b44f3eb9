//! `Window`. Unless a row says otherwise, both sides read each timestamp from quanta.

use std::collections::{BTreeMap, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crossbeam_skiplist::SkipMap;
use fastrand::Rng;
use parking_lot::Mutex;
use transom::{Clock, CoarseClock, MonotonicClock, Timestamp, Window};

use crate::{Load, Row, Setup, Target};

const KEPT: usize = 1_000_000;
const WARM_UP: u64 = 2 * KEPT as u64;
/// About a million entries, at the speed of our side.
const SHORT_AGE: Duration = Duration::from_millis(20);
const LONG_AGE: Duration = Duration::from_hours(1);
const LOCKED_DEQUE: &str = "`parking_lot::Mutex<VecDeque>`";
const LOCKED_TREE: &str = "`Mutex<BTreeMap>`";

static QUANTA: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);
static ORIGIN: LazyLock<(Timestamp, u64)> =
    LazyLock::new(|| (MonotonicClock::new().now(), QUANTA.raw()));

pub fn rows() -> Vec<Row> {
    let mut rows = writes();
    rows.extend(reads());
    rows.push(Row::heap(
        "window/heap",
        "heap per live entry, 1 M, in order, writes alone",
        22.0,
        |meter| {
            let window = filled(KEPT, 3 * KEPT);
            meter.per_entry(window.read().len() as u64)
        },
    ));
    rows.push(Row::tenfold(
        "window/tenfold",
        "`insert`",
        KEPT as u64,
        |clock| {
            let builder = Window::builder()
                .max_age(Duration::from_hours(1))
                .clock(clock);
            let window = builder.build().expect("the settings are valid");
            move |n| window.insert(n)
        },
    ));
    rows
}

fn writes() -> Vec<Row> {
    use Target::{Tail, Throughput};
    let plain = |clock| format!("`Writer::insert` on the {clock} clock, 1 M kept");
    let mut rows = vec![
        Row::speed(
            "window/insert",
            "`insert` on the default clock, `max_age` of 20 ms",
            plain_insert,
        )
        .peer(LOCKED_DEQUE, &[Throughput(3.5)], locked_deque_by_age),
        Row::crowded(
            "window",
            "as `window/insert`",
            plain_insert,
            (LOCKED_DEQUE, locked_deque_by_age),
        ),
        Row::speed(
            "window/both-bounds",
            "`Writer::insert_at`, `max_age` and `max_len` of 1 M",
            both_bounds,
        )
        .peer(
            LOCKED_DEQUE,
            &[Throughput(3.0)],
            locked_deque_with_both_bounds,
        ),
        Row::speed("window/in-order", "`Writer`, in order, 1 M kept", |s| {
            writers(s, keeping(KEPT), in_order)
        })
        .peer(
            "an unshared `VecDeque` per thread",
            &[Throughput(0.8)],
            unshared_deques,
        )
        .peer("a `SkipMap` per thread", &[], skip_maps)
        .peer(
            LOCKED_DEQUE,
            &[Throughput(2.5), Tail(99.0, 0.25), Tail(99.99, 0.5)],
            |s| locked_deque(s, KEPT, in_order),
        )
        .peer("itself on one thread", &[Throughput(1.5)], |_| {
            writers(Setup::ONE_THREAD, keeping(KEPT), in_order)
        })
        .charted(),
        Row::speed(
            "window/shared-handle",
            "shared handle, in order, 1 M kept",
            shared_handle,
        )
        .peer(LOCKED_DEQUE, &[Throughput(1.5)], |s| {
            locked_deque(s, KEPT, in_order)
        }),
        Row::speed("window/default-clock", plain("default"), |s| {
            stamping(s, MonotonicClock::new())
        })
        .peer(LOCKED_DEQUE, &[], |s| {
            locked_deque_on(s, MonotonicClock::new())
        }),
        Row::speed("window/coarse-clock", plain("coarse"), |s| {
            stamping(s, CoarseClock::new())
        })
        .peer(LOCKED_DEQUE, &[], |s| {
            locked_deque_on(s, CoarseClock::new())
        }),
        Row::speed("window/small", "`Writer`, in order, 100 kept", |s| {
            writers(s, keeping(100), in_order)
        })
        .peer(LOCKED_DEQUE, &[Throughput(1.5)], |s| {
            locked_deque(s, 100, in_order)
        }),
        Row::speed(
            "window/beside-reader",
            "`Writer`, 1 M kept, while a thread reads the newest 100",
            beside_reader,
        )
        .peer(LOCKED_DEQUE, &[], locked_deque_beside_reader)
        .one_thread(),
        Row::speed(
            "window/late",
            "each entry late by up to 1,000 places",
            |s| writers(s, keeping(KEPT), late),
        )
        .peer(LOCKED_TREE, &[Throughput(5.0)], |s| locked_tree(s, late)),
        Row::speed("window/shuffled", "shuffled across the whole window", |s| {
            writers(s, keeping(KEPT), shuffled)
        })
        .peer(LOCKED_TREE, &[Throughput(1.0)], |s| {
            locked_tree(s, shuffled)
        }),
    ];
    rows.extend(
        [
            ("1k", "1 k", 1_000),
            ("30k", "30 k", 30_000),
            ("100k", "100 k", 100_000),
            ("1m", "1 M", KEPT),
        ]
        .map(|(name, label, kept)| {
            let workload = format!("64 `Writer`s in turn, {label} kept");
            Row::speed(format!("window/64-writers-{name}"), workload, move |s| {
                in_turn(s, 64, kept)
            })
            .peer("itself with 2", &[Throughput(0.5)], move |s| {
                in_turn(s, 2, kept)
            })
        }),
    );
    rows
}

fn reads() -> Vec<Row> {
    let newest = |name, workload, n: usize, target| {
        let ours = move |setup| {
            let window = filled(KEPT, 2 * KEPT);
            Load::new(setup, |_| {
                let window = window.clone();
                move |_| match n {
                    KEPT => window.read().iter().map(|(_, value)| value).sum::<u64>(),
                    _ => window
                        .read()
                        .iter()
                        .rev()
                        .take(n)
                        .map(|(_, value)| value)
                        .sum(),
                }
            })
        };
        let skip_map = move |setup| {
            let map: Arc<SkipMap<u64, u64>> = Arc::new((0..KEPT as u64).map(|n| (n, n)).collect());
            Load::new(setup, |_| {
                let map = Arc::clone(&map);
                move |_| match n {
                    KEPT => map.iter().map(|entry| *entry.value()).sum::<u64>(),
                    _ => map.iter().rev().take(n).map(|entry| *entry.value()).sum(),
                }
            })
        };
        Row::speed(name, workload, ours).peer("`SkipMap`", &[Target::Throughput(target)], skip_map)
    };
    vec![
        newest(
            "window/newest",
            "`read()` and the newest 100 of 1 M",
            100,
            1.0,
        ),
        newest("window/scan", "`read()` and a full scan of 1 M", KEPT, 5.0).peer(
            LOCKED_DEQUE,
            &[],
            locked_scan,
        ),
        Row::speed(
            "window/count",
            "`read()` + `count(range)`, in order, 1 M",
            |s| counting(s, KEPT),
        )
        .peer("itself at 100 k", &[Target::Time(3.0)], |s| {
            counting(s, KEPT / 10)
        }),
    ]
}

/// One thread's timestamps, by step.
trait Stamps: FnMut(u64) -> u64 + Send + 'static {}

impl<F: FnMut(u64) -> u64 + Send + 'static> Stamps for F {}

fn in_order(_: Setup, _thread: usize) -> impl Stamps {
    let clock = QUANTA.clone();
    move |_| clock.raw()
}

fn locked_deque_on(setup: Setup, clock: impl Clock + Clone) -> Load {
    locked_deque(setup, KEPT, |_, _| {
        let clock = clock.clone();
        move |_| clock.now().as_nanos()
    })
}

/// One of the thread's last 1,001 readings. Lateness in places is the same at any speed.
fn late(setup: Setup, thread: usize) -> impl Stamps {
    let (mut now, mut rng) = (in_order(setup, thread), Rng::with_seed(thread as u64));
    let mut readings = vec![now(0); 1_024];
    move |step| {
        readings[step as usize % 1_024] = now(step);
        readings[step.wrapping_sub(rng.u64(..=1_000)) as usize % 1_024]
    }
}

/// A time from the span of the last `2 * KEPT` writes. Half of those have left, so that is the span
/// of the window.
fn shuffled(setup: Setup, thread: usize) -> impl Stamps {
    const STRIDE: u64 = 256;
    let (mut now, mut rng) = (in_order(setup, thread), Rng::with_seed(thread as u64));
    let marks_kept = 2 * KEPT / setup.threads / STRIDE as usize;
    let mut marks = VecDeque::from(vec![now(0); marks_kept]);
    move |step| {
        let reading = now(step);
        if step.is_multiple_of(STRIDE) {
            marks.pop_front();
            marks.push_back(reading);
        }
        let mark = rng.usize(1..marks_kept);
        marks[mark - 1] + rng.u64(..=marks[mark].saturating_sub(marks[mark - 1]))
    }
}

fn keeping(kept: usize) -> Window<u64> {
    Window::builder()
        .max_len(kept)
        .build()
        .expect("the settings are valid")
}

fn writers<S: Stamps>(
    setup: Setup,
    window: Window<u64>,
    stamps: impl Fn(Setup, usize) -> S,
) -> Load {
    Load::new(setup, |thread| {
        let (mut writer, mut stamp) = (window.writer(), stamps(setup, thread));
        move |step| {
            writer
                .insert_at(Timestamp::from_nanos(stamp(step)), step)
                .expect("it refuses nothing")
        }
    })
    .warm(2 * WARM_UP)
    .holding(move || window.stats().resident)
}

fn shared_handle(setup: Setup) -> Load {
    let window = keeping(KEPT);
    Load::new(setup, |thread| {
        let (window, mut stamp) = (window.clone(), in_order(setup, thread));
        move |step| {
            window
                .insert_at(Timestamp::from_nanos(stamp(step)), step)
                .expect("it refuses nothing")
        }
    })
    .warm(WARM_UP)
    .holding(move || window.stats().resident)
}

fn stamping(setup: Setup, clock: impl Clock) -> Load {
    let window = Window::builder()
        .max_len(KEPT)
        .clock(clock)
        .build()
        .expect("the settings are valid");
    Load::new(setup, |_| {
        let mut writer = window.writer();
        move |step| writer.insert(step)
    })
    .warm(WARM_UP)
    .holding(move || window.stats().resident)
}

fn plain_insert(setup: Setup) -> Load {
    let window = Window::builder().max_age(SHORT_AGE).build();
    let window = window.expect("the settings are valid");
    Load::new(setup, |_| {
        let window = window.clone();
        move |step| window.insert(step)
    })
    .warm(2 * WARM_UP)
}

fn locked_deque_by_age(setup: Setup) -> Load {
    let (deque, clock) = (Arc::new(Mutex::new(VecDeque::new())), MonotonicClock::new());
    Load::new(setup, |_| {
        let (deque, clock) = (Arc::clone(&deque), clock.clone());
        move |step| {
            let now = clock.now();
            let mut deque = deque.lock();
            drop_expired(&mut deque, SHORT_AGE, now);
            deque.push_back((now, step));
        }
    })
    .warm(WARM_UP)
}

fn drop_expired(deque: &mut VecDeque<(Timestamp, u64)>, max_age: Duration, now: Timestamp) {
    while deque
        .pop_front_if(|entry| entry.0 + max_age <= now)
        .is_some()
    {}
}

/// Event times that run on from the clock's present reading, as those of a stream do. Both sides read
/// the default clock for each, to refuse one that is too old.
fn event_times(setup: Setup, thread: usize) -> impl FnMut(u64) -> Timestamp + Send + 'static {
    let ((time, reading), mut stamp) = (*ORIGIN, in_order(setup, thread));
    move |step| Timestamp::from_nanos(time.as_nanos() + stamp(step).saturating_sub(reading))
}

fn both_bounds(setup: Setup) -> Load {
    let window = Window::builder().max_age(LONG_AGE).max_len(KEPT).build();
    let window = window.expect("the settings are valid");
    Load::new(setup, |thread| {
        let (mut writer, mut time) = (window.writer(), event_times(setup, thread));
        move |step| writer.insert_at(time(step), step).is_ok()
    })
    .warm(2 * WARM_UP)
    .holding(move || window.stats().resident)
}

fn locked_deque_with_both_bounds(setup: Setup) -> Load {
    let deque = Arc::new(Mutex::new(VecDeque::with_capacity(KEPT)));
    let clock = MonotonicClock::new();
    Load::new(setup, |thread| {
        let (deque, clock, mut time) = (
            Arc::clone(&deque),
            clock.clone(),
            event_times(setup, thread),
        );
        move |step| {
            let (timestamp, now) = (time(step), clock.now());
            let is_live = timestamp + LONG_AGE > now;
            if is_live {
                let mut deque = deque.lock();
                drop_expired(&mut deque, LONG_AGE, now);
                push_bounded(&mut deque, KEPT, (timestamp, step));
            }
            is_live
        }
    })
    .warm(WARM_UP)
    .holding(move || deque.lock().len() as u64)
}

/// The threads share out `writers`, and each writes through its own in turn.
fn in_turn(setup: Setup, writers: usize, kept: usize) -> Load {
    let window = keeping(kept);
    Load::new(setup, |thread| {
        let own = writers.div_ceil(setup.threads);
        let mut writers: Vec<_> = (0..own).map(|_| window.writer()).collect();
        let (mut stamp, mut turns) = (in_order(setup, thread), (0..own).cycle());
        move |step| {
            writers[turns.next().unwrap_or(0)]
                .insert_at(Timestamp::from_nanos(stamp(step)), step)
                .expect("it refuses nothing")
        }
    })
    .warm(writers as u64 * KEPT as u64)
    .holding(move || window.stats().resident)
}

/// The textbook form of a sharded window: each thread has a skiplist, and its share of the bound.
fn skip_maps(setup: Setup) -> Load {
    let kept = KEPT / setup.threads;
    Load::new(setup, |thread| {
        let (map, mut stamp) = (SkipMap::new(), in_order(setup, thread));
        move |step| {
            map.insert((stamp(step), step), step);
            if map.len() > kept {
                map.pop_front();
            }
        }
    })
    .warm(WARM_UP)
}

fn beside_reader(setup: Setup) -> Load {
    let window = keeping(KEPT);
    let shared = window.clone();
    let newest = move || {
        shared
            .read()
            .iter()
            .rev()
            .take(100)
            .map(|entry| entry.1)
            .sum::<u64>()
    };
    writers(setup, window, in_order).beside(newest)
}

fn locked_deque_beside_reader(setup: Setup) -> Load {
    let deque = Arc::new(Mutex::new(VecDeque::<(u64, u64)>::with_capacity(KEPT)));
    let shared = Arc::clone(&deque);
    let newest = move || {
        shared
            .lock()
            .iter()
            .rev()
            .take(100)
            .map(|entry| entry.1)
            .sum::<u64>()
    };
    writing_to(deque, setup, KEPT, in_order).beside(newest)
}

fn locked_scan(setup: Setup) -> Load {
    let entries = (0..KEPT as u64).map(|n| (n, n));
    let deque = Arc::new(Mutex::new(entries.collect::<VecDeque<_>>()));
    Load::new(setup, |_| {
        let deque = Arc::clone(&deque);
        move |_| deque.lock().iter().map(|entry| entry.1).sum::<u64>()
    })
}

fn push_bounded<T>(deque: &mut VecDeque<T>, kept: usize, entry: T) {
    if deque.len() == kept {
        black_box(deque.pop_front());
    }
    deque.push_back(entry);
}

fn unshared_deques(setup: Setup) -> Load {
    let kept = KEPT / setup.threads;
    Load::new(setup, |thread| {
        let (mut deque, mut stamp) = (VecDeque::with_capacity(kept), in_order(setup, thread));
        move |step| push_bounded(&mut deque, kept, (stamp(step), step))
    })
    .warm(WARM_UP)
}

fn locked_deque<S: Stamps>(setup: Setup, kept: usize, stamps: impl Fn(Setup, usize) -> S) -> Load {
    let deque = Arc::new(Mutex::new(VecDeque::with_capacity(kept)));
    writing_to(deque, setup, kept, stamps)
}

fn writing_to<S: Stamps>(
    deque: Arc<Mutex<VecDeque<(u64, u64)>>>,
    setup: Setup,
    kept: usize,
    stamps: impl Fn(Setup, usize) -> S,
) -> Load {
    Load::new(setup, |thread| {
        let (deque, mut stamp) = (Arc::clone(&deque), stamps(setup, thread));
        move |step| {
            let entry = (stamp(step), step);
            push_bounded(&mut deque.lock(), kept, entry);
        }
    })
    .warm(WARM_UP)
    .holding(move || deque.lock().len() as u64)
}

fn locked_tree<S: Stamps>(setup: Setup, stamps: impl Fn(Setup, usize) -> S) -> Load {
    let tree = Arc::new(Mutex::new(BTreeMap::new()));
    Load::new(setup, |thread| {
        let (tree, mut stamp) = (Arc::clone(&tree), stamps(setup, thread));
        move |step| {
            // The second half keeps entries with equal timestamps apart.
            let key = (stamp(step), step * setup.threads as u64 + thread as u64);
            let mut tree = tree.lock();
            tree.insert(key, step);
            if tree.len() > KEPT {
                black_box(tree.pop_first());
            }
        }
    })
    .warm(2 * WARM_UP)
    .holding(move || tree.lock().len() as u64)
}

/// A window after two writers have taken turns, at random, to stamp entries `0..written`.
fn filled(kept: usize, written: usize) -> Window<u64> {
    let window = keeping(kept);
    let mut rng = Rng::with_seed(0);
    let mut choices = (0..written as u64).map(|n| (n, rng.bool()));
    // Each writes its part of a batch in one go, so that the turns are as with a thread each.
    let mut writers = [window.writer(), window.writer()];
    for _ in 0..written.div_ceil(10_000) {
        let batch: Vec<_> = choices.by_ref().take(10_000).collect();
        for (writer, side) in writers.iter_mut().zip([false, true]) {
            for &(n, _) in batch.iter().filter(|&&(_, choice)| choice == side) {
                writer
                    .insert_at(Timestamp::from_nanos(n), n)
                    .expect("it refuses nothing");
            }
        }
    }
    window
}

fn counting(setup: Setup, kept: usize) -> Load {
    let window = filled(kept, 2 * kept);
    let live = kept as u64..2 * kept as u64;
    Load::new(setup, |thread| {
        let (window, live, mut rng) = (window.clone(), live.clone(), Rng::with_seed(thread as u64));
        move |_| {
            let [a, b] = [(); 2].map(|()| Timestamp::from_nanos(rng.u64(live.clone())));
            window.read().count(a.min(b)..a.max(b))
        }
    })
}
