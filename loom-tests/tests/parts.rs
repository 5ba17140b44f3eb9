//! Small parts of the engines, each held to its own rules.
//!
//! Inside a store, the fence of a pin or the claim of a slot lies on nearly every path between two
//! writes, and hides a weak ordering. So their files are compiled into this test, and used alone.
#![cfg(crossbeam_loom)]
#![allow(unexpected_cfgs)] // The features in those files are the library's.

#[path = "../../src"]
#[allow(unused)]
mod shipped {
    pub mod base;
    pub mod per_cpu;
    pub mod reclaim;
}
#[path = "../../src/keyed"]
#[allow(unused)]
mod keyed {
    pub mod trie;

    pub trait Shareable: Send + Sync + 'static {}
}
#[allow(unused)]
#[path = "../../src/engines/rollup/archive.rs"]
mod archive;
#[allow(unused)]
#[path = "../../src/engines/queue/cover.rs"]
mod cover;
#[allow(unused)]
#[path = "../../src/engines/window_set/entry.rs"]
mod entry;
#[allow(unused)]
#[path = "../../src/engines/horizon.rs"]
mod horizon;
#[allow(unused)]
#[path = "../../src/engines/queue/item.rs"]
mod item;
#[allow(unused)]
#[path = "../../src/keyed/records/kind.rs"]
mod kind;
#[allow(unused)]
#[path = "../../src/keyed/table/latest_timer.rs"]
mod latest_timer;
#[allow(unused)]
#[path = "../../src/engines/queue/life.rs"]
mod life;
#[allow(unused)]
#[path = "../../src/engines/queue/log.rs"]
mod log;
#[allow(unused)]
#[path = "../../src/engines/queue/node.rs"]
mod node;
#[allow(unused)]
#[path = "../../src/engines/watermark/roster.rs"]
mod roster;
#[allow(unused)]
#[path = "../../src/engines/watermark/screen.rs"]
mod screen;
#[allow(unused)]
#[path = "../../src/engines/window_set/sequences.rs"]
mod sequences;
#[allow(unused)]
#[path = "../../src/engines/window_set/skiplist_stand_in.rs"]
mod skiplist;
#[allow(unused)]
#[path = "../../src/engines/window_set/strand.rs"]
mod strand;
#[allow(unused)]
#[path = "../../src/keyed/records/terms.rs"]
mod terms;
#[allow(unused)]
#[path = "../../src/engines/queue/ticket.rs"]
mod ticket;
/// An archive's receipts do not depend on its time slots.
mod tree {
    pub type SlotTree<S> = Vec<S>;
}
#[allow(unused)]
#[path = "../../src/engines/window_set/versioned_len.rs"]
mod versioned_len;
#[path = "../../src/per_cpu/waiters.rs"]
mod waiters;

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};
use std::time::Duration;

use archive::{Archive, Leaving};
use base::sync::{AtomicBool, Ordering, between_seq_cst};
use base::time::{AtomicSpan, Deadline, Span, Timestamp};
use cover::TimerKind;
use entry::{Direction, Locator, OrderEntry, OrderKey, Sequence};
use horizon::HorizonHistory;
use item::Item;
use latest_timer::LatestTimer;
use life::{Life, Origin, Term};
use log::{Cursor, Log};
use node::Node;
use per_cpu::SlotId;
use reclaim::{RetireList, Spares};
use roster::{Reading, Roster, SourceState};
use screen::Limits;
use sequences::Sequences;
use shipped::{base, per_cpu, reclaim};
use strand::{EntryRef, Strand};
use terms::Terms;
use transom_loom_tests::{JoinHandle, model, spawn, unexplored};
use versioned_len::VersionedLen;
use waiters::Waiters;

const fn at(secs: u64) -> Timestamp {
    Timestamp::from_secs(secs)
}

fn span(secs: u64) -> Span {
    Duration::from_secs(secs).into()
}

/// A part, and a flag with no ordering of its own, which stands for what a caller did before its call.
struct Rig<T> {
    part: T,
    flag: AtomicBool,
}

