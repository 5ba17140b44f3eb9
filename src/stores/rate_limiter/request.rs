//! One call to a [`RateLimiter`], with its cost and its own limits.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use super::{Decision, RateLimiter, Reservation};
use crate::base::error::Rejection;
use crate::engines::limiter::{Answer, Demand, Outcome, Purpose, Verdict};
use crate::keyed::Key;
use crate::stores::common::DefaultHashBuilder;

/// A call that has yet to be made, from [`RateLimiter::request`]. It can be made any number of times.
///
/// ```
/// use std::time::Duration;
/// use transom::RateLimiter;
///
/// let limiter = RateLimiter::<String>::builder(10, Duration::from_secs(60)).build()?;
/// let upload = limiter.request("ada").cost(15).limits(&[20]);
/// assert_eq!(upload.peek().remaining(), 20);
/// assert_eq!(upload.check().remaining(), 5);
/// assert!(!upload.check().is_allowed());
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "a request does nothing until it is checked or reserved"]
pub struct RateLimitRequest<'a, K, Q: ?Sized = K, S = DefaultHashBuilder> {
    pub(super) limiter: &'a RateLimiter<K, S>,
    pub(super) key: &'a Q,
    pub(super) cost: u64,
    pub(super) limits: &'a [u64],
}

impl<'a, K, Q, S> RateLimitRequest<'a, K, Q, S>
where
    K: Borrow<Q> + Send + Sync + 'static,
    Q: Hash + Eq + ?Sized,
    S: BuildHasher + Send + Sync + 'static,
{
    /// What the call uses of each limit, in place of 1. A cost of 0 always passes.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Limits for this call in place of the builder's, in the builder's order. A short list leaves the
    /// rest as built, and extras are ignored.
    #[inline]
    pub fn limits(self, limits: &'a [u64]) -> Self {
        Self { limits, ..self }
    }

    /// Records the call, if all of it fits every limit. A cost of 0 records nothing.
    #[inline(always)] // so that the figures that the caller does not read are not computed
    pub fn check(&self) -> Decision
    where
        K: From<Q::Owned>,
        Q: ToOwned,
    {
        // The rest of the answer is dropped first, so that no unwinding needs it in memory.
        let verdict = self.ask(Purpose::Check).verdict;
        self.decide(verdict)
    }

    /// Whether [`check`](Self::check) would fit now. It records nothing, so
    /// [`remaining`](Decision::remaining) is all that the key has left. It ignores `max_keys`.
    pub fn peek(&self) -> Decision {
        let inner = &self.limiter.inner;
        let key = Key::existing(inner.hash(self.key), self.key);
        Decision(inner.table.answer(key, self.demand(Purpose::Peek)).verdict)
    }

    /// Like [`check`](Self::check), for a call whose cost can be corrected later.
    ///
    /// # Errors
    ///
    /// The decision, if it is a refusal.
    #[inline]
    pub fn reserve(&self) -> Result<Reservation<K>, Decision>
    where
        K: From<Q::Owned>,
        Q: ToOwned,
    {
        self.reserve_within(Duration::ZERO)
    }

    /// Like [`reserve`](Self::reserve), but a call that does not fit now is booked for the earliest time at
    /// which it does, behind earlier bookings and tasks that wait. The caller waits until
    /// [`ready_at`](Reservation::ready_at), which never moves.
    ///
    /// Until then the key's other calls, plain checks too, queue behind it. So a large cost is never starved.
    ///
    /// ```
    /// use std::time::Duration;
    /// use transom::{ManualClock, RateLimiter, Timestamp};
    ///
    /// let minute = Duration::from_secs(60);
    /// let limiter = RateLimiter::<u32>::builder(10, minute).clock(ManualClock::default()).build()?;
    /// assert!(limiter.check(&1).is_allowed());
    /// let booking = limiter.request(&1).cost(10).reserve_within(minute).unwrap();
    /// assert_eq!(booking.ready_at(), Timestamp::from_secs(60));
    /// assert_eq!(limiter.check(&1).retry_after(), Some(2 * minute));
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The refusal, if the call never fits, or only after more than `max_wait`.
    #[inline]
    pub fn reserve_within(&self, max_wait: Duration) -> Result<Reservation<K>, Decision>
    where
        K: From<Q::Owned>,
        Q: ToOwned,
    {
        self.conclude(self.ask(Purpose::Reserve(max_wait.into())))
    }

    #[inline]
    pub(super) fn demand(&self, purpose: Purpose) -> Demand<'a> {
        Demand {
            cost: self.cost,
            quotas: self.limits,
            purpose,
        }
    }

    /// Records the call if it is allowed. A refusal is not yet counted.
    #[inline(always)]
    pub(super) fn ask(&self, purpose: Purpose) -> Answer<K>
    where
        K: From<Q::Owned>,
        Q: ToOwned,
    {
        let inner = &self.limiter.inner;
        (inner.table).answer(inner.borrowed(self.key), self.demand(purpose))
    }

    /// The decision that the caller gets, which is counted if it is a refusal.
    #[inline(always)]
    fn decide(&self, verdict: Verdict) -> Decision {
        let table = &self.limiter.inner.table;
        match verdict.outcome {
            Outcome::Allowed => {}
            Outcome::Full => {
                _ = (table.context()).refuse(Rejection::Full, table.limits().longest().lifetime.per)
            }
            Outcome::OverLimit | Outcome::NeverFits => table.context().count_refusal(),
        }
        Decision(verdict)
    }

    /// What the caller of a reservation gets.
    #[inline]
    pub(super) fn conclude(&self, answer: Answer<K>) -> Result<Reservation<K>, Decision> {
        let decision = self.decide(answer.verdict);
        if !decision.is_allowed() {
            return Err(decision);
        }
        let claim = self.limiter.inner.policy.reserved_call(answer, self.cost);
        Ok(Reservation { claim, decision })
    }
}

impl<K, Q: ?Sized, S> Clone for RateLimitRequest<'_, K, Q, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, Q: ?Sized, S> Copy for RateLimitRequest<'_, K, Q, S> {}

impl<K, Q: ?Sized, S> fmt::Debug for RateLimitRequest<'_, K, Q, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitRequest")
            .field("cost", &self.cost)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
