//! Keys with one value and one deadline each, kept in the leaves of a [`trie`](super::trie): the engine of
//! `Dedup`, `TtlMap` and `WindowSet`.
//!
//! ```text
//!  leaf:  header | buckets, three to a word | records, sorted by deadline | records, as they came | free
//!                    │                         ▲
//!                    └── tag and number ───────┘       a record: deadline, hash, key, value, timestamp
//! ```
//!
//! # Rules
//!
//! * A write reserves a record, fills it, and **publishes** it by a CAS on a bucket. An overwrite does the
//!   same on the key's bucket, and a removal leaves a tombstone there for good. That CAS decides every race
//!   over a key, and its winner owns what the old record held, and reports it.
//! * A published record never changes. A rebuild copies it while readers use the old one, so it holds a key
//!   or a value *inline* only if that is known to be `Copy`, and otherwise a pointer. In these files that
//!   includes a value that [may be treated so](Inlining::of_unique_values).
//! * A write **loads the bucket, then reads the clock, then does its CAS**, and starts again if that fails.
//!   So it never acts on a time earlier than the state that it changes.
//! * A record that a write could extend is found expired only by that CAS, or by a rebuild that leaves it
//!   out. A stalled write loses to either.
//! * The user's closures run unpinned, on a [`lent`] value. The write that follows one compares [`version`]s.
//! * One timer stands for all of a leaf's records. [`timers`] has its rules.
//!
//! # What is compiled for each type
//!
//! A [`RecordTable`] has the look-ups and the write, which know the key and the value. Timers, rebuilds, eviction and
//! all the upkeep belong to the [`raw`] table inside it, which is one type. That reads records by their offsets, and
//! leaves what needs their types to the table's [`contents`].

#[cfg(feature = "serde")]
mod bulk;
mod calls;
mod contents;
mod eviction;
mod head;
mod held;
mod kind;
mod leaf;
mod lent;
mod loads;
mod observed;
mod owner;
mod pinned;
mod plan;
mod raw;
mod rebuild;
mod record;
mod retain;
mod shape;
mod sightings;
mod table;
mod terms;
mod timers;
mod version;
mod write;

pub(crate) use self::calls::Change;
pub(crate) use self::kind::{Budget, Draft, Kind, Limits};
pub(crate) use self::observed::Seen;
pub(crate) use self::pinned::{Pinned, RetainedKeys};
pub(crate) use self::shape::Inlining;
pub(crate) use self::sightings::{BATCH, Ids, Sighting};
pub(crate) use self::table::{RecordTable, Settings};
