//! The routes. Each has its percentiles. Those for sessions are also limited, and counted in `/latency`.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use axum::Router;
use axum::extract::{ConnectInfo, Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use transom::{RateLimitHeaders, RateLimitLayer};

use crate::stores::Stores;
use crate::{gateway, percentiles};

pub fn router(
    stores: Stores,
    scrape: impl Fn() -> String + Clone + Send + Sync + 'static,
) -> Router {
    let gateway = gateway::router(stores.users.clone(), stores.tenants.clone());
    let by_address = RateLimitLayer::new(stores.limiter.clone(), client);
    let by_route = middleware::from_fn_with_state(stores.routes.clone(), percentiles::time);
    Router::new()
        .route("/sessions/{user}", get(use_session).post(start_session))
        .route_layer(middleware::from_fn_with_state(stores.clone(), time))
        .route_layer(by_address.headers(RateLimitHeaders::Ietf))
        .route("/latency", get(latency))
        .route("/metrics", get(async move || scrape()))
        .with_state(stores)
        .merge(gateway)
        .route_layer(by_route)
}

/// Behind a proxy, take the key from what the proxy has authenticated instead.
fn client(request: &Request) -> IpAddr {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    peer.expect("the router is served with connect info").ip()
}

async fn time(State(stores): State<Stores>, request: Request, next: Next) -> Response {
    let start = Instant::now();
    let response = next.run(request).await;
    stores.latencies.insert(start.elapsed());
    response
}

async fn start_session(
    State(stores): State<Stores>,
    Path(user): Path<String>,
    request: Request,
) -> StatusCode {
    stores.sessions.insert(user, client(&request));
    StatusCode::CREATED
}

async fn use_session(
    State(stores): State<Stores>,
    Path(user): Path<String>,
) -> Result<String, StatusCode> {
    let address = stores.sessions.get(&user).ok_or(StatusCode::NOT_FOUND)?;
    Ok(format!("started from {address}\n"))
}

async fn latency(State(stores): State<Stores>) -> String {
    let mut latencies: Vec<_> = stores
        .latencies
        .read()
        .iter()
        .map(|(_, latency)| *latency)
        .collect();
    latencies.sort_unstable();
    let len = latencies.len();
    if len == 0 {
        return "0 requests in the last minute\n".into();
    }
    let [p50, p99] = [50, 99].map(|percent| latencies[(len * percent).div_ceil(100) - 1]);
    format!("{len} requests in the last minute: p50 {p50:?}, p99 {p99:?}\n")
}
