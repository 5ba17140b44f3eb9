//! One promise a test.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use transom::{Cause, Delivery, ManualClock, Rejection, Timestamp, Watermark, WindowSet};

use crate::Rig;
use crate::common::{SameHash, Tracker, alone, at, secs};

#[test]
fn a_missing_or_zero_bound_is_named() {
    let builder = WindowSet::<u64>::builder;
    let setting = |builder: transom::WindowSetBuilder<u64>| builder.build().unwrap_err().setting();
    assert_eq!(setting(builder()), "max_age");
    assert_eq!(setting(builder().max_age(Duration::ZERO)), "max_age");
    assert_eq!(setting(builder().max_age(secs(1)).max_len(0)), "max_len");
}

#[test]
fn handles_views_and_walks_cross_threads() {
    fn shareable(_: &(impl Send + Sync)) {}
    let set = WindowSet::<Arc<str>>::builder().max_len(4).build().unwrap();
    set.insert("ada".into());
    assert!(set.contains("ada"));
    let view = set.read();
    shareable(&set);
    shareable(&view.iter());
    drop(set);
    assert_eq!(thread::spawn(move || view.len()).join().unwrap(), 1);
}

#[test]
fn a_member_is_live_until_its_deadline() {
    let rig = Rig::new(|builder| builder.max_age(secs(10)));
    rig.set.insert(1);
    rig.clock.advance(secs(10) - Duration::from_nanos(1));
    assert_eq!(
        (rig.set.timestamp(&1), rig.members()),
        (Some(at(0)), vec![1])
    );
    rig.go_to(10);
    assert_eq!((rig.members(), rig.set.timestamp(&1)), (vec![], None));
    assert_eq!(rig.heard(), [(1, Cause::Expired, 0)]);
}

#[test]
fn a_move_keeps_the_later_timestamp_and_is_no_removal() {
    let rig = Rig::new(|builder| builder.max_age(secs(100)));
    assert_eq!(rig.set.insert_at(at(5), 1), Ok(true));
    assert_eq!(rig.set.insert_at(at(9), 1), Ok(false));
    assert_eq!(rig.set.insert_at(at(7), 1), Ok(false));
    assert_eq!(rig.set.timestamp(&1), Some(at(9)));
    assert_eq!(rig.set.overwrite_at(at(2), 1), Ok(false));
    assert_eq!(rig.set.deadline(&1), Some(at(102)));
    rig.set.sweep();
    assert_eq!((rig.heard(), rig.set.stats().accepted), (vec![], 1));
}

#[test]
fn a_refused_member_comes_back_and_changes_nothing() {
    let rig = Rig::new(|builder| builder.max_age(secs(10)).max_skew(secs(5)));
    rig.go_to(50);
    rig.set.insert(1);
    for (second, reason) in [(40, Rejection::TooOld), (56, Rejection::TooNew)] {
        let refused = rig.set.overwrite_at(at(second), 1).unwrap_err();
        assert_eq!((refused.reason(), refused.into_inner()), (reason, 1));
    }
    assert_eq!(
        (rig.set.timestamp(&1), rig.set.stats().refused),
        (Some(at(50)), 2)
    );
}

#[test]
fn a_member_that_was_pushed_out_stays_out() {
    let rig = Rig::new(|builder| builder.max_len(2));
    (1..=3).for_each(|member| _ = rig.set.insert_at(at(member), member));
    assert!(rig.set.remove(&3));
    assert_eq!(rig.members(), [2]);
    assert_eq!(
        rig.heard(),
        [(1, Cause::Overflow, 1), (3, Cause::Removed, 3)]
    );
}

#[test]
fn a_member_older_than_a_full_set_leaves_at_once() {
    let rig = Rig::new(|builder| builder.max_len(1));
    rig.set.insert_at(at(5), 1).unwrap();
    assert_eq!(rig.set.insert_at(at(4), 2), Ok(true));
    assert_eq!(
        (rig.members(), rig.heard()),
        (vec![1], vec![(2, Cause::Overflow, 4)])
    );
}

