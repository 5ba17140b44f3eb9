//! What a store can ask of a limiter.

use std::borrow::Borrow;

use super::block::{Calls, Trailer};
use super::change::Change;
use super::draft::{Draft, Reason, Recipe};
use super::judge::judge_new;
use super::limits::Limits;
use super::ring::Charge;
use super::state::{Editor, KeyState, Limiter, Terms};
use super::verdict::{Demand, Outcome, Purpose, Verdict};
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::table::{Admission, Entry, EntryRef, SharedBlock, is_hot};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, Shareable};
use crate::per_cpu::pacer::TRIM_EVERY;
use crate::per_cpu::{Local, SlotId};
use crate::reclaim::{self, Ref, Shared};

/// Where a reserved call is recorded.
pub(crate) struct Receipt<K: Shareable> {
    pub(super) entry: Shared<Entry<K, Calls>>,
    /// The slot that the call held, which picks its lease.
    pub(super) slot: SlotId,
    /// How often the key had been removed when the call was recorded. A later removal ends the reservation.
    pub(super) removals: u32,
}

impl<K: Shareable> Receipt<K> {
    #[inline]
    fn if_reserved(
        demand: &Demand<'_>,
        entry: EntryRef<'_, K, Calls>,
        removals: u32,
        slot: SlotId,
    ) -> Option<Self> {
        matches!(demand.purpose, Purpose::Reserve(_) | Purpose::Turn(_)).then(|| Self {
            entry: entry.counted().share(),
            slot,
            removals,
        })
    }
}

/// What came of a demand.
pub(crate) struct Answer<K: Shareable> {
    pub(crate) verdict: Verdict,
    /// When the demand was judged.
    pub(crate) now: Timestamp,
    pub(super) receipt: Option<Receipt<K>>,
}

impl<K: Shareable> Limiter<K> {
    #[inline]
    pub(crate) fn limits(&self) -> &Limits {
        &self.settings
    }

