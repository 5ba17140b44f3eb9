//! [`RateLimiter`] as an HTTP middleware.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::stores::{DefaultHashBuilder, RateLimiter};

/// A tower layer that charges each request to a key of a [`RateLimiter`].
///
/// A request that is refused never reaches the inner service. It gets `429 Too Many Requests`, an
/// empty body, and a `Retry-After` in whole seconds, rounded up. For a new key at `max_keys` that is
/// the limiter's span, by which time every key that has gone quiet has left.
///
/// The [`Decision`](crate::Decision) is put in the extensions of an allowed request, and in those of
/// a refusal, for a handler or an outer layer that adds headers or a body.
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
pub struct RateLimitLayer<K, F, S = DefaultHashBuilder> {
    limiter: RateLimiter<K, S>,
    key: F,
}

impl<K, F, S> RateLimitLayer<K, F, S> {
    /// `key` picks each request's key. Every service that the layer wraps shares `limiter`.
    pub fn new<B>(limiter: RateLimiter<K, S>, key: F) -> Self
    where
        F: Fn(&Request<B>) -> K,
    {
        Self { limiter, key }
    }
}

impl<K, F: Clone, S> Clone for RateLimitLayer<K, F, S> {
    fn clone(&self) -> Self {
        Self {
            limiter: self.limiter.clone(),
            key: self.key.clone(),
        }
    }
}

impl<K, F, S> fmt::Debug for RateLimitLayer<K, F, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("limiter", &self.limiter)
            .finish_non_exhaustive()
    }
}

impl<I, K, F: Clone, S> Layer<I> for RateLimitLayer<K, F, S> {
    type Service = RateLimitService<I, K, F, S>;

    fn layer(&self, inner: I) -> Self::Service {
        RateLimitService {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that a [`RateLimitLayer`] makes of `I`. The layer's page has an example.
pub struct RateLimitService<I, K, F, S = DefaultHashBuilder> {
    inner: I,
    layer: RateLimitLayer<K, F, S>,
}

impl<I: Clone, K, F: Clone, S> Clone for RateLimitService<I, K, F, S> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<I: fmt::Debug, K, F, S> fmt::Debug for RateLimitService<I, K, F, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitService")
            .field("inner", &self.inner)
            .field("layer", &self.layer)
            .finish()
    }
}

impl<I, K, F, S, In, Out> Service<Request<In>> for RateLimitService<I, K, F, S>
where
    I: Service<Request<In>, Response = Response<Out>>,
    K: Hash + Eq + Clone + Send + Sync + 'static,
    F: Fn(&Request<In>) -> K,
    S: BuildHasher + Send + Sync + 'static,
    Out: Default,
{
    type Response = Response<Out>;
    type Error = I::Error;
    type Future = RateLimitFuture<I::Future, Out>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), I::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let RateLimitLayer { limiter, key } = &self.layer;
        let decision = limiter.check(&key(&request));
        let state = if decision.is_allowed() {
            request.extensions_mut().insert(decision);
            State::Allowed {
                future: self.inner.call(request),
            }
        } else {
            let wait = decision.retry_after().unwrap_or(limiter.per());
            let mut response = Response::new(Out::default());
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
            response
                .headers_mut()
                .insert(RETRY_AFTER, whole_seconds(wait).into());
            response.extensions_mut().insert(decision);
            State::Refused {
                response: Some(response),
            }
        };
        RateLimitFuture { state }
    }
}

fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs()
        .saturating_add(u64::from(wait.subsec_nanos() > 0))
}

pin_project! {
    /// The response of a [`RateLimitService`]. [`RateLimitLayer`] has an example.
    pub struct RateLimitFuture<F, B> {
        #[pin]
        state: State<F, B>,
    }
}

pin_project! {
    #[project = PinnedState]
    enum State<F, B> {
        Allowed { #[pin] future: F },
        Refused { response: Option<Response<B>> },
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for RateLimitFuture<F, B> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            PinnedState::Allowed { future } => future.poll(context),
            PinnedState::Refused { response } => {
                Poll::Ready(Ok(response.take().expect("polled after it was ready")))
            }
        }
    }
}

impl<F, B> fmt::Debug for RateLimitFuture<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitFuture").finish_non_exhaustive()
    }
}
