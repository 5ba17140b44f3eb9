//! Works out event time from the sources' progress.
//!
//! `time` and each source's `newest` only rise. Whoever changes something that `time` depends on
//! then calls [`Progress::raise_time`], which raises `time` to the least `newest` among active sources.
//!
//! - **Two sources move at once.** Each writes, fences and reads its neighbours, at each level of the
//!   [`roster`]'s tree. At least one sees both writes, so `time` is never left behind.
//! - **A source joins, retires, goes idle or comes back.** That replaces the roster. A call that used the
//!   old one may have read progress made after a join, so it checks afterwards and starts over. Whoever
//!   finds the new one unfilled fills it, and so finds the moves that went to the old one.
//! - **No call marks the moment** at which a source goes idle, so every call first catches up with
//!   [`idleness`]. It takes the sources out in the order in which they went, so the time that results does
//!   not depend on whether anyone looked in between.

mod idleness;
mod roster;

use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;

pub(crate) use self::idleness::Idleness;
use self::idleness::Moment;
pub(crate) use self::roster::SourceState;
use self::roster::{Reading, Roster};
use crate::base::error::Rejection;
use crate::base::sync::{AtomicBool, AtomicU64, Ordering, fence};
use crate::base::time::{Deadline, HighWater, Span, Timestamp};
use crate::reclaim::{self, Guard, RcuCell};

pub(crate) struct Progress {
    time: CachePadded<HighWater>,
    /// One more than the newest timestamp that was observed or that `start_at` implies, so that zero can
    /// mean neither.
    origin: CachePadded<AtomicU64>,
    roster: RcuCell<Roster>,
    lateness: Duration,
    max_jump: Span,
    idleness: Option<Idleness>,
}

fn as_origin(timestamp: Timestamp) -> u64 {
    timestamp.as_nanos().saturating_add(1)
}

