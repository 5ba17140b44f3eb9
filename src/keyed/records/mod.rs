//! Keys with one value and one deadline each, kept in the leaves of a [`trie`](super::trie): the engine of
//! `Dedup`, `TtlMap` and `WindowSet`.
//!
//! ```text
//!  leaf:  header | slots, three to a word | records, sorted by deadline | records, as they came | free
//!                    │                       ▲
//!                    └── tag and number ─────┘        a record: deadline, hash, key, value, timestamp
//! ```
//!
//! # Rules
//!
//! * A write reserves a record, fills it, and **publishes** it by a CAS on a slot. An overwrite does the
//!   same on the key's slot, and a removal leaves a tombstone there for good. That CAS settles every race
//!   over a key, and its winner owns what the old record held, and reports it.
//! * A published record never changes. A rebuild copies it while readers use the old one, so it holds a key
//!   or a value *inline* only if that is known to be `Copy`, and otherwise a pointer.
//! * A write **loads the slot, then reads the clock, then does its CAS**, and starts again if that fails.
//!   So it never acts on a time earlier than the state that it changes.
//! * A record that a write could extend is found expired only by that CAS, or by a rebuild that leaves it
//!   out. A stalled write loses to either.
//! * The user's closures run unpinned, on a [`lent`] value. The write that follows one compares [`version`]s.
//! * One timer stands for all of a leaf's records. [`timers`] has its rules.

#[cfg(feature = "serde")]
mod bulk;
mod calls;
mod eviction;
mod held;
mod leaf;
mod lent;
mod loads;
mod pinned;
mod plan;
mod rebuild;
mod record;
mod shape;
mod sightings;
mod state;
mod timers;
mod version;
mod write;

pub(crate) use self::calls::Change;
use self::held::SharedBox;
use self::leaf::{Leaf, Leaves};
use self::loads::Loads;
pub(crate) use self::pinned::{Pinned, RetainedKeys, VersionRef};
pub(crate) use self::shape::Inlining;
use self::shape::Shape;
pub(crate) use self::sightings::{BATCH, Ids, Sighting};
pub(crate) use self::state::Seen;
use super::trie::{KeyHash, Trie};
use super::{KeyedTable, Shareable};
use crate::base::report::{Cause, Context, Reporter, panics};
use crate::base::sync::sized;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::{self};
use crate::per_cpu::{Amount, Locals};
use crate::reclaim::{DropQueue, Guard, OnceBox, Spares};

/// A leaf that this many bits of hash lead to is in a large table, of over 7,000 keys.
const LARGE_FROM_BITS: u32 = sized(8, 0) as u32;

/// What a table's records hold. No method may unwind.
pub(crate) trait Kind: Shareable + Sized {
    type Key: Shareable;
    type Value: Shareable;
    /// What notices lend beside the key.
    type Lent: Shareable;

    /// Without values a record is only a key and a deadline, and has no [`Limits`].
    const HAS_VALUES: bool = true;
    /// Whether reads may extend a value's deadline.
    const CAN_SLIDE: bool = false;
    /// Whether a view may hold on to a key, which must then stay where it is.
    const LENDS_KEYS: bool = false;

    fn lent<'a>(key: &'a Self::Key, value: &'a Self::Value) -> &'a Self::Lent;

    /// The timestamp to report for a record of a kind without values, which stores none.
    fn timestamp(&self, deadline: Deadline) -> Timestamp {
        deadline.timestamp()
    }

    /// Comes before a CAS that would take a value out. `leaves` is false for a [`Change::Amend`].
    ///
    /// A rebuild that drops expired records calls neither this nor `after_swap`. It drops none whose value
    /// has a destructor, so a kind that needs these two must have such a value.
    #[inline]
    fn before_swap(&self, _old: &Self::Value, _leaves: bool) {}

    /// Comes after that CAS, which `won` or lost.
    #[inline]
    fn after_swap(&self, _old: &Self::Value, _leaves: bool, _won: bool) {}
}

/// The rules that were in force when a value was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) after_access: Span,
    /// The deadline that no read extends: the earlier of its TTL's and its lifetime's.
    pub(crate) ceiling: Deadline,
    pub(crate) end_of_life: Deadline,
}

impl Limits {
    /// The limits of a value with a fixed deadline and no `max_lifetime`. A record need not store these.
    #[inline]
    pub(crate) fn only(deadline: Deadline) -> Self {
        Self {
            after_access: Span::FOREVER,
            ceiling: deadline,
            end_of_life: Deadline::NEVER,
        }
    }

    /// The deadline after a read at `now`.
    #[inline]
    pub(crate) fn extended(&self, now: Timestamp) -> Deadline {
        self.after_access.after(now).min(self.ceiling)
    }
}

/// A value that has not been published.
pub(crate) struct Draft<V> {
    pub(crate) value: V,
    pub(crate) timestamp: Timestamp,
    pub(crate) deadline: Deadline,
    pub(crate) limits: Limits,
}

