//! The records of the format.
//!
//! Snapshots outlive releases, so no field or variant here may be moved, removed or given another
//! type, and one that is added needs a new version. For the same reason they hold no other type of
//! this crate's. Times and intervals are in nanoseconds, and `u64::MAX` is never.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StoreKind {
    Window,
    WindowMap,
    RateLimiter,
    WindowSet,
    TtlMap,
    Dedup,
    TtlQueue,
    Rollup,
    RollupMap,
    /// A file of parts, and a part that holds one value.
    Checkpoint,
    Value,
}

impl StoreKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Window => "Window",
            Self::WindowMap => "WindowMap",
            Self::RateLimiter => "RateLimiter",
            Self::WindowSet => "WindowSet",
            Self::TtlMap => "TtlMap",
            Self::Dedup => "Dedup",
            Self::TtlQueue => "TtlQueue",
            Self::Rollup => "Rollup",
            Self::RollupMap => "RollupMap",
            Self::Checkpoint => "Checkpoint",
            Self::Value => "value",
        }
    }
}

/// Entries and floors come in timestamp order.
#[derive(Serialize, Deserialize)]
pub(crate) enum WindowRecord<V> {
    Entry {
        timestamp: u64,
        value: V,
    },
    /// The entries since the last floor have left, under this bound on age, and are yet to be reported.
    Floor {
        timestamp: u64,
        cause: FloorCause,
        max_age: u64,
    },
    RefuseBefore {
        timestamp: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FloorCause {
    Expired,
    Overflow,
    Removed,
}

/// For `WindowMap`, and with costs as values for `RateLimiter`.
#[derive(Serialize, Deserialize)]
pub(crate) enum LogRecord<K, V> {
    /// One of the last key's entries, which come in timestamp order.
    Entry {
        timestamp: u64,
        value: V,
    },
    /// The first `expired` of its entries had expired.
    Key {
        key: K,
        last_write: u64,
        expired: u64,
    },
    Settings {
        max_keys: Option<u64>,
    },
}

/// Members come in no order.
#[derive(Serialize, Deserialize)]
pub(crate) struct WindowSetRecord<M> {
    pub(crate) member: M,
    pub(crate) timestamp: u64,
    /// Among equal timestamps, the lower comes first.
    pub(crate) tie: u64,
    pub(crate) deadline: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TtlMapRecord<K, V> {
    pub(crate) key: K,
    pub(crate) value: V,
    pub(crate) last_write: u64,
    pub(crate) deadline: u64,
    /// How far a read extends the deadline, and the deadline that none extends.
    pub(crate) after_access: u64,
    pub(crate) ceiling: u64,
    pub(crate) end_of_life: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum DedupRecord<K> {
    Id {
        id: K,
        deadline: u64,
    },
    /// Ids stamped before `end` may have been remembered for no more than `horizon`.
    PastHorizon {
        end: u64,
        horizon: u64,
    },
    /// No id was stamped after `latest`.
    Settings {
        horizon: u64,
        latest: u64,
        max_len: Option<u64>,
    },
}

/// Items come in the order of their tickets' numbers.
#[derive(Serialize, Deserialize)]
pub(crate) struct TtlQueueRecord<T> {
    pub(crate) item: T,
    pub(crate) ticket_issuer: u64,
    pub(crate) ticket_number: u64,
    pub(crate) pushed_at: u64,
    pub(crate) ttl: u64,
    pub(crate) end_of_life: u64,
    /// The time of the push, or of the last renewal.
    pub(crate) started_at: u64,
    pub(crate) renewals: u64,
    /// When the grace after its prompt ends, if it has had one.
    pub(crate) grace_ends: Option<u64>,
}

/// Time slots come in order. Those that share a `last` are merged.
#[derive(Serialize, Deserialize)]
pub(crate) struct RollupRecord<S> {
    /// The last nanosecond of the time slot.
    pub(crate) last: u64,
    pub(crate) entries: u64,
    /// `None` if all the entries were skipped.
    pub(crate) summary: Option<S>,
    /// Not saved. The nanoseconds by which a load has yet to move the time slot, once it knows the resolution.
    #[serde(skip)]
    pub(crate) step: i64,
}

/// The tiers come first. A key's time slots follow it, by tier and then in order.
#[derive(Serialize, Deserialize)]
pub(crate) enum RollupMapRecord<K, S> {
    Slot {
        tier: u64,
        slot: RollupRecord<S>,
    },
    /// Its time slots that end before `expired_before` had expired. Only the last tier has any.
    Key {
        key: K,
        last_write: u64,
        expired_before: u64,
    },
    Tiers {
        max_ages: Vec<u64>,
    },
}
