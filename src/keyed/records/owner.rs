//! What a raw table does for its slots, and for a call that finds it full.

use std::sync::Arc;

use super::eviction::Sampling;
use super::leaf::Leaf;
use super::raw::{AnyContents, AnyParcel, Call, Editor, Local, RawTable};
use super::rebuild::{self, Lists};
use super::shape::Offsets;
use super::timers::Timer;
use crate::base::report::Context;
use crate::base::sync::sized;
use crate::keyed::KeyedTable;
use crate::keyed::trie::{KeyHash, Trie};
use crate::per_cpu::{Amount, Departure, Fired, FiringLimit, Locals, Owner, Refresh};
use crate::reclaim::{Guard, RetireList};

impl RawTable {
    pub(super) fn new(
        contents: Arc<dyn AnyContents>,
        offsets: Offsets,
        has_plain_values: bool,
        limit: Amount,
        context: Context,
    ) -> Self {
        Self {
            trie: Trie::new(|| rebuild::empty(offsets)),
            offsets,
            // SAFETY: leaves, keys, values and loads are read through a borrow of the table, or are counted.
            locals: unsafe { Locals::new(limit) },
            has_plain_values,
            contents,
            context,
        }
    }
}

#[derive(Default)]
pub(crate) struct Scratch {
    pub(super) lists: Lists,
    pub(super) sampling: Sampling,
}

impl Departure for Box<dyn AnyParcel> {
    fn abandon(mut self, retired: &mut RetireList) {
        self.retire(retired);
    }
}

impl Owner for RawTable {
    type Timer = Timer;
    type Parcel = Box<dyn AnyParcel>;
    type Scratch = Scratch;

    /// A leaf's usual size. It scales the spare leaves that a slot keeps, and at 2 `dedup/insert` takes 3% more.
    const ENTRIES_PER_TIMER: usize = 64;

    #[inline]
    fn context(&self) -> &Context {
        &self.context
    }

    fn fire(
        &self,
        timer: Timer,
        firing: FiringLimit,
        local: &mut Local<'_>,
        guard: &Guard,
    ) -> Fired<Timer> {
        Editor::new(self, local, firing.now, guard).fire(timer, firing)
    }

    fn refresh(
        &self,
        timer: Timer,
        refresh: Refresh,
        _: &mut RetireList,
        guard: &Guard,
    ) -> Option<Timer> {
        timer.refreshed(self.seek(timer.hash, guard), refresh)
    }

    fn deliver(&self, parcel: Self::Parcel, local: &mut Local<'_>) -> Option<Self::Parcel> {
        self.contents.deliver(self, parcel, local);
        None
    }

    #[inline]
    fn drop_queued(&self, _: &mut Local<'_>, limit: usize) -> bool {
        self.contents.drop_queued(&self.context, limit)
    }

    /// Without this, `ttl-map/sweep` takes 84% longer.
    fn prefetch(&self, timers: &[Timer], guard: &Guard) {
        let leaves = || {
            timers
                .iter()
                .take(sized(usize::MAX, 0))
                .map(|timer| self.seek(timer.hash, guard))
        };
        leaves().for_each(Leaf::prefetch_header);
        leaves().for_each(|leaf| leaf.prefetch_records(leaf.cursor()..leaf.cursor() + 2));
        for leaf in leaves() {
            let firsts = (leaf.cursor()..)
                .take(2)
                .filter_map(|number| leaf.sorted(number));
            firsts.for_each(|(_, hash)| leaf.prefetch_buckets(hash));
        }
    }
}

impl KeyedTable for RawTable {
    #[inline]
    fn locals(&self) -> &Locals<Self> {
        &self.locals
    }

    /// Makes room only by expiry. Eviction is left to the next attempt, since its victim is usually in the leaf that it writes.
    fn make_room(call: &mut Call<'_>, wanted: Amount, hash: KeyHash) {
        call.make_room(wanted, hash);
    }
}
