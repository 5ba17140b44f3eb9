//! `WindowSet`, with the calls on one member.

use transom::{Timestamp, WindowSet};

use crate::checker::Spec;
use crate::common::{at, secs};
use crate::recorder;

const MAX_AGE: u64 = 2;

/// A write's answer is `None` if it was too old.
#[derive(Debug)]
enum Call {
    Insert(bool),
    InsertAt(u64, Option<bool>),
    OverwriteAt(u64, Option<bool>),
    Timestamp(Option<u64>),
    Remove(bool),
}

/// The member's timestamp.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Member(Option<u64>);

impl Spec for Member {
    type Call = Call;

    fn accepts(&mut self, call: &Call, now: u64, _: u64) -> bool {
        let old = self.0.filter(|timestamp| now < timestamp + MAX_AGE);
        let accepted;
        (self.0, accepted) = match *call {
            Call::InsertAt(second, answer) | Call::OverwriteAt(second, answer)
                if second + MAX_AGE <= now =>
            {
                return answer.is_none();
            }
            Call::Insert(is_new) => (old.max(Some(now)), is_new == old.is_none()),
            Call::InsertAt(second, is_new) => {
                (old.max(Some(second)), is_new == Some(old.is_none()))
            }
            Call::OverwriteAt(second, is_new) => (Some(second), is_new == Some(old.is_none())),
            Call::Timestamp(timestamp) => (old, timestamp == old),
            Call::Remove(was_live) => (None, was_live == old.is_some()),
        };
        accepted
    }
}

#[test]
fn it_is_linearizable() {
    recorder::check::<Member, _>(|clock| {
        let set = WindowSet::<()>::builder()
            .max_age(secs(MAX_AGE))
            .clock(clock)
            .build()
            .unwrap();
        move |rng, _| {
            let second = (set.now().as_secs() + 1).saturating_sub(rng.u64(..4));
            Some(match rng.u8(..12) {
                0 | 1 => Call::Insert(set.insert(())),
                2 | 3 => Call::InsertAt(second, set.insert_at(at(second), ()).ok()),
                4 | 5 => Call::OverwriteAt(second, set.overwrite_at(at(second), ()).ok()),
                6..10 => Call::Timestamp(set.timestamp(&()).map(Timestamp::as_secs)),
                10 => Call::Remove(set.remove(&())),
                _ => {
                    set.sweep();
                    return None;
                }
            })
        }
    });
}
