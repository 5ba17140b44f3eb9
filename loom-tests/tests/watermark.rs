//! Event time: racing sources, and a source that joins or leaves during a scan.

use transom::{Clock, ManualClock, Source, Timestamp, Watermark};
use transom_loom_tests::{model, spawn, unexplored};

const fn at(secs: u64) -> Timestamp {
    Timestamp::from_secs(secs)
}

#[test]
fn two_sources_moving_at_once_leave_time_up_to_date() {
    model(|| {
        let watermark = Watermark::builder().build().unwrap();
        let (first, second) = unexplored(|| (watermark.source(), watermark.source()));
        // A caller that is already pinned gets no fence from the epoch.
        let advance = |source: Source, to| {
            let _pinned = crossbeam_epoch::pin();
            source.advance_to(to);
        };
        let other = spawn(move || advance(first, at(10)));
        advance(second, at(20));
        other.join();
        assert_eq!(watermark.now(), at(10));
    });
}

#[test]
fn retiring_against_a_move_leaves_time_up_to_date() {
    model(|| {
        let watermark = Watermark::builder().build().unwrap();
        let (ending, moving) = unexplored(|| (watermark.source(), watermark.source()));
        let other = spawn(move || moving.advance_to(at(20)));
        ending.retire();
        other.join();
        assert_eq!(watermark.now(), at(20));
    });
}

#[test]
fn a_newcomer_holds_back_all_progress_made_after_it_joined() {
    model(|| {
        let watermark = Watermark::builder().build().unwrap();
        let source = unexplored(|| watermark.source());
        let clone = source.clone();
        let scanning = spawn(move || clone.advance_to(at(10)));
        let _newcomer = watermark.source();
        source.advance_to(at(20));
        scanning.join();
        assert!(watermark.now() <= at(10));
    });
}

#[test]
fn both_of_two_readers_see_that_a_source_has_gone_idle() {
    model(|| {
        let real = ManualClock::default();
        let builder = Watermark::builder().idle_after(at(10).duration_since(at(0)));
        let watermark = builder.idle_clock(real.clone()).build().unwrap();
        let _sources = unexplored(|| {
            let (busy, quiet) = (watermark.source(), watermark.source());
            real.advance_to(at(5));
            busy.advance_to(at(100));
            real.advance_to(at(10));
            (busy, quiet)
        });
        let clone = watermark.clone();
        let other = spawn(move || clone.now());
        assert_eq!((watermark.now(), other.join()), (at(100), at(100)));
    });
}

#[test]
fn sources_under_two_nodes_moving_at_once_leave_time_up_to_date() {
    model(|| {
        let watermark = Watermark::builder().build().unwrap();
        // Under loom a node has two children.
        let [first, middle, last] = unexplored(|| [(); 3].map(|()| watermark.source()));
        unexplored(|| middle.advance_to(at(30)));
        let other = spawn(move || first.advance_to(at(10)));
        last.advance_to(at(20));
        other.join();
        assert_eq!(watermark.now(), at(10));
    });
}

#[test]
fn a_source_that_is_heard_as_it_is_found_idle_holds_time_back() {
    model(|| {
        let real = ManualClock::default();
        let builder = Watermark::builder().idle_after(at(10).duration_since(at(0)));
        let watermark = builder.idle_clock(real.clone()).build().unwrap();
        let (busy, quiet) = unexplored(|| {
            let (busy, quiet) = (watermark.source(), watermark.source());
            real.advance_to(at(5));
            busy.advance_to(at(100));
            (busy, quiet)
        });
        let source = quiet.clone();
        let other = spawn(move || source.advance_to(at(50)));
        real.advance_to(at(10));
        watermark.now();
        other.join();
        unexplored(|| {
            busy.advance_to(at(200));
            assert!(watermark.now() <= at(100));
        });
    });
}

#[test]
fn a_source_that_has_been_heard_has_its_timestamp() {
    model(|| {
        let watermark = Watermark::builder().build().unwrap();
        let source = unexplored(|| watermark.source());
        let clone = source.clone();
        let other = spawn(move || clone.advance_to(at(10)));
        assert!([None, Some(at(10))].contains(&source.newest()));
        other.join();
    });
}

#[test]
fn a_stray_that_races_the_end_of_a_run_is_never_followed() {
    model(|| {
        let builder = Watermark::builder().max_jump(at(10).duration_since(at(0)));
        let watermark = builder.build().unwrap();
        let source = unexplored(|| {
            let source = watermark.source();
            source.advance_to(at(1));
            (0..16).for_each(|_| assert!(source.observe(at(100)).is_err()));
            source
        });
        let clone = source.clone();
        let stray = spawn(move || clone.observe(at(900)));
        // The stray ends the run if it comes first.
        let newest = source.observe(at(100)).map_or(at(1), |()| at(100));
        assert!(stray.join().is_err() && source.observe(at(900)).is_err());
        assert_eq!(watermark.now(), newest);
    });
}

#[test]
fn a_write_that_races_the_first_move_counts_from_a_time_that_was_heard() {
    model(|| {
        let watermark = Watermark::builder().build().unwrap();
        let (first, second) = unexplored(|| (watermark.source(), watermark.source()));
        unexplored(|| first.advance_to(at(20)));
        let other = spawn(move || second.advance_to(at(10)));
        assert!([Some(at(10)), Some(at(20))].contains(&watermark.write_time()));
        other.join();
    });
}
