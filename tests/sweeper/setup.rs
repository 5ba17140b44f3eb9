//! Settings, the list of stores, and pinning.

use std::sync::mpsc;

use transom::{ManualClock, Pinning, Sweeper, SweeperMonitor, Window, WindowMap};

use crate::common::kit::{Kind, Stores};
use crate::common::secs;
use crate::{AN_HOUR, PATIENCE, overdue_map, reporting_window, wait_until};

#[test]
fn a_bad_setting_is_named() {
    for (builder, setting) in [
        (Sweeper::builder().every(secs(0)), "every"),
        (Sweeper::builder().continuous(secs(0)), "continuous"),
        (Sweeper::builder().slice(0), "slice"),
        (
            Sweeper::builder().unhealthy_after(secs(0)),
            "unhealthy_after",
        ),
        (Sweeper::builder().pin_to(1_024), "pin_to"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

#[test]
fn the_longest_durations_are_accepted() {
    fn shareable<T: Send + Sync + std::fmt::Debug>() {}
    shareable::<(Sweeper, SweeperMonitor)>();

    let longest = std::time::Duration::MAX;
    for builder in [
        Sweeper::builder().every(longest),
        Sweeper::builder().continuous(longest),
    ] {
        let window = Window::builder().max_age(longest).build().unwrap();
        window.insert(1);
        let builder = builder.unhealthy_after(longest).stop_timeout(longest);
        let sweeper = builder.slice(usize::MAX).store(&window).build().unwrap();
        wait_until(|| sweeper.health().passes > 0);
        assert!(sweeper.health().is_healthy());
        assert!(sweeper.stop());
    }
}

#[test]
fn one_thread_serves_every_kind_of_store() {
    let (clock, ten) = (ManualClock::default(), secs(10));
    let stores = Stores::<u32>::new(ten, &clock);
    let (window, windows): (Window<u32>, WindowMap<u32, u32>) = (stores.get(), stores.get());
    let builder = Sweeper::builder().slice(16).store(&window);
    let sweeper = builder.store(&windows).build().unwrap();
    for (kind, store) in Kind::ALL.into_iter().zip(stores.iter()) {
        if !matches!(kind, Kind::Window | Kind::WindowMap) {
            store.add_to(&sweeper);
        }
    }
    (0..500).for_each(|n| stores.write(n));
    clock.advance(ten);
    wait_until(|| stores.iter().all(|store| store.stats().expired == 500));
}

#[test]
fn adding_a_store_wakes_a_continuous_sweeper() {
    let sweeper = Sweeper::builder().continuous(AN_HOUR).build().unwrap();
    wait_until(|| sweeper.health().passes > 0);
    let map = overdue_map(3, drop);
    sweeper.add(&map);
    wait_until(|| map.stats().expired == 3);
}

#[test]
fn a_store_is_listed_once_and_is_not_kept_alive() {
    let (window, _) = reporting_window(ManualClock::default());
    let sweeper = Sweeper::builder()
        .store(&window)
        .store(&window)
        .build()
        .unwrap();
    sweeper.add(&window.clone());
    assert_eq!(sweeper.health().stores, 1);

    let weak = window.downgrade();
    drop(window);
    wait_until(|| weak.upgrade().is_none());
    assert_eq!(sweeper.health().stores, 0);
}

#[test]
#[cfg(target_os = "linux")]
fn it_pins_its_own_thread_and_not_the_callers() {
    let allowed = || core_affinity::get_core_ids().unwrap();
    let before = allowed();
    let core = *before.last().unwrap();
    let (sender, masks) = mpsc::channel();
    let map = overdue_map(1, move |_| sender.send(allowed()).unwrap());

    let sweeper = Sweeper::builder()
        .pin_to(core.id)
        .store(&map)
        .build()
        .unwrap();
    assert_eq!(sweeper.health().pinning, Pinning::Pinned(core.id));
    assert_eq!(masks.recv_timeout(PATIENCE), Ok(vec![core]));
    assert_eq!(allowed(), before);
}

#[test]
#[cfg(target_os = "linux")]
fn it_runs_unpinned_and_says_so_where_the_core_is_refused() {
    let map = overdue_map(1, drop);
    let sweeper = Sweeper::builder()
        .pin_to(1_023)
        .store(&map)
        .build()
        .unwrap();
    assert_eq!(sweeper.health().pinning, Pinning::Refused(1_023));
    wait_until(|| map.stats().expired == 1);
}
