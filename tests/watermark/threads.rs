use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use transom::Watermark;

use crate::common::{at, secs, stopped};

#[test]
fn time_never_passes_the_slowest_source_nor_moves_back() {
    const LAST: u64 = 20_000;
    let watermark = Watermark::builder().build().unwrap();
    let sources = [(); 4].map(|()| (watermark.source(), AtomicU64::new(0)));
    thread::scope(|scope| {
        for (source, announced) in &sources {
            scope.spawn(|| {
                let mut before = at(0);
                for time in 1..=LAST {
                    announced.store(time, SeqCst);
                    source.observe(at(time)).unwrap();
                    let now = watermark.now();
                    assert!(before <= now);
                    assert!(
                        sources
                            .iter()
                            .all(|(_, newest)| now <= at(newest.load(SeqCst)))
                    );
                    before = now;
                }
            });
        }
    });
    assert_eq!(watermark.now(), at(LAST));
}

#[test]
fn a_stopped_thread_stops_no_other() {
    let watermark = Watermark::builder()
        .idle_after(secs(3_600))
        .build()
        .unwrap();
    let shared = watermark.source();
    let calls = |step| {
        let passing = watermark.source();
        passing.observe(at(step)).unwrap();
        shared.observe(at(step)).unwrap();
        passing.retire();
        watermark.now();
    };
    stopped::check(calls, calls);
    shared.advance_to(at(1 << 32));
    assert_eq!(watermark.now(), at(1 << 32));
}
