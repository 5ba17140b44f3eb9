//! Charges, headers, refusals of the user's own, and layers on top of each other.

use std::future::{Ready, ready};
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;
use transom::{
    ManualClock, RateLimitBill, RateLimitCharge, RateLimitHeaders, RateLimitLayer, RateLimiter,
    RateLimiterBuilder,
};

use crate::{Inner, Limited, MINUTE, User};

/// Settles each request at the length of its user's name.
#[derive(Clone)]
struct Settling;

impl Service<Request<User>> for Settling {
    type Response = Response<String>;
    type Error = &'static str;
    type Future = Ready<Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<User>) -> Self::Future {
        if let Some(bill) = request.extensions().get::<RateLimitBill>() {
            bill.settle(request.body().len() as u64);
            bill.settle(999);
        }
        ready(Ok(Response::default()))
    }
}

pub fn build(builder: RateLimiterBuilder<User>, name: &str) -> RateLimiter<User> {
    builder
        .name(name)
        .clock(ManualClock::default())
        .build()
        .unwrap()
}

pub fn user(request: &Request<User>) -> User {
    request.body()
}

pub fn header(response: &Response<String>, name: &str) -> String {
    let values = response.headers().get_all(name).iter();
    values
        .map(|value| value.to_str().unwrap())
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn an_outer_layer_refunds_what_an_inner_one_refuses() {
    let hourly = build(RateLimiter::builder(50, 60 * MINUTE), "hourly");
    let burst = build(RateLimiter::builder(10, MINUTE), "burst");
    let inner = RateLimitLayer::new(burst, user).layer(Inner::default());
    let exempt = RateLimitLayer::with_charge(hourly.clone(), |_: &Request<User>| None).layer(inner);
    let mut service = RateLimitLayer::new(hourly.clone(), user).layer(exempt);
    assert_eq!(
        (0..1_000)
            .filter(|_| service.ask("ada").unwrap().status() == 200)
            .count(),
        10
    );
    assert_eq!(
        (hourly.peek("ada").remaining(), hourly.stats().refused),
        (40, 0)
    );
    let guard = build(RateLimiter::builder(5, MINUTE), "guard");
    let mut guarded = RateLimitLayer::new(guard.clone(), user)
        .without_refunds()
        .layer(service);
    assert_eq!(
        (
            guarded.wait_of("ada").as_str(),
            guard.peek("ada").remaining()
        ),
        ("60", 4)
    );
}

#[test]
fn a_request_that_is_served_is_not_refunded_for_a_copy_that_was_refused() {
    /// Sends each request twice, and answers with the first response.
    #[derive(Clone)]
    struct Hedged<S>(S);

    impl<S: Service<Request<User>>> Service<Request<User>> for Hedged<S> {
        type Response = S::Response;
        type Error = S::Error;
        type Future = S::Future;

        fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
            self.0.poll_ready(context)
        }

        fn call(&mut self, request: Request<User>) -> S::Future {
            (self.0.call(request.clone()), self.0.call(request)).0
        }
    }

    let [outer, inner] = [3, 1].map(|limit| build(RateLimiter::builder(limit, MINUTE), ""));
    let inner = Hedged(RateLimitLayer::new(inner, user).layer(Settling));
    let response = RateLimitLayer::new(outer.clone(), user)
        .layer(inner)
        .ask("ada");
    assert_eq!(
        (
            response.unwrap().status().as_u16(),
            outer.peek("ada").remaining()
        ),
        (200, 2)
    );
}

#[test]
fn a_new_key_in_a_full_limiter_waits_out_the_slot_too() {
    let limiter = build(
        RateLimiter::builder(1, MINUTE)
            .resolution(MINUTE)
            .max_keys(1),
        "",
    );
    let mut service = RateLimitLayer::new(limiter, user).layer(Settling);
    service.ask("ada").unwrap();
    assert_eq!(service.wait_of("bob"), "120");
}

