//! What a store can ask of a limiter.

use std::borrow::Borrow;

use super::draft::{Draft, Reason, Recipe};
use super::judge::{Demand, Outcome, Purpose, Verdict, judge_new};
use super::limits::Limits;
use super::ring::Charge;
use super::state::{State, Terms};
use super::{Calls, Limiter};
use crate::base::prefetch::prefetch;
use crate::base::report::Cause;
use crate::base::sync::sized;
use crate::base::time::{Deadline, Timestamp};
use crate::cores::index::{Item, Lookup, Vacancy};
use crate::cores::keyed::{Key, Shareable};
use crate::cores::table::Body;
use crate::cores::table::call::{Admission, Call, Found, is_hot};
use crate::cores::table::entry::{Entry, EntryRef};
use crate::cores::trie::KeyHash;
use crate::local::{Local, SlotId};
use crate::reclaim::{self, Guard, Ref, Shared};

/// An append files no timer and leaves no garbage, so only one in this many does any upkeep.
const UPKEEP_EVERY: usize = sized(4, 1);

/// Where a reserved call is recorded.
pub(crate) struct Receipt<K: Shareable> {
    pub(super) entry: Shared<Entry<K, Calls>>,
    /// The per-core slot that the call held, which picks its lease.
    pub(super) slot: SlotId,
}

impl<K: Shareable> Receipt<K> {
    #[inline]
    fn if_reserved(
        demand: &Demand<'_>,
        entry: EntryRef<'_, K, Calls>,
        slot: SlotId,
    ) -> Option<Self> {
        matches!(demand.purpose, Purpose::Reserve(_)).then(|| Self {
            entry: entry.share(),
            slot,
        })
    }
}

