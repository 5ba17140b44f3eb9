//! What a request is to be charged, and what it has been.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::{fmt, iter};

use http::Request;

use crate::engines::limiter::Limits;
use crate::stores::{RateLimitRequest, RateLimiter, Reservation};

/// A request's key, cost and limits, for [`RateLimitLayer::with_charge`](crate::RateLimitLayer::with_charge).
///
/// ```
/// use std::time::Duration;
/// use http::Request;
/// use transom::{RateLimitCharge, RateLimitHeaders, RateLimitLayer, RateLimiter};
///
/// #[derive(Clone)]
/// struct User { id: u64, is_paying: bool }
///
/// let tokens = RateLimiter::<u64>::builder(10_000, Duration::from_secs(60)).name("tokens").build()?;
/// let layer = RateLimitLayer::with_charge(tokens, |request: &Request<String>| {
///     // A request with no user is exempt.
///     let user = request.extensions().get::<User>()?;
///     let charge = RateLimitCharge::new(user.id).estimate(4_000);
///     Some(if user.is_paying { charge.limits(&[100_000]) } else { charge })
/// })
/// .headers(RateLimitHeaders::Ietf);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitCharge<K> {
    key: K,
    cost: u64,
    pub(super) is_estimate: bool,
    pub(super) limits: Vec<u64>,
}

impl<K> RateLimitCharge<K> {
    /// A cost of 1 for `key`, under the limiter's own limits.
    pub fn new(key: K) -> Self {
        Self {
            key,
            cost: 1,
            is_estimate: false,
            limits: Vec::new(),
        }
    }

    /// A cost that is final.
    pub fn cost(self, cost: u64) -> Self {
        Self {
            cost,
            is_estimate: false,
            ..self
        }
    }

    /// A cost that stands until the handler [settles](RateLimitBill::settle) the real one. It is capped at
    /// the least of the request's limits, so that a small plan is not refused for ever.
    ///
    /// A cost of 0 always passes, so estimate at least 1 if an overdrawn key is to be refused.
    pub fn estimate(self, cost: u64) -> Self {
        Self {
            cost,
            is_estimate: true,
            ..self
        }
    }

    /// Limits in place of the limiter's, as for [`RateLimitRequest::limits`](crate::RateLimitRequest::limits).
    pub fn limits(self, limits: &[u64]) -> Self {
        Self {
            limits: limits.to_vec(),
            ..self
        }
    }

    /// With an estimate that is no more than any limit. It stays above 0, which would pass a limit of 0.
    pub(super) fn capped(mut self, limits: &Limits) -> Self {
        if self.is_estimate {
            let built = limits.each().iter().enumerate();
            let quotas = built.map(|(index, limit)| self.limits.get(index).unwrap_or(&limit.quota));
            self.cost = quotas.fold(self.cost, |cost, &quota| cost.min(quota.max(1)));
        }
        self
    }

    pub(super) fn request<'a, S>(
        &'a self,
        limiter: &'a RateLimiter<K, S>,
    ) -> RateLimitRequest<'a, K, K, S>
    where
        K: Hash + Eq + Send + Sync + 'static,
        S: BuildHasher + Send + Sync + 'static,
    {
        limiter
            .request(&self.key)
            .cost(self.cost)
            .limits(&self.limits)
    }
}

/// The user's function, in either of its forms.
pub trait Charger<B, K> {
    fn charge(&self, request: &Request<B>) -> Option<RateLimitCharge<K>>;
}

impl<B, K, F: Fn(&Request<B>) -> K> Charger<B, K> for F {
    fn charge(&self, request: &Request<B>) -> Option<RateLimitCharge<K>> {
        Some(RateLimitCharge::new(self(request)))
    }
}

/// A function that gives a whole charge, and not only a key.
#[derive(Clone, Debug)]
pub struct ByCharge<F>(pub(super) F);

impl<B, K, F: Fn(&Request<B>) -> Option<RateLimitCharge<K>>> Charger<B, K> for ByCharge<F> {
    fn charge(&self, request: &Request<B>) -> Option<RateLimitCharge<K>> {
        self.0(request)
    }
}

/// A reservation, whatever its key's type.
trait Settle: Send + Sync {
    fn settle(&self, actual: u64);

    /// The cost as it stands.
    fn cost(&self) -> u64;
}

impl<K: Send + Sync + 'static> Settle for Reservation<K> {
    fn settle(&self, actual: u64) {
        self.claim.settle(actual);
    }

    fn cost(&self) -> u64 {
        self.claim.cost()
    }
}

/// One layer's charge.
struct BillItem<R: ?Sized> {
    outer: Option<RateLimitBill>,
    is_estimate: bool,
    reservation: R,
}

/// What the [`RateLimitLayer`](crate::RateLimitLayer)s have charged a request. It is in the request's
/// extensions, unless every layer exempted the request.
///
/// A clone may outlive the request, to settle once a streamed response has ended.
///
/// ```
/// use http::{Request, Response};
/// use transom::RateLimitBill;
///
/// fn handle(request: Request<String>) -> Response<String> {
///     let answer = request.body().to_uppercase();
///     if let Some(bill) = request.extensions().get::<RateLimitBill>() {
///         bill.settle(answer.len() as u64);
///     }
///     Response::new(answer)
/// }
/// # assert_eq!(handle(Request::new("a".into())).body(), "A");
/// ```
#[derive(Clone)]
pub struct RateLimitBill(Arc<BillItem<dyn Settle>>);

impl RateLimitBill {
    pub(super) fn new<K: Send + Sync + 'static>(
        reservation: Reservation<K>,
        is_estimate: bool,
        outer: Option<Self>,
    ) -> Self {
        Self(Arc::new(BillItem {
            outer,
            is_estimate,
            reservation,
        }))
    }

    /// Puts the request's real cost in the place of each layer's [`estimate`](RateLimitCharge::estimate).
    /// Other charges stay. Only the first call counts.
    pub fn settle(&self, actual: u64) {
        let estimates = self.items().filter(|item| item.is_estimate);
        estimates.for_each(|item| item.reservation.settle(actual));
    }

    /// Takes back the innermost layer's charge, unless it has been settled.
    pub(super) fn refund(&self) {
        self.0.reservation.settle(0);
    }

    fn items(&self) -> impl Iterator<Item = &BillItem<dyn Settle>> {
        iter::successors(Some(&*self.0), |item| Some(&*item.outer.as_ref()?.0))
    }
}

impl fmt::Debug for RateLimitBill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let costs: Vec<_> = self.items().map(|item| item.reservation.cost()).collect();
        f.debug_struct("RateLimitBill")
            .field("costs", &costs)
            .finish()
    }
}
