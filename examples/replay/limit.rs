//! Who a rate limit would have refused.

use std::cmp::Reverse;
use std::collections::HashMap;

use transom::{ConfigError, ManualClock, RateLimiter};

use crate::args::Limit;

const KEYS_SHOWN: usize = 10;

pub struct LimitReplay {
    limiter: RateLimiter<Vec<u8>>,
    pub limit: Limit,
    pub allowed: u64,
    pub refused: u64,
    refusals: HashMap<Box<[u8]>, u64>,
}

impl LimitReplay {
    pub fn new(limit: Limit, clock: &ManualClock) -> Result<Self, ConfigError> {
        let builder = RateLimiter::builder(limit.calls, limit.per);
        Ok(Self {
            limiter: builder.clock(clock.clone()).build()?,
            limit,
            allowed: 0,
            refused: 0,
            refusals: HashMap::new(),
        })
    }

    /// A limiter judges a call when it arrives, so a late row counts at the clock's time.
    pub fn feed(&mut self, key: &[u8]) {
        if self.limiter.check(key).is_allowed() {
            self.allowed += 1;
        } else {
            self.refused += 1;
            *self.refusals.entry(key.into()).or_default() += 1;
        }
    }

    pub fn refused_keys(&self) -> usize {
        self.refusals.len()
    }

    /// The keys with the most refusals, worst first, and then in the order of their bytes.
    pub fn most_refused(&self) -> Vec<(&[u8], u64)> {
        let mut keys: Vec<_> = self
            .refusals
            .iter()
            .map(|(key, &count)| (&**key, count))
            .collect();
        keys.sort_unstable_by_key(|&(key, count)| (Reverse(count), key));
        keys.truncate(KEYS_SHOWN);
        keys
    }
}
