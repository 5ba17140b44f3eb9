//! A key or value whose every use loom can see.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::{cmp, fmt};

use loom::cell::UnsafeCell;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

thread_local! {
    /// All the threads of a model run on one real thread.
    static LIVE: Cell<usize> = const { Cell::new(0) };
}

/// A number in a loom cell. Making and dropping it are writes, and every other use is a read.
///
/// So a model fails if one is read before it is published, dropped while it may be read, dropped
/// twice, or never dropped.
pub struct Payload(UnsafeCell<Option<u64>>);

// SAFETY: it is written only through `&mut self`.
unsafe impl Sync for Payload {}

impl Payload {
    /// A payload that compares and hashes as `value`.
    pub fn new(value: u64) -> Self {
        LIVE.set(LIVE.get() + 1);
        Self(UnsafeCell::new(Some(value)))
    }

    /// Reads the number.
    #[track_caller]
    pub fn get(&self) -> u64 {
        // SAFETY: loom fails the model before a read that races with the drop.
        let value = self.0.with(|value| unsafe { value.read_volatile() });
        value.expect("a payload was read after its drop")
    }

    /// How many payloads of this run of the model have not been dropped.
    pub fn live() -> usize {
        LIVE.get()
    }

    pub(crate) fn start_counting() {
        LIVE.set(0);
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // SAFETY: `self` is borrowed mutably. The write is volatile so that it outlasts the free.
        self.0.with_mut(|value| unsafe {
            assert!((*value).is_some(), "a payload was dropped twice");
            value.write_volatile(None);
        });
        LIVE.set(LIVE.get() - 1);
    }
}

impl Clone for Payload {
    fn clone(&self) -> Self {
        Self::new(self.get())
    }
}

impl Hash for Payload {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.get().hash(state);
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for Payload {}

impl PartialOrd for Payload {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Payload {
    fn cmp(&self, other: &Self) -> cmp::Ordering {
        self.get().cmp(&other.get())
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.get().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u64::deserialize(deserializer).map(Self::new)
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({})", self.get())
    }
}
