//! A request's way through one layer.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::header::RETRY_AFTER;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::charge::{Charger, RateLimitBill};
use super::headers::{Form, Names, RateLimitHeaders, retry_after, tells_quota, whole_seconds};
use super::layer::RateLimitLayer;
use super::refusal::{EmptyRefusal, Refuser};
use crate::per_cpu::engine::Handle;
use crate::stores::{Decision, DefaultHashBuilder, Refusal};

/// The service that a [`RateLimitLayer`] makes of `I`. The layer's page has an example.
pub struct RateLimitService<I, K, F, S = DefaultHashBuilder, R = EmptyRefusal> {
    pub(super) inner: I,
    pub(super) layer: RateLimitLayer<K, F, S, R>,
}

impl<I, K, F: Clone, S, R: Clone> Layer<I> for RateLimitLayer<K, F, S, R> {
    type Service = RateLimitService<I, K, F, S, R>;

    fn layer(&self, inner: I) -> Self::Service {
        RateLimitService {
            inner,
            layer: self.clone(),
        }
    }
}

impl<I: Clone, K, F: Clone, S, R: Clone> Clone for RateLimitService<I, K, F, S, R> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<I: fmt::Debug, K, F, S, R> fmt::Debug for RateLimitService<I, K, F, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitService")
            .field("inner", &self.inner)
            .field("layer", &self.layer)
            .finish()
    }
}

impl<I, K, F, S, R, In, Out> Service<Request<In>> for RateLimitService<I, K, F, S, R>
where
    I: Service<Request<In>, Response = Response<Out>>,
    K: Hash + Eq + Clone + Send + Sync + 'static,
    F: Charger<In, K>,
    S: BuildHasher + Send + Sync + 'static,
    R: Refuser<In, Out>,
{
    type Response = Response<Out>;
    type Error = I::Error;
    type Future = RateLimitFuture<I::Future, Out>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), I::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let (layer, limiter) = (&self.layer, &self.layer.limiter);
        let limits = limiter.engine().table.limits();
        let names = (layer.headers == Some(RateLimitHeaders::Ietf))
            .then(|| Names::claim(limiter.name(), limits, request.extensions_mut()));
        let Some(charge) = layer.charge.charge(&request) else {
            let (future, report) = (self.inner.call(request), None);
            return RateLimitFuture {
                state: Answer::Allowed { future, report },
            };
        };
        let charge = charge.capped(limits);
        let form = match names {
            Some(names) => Some(Form::ietf(names, limits, &charge.limits)),
            None => layer.headers.map(|_| Form::XRateLimit),
        };
        let state = match charge.request(limiter).reserve() {
            Ok(reservation) => {
                request.extensions_mut().insert(reservation.decision());
                let outer = request.extensions_mut().remove();
                let bill = RateLimitBill::new(reservation, charge.is_estimate, outer);
                request.extensions_mut().insert(bill.clone());
                let peek = (form.is_some() || !layer.refunds).then(|| {
                    let limiter = limiter.clone();
                    Box::new(move || charge.request(&limiter).peek()) as Peek
                });
                let refund = layer.refunds.then_some(bill);
                Answer::Allowed {
                    future: self.inner.call(request),
                    report: Some(Report { refund, peek, form }),
                }
            }
            Err(decision) => {
                let mut response = layer.refusal.respond(&request, decision);
                let (mut shown, mut wait) = (decision, decision.retry_after());
                if decision.reason() == Some(Refusal::Full) {
                    let now = limiter.now();
                    shown.0.reset_after = limits.deadline(now).wait(now);
                    wait = Some(shown.reset_after());
                }
                if let Some(wait) = wait {
                    (response.headers_mut().entry(RETRY_AFTER))
                        .or_insert(whole_seconds(wait).into());
                }
                if let Some(form) = form.filter(|_| tells_quota(&response)) {
                    form.write(&mut response, shown, false);
                }
                response.extensions_mut().insert(decision);
                Answer::Refused {
                    response: Some(response),
                }
            }
        };
        RateLimitFuture { state }
    }
}

/// Says whether the same request would be allowed again, and how its key stands.
type Peek = Box<dyn FnOnce() -> Decision + Send + Sync>;

/// What is left to do when an allowed request's response comes back.
struct Report {
    /// What to take back if an inner layer has refused it.
    refund: Option<RateLimitBill>,
    peek: Option<Peek>,
    form: Option<Form>,
}

impl Report {
    fn finish<B>(self, response: &mut Response<B>) {
        let inner = response.extensions().get::<Decision>();
        let was_refused = inner.is_some_and(|it| !it.is_allowed());
        if let Some(bill) = self.refund.filter(|_| was_refused) {
            bill.refund();
        }
        let Some(now) = self.peek.map(|peek| peek()) else {
            return;
        };
        let form = self.form.filter(|_| tells_quota(response));
        // The retry has to pass this layer too.
        if let Some(wait) = now.retry_after().map(whole_seconds)
            && (was_refused || form.is_some())
            && retry_after(response.headers()).is_some_and(|inner| inner < wait)
        {
            response.headers_mut().insert(RETRY_AFTER, wait.into());
        }
        if let Some(form) = form {
            form.write(response, now, was_refused);
        }
    }
}

pin_project! {
    /// The response of a [`RateLimitService`]. [`RateLimitLayer`] has an example.
    pub struct RateLimitFuture<F, B> {
        #[pin]
        state: Answer<F, B>,
    }
}

pin_project! {
    #[project = PinnedAnswer]
    enum Answer<F, B> {
        Allowed { #[pin] future: F, report: Option<Report> },
        Refused { response: Option<Response<B>> },
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for RateLimitFuture<F, B> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let response = match self.project().state.project() {
            PinnedAnswer::Allowed { future, report } => {
                let mut response = ready!(future.poll(context))?;
                if let Some(report) = report.take() {
                    report.finish(&mut response);
                }
                response
            }
            PinnedAnswer::Refused { response } => {
                response.take().expect("polled after it was ready")
            }
        };
        Poll::Ready(Ok(response))
    }
}

impl<F, B> fmt::Debug for RateLimitFuture<F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitFuture").finish_non_exhaustive()
    }
}
