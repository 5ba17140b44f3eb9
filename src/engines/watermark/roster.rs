//! The sources at one time, and a tree that finds the slowest active one.
//!
//! ```text
//!  root             the least of its children
//!  ├─ node ...
//!  └─ node ─► up to 8 sources' `newest`; an idle source or a free place counts as the end of time
//! ```
//!
//! Which sources are active never changes in one roster, and `newest` only rises. So a node only rises,
//! and is never above the truth. A source that moves raises the nodes on its own path.

use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use super::screen::{Limits, Screen};
use crate::base::sync::{AtomicBool, AtomicU64, Ordering, fence, sized};
use crate::base::time::{Deadline, HighWater, Timestamp};

/// The children of a node. A move reads them all and fences at each level, so with two `watermark/observe` takes
/// a third longer.
pub(super) const FANOUT: usize = sized(8, 2);

/// One source's progress.
pub(crate) struct SourceState {
    /// Its place in every roster, until it retires.
    pub(super) place: usize,
    /// Its newest timestamp. It is zero until the source is heard from, which holds time where it is.
    pub(super) newest: CachePadded<AtomicU64>,
    pub(super) is_heard: AtomicBool,
    /// When it goes idle unless it is heard from again, in idle time: real time, less the pauses.
    pub(super) idle_at: HighWater,
    pub(super) screen: Screen,
    /// Dead once the source's last handle has been dropped.
    pub(super) handles: Weak<()>,
}

impl SourceState {
    /// A source that has not been heard from.
    pub(super) fn new(place: usize, idle_at: Deadline, limits: Limits, handles: Weak<()>) -> Self {
        Self {
            place,
            newest: AtomicU64::new(0).into(),
            is_heard: AtomicBool::new(false),
            idle_at: HighWater::new(idle_at.timestamp()),
            screen: Screen::new(limits),
            handles,
        }
    }

    pub(super) fn idle_at(&self) -> Deadline {
        Deadline::at(self.idle_at.get())
    }

    pub(crate) fn newest(&self) -> Option<Timestamp> {
        // Acquire pairs with `Progress::advance`.
        let is_heard = self.is_heard.load(Ordering::Acquire);
        is_heard.then(|| Timestamp::from_nanos(self.newest.load(Ordering::Relaxed)))
    }
}

pub(super) type Places = Vec<Option<Arc<SourceState>>>;

pub(super) struct Roster {
    /// The sources that have not retired.
    pub(super) places: Places,
    /// The idle time at which they were found active or not.
    pub(super) as_of: Timestamp,
    is_active: Vec<bool>,
    has_active: bool,
    /// From the sources' parents up to the root's children. The root is not kept.
    levels: Vec<Box<[AtomicU64]>>,
    /// Whether the tree has every move that was made under an earlier roster.
    is_filled: AtomicBool,
}

impl Roster {
    /// A roster of `places`, less the idle sources that have no handle left, and so can never be heard again.
    pub(super) fn new(mut places: Places, as_of: Timestamp) -> Self {
        let is_active = |source: &Arc<SourceState>| !source.idle_at().has_passed(as_of);
        for place in &mut places {
            place.take_if(|source| source.handles.strong_count() == 0 && !is_active(source));
        }
        while places.pop_if(|last| last.is_none()).is_some() {}
        let is_active: Vec<_> = places
            .iter()
            .map(|place| place.as_ref().is_some_and(is_active))
            .collect();
        let (mut levels, mut len) = (Vec::new(), places.len());
        while len > FANOUT {
            len = len.div_ceil(FANOUT);
            levels.push((0..len).map(|_| AtomicU64::new(0)).collect());
        }
        Self {
            places,
            as_of,
            has_active: is_active.contains(&true),
            is_active,
            levels,
            is_filled: AtomicBool::new(false),
        }
    }

    pub(super) fn has(&self, source: &SourceState) -> bool {
        let listed = self.places.get(source.place).and_then(Option::as_deref);
        listed.is_some_and(|listed| std::ptr::eq(listed, source))
    }

    fn active_at(&self, place: usize) -> Option<&SourceState> {
        self.places[place]
            .as_deref()
            .filter(|_| self.is_active[place])
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &SourceState> {
        (0..self.places.len()).filter_map(|place| self.active_at(place))
    }

    /// Whether this roster takes `source` for idle, although it has been heard from since.
    fn has_revived(&self, source: &SourceState) -> bool {
        !self.is_active[source.place] && !source.idle_at().has_passed(self.as_of)
    }

    /// The least of the children of a node, whose `level` may be the root's.
    fn least_below(&self, level: usize, node: usize) -> u64 {
        // Acquire pairs with `Progress::advance` and with `raise`.
        let least = match level.checked_sub(1).map(|below| &self.levels[below]) {
            Some(nodes) => {
                let children = nodes.iter().skip(node * FANOUT).take(FANOUT);
                children.map(|child| child.load(Ordering::Acquire)).min()
            }
            None => {
                let places = (node * FANOUT..self.places.len()).take(FANOUT);
                let sources = places.filter_map(|place| self.active_at(place));
                sources
                    .map(|source| source.newest.load(Ordering::Acquire))
                    .min()
            }
        };
        least.unwrap_or(u64::MAX)
    }

    /// Raises a node to the least of its children.
    fn raise(&self, level: usize, node: usize) {
        let (least, node) = (self.least_below(level, node), &self.levels[level][node]);
        if node.load(Ordering::Relaxed) < least {
            node.fetch_max(least, Ordering::Release);
        }
    }

    /// Brings the tree up to date with `moved`, or fills it if nobody has. The caller has fenced.
    pub(super) fn update(&self, moved: Option<&SourceState>) -> Reading {
        // Acquire pairs with the store below.
        // Beyond loom: the fence after each level orders the nodes too.
        let is_filled = self.is_filled.load(Ordering::Acquire);
        let moved = moved.filter(|moved| self.has(moved));
        let has_revived = match is_filled {
            true => moved.is_some_and(|moved| self.has_revived(moved)),
            false => self.places.iter().flatten().any(|it| self.has_revived(it)),
        };
        if has_revived {
            return Reading::Outdated;
        }
        let mut node = moved.map(|moved| moved.place);
        for (level, nodes) in self.levels.iter().enumerate() {
            node = node.map(|child| child / FANOUT);
            match is_filled {
                true => node.into_iter().for_each(|node| self.raise(level, node)),
                false => (0..nodes.len()).for_each(|node| self.raise(level, node)),
            }
            // Of two calls that raise neighbours, at least one then sees both.
            fence(Ordering::SeqCst);
        }
        if !is_filled {
            // Beyond loom: as for the acquire above.
            self.is_filled.store(true, Ordering::Release);
        }
        let least = Timestamp::from_nanos(self.least_below(self.levels.len(), 0));
        Reading::Slowest(self.has_active.then_some(least))
    }
}

/// What [`Roster::update`] found.
pub(super) enum Reading {
    /// The least `newest` of the active sources, if there are any.
    Slowest(Option<Timestamp>),
    /// A source that the roster takes for idle has been heard from.
    Outdated,
}