impl<V> Draft<V> {
    #[inline]
    pub(crate) fn until(value: V, timestamp: Timestamp, deadline: Deadline) -> Self {
        let limits = Limits::only(deadline);
        Self {
            value,
            timestamp,
            deadline,
            limits,
        }
    }
}

type Weigh<K, V> = Box<dyn Fn(&K, &V) -> u64 + Send + Sync>;

/// A limit on the total weight of a table's entries.
pub(crate) struct Budget<K, V> {
    pub(crate) max_weight: u64,
    pub(crate) weigh: Weigh<K, V>,
}

/// The weight, in permits, of an entry that alone is over the budget.
const TOO_HEAVY: u64 = u64::MAX;

impl<K, V> Budget<K, V> {
    /// Permits are counted in units of this much weight.
    fn unit(&self) -> u64 {
        self.max_weight / Amount::MAX + 1
    }

    fn permits(&self) -> u64 {
        self.max_weight / self.unit()
    }

    fn permits_for(&self, key: &K, value: &V) -> u64 {
        match (self.weigh)(key, value) {
            weight if weight > self.max_weight => TOO_HEAVY,
            weight => weight.div_ceil(self.unit()).min(self.permits()),
        }
    }
}

pub(crate) struct Settings<K: Kind> {
    pub(crate) max_len: Option<usize>,
    pub(crate) budget: Option<Budget<K::Key, K::Value>>,
    pub(crate) inlining: Inlining<K::Key, K::Value>,
}

pub(crate) struct RecordTable<K: Kind> {
    trie: Trie<Leaves, 1>,
    shape: Shape<K>,
    locals: Locals<Self>,
    budget: Option<Budget<K::Key, K::Value>>,
    /// The keys that a view was the last to hold.
    drop_queue: DropQueue<SharedBox<K::Key>>,
    /// Made by the first load.
    loads: OnceBox<Loads<K::Key>>,
    pub(crate) kind: K,
    reporter: Reporter<K::Key, K::Lent>,
}

type Local<'t, K> = crate::per_cpu::Local<'t, RecordTable<K>>;
type Call<'t, K> = keyed::Call<'t, RecordTable<K>>;
type Editor<'g, 't, K> = keyed::Editor<'g, 't, RecordTable<K>>;

impl<K: Kind> RecordTable<K> {
    pub(crate) fn new(kind: K, reporter: Reporter<K::Key, K::Lent>, settings: Settings<K>) -> Self {
        let Settings {
            max_len,
            budget,
            inlining,
        } = settings;
        let shape = Shape::new(inlining);
        let entries = Amount::for_entries(max_len);
        let limit =
            (budget.as_ref()).map_or(entries, |budget| entries.and_weight(budget.permits()));
        Self {
            trie: Trie::new(|| rebuild::empty(&shape, &mut Spares::default())),
            shape,
            // SAFETY: leaves, keys, values and loads are read through a borrow of the table, or are counted.
            locals: unsafe { Locals::new(limit) },
            budget,
            drop_queue: DropQueue::new(),
            loads: OnceBox::new(),
            kind,
            reporter,
        }
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.reporter.context
    }

    /// The records that have not left. Exact after a sweep.
    pub(crate) fn len(&self) -> usize {
        self.locals.len()
    }

    /// Walks to the leaf for `hash`, and starts to load the slots that a look-up reads first.
    #[inline(always)]
    fn seek<'g>(&'g self, hash: KeyHash, guard: &'g Guard) -> Leaf<'g, K> {
        let descent = self.trie.descend(hash, guard);
        // SAFETY: the table's leaves all have its shape.
        let leaf = unsafe { Leaf::new(descent.leaf, &self.shape, descent.bits) };
        leaf.prefetch_slots(hash);
        leaf
    }

    /// Whether writes may let the leaf's expired records pile up until a rebuild drops them together.
    /// That is so only where no listener, value's destructor or weight would show the delay.
    fn is_lazy(&self, leaf: Leaf<'_, K>) -> bool {
        !std::mem::needs_drop::<K::Value>()
            && leaf.depth() >= LARGE_FROM_BITS
            && self.budget.is_none()
            && self.context().is_inline()
            && !self.reporter.is_watched(Cause::Expired)
    }
}

impl<K: Kind> KeyedTable for RecordTable<K> {
    fn locals(&self) -> &Locals<Self> {
        &self.locals
    }

    /// Makes room only by expiry. Eviction is left to the next attempt, since its victim is usually in the leaf that it writes.
    fn make_room(call: &mut Call<'_, K>, wanted: Amount, hash: KeyHash) {
        call.make_room(wanted, hash);
    }
}

/// A destructor that panics stops no other.
impl<K: Kind> Drop for RecordTable<K> {
    fn drop(&mut self) {
        self.trie.for_each_leaf(|leaf| {
            // SAFETY: the table's leaves all have its shape. A record that a slot names owns its value and a
            // count of its key, and nothing reads it any more.
            unsafe {
                for entry in Leaf::new(leaf, &self.shape, 0).all_occupied() {
                    panics::contain(|| drop(entry.record.withdraw_value()));
                    panics::contain(|| drop(entry.record.withdraw_key()));
                }
            }
        });
    }
}
