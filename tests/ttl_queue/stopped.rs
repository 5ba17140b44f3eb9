//! A thread stopped in the middle of any call stops no other.

use std::time::Duration;

use fastrand::Rng;
use transom::{Delivery, TtlQueue};

use crate::common::stopped;
use crate::threads::Crowd;

#[test]
fn a_stopped_thread_stops_no_call() {
    for soft in [false, true] {
        let crowd = Crowd::new(soft, 100, Delivery::Inline);
        let (mut victims, mut others) = (Rng::with_seed(1), Rng::with_seed(2));
        stopped::check(
            |_| crowd.call(&mut victims),
            |_| (0..300).for_each(|_| crowd.call(&mut others)),
        );
        crowd.settle();
    }
}

#[test]
fn a_stopped_push_hides_no_later_item_from_pop() {
    let queue = TtlQueue::builder(Duration::MAX).build().unwrap();
    stopped::check(
        |_| _ = (queue.push(0), queue.pop()),
        |_| {
            (1..=100).for_each(|n| _ = queue.push(n));
            let mut popped = crate::drain(&queue);
            popped.retain(|&n| n != 0);
            assert_eq!(popped, (1..=100).collect::<Vec<_>>());
        },
    );
}
