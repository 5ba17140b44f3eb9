//! Memory follows the items that remain.

use transom::{ManualClock, TtlQueue};

use crate::common::{Meter, alone, secs};

/// A queue with an hour's TTL, and the meter that is charged for it.
fn metered<T: Clone + Send + Sync + 'static>(
    soft: bool,
    test: impl FnOnce(&TtlQueue<T>, &ManualClock, Meter),
) {
    let (meter, clock) = (Meter::new(), ManualClock::default());
    meter.watch(|| {
        let mut builder = TtlQueue::builder(secs(3_600)).clock(clock.clone());
        if soft {
            builder = builder
                .revalidate(secs(1 << 30), |_, _| {})
                .max_lifetime(secs(1 << 31));
        }
        test(&builder.build().unwrap(), &clock, meter);
    });
}

#[track_caller]
fn assert_below(bytes: usize, limit: usize) {
    assert!(bytes < limit, "{bytes} bytes, against {limit}");
}

#[test]
fn one_long_lived_item_keeps_nothing_behind_it() {
    alone(|| {
        metered(false, |queue, clock, meter| {
            queue.push_with_ttl(0, secs(1 << 30)).unwrap();
            for n in 1..200_000_u64 {
                queue.push_with_ttl(n, secs(100)).unwrap();
                clock.advance(secs(1));
            }
            assert_below(meter.peak(), 300_000);
            assert_eq!(queue.pop(), Some(0));
        });
    });
}

#[test]
fn scattered_long_lived_items_each_keep_little() {
    alone(|| {
        metered(false, |queue, _, meter| {
            for n in 0..200_000 {
                let ticket = queue.push([0_u8; 256]).unwrap();
                if n % 500 != 0 {
                    queue.take(ticket);
                }
            }
            queue.sweep();
            assert_below(meter.live() / queue.len(), 256 + 800);
        });
    });
}

#[test]
fn removed_items_leave_no_timers_under_a_long_ttl() {
    alone(|| {
        for soft in [false, true] {
            metered(soft, |queue, _, meter| {
                (0..100).for_each(|n| _ = queue.push(n));
                for n in 0..60_000_u64 {
                    queue.take(queue.push(n).unwrap());
                    _ = (queue.push(n), queue.pop());
                }
                assert_below(meter.peak(), 300_000);
            });
        }
    });
}

#[test]
fn endless_prompts_and_renewals_keep_nothing() {
    alone(|| {
        metered(true, |queue, clock, meter| {
            let tickets: Vec<_> = (0..50).map(|n| queue.push(n).unwrap()).collect();
            for _ in 0..1_500 {
                clock.advance(secs(3_600));
                queue.sweep();
                assert!(tickets.iter().all(|&ticket| queue.renew(ticket)));
            }
            assert_below(meter.peak(), 300_000);
        });
    });
}

#[test]
fn memory_is_small_per_item_and_falls_back_after_a_burst() {
    alone(|| {
        for expire in [false, true] {
            metered(false, |queue, clock, meter| {
                (0..100_000_u64).for_each(|n| _ = queue.push(n));
                assert_below(meter.live() / 100_000, 100);
                if expire {
                    clock.advance(secs(3_600));
                } else {
                    while queue.pop().is_some() {}
                }
                queue.sweep();
                assert_below(meter.live(), 60_000);
            });
        }
    });
}
