//! The default hasher.

use std::fmt;
use std::hash::{BuildHasher, Hasher, RandomState};

use foldhash::SharedSeed;
use foldhash::fast::{FoldHasher, SeedableRandomState};

/// The keyed stores' default hasher: foldhash, with a random seed for each store.
///
/// It is fast, and no list of colliding keys works in advance. Where an attacker can both choose keys
/// and time a long-running store, pass std's [`RandomState`] to the builder's `hasher`. Collisions
/// cost time, never correctness.
///
/// ```
/// use std::hash::BuildHasher;
/// use transom::DefaultHashBuilder;
///
/// let hasher = DefaultHashBuilder::default();
/// assert_eq!(hasher.hash_one("key"), hasher.clone().hash_one("key"));
/// ```
#[derive(Clone)]
pub struct DefaultHashBuilder(SeedableRandomState);

impl Default for DefaultHashBuilder {
    fn default() -> Self {
        // foldhash seeds itself from addresses and the time, and std from the operating system.
        Self(SeedableRandomState::with_seed(
            RandomState::new().hash_one(()),
            SharedSeed::global_random(),
        ))
    }
}

impl fmt::Debug for DefaultHashBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DefaultHashBuilder").finish_non_exhaustive()
    }
}

impl BuildHasher for DefaultHashBuilder {
    type Hasher = DefaultHasher;

    #[inline]
    fn build_hasher(&self) -> DefaultHasher {
        DefaultHasher(self.0.build_hasher())
    }
}

/// The [`Hasher`] that a [`DefaultHashBuilder`] builds. Its output may change in any release.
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
#[derive(Clone)]
pub struct DefaultHasher(FoldHasher<'static>);

// Leaves the seed out.
impl fmt::Debug for DefaultHasher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DefaultHasher").finish_non_exhaustive()
    }
}

macro_rules! forward {
    ($($write:ident($input:ty)),*) => {$(
        #[inline]
        fn $write(&mut self, input: $input) {
            self.0.$write(input);
        }
    )*};
}

impl Hasher for DefaultHasher {
    forward!(
        write(&[u8]),
        write_u8(u8),
        write_u16(u16),
        write_u32(u32),
        write_u64(u64),
        write_u128(u128),
        write_usize(usize)
    );

    #[inline]
    fn finish(&self) -> u64 {
        self.0.finish()
    }
}
