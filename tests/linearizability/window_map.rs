//! `WindowMap`, with one key.

use transom::{WindowMap, WindowMapView};

use crate::checker::Spec;
use crate::common::{at, secs};
use crate::recorder;

const MAX_AGE: u64 = 3;
const MAX_LEN: usize = 4;

/// Each is a timestamp and a value.
type Entries = Vec<(u64, u64)>;

#[derive(Debug)]
enum Call {
    /// With the view, or `None` if it was too old.
    InsertAt((u64, u64), Option<Entries>),
    Insert(u64, usize),
    Read(Entries),
    TrimToLen(usize),
    Remove(bool),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Log(Entries);

impl Log {
    fn keep_newest(&mut self, mut entries: Entries, len: usize) -> &Entries {
        entries.sort_by_key(|entry| entry.0);
        self.0 = entries.split_off(entries.len().saturating_sub(len));
        &self.0
    }
}

impl Spec for Log {
    type Call = Call;

    fn accepts(&mut self, call: &Call, now: u64, _: u64) -> bool {
        let mut live = self.0.clone();
        live.retain(|entry| now < entry.0 + MAX_AGE);
        let with = |entry| [&live[..], &[entry]].concat();
        match call {
            Call::InsertAt(entry, view) if entry.0 + MAX_AGE <= now => view.is_none(),
            Call::InsertAt(entry, view) => {
                view.as_ref() == Some(self.keep_newest(with(*entry), MAX_LEN))
            }
            Call::Insert(value, len) => {
                *len == self.keep_newest(with((now, *value)), MAX_LEN).len()
            }
            Call::Read(view) => *view == live,
            Call::TrimToLen(len) => {
                if live.len() > *len {
                    self.keep_newest(live, *len);
                }
                true
            }
            Call::Remove(had_any) => {
                self.0.clear();
                *had_any != live.is_empty()
            }
        }
    }
}

fn entries(view: WindowMapView<u64>) -> Entries {
    view.iter()
        .map(|(timestamp, &value)| (timestamp.as_secs(), value))
        .collect()
}

#[test]
fn it_is_linearizable() {
    recorder::check::<Log, _>(|clock| {
        let builder = WindowMap::<(), u64>::builder().max_age(secs(MAX_AGE));
        let map = builder.max_len(MAX_LEN).clock(clock).build().unwrap();
        move |rng, value| {
            Some(match rng.u8(..16) {
                0..5 => Call::Insert(value, map.insert(&(), value)),
                5..9 => {
                    let second = map.now().as_secs().saturating_sub(rng.u64(..3));
                    let view = map.insert_at_and_read(&(), at(second), value);
                    Call::InsertAt((second, value), view.ok().map(entries))
                }
                9..12 => Call::Read(entries(map.read(&()))),
                12 => {
                    map.trim_to_len(&(), 2);
                    Call::TrimToLen(2)
                }
                13 => Call::Remove(map.remove(&())),
                _ => {
                    map.sweep();
                    return None;
                }
            })
        }
    });
}
