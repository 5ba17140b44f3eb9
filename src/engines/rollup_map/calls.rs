//! What a store can ask of a table of rollups.

use std::borrow::Borrow;
use std::ptr;

use super::contents::{Contents, SharedContents};
use super::departure::Rollups;
use super::fold::{KeyState, Successor};
use crate::base::error::{Rejected, Rejection};
use crate::base::report::Cause;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::rollup::Entry;
use crate::engines::window_map::Eviction;
use crate::engines::window_map::block::into_value;
use crate::keyed::loan::Loan;
use crate::keyed::table::{Admission, is_hot};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, Shareable};
use crate::per_cpu::Amount;
use crate::reclaim;

impl<K: Shareable, V: Shareable, S: Summary<V>> Rollups<K, V, S> {
    /// Adds a value to `key`. `stamp` is given the time of each attempt, and returns a timestamp whose time slot is
    /// then live, or refuses.
    #[inline]
    pub(crate) fn insert<Q>(
        &self,
        key: &mut Key<'_, K, Q>,
        value: V,
        stamp: impl Fn(Timestamp) -> Result<Timestamp, Rejection>,
    ) -> Result<(), Rejected<V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.write(key, value, Eviction::Beforehand, |_, now| stamp(now))
    }

    /// Like [`insert`](Self::insert), if `condition` holds for the key's contents at some time, and the key has not
    /// changed since. `condition` runs unpinned.
    pub(crate) fn insert_if<Q>(
        &self,
        key: &mut Key<'_, K, Q>,
        mut value: V,
        stamp: impl Fn(Timestamp) -> Result<Timestamp, Rejection>,
        mut condition: impl FnMut(Option<SharedContents<V, S>>, Timestamp) -> bool,
    ) -> Result<(), Rejected<V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        // Once `condition` has held: the entry and the version that it saw, or `None` if the key was empty. The
        // entry is held, so that no later one for the key can have its address.
        let mut approved: Option<Option<(Loan<'_, _, Self>, u64)>> = None;
        loop {
            let mut changed = None;
            let outcome = self.write(key, value, Eviction::Afterwards, |state, now| {
                let timestamp = stamp(now)?;
                let live =
                    state.filter(|state| state.contents().if_live(&self.settings, now).is_some());
                let seen = live.map(|state| (ptr::from_ref(state.entry.get()), state.version()));
                let is_same = |approved: &Option<(Loan<'_, _, Self>, u64)>| {
                    approved.as_ref().map(|it| (ptr::from_ref(&*it.0), it.1)) == seen
                };
                if approved.as_ref().is_some_and(is_same) {
                    return Ok(timestamp);
                }
                let loan = |state: &KeyState<'_, K, V, S>| {
                    let entry = Loan::new(state.entry.counted(), &self.locals);
                    (entry, state.version())
                };
                let contents = live.map(|state| state.contents().share());
                changed = Some((contents, now, live.map(loan)));
                Err(Rejection::Declined)
            });
            approved =
                changed.and_then(|(contents, now, seen)| condition(contents, now).then_some(seen));
            match outcome {
                Err(declined) if approved.is_some() => value = declined.into_inner(),
                outcome => return outcome,
            }
        }
    }

    /// `decide` runs pinned, in each attempt.
    #[inline]
    fn write<Q>(
        &self,
        key: &mut Key<'_, K, Q>,
        value: V,
        eviction: Eviction,
        mut decide: impl FnMut(
            Option<&KeyState<'_, K, V, S>>,
            Timestamp,
        ) -> Result<Timestamp, Rejection>,
    ) -> Result<(), Rejected<V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut unused = Some(Entry::new(value));
        let (mut call, mut is_new_key) = (Call::new(self, self.when_full), false);
        let outcome = call.retry(key.hash, |call, guard| {
            let found = match self.look_up(key.hash, key.get(), guard) {
                Ok((entry, prefetch)) => match KeyState::load(entry) {
                    None => return call.unlink_and_retry(entry),
                    Some(state) => Ok((state, prefetch)),
                },
                Err(vacancy) => Err(vacancy),
            };
            let now = call.read_clock();
            let timestamp = match decide(found.as_ref().ok().map(|it| &it.0), now) {
                Ok(timestamp) => timestamp,
                Err(reason) => return Some(Err(reason)),
            };
            let mut added = || (timestamp, unused.take().expect("a failure hands it back"));
            match found {
                Ok((state, prefetch)) => {
                    let (entry, last_write) = (state.entry, state.block.last_write());
                    unused = state.add(&mut call.editor(guard), added()).err();
                    if unused.is_none() && !is_hot(last_write, now) {
                        prefetch.refresh(|| entry.next_prefetch());
                    }
                }
                Err(vacancy) => {
                    if eviction == Eviction::Afterwards && !call.permit.covers(Amount::ONE_ENTRY) {
                        call.permit = self.locals.overdraw(Amount::ONE_ENTRY);
                    }
                    matches!(call.admit(Some(&vacancy)), Admission::Granted).then_some(())?;
                    let first = Successor::first(self.context().clock.stamp(now));
                    let spares = &mut call.local().retired().spares;
                    let block = first.into_block(Some(added()), &self.settings, spares);
                    let due = block.extra.due;
                    let lost = call.add(key, &vacancy, block, due, |_| ()).err();
                    unused = lost.map(|block| into_value(block, 0));
                    is_new_key = unused.is_none();
                }
            }
            unused.is_none().then(|| call.local().count_accepted(1))?;
            Some(Ok(()))
        });
        if eviction == Eviction::Afterwards && is_new_key && self.locals.is_overdrawn() {
            call.repay(key.hash);
        }
        call.finish(1);
        outcome.map_err(|reason| Rejected::new(reason, unused.expect("it was refused").value))
    }

    /// The key's contents if any of them is live, and the time of the call.
    pub(crate) fn contents<Q>(
        &self,
        hash: KeyHash,
        key: &Q,
    ) -> (Option<SharedContents<V, S>>, Timestamp)
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let guard = reclaim::pin();
        let found = self.look_up(hash, key, &guard).ok();
        let state = found.and_then(|(entry, _)| KeyState::load(entry));
        // Read afterwards, so that nothing that has been trimmed is live at this time.
        let now = self.context().now();
        let live = state.and_then(|state| state.contents().if_live(&self.settings, now));
        (live.map(Contents::share), now)
    }

    /// Shows `visit` each key of one leaf with its contents, live or not, while pinned. Returns where the next leaf
    /// starts.
    pub(crate) fn visit_contents(
        &self,
        from: KeyHash,
        mut visit: impl FnMut(&K, Contents<'_, V, S>),
    ) -> Option<KeyHash> {
        let guard = reclaim::pin();
        let (entries, next) = self.scan(from, &guard);
        for state in entries.filter_map(KeyState::load) {
            visit(&state.entry.key, state.contents());
        }
        next
    }

    /// Removes the key, and says whether it had a live time slot.
    pub(crate) fn end_key<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        Call::run(self, hash, |call, guard| {
            let found = self.look_up(hash, key, guard).ok();
            let Some(state) = found.and_then(|(entry, _)| KeyState::load(entry)) else {
                return Some(false);
            };
            let live = state.contents().if_live(&self.settings, call.read_clock());
            let mut editor = call.editor(guard);
            state.end(&mut editor, Cause::Removed).then_some(())?;
            editor.close(state.entry);
            Some(live.is_some())
        })
    }
}
