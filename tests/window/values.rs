//! Values and clocks that are odd, or that panic.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use fastrand::Rng;
use transom::{WeakHandle, Window};

use crate::common::{Hook, Tracked, Tracker, alone, at, secs};

/// Writes 3,000 values, far out of order, to a window of 500, and checks what it then holds.
fn churn<V: Clone + Send + Sync + 'static>(
    make: impl Fn(u64) -> V,
    check: impl Fn(u64, &V),
) -> Window<V> {
    let window = Window::builder().max_len(500).build().unwrap();
    let mut seconds = Vec::from_iter(0..3_000);
    Rng::with_seed(1).shuffle(&mut seconds);
    seconds
        .into_iter()
        .for_each(|second| window.insert_at(at(second), make(second)).unwrap());
    window.sweep();
    let view = window.read();
    assert!(
        view.iter()
            .map(|(timestamp, _)| timestamp.as_secs())
            .eq(2_500..3_000)
    );
    view.iter()
        .for_each(|(timestamp, value)| check(timestamp.as_secs(), value));
    assert_eq!(window.stats().overflowed, 2_500);
    window
}

fn churn_tracked(tracker: Tracker) -> Window<Tracked> {
    churn(
        |second| tracker.make(second),
        |second, value| assert_eq!(value.get(), second),
    )
}

#[test]
fn the_last_handle_drops_every_value_and_reports_none() {
    let (tracker, notices) = (Tracker::new(), Arc::new(AtomicU64::new(0)));
    let count = Arc::clone(&notices);
    let window = Window::builder()
        .max_len(100)
        .on_remove(move |_| _ = count.fetch_add(1, Relaxed))
        .build()
        .unwrap();
    let mut writer = window.writer();
    (0..1_000).for_each(|n| window.insert(tracker.make(n)));
    writer.reserve(5_000);
    (0..3_000).for_each(|n| writer.insert(tracker.make(n)));
    let before = notices.load(Relaxed);
    drop((window, writer));
    assert_eq!((tracker.live(), notices.load(Relaxed)), (0, before));
    tracker.assert_sound();
}

#[test]
fn a_sweep_drops_the_values_of_an_emptied_window() {
    alone(|| {
        let tracker = Tracker::new();
        let window = churn_tracked(tracker);
        window.trim_to_len(0);
        assert_eq!(tracker.live(), 0);
        tracker.assert_sound();
    });
}

#[test]
fn values_in_order_or_a_little_late_are_never_cloned() {
    let (tracker, mut rng) = (Tracker::new(), Rng::with_seed(1));
    let window = Window::builder().max_len(5_000).build().unwrap();
    (0..20_000).for_each(|n| {
        window
            .insert_at(at(n + rng.u64(..30)), tracker.make(n))
            .unwrap()
    });
    assert_eq!(tracker.made(), 20_000);
}

#[test]
fn a_panicking_clone_or_drop_is_counted_and_changes_no_answer() {
    alone(|| {
        for (hook, calls) in [Hook::Clone, Hook::Drop]
            .into_iter()
            .flat_map(|hook| [None, Some(0), Some(77)].map(|calls| (hook, calls)))
        {
            let tracker = Tracker::new();
            match calls {
                Some(calls) => tracker.panic_after(hook, calls),
                None => tracker.panic_always(hook),
            }
            let window = churn_tracked(tracker);
            assert!(tracker.panics() > 0);
            assert_eq!(window.stats().panics, tracker.panics());
            let view = window.read();
            drop(window);
            drop(view);
            tracker.assert_all_dropped();
        }
    });
}

