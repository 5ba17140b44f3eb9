//! Soft expiry: one prompt, then a grace period.

use std::sync::{Mutex, mpsc};
use std::thread;

use transom::{ManualClock, Ticket, TtlQueue};

use crate::common::{at, secs};
use crate::{Rig, drain};

#[test]
fn an_item_is_prompted_once_and_expires_after_the_grace_period() {
    let rig = Rig::soft(10, 5, |b| b);
    let ticket = rig.push(1);
    rig.at(9).sweep();
    assert_eq!(rig.prompted(), [0; 0]);
    rig.at(10).sweep();
    rig.at(14).sweep();
    assert_eq!(rig.prompts.try_iter().collect::<Vec<_>>(), [(ticket, 1)]);
    assert_eq!(
        (rig.queue.deadline(ticket), rig.queue.len()),
        (Some(at(15)), 1)
    );
    assert_eq!(rig.at(15).take(ticket), None);
    rig.queue.sweep();
    assert_eq!((rig.expired(), rig.prompted()), (vec![1], vec![]));
}

#[test]
fn a_late_sweep_never_expires_an_item_unasked() {
    let rig = Rig::soft(10, 5, |b| b);
    let (taken, left) = (rig.push(1), rig.push(2));
    assert_eq!(rig.at(1_000).deadline(left), Some(at(10)));
    rig.queue.sweep();
    assert_eq!((rig.prompted(), rig.expired()), (vec![1, 2], vec![]));
    assert_eq!(rig.at(1_004).take(taken), Some(1));
    rig.at(1_005).sweep();
    assert_eq!(rig.expired(), [2]);
}

#[test]
fn slow_prompts_do_not_use_up_the_grace_of_those_behind_them() {
    let (clock, (sender, expired)) = (ManualClock::default(), mpsc::channel());
    let slow = clock.clone();
    let queue = TtlQueue::builder(secs(10))
        .revalidate(secs(5), move |_, _: &u8| slow.advance(secs(3)))
        .on_expire(move |item| sender.send(item.deadline()).unwrap())
        .clock(clock.clone())
        .build()
        .unwrap();
    (0..3).for_each(|n| _ = queue.push(n));
    for time in [10, 100] {
        clock.advance_to(at(time));
        queue.sweep();
    }
    assert_eq!(expired.try_iter().collect::<Vec<_>>(), [15, 18, 21].map(at));
}

#[test]
fn an_expiry_is_not_reported_before_its_prompt_has_returned() {
    let finders: [fn(&TtlQueue<u64>, Ticket); 4] = [
        |queue, _| queue.sweep(),
        |queue, _| assert_eq!(queue.len(), 0),
        |queue, ticket| assert_eq!(queue.take(ticket), None),
        |queue, _| assert!(queue.push(2).is_ok()),
    ];
    for find in finders {
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let released = Mutex::new(released);
        let rig = Rig::hard(10, |b| {
            b.max_len(1).revalidate(secs(5), move |_, _| {
                enter.send(()).unwrap();
                _ = released.lock().unwrap().recv();
            })
        });
        let (ticket, queue) = (rig.push(1), rig.at(10));
        thread::scope(|scope| {
            let _release = release;
            scope.spawn(|| queue.sweep());
            entered.recv().unwrap();
            find(rig.at(15), ticket);
            queue.sweep();
            assert_eq!((queue.deadline(ticket), rig.expired()), (None, vec![]));
            assert!(queue.stats().overdue > secs(0));
        });
        let notice = rig.expired.try_recv().unwrap();
        assert_eq!((notice.deadline(), notice.removed_at()), (at(15), at(15)));
        queue.sweep();
        assert_eq!((rig.expired(), queue.stats().expired), (vec![], 1));
    }
}

#[test]
fn a_renewed_item_is_prompted_again_even_before_its_old_grace_would_end() {
    let rig = Rig::soft(10, 1_000, |b| b);
    let ticket = rig.push(1);
    rig.at(10).sweep();
    assert!(rig.at(11).renew(ticket));
    rig.at(21).sweep();
    assert_eq!(rig.prompted(), [1, 1]);
    rig.at(1_020).sweep();
    assert_eq!((rig.prompted(), rig.expired()), (vec![], vec![]));
    rig.at(1_021).sweep();
    assert_eq!(rig.expired(), [1]);
}

#[test]
fn pop_skips_stale_items_and_finds_renewed_ones_in_their_places() {
    for prompt_first in [false, true] {
        let rig = Rig::soft(10, 100, |b| b);
        let tickets: Vec<_> = (0..3_000).map(|n| rig.push(n)).collect();
        for n in [3_000, 3_001] {
            rig.at(5).push(n).unwrap();
        }
        if prompt_first {
            rig.at(10).sweep();
        }
        assert_eq!(rig.at(10).pop(), Some(3_000));
        for n in [2_999, 40, 1_500, 0] {
            assert!(rig.queue.renew(tickets[n]));
        }
        assert_eq!(drain(&rig.queue), [0, 40, 1_500, 2_999, 3_001]);
    }
}

#[test]
fn max_lifetime_beats_the_grace_period_and_the_prompt() {
    let rig = Rig::soft(10, 100, |b| b.max_lifetime(secs(20)).max_len(1));
    let ticket = rig.push(1);
    rig.at(10).sweep();
    assert_eq!(rig.queue.deadline(ticket), Some(at(20)));
    assert!(rig.at(20).push(2).is_ok());
    assert!(rig.at(40).push(3).is_ok());
    rig.queue.sweep();
    assert_eq!((rig.prompted(), rig.expired()), (vec![1], vec![1, 2]));
}

#[test]
fn an_item_that_awaits_revalidation_holds_its_place() {
    let rig = Rig::soft(10, 5, |b| b.max_len(1));
    rig.push(1);
    assert!(rig.at(50).push(2).is_err());
    rig.queue.sweep();
    assert!(rig.at(54).push(2).is_err());
    assert!(rig.at(55).push(2).is_ok());
}

#[test]
fn refused_pushes_alone_get_a_full_queue_prompted_and_moving() {
    let rig = Rig::soft(10, 5, |b| b.max_len(100));
    (0..100).for_each(|n| _ = rig.push(n));
    assert!((0..200).all(|n| rig.at(10).push(n).is_err()));
    assert_eq!(rig.prompted().len(), 100);
    assert!(rig.at(15).push(0).is_ok());
}