/// What came of a demand.
pub(crate) struct Answer<K: Shareable> {
    pub(crate) verdict: Verdict,
    /// When it was judged.
    pub(super) now: Timestamp,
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
                prefetch(&raw const entry.get().key);
                prefetch(&raw const entry.get().body);
                early.get_or_insert_with(|| self.context().now());
                entry.key.borrow() == key.get()
            };
            let found = match self.index.seek(key.hash, &guard).find(is_wanted) {
                Lookup::Found(entry, hint) => {
                    State::load(EntryRef::new(entry, &guard)).zip(Some(hint))
                }
                Lookup::Absent(_) => None,
            };
            let Some((state, hint)) = found else {
                drop(guard);
                match self.answer_absent(&mut key, demand) {
                    Some(answer) => return answer,
                    None => continue,
                }
            };
            // A reading from before the state was loaded will do, unless the key has changed since. Calls
            // must stay in order even on a clock that is not monotonic.
            let reading = early.filter(|&early| early >= state.as_of());
            let reading = reading.unwrap_or_else(|| self.context().now());
            let now = self.context().clock.stamp(reading).max(state.as_of());
            let terms = state.terms(self.limits());
            // The first arm repeats the terms as constants, so that it compiles with no loop or ledger.
            let step = match terms {
                Terms {
                    limits: limits @ [_],
                    ledgers: [],
                    ..
                } => self.attempt(
                    state,
                    Terms {
                        limits,
                        longest: 0,
                        ledgers: &[],
                    },
                    demand,
                    now,
                ),
                _ => self.attempt(state, terms, demand, now),
            };
            let Some((verdict, local)) = step else {
                continue;
            };
            let mut receipt = None;
            if let Some(local) = local {
                receipt = Receipt::if_reserved(&demand, state.entry, local.id());
                if !is_hot(state.as_of(), now) {
                    hint.refresh(|| Calls::hint(state.entry));
                }
                let is_quiet = state.ring.index(0) % UPKEEP_EVERY != 0 && local.is_idle();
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

    /// One attempt on a key that has an entry. With its verdict comes the slot that it claimed, if it wrote.
    #[inline(always)]
    fn attempt<'g>(
        &self,
        state: State<'g, K>,
        terms: Terms<'g>,
        demand: Demand<'_>,
        now: Timestamp,
    ) -> Option<(Verdict, Option<Local<'_, Self>>)> {
        let (verdict, heads) = state.judge(terms, &demand, now);
        if verdict.outcome != Outcome::Allowed || !demand.is_recorded() {
            return state.is_current().then_some((verdict, None));
        }
        let mut local = self.locals.claim();
        let call = verdict.charge(demand.cost, now);
        state
            .add((self, &mut local), call, (terms, heads), now)
            .then_some(())?;
        local.count_accepted(1);
        Some((verdict, Some(local)))
    }

    /// Answers for a key that has no entry, unless it has got one meanwhile.
    #[inline(never)]
    fn answer_absent<Q>(&self, key: &mut Key<'_, K, Q>, demand: Demand<'_>) -> Option<Answer<K>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.write(key, |call, found, guard| match found {
            Found::Nothing(vacancy) => self.answer_new(call, &vacancy, demand, guard).map(Some),
            Found::Entry(entry) if Calls::block(entry).is_none() => call.unlink_and_retry(entry),
            Found::Entry(_) => Some(None),
        })
    }

    /// One attempt on a key that has no entry.
    fn answer_new<Q: ?Sized>(
        &self,
        call: &mut Call<'_, '_, '_, K, Calls, Q>,
        vacancy: &Vacancy<'_, Entry<K, Calls>>,
        demand: Demand<'_>,
        guard: &Guard,
    ) -> Option<Answer<K>>
    where
        K: Borrow<Q>,
    {
        let now = self.context().clock.stamp(call.now());
        let verdict = judge_new(self.limits(), &demand, now);
        let mut answer = Answer {
            verdict,
            now,
            receipt: None,
        };
        if verdict.outcome != Outcome::Allowed || !demand.is_recorded() {
            return Some(answer);
        }
        match call.admit(vacancy) {
            Admission::Retry => return None,
            Admission::Full if demand.cost == 0 => {}
            Admission::Full => answer.verdict = verdict.refused_as_full(),
            Admission::Granted => {
                let (calls, slot) = ([verdict.charge(demand.cost, now)], call.local().id());
                let body = self.first_block(call.local(), calls, Reason::Growth, now);
                let added = |entry: EntryRef<'_, _, _>| {
                    answer.receipt = Receipt::if_reserved(&demand, entry, slot)
                };
                call.add(vacancy, body, guard, added).ok()?;
                call.local().count_accepted(1);
            }
        }
        Some(answer)
    }

    /// The body of a new entry, and its deadline.
    pub(super) fn first_block(
        &self,
        local: &mut Local<'_, Self>,
        calls: impl IntoIterator<Item = Charge>,
        reason: Reason,
        as_of: Timestamp,
    ) -> (Calls, Deadline) {
        let mut draft = Draft::start(local);
        draft.calls.extend(calls);
        let recipe = Recipe {
            limits: self.limits(),
            queue: &self.drop_queue,
            ledgers: &[],
            correction: None,
            reason,
            as_of,
        };
        let (block, deadline) = draft.finish(&recipe, local);
        (Calls::new(block), deadline)
    }

    /// Gives a recorded call another cost, unless it no longer counts or its entry has ended.
    pub(super) fn settle(&self, entry: &Shared<Entry<K, Calls>>, call: Charge, cost: u64) {
        loop {
            let guard = reclaim::pin();
            let Some(state) = State::load(EntryRef::new(entry.get(), &guard)) else {
                return;
            };
            state.ring.prefetch();
            let reading = self.context().now();
            let now = self.context().clock.stamp(reading).max(state.as_of());
            if self.limits().deadline(call.time).has_passed(now) {
                return;
            }
            let mut local = self.locals.claim();
            if state.settle((self, &mut local), call, cost, now) {
                let search = self.index.seek(entry.hash(), &guard);
                if let Lookup::Found(_, hint) =
                    search.find(|it| it.as_raw() == entry.get().as_raw())
                {
                    hint.refresh(|| Calls::hint(state.entry));
                }
                drop(guard);
                return self.locals.after_write(self, local, reading);
            }
        }
    }

    /// Forgets the key's calls, and says whether any cost still counted.
    pub(crate) fn remove<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.write(&mut Key::existing(hash, key), |call, found, _| {
            let Some(state) = found.entry().and_then(State::load) else {
                return Some(false);
            };
            let now = call.now().max(state.as_of());
            state
                .end((self, call.local()), Cause::Removed, now)
                .then_some(())?;
            self.close_early(call.local(), state.entry);
            Some(state.has_cost(self.limits(), now))
        })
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
            while let Some(state) = State::load(entry) {
                let now = self.context().clock.stamp_now().max(state.as_of());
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
