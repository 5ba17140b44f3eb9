//! The layer, and its settings.

use std::fmt;

use http::{Request, Response};

use super::charge::{ByCharge, RateLimitCharge};
use super::headers::RateLimitHeaders;
use super::refusal::EmptyRefusal;
use crate::stores::{Decision, DefaultHashBuilder, RateLimiter};

/// A tower layer that charges each request to a key of a [`RateLimiter`].
///
/// A request that is refused never reaches the inner service. It gets `429 Too Many Requests`, an
/// empty body, and a `Retry-After` in whole seconds, rounded up. For a new key at `max_keys` that is
/// the limiter's longest span and its slot, by which time every key that has gone quiet has left. A cost that can
/// never fit gets no `Retry-After`. A gRPC request gets `200` and `grpc-status: 8` in place of the 429.
///
/// When layers are stacked, a request that an inner one refuses is refunded by the outer ones. They
/// know it by the `Decision` in the response's extensions, so any layer between them must pass those on.
///
/// The [`Decision`] is put in the extensions of an allowed request, with a [`RateLimitBill`](crate::RateLimitBill), and in
/// those of a refusal.
///
/// ```
/// use std::convert::Infallible;
/// use std::future::{Ready, ready};
/// use std::pin::pin;
/// use std::task::{Context, Poll, Waker};
/// use std::time::Duration;
///
/// use http::{Request, Response};
/// use tower_layer::Layer;
/// use tower_service::Service;
/// use transom::{ManualClock, RateLimitLayer, RateLimiter};
/// # struct Hello;
/// # impl Service<Request<()>> for Hello {
/// #     type Response = Response<String>;
/// #     type Error = Infallible;
/// #     type Future = Ready<Result<Response<String>, Infallible>>;
/// #     fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> { Poll::Ready(Ok(())) }
/// #     fn call(&mut self, _: Request<()>) -> Self::Future { ready(Ok(Response::new("hello".into()))) }
/// # }
/// # fn finish<F: Future>(future: F) -> F::Output {
/// #     let Poll::Ready(output) = pin!(future).poll(&mut Context::from_waker(Waker::noop())) else { panic!() };
/// #     output
/// # }
///
/// let limiter = RateLimiter::<String>::builder(1, Duration::from_millis(1_500))
///     .clock(ManualClock::default())
///     .build()?;
/// let by_path = RateLimitLayer::new(limiter, |request: &Request<()>| request.uri().path().to_owned());
/// let mut service = by_path.layer(Hello);
///
/// assert_eq!(finish(service.call(Request::new(())))?.status(), 200);
/// let refusal = finish(service.call(Request::new(())))?;
/// assert_eq!(refusal.status(), 429);
/// assert_eq!(refusal.headers()["retry-after"], "2");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct RateLimitLayer<K, F, S = DefaultHashBuilder, R = EmptyRefusal> {
    pub(super) limiter: RateLimiter<K, S>,
    pub(super) charge: F,
    pub(super) refusal: R,
    pub(super) headers: Option<RateLimitHeaders>,
    pub(super) refunds: bool,
}

impl<K, F, S> RateLimitLayer<K, F, S> {
    /// `key` picks each request's key, and each costs 1. Every service that the layer wraps shares `limiter`.
    pub fn new<B>(limiter: RateLimiter<K, S>, key: F) -> Self
    where
        F: Fn(&Request<B>) -> K,
    {
        Self {
            limiter,
            charge: key,
            refusal: EmptyRefusal,
            headers: None,
            refunds: true,
        }
    }
}

impl<K, F, S> RateLimitLayer<K, ByCharge<F>, S> {
    /// `charge` gives each request's key, cost and limits, or `None` to exempt it. [`RateLimitCharge`] has
    /// an example.
    pub fn with_charge<B>(limiter: RateLimiter<K, S>, charge: F) -> Self
    where
        F: Fn(&Request<B>) -> Option<RateLimitCharge<K>>,
    {
        Self {
            limiter,
            charge: ByCharge(charge),
            refusal: EmptyRefusal,
            headers: None,
            refunds: true,
        }
    }
}

impl<K, F, S, R> RateLimitLayer<K, F, S, R> {
    /// Tells the client its quota, in the response to each request that is not exempt.
    pub fn headers(self, headers: RateLimitHeaders) -> Self {
        Self {
            headers: Some(headers),
            ..self
        }
    }

    /// Keeps the charge for a request that an inner layer refuses, as a guard against floods should.
    pub fn without_refunds(self) -> Self {
        Self {
            refunds: false,
            ..self
        }
    }

    /// Has `respond` make the response to a refused request, its status too. The layer adds its
    /// [`headers`](Self::headers), and `Retry-After` unless that is set.
    pub fn on_refusal<G, In, Out>(self, respond: G) -> RateLimitLayer<K, F, S, G>
    where
        G: Fn(&Request<In>, Decision) -> Response<Out>,
    {
        RateLimitLayer {
            limiter: self.limiter,
            charge: self.charge,
            refusal: respond,
            headers: self.headers,
            refunds: self.refunds,
        }
    }
}

impl<K, F: Clone, S, R: Clone> Clone for RateLimitLayer<K, F, S, R> {
    fn clone(&self) -> Self {
        Self {
            limiter: self.limiter.clone(),
            charge: self.charge.clone(),
            refusal: self.refusal.clone(),
            headers: self.headers,
            refunds: self.refunds,
        }
    }
}

impl<K, F, S, R> fmt::Debug for RateLimitLayer<K, F, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("limiter", &self.limiter)
            .finish_non_exhaustive()
    }
}
