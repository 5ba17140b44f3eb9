//! How late a continuous sweeper delivers expiries.
//!
//! A pinned writer adds entries at an even pace, and a sweeper on another core reports them. The
//! stores deliver on sweep only, so the writer cannot help. Lateness runs from an entry's deadline
//! to a reading of the clock inside its listener.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{hint, thread};

use hdrhistogram::Histogram;
use transom::{Delivery, MonotonicClock, Store, Sweeper, Timestamp, TtlMap, TtlQueue, Window};

use crate::{Foldhash, Row};

const TTL: Duration = Duration::from_millis(100);
const GAP: Duration = Duration::from_micros(10);
const TARGET_P99: Duration = Duration::from_millis(2);

pub fn rows() -> Vec<Row> {
    vec![
        row("queue", "TtlQueue", |clock, listener| {
            let builder = TtlQueue::builder(TTL)
                .clock(clock)
                .delivery(Delivery::OnSweep);
            let builder = builder.on_expire(move |expired| listener.expired(expired.into_value()));
            let push = |queue: &TtlQueue<_>, _, now| assert!(queue.push(now).is_ok());
            (builder.build().unwrap(), push)
        }),
        row("ttl-map", "TtlMap", |clock, listener| {
            let builder = TtlMap::builder()
                .hasher(Foldhash::default())
                .expire_after_write(TTL)
                .clock(clock)
                .delivery(Delivery::OnSweep);
            let builder = builder.on_remove(move |notice| listener.expired(notice.timestamp()));
            (
                builder.build().unwrap(),
                |map: &TtlMap<u64, u64, Foldhash>, n, _| map.insert(n, n),
            )
        }),
        row("window", "Window", |clock, listener| {
            let builder = Window::builder()
                .max_age(TTL)
                .clock(clock)
                .delivery(Delivery::OnSweep);
            let builder = builder.on_remove(move |notice| listener.expired(notice.timestamp()));
            (builder.build().unwrap(), |window: &Window<u64>, n, _| {
                window.insert(n)
            })
        }),
    ]
}

struct Listener {
    clock: MonotonicClock,
    delays: mpsc::Sender<Duration>,
}

impl Listener {
    fn expired(&self, written: Timestamp) {
        let delay = self.clock.now().duration_since(written + TTL);
        self.delays
            .send(delay)
            .expect("the round awaits every entry");
    }
}

/// `build` makes a store, and a function that writes entry number `n` at a given time.
fn row<S: Store, W: Fn(&S, u64, Timestamp) + Sync + 'static>(
    name: &str,
    store: &str,
    build: fn(MonotonicClock, Listener) -> (S, W),
) -> Row {
    let workload = format!("lateness of 100 k expiries a second from a `{store}`");
    Row::lateness(
        format!("sweeper/{name}"),
        workload,
        TARGET_P99,
        move |length| {
            let (clock, (delays, received)) = (MonotonicClock::new(), mpsc::channel());
            let (store, write) = build(
                clock.clone(),
                Listener {
                    clock: clock.clone(),
                    delays,
                },
            );
            // The last entries expire after the writer has stopped, so they are not counted.
            let idle = TTL.div_duration_f64(GAP) as usize;
            let count = length.div_duration_f64(GAP) as usize + idle;

            let cores = core_affinity::get_core_ids().unwrap_or_default();
            let mut sweeper = Sweeper::builder().store(&store);
            if let Some(core) = cores.get(1) {
                sweeper = sweeper.pin_to(core.id);
            }
            let _sweeper = sweeper.build().unwrap();
            thread::scope(|scope| {
                scope.spawn(|| {
                    crate::load::pin(cores.first());
                    let began = Instant::now();
                    for n in 0..count as u32 {
                        while began.elapsed() < GAP * n {
                            hint::spin_loop();
                        }
                        write(&store, n.into(), clock.now());
                    }
                });
            });

            let mut nanos = Histogram::new(2).expect("the precision is valid");
            let all: Vec<_> = received.iter().take(count).collect();
            for delay in &all[..count - idle] {
                nanos += delay.as_nanos() as u64;
            }
            nanos
        },
    )
}
