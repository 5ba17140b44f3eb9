//! A write's attempt: finding permits, filling a record, and publishing it.

use std::borrow::Borrow;

use super::contents::Contents;
use super::eviction::{Newcomer, Rank};
use super::held::{HeldKey, RemovedValue};
use super::kind::{Draft, Kind, TOO_HEAVY};
use super::leaf::{Bucket, Lost};
use super::observed::Seen;
use super::raw::{Call, Editor, ExpiredRecords};
use super::record::{KeySource, Metadata, Record};
use super::shape::Shape;
use super::table::RecordTable;
use super::terms::{Terms, UNCOUNTED};
use super::timers::Timer;
use crate::base::report::{Cause, Removal};
use crate::keyed::{Key, RoomSearch, WhenFull};
use crate::per_cpu::{Amount, Shortage};
use crate::reclaim::Guard;

/// Whether a record can go in.
enum Admission {
    Granted,
    /// There is no room for it, so it is accepted and reported as evicted, and gets no record. Its key's old value
    /// leaves as replaced.
    EvictedAtOnce,
    Unwritten(Setback),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setback {
    /// Look the key up again.
    Retry,
    Full,
}

/// What a record is written over.
pub(super) enum Over<'g, K: Kind> {
    Nothing(Bucket<'g, Shape<K>>),
    /// It leaves for this cause, or with `None` is amended.
    Record(Seen<'g, K>, Option<Cause>),
}

impl<'g, K: Kind> Over<'g, K> {
    #[inline(always)]
    fn seen(&self) -> Option<&Seen<'g, K>> {
        match self {
            Self::Nothing(_) => None,
            Self::Record(seen, _) => Some(seen),
        }
    }
}

impl Call<'_> {
    #[inline(never)]
    fn admit(&mut self, newcomer: &Newcomer<'_>, metadata: Metadata, guard: &Guard) -> Admission {
        let (table, now, evicts) = (self.table, self.now, self.when_full == WhenFull::Evict);
        let no_room = match evicts {
            true => Admission::EvictedAtOnce,
            false => Admission::Unwritten(Setback::Full),
        };
        let (weight, is_late) = (metadata.weight.unwrap_or(0), metadata.is_late);
        if weight == TOO_HEAVY {
            return no_room;
        }
        let wanted = match newcomer.replaces {
            Some(old) => Amount::new(0, weight.saturating_sub(old.weight)),
            None => Amount::new(1, weight),
        };
        let gathered = match evicts && !is_late {
            true => table.locals.gather(&mut self.permit, wanted, Some(now)),
            false => table.locals.gather_whole(&mut self.permit, wanted),
        };
        // It searches again only if the key has lost its record since, so that it needs an entry's permit too.
        let has_expired_for_it =
            matches!(self.search, RoomSearch::Done(room) if room.entries() >= wanted.entries());
        match gathered {
            Ok(()) => return Admission::Granted,
            Err(_) if is_late && evicts => return no_room,
            Err(Shortage::Found) if !has_expired_for_it => {
                self.search = RoomSearch::Wanted(wanted);
                return Admission::Unwritten(Setback::Retry);
            }
            Err(_) if !evicts => return no_room,
            Err(_) => {}
        }
        while !self.permit.covers(wanted) {
            match self.editor(guard).evict(newcomer) {
                Some(freed) => self.permit.absorb(freed),
                None if table.locals.gather(&mut self.permit, wanted, None).is_ok() => {}
                // Calls in flight hold the permits, and may be stopped.
                None => return no_room,
            }
        }
        Admission::Granted
    }
}