#[test]
fn an_expired_member_takes_no_place_wherever_it_is_in_the_order() {
    let rig = Rig::new(|builder| {
        builder
            .max_age(secs(10))
            .max_len(3)
            .delivery(Delivery::OnSweep)
    });
    rig.set.insert_until(1, at(1_000));
    rig.set.insert(2);
    rig.set.insert_until(3, at(5));
    rig.go_to(10);
    rig.set.insert(4);
    rig.set.insert(5);
    assert_eq!(rig.members(), [1, 4, 5]);
}

#[test]
fn the_trims_set_no_floor() {
    let rig = Rig::new(|builder| builder.max_len(9));
    (1..=5).for_each(|member| _ = rig.set.insert_at(at(member), member));
    rig.set.trim_before(at(2));
    assert_eq!(rig.members(), [2, 3, 4, 5]);
    rig.set.trim_to_len(2);
    assert_eq!(rig.set.insert_at(at(0), 1), Ok(true));
    assert_eq!((rig.members(), rig.set.stats().removed), (vec![1, 4, 5], 3));
}

#[test]
fn a_view_leaves_out_newcomers_and_shows_a_moved_member_once() {
    let rig = Rig::new(|builder| builder.max_age(secs(9_999)));
    (0..300).for_each(|member| _ = rig.set.insert(member));
    let (view, mut shown) = (rig.set.read(), Vec::new());
    for (_, &member) in view.iter() {
        shown.push(member);
        rig.clock.advance(secs(1));
        if member % 2 == 0 {
            rig.set.remove(&member);
        }
        rig.set.insert(member);
        rig.set.insert(1_000 + member);
    }
    assert_eq!(shown, (0..300).collect::<Vec<_>>());
}

#[test]
fn a_lent_member_outlives_its_removal_and_holds_up_no_other() {
    alone(|| {
        let tracker = Tracker::new();
        let set = WindowSet::builder().max_len(100).build().unwrap();
        (0..100).for_each(|member| _ = set.insert(tracker.make(member)));
        let view = set.read();
        let (_, oldest) = view.oldest().unwrap();
        set.clear();
        set.sweep();
        assert_eq!((oldest.get(), tracker.live()), (0, 1));
        drop(view);
        set.sweep();
        tracker.assert_all_dropped_within(Duration::ZERO);
    });
}

#[test]
fn on_sweep_keeps_notices_and_destructors_off_other_calls() {
    alone(|| {
        let tracker = Tracker::new();
        let builder = WindowSet::builder().max_len(1).on_remove(|_| {});
        let set = builder.delivery(Delivery::OnSweep).build().unwrap();
        for member in 0..500 {
            set.insert(tracker.make(member));
            assert_eq!(set.read().newest().unwrap().1.get(), member);
        }
        assert_eq!((tracker.live(), set.stats().overflowed), (500, 0));
        set.sweep();
        assert_eq!((tracker.live(), set.stats().overflowed), (1, 499));
    });
}

#[test]
fn dropping_the_set_drops_its_members_without_notices() {
    let (tracker, (sender, notices)) = (Tracker::new(), std::sync::mpsc::channel());
    let builder = WindowSet::builder().max_len(500);
    let set = builder
        .on_remove(move |_| sender.send(()).unwrap())
        .build()
        .unwrap();
    (0..200).for_each(|member| _ = set.insert(tracker.make(member % 100)));
    let weak = set.downgrade();
    drop(set);
    tracker.assert_all_dropped_within(Duration::ZERO);
    assert!(weak.upgrade().is_none() && notices.try_recv().is_err());
}

#[test]
fn members_whose_hashes_collide_stay_apart() {
    let builder = WindowSet::<u64>::builder()
        .max_len(50)
        .clock(ManualClock::default());
    let set = builder.hasher(SameHash).build().unwrap();
    (0..80).for_each(|member| _ = set.insert_at(at(member), member));
    set.insert_at(at(99), 30).unwrap();
    assert!(
        set.read()
            .iter()
            .map(|(_, member)| *member)
            .eq((31..80).chain([30]))
    );
}