#[test]
fn a_handler_settles_the_estimates_once_and_no_other_charge() {
    let limiters =
        ["fixed", "outer", "inner"].map(|name| build(RateLimiter::builder(100, MINUTE), name));
    let layer = |index: usize| {
        RateLimitLayer::with_charge(limiters[index].clone(), move |request: &Request<User>| {
            let charge = RateLimitCharge::new(user(request));
            Some(
                [
                    charge.clone().cost(7),
                    charge.clone().estimate(50),
                    charge.estimate(0),
                ][index]
                    .clone(),
            )
        })
        .headers(RateLimitHeaders::Ietf)
    };
    let response = layer(1)
        .layer(layer(0).layer(layer(2).layer(Settling)))
        .ask("ada")
        .unwrap();
    assert_eq!(
        limiters.each_ref().map(|it| it.peek("ada").remaining()),
        [93, 97, 97]
    );
    assert_eq!(
        header(&response, "ratelimit"),
        r#""inner";a=97;w=60, "fixed";a=93;w=60, "outer";a=97;w=60"#
    );
}

#[test]
fn the_ietf_headers_give_each_limit_of_the_request_and_keep_a_name_as_text() {
    let builder = RateLimiter::builder(5, Duration::from_millis(1_500)).and(9, Duration::MAX);
    let layer = RateLimitLayer::with_charge(
        build(builder, "a\"\\\n\u{e9}"),
        |request: &Request<User>| {
            (user(request) != "root")
                .then(|| RateLimitCharge::new(user(request)).limits(&[u64::MAX]))
        },
    );
    let mut service = layer.headers(RateLimitHeaders::Ietf).layer(Settling);
    let (response, name, most) = (
        service.ask("ada").unwrap(),
        r#"a\"\\U+000AU+00E9"#,
        "999999999999999",
    );
    assert_eq!(
        header(&response, "ratelimit-policy"),
        format!(r#""{name}-1";q={most};w=2, "{name}-2";q=9;w={most}"#)
    );
    assert_eq!(
        header(&response, "ratelimit"),
        format!(r#""{name}-2";a=8;w={most}"#)
    );
    assert!(service.ask("root").unwrap().headers().is_empty());
}

#[test]
fn the_x_headers_are_those_of_the_layer_that_refused_or_has_least_left() {
    let layer = |limit, per, cost| {
        let charge =
            move |request: &Request<User>| Some(RateLimitCharge::new(user(request)).cost(cost));
        RateLimitLayer::with_charge(build(RateLimiter::builder(limit, per), ""), charge)
            .headers(RateLimitHeaders::XRateLimit)
    };
    let mut service = layer(3, MINUTE, 1).layer(layer(25, 2 * MINUTE, 10).layer(Settling));
    let seen = [(); 3].map(|()| {
        let response = service.ask("ada").unwrap();
        ["limit", "remaining", "reset"]
            .map(|name| header(&response, &format!("x-ratelimit-{name}")))
            .join(" ")
    });
    assert_eq!(seen, ["3 2 60", "3 1 60", "25 5 120"]);
}

#[test]
fn the_users_refusal_gets_a_wait_unless_it_has_one_or_can_never_fit() {
    let charge = |request: &Request<User>| {
        Some(RateLimitCharge::new("all").cost(user(request).len() as u64))
    };
    let layer = RateLimitLayer::with_charge(build(RateLimiter::builder(3, MINUTE), ""), charge);
    let layer = layer.on_refusal(|request: &Request<User>, decision| {
        let response = Response::builder().status(503);
        let response = if user(request) == "bo" {
            response.header("retry-after", 5)
        } else {
            response
        };
        response
            .body(format!("{:?}", decision.reason().unwrap()))
            .unwrap()
    });
    let mut service = layer.layer(Settling);
    let seen = ["ada", "ada", "bo", "cyrus"].map(|user| {
        let response = service.ask(user).unwrap();
        format!(
            "{} {} {}",
            response.status().as_u16(),
            response.body(),
            header(&response, "retry-after")
        )
    });
    assert_eq!(
        seen,
        [
            "200  ",
            "503 OverLimit 60",
            "503 OverLimit 5",
            "503 NeverFits "
        ]
    );
}
