//! A push's permit, and the search for an expired item before a full queue refuses.

use super::node::Number;
use super::{Editor, Queue};
use crate::base::sizes::ENTRIES_PER_STEP;
use crate::base::sync::Ordering;
use crate::base::time::Timestamp;
use crate::per_cpu::{Amount, Expiry, Permit};
use crate::reclaim;

impl<T: Send + 'static> Queue<T> {
    /// Gives `permit` room for one item, and says whether it could. The caller is unpinned, and holds no slot.
    pub(super) fn admit(&self, permit: &mut Permit<'_>, now: Timestamp) -> bool {
        let mut gather = || (self.expiries.gather(permit, Amount::ONE_ENTRY, None)).is_ok();
        // The timers are with a call that may be stuck in a listener. The oldest items are the
        // likeliest to have expired, and the second search works its way through the rest.
        if !gather()
            && (self.expiries).expire_for_room(self, now, false, &mut gather) == Expiry::Busy
        {
            let (mut local, guard) = (self.expiries.claim(), reclaim::pin());
            let mut editor = Editor::new(self, &mut local, now, &guard);
            editor.search_log(Number::FIRST, &mut gather);
            if !gather() {
                let resume = Number(self.searched_to.load(Ordering::Relaxed));
                let next = editor.search_log(resume.max(Number::FIRST), &mut gather);
                self.searched_to.store(next.0, Ordering::Relaxed);
            }
            drop(guard);
            local.deliver_and_free(self);
        }
        gather()
    }
}

impl<T: Send + 'static> Editor<'_, '_, T> {
    /// Goes through some items from `next` on, until it has expired one and `gather` has a permit. Either
    /// way it returns where to go on from.
    #[cold]
    fn search_log(&mut self, mut next: Number, mut gather: impl FnMut() -> bool) -> Number {
        for _ in 0..ENTRIES_PER_STEP {
            let Some(item) = self.table.log.next(next, self.guard) else {
                return Number::FIRST;
            };
            next = item.leaf.number.after(0);
            if self.unexpired(&item).is_none() && gather() {
                break;
            }
        }
        next
    }
}
