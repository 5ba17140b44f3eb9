//! A hasher whose keys spread or collide.

use std::hash::{BuildHasher, Hasher};

/// A hasher that is the same on every run, chosen at run time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hashing {
    #[default]
    Spread,
    Colliding,
}

impl Hashing {
    pub const ALL: [Self; 2] = [Self::Spread, Self::Colliding];
}

pub struct Digest(Hashing, u64);

impl BuildHasher for Hashing {
    type Hasher = Digest;

    fn build_hasher(&self) -> Digest {
        Digest(*self, 0)
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        if self.0 == Hashing::Spread {
            self.1 = (self.1.rotate_left(23) ^ word).wrapping_mul(0xD6E8_FEB8_6659_FD93);
        }
    }

    fn finish(&self) -> u64 {
        self.1
    }
}
