//! Starts the service, drives it over HTTP, and restarts it.
#![cfg(unix)]

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use ureq::AsSendBody;
use ureq::http::request::Builder;
use ureq::http::{Request, Response};

struct Service {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    url: String,
}

fn command(directory: &Path, per: &str, idle: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_transom-service"));
    command
        .arg(directory)
        .args(["--port", "0", "--limit", "3", "--per", per, "--idle", idle]);
    command
}

impl Service {
    fn start(directory: &Path, idle: &str) -> Self {
        Self::run(command(directory, "3600", idle))
    }

    fn run(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut service = Self {
            child,
            output,
            url: String::new(),
        };
        service.url = service.line().strip_prefix("listening on ").unwrap().into();
        assert!(service.url.starts_with("http://127.0.0.1:"));
        service
    }

    fn line(&mut self) -> String {
        self.output.next().expect("the service is running").unwrap()
    }

    fn ask(&self, method: &str, path: &str) -> Response<String> {
        self.send(Request::builder().method(method), path, ())
    }

    fn send(&self, request: Builder, path: &str, body: impl AsSendBody) -> Response<String> {
        let client = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        let request = request.uri(format!("{}{path}", self.url));
        client
            .run(request.body(body).unwrap())
            .unwrap()
            .map(|mut body| body.read_to_string().unwrap())
    }

    /// Spends that many tokens. Gives the status, the body, and the `RateLimit` header without its waits.
    fn spend(&self, (user, plan): (&str, &str), tokens: usize) -> (u16, String, String) {
        let request = Request::post("/").header("x-tenant", "acme");
        let request = request.header("x-user", user).header("x-plan", plan);
        let response = self.send(request, "/echo", "a ".repeat(tokens));
        assert_eq!(
            response.status() == 429,
            response.headers().contains_key("retry-after")
        );
        let states = response.headers().get_all("ratelimit").iter();
        let states = states.map(|state| state.to_str().unwrap().split_once(";w=").unwrap().0);
        let states = states.collect::<Vec<_>>().join(", ");
        (response.status().as_u16(), response.into_body(), states)
    }