impl<K: Kind> RecordTable<K> {
    /// Writes `draft`, or hands its value back. The call has read the clock since it loaded `over`.
    ///
    /// A write that `is_access` counts a sliding deadline from when it takes effect. A merge is none.
    #[inline(always)]
    pub(super) fn put<Q: ?Sized>(
        &self,
        call: &mut Call<'_>,
        key: &mut Key<'_, K::Key, Q>,
        over: Over<'_, K>,
        draft: Draft<K::Value>,
        is_access: bool,
        guard: &Guard,
    ) -> Result<(), (K::Value, Setback)>
    where
        K::Key: Borrow<Q>,
    {
        let (table, now, hash, due) = (call.table, call.now, key.hash, draft.deadline);
        let old = over.seen().map(|old| old.entry.record);
        let budget = self.budget.as_ref().filter(|_| K::HAS_VALUES);
        let weight = budget.map(|budget| match old {
            Some(old) => budget.permits_for(old.key(), &draft.value),
            None => budget.permits_for(key.as_owned(), &draft.value),
        });
        let is_late = K::HAS_VALUES && due.has_passed(now);
        let is_sliding = |old: &Seen<'_, K>| {
            old.entry.record.sliding().is_some() && !old.deadline.has_passed(now)
        };
        let metadata = Metadata {
            hash,
            weight,
            is_late,
            replaces_sliding: !is_late && is_access && over.seen().is_some_and(is_sliding),
        };
        // An overwrite passes its permit on.
        let needs_permits = table.locals.is_limited() && (old.is_none() || self.budget.is_some());
        if needs_permits {
            let newcomer = Newcomer {
                hash,
                rank: Rank::new(due, draft.timestamp),
                replaces: old.and_then(Record::terms),
            };
            match call.admit(&newcomer, metadata, guard) {
                Admission::Granted => {}
                Admission::EvictedAtOnce => {
                    let removal = Removal::judge(Cause::Evicted, draft.timestamp, due, now);
                    let held = match over.seen() {
                        None => HeldKey::unpublished(key.take()),
                        Some(old) if call.editor(guard).end(old, Cause::Replaced) => {
                            old.entry.record.hold_key()
                        }
                        Some(_) => return Err((draft.value, Setback::Retry)),
                    };
                    let terms = Terms::new(due, draft.limits, weight);
                    let value = RemovedValue::unpublished(draft.value, terms);
                    self.leave_at_once(call, held, value, removal);
                    return Ok(());
                }
                Admission::Unwritten(setback) => return Err((draft.value, setback)),
            }
        }
        let (bucket, source) = match &over {
            Over::Nothing(bucket) => (*bucket, KeySource::New(key.take())),
            Over::Record(old, _) => (old.entry.bucket, KeySource::SameAs(old.entry.record)),
        };
        let local = call.local.get_or_insert_with(|| table.locals.claim());
        let Ok((number, blank)) = bucket.reserve() else {
            if let KeySource::New(unused) = source {
                key.put_back(unused);
            }
            call.editor(guard)
                .rebuild(bucket.leaf.untyped(), hash, ExpiredRecords::Dropped);
            return Err((draft.value, Setback::Retry));
        };
        let serial = bucket.leaf.serial(number.number());
        let new = blank.fill(source, draft, metadata, serial, &mut local.retired().spares);
        bucket.leaf.announce(new.order());
        // SAFETY: the record has just been filled, with a value of its own. If it is not published, no
        // other thread has seen it.
        let was_read = unsafe {
            let publish = || bucket.publish(number, hash);
            let outcome = match &over {
                Over::Nothing(_) => publish().map(|()| false),
                Over::Record(old, cause) => {
                    let editor = &mut Editor::new(table, local, now, guard);
                    (self.contents).swap(editor, old.entry.record, old.deadline, *cause, publish)
                }
            };
            match outcome {
                Ok(was_read) => was_read,
                Err(lost) => {
                    if old.is_none() {
                        key.put_back(new.withdraw_key().expect("it was never shared"));
                    }
                    let value = new.withdraw_value();
                    match lost {
                        Lost::Changed => bucket.leaf.count_ended(),
                        Lost::Closed => {
                            _ = call.editor(guard).rebuild(
                                bucket.leaf.untyped(),
                                hash,
                                ExpiredRecords::Dropped,
                            )
                        }
                    }
                    return Err((value, Setback::Retry));
                }
            }
        };
        if metadata.replaces_sliding
            && let Some(sliding) = new.sliding()
        {
            match was_read {
                true => _ = sliding.count_deadline(due, &table.context),
                false => _ = sliding.move_deadline(UNCOUNTED, due),
            }
        }
        match &over {
            Over::Record(_, cause) => {
                local.count_accepted(cause.is_some().into());
                bucket.leaf.count_ended();
            }
            Over::Nothing(_) => {
                local.count_accepted(1);
                local.add_len(1);
            }
        }
        if needs_permits {
            over.seen().inspect(|old| call.permit.absorb(old.room()));
            local.spend(&mut call.permit, Amount::new(1, weight.unwrap_or(0)));
        }
        if is_late {
            local.schedule(Timer::for_late_record(hash, due), now);
        } else if bucket.leaf.needs_timer(due) {
            Editor::new(table, local, now, guard).arm(bucket.leaf.header(), hash, due);
        }
        Ok(())
    }

    /// Accepts an entry that gets no record, and reports it as gone.
    #[cold]
    pub(super) fn leave_at_once(
        &self,
        call: &mut Call<'_>,
        key: HeldKey<K::Key>,
        value: RemovedValue<K::Value>,
        removal: Removal,
    ) {
        let local = call.local();
        local.count_accepted(1);
        if self.contents.watchers.is_watched(removal.cause) {
            Contents::<K>::post(local, key, value, removal);
        } else {
            local.count_gone(removal.cause, 1);
            value.retire(local.retired(), &|| self.locals().garbage_allowance());
            key.retire(local.retired());
        }
    }
}