#[test]
fn a_clone_or_drop_may_write_to_the_window() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    struct Meddler(Option<WeakHandle<Window<Meddler>>>);

    impl Meddler {
        fn meddle(&self) {
            if let Some(window) = self.0.as_ref().and_then(WeakHandle::upgrade) {
                window.insert_at(at(0), Self(None)).unwrap();
                window.sweep();
                CALLS.fetch_add(1, Relaxed);
            }
        }
    }

    impl Clone for Meddler {
        fn clone(&self) -> Self {
            self.meddle();
            Self(self.0.clone())
        }
    }

    impl Drop for Meddler {
        fn drop(&mut self) {
            self.meddle();
        }
    }

    let (window, mut rng) = (
        Window::builder().max_len(300).build().unwrap(),
        Rng::with_seed(1),
    );
    (0..2_000).for_each(|_| {
        window
            .insert_at(at(rng.u64(1..9_999)), Meddler(Some(window.downgrade())))
            .unwrap()
    });
    let stats = window.stats();
    assert!(CALLS.load(Relaxed) > 100);
    assert_eq!(
        (stats.accepted, stats.panics),
        (2_000 + CALLS.load(Relaxed), 0)
    );
    assert_eq!(window.read().count(at(1)..), 300);
}

#[test]
fn a_panicking_clock_leaves_the_window_whole() {
    let (tracker, readings) = (Tracker::new(), AtomicU64::new(0));
    let clock = move || match readings.fetch_add(1, Relaxed) {
        n if n % 5 == 4 => resume_unwind(Box::new(())),
        n => at(n),
    };
    let window = Window::builder()
        .max_age(secs(50))
        .trim_every(2)
        .clock(clock)
        .build()
        .unwrap();
    let mut writer = window.writer();
    let mut call = |n: u64| match n % 7 {
        0 => writer.insert(tracker.make(n)),
        1 => window.sweep(),
        2 => window.set_max_len(5 + n as usize % 9).unwrap(),
        3 => assert!(window.read().iter().is_sorted()),
        _ => window.insert(tracker.make(n)),
    };
    let panics: Vec<_> = (0..2_000)
        .filter_map(|n| catch_unwind(AssertUnwindSafe(|| call(n))).err())
        .collect();
    assert!(panics.len() > 300 && panics.iter().all(|panic| panic.is::<()>()));
    while catch_unwind(|| window.trim_before(at(u64::MAX))).is_err() {}
    let stats = std::iter::repeat_with(|| catch_unwind(|| window.stats()))
        .find_map(Result::ok)
        .unwrap();
    assert!(stats.accepted > 500 && stats.resident == 0, "{stats:?}");
    drop((window, writer));
    tracker.assert_all_dropped();
}

#[test]
fn zero_sized_values_are_kept_and_dropped_like_any_other() {
    static ALIVE: AtomicI64 = AtomicI64::new(0);
    struct Unit;

    fn unit() -> Unit {
        ALIVE.fetch_add(1, Relaxed);
        Unit
    }

    impl Clone for Unit {
        fn clone(&self) -> Self {
            unit()
        }
    }

    impl Drop for Unit {
        fn drop(&mut self) {
            ALIVE.fetch_sub(1, Relaxed);
        }
    }

    drop(churn(|_| unit(), |_, _| {}));
    assert_eq!(ALIVE.load(Relaxed), 0);
}

#[test]
fn over_aligned_values_are_aligned() {
    #[derive(Clone)]
    #[repr(align(4096))]
    struct Page(u64);

    churn(Page, |second, page| {
        assert_eq!(
            (page.0, std::ptr::from_ref(page).addr() % 4_096),
            (second, 0)
        )
    });
}

#[test]
fn the_last_handle_survives_a_destructor_whose_panic_panics_when_dropped() {
    struct Payload;
    impl Drop for Payload {
        fn drop(&mut self) {
            // The store forgets this second payload, so one with a size would count as a leak.
            std::panic::panic_any(());
        }
    }

    #[derive(Clone)]
    struct Value(std::sync::mpsc::Sender<()>);
    impl Drop for Value {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
            std::panic::panic_any(Payload);
        }
    }

    let (sender, dropped) = std::sync::mpsc::channel();
    let window = Window::builder().max_len(3).build().unwrap();
    (0..3).for_each(|_| window.insert(Value(sender.clone())));
    drop(window);
    assert_eq!(dropped.try_iter().count(), 3);
}
