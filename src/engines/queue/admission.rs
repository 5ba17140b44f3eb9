//! The search for an expired item, before a full queue refuses.

use super::node::Number;
use super::{Call, Queue};
use crate::base::sizes::ENTRIES_PER_STEP;
use crate::base::sync::Ordering;
use crate::keyed::KeyedTable;
use crate::keyed::trie::KeyHash;
use crate::per_cpu::{Amount, Expiry, Locals};
use crate::reclaim;

impl<T: Send + 'static> KeyedTable for Queue<T> {
    #[inline]
    fn locals(&self) -> &Locals<Self> {
        &self.expiries
    }

    #[cold]
    fn make_room(call: &mut Call<'_, T>, wanted: Amount, _: KeyHash) {
        let searched_to = &call.table.searched_to;
        // The timers are with a call that may be stuck in a listener. The oldest items are the
        // likeliest to have expired, and the second search works its way through the rest.
        if call.expire_for(wanted, call.now) == Expiry::Busy {
            call.search_log(Number::FIRST);
            if !call.permit.covers(wanted) {
                let resume = Number(searched_to.load(Ordering::Relaxed));
                let next = call.search_log(resume.max(Number::FIRST));
                searched_to.store(next.0, Ordering::Relaxed);
            }
            if let Some(mut local) = call.local.take() {
                local.deliver_and_free(call.table);
            }
        }
    }
}

impl<T: Send + 'static> Call<'_, T> {
    /// Goes through some items from `next` on, until it has expired one and taken a permit. Either
    /// way it returns where to go on from.
    fn search_log(&mut self, mut next: Number) -> Number {
        let guard = reclaim::pin();
        for _ in 0..ENTRIES_PER_STEP {
            let Some(item) = self.table.log.next(next, &guard) else {
                return Number::FIRST;
            };
            next = item.number.after(0);
            if self.unexpired(&item).is_none() && self.gather(Amount::ONE_ENTRY) {
                break;
            }
        }
        next
    }
}