impl<T: Send + Sync + 'static> Rig<T> {
    fn new(part: impl FnOnce() -> T) -> Arc<Self> {
        let (part, flag) = (unexplored(part), AtomicBool::new(false));
        Arc::new(Self { part, flag })
    }

    /// Sets the flag and then does `work`, on another thread.
    fn flag_and<R: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&T) -> R + Send + 'static,
    ) -> JoinHandle<R> {
        let rig = Arc::clone(self);
        spawn(move || {
            rig.flag.store(true, Ordering::Relaxed);
            work(&rig.part)
        })
    }

    fn is_flagged(&self) -> bool {
        self.flag.load(Ordering::Relaxed)
    }
}

#[test]
fn the_later_of_two_timers_is_filed_knowing_both_writes() {
    model(|| {
        let (latest, _) = LatestTimer::new(SlotId(0), Deadline::NEVER);
        let shared = Arc::new((latest, [(); 2].map(|()| AtomicBool::new(false))));
        let write = |(latest, written): &(LatestTimer, [AtomicBool; 2]), me: usize| {
            written[me].store(true, Ordering::Relaxed);
            let (filing, _) = latest.supersede(SlotId(0));
            (filing, written[1 - me].load(Ordering::Relaxed))
        };
        let other = Arc::clone(&shared);
        let other = spawn(move || write(&other, 1));
        let writes = [write(&shared, 0), other.join()];
        let wanted = writes
            .iter()
            .filter(|(filing, _)| shared.0.is_latest(*filing));
        assert_eq!(Vec::from_iter(wanted.map(|&(_, saw)| saw)), [true]);
    });
}

/// The flag stands for the time that the read was given.
#[test]
fn whoever_seals_a_deadline_that_a_read_extended_follows_that_read() {
    model(|| {
        let seen = Deadline::at(at(10));
        let limits = kind::Limits {
            after_access: span(10),
            ..kind::Limits::only(Deadline::NEVER)
        };
        let rig = Rig::new(|| Terms::new(seen, limits, None));
        let reader = rig.flag_and(move |terms| terms.extend(seen, at(5)));
        let was_read = rig.part.seal(seen);
        assert!(!was_read || rig.is_flagged());
        assert_eq!(reader.join(), was_read);
    });
}

/// A history, and a horizon of 1 s.
fn horizon() -> (HorizonHistory, AtomicSpan) {
    (HorizonHistory::new(), AtomicSpan::new(span(1)))
}

#[test]
fn whoever_reads_a_new_interval_sees_what_was_prepared_for_it() {
    model(|| {
        let rig = Rig::new(|| (AtomicSpan::new(span(1)), AtomicBool::new(false)));
        let setter = rig.flag_and(|(interval, prepared)| {
            interval.change(span(100), |_| prepared.store(true, Ordering::Relaxed))
        });
        let (interval, prepared) = &rig.part;
        assert!(interval.get() == span(1) || prepared.load(Ordering::Relaxed));
        setter.join();
    });
}

#[test]
fn an_insert_under_the_old_horizon_is_covered_whoever_announced_its_time() {
    model(|| {
        let rig = Rig::new(horizon);
        let setter = rig.flag_and(|(history, horizon)| {
            horizon.replace(span(100));
            history.latest(at(0))
        });
        let other = rig.flag_and(|(history, _)| history.announce(at(10)));
        let (history, horizon) = &rig.part;
        history.announce(at(10));
        let is_old = horizon.get() == span(1);
        other.join();
        assert!(setter.join() >= at(10) || !is_old);
    });
}

#[test]
fn a_record_covers_its_ids_while_it_is_being_closed() {
    model(|| {
        let rig = Rig::new(horizon);
        let (history, horizon) = &rig.part;
        unexplored(|| history.change(horizon, span(100)));
        let setter = rig.flag_and(|(history, _)| history.close(|| at(5)));
        assert!(history.may_have_forgotten(at(0), at(5)));
        setter.join();
    });
}