#[test]
fn the_oldest_goes_although_a_colliding_member_joined_long_before() {
    let builder = WindowSet::<char>::builder()
        .max_len(2)
        .clock(ManualClock::default());
    let set = builder.hasher(SameHash).build().unwrap();
    set.insert_at(at(1), 'a').unwrap();
    // So that the leaf is not full as 'b' joins, whose second attempt would take another number.
    set.insert_at(at(7), 'a').unwrap();
    // A view and a write use up 2^14 sequence numbers, so those of 'a' and 'b' agree in their low 32 bits.
    for round in 1..1 << 18 {
        drop(set.read());
        set.overwrite_at(at(8 + round % 2), 'a').unwrap();
    }
    drop(set.read());
    set.insert_at(at(1), 'b').unwrap();
    set.insert_at(at(5), 'c').unwrap();
    assert_eq!(
        ['a', 'b', 'c'].map(|it| set.contains(&it)),
        [true, false, true]
    );
}

#[test]
fn members_may_be_zero_sized_or_over_aligned() {
    #[derive(PartialEq, Eq, Hash)]
    #[repr(align(256))]
    struct Wide(u8);

    let unit = WindowSet::<()>::builder().max_len(1).build().unwrap();
    assert_eq!(
        (unit.insert(()), unit.insert(()), unit.read().iter().count()),
        (true, false, 1)
    );
    let wide = WindowSet::<Wide>::builder().max_len(2).build().unwrap();
    (0..5).for_each(|n| _ = wide.insert(Wide(n)));
    let view = wide.read();
    let found = view
        .iter()
        .map(|(_, member)| (member.0, (&raw const *member).addr() % 256));
    assert!(found.eq([(3, 0), (4, 0)]));
}

#[test]
fn no_time_makes_a_call_panic() {
    let edges = [
        Timestamp::MIN,
        at(1),
        Timestamp::MAX - secs(1),
        Timestamp::MAX,
    ];
    for now in edges {
        let rig = Rig::new(|builder| builder.max_age(secs(1)).max_len(usize::MAX));
        rig.clock.advance_to(now);
        for (a, b) in edges.into_iter().flat_map(|a| edges.map(|b| (a, b))) {
            let _ = (rig.set.overwrite_at(a, 1), rig.set.insert_at_until(a, 2, b));
            rig.set.insert_with_ttl(3, Duration::MAX);
            let view = rig.set.read();
            assert_eq!(view.count(a..=b), view.range(a..=b).rev().count());
            assert_eq!(view.count_within(Duration::MAX), view.len());
            rig.set.trim_before(a);
            rig.set.trim_to_len(usize::MAX);
        }
    }
}

#[test]
fn on_event_time_quiet_input_expires_nothing() {
    let watermark = Watermark::builder().lateness(secs(5)).build().unwrap();
    let source = watermark.source();
    let set = WindowSet::<u64>::builder()
        .max_age(secs(10))
        .clock(watermark)
        .build()
        .unwrap();
    for second in [100, 97, 112] {
        source.observe(at(second)).unwrap();
        set.insert_at(at(second), second).unwrap();
    }
    set.sweep();
    assert!(set.read().iter().map(|(_, member)| *member).eq([100, 112]));
}

#[test]
fn a_views_is_empty_and_oldest_step_over_no_pile_of_expired_members() {
    for (has_own_ttls, lasting) in [
        (false, None),
        (false, Some(7)),
        (true, None),
        (true, Some(7)),
    ] {
        let clock = transom::ManualClock::default();
        let set = transom::WindowSet::builder()
            .max_age(secs(10))
            .clock(clock.clone())
            .build()
            .unwrap();
        for member in 0..20_000 {
            set.insert_with_ttl(member, secs(if has_own_ttls { 5 } else { 10 }));
        }
        lasting.inspect(|&member| _ = set.insert_with_ttl(member, secs(99)));
        clock.advance(secs(10));
        assert_eq!(set.read().is_empty(), lasting.is_none());
        assert!(has_own_ttls || set.read().oldest().map(|(_, member)| *member) == lasting);
        assert_eq!(set.stats().expired, 0);
    }
}
