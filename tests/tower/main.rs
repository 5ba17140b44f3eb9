//! `RateLimitLayer`, around a service that counts what reaches it.
#![cfg(feature = "tower")]

mod draft;
mod stacked;

use std::cell::Cell;
use std::future::{Ready, ready};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;
use transom::{Decision, ManualClock, RateLimitLayer, RateLimiter, Refusal};

/// Answers with what is left of the limit, and fails for the user "broken".
#[derive(Clone, Default)]
struct Inner {
    calls: Rc<Cell<u32>>,
    is_busy: Rc<Cell<bool>>,
}

type User = &'static str;

impl Service<Request<User>> for Inner {
    type Response = Response<String>;
    type Error = &'static str;
    type Future = Ready<Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        if self.is_busy.get() {
            Poll::Pending
        } else {
            Poll::Ready(Ok(()))
        }
    }

    fn call(&mut self, request: Request<User>) -> Self::Future {
        self.calls.set(self.calls.get() + 1);
        let remaining = request.extensions().get::<Decision>().unwrap().remaining();
        ready(if *request.body() == "broken" {
            Err("inner")
        } else {
            Ok(Response::new(remaining.to_string()))
        })
    }
}

trait Limited:
    Service<Request<User>, Response = Response<String>, Error = &'static str> + Clone
{
    fn ask(&mut self, user: User) -> Result<Response<String>, &'static str> {
        let context = &mut Context::from_waker(Waker::noop());
        assert!(self.poll_ready(context).is_ready());
        let Poll::Ready(result) = pin!(self.call(Request::new(user))).poll(context) else {
            panic!("nothing waits")
        };
        result
    }

    /// The `Retry-After` of a request that must be refused.
    fn wait_of(&mut self, user: User) -> String {
        let response = self.ask(user).unwrap();
        assert_eq!(
            (response.status().as_u16(), response.body().as_str()),
            (429, "")
        );
        response.headers()["retry-after"]
            .to_str()
            .unwrap()
            .to_owned()
    }
}

impl<S: Service<Request<User>, Response = Response<String>, Error = &'static str> + Clone> Limited
    for S
{
}

/// Two requests in `per`, for up to two users.
fn limited(per: Duration) -> (impl Limited, Inner, ManualClock) {
    let (inner, clock) = (Inner::default(), ManualClock::default());
    let limiter = RateLimiter::<User>::builder(2, per)
        .max_keys(2)
        .clock(clock.clone())
        .build()
        .unwrap();
    let layer = RateLimitLayer::new(limiter, |request: &Request<User>| *request.body());
    (layer.layer(inner.clone()), inner, clock)
}

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn clones_share_a_limit_for_each_key_and_refusals_go_no_further() {
    let (mut service, inner, _) = limited(MINUTE);
    let remaining =
        ["ada", "bob", "ada"].map(|user| service.clone().ask(user).unwrap().into_body());
    assert_eq!(remaining, ["1", "1", "0"]);
    assert_eq!(
        (service.wait_of("ada").as_str(), inner.calls.get()),
        ("60", 3)
    );
}

#[test]
fn retry_after_is_rounded_up_and_is_long_enough() {
    let (mut service, _, clock) = limited(MINUTE);
    (0..2).for_each(|_| _ = service.ask("ada"));
    for (nanos, wait) in [(1, "60"), (999_999_999, "59"), (58_999_999_999, "1")] {
        clock.advance(Duration::from_nanos(nanos));
        assert_eq!(service.wait_of("ada"), wait);
    }
    clock.advance(Duration::from_nanos(1));
    assert_eq!(service.ask("ada").unwrap().status(), 200);

    let (mut forever, ..) = limited(Duration::MAX);
    (0..2).for_each(|_| _ = forever.ask("ada"));
    assert_eq!(forever.wait_of("ada"), u64::MAX.to_string());
}

#[test]
fn a_new_key_in_a_full_limiter_waits_one_span() {
    let (mut service, ..) = limited(MINUTE);
    ["ada", "bob"]
        .into_iter()
        .for_each(|user| _ = service.ask(user));
    assert_eq!(service.wait_of("cy"), "60");
    let refusal = service.ask("cy").unwrap();
    assert_eq!(
        refusal.extensions().get::<Decision>().unwrap().reason(),
        Some(Refusal::Full)
    );
}

#[test]
fn the_inner_services_errors_and_readiness_pass_through() {
    let (mut service, inner, _) = limited(MINUTE);
    assert_eq!(service.ask("broken").unwrap_err(), "inner");
    inner.is_busy.set(true);
    assert!(
        service
            .poll_ready(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
}
