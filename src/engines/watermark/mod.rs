//! Works out event time from the sources' progress.
//!
//! A timestamp counts once it has passed its source's [`screen`].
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
mod screen;

use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;

pub(crate) use self::idleness::Idleness;
use self::idleness::Moment;
pub(crate) use self::roster::SourceState;
use self::roster::{Reading, Roster};
pub(crate) use self::screen::Limits;
use crate::base::error::Rejection;
use crate::base::sync::{AtomicU64, Ordering, fence};
use crate::base::time::{Deadline, HighWater, Timestamp};
use crate::reclaim::{self, Guard, RcuCell};

/// A watermark's engine.
pub(crate) struct Progress {
    /// Where the sources have put the time. It is the epoch until all have been heard, even with `start_at`.
    time: CachePadded<HighWater>,
    start_at: Option<Timestamp>,
    /// One more than the newest timestamp that was observed, so that zero can mean none.
    heard: CachePadded<AtomicU64>,
    roster: RcuCell<Roster>,
    lateness: Duration,
    limits: Limits,
    idleness: Option<Idleness>,
}

impl Progress {
    pub(crate) fn new(
        start_at: Option<Timestamp>,
        lateness: Duration,
        limits: Limits,
        idleness: Option<Idleness>,
    ) -> Self {
        Self {
            time: HighWater::new(Timestamp::MIN).into(),
            start_at,
            heard: AtomicU64::new(0).into(),
            roster: RcuCell::new(Roster::new(Vec::new(), Timestamp::MIN)),
            lateness,
            limits,
            idleness,
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        if let Some(idleness) = self.idleness.as_ref().filter(|it| it.is_due()) {
            self.catch_up(idleness);
        }
        self.time.get().max(self.start_at.unwrap_or_default())
    }

    /// The time that a plain write counts from: `now`, or until the sources first set that, the newest heard.
    pub(crate) fn write_time(&self) -> Timestamp {
        let heard = self.heard().filter(|_| self.time.get() == Timestamp::MIN);
        self.now().max(heard.unwrap_or_default())
    }

    /// The newest timestamp that was observed, or that `start_at` implies.
    pub(crate) fn origin(&self) -> Option<Timestamp> {
        self.heard().max(self.resumes_at())
    }

    fn heard(&self) -> Option<Timestamp> {
        let heard = self.heard.load(Ordering::Relaxed);
        heard.checked_sub(1).map(Timestamp::from_nanos)
    }

    /// The timestamp that `start_at` implies for every source: the start, plus the lateness.
    fn resumes_at(&self) -> Option<Timestamp> {
        self.start_at.map(|start| start + self.lateness)
    }

    /// Stops idle time, or with -1 undoes that.
    pub(crate) fn add_pauses(&self, pauses: isize) {
        if let Some(idleness) = &self.idleness {
            idleness.add_pauses(pauses);
        }
    }

    /// Adds a source, in the first free place. `handles` shows whether the user still has it.
    pub(crate) fn join(&self, handles: Weak<()>) -> Arc<SourceState> {
        let (idle_at, mut joined) = (self.before_change(&reclaim::pin()), None);
        self.roster.update(|roster| {
            let mut places = roster.places.clone();
            places.push(None);
            let place = places
                .iter()
                .position(Option::is_none)
                .expect("the last is free");
            let source = SourceState::new(place, idle_at, self.limits, handles.clone());
            joined = Some(Arc::new(source));
            places[place] = joined.clone();
            Roster::new(places, roster.as_of)
        });
        let source = joined.expect("the update has run");
        self.resumes_at().inspect(|&at| source.screen.believe(at));
        source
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

    pub(crate) fn observe(
        &self,
        source: &SourceState,
        timestamp: Timestamp,
    ) -> Result<(), Rejection> {
        let newest = source.newest().max(self.resumes_at());
        source.screen.judge(timestamp, newest)?;
        self.advance(source, timestamp);
        Ok(())
    }

    /// Like [`observe`](Self::observe), for a timestamp that is known to be real.
    pub(crate) fn advance_to(&self, source: &SourceState, timestamp: Timestamp) {
        source.screen.believe(timestamp);
        self.advance(source, timestamp);
    }

    fn advance(&self, source: &SourceState, timestamp: Timestamp) {
        let guard = reclaim::pin();
        let idle_at = self.before_change(&guard);
        source.screen.end_run(&guard);
        let heard = timestamp.as_nanos().saturating_add(1);
        if heard > self.heard.load(Ordering::Relaxed) {
            self.heard.fetch_max(heard, Ordering::Relaxed);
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
        // A pause that was slow to take effect sets idle time back, and a source that is heard must stay active.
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
    use super::roster::FANOUT;
    use super::*;
    use crate::base::time::{ManualClock, StoreClock};

    #[test]
    fn sources_that_came_and_went_are_forgotten() {
        let (real, idle) = (ManualClock::default(), Duration::from_secs(1));
        let idleness = Idleness::new(idle.into(), StoreClock::new(Box::new(real.clone())));
        let progress = Progress::new(None, Duration::ZERO, Limits::NONE, Some(idleness));
        for _ in 0..100 {
            real.advance(idle);
            progress.retire(&progress.join(Weak::new()));
            progress.join(Weak::new());
        }
        assert_eq!(progress.roster.load(&reclaim::pin()).places.len(), 1);
    }

    #[test]
    fn a_move_reads_only_the_sources_beside_its_own() {
        let source = |place| SourceState::new(place, Deadline::NEVER, Limits::NONE, Weak::new());
        let sources: Vec<_> = (0..500).map(|place| Arc::new(source(place))).collect();
        let roster = Roster::new(sources.iter().cloned().map(Some).collect(), Timestamp::MIN);
        let is_at = |moved, nanos| matches!(roster.update(moved), Reading::Slowest(Some(it)) if it.as_nanos() == nanos);
        assert!(is_at(None, 0));
        sources
            .iter()
            .for_each(|it| it.newest.store(1, Ordering::Relaxed));
        let moves = sources
            .iter()
            .step_by(FANOUT)
            .take_while(|&it| is_at(Some(it), 0));
        assert_eq!(moves.count(), 500 / FANOUT);
    }
}
