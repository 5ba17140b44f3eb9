//! The lock-free hash trie under every keyed store.
//!
//! It is shallow, goes by the top bits of the hash, and ends in small open-addressed tables. What those
//! hold is up to a [`Format`]: pointers in the [`index`](super::index), or [`records`](super::records).
//!
//! * A **leaf** that is crowded or sparse is rebuilt: it is frozen, its contents are copied into a leaf of
//!   the right size or a branch of new leaves, and its link is swapped.
//! * A **branch** whose leaves have become small is merged in the same way, by freezing its links.
//!
//! A frozen word never changes, so any thread that meets one can finish the job, and the CAS on the
//! parent's link picks whose copy stands. Readers ignore freezing: a frozen leaf holds what was true
//! at some moment of their call. No step touches more than one leaf's worth of keys, unless more
//! than that share 21 bits of hash, and none calls the user's `Hash` or `Eq`.

mod hash;
mod link;
mod node;
mod resize;
mod root;

pub(crate) use self::hash::{FAN_OUT, KeyHash};
pub(crate) use self::link::{LeafSize, pack, target};
pub(crate) use self::node::{Format, NewLeaf, RawLeaf};
pub(crate) use self::resize::{Copier, Successor};
pub(crate) use self::root::Trie;