fn entry(number: u64) -> OrderEntry {
    let (time, sequence) = (at(number), Sequence(number));
    OrderEntry {
        key: OrderKey { time, sequence },
        locator: Locator(number),
    }
}

/// A strand with entries 1 and 2 in a closed block, and entry 3 in an open one.
fn closed_block() -> (Arc<Rig<Strand>>, [EntryRef; 3]) {
    let (rig, mut tail) = (Rig::new(|| Strand::new(0)), None);
    let append = |number| rig.part.append(&mut tail, entry(number)).unwrap();
    let entries = unexplored(|| [1, 2, 3].map(append));
    (rig, entries)
}

fn strike(strand: &Strand, at: EntryRef) {
    at.strike(|_| strand, &reclaim::pin());
}

/// The numbers of the entries that stand, each of which must be whole.
fn standing(strand: &Strand) -> Vec<u64> {
    let guard = reclaim::pin();
    let found = strand.scan(OrderKey::FIRST, Direction::Ascending, &guard);
    let whole = found.inspect(|found| assert_eq!(found.key, entry(found.locator.0).key));
    whole.map(|found| found.locator.0).collect()
}

#[test]
fn a_scan_sees_only_whole_entries() {
    model(|| {
        let (rig, mut tail) = (Rig::new(|| Strand::new(0)), None);
        unexplored(|| rig.part.append(&mut tail, entry(1)));
        let writer = rig.flag_and(move |strand| _ = strand.append(&mut tail, entry(2)));
        assert!(matches!(standing(&rig.part)[..], [1] | [1, 2]));
        writer.join();
    });
}

#[test]
fn a_block_that_shrinks_keeps_the_entries_that_raced_the_strike() {
    model(|| {
        let (rig, mut tail) = (Rig::new(|| Strand::new(0)), None);
        let first = unexplored(|| rig.part.append(&mut tail, entry(1))).unwrap();
        let writer = rig.flag_and(move |strand| {
            (2..=3).for_each(|number| _ = strand.append(&mut tail, entry(number)));
        });
        strike(&rig.part, first);
        writer.join();
        assert_eq!(unexplored(|| standing(&rig.part)), [2, 3]);
    });
}

#[test]
fn whoever_misses_an_entry_sees_why_it_was_struck() {
    model(|| {
        let (rig, [first, ..]) = closed_block();
        let other = Arc::clone(&rig);
        let striker = spawn(move || {
            // Pinned first, since that fence would release the flag.
            let guard = reclaim::pin();
            other.flag.store(true, Ordering::Relaxed);
            first.strike(|_| &other.part, &guard);
        });
        let seen = standing(&rig.part);
        assert!(seen == [1, 2, 3] || seen == [2, 3] && rig.is_flagged());
        striker.join();
    });
}

#[test]
fn the_last_strike_of_a_block_follows_the_others() {
    model(|| {
        let (rig, [first, second, _]) = closed_block();
        let other = rig.flag_and(|strand| strike(strand, first));
        let mut is_last = false;
        let strand = |_| {
            is_last = true;
            &rig.part
        };
        second.strike(strand, &reclaim::pin());
        assert!(!is_last || rig.is_flagged());
        other.join();
        assert_eq!(unexplored(|| standing(&rig.part)), [3]);
    });
}

#[test]
fn a_member_that_is_counted_can_be_found() {
    for max_len in [None, Some(1)] {
        model(move || {
            let rig = Rig::new(|| VersionedLen::new(max_len));
            let writer = rig.flag_and(|len| len.add(Sequence(1), 1));
            assert!(rig.part.read().members() == 0 || rig.is_flagged());
            writer.join();
        });
    }
}

#[test]
fn a_write_below_a_views_cutoff_read_the_clock_before_the_view() {
    // The timestamp picks the counter. A write on a fresh one leaves the floor alone.
    for second in 0..4 {
        model(move || {
            let rig = Rig::new(Sequences::new);
            unexplored(|| rig.part.next(at(0)));
            let writer = rig.flag_and(move |sequences| sequences.next(at(second)));
            let (cutoff, is_later) = (rig.part.cutoff(), rig.is_flagged());
            assert!(writer.join() >= cutoff || is_later);
        });
    }
}

