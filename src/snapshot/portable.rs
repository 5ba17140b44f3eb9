//! The bound on what a snapshot holds.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a snapshot can hold. Saving reads each record back, and restoring an older version checks its
/// shape, so both need both directions.
pub(super) trait Portable: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Portable for T {}
