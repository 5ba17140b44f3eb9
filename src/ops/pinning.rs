//! Pins the threads that this crate starts. A caller's thread is never pinned.

use core_affinity::CoreId;

/// The width of the system's affinity mask. `core_affinity` aborts the process on an id beyond it.
pub(super) const CORE_ID_LIMIT: usize = if cfg!(windows) { 64 } else { 1024 };

/// Whether one of this crate's threads is tied to a core, named by the system's id for it.
///
/// ```
/// use transom::{Pinning, Sweeper};
///
/// let sweeper = Sweeper::builder().build()?;
/// assert_eq!(sweeper.health().pinning, Pinning::NotAsked);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pinning {
    /// It runs on this core alone.
    Pinned(usize),
    /// The system would not pin it to this core, so it runs unpinned.
    Refused(usize),
    /// No core was named for it.
    NotAsked,
}

impl Pinning {
    /// Whether the thread is pinned.
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Pinned(_))
    }
}

pub(super) fn pin_this_thread(id: usize) -> Pinning {
    if id < CORE_ID_LIMIT && core_affinity::set_for_current(CoreId { id }) {
        Pinning::Pinned(id)
    } else {
        Pinning::Refused(id)
    }
}
