//! What a store can ask of a table of logs.

use std::borrow::Borrow;
use std::mem;

use super::block::{Attempt, Log, LogBlock, NewBlock, into_value};
use super::bounds::{Bounds, Trim};
use super::departure::Logs;
use super::state::LogState;
use super::unsorted::Unsorted;
use super::values::Values;
use crate::base::report::Cause;
use crate::base::time::{Span, Timestamp};
use crate::keyed::index::Vacancy;
use crate::keyed::table::{self, Admission, Entry, is_hot};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, Shareable};
use crate::per_cpu::Amount;
use crate::reclaim;

/// When a new key makes room for itself in a full table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eviction {
    Beforehand,
    /// The table is over its limit meanwhile.
    Afterwards,
}

/// A key with live values, as one attempt to add to it found it. Its inserts and trims count as writes.
pub(crate) type Seen<'g, K, V> = table::Seen<'g, K, Log<V>>;

impl<K: Shareable, V: Shareable + Clone> Logs<K, V> {
    pub(crate) fn bounds(&self) -> &Bounds {
        &self.settings
    }

    /// Adds a value to `key`, trims it and reads it, in one atomic step.
    ///
    /// `decide` gets the live values and, if there are any, the key. It also gets the time of the call, and
    /// the value that it offered last time if that attempt failed. It returns a value that is live at that
    /// time, or `None` to decline, which is then the result. It runs pinned, and again until an attempt
    /// succeeds, so it calls no closure of the user's.
    ///
    /// `added` gets the live values as of the add. For a new key it too may run again. With
    /// `Eviction::Afterwards`, a write that ends by declining has evicted nothing.
    #[inline]
    pub(crate) fn add<Q, R>(
        &self,
        key: &mut Key<'_, K, Q>,
        eviction: Eviction,
        mut decide: impl FnMut(
            &Values<'_, V>,
            Option<Seen<'_, K, V>>,
            Timestamp,
            Option<V>,
        ) -> Option<(Timestamp, V)>,
        mut added: impl FnMut(&Values<'_, V>, Timestamp) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (mut unused, mut attempt) = (None, Attempt::First);
        let (mut call, mut is_new_key) = (Call::new(self, self.when_full), false);
        let result = call.retry(key.hash, |call, guard| {
            let found = match self.look_up(key.hash, key.get(), guard) {
                Ok((entry, prefetch)) => match LogState::load(entry, self.bounds()) {
                    None => return call.unlink_and_retry(entry),
                    Some(state) => Ok((state, prefetch)),
                },
                Err(vacancy) => Err(vacancy),
            };
            let (now, state) = (call.read_clock(), found.as_ref().ok().map(|it| &it.0));
            if let Some(idle) = state.filter(|state| state.is_idle(now)) {
                idle.clone().close(&mut call.editor(guard), Cause::Expired);
                return None;
            }
            let live = state.map_or(Values::NONE, |state| state.live(now));
            let seen = state.filter(|_| live.len() > 0);
            let seen = seen.map(|state| (state.entry, state.block.version(&state.found)));
            let Some(new) = decide(&live, seen, now, unused.take()) else {
                return Some(None);
            };
            let outcome = match found {
                Ok((state, prefetch)) => {
                    let mut editor = call.editor(guard);
                    let outcome = state.add(&mut editor, &live, new, &mut attempt);
                    editor.local.count_accepted(outcome.is_ok().into());
                    if outcome.is_ok() && !is_hot(state.last_write, now) {
                        prefetch.refresh(|| state.entry.next_prefetch());
                    }
                    outcome.map(|live| added(&live, now))
                }
                Err(vacancy) => {
                    if eviction == Eviction::Afterwards && !call.permit.covers(Amount::ONE_ENTRY) {
                        call.permit = self.locals.overdraw(Amount::ONE_ENTRY);
                    }
                    let outcome = Self::start(call, key, &vacancy, new, |live| added(live, now));
                    is_new_key = outcome.is_ok();
                    outcome
                }
            };
            outcome.map_err(|value| unused = Some(value)).ok().map(Some)
        });
        if eviction == Eviction::Afterwards && is_new_key && self.locals.is_overdrawn() {
            call.repay(key.hash);
        }
        if let Some(local) = &mut call.local {
            local.delay_timers(
                match is_new_key || self.reporter.is_watched(Cause::Expired) {
                    true => Span::ZERO,
                    false => self.bounds().timer_delay(),
                },
            );
        }
        call.finish(1);
        result
    }

    /// Adds a key with its first value, or hands that back.
    fn start<Q: ?Sized, R>(
        call: &mut Call<'_, Self>,
        key: &mut Key<'_, K, Q>,
        vacancy: &Vacancy<'_, Entry<K, Log<V>>>,
        (timestamp, value): (Timestamp, V),
        added: impl FnOnce(&Values<'_, V>) -> R,
    ) -> Result<R, V>
    where
        K: Borrow<Q>,
    {
        match call.admit(Some(vacancy)) {
            Admission::Retry => return Err(value),
            Admission::Full => unreachable!("a table of logs evicts when it is full"),
            Admission::Granted => {}
        }
        let written = call.table.context().clock.stamp(call.now);
        let due = call.table.bounds().deadline(timestamp, written);
        let mut new = NewBlock::small(1, written, &mut call.local().retired().spares);
        new.push((timestamp, value));
        let block = new.finish(0);
        let result = added(&Values::new(LogBlock(block.get()), 0..1, Unsorted::NONE));
        let Err(block) = call.add(key, vacancy, block, due, |_| ()) else {
            call.local().count_accepted(1);
            return Ok(result);
        };
        // It may hold the block.
        drop(result);
        Err(into_value(block, 0))
    }

    /// Shows `read` the live values of `key` and the time of the call, while pinned.
    #[inline]
    pub(crate) fn read<Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        mut read: impl FnMut(&Values<'_, V>, Timestamp) -> R,
    ) -> R
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        Call::run(self, hash, |call, guard| {
            let found = self.look_up(hash, key, guard).ok();
            let state = found.and_then(|(entry, _)| LogState::load(entry, self.bounds()));
            let now = call.read_clock();
            let Some(state) = state else {
                return Some(read(&Values::NONE, now));
            };
            if !state.is_idle(now) {
                return Some(read(&state.live(now), now));
            }
            state.close(&mut call.editor(guard), Cause::Expired);
            None
        })
    }

    /// Shows `visit` each key of one leaf that has live values, with those and their time, while pinned.
    /// Returns where the next leaf starts.
    pub(crate) fn visit(
        &self,
        from: KeyHash,
        mut visit: impl FnMut(&K, &Values<'_, V>, Timestamp),
    ) -> Option<KeyHash> {
        let guard = reclaim::pin();
        let (entries, next) = self.scan(from, &guard);
        for entry in entries {
            // An idle key is left to be ended. A write that is under way could still refresh it, so
            // leaving it out is not an answer about it.
            if let Some(state) = LogState::load(entry, self.bounds()) {
                let now = self.context().now();
                let live = state.live_unless_idle(now);
                if live.len() > 0 {
                    visit(&entry.key, &live, now);
                }
            }
        }
        next
    }

    /// Removes the oldest live values of `key`, and says whether it had any to remove.
    pub(crate) fn trim<Q>(&self, hash: KeyHash, key: &Q, trim: Trim) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut has_lost = false;
        Call::run(self, hash, |call, guard| {
            let Ok((entry, prefetch)) = self.look_up(hash, key, guard) else {
                return Some(false);
            };
            let Some(state) = LogState::load(entry, self.bounds()) else {
                return Some(false);
            };
            let now = call.read_clock();
            let live = state.live_unless_idle(now);
            let keep = live.after(trim);
            let removed = live.len() - keep.len();
            if removed == 0 && keep.len() > 0 {
                return Some(false);
            }
            let mut editor = call.editor(guard);
            let is_done = match mem::replace(&mut has_lost, true) && keep.len() > 0 {
                true if state.trim_with_help(&mut editor, trim) => true,
                true if state.hold_off_appends() => false,
                _ => state.retain(&mut editor, &keep),
            };
            is_done.then_some(())?;
            prefetch.refresh(|| entry.next_prefetch());
            Some(removed > 0)
        })
    }
}
