//! What a store can ask of a limiter.

use std::borrow::Borrow;

use super::block::Calls;
use super::change::{Change, Miss, back_off};
use super::draft::Draft;
use super::judge::judge_new;
use super::limits::{Limit, Limits};
use super::state::{Editor, KeyState, Limiter, Terms};
use super::verdict::{Demand, Outcome, Purpose, Verdict};
use crate::base::time::Timestamp;
use crate::keyed::table::{Admission, Entry, EntryRef, is_hot};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, RoomSearch, Shareable};
use crate::per_cpu::pacer::TRIM_EVERY;
use crate::per_cpu::{Amount, SlotId};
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

/// A verdict and its time. With no destructor, unlike an [`Answer`], it can stay in registers.
type Judged = (Verdict, Timestamp);

impl<K: Shareable> Limiter<K> {
    #[inline]
    pub(crate) fn limits(&self) -> &Limits {
        &self.settings
    }

    /// Judges a demand and, if it is allowed and [is recorded](Demand::is_recorded), records it, in one
    /// atomic step.
    #[inline(always)]
    pub(crate) fn answer<Q>(&self, key: Key<'_, K, Q>, demand: Demand<'_>) -> Answer<K>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut receipt = None;
        let first = match self.limits().each() {
            // A waiter's key has a line, so it is never plain.
            only @ [_] if !matches!(demand.purpose, Purpose::Turn(_)) => {
                self.attempt(&key, Some(only), demand, &mut receipt)
            }
            _ => Err(Miss::NotPlain),
        };
        let (verdict, now) = match first {
            Ok(judged) => judged,
            Err(miss) => {
                // By value, so that the usual call need not keep its receipt in memory.
                let judged;
                (judged, receipt) = self.answer_in_full(key, demand, miss);
                judged
            }
        };
        Answer {
            verdict,
            now,
            receipt,
        }
    }

    /// Answers for any limits and any key, after an attempt that had this `miss`.
    #[inline(never)]
    fn answer_in_full<Q: Eq + ?Sized>(
        &self,
        mut key: Key<'_, K, Q>,
        demand: Demand<'_>,
        mut miss: Miss,
    ) -> (Judged, Option<Receipt<K>>)
    where
        K: Borrow<Q>,
    {
        let mut receipt = None;
        loop {
            if miss == Miss::Lost {
                back_off();
            } else if miss == Miss::Absent
                && let Some(judged) = self.answer_absent(&mut key, demand, &mut receipt)
            {
                return (judged, receipt);
            }
            match self.attempt(&key, None, demand, &mut receipt) {
                Ok(judged) => return (judged, receipt),
                Err(again) => miss = again,
            }
        }
    }

    /// One attempt, on a key that has a live entry.
    ///
    /// Given the limiter's `only` limit, it compiles with no loop, ledger or line, and gives up on a key
    /// that has more than a ring.
    #[inline(always)]
    fn attempt<Q>(
        &self,
        key: &Key<'_, K, Q>,
        only: Option<&[Limit]>,
        demand: Demand<'_>,
        receipt: &mut Option<Receipt<K>>,
    ) -> Result<Judged, Miss>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (hash, key) = (key.hash, key.get());
        let (guard, clock, mut reading) = (reclaim::pin(), &self.context().clock, Timestamp::MIN);
        let is_wanted = |entry: Ref<'_, Shared<Entry<K, Calls>>>| {
            // The entry and its block are on their way from memory meanwhile.
            entry.prefetch();
            reading = clock.now();
            entry.key.borrow() == key
        };
        let found = self.index.find(hash, &guard, is_wanted);
        let (entry, prefetch) = found.or(Err(Miss::Absent))?;
        let state = KeyState::load(EntryRef::new(entry, &guard)).ok_or(Miss::Absent)?;
        let terms = match only {
            Some(_) if !state.block.has_only_cells() => return Err(Miss::NotPlain),
            Some(limits) => Terms::plain(limits),
            None => state.terms(self.limits()),
        };
        // A reading from before the state was loaded will do, unless the key has changed since.
        let now = match reading >= state.as_of {
            true => clock.stamp(reading),
            false => self.read_again(state.entry, state.as_of)?,
        };
        let (verdict, heads) = state.judge(terms, &demand, now);
        if verdict.outcome != Outcome::Allowed || !demand.is_recorded() {
            let judged = state.is_current().then_some((verdict, now));
            return judged.ok_or(Miss::Lost);
        }
        let mut local = self.locals.claim();
        let call = verdict.charge(demand.cost, now);
        let reserved = Receipt::if_reserved(&demand, state.entry, state.removals(), local.id());
        let mut editor = Editor::new(self, &mut local, now, &guard);
        state.add(&mut editor, call, terms, heads)?;
        local.count_accepted(1);
        *receipt = reserved;
        if !is_hot(state.as_of, now) {
            prefetch.refresh(move || state.entry.next_prefetch());
        }
        // An append files no timer and leaves no garbage, so only one in a few does upkeep in a slot that is idle.
        let is_owed = state.ring.tail % TRIM_EVERY == 0 || !local.is_idle(reading);
        drop(guard);
        if is_owed {
            // Not `now`, which may be ahead of the time that other keys are judged at.
            self.locals.after_write(self, local, reading);
        }
        Ok((verdict, now))
    }

    /// The time for a call on a key that changed at `as_of`, after the call's first reading of the clock.
    ///
    /// It removes a key whose last change is a span or more ahead of the clock. Only a watermark leaves one so,
    /// when its first move is to a source far behind the first that it heard. The key's time would otherwise
    /// stand still until that source had caught up.
    #[cold]
    fn read_again(
        &self,
        entry: EntryRef<'_, K, Calls>,
        as_of: Timestamp,
    ) -> Result<Timestamp, Miss> {
        let now = self.context().clock.stamp_now();
        let mut spans = self.limits().each().iter().map(|it| it.lifetime.per);
        if spans.any(|per| per.after(now).has_passed(as_of)) {
            // It may have changed since `now` was read.
            let state = KeyState::load(entry).filter(|state| state.as_of == as_of);
            let state = state.ok_or(Miss::Lost)?;
            if state.line().is_none() {
                let local = &mut self.locals.claim();
                state.remove(&mut Editor::new(self, local, as_of, entry.guard));
                return Err(Miss::Absent);
            }
        }
        // Calls must stay in order even on a clock that is not monotonic.
        Ok(now.max(as_of))
    }

    /// Answers for a key that has no entry or a dormant one. `None` if it has got a live one meanwhile.
    fn answer_absent<Q>(
        &self,
        key: &mut Key<'_, K, Q>,
        demand: Demand<'_>,
        receipt: &mut Option<Receipt<K>>,
    ) -> Option<Judged>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut limits = self.limits().each().iter().enumerate();
        let adds_key = demand.is_recorded()
            && limits.all(|(index, limit)| demand.cost <= demand.quota(index, limit));
        Call::run(self, key.hash, |call, guard| {
            // The key has just been missed, so a full table makes room before it is looked up again.
            // A table with room gives no permit yet, since another call may have added the key.
            if adds_key && call.search == RoomSearch::Unneeded && self.locals.is_full() {
                call.search = RoomSearch::Wanted(Amount::ONE_ENTRY);
                return None;
            }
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
            let mut verdict = judge_new(self.limits(), &demand, now);
            if verdict.outcome == Outcome::Allowed && demand.is_recorded() {
                let charge = verdict.charge(demand.cost, now);
                match (call.admit(found.as_ref().err()), found) {
                    (Admission::Retry, _) => return None,
                    (Admission::Full, _) if demand.cost == 0 => {}
                    (Admission::Full, _) => verdict = verdict.refused_as_full(),
                    (Admission::Granted, Ok(dormant)) => {
                        let (removals, slot) = (dormant.removals(), call.local().id());
                        let reserved = Receipt::if_reserved(&demand, dormant.entry, removals, slot);
                        let mut editor = call.editor(guard);
                        (dormant.rebuild(&mut editor.at(now), Change::Add(charge))).then_some(())?;
                        *receipt = reserved;
                        call.keep_permit();
                        call.local().count_accepted(1);
                    }
                    (Admission::Granted, Err(vacancy)) => {
                        let (slot, local) = (call.local().id(), call.local());
                        let mut draft = Draft::new(local, now);
                        draft.calls.push(charge);
                        let (block, due) = draft.finish(self, local);
                        let reserve =
                            |new: EntryRef<'_, _, _>| Receipt::if_reserved(&demand, new, 0, slot);
                        *receipt = call.add(key, &vacancy, block, due, reserve).ok()?;
                        call.local().count_accepted(1);
                    }
                }
            }
            Some(Some((verdict, now)))
        })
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
            state.remove(editor).then_some(())?;
            let mut limits = self.limits().each().iter().enumerate();
            Some(limits.any(|limit| state.usage(state.ledgers(), limit, editor.now).cost() > 0))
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