/// A log of entries that are each wanted until that second. Its first leaf holds one, and the others two.
fn log_of(entries: &[u64]) -> Arc<Rig<Log<u64>>> {
    // SAFETY: each cursor here is made for one log.
    let rig = Rig::new(|| unsafe { Log::new() });
    unexplored(|| entries.iter().for_each(|&it| append(&rig.part, it)));
    rig
}

fn append(log: &Log<u64>, until: u64) {
    let (deadline, guard) = (Deadline::at(at(until)), reclaim::pin());
    let (mut back, mut spares) = (Cursor::default(), Spares::default());
    log.append(until, deadline, &mut back, &mut spares, &guard);
}

/// The number of the first entry that is wanted after 10 s.
fn first_wanted(log: &Log<u64>, front: &mut Cursor) -> Option<u64> {
    log.find(at(10), front, &reclaim::pin(), |found| {
        (*found.entry > 10).then_some(found.leaf.number.0)
    })
}

/// A push fences afterwards, to wake a task, and loom cannot switch threads before a fence.
#[test]
fn a_search_does_not_skip_a_leaf_that_a_wanted_entry_has_just_filled() {
    model(|| {
        let rig = log_of(&[10, 10]);
        let find = || first_wanted(&rig.part, &mut Cursor::default());
        let writer = rig.flag_and(|log| append(log, 99));
        let found = find();
        writer.join();
        assert!(found.or_else(find).is_some());
    });
}

#[test]
fn an_append_that_finds_its_leafs_bound_raised_is_not_skipped_from_above() {
    model(|| {
        let rig = log_of(&[10, 10]);
        let find = || first_wanted(&rig.part, &mut Cursor::default());
        let writers = [(); 2].map(|()| rig.flag_and(|log| append(log, 99)));
        find();
        writers.into_iter().for_each(JoinHandle::join);
        assert_eq!(find(), Some(3));
    });
}

#[test]
fn a_cursor_does_not_keep_a_leaf_that_has_been_unlinked() {
    model(|| {
        let (rig, mut front) = (log_of(&[99]), Cursor::default());
        let remover = rig.flag_and(|log| {
            let mut retired = RetireList::default();
            let guard = reclaim::pin();
            (log.get(node::Number::FIRST, &guard).unwrap()).remove(&mut retired);
            retired
        });
        // It stops at whatever it is shown, so that it passes nothing.
        rig.part
            .find(at(0), &mut front, &reclaim::pin(), |_| Some(()));
        let retired = remover.join();
        unexplored(|| {
            // SAFETY: no thread is pinned.
            unsafe { retired.free_all() };
            append(&rig.part, 99);
            assert_eq!(first_wanted(&rig.part, &mut front), Some(2));
        });
    });
}

#[test]
fn a_timer_that_fires_sees_an_entry_that_counted_on_it() {
    model(|| {
        let (rig, due) = (log_of(&[10, 10]), Deadline::at(at(10)));
        let guard = reclaim::pin();
        let leaf = rig.part.leaf(node::Number(2), &guard).unwrap();
        let cover = leaf.cover(TimerKind::Expiry);
        assert!(cover.lower(due));
        let writer = rig.flag_and(|log| {
            // Only a thread's outermost pin has a fence.
            let guard = reclaim::pin();
            let leaf = log.leaf(node::Number(2), &guard).unwrap();
            append(log, 99);
            between_seq_cst();
            leaf.cover(TimerKind::Expiry).due()
        });
        assert!(cover.take(due));
        let seen = leaf.entries().count();
        assert!(writer.join() == Deadline::NEVER || seen == 2);
    });
}

#[test]
fn a_timer_that_fires_sees_what_came_before_a_later_one_lost_to_it() {
    model(|| {
        let (rig, due) = (Rig::new(cover::Cover::new), Deadline::at(at(10)));
        assert!(rig.part.lower(due));
        let filer = rig.flag_and(|cover| cover.lower(Deadline::at(at(20))));
        assert!(rig.part.take(due));
        let is_seen = rig.is_flagged();
        assert!(filer.join() || is_seen);
    });
}

