//! What draft 12 of the IETF's headers asks of a server, estimates beyond a plan, and gRPC.

use std::future::{Ready, ready};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;
use transom::{ManualClock, RateLimitCharge, RateLimitHeaders, RateLimitLayer, RateLimiter};

use crate::stacked::{build, header, user};
use crate::{Limited, MINUTE, User};

const IETF: RateLimitHeaders = RateLimitHeaders::Ietf;
const SECOND: Duration = Duration::from_secs(1);

/// Answers with what its function gives.
#[derive(Clone)]
struct Handler<F>(F);

impl<F: Fn() -> Response<String>> Service<Request<User>> for Handler<F> {
    type Response = Response<String>;
    type Error = &'static str;
    type Future = Ready<Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<User>) -> Self::Future {
        ready(Ok(self.0()))
    }
}

fn with(status: u16, name: &str, value: &str) -> Response<String> {
    let response = Response::builder().status(status).header(name, value);
    response.body(String::new()).unwrap()
}

#[test]
fn an_estimate_is_capped_at_the_least_limit_of_its_plan() {
    let builder = RateLimiter::builder(50_000, MINUTE).and(3_000, 60 * MINUTE);
    let limiter = build(builder, "tokens");
    let layer = RateLimitLayer::with_charge(limiter.clone(), |request: &Request<User>| {
        let charge = RateLimitCharge::new(user(request)).estimate(4_000);
        Some(match user(request) {
            "small" => charge.limits(&[1_000]),
            "barred" => charge.limits(&[0]),
            "final" => charge.cost(4_000),
            _ => charge,
        })
    });
    let mut service = layer.layer(Handler(Response::default));
    let seen = ["small", "usual", "barred", "final"].map(|user| {
        let status = service.ask(user).unwrap().status().as_u16();
        (status, limiter.peek(user).remaining())
    });
    assert_eq!(seen, [(200, 2_000), (200, 0), (429, 3_000), (429, 3_000)]);
}