impl Progress {
    pub(crate) fn new(
        start_at: Option<Timestamp>,
        lateness: Duration,
        max_jump: Span,
        idleness: Option<Idleness>,
    ) -> Self {
        Self {
            time: HighWater::new(start_at.unwrap_or_default()).into(),
            origin: AtomicU64::new(start_at.map_or(0, |start| as_origin(start + lateness))).into(),
            roster: RcuCell::new(Roster::new(Vec::new(), Timestamp::MIN)),
            lateness,
            max_jump,
            idleness,
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        if let Some(idleness) = self.idleness.as_ref().filter(|it| it.is_due()) {
            self.catch_up(idleness);
        }
        self.time.get()
    }

    pub(crate) fn origin(&self) -> Option<Timestamp> {
        let origin = self.origin.load(Ordering::Relaxed);
        origin.checked_sub(1).map(Timestamp::from_nanos)
    }

    /// Stops idle time, or with -1 undoes that.
    pub(crate) fn add_pauses(&self, pauses: isize) {
        if let Some(idleness) = &self.idleness {
            idleness.add_pauses(pauses);
        }
    }

    pub(crate) fn join(&self, handles: Weak<()>) -> Arc<SourceState> {
        let (idle_at, mut joined) = (self.before_change(&reclaim::pin()), None);
        self.roster.update(|roster| {
            let mut places = roster.places.clone();
            places.push(None);
            let place = places
                .iter()
                .position(Option::is_none)
                .expect("the last is free");
            joined = Some(Arc::new(SourceState {
                place,
                newest: AtomicU64::new(0).into(),
                is_heard: AtomicBool::new(false),
                idle_at: HighWater::new(idle_at.timestamp()),
                handles: handles.clone(),
            }));
            places[place] = joined.clone();
            Roster::new(places, roster.as_of)
        });
        joined.expect("the update has run")
    }

    pub(crate) fn retire(&self, source: &SourceState) {
        let guard = reclaim::pin();
        self.before_change(&guard);
        self.roster.update(|roster| {
            let mut places = roster.places.clone();
            if roster.has(source) {
                places[source.place] = None;
            }
            Roster::new(places, roster.as_of)
        });
        self.raise_time(None, &guard);
    }

    pub(crate) fn check_jump(&self, timestamp: Timestamp) -> Result<(), Rejection> {
        match self.origin() {
            Some(origin) if timestamp > self.max_jump.after(origin).timestamp() => {
                Err(Rejection::TooNew)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn advance(&self, source: &SourceState, timestamp: Timestamp) {
        let guard = reclaim::pin();
        let idle_at = self.before_change(&guard);
        if as_origin(timestamp) > self.origin.load(Ordering::Relaxed) {
            self.origin
                .fetch_max(as_origin(timestamp), Ordering::Relaxed);
        }
        source.idle_at.raise(idle_at.timestamp());
        // Release pairs with the tree's loads, after which `raise_time` sees every source that joined before.
        // Beyond loom: a join and the pin above both fence. Only a caller that was pinned already, and
        // learnt of the join from a third thread, needs it.
        source
            .newest
            .fetch_max(timestamp.as_nanos(), Ordering::Release);
        if !source.is_heard.load(Ordering::Relaxed) {
            source.is_heard.store(true, Ordering::Release);
        }
        self.raise_time(Some(source), &guard);
    }

    /// Catches up with idleness, and says when a source that is heard now goes idle.
    #[inline]
    fn before_change(&self, guard: &Guard) -> Deadline {
        let Some(idleness) = &self.idleness else {
            return Deadline::NEVER;
        };
        let moment = if idleness.is_due() {
            self.catch_up(idleness)
        } else {
            idleness.moment(guard)
        };
        // A pause that was slow to take effect sets idle time back.
        idleness.idle_at(moment.now.max(self.roster.load(guard).as_of))
    }

    /// Takes out of the tree the sources that have gone idle.
    #[cold]
    fn catch_up(&self, idleness: &Idleness) -> Moment {
        let guard = reclaim::pin();
        let (moment, next) = (idleness.moment(&guard), idleness.next_idle());
        if !next.has_passed(moment.now) {
            idleness.none_idle_before(next, moment);
            return moment;
        }
        loop {
            let roster = self.roster.load(&guard);
            self.raise_time(None, &guard);
            let span = |(first, last): (Deadline, Deadline), it| (first.min(it), last.max(it));
            let times = roster.active().map(SourceState::idle_at);
            let (first, last) = times.fold((Deadline::NEVER, Deadline::PAST), span);
            if first.has_passed(moment.now) {
                // If all have gone, time first moves on to where the last of them held it.
                let as_of = match last.has_passed(moment.now) && first < last {
                    true => last.timestamp() - Duration::from_nanos(1),
                    false => moment.now,
                };
                let next = Roster::new(roster.places.clone(), as_of.max(roster.as_of));
                self.roster.replace(roster, next, &guard);
            } else if self.roster.is(roster) {
                idleness.none_idle_before(first, moment);
                return moment;
            }
        }
    }

    /// Brings `time` up to date, after a change of the roster or a move of one source.
    fn raise_time(&self, moved: Option<&SourceState>, guard: &Guard) {
        loop {
            let roster = self.roster.load(guard);
            // Pairs with the same fence in a racing call.
            fence(Ordering::SeqCst);
            match roster.update(moved) {
                Reading::Outdated => {
                    let next = Roster::new(roster.places.clone(), roster.as_of);
                    self.roster.replace(roster, next, guard);
                }
                Reading::Slowest(slowest) if self.roster.is(roster) => {
                    slowest.inspect(|&slowest| _ = self.time.raise(slowest - self.lateness));
                    return;
                }
                Reading::Slowest(_) => {}
            }
        }
    }
}

#[cfg(all(test, not(crossbeam_loom)))]
mod tests {
    use super::*;
    use crate::base::time::{ManualClock, StoreClock};

    #[test]
    fn sources_that_came_and_went_are_forgotten() {
        let (real, idle) = (ManualClock::default(), Duration::from_secs(1));
        let idleness = Idleness::new(idle.into(), StoreClock::new(Box::new(real.clone())));
        let progress = Progress::new(None, Duration::ZERO, Span::FOREVER, Some(idleness));
        for _ in 0..100 {
            real.advance(idle);
            progress.retire(&progress.join(Weak::new()));
            progress.join(Weak::new());
        }
        assert_eq!(progress.roster.load(&reclaim::pin()).places.len(), 1);
    }
}
