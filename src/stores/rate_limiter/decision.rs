//! A limiter's answer.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::engines::limiter::{Outcome, Verdict};

/// A [`RateLimiter`](crate::RateLimiter)'s answer to one call.
///
/// With several limits, the waits allow for them all. The other figures are those of the limit with the
/// least left, or of the longest span in a tie.
///
/// Two decisions are equal if their `reason`, `remaining` and `retry_after` are.
///
/// ```
/// use std::time::Duration;
/// use transom::{RateLimiter, Refusal};
///
/// let limiter = RateLimiter::<u32>::builder(10, Duration::from_secs(60)).build()?;
/// assert_eq!(limiter.check_n(&1, 4).remaining(), 6);
/// assert_eq!(limiter.check_n(&1, 7).reason(), Some(Refusal::OverLimit));
/// assert_eq!(limiter.check_n(&1, 11).reason(), Some(Refusal::NeverFits));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy)]
#[must_use = "the call may have been refused"]
pub struct Decision(pub(crate) Verdict);

impl Decision {
    /// Whether the call may go ahead.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.0.outcome == Outcome::Allowed
    }

    /// How much of the limit is left after this call. Nothing is while a booking or a task waits.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.0.remaining
    }

    /// For [`Refusal::OverLimit`], the exact wait until the same call fits, if no other is allowed
    /// first. Otherwise `None`.
    ///
    /// While tasks wait in `acquire`, it is the least that it can take to serve them and then this call.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        (self.0.outcome == Outcome::OverLimit).then(|| self.0.wait.into())
    }

    /// Why the call was refused, if it was.
    #[inline]
    pub fn reason(&self) -> Option<Refusal> {
        match self.0.outcome {
            Outcome::Allowed => None,
            Outcome::OverLimit => Some(Refusal::OverLimit),
            Outcome::NeverFits => Some(Refusal::NeverFits),
            Outcome::Full => Some(Refusal::Full),
        }
    }

    /// The limit that [`remaining`](Self::remaining) is of: the call's own, if it gave one.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.0.quota
    }

    /// That limit's span.
    #[inline]
    pub fn per(&self) -> Duration {
        self.0.per.into()
    }

    /// What counts against that limit, with this call if it was charged. An overdraft or a booking can
    /// make it more than the limit.
    #[inline]
    pub fn used(&self) -> u64 {
        self.0.used
    }

    /// The time until [`remaining`](Self::remaining) would rise, or zero if it is the whole of a limit.
    /// While tasks wait it is a lower bound, as [`retry_after`](Self::retry_after) is.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        self.0.reset_after.into()
    }
}

impl PartialEq for Decision {
    fn eq(&self, other: &Self) -> bool {
        let parts = |it: &Self| (it.reason(), it.remaining(), it.retry_after());
        parts(self) == parts(other)
    }
}

impl Eq for Decision {}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("remaining", &self.remaining())
            .field("reason", &self.reason())
            .field("retry_after", &self.retry_after())
            .field("limit", &self.limit())
            .field("used", &self.used())
            .field("per", &self.per())
            .field("reset_after", &self.reset_after())
            .finish()
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (limit, wait) = (self.limit(), Duration::from(self.0.wait));
        match self.0.outcome {
            Outcome::Allowed => write!(f, "allowed, with {} of {limit} left", self.remaining()),
            Outcome::OverLimit => write!(f, "over the rate limit: retry after {wait:?}"),
            Outcome::NeverFits => f.write_str("the cost is more than the whole of a rate limit"),
            Outcome::Full => f.write_str("the rate limiter has no room for a new key"),
        }
    }
}

/// So that `?` passes a refusal on.
impl Error for Decision {}

/// Why a [`RateLimiter`](crate::RateLimiter) refused a call.
///
/// ```
/// use std::time::Duration;
/// use transom::{RateLimiter, Refusal};
///
/// let limiter = RateLimiter::<u32>::builder(10, Duration::from_secs(60)).max_keys(1).build()?;
/// assert!(limiter.check(&1).is_allowed());
/// assert_eq!(limiter.check(&2).reason(), Some(Refusal::Full));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// The key has used too much of a limit for now, or a booking or a task is waiting for its turn.
    OverLimit,
    /// The cost is more than the whole of a limit.
    NeverFits,
    /// The key is new, and `max_keys` others are live, or are being added by calls in flight.
    Full,
}
