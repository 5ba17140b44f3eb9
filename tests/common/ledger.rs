//! Accounts for every entry: each that a store accepts leaves once, with one cause.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use transom::{Cause, Stats};

use super::cells::Cells;

pub const CAUSES: [Cause; 5] = [
    Cause::Expired,
    Cause::Overflow,
    Cause::Evicted,
    Cause::Replaced,
    Cause::Removed,
];

// An entry's cell has a bit for each of `CAUSES`, and these.
const LEFT: u8 = (1 << CAUSES.len()) - 1;
const ACCEPTED: u8 = 1 << 5;
const ACCEPTED_TWICE: u8 = 1 << 6;
const LEFT_TWICE: u8 = 1 << 7;

/// Entries are named by small numbers: the test's own, or those of [`next_id`](Self::next_id).
///
/// Recording never panics, since a store would contain a listener's panic. The assertions find the
/// faults, once the threads are joined. Clones share one book.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Book>);

#[derive(Default)]
struct Book {
    entries: Cells,
    issued: AtomicU64,
    /// Above every id recorded.
    end: AtomicU64,
}

impl Ledger {
    pub fn new() -> Self {
        Self::default()
    }

    /// 0, then 1, and so on, across threads.
    pub fn next_id(&self) -> u64 {
        self.0.issued.fetch_add(1, Relaxed)
    }

    /// Records that the store accepted `id`. Its leaving may already have been recorded.
    pub fn accept(&self, id: u64) {
        self.record(id, ACCEPTED, ACCEPTED, ACCEPTED_TWICE);
    }

    /// Records that `id` left. Call it from the listener.
    pub fn leave(&self, id: u64, cause: Cause) {
        self.record(id, bit(cause), LEFT, LEFT_TWICE);
    }

    fn record(&self, id: u64, event: u8, kind: u8, twice: u8) {
        self.0.end.fetch_max(id + 1, Relaxed);
        let cell: &AtomicU8 = self.0.entries.get(id);
        if cell.fetch_or(event, Relaxed) & kind != 0 {
            cell.fetch_or(twice, Relaxed);
        }
    }

    /// Why `id` left, if it has.
    pub fn cause(&self, id: u64) -> Option<Cause> {
        causes(self.0.entries.get(id).load(Relaxed)).next()
    }

    pub fn has_accepted(&self, id: u64) -> bool {
        self.0.entries.get(id).load(Relaxed) & ACCEPTED != 0
    }

    pub fn accepted(&self) -> u64 {
        self.count(ACCEPTED)
    }

    pub fn gone_by(&self, cause: Cause) -> u64 {
        self.count(bit(cause))
    }

    /// The ids that were accepted and have not left, in order.
    pub fn resident(&self) -> Vec<u64> {
        let resident = self.entries().filter(|&(_, state)| state == ACCEPTED);
        resident.map(|(id, _)| id).collect()
    }

    /// Asserts that nothing left twice or without being accepted.
    #[track_caller]
    pub fn assert_sound(&self) {
        for (id, state) in self.entries() {
            let causes = || causes(state).collect::<Vec<_>>();
            assert!(state & ACCEPTED_TWICE == 0, "{id} was accepted twice");
            assert!(state & LEFT_TWICE == 0, "{id} left twice: {:?}", causes());
            assert!(
                state == 0 || state & ACCEPTED != 0,
                "{id} left as {:?}, but was never accepted",
                causes()
            );
        }
    }

    /// Asserts that the ledger is sound, and that the store counted the same.
    #[track_caller]
    pub fn assert_agrees(&self, stats: &Stats) {
        self.assert_sound();
        assert_eq!(stats.accepted, self.accepted(), "accepted, in {stats:?}");
        for cause in CAUSES {
            let (counted, recorded) = (stats.gone_by(cause), self.gone_by(cause));
            assert_eq!(counted, recorded, "gone as {cause:?}, in {stats:?}");
        }
        let resident = self.resident().len() as u64;
        assert_eq!(stats.resident, resident, "resident, in {stats:?}");
    }

    /// Asserts that the ledger is sound, and that every accepted entry has left.
    #[track_caller]
    pub fn assert_all_left(&self) {
        self.assert_sound();
        let resident = self.resident();
        let (count, some) = (resident.len(), &resident[..resident.len().min(10)]);
        assert!(count == 0, "{count} never left, among them {some:?}");
    }

    fn entries(&self) -> impl Iterator<Item = (u64, u8)> {
        (0..self.0.end.load(Relaxed)).map(|id| (id, self.0.entries.get(id).load(Relaxed)))
    }

    fn count(&self, bit: u8) -> u64 {
        self.entries().filter(|(_, state)| state & bit != 0).count() as u64
    }
}

fn bit(cause: Cause) -> u8 {
    let index = CAUSES.iter().position(|&known| known == cause);
    1 << index.expect("CAUSES lists every cause")
}

fn causes(state: u8) -> impl Iterator<Item = Cause> {
    CAUSES.into_iter().filter(move |&c| state & bit(c) != 0)
}