    fn stop(mut self, signal: libc::c_int) {
        // SAFETY: the call takes no pointer, and the id is that of a child that has not been reaped.
        let sent = unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
        assert_eq!(sent, 0);
        assert!(self.line().starts_with("saved to "));
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn the_limit_is_still_in_force_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let service = Service::start(directory.path(), "3600");
    assert_eq!(service.ask("GET", "/sessions/ada").status(), 404);
    assert_eq!(service.ask("POST", "/sessions/ada").status(), 201);
    service.stop(libc::SIGTERM);

    let service = Service::start(directory.path(), "3600");
    assert_eq!(
        service.ask("GET", "/sessions/ada").body(),
        "started from 127.0.0.1\n"
    );
    assert_eq!(service.ask("GET", "/sessions/ada").status(), 429);
    service.stop(libc::SIGINT);

    let service = Service::start(directory.path(), "3600");
    let refusal = service.ask("POST", "/sessions/bob");
    let wait: u64 = refusal.headers()["retry-after"]
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(refusal.status() == 429 && (1..=3_600).contains(&wait));
    assert!(
        service
            .ask("GET", "/latency")
            .body()
            .starts_with("3 requests ")
    );
    let metrics = service.ask("GET", "/metrics").into_body();
    for line in [
        r#"transom_entries_refused_total{store="limiter"} 1"#,
        r#"transom_entries_resident{store="sessions"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
}

#[test]
fn a_user_and_a_tenant_pay_for_what_was_served_also_across_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let service = Service::start(directory.path(), "3600");
    let (ada, bob) = (("ada", "free"), ("bob", "paid"));
    assert_eq!(service.ask("POST", "/echo").status(), 401);
    let states = r#""users-1";a=248, "tenants";a=498"#;
    assert_eq!(service.spend(ada, 2), (200, "a a\n".into(), states.into()));
    assert_eq!(
        [100, 500].map(|tokens| service.spend(ada, tokens).0),
        [200, 200]
    );
    service.stop(libc::SIGTERM);

    let service = Service::start(directory.path(), "3600");
    let text = "the user has 48 tokens left, and a request needs 100\n";
    let states = r#""users-1";a=48, "tenants";a=298"#;
    for _ in 0..10 {
        assert_eq!(service.spend(ada, 1), (429, text.into(), states.into()));
    }
    assert_eq!(
        service.spend(bob, 100).2,
        r#""users-1";a=2400, "tenants";a=198"#
    );
    assert_eq!(service.spend(bob, 100).0, 200);
    let text = "the tenant has 98 tokens left, and a request needs 100\n";
    assert_eq!(
        service.spend(bob, 1),
        (429, text.into(), r#""tenants";a=98"#.into())
    );

    let request = Request::post("/")
        .header("x-tenant", "other")
        .header("x-user", "ada");
    let response = service.send(request, "/echo", "a");
    let policies: Vec<_> = response
        .headers()
        .get_all("ratelimit-policy")
        .iter()
        .collect();
    assert_eq!(
        policies,
        [
            r#""users-1";q=250;w=600, "users-2";q=1000;w=86400"#,
            r#""tenants";q=500;w=3600"#
        ]
    );
    assert_eq!(response.headers()["ratelimit"], r#""users-1";a=249;w=600"#);
}

#[test]
fn requests_are_counted_under_their_routes_patterns_also_across_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let service = Service::start(directory.path(), "3600");
    for user in ["ada", "bo", "%22%7D%201%0Aforged", "over-the-limit"] {
        service.ask("GET", &format!("/sessions/{user}"));
    }
    assert_eq!(service.ask("GET", "/nowhere").status(), 404);
    assert_eq!(service.ask("POST", "/echo").status(), 401);
    service.stop(libc::SIGTERM);

    let service = Service::start(directory.path(), "3600");
    let metrics = service.ask("GET", "/metrics").into_body();
    let is_total = |line: &&str| line.contains(r#"window="1h",at_most="+Inf""#);
    let mut totals: Vec<_> = metrics.lines().filter(is_total).collect();
    totals.sort_unstable();
    assert_eq!(
        totals,
        [
            r#"route_requests{route="/echo",window="1h",at_most="+Inf"} 1"#,
            r#"route_requests{route="/sessions/{user}",window="1h",at_most="+Inf"} 4"#
        ]
    );
    let p99 = r#"route_latency_seconds{route="/echo",window="3d",percentile="99"} "#;
    assert!(metrics.contains(p99), "{metrics}");
}

#[test]
fn a_client_that_obeys_the_headers_is_never_refused() {
    let directory = tempfile::tempdir().unwrap();
    let service = Service::run(command(directory.path(), "1", "3600"));
    let (mut requests, mut waits) = (0, 0);
    while waits < 3 {
        let response = service.ask("POST", "/sessions/ada");
        assert_eq!(response.status(), 201);
        let state = response.headers()["ratelimit"].to_str().unwrap();
        let state = state.strip_prefix(r#""limiter";a="#).unwrap();
        let (available, window) = state.split_once(";w=").unwrap();
        if available == "0" {
            thread::sleep(Duration::from_secs(window.parse().unwrap()));
            waits += 1;
        }
        requests += 1;
        assert!(requests < 100, "the quota never runs out");
    }
    assert_eq!(service.ask("POST", "/sessions/ada").status(), 201);
}

#[test]
fn an_expiry_reaches_the_async_task_as_text() {
    let directory = tempfile::tempdir().unwrap();
    let mut service = Service::start(directory.path(), "1");
    assert_eq!(service.ask("POST", "/sessions/ada%0Abob").status(), 201);
    assert_eq!(service.line(), r#"session expired: "ada\nbob""#);
    assert_eq!(service.ask("GET", "/sessions/ada%0Abob").status(), 404);
}

#[test]
fn a_damaged_snapshot_stops_the_start_and_is_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    Service::start(directory.path(), "1").stop(libc::SIGTERM);
    let path = directory.path().join("limiter");
    let half = fs::read(&path).unwrap()[..30].to_vec();
    fs::write(&path, &half).unwrap();

    let output = command(directory.path(), "3600", "1").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && message.ends_with("limiter\": the snapshot is truncated\n"),
        "{message}"
    );
    assert_eq!(fs::read(&path).unwrap(), half);
}