#[test]
fn policy_names_differ_ignoring_case_and_stay_the_same() {
    let layer = |limit, name| {
        RateLimitLayer::new(build(RateLimiter::builder(limit, MINUTE), name), user).headers(IETF)
    };
    let inner = layer(7, "api").layer(layer(9, "API").layer(Handler(Response::default)));
    let mut service = layer(1, "api").layer(inner);
    let response = service.ask("ada").unwrap();
    assert_eq!(
        header(&response, "ratelimit-policy"),
        r#""API#3";q=9;w=60, "api#2";q=7;w=60, "api";q=1;w=60"#
    );
    assert_eq!(
        header(&response, "ratelimit"),
        r#""API#3";a=8;w=60, "api#2";a=6;w=60, "api";a=0;w=60"#
    );
    let refusal = service.ask("ada").unwrap();
    assert_eq!(header(&refusal, "ratelimit-policy"), r#""api";q=1;w=60"#);

    // A proxy's upstream may have the name too.
    for field in ["ratelimit-policy", "ratelimit"] {
        let upstream = Handler(move || with(200, field, r#"other;q=1, Api;q=5, "API#2";q=6"#));
        let response = layer(1, "api").layer(upstream).ask("ada").unwrap();
        assert!(header(&response, "ratelimit").ends_with(r#""api#3";a=0;w=60"#));
    }
}

#[test]
fn the_figures_are_those_at_the_time_of_the_response() {
    for (form, name, expected) in [
        (IETF, "ratelimit", r#""slow";a=6;w=10"#),
        (RateLimitHeaders::XRateLimit, "x-ratelimit-reset", "10"),
    ] {
        let clock = ManualClock::default();
        let builder = RateLimiter::<User>::builder(10, MINUTE).name("slow");
        let limiter = builder.clock(clock.clone()).build().unwrap();
        let layer = RateLimitLayer::new(limiter.clone(), user).headers(form);
        let slow = Handler(move || {
            clock.advance(50 * SECOND);
            assert!(limiter.check_n(&"ada", 3).is_allowed());
            Response::default()
        });
        let response = layer.layer(slow).ask("ada").unwrap();
        assert_eq!(header(&response, name), expected);
    }
}

#[test]
fn a_redirect_has_no_quota() {
    for form in [IETF, RateLimitHeaders::XRateLimit] {
        let layer = RateLimitLayer::new(build(RateLimiter::builder(1, MINUTE), "a"), user);
        let moved = Handler(|| with(302, "location", "/there"));
        let response = layer.headers(form).layer(moved).ask("ada").unwrap();
        assert!(response.headers().keys().eq(["location"]));
    }
}

#[test]
fn no_window_ends_after_retry_after() {
    let layer = |limit, per, name| {
        RateLimitLayer::new(build(RateLimiter::builder(limit, per), name), user).headers(IETF)
    };
    let second_answer = |outer: RateLimitLayer<_, _>| {
        let mut service = outer.layer(layer(1, SECOND, "burst").layer(Handler(Response::default)));
        let refusal = [(); 2].map(|()| service.ask("ada").unwrap());
        ["retry-after", "ratelimit"].map(|name| header(&refusal[1], name))
    };
    assert_eq!(
        second_answer(layer(2, 60 * MINUTE, "hour")),
        ["1", r#""burst";a=0;w=1, "hour";a=1;w=1"#]
    );
    // The refused request has used the hour up, so a retry after a second would be refused.
    assert_eq!(
        second_answer(layer(2, 60 * MINUTE, "hour").without_refunds()),
        ["3600", r#""burst";a=0;w=1, "hour";a=0;w=3600"#]
    );
    let busy = Handler(|| with(503, "retry-after", "5"));
    let response = layer(2, MINUTE, "a").layer(busy).ask("ada").unwrap();
    assert_eq!(header(&response, "ratelimit"), r#""a";a=1;w=5"#);
}

#[test]
fn a_handlers_retry_after_is_raised_if_the_retry_would_be_refused() {
    let answer = |status, form: Option<RateLimitHeaders>| {
        let layer = RateLimitLayer::new(build(RateLimiter::builder(1, MINUTE), "a"), user);
        let layer = form.into_iter().fold(layer, RateLimitLayer::headers);
        let busy = Handler(move || with(status, "retry-after", "5"));
        let response = layer.without_refunds().layer(busy).ask("ada").unwrap();
        ["retry-after", "ratelimit"].map(|name| header(&response, name))
    };
    assert_eq!(answer(503, Some(IETF)), ["60", r#""a";a=0;w=60"#]);
    // A response that tells no quota stays as it is.
    assert_eq!(answer(503, None), ["5", ""]);
    assert_eq!(answer(302, Some(IETF)), ["5", ""]);
}

#[test]
fn of_two_layers_with_as_much_left_the_x_headers_give_the_later_reset() {
    let layer = |per| {
        RateLimitLayer::new(build(RateLimiter::builder(1, per), ""), user)
            .headers(RateLimitHeaders::XRateLimit)
    };
    for [outer, inner] in [[MINUTE, SECOND], [SECOND, MINUTE]] {
        let mut service = layer(outer).layer(layer(inner).layer(Handler(Response::default)));
        assert_eq!(
            header(&service.ask("ada").unwrap(), "x-ratelimit-reset"),
            "60"
        );
    }
}

#[test]
fn a_grpc_call_is_refused_in_its_own_protocol() {
    let layer = RateLimitLayer::new(build(RateLimiter::builder(1, MINUTE), ""), user);
    let mut service = layer.layer(Handler(Response::default));
    service.ask("ada").unwrap();
    for (kind, expected) in [
        ("application/grpc", "200 8 application/grpc 60"),
        ("Application/GRPC+proto", "200 8 Application/GRPC+proto 60"),
        ("application/grpc-web", "200 8 application/grpc-web 60"),
        ("application/json", "429   60"),
        ("text", "429   60"),
    ] {
        let request = Request::builder().header("content-type", kind).body("ada");
        let future = pin!(service.call(request.unwrap()));
        let Poll::Ready(Ok(response)) = future.poll(&mut Context::from_waker(Waker::noop())) else {
            panic!("nothing waits")
        };
        let fields = ["grpc-status", "content-type", "retry-after"].map(|it| header(&response, it));
        let seen = format!("{} {}", response.status().as_u16(), fields.join(" "));
        assert_eq!(seen, expected);
    }
}
