//! A thread that is stopped inside any call stops no other, and spoils none of their answers.

use transom::{ManualClock, WindowSet};

use crate::common::{secs, stopped};

const NAMES: u64 = 48;
const MAX_LEN: usize = 32;

fn any_call(set: &WindowSet<u64>, step: u64) {
    let (member, earlier) = (step * 7 % NAMES, set.now() - secs(step % 5));
    match step % 24 {
        0..10 => _ = set.insert(member),
        10..14 => _ = set.overwrite_at(earlier, member),
        14..17 => _ = set.insert_with_ttl(member, secs(step % 4)),
        17 => _ = set.remove(&member),
        18 => _ = set.timestamp(&member),
        19 => _ = set.read().iter().rev().take(5).count(),
        20 => set.trim_before(set.now() - secs(3)),
        21 => set.trim_to_len(MAX_LEN - 2),
        22 => _ = set.pop_until(earlier),
        _ => _ = set.sweep_at_most(4),
    }
}

#[test]
fn a_stopped_thread_stops_no_other() {
    let clock = ManualClock::default();
    let builder = WindowSet::builder().max_age(secs(6)).max_len(MAX_LEN);
    let set = builder
        .clock(clock.clone())
        .on_remove(|_| {})
        .build()
        .unwrap();
    stopped::check(
        |step| any_call(&set, step),
        |halt| {
            clock.advance(secs(halt % 3));
            (0..92).for_each(|step| any_call(&set, halt + step));

            // These are newer than all else, and the victim may have claimed only the oldest member.
            let (ahead, first) = (set.now() + secs(1), 1_000 + halt * 100);
            let fresh = first..first + MAX_LEN as u64;
            fresh
                .clone()
                .for_each(|member| assert_eq!(set.insert_at(ahead, member), Ok(true)));
            let view = set.read();
            assert!(view.range(ahead..).map(|(_, member)| *member).eq(fresh));
            assert!(view.len() <= MAX_LEN + 2);

            set.sweep();
            set.clear();
            assert!(set.read().is_empty() && set.stats().panics == 0);
        },
    );
    set.sweep();
    assert_eq!(set.stats().resident, set.read().len() as u64);
}
