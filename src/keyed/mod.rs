//! What the two kinds of keyed table have in common: a [`call`] and its key, the loader,
//! and the engine that adds a hasher.

mod call;
mod engine;
pub(crate) mod index;
mod key;
#[cfg(feature = "serde")]
mod loader;
pub(crate) mod loan;
pub(crate) mod records;
pub(crate) mod table;
pub(crate) mod trie;

pub(crate) use self::call::{Call, Editor, KeyedTable, RoomSearch, WhenFull};
pub(crate) use self::engine::{HasTable, Keyed};
pub(crate) use self::key::{Key, Shareable};
#[cfg(feature = "serde")]
pub(crate) use self::loader::{LoadMode, Loadable, Loader};