    /// Judges a demand and, if it is allowed and [is recorded](Demand::is_recorded), records it, in one
    /// atomic step.
    #[inline(always)]
    pub(crate) fn answer<Q>(&self, mut key: Key<'_, K, Q>, demand: Demand<'_>) -> Answer<K>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        loop {
            let guard = reclaim::pin();
            let mut early = None;
            let is_wanted = |entry: Ref<'_, Shared<Entry<K, Calls>>>| {
                // The entry and its block are on their way from memory meanwhile.
                entry.prefetch();
                early.get_or_insert_with(|| self.context().now());
                entry.key.borrow() == key.get()
            };
            let found = self.index.find(key.hash, &guard, is_wanted).ok();
            let found = found
                .and_then(|(it, cell)| Some((KeyState::load(EntryRef::new(it, &guard))?, cell)));
            let Some((state, prefetch)) = found else {
                drop(guard);
                match self.answer_absent(&mut key, demand) {
                    Some(answer) => return answer,
                    None => continue,
                }
            };
            // A reading from before the state was loaded will do, unless the key has changed since. Calls
            // must stay in order even on a clock that is not monotonic.
            let (reading, now) = match early.filter(|&early| early >= state.as_of) {
                Some(early) => (early, self.context().clock.stamp(early)),
                None => {
                    let reading = self.context().now();
                    let now = self.context().clock.stamp(reading);
                    if now < state.as_of && self.forget_if_far_ahead(state.entry, now) {
                        continue;
                    }
                    (reading, now.max(state.as_of))
                }
            };
            let mut receipt = None;
            // The first arm has the terms as constants, so that it compiles with no loop, ledger or line.
            let step = match self.limits().each() {
                limits @ [_] if state.block.is_only_a_ring() => {
                    self.attempt(state, Terms::plain(limits), demand, now, &mut receipt)
                }
                _ => self.attempt(state, state.terms(self.limits()), demand, now, &mut receipt),
            };
            let Some((verdict, local)) = step else {
                if state.is_dormant() {
                    drop(guard);
                    if let Some(answer) = self.answer_absent(&mut key, demand) {
                        return answer;
                    }
                }
                continue;
            };
            if let Some(local) = local {
                if !is_hot(state.as_of, now) {
                    prefetch.refresh(|| state.entry.next_prefetch());
                }
                // An append files no timer and leaves no garbage, so only one in a few does any upkeep, unless its
                // slot has something to report or free. Upkeep is about a seventh of an allowed call's instructions.
                let is_quiet = state.ring.index(0) % TRIM_EVERY != 0 && local.is_idle();
                drop(guard);
                if !is_quiet {
                    // Not `now`, which may be ahead of the time that other keys are judged at.
                    self.locals.after_write(self, local, reading);
                }
            }
            return Answer {
                verdict,
                now,
                receipt,
            };
        }
    }

    /// Removes a key whose last change is a span or more after `now`, and says whether to look again.
    ///
    /// Only a watermark leaves one so, when its first move is to a source far behind the first that it
    /// heard. The key's time would otherwise stand still until that source had caught up.
    #[cold]
    fn forget_if_far_ahead(&self, entry: EntryRef<'_, K, Calls>, now: Timestamp) -> bool {
        let Some(state) = KeyState::load(entry) else {
            return true;
        };
        // It may have changed since `now` was read.
        let now = now.max(self.context().clock.stamp_now());
        let mut spans = self.limits().each().iter().map(|it| it.lifetime.per);
        let is_far = spans.any(|per| per.after(now).has_passed(state.as_of));
        let forgets = is_far && state.block.line().is_none();
        if forgets {
            let local = &mut self.locals.claim();
            state.remove(&mut Editor::new(self, local, state.as_of, entry.guard));
        }
        forgets
    }

    /// One attempt on a key that has an entry. Returns the verdict and, if the call was recorded, the
    /// slot that it claimed. `None` if another change came first, or the entry is dormant.
    #[inline(always)]
    fn attempt<'g>(
        &self,
        state: KeyState<'g, K>,
        terms: Terms<'g>,
        demand: Demand<'_>,
        now: Timestamp,
        receipt: &mut Option<Receipt<K>>,
    ) -> Option<(Verdict, Option<Local<'_, Self>>)> {
        let (verdict, heads) = state.judge(terms, &demand, now);
        if verdict.outcome != Outcome::Allowed || !demand.is_recorded() {
            return state.is_current().then_some((verdict, None));
        }
        let mut local = self.locals.claim();
        let call = verdict.charge(demand.cost, now);
        let reserved =
            Receipt::if_reserved(&demand, state.entry, state.block.removals(), local.id());
        let mut editor = Editor::new(self, &mut local, now, state.entry.guard);
        state.add(&mut editor, call, terms, heads).then_some(())?;
        local.count_accepted(1);
        if reserved.is_some() {
            *receipt = reserved;
        }
        Some((verdict, Some(local)))
    }

    /// Answers for a key that has no entry or a dormant one. `None` if it has got a live one meanwhile.
    #[inline(never)]
    fn answer_absent<Q>(&self, key: &mut Key<'_, K, Q>, demand: Demand<'_>) -> Option<Answer<K>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        Call::run(self, key.hash, |call, guard| {
            let found = match self.look_up(key.hash, key.get(), guard) {
                Ok((entry, _)) => match KeyState::load(entry) {
                    None => return call.unlink_and_retry(entry),
                    Some(state) if !state.is_dormant() => return Some(None),
                    Some(dormant) => Ok(dormant),
                },
                Err(vacancy) => Err(vacancy),
            };
            let as_of = found.as_ref().map_or(Timestamp::MIN, |it| it.as_of);
            let now = self.context().clock.stamp(call.read_clock()).max(as_of);
            let (mut verdict, mut receipt) = (judge_new(self.limits(), &demand, now), None);
            if verdict.outcome == Outcome::Allowed && demand.is_recorded() {
                let charge = verdict.charge(demand.cost, now);
                match (call.admit(found.as_ref().err()), found) {
                    (Admission::Retry, _) => return None,
                    (Admission::Full, _) if demand.cost == 0 => {}
                    (Admission::Full, _) => verdict = verdict.refused_as_full(),
                    (Admission::Granted, Ok(dormant)) => {
                        let (removals, slot) = (dormant.block.removals(), call.local().id());
                        receipt = Receipt::if_reserved(&demand, dormant.entry, removals, slot);
                        let mut editor = call.editor(guard);
                        (dormant.rebuild(&mut editor.at(now), Change::Add(charge))).then_some(())?;
                        call.keep_permit();
                        call.local().count_accepted(1);
                    }
                    (Admission::Granted, Err(vacancy)) => {
                        let (slot, local) = (call.local().id(), call.local());
                        let (block, due) = self.first_block(local, [charge], Reason::Growth, now);
                        let reserve =
                            |new: EntryRef<'_, _, _>| Receipt::if_reserved(&demand, new, 0, slot);
                        receipt = call.add(key, &vacancy, block, due, reserve).ok()?;
                        call.local().count_accepted(1);
                    }
                }
            }
            Some(Some(Answer {
                verdict,
                now,
                receipt,
            }))
        })
    }

    /// The block of a new entry, and its deadline.
    pub(super) fn first_block(
        &self,
        local: &mut Local<'_, Self>,
        calls: impl IntoIterator<Item = Charge>,
        reason: Reason,
        as_of: Timestamp,
    ) -> (SharedBlock<Calls>, Deadline) {
        let mut draft = Draft::start(local);
        draft.calls.extend(calls);
        let recipe = Recipe {
            limits: self.limits(),
            queue: &self.drop_queue,
            ledgers: &[],
            trailer: Trailer::default(),
            correction: None,
            reason,
            as_of,
        };
        draft.finish(&recipe, local)
    }

    /// Runs `attempt` on the key's entry until it gives a result, or returns `None` if there is no entry.
    pub(super) fn edit<Q: Eq + ?Sized, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        mut attempt: impl FnMut(KeyState<'_, K>, &mut Editor<'_, '_, K>) -> Option<R>,
    ) -> Option<R>
    where
        K: Borrow<Q>,
    {
        Call::run(self, hash, |call, guard| {
            let found = self.look_up(hash, key, guard).ok();
            let Some(state) = found.and_then(|(entry, _)| KeyState::load(entry)) else {
                return Some(None);
            };
            let now = call.read_clock().max(state.as_of);
            attempt(state, &mut call.editor(guard).at(now)).map(Some)
        })
    }

    /// Forgets the key's calls, and says whether any cost still counted.
    pub(crate) fn remove<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let had_cost = self.edit(hash, key, |state, editor| {
            (state.remove(editor)).then(|| state.has_cost(self.limits(), editor.now))
        });
        had_cost.unwrap_or(false)
    }

    /// Shows `visit` each key of one leaf that has live calls, with the verdict on `demand`, while pinned.
    /// Returns where the next leaf starts.
    pub(crate) fn visit(
        &self,
        from: KeyHash,
        demand: Demand<'_>,
        mut visit: impl FnMut(&K, Verdict),
    ) -> Option<KeyHash> {
        let (limits, guard) = (self.limits(), reclaim::pin());
        let (entries, next) = self.scan(from, &guard);
        for entry in entries {
            while let Some(state) = KeyState::load(entry) {
                let now = self.context().clock.stamp_now().max(state.as_of);
                let (verdict, _) = state.judge(state.terms(limits), &demand, now);
                if state.is_current() {
                    if !state.deadline(limits).has_passed(now) {
                        visit(&entry.key, verdict);
                    }
                    break;
                }
            }
        }
        next
    }
}
