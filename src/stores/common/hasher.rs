//! The default hasher.

/// The keyed stores' default hasher: std's, with a secret key for each store.
///
/// Clients who choose the keys, and can time the store or see its order, cannot learn which of them
/// collide. For keys that you trust, pass a faster one to the builder's `hasher`. Collisions cost time,
/// never correctness.
///
/// Under a hasher that gives hundreds of thousands of keys one hash, an insert panics.
///
/// ```
/// use std::time::Duration;
/// use transom::Dedup;
///
/// let builder = Dedup::<u64>::builder(Duration::from_secs(60));
/// let seen = builder.hasher(foldhash::fast::RandomState::default()).build()?;
/// assert_eq!(seen.insert(&7), Ok(true));
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub type DefaultHashBuilder = std::hash::RandomState;

/// The [`Hasher`](std::hash::Hasher) that a [`DefaultHashBuilder`] builds. Its output may change in any release.
///
/// ```
/// use std::hash::{BuildHasher, Hasher};
/// use transom::{DefaultHashBuilder, DefaultHasher};
///
/// let builder = DefaultHashBuilder::default();
/// let mut hasher: DefaultHasher = builder.build_hasher();
/// hasher.write_u64(7);
/// assert_eq!(hasher.finish(), builder.hash_one(7_u64));
/// ```
pub type DefaultHasher = std::hash::DefaultHasher;
