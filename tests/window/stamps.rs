//! Entries whose timestamps tie, or lie behind a trim.

use std::sync::mpsc;
use std::thread;

use transom::{ManualClock, Window};

use crate::Rig;
use crate::common::{at, secs};

/// A busy thread writes 2,000 a second and a quiet one 200, stamped in whole seconds. Gives how many of
/// the quiet one's entries are among the newest 1,000 as each second ends.
fn quiet_shares(seconds: u64, busy_head_start: u64) -> Vec<usize> {
    let builder = Window::<bool>::builder().max_len(1_000);
    let window = builder.clock(ManualClock::default()).build().unwrap();
    let (mut busy, mut quiet) = (window.writer(), window.writer());
    (0..busy_head_start).for_each(|_| busy.insert(false));
    let ((ask, turns), (finish, done)) = (mpsc::channel(), mpsc::channel());
    let quiet_thread = thread::spawn(move || {
        for time in turns {
            quiet.insert_at(time, true).unwrap();
            finish.send(()).unwrap();
        }
    });
    let second = |second| {
        for _ in 0..200 {
            (0..10).for_each(|_| busy.insert_at(at(second), false).unwrap());
            ask.send(at(second)).unwrap();
            done.recv().unwrap();
        }
        window.read().iter().filter(|(_, quiet)| **quiet).count()
    };
    let shares = (1..=seconds).map(second).collect();
    drop(ask);
    quiet_thread.join().unwrap();
    shares
}

#[test]
fn a_quiet_thread_keeps_its_share_of_tied_entries() {
    // After half a million entries a shard's chunks are longer than this window.
    for head_start in [0, 600_000] {
        let shares = quiet_shares(5, head_start);
        let is_fair = |share| (81..=101).contains(share);
        assert!(shares.iter().all(is_fair), "{shares:?}, for 91 each");
    }
}

#[test]
fn a_plain_insert_is_stamped_no_earlier_than_a_trim() {
    let rig = Rig::new(|builder| builder.max_age(secs(600)));
    rig.put([60]);
    rig.window.trim_to_len(0);
    rig.window.insert(1);
    rig.window.writer().insert(2);
    rig.clock.advance_to(at(61));
    rig.window.insert(3);
    let expected = [(at(60), &1), (at(60), &2), (at(61), &3)];
    assert!(rig.window.read().iter().eq(expected), "{:?}", rig.values());

    rig.window.trim_before(at(100));
    rig.window.insert(4);
    assert!(rig.window.read().iter().eq([(at(100), &4)]));
}

#[test]
fn a_trim_before_a_wild_time_empties_the_window_and_later_entries_expire() {
    for cut in [transom::Timestamp::MAX, at(1_000_000)] {
        let clock = ManualClock::default();
        let builder = Window::builder().max_age(secs(10)).max_skew(secs(60));
        let window = builder.clock(clock.clone()).build().unwrap();
        window.insert(1);
        clock.advance(secs(1));
        window.trim_before(cut);
        window.insert(2);
        assert!(window.read().iter().eq([(at(1), &2)]));
        clock.advance(secs(10));
        assert!(window.read().is_empty());
    }
}
