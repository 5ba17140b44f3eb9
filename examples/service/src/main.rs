//! An axum service on loopback whose rate limit, sessions and latencies outlast a crash and a deploy.
//!
//! ```text
//! cargo run -p transom-service -- state
//! curl -i -X POST localhost:3000/sessions/ada    # starts a session; the 11th call in a minute gets 429
//! curl localhost:3000/sessions/ada               # keeps it alive
//! curl -i -H 'x-tenant: acme' -H 'x-user: ada' -d 'three more tokens' localhost:3000/echo
//! curl localhost:3000/latency
//! curl localhost:3000/metrics                    # the stores, and each route's percentiles and buckets
//! ```
//!
//! It saves the stores to the file `state` once a period, and on Ctrl-C or SIGTERM. The next start restores them.
//! To replace it with no pause, start another that has a file of its own, and then stop the first:
//!
//! ```text
//! cargo run -p transom-service -- next --port 3001 --take-over state
//! ```

mod checkpoints;
mod gateway;
mod percentiles;
mod routes;
mod stores;
mod sweeping;

use std::error::Error;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use clap::{ArgMatches, Command, arg, value_parser};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use transom::Metrics;

use checkpoints::Checkpoints;
use stores::{Settings, Stores};

#[tokio::main]
async fn main() -> ExitCode {
    let command = Command::new("transom-service")
        .about("A rate-limited service that survives restarts")
        .args([
            arg!(<FILE> "Where the checkpoint is kept").value_parser(value_parser!(PathBuf)),
            arg!(--period <MILLISECONDS> "The time between checkpoints")
                .value_parser(value_parser!(u64).range(1..))
                .default_value("5000"),
            arg!(--"take-over" <FILE> "Another process's checkpoint, to merge and remove once that has ended")
                .value_parser(value_parser!(PathBuf)),
            arg!(--port <PORT> "The port on 127.0.0.1, or 0 for any")
                .value_parser(value_parser!(u16))
                .default_value("3000"),
            arg!(--limit <N> "Requests for each address in a span")
                .value_parser(value_parser!(u64))
                .default_value("10"),
            arg!(--per <SECONDS> "The length of that span")
                .value_parser(value_parser!(u64))
                .default_value("60"),
            arg!(--idle <SECONDS> "How long an unused session lasts")
                .value_parser(value_parser!(u64))
                .default_value("30"),
        ]);
    match run(&command.get_matches()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: &ArgMatches) -> Result<(), Box<dyn Error>> {
    let path: &PathBuf = args.get_one("FILE").expect("it is required");
    let port: u16 = *args.get_one("port").expect("it has a default");
    let number = |name| *args.get_one::<u64>(name).expect("it has a default");
    let settings = Settings {
        limit: number("limit"),
        per: Duration::from_secs(number("per")),
        idle: Duration::from_secs(number("idle")),
    };

    // A listener must not block, so it only sends.
    let (sender, expired) = mpsc::channel();
    let checkpoints = Checkpoints::open(path, |last| Stores::open(last, settings, &sender))
        .map_err(|error| format!("cannot open {path:?}: {error}"))?;
    let stores = checkpoints.stores.clone();
    let (stop_reports, stopped) = oneshot::channel();
    let reports = tokio::spawn(sweeping::report_expiries(
        stores.sessions.clone(),
        expired,
        stopped,
    ));
    let mut tidying = JoinSet::new();
    tidying.spawn(sweeping::tidy(stores.limiter.clone()));
    tidying.spawn(sweeping::tidy(stores.users.clone()));
    tidying.spawn(sweeping::tidy(stores.tenants.clone()));
    tidying.spawn(sweeping::tidy(stores.latencies.clone()));
    tidying.spawn(sweeping::tidy(stores.routes.clone()));

    let exporter = PrometheusBuilder::new().install_recorder()?;
    let metrics = Metrics::new();
    metrics.add(&stores.limiter)?;
    metrics.add(&stores.users)?;
    metrics.add(&stores.tenants)?;
    metrics.add(&stores.sessions)?;
    metrics.add(&stores.latencies)?;
    metrics.add(&stores.routes)?;
    let by_route = stores.routes.clone();
    let router = routes::router(stores.clone(), move || {
        metrics.publish();
        exporter.render() + &percentiles::render(&by_route)
    });

    let stop = stop_signal()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|error| format!("cannot listen on port {port}: {error}"))?;
    let period = Duration::from_millis(number("period"));
    let checkpoints = checkpoints.start(period, args.get_one("take-over"))?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(
        listener,
        router.into_make_service_with_connect_info::<SocketAddr>(),
    )
    .with_graceful_shutdown(stop)
    .await?;

    // With requests and sweeps at an end, each session is either reported or saved, and not both.
    tidying.shutdown().await;
    drop(stop_reports);
    let expired = reports.await??;
    let checkpoints = tokio::task::block_in_place(|| checkpoints.stop());
    let saved = tokio::task::block_in_place(|| checkpoints.save());
    // A save delivers the notices that it cannot hold.
    sweeping::report(expired.try_iter().collect()).await?;
    saved?;
    println!("saved to {path:?}");
    Ok(())
}

/// The handlers are in place when this returns, so no signal after it is missed.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
