//! What a dedup would have caught, and how far apart repeats really came.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use transom::{ConfigError, Dedup, ManualClock, Rejection, Timestamp};

pub struct DedupReplay {
    dedup: Dedup<Vec<u8>>,
    pub horizon: Duration,
    pub firsts: u64,
    pub duplicates: u64,
    pub too_old: u64,
    /// The most keys remembered at once, which is the `max_len` that the log needs.
    pub peak_keys: usize,
    pub repeats: Repeats,
}

impl DedupReplay {
    pub fn new(horizon: Duration, clock: &ManualClock) -> Result<Self, ConfigError> {
        Ok(Self {
            dedup: Dedup::builder(horizon).clock(clock.clone()).build()?,
            horizon,
            firsts: 0,
            duplicates: 0,
            too_old: 0,
            peak_keys: 0,
            repeats: Repeats::default(),
        })
    }

    pub fn feed(&mut self, key: &[u8], time: Timestamp) -> Result<(), Rejection> {
        self.repeats.feed(key, time);
        match self.dedup.insert_at(key, time) {
            Ok(true) => {
                self.firsts += 1;
                // The length is exact after a sweep, and never too low before one.
                if self.dedup.len() > self.peak_keys {
                    self.dedup.sweep();
                    self.peak_keys = self.peak_keys.max(self.dedup.len());
                }
            }
            Ok(false) => self.duplicates += 1,
            Err(Rejection::TooOld) => self.too_old += 1,
            Err(other) => return Err(other),
        }
        Ok(())
    }
}

/// The gaps between one row of a key and its next. It remembers every key, since the repeats that
/// matter most are those that the horizon missed.
#[derive(Default)]
pub struct Repeats {
    keys: HashMap<Box<[u8]>, Seen>,
    /// How often each gap came, in nanoseconds cut to six significant digits to bound its size.
    gaps: BTreeMap<u64, u64>,
    pub count: u64,
    pub longest_gap: Duration,
    /// The longest time from a key's earliest row to its latest.
    pub longest_span: Duration,
}

struct Seen {
    previous: Timestamp,
    earliest: Timestamp,
    latest: Timestamp,
}

impl Repeats {
    fn feed(&mut self, key: &[u8], time: Timestamp) {
        let Some(seen) = self.keys.get_mut(key) else {
            let first = Seen {
                previous: time,
                earliest: time,
                latest: time,
            };
            self.keys.insert(key.into(), first);
            return;
        };
        let gap = time.as_nanos().abs_diff(seen.previous.as_nanos());
        *seen = Seen {
            previous: time,
            earliest: seen.earliest.min(time),
            latest: seen.latest.max(time),
        };
        let step = 10_u64.pow(gap.max(1).ilog10().saturating_sub(5));
        *self.gaps.entry(gap - gap % step).or_default() += 1;
        self.count += 1;
        self.longest_gap = self.longest_gap.max(Duration::from_nanos(gap));
        self.longest_span = self
            .longest_span
            .max(seen.latest.duration_since(seen.earliest));
    }

    /// The least gap that `percent` of all gaps are within. `None` if no key repeated.
    pub fn percentile(&self, percent: u64) -> Option<Duration> {
        let rank = (self.count * percent).div_ceil(100);
        let mut within = 0;
        self.gaps.iter().find_map(|(&gap, &count)| {
            within += count;
            (within >= rank).then(|| Duration::from_nanos(gap))
        })
    }
}
