//! The search for an expired item, before a full queue refuses.

use super::node::Number;
use super::{Editor, Queue};
use crate::base::sync::Ordering;
use crate::base::time::Timestamp;
use crate::per_cpu::{Expiry, Permit};
use crate::reclaim;

/// How many items one search of the log looks at. It bounds the time of a push that is refused.
const SEARCH: usize = 256;

impl<T: Send + 'static> Queue<T> {
    /// Expires items until it can take a permit.
    #[cold]
    pub(super) fn free_a_permit(&self, now: Timestamp) -> Option<Permit<'_>> {
        let mut permit = None;
        let expiry = self.expiries.expire_for_room(self, now, false, || {
            permit = self.expiries.try_permit();
            permit.is_some()
        });
        // The timers are with a call that may be stuck in a listener. The oldest items are the
        // likeliest to have expired, and the second search works its way through the rest.
        if expiry == Expiry::Busy {
            permit = self.search(Number::FIRST, now).0.or_else(|| {
                let resume = Number(self.searched_to.load(Ordering::Relaxed));
                let (permit, next) = self.search(resume.max(Number::FIRST), now);
                self.searched_to.store(next.0, Ordering::Relaxed);
                permit
            });
        }
        permit.or_else(|| self.expiries.try_permit())
    }

    /// Goes through some items from `next` on, until it has expired one and taken a permit. Either
    /// way it returns where to go on from.
    fn search(&self, mut next: Number, now: Timestamp) -> (Option<Permit<'_>>, Number) {
        let mut local = self.expiries.claim();
        let guard = reclaim::pin();
        let (mut editor, mut permit) = (Editor::new(self, &mut local, now, &guard), None);
        for _ in 0..SEARCH {
            let Some(found) = self.log.next(next, &guard) else {
                next = Number::FIRST;
                break;
            };
            next = found.number().after(0);
            if editor.unexpired(&found).is_none() {
                permit = self.expiries.try_permit();
            }
            if permit.is_some() {
                break;
            }
        }
        drop(guard);
        local.deliver_and_free(self);
        (permit, next)
    }
}