/// So an append that loses may move the tail past the winner's position.
#[test]
fn whoever_loses_a_position_sees_what_its_winner_did_first() {
    model(|| {
        let rig = Rig::new(|| Node::new(None));
        let fill = |node: &Node| node.fill(0, NonNull::dangling());
        let other = rig.flag_and(fill);
        assert!(fill(&rig.part) || rig.is_flagged());
        other.join();
    });
}

/// So whoever finds a whole node gone sees how each of its entries was decided.
#[test]
fn the_last_unlinking_in_a_node_follows_the_others() {
    model(|| {
        let rig = Rig::new(|| Node::new(None));
        let other = rig.flag_and(|node| node.set_gone(0));
        assert!(!rig.part.set_gone(1) || rig.is_flagged());
        other.join();
    });
}

#[test]
fn whoever_releases_the_last_hold_on_a_notice_follows_the_others() {
    model(|| {
        let origin = Origin {
            pushed_at: at(0),
            ttl: span(1),
            end: Deadline::NEVER,
        };
        let (term, soft) = (Term::first(&origin), false);
        let life = Life { origin, term, soft };
        let rig = Rig::new(|| Item::new((), None, ticket::Issuer::random(), life));
        assert!(rig.part.hold_notice());
        let prompt = rig.flag_and(Item::release_notice);
        let is_last = rig.part.release_notice();
        assert!(!is_last || rig.is_flagged());
        assert_ne!(prompt.join(), is_last);
    });
}

/// The flag stands for the archive that the signer loaded.
#[test]
fn a_read_that_finds_a_receipt_signed_sees_what_its_signer_saw() {
    model(|| {
        let leaving = Leaving::<()>::new(Vec::new());
        let rig = Rig::new(|| Archive::<()> {
            last_taken: Some(leaving.receipt.clone()),
            ..Archive::default()
        });
        let signer = rig.flag_and(Archive::sign_last_receipt);
        assert!(!Archive::default().has(&leaving) || rig.is_flagged());
        signer.join();
    });
}

/// So a call that reads progress from an old roster also sees that a source has joined.
#[test]
fn whoever_reads_a_raised_node_sees_what_came_before_the_move() {
    model(|| {
        let source = |(place, newest)| {
            let source = SourceState::new(place, Deadline::NEVER, Limits::NONE, Weak::new());
            source.newest.store(newest, Ordering::Relaxed);
            Some(Arc::new(source))
        };
        // Under loom a node has two children.
        let places = || [(0, 1), (1, 9), (2, 9)].map(source).into();
        let rig = Rig::new(|| Roster::new(places(), Timestamp::MIN));
        unexplored(|| rig.part.update(None));
        let mover = rig.flag_and(|roster| {
            let first = roster.active().next().unwrap();
            first.newest.store(5, Ordering::Relaxed);
            roster.update(Some(first));
        });
        let has_moved =
            matches!(rig.part.update(None), Reading::Slowest(Some(it)) if it.as_nanos() == 5);
        assert!(!has_moved || rig.is_flagged());
        mover.join();
    });
}

/// The flag stands for the item. Loom does not see tokio's atomics, so a task that has been woken may still miss it
/// here, and the model asks only that the task looks again.
#[test]
fn a_task_that_begins_to_wait_finds_a_racing_item_or_is_woken() {
    model(|| {
        let rig = Rig::new(Waiters::new);
        let producer = rig.flag_and(Waiters::wake_one);
        let looks = Cell::new(0);
        let take = || {
            looks.set(looks.get() + 1);
            // The first two come before it sleeps.
            (looks.get() > 2 || rig.is_flagged()).then_some(())
        };
        let mut task = pin!(rig.part.wait_for(take, pending));
        let mut context = Context::from_waker(Waker::noop());
        let found = task.as_mut().poll(&mut context).is_ready();
        producer.join();
        assert!(found || task.poll(&mut context).is_ready());
    });
}
