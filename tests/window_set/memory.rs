//! Writes alone keep memory near the live size, and none does more than a small share of the work.

use std::time::Duration;

use fastrand::Rng;
use transom::{ManualClock, WindowSet};

use crate::Rig;
use crate::common::{Meter, alone, at, secs};

const MEMBERS: u64 = 1_000;

#[test]
fn hints_do_not_pile_up() {
    type Write = fn(&WindowSet<u64>, u64, &mut Rng);
    let workloads: [(&str, Write); 6] = [
        ("moves", |set, _, rng| _ = set.insert(rng.u64(..MEMBERS))),
        ("late moves", |set, step, rng| {
            _ = set.overwrite_at(at(step) - secs(rng.u64(..500)), rng.u64(..MEMBERS))
        }),
        ("own deadlines", |set, _, rng| {
            _ = set.insert_with_ttl(rng.u64(..MEMBERS), secs(rng.u64(..9_000)))
        }),
        ("expiry", |set, step, _| {
            _ = set.insert_with_ttl(step, secs(MEMBERS / 2))
        }),
        ("overflow", |set, step, _| _ = set.insert(step)),
        ("removals", |set, step, _| {
            assert!(set.insert(step) && set.remove(&step))
        }),
    ];
    alone(|| {
        for (name, write) in workloads {
            let (meter, clock, mut rng) = (Meter::new(), ManualClock::default(), Rng::with_seed(1));
            meter.watch(|| {
                let builder = WindowSet::builder()
                    .max_age(secs(1 << 20))
                    .max_len(MEMBERS as usize);
                let set = builder.clock(clock.clone()).build().unwrap();
                for step in 0..30 * MEMBERS {
                    clock.advance_to(at(step));
                    write(&set, step, &mut rng);
                }
            });
            let per_member = meter.peak() / MEMBERS as usize;
            assert!(per_member < 600, "{name}: {per_member} bytes a member");
        }
    });
}

#[test]
fn a_member_that_outlasts_its_neighbours_keeps_little_of_their_memory() {
    const VISITORS: u64 = 600;
    const REGULARS: u64 = 30;
    alone(|| {
        for one_in in [3, 12, 20, 64] {
            let (meter, clock, mut rng) = (Meter::new(), ManualClock::default(), Rng::with_seed(1));
            let builder = WindowSet::builder().max_age(secs(1 << 20));
            let set = builder.clock(clock.clone()).build().unwrap();
            set.insert(0);
            for step in 0..VISITORS * one_in {
                clock.advance_to(at(step));
                let member = match step % one_in {
                    0 => REGULARS + step,
                    _ => rng.u64(..REGULARS),
                };
                meter.watch(|| set.insert(member));
            }
            // It frees the garbage, which in so small a set would hide the members' share.
            set.sweep();
            let per_member = meter.live() / set.len();
            assert!(per_member < 250, "1 in {one_in}: {per_member} bytes");
        }
    });
}

#[test]
fn walking_a_view_again_takes_no_more_memory() {
    let rig = Rig::new(|builder| builder.max_age(secs(1)));
    (0..200).for_each(|member| _ = rig.set.insert(member));
    let (meter, view) = (Meter::new(), rig.set.read());
    let walk = || {
        meter.watch(|| assert_eq!(view.iter().count(), 200));
        meter.live()
    };
    let first = walk();
    assert!((0..20).all(|_| walk() < 2 * first));
}

#[test]
fn the_first_write_after_everything_has_expired_does_a_small_share() {
    let rig = Rig::new(|builder| builder.max_age(secs(10)).max_len(10_000));
    (0..10_000).for_each(|member| _ = rig.set.insert(member));
    rig.clock.advance(Duration::from_hours(1));
    rig.set.insert(10_000);
    assert!((1..300).contains(&rig.heard().len()));
    assert_eq!(rig.members(), [10_000]);
}
