//! What a store can ask of a table of logs.

use std::borrow::Borrow;
use std::mem;

use super::block::{Attempt, Log};
use super::bounds::{Bounds, Trim};
use super::departure::Logs;
use super::stamps::Stamps;
use super::start::Eviction;
use super::state::LogState;
use super::unsorted::Unsorted;
use super::values::Values;
use crate::base::error::{Rejected, Rejection};
use crate::base::report::Cause;
use crate::base::time::{Span, Timestamp};
use crate::keyed::table::{Seen, is_hot};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, Shareable};
use crate::reclaim;

impl<K: Shareable, V: Shareable + Clone> Logs<K, V> {
    pub(crate) fn bounds(&self) -> &Bounds {
        &self.settings
    }

    /// Adds a value to `key`, trims it and reads it, in one atomic step.
    ///
    /// `decide` gets the live values, the key if there are any, and the time of the call. It stamps the value,
    /// or refuses. It runs pinned, and again until an attempt succeeds, so it calls no closure of the user's.
    ///
    /// `added` gets the live values as of the add. For a new key it too may run again. With
    /// `Eviction::Afterwards`, a write that ends in a refusal has evicted nothing.
    #[inline]
    pub(crate) fn add<Q, R>(
        &self,
        key: &mut Key<'_, K, Q>,
        value: V,
        eviction: Eviction,
        mut decide: impl FnMut(
            &Values<'_, V>,
            Option<Seen<'_, K, Log<V>>>,
            Timestamp,
        ) -> Result<Stamps, Rejection>,
        added: impl Fn(&Values<'_, V>, Timestamp) -> R,
    ) -> Result<R, Rejected<V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (mut unused, mut attempt) = (Some(value), Attempt::First);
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
            let stamps = match decide(&live, seen, now) {
                Ok(stamps) => stamps,
                Err(reason) => return Some(Err(reason)),
            };
            let new = (stamps, unused.take().expect("a failure hands it back"));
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
                    let due = self.bounds().deadline(stamps.timestamp, stamps.written);
                    let outcome = call.start(key, &vacancy, eviction, new, ((), due), |block| {
                        added(&Values::new(block, 0..1, Unsorted::NONE), now)
                    });
                    is_new_key = outcome.is_ok();
                    outcome
                }
            };
            outcome.map_err(|value| unused = Some(value)).ok().map(Ok)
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
        result.map_err(|reason| Rejected::new(reason, unused.expect("it was refused")))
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
