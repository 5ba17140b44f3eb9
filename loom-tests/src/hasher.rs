//! Hashes that are the same on every run, as loom needs.

use std::hash::{BuildHasher, Hasher};

/// An unseeded hasher.
#[derive(Clone, Copy, Debug, Default)]
pub enum FixedHasher {
    /// Spreads keys over all the bits.
    #[default]
    Spread,
    /// A `u64` or [`Payload`](crate::Payload) is its own hash, so a model can choose its slots.
    Identity,
    /// All keys hash alike.
    Same,
}

/// The state of a [`FixedHasher`].
#[derive(Debug)]
pub struct State(FixedHasher, u64);

impl BuildHasher for FixedHasher {
    type Hasher = State;

    fn build_hasher(&self) -> State {
        State(*self, 0)
    }
}

impl Hasher for State {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        self.1 = self.1.rotate_left(8) ^ word;
    }

    fn finish(&self) -> u64 {
        match self.0 {
            FixedHasher::Spread => {
                let product = self.1.wrapping_mul(0x9E37_79B9_7F4A_7C15);
                product ^ (product >> 32)
            }
            FixedHasher::Identity => self.1,
            FixedHasher::Same => 0x5555_5555_5555_5555,
        }
    }
}
