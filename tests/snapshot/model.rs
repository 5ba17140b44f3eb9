//! A store that is restored again and again answers and reports like one that never stopped.

use std::time::Duration;

use fastrand::Rng;
use transom::{
    Cause, Dedup, Delivery, ManualClock, RateLimiter, Timestamp, TtlMap, TtlQueue, Window,
    WindowMap, WindowSet,
};

use crate::common::{for_each_seed, secs};
use crate::{Heard, clock_at};

/// One step's random choices.
struct Step {
    /// Counts up, so it names a value.
    n: u64,
    choice: u8,
    key: u8,
    time: Timestamp,
    span: Duration,
}

impl Step {
    fn draw(n: u64, clock: &ManualClock, rng: &mut Rng) -> Self {
        clock.advance(secs([0, 0, 1, 3][rng.usize(..4)]));
        let time = clock.now() + secs(5) - secs(rng.u64(..30));
        Self {
            n,
            choice: rng.u8(..10),
            key: rng.u8(..6),
            time,
            span: secs(rng.u64(1..30)),
        }
    }
}

/// `$calls` makes a step's calls on one store, with a scratch list of its own, and gives the answers.
macro_rules! twins {
    ($name:ident, |$heard:pat_param| $builder:expr, |$store:ident, $step:ident, $list:ident: $item:ty| $calls:expr) => {
        #[test]
        fn $name() {
            for_each_seed(12, |rng| {
                let (clock, heard) = (clock_at(100), [Heard::default(), Heard::default()]);
                let delivery = [Delivery::Inline, Delivery::OnSweep][rng.usize(..2)];
                let builder = |$heard: &Heard| $builder.clock(clock.clone()).delivery(delivery);
                let mut stores = heard
                    .each_ref()
                    .map(|heard| builder(heard).build().unwrap());
                let mut lists: [Vec<$item>; 2] = Default::default();
                for n in 0..300 {
                    let $step = Step::draw(n, &clock, rng);
                    let [steady, restored] = [0, 1].map(|twin| {
                        let ($store, $list) = (&stores[twin], &mut lists[twin]);
                        $calls
                    });
                    assert_eq!(restored, steady, "step {n}");
                    if rng.u8(..8) == 0 {
                        stores[1] = builder(&heard[1]).restore(&saved!(stores[1])[..]).unwrap();
                    }
                    if rng.u8(..30) == 0 {
                        stores.iter().for_each(|store| store.sweep());
                        // Whether an entry overflowed or expired first depends on when it is found.
                        let [steady, restored] = heard.each_ref().map(|heard| {
                            let blur = |cause| {
                                if cause == Cause::Overflow {
                                    Cause::Expired
                                } else {
                                    cause
                                }
                            };
                            let notices = heard.take().into_iter();
                            let mut notices: Vec<_> = notices
                                .map(|(value, cause)| (value, blur(cause) as u8))
                                .collect();
                            notices.sort_unstable();
                            notices
                        });
                        assert_eq!(restored, steady, "step {n}");
                    }
                }
            });
        }
    };
}

twins!(
    window,
    |heard| Window::<u64>::builder()
        .max_age(secs(20))
        .max_len(12)
        .on_remove(heard.listener()),
    |window, step, _list: ()| {
        match step.choice {
            0 => window.trim_before(step.time - secs(10)),
            1 => window.trim_to_len(usize::from(step.key) * 2),
            _ => {}
        }
        let accepted = window.insert_at(step.time, step.n).is_ok();
        (
            accepted,
            window
                .read()
                .iter()
                .map(|(time, value)| (time, *value))
                .collect::<Vec<_>>(),
        )
    }
);

twins!(
    window_map,
    |heard| WindowMap::<u8, u64>::builder()
        .max_age(secs(20))
        .max_len(4)
        .max_idle(secs(12))
        .on_remove(heard.listener()),
    |map, step, _list: ()| {
        let count = match step.choice {
            0 => Some(usize::from(map.remove(&step.key))),
            1..4 => None,
            _ => map.insert_at(&step.key, step.time, step.n).ok(),
        };
        (
            count,
            map.read(&step.key)
                .iter()
                .map(|(time, value)| (time, *value))
                .collect::<Vec<_>>(),
        )
    }
);

twins!(
    window_set,
    |heard| WindowSet::<u64>::builder()
        .max_age(secs(20))
        .max_len(4)
        .on_remove(heard.listener()),
    |set, step, _list: ()| {
        let member = u64::from(step.key);
        let answer = match step.choice {
            0 => Some(set.remove(&member)),
            1 => Some(set.insert_with_ttl(member, step.span)),
            _ => set.insert_at(step.time, member).ok(),
        };
        (
            answer,
            set.read()
                .iter()
                .map(|(time, member)| (time, *member))
                .collect::<Vec<_>>(),
        )
    }
);

twins!(
    rate_limiter,
    |_| RateLimiter::<u8>::builder(12, secs(15)).max_keys(5),
    |limiter, step, _list: ()| limiter.check_n(&step.key, step.choice.into())
);

twins!(
    ttl_map,
    |heard| TtlMap::<u8, u64>::builder()
        .expire_after_write(secs(15))
        .expire_after_access(secs(9))
        .max_lifetime(secs(30))
        .on_remove(heard.listener()),
    |map, step, _list: ()| {
        match step.choice {
            0 => _ = map.remove(&step.key),
            1 => map.insert_with_ttl(step.key, step.n, step.span),
            2..5 => map.insert(step.key, step.n),
            _ => {}
        }
        (map.get(&step.key), map.deadline(&step.key))
    }
);

twins!(
    dedup,
    |_| Dedup::<u8>::builder(secs(15)).max_len(4),
    |dedup, step, _list: ()| (
        step.choice == 0 && dedup.remove(&step.key),
        dedup.insert_at(&step.key, step.time)
    )
);

twins!(
    ttl_queue,
    |heard| {
        let heard = heard.clone();
        let builder = TtlQueue::<u64>::builder(secs(15))
            .max_lifetime(secs(25))
            .max_len(6);
        builder.on_expire(move |item| heard.note(item.into_value(), Cause::Expired))
    },
    |queue, step, tickets: transom::Ticket| {
        let ticket = tickets.iter().rev().nth(step.key.into()).copied();
        let answer = match (step.choice, ticket) {
            (0, _) => queue.pop(),
            (1, Some(ticket)) => queue.take(ticket),
            (2..5, Some(ticket)) => Some(queue.renew(ticket).into()),
            _ => queue.push_with_ttl(step.n, step.span).ok().map(|ticket| {
                tickets.push(ticket);
                step.n
            }),
        };
        (answer, ticket.map(|ticket| queue.deadline(ticket)))
    }
);
