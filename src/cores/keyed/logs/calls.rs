//! What a store can ask of a table of logs.

use std::borrow::Borrow;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use crossbeam_epoch::Guard;

use super::block::{Block, NewBlock};
use super::state::{State, capacity_for};
use super::{Bounds, Log, Logs, Records, Run};
use crate::base::report::{Cause, Count};
use crate::base::sync::Ordering;
use crate::base::time::Timestamp;
use crate::cores::index::{KeyHash, Vacancy};
use crate::cores::keyed::call::{Admission, Call, Found};
use crate::cores::keyed::entry::Entry;
use crate::cores::keyed::{Key, Shareable, Table};

/// What a write decides, once it has seen the key's live values.
pub(crate) enum Decision<V, R> {
    /// Adds a value that is live at the time of the call.
    Add(Timestamp, V),
    /// Writes nothing.
    Decline(R),
}

impl<K: Shareable, V: Shareable + Clone> Table<Logs<K, V>> {
    pub(crate) fn bounds(&self) -> &Bounds {
        &self.kind.bounds
    }

    /// Adds a value to `key`, trims it and reads it, in one atomic step.
    ///
    /// `decide` gets the live values, the time of the call, and the value that it offered last time if
    /// that attempt failed. It runs pinned, and again until an attempt succeeds. `added` gets the live
    /// values as of the add, or `None` if the key is new and the table is full.
    #[inline]
    pub(crate) fn add<Q, R>(
        &self,
        mut key: Key<'_, K, Q>,
        mut decide: impl FnMut(&Records<'_, V>, Timestamp, Option<V>) -> Decision<V, R>,
        mut added: impl FnMut(Option<&Records<'_, V>>, Timestamp) -> R,
    ) -> R
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut unused = None;
        self.write(&mut key, |call, found, guard| {
            let state = match found {
                Found::Entry(entry) => match State::load(entry, self.bounds()) {
                    None => return call.step_over(entry),
                    Some(state) => Ok(state),
                },
                Found::Nothing(vacancy) => Err(vacancy),
            };
            let now = call.now();
            if let Ok(state) = &state
                && state.is_idle(now)
            {
                if state.end((self, call.lane()), Cause::Expired, now) {
                    self.close_early(call.lane(), state.entry);
                }
                return None;
            }
            let live = state
                .as_ref()
                .map_or(Records::NONE, |state| state.live(now));
            let (timestamp, value) = match decide(&live, now, unused.take()) {
                Decision::Add(timestamp, value) => (timestamp, value),
                Decision::Decline(result) => return Some(result),
            };
            let outcome = match state {
                Ok(state) => state
                    .add((self, call.lane()), &live, (timestamp, value), now)
                    .map(|live| added(Some(&live), now)),
                Err(vacancy) => match call.admit(&vacancy) {
                    Admission::Retry => Err(value),
                    Admission::Full => return Some(added(None, now)),
                    Admission::Granted => self
                        .start(call, &vacancy, (timestamp, value), now, guard)
                        .map(|live| added(Some(&live), now)),
                },
            };
            outcome
                .map_err(|value| unused = Some(value))
                .ok()
                .inspect(|_| self.context().count(Count::Accepted, 1))
        })
    }

    /// Adds the key that `call` has admitted, with its first value, or hands that back.
    fn start<'g, Q: ?Sized>(
        &self,
        call: &mut Call<'_, '_, '_, Logs<K, V>, Q>,
        vacancy: &Vacancy<'_, Entry<Logs<K, V>>>,
        (timestamp, value): (Timestamp, V),
        now: Timestamp,
        guard: &'g Guard,
    ) -> Result<Records<'g, V>, V>
    where
        K: Borrow<Q>,
    {
        let (lane, due) = (call.lane().id(), self.bounds().deadline(timestamp, now));
        let mut new = NewBlock::new(capacity_for(1), now);
        new.push((timestamp, value));
        // The log owns the reference from here, unless it comes back.
        let mut new = ManuallyDrop::new(new);
        let header = new.finish(0);
        let (log, filing) = Log::new(header, lane, due);
        if let Err(log) = call.add(vacancy, (0, log), filing, guard) {
            log.block.store(ptr::null_mut(), Ordering::Relaxed);
            return Err(ManuallyDrop::into_inner(new).into_value(0));
        }
        // SAFETY: the entry's reference is dropped through a bin, after the guard.
        let block = NonNull::new(header).map(|header| unsafe { Block::from_raw(header) });
        Ok(Records {
            block,
            positions: 0..1,
        })
    }

    /// Shows `read` the live values of `key` and the time of the call, while pinned.
    #[inline]
    pub(crate) fn read<Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        mut read: impl FnMut(&Records<'_, V>, Timestamp) -> R,
    ) -> R
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.write(&mut Key::existing(hash, key), |call, found, _| {
            let state = found
                .entry()
                .and_then(|entry| State::load(entry, self.bounds()));
            let now = call.now();
            let Some(state) = state else {
                return Some(read(&Records::NONE, now));
            };
            if !state.is_idle(now) {
                return Some(read(&state.live(now), now));
            }
            if state.end((self, call.lane()), Cause::Expired, now) {
                self.close_early(call.lane(), state.entry);
            }
            None
        })
    }

    /// Removes as many of the oldest live values of `key` as `count` says, and returns that number.
    pub(crate) fn remove_oldest<Q>(
        &self,
        hash: KeyHash,
        key: &Q,
        count: impl Fn(&Records<'_, V>) -> usize,
    ) -> usize
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.write(&mut Key::existing(hash, key), |call, found, _| {
            let Some(state) = found
                .entry()
                .and_then(|entry| State::load(entry, self.bounds()))
            else {
                return Some(0);
            };
            let now = call.now();
            let live = if state.is_idle(now) {
                Records::NONE
            } else {
                state.live(now)
            };
            let removed = count(&live);
            if removed == live.len() {
                let ended = state.end((self, call.lane()), Cause::Removed, now);
                ended.then(|| self.close_early(call.lane(), state.entry))?;
            } else if removed > 0 {
                state
                    .rebuild(
                        (self, call.lane()),
                        live.positions.start + removed,
                        None,
                        now,
                    )
                    .ok()?;
            }
            Some(removed)
        })
    }

    /// Drops a run in such a way that the next sweep runs any destructors.
    pub(crate) fn give_back(&self, run: Run<V>) {
        run.release(self.lanes.claim().bin());
    }
}
