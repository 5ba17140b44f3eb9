//! Reading a running queue for a snapshot, and loading one into a new queue.

use super::item::{Item, Tag};
use super::life::{Origin, Standing, Term};
use super::node::Number;
use super::{Editor, Life, Queue, Ticket};
use crate::base::error::ConfigError;
use crate::per_cpu::{Amount, Owner};
use crate::reclaim;

/// All that there is to know about one item.
#[derive(Debug, PartialEq)]
pub(crate) struct Saved<T> {
    pub(crate) ticket: Ticket,
    pub(crate) origin: Origin,
    pub(crate) term: Term,
    pub(crate) value: T,
}

/// Why a saved item cannot be loaded.
#[derive(Debug, PartialEq)]
pub(crate) enum LoadError {
    /// Its ticket is out of order or out of range, so no queue saved it.
    Ticket,
    /// The new queue's `max_len` is too small.
    Config(ConfigError),
}

impl<T: Send + 'static> Queue<T> {
    /// A clone of each item that was pushed before this call and has been neither taken nor
    /// reported when the iterator comes to it, oldest first. Expired ones are included. The rest all
    /// had their permits at one moment in this call, so there are no more of them than `max_len`.
    ///
    /// The iterator holds nothing between items, and stops no other call at any time.
    pub(crate) fn saved(&self) -> impl Iterator<Item = Saved<T>>
    where
        T: Clone + Sync,
    {
        // For a call that wins an item while it is on loan here. Making the loan publishes this.
        self.clone.get_or_init(|| T::clone);
        let (mut next, end) = (Number::FIRST, self.log.end(&reclaim::pin()));
        let now = self.context().now();
        std::iter::from_fn(move || {
            loop {
                let guard = reclaim::pin();
                let item = self.log.next(next, &guard);
                let item = item.filter(|item| item.leaf.number < end)?;
                next = item.leaf.number.after(0);
                // A taken item stays in the log a little longer, but its permit may be in use again.
                if !item.see().is(Tag::Taken)
                    && let Some(value) = item.entry.lend(T::clone)
                {
                    let (ticket, life) = (item.ticket(), item.see().life);
                    let (mut origin, term) = (life.origin, life.term);
                    if !life.soft && life.expiry().has_passed(now) {
                        // Past its TTL alone, it would be merely stale in a queue that revalidates.
                        origin.end = life.expiry();
                    }
                    return Some(Saved {
                        ticket,
                        origin,
                        term,
                        value,
                    });
                }
            }
        })
    }

    /// Adds an item to a queue that has never been pushed to, in the order of [`saved`](Self::saved). It runs no
    /// listener. The queue's clock should not be before the time of the save.
    pub(crate) fn load(&mut self, saved: Saved<T>) -> Result<(), LoadError> {
        let Saved {
            ticket,
            origin,
            mut term,
            value,
        } = saved;
        if ticket.number >= Number::RESTORE_LIMIT
            || !(self.log).skip_to(ticket.number, self.expiries.claim().retired())
        {
            return Err(LoadError::Ticket);
        }
        let (expiries, now) = (&self.expiries, self.context().now());
        let prompt_copy = self.copy_for_prompts(&value);
        let soft = prompt_copy.is_some();
        if !soft && (Life { origin, term, soft }).standing(now) == Standing::Prompted {
            // With no `revalidate` there is no grace period, and the item's TTL is over.
            term.grace_ends = None;
        }
        let life = Life { origin, term, soft };
        let mut permit = expiries.empty_permit();
        if life.standing(now) == Standing::Expired {
            // It gives the permit back at once, so a queue that was full can always be restored.
            permit = expiries.overdraw(Amount::ONE_ENTRY);
        } else if (expiries.gather(&mut permit, Amount::ONE_ENTRY, None)).is_err() {
            let problem = "is less than the number of live items in the snapshot";
            return Err(LoadError::Config(ConfigError::new("max_len", problem)));
        }
        permit.keep();
        let (mut local, guard) = (expiries.claim(), reclaim::pin());
        let mut editor = Editor::new(self, &mut local, now, &guard);
        editor.append(Item::new(value, prompt_copy, ticket.issuer, life), &life);
        // No upkeep follows, so the notice of an item that has expired stays in the outbox.
        if let Some(item) = self.log.get(ticket.number, &guard) {
            editor.unexpired(&item);
        }
        // A write's budget grows with its slot's debt, so the first pushes would do more for a larger snapshot.
        local.write_off_debt();
        if soft {
            self.prompts.claim().write_off_debt();
        }
        Ok(())
    }
}

#[cfg(all(test, not(crossbeam_loom)))]
mod tests;
