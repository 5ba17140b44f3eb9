//! The thread-per-core helper.

use std::panic;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, OnceLock};

use transom::{Pinning, Window, per_core};

fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids()
        .unwrap()
        .iter()
        .map(|core| core.id)
        .collect()
}

/// The allowed cores, or fewer under a CPU quota.
fn threads() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

#[test]
#[cfg(target_os = "linux")]
fn each_allowed_core_gets_one_thread_and_the_caller_stays_unpinned() {
    let before = allowed_cores();
    let seen = per_core(|core| (core.pinning, allowed_cores())).unwrap();
    let expected = before[..threads()]
        .iter()
        .map(|&id| match threads() < before.len() {
            true => (Pinning::NotAsked, before.clone()),
            false => (Pinning::Pinned(id), vec![id]),
        });
    assert_eq!(seen, expected.collect::<Vec<_>>());
    assert_eq!(allowed_cores(), before);
}

#[test]
#[cfg(target_os = "linux")]
fn it_keeps_within_the_callers_mask() {
    let nested = per_core(|outer| (outer.pinning, per_core(|inner| inner.pinning).unwrap()));
    for (outer, inner) in nested.unwrap() {
        assert_eq!(
            inner,
            vec![outer; if outer.is_pinned() { 1 } else { threads() }]
        );
    }
}

#[test]
fn the_threads_run_at_once_and_write_to_one_window() {
    let window = Window::builder()
        .max_len(usize::from(u16::MAX) << 8)
        .build()
        .unwrap();
    let barrier = OnceLock::new();
    let indices = window.per_core(|writer, core| {
        barrier.get_or_init(|| Barrier::new(core.count)).wait();
        (0..1_000).for_each(|n| writer.insert((core.index, n)));
        core.index
    });
    let indices = indices.unwrap();
    assert_eq!(indices, (0..threads()).collect::<Vec<_>>());
    let view = window.read();
    for index in indices {
        let written = view.iter().filter(|(_, value)| value.0 == index);
        assert!(written.map(|(_, value)| value.1).eq(0..1_000));
    }
}

#[test]
fn a_panic_reaches_the_caller_after_the_others_finish() {
    let finished = AtomicUsize::new(0);
    let outcome = panic::catch_unwind(|| {
        per_core(|core| match core.index {
            0 => panic::resume_unwind(Box::new("the first")),
            _ => finished.fetch_add(1, Ordering::Relaxed),
        })
    });
    assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"the first"));
    assert_eq!(finished.into_inner(), threads() - 1);
}
