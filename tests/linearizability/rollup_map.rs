//! `RollupMap`, with one key.

use transom::{RollupMap, RollupMapView, Totals};

use crate::checker::Spec;
use crate::common::{at, secs};
use crate::recorder;

/// Each tier's `max_age` and `resolution`, in seconds.
const TIERS: [(u64, u64); 2] = [(1, 1), (3, 2)];

/// The sum of each tier.
type Sums = [u128; 2];

#[derive(Debug)]
enum Call {
    /// A timestamp and a value, and whether they were accepted.
    InsertAt((u64, u64), bool),
    /// With what its condition last saw.
    InsertIf(u64, Sums),
    Read(Sums),
    Remove(bool),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Events(Vec<(u64, u64)>);

impl Spec for Events {
    type Call = Call;

    fn accepts(&mut self, call: &Call, now: u64, _: u64) -> bool {
        let is_live = |(max_age, slot), time: u64| now < (time / slot + 1) * slot + max_age;
        let sums = TIERS.map(|tier| {
            let live = self.0.iter().filter(|event| is_live(tier, event.0));
            live.map(|event| u128::from(event.1)).sum()
        });
        let is_right = match *call {
            Call::InsertAt(event, is_accepted) => {
                self.0.extend(is_accepted.then_some(event));
                is_accepted == is_live(TIERS[1], event.0)
            }
            // Slots may expire between the condition and the insert.
            Call::InsertIf(value, seen) => {
                self.0.push((now, value));
                seen[0] >= sums[0] && seen[1] >= sums[1]
            }
            Call::Read(seen) => seen == sums,
            Call::Remove(had_any) => {
                had_any == self.0.drain(..).any(|event| is_live(TIERS[1], event.0))
            }
        };
        self.0.sort_unstable();
        is_right
    }
}

fn sums(view: &RollupMapView<u64, Totals<u64>>) -> Sums {
    TIERS.map(|(max_age, _)| view.summarize_within(secs(max_age)).sum())
}

#[test]
fn tiers_are_linearizable() {
    recorder::check::<Events, _>(|clock| {
        let [fine, coarse] = TIERS.map(|(max_age, slot)| (secs(max_age), secs(slot)));
        let builder = RollupMap::<(), _, _>::builder(fine.0, fine.1).and(coarse.0, coarse.1);
        let map = builder.clock(clock).build().unwrap();
        move |rng, value| {
            Some(match rng.u8(..16) {
                0..7 => {
                    let second = map.now().as_secs().saturating_sub(rng.u64(..5));
                    let inserted = map.insert_at(&(), at(second), value);
                    Call::InsertAt((second, value), inserted.is_ok())
                }
                7..9 => {
                    let mut seen = [0; 2];
                    let inserted = map.insert_if(&(), value, |view| {
                        seen = sums(view);
                        true
                    });
                    inserted.unwrap();
                    Call::InsertIf(value, seen)
                }
                9..13 => Call::Read(sums(&map.read(&()))),
                13 => Call::Remove(map.remove(&())),
                _ => {
                    map.sweep();
                    return None;
                }
            })
        }
    });
}
