//! Giving a key a [`Line`] when a task has to wait, and taking it away after the last.

use std::borrow::Borrow;
use std::sync::Arc;

use super::change::Change;
use super::line::{Line, Place};
use super::state::Limiter;
use super::verdict::{Demand, Purpose};
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::trie::KeyHash;

/// A task in its key's line. Dropping it leaves the line.
pub(crate) struct Waiting<'a, K: Shareable + Borrow<Q>, Q: Eq + ?Sized> {
    table: &'a Limiter<K>,
    hash: KeyHash,
    key: &'a Q,
    pub(crate) place: Place,
    /// What it asks the log for once it is first.
    pub(crate) turn: Purpose,
}

impl<K: Shareable> Limiter<K> {
    /// Puts a task at the end of the key's line. `None` if what refused it has gone, and it must ask again.
    pub(crate) fn join<'a, Q: Eq + ?Sized>(
        &'a self,
        hash: KeyHash,
        key: &'a Q,
        demand: Demand<'_>,
        deadline: Deadline,
    ) -> Option<Waiting<'a, K, Q>>
    where
        K: Borrow<Q>,
    {
        let (line, after) = self.edit(hash, key, |state, editor| {
            if state.is_dormant() {
                return Some(None);
            }
            let now = editor.now;
            let after = state.terms(self.limits()).booked_until(now);
            if let Some(line) = state.open_line(now) {
                return Some(Some((Arc::clone(line), after)));
            }
            let line = Arc::new(Line::new(self.limits(), deadline));
            let is_attached = state.rebuild(editor, Change::Attach(&line));
            is_attached.then_some(Some((line, after)))
        })??;
        Some(Waiting {
            table: self,
            hash,
            key,
            place: line.join(self.limits(), &demand, deadline)?,
            turn: Purpose::Turn(after.unwrap_or(Timestamp::MIN)),
        })
    }
}

impl<K: Shareable + Borrow<Q>, Q: Eq + ?Sized> Drop for Waiting<'_, K, Q> {
    fn drop(&mut self) {
        // The clock may be what panicked. A closed line holds no call up, and goes with its block.
        if !self.place.leave() || std::thread::panicking() {
            return;
        }
        self.table.edit(self.hash, self.key, |state, editor| {
            let is_stale = state.line().is_some() && state.open_line(editor.now).is_none();
            (!is_stale || state.rebuild(editor, Change::Nothing)).then_some(())
        });
    }
}
