//! What a store can ask of a table of rollups.

use std::borrow::Borrow;

use super::contents::{Contents, Folded, SharedContents};
use super::departure::Rollups;
use super::fold::KeyState;
use crate::base::error::{Rejected, Rejection};
use crate::base::report::Cause;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::rollup::Entry;
use crate::engines::window_map::{Eviction, Stamps};
use crate::keyed::table::is_hot;
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, Shareable};
use crate::reclaim;

impl<K: Shareable, V: Shareable, S: Summary<V>> Rollups<K, V, S> {
    /// Adds a value to `key`. `decide` runs pinned, and is given the key and the time of each attempt. It returns a
    /// timestamp whose time slot is then live, or refuses.
    #[inline]
    pub(crate) fn insert<Q>(
        &self,
        key: &mut Key<'_, K, Q>,
        value: V,
        eviction: Eviction,
        mut decide: impl FnMut(Option<&KeyState<'_, K, V, S>>, Timestamp) -> Result<Stamps, Rejection>,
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
            let stamps = match decide(found.as_ref().ok().map(|it| &it.0), now) {
                Ok(stamps) => stamps,
                Err(reason) => return Some(Err(reason)),
            };
            let new = (stamps, unused.take().expect("a failure hands it back"));
            match found {
                Ok((state, prefetch)) => {
                    let (entry, last_write) = (state.entry, state.block.last_write());
                    unused = state.add(&mut call.editor(guard), new).err();
                    call.local().count_accepted(unused.is_none().into());
                    if unused.is_none() && !is_hot(last_write, now) {
                        prefetch.refresh(|| entry.next_prefetch());
                    }
                }
                Err(vacancy) => {
                    let (tiers, merged) = Default::default();
                    let first = Folded::new(&self.settings, tiers, merged, Some(stamps.timestamp));
                    let due = first.due;
                    unused = call
                        .start(key, &vacancy, eviction, new, (first, due), |_| ())
                        .err();
                    is_new_key = unused.is_none();
                }
            }
            unused.is_none().then_some(Ok(()))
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
