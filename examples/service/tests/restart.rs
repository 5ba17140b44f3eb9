//! Starts the service, drives it over HTTP, and restarts, kills and replaces it.
#![cfg(unix)]

use std::io::{self, BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use ureq::AsSendBody;
use ureq::http::request::Builder;
use ureq::http::{Request, Response};

const PAYING: (&str, &str) = ("bob", "paid");

struct Service {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    url: String,
}

/// A service whose checkpoint is the file `name` in `directory`.
fn command_for(directory: &Path, name: &str, per: &str, idle: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_transom-service"));
    command.current_dir(directory).args([
        name, "--port", "0", "--limit", "3", "--per", per, "--idle", idle,
    ]);
    command
}

fn command(directory: &Path, per: &str, idle: &str) -> Command {
    command_for(directory, "state", per, idle)
}

impl Service {
    fn start(directory: &Path, idle: &str) -> Self {
        Self::run(command(directory, "3600", idle))
    }

    fn start_with(directory: &Path, name: &str, args: &[&str]) -> Self {
        let mut command = command_for(directory, name, "3600", "3600");
        command.args(args);
        Self::run(command)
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

    /// The tokens that the tenant has spent, as a request for none shows.
    fn spent(&self) -> u64 {
        let (_, _, states) = self.spend(PAYING, 0);
        500 - states.rsplit_once("a=").unwrap().1.parse::<u64>().unwrap()
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: the call takes no pointer, and the id is that of a child that has not been reaped.
        let sent = unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
        assert_eq!(sent, 0);
    }

    fn stop(mut self, signal: libc::c_int) {
        self.signal(signal);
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
fn a_damaged_checkpoint_stops_the_start_and_is_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    Service::start(directory.path(), "1").stop(libc::SIGTERM);
    let path = directory.path().join("state");
    let half = fs::read(&path).unwrap()[..30].to_vec();
    fs::write(&path, &half).unwrap();

    let output = command(directory.path(), "3600", "1").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && message.ends_with("state\": the snapshot is truncated\n"),
        "{message}"
    );
    assert_eq!(fs::read(&path).unwrap(), half);
}

/// Returns once a checkpoint that began after this call has been committed. The first may have been under way.
fn await_a_period(path: &Path) {
    let written_at = || fs::metadata(path).unwrap().modified().unwrap();
    for _ in 0..2 {
        let before = written_at();
        let has_changed = (0..6_000).any(|_| {
            thread::sleep(Duration::from_millis(5));
            written_at() != before
        });
        assert!(has_changed, "no checkpoint came");
    }
}

#[test]
fn a_kill_loses_no_more_than_one_period() {
    let directory = tempfile::tempdir().unwrap();
    let (mut saved, mut unsure) = (0, 0);
    for _ in 0..3 {
        let service = Service::start_with(directory.path(), "state", &["--period", "20"]);
        let spent = service.spent();
        assert!(
            (saved..=saved + unsure).contains(&spent),
            "{spent} of {saved}"
        );
        assert_eq!(service.spend(PAYING, 30).0, 200);
        await_a_period(&directory.path().join("state"));
        assert_eq!(service.spend(PAYING, 1).0, 200);
        service.signal(libc::SIGKILL);
        // A request that a checkpoint finds in flight has its estimate charged.
        (saved, unsure) = (spent + 30, 100);
    }
}

#[test]
fn a_deploy_forgets_no_charge_and_counts_none_twice() {
    let directory = tempfile::tempdir().unwrap();
    let [blue, copy] = ["blue", "copy"].map(|name| directory.path().join(name));
    let start_green = || Service::start_with(directory.path(), "green", &["--take-over", "blue"]);
    let mut old = Service::start_with(directory.path(), "blue", &["--period", "20"]);
    assert_eq!(old.ask("POST", "/sessions/ada").status(), 201);
    assert_eq!(old.spend(PAYING, 40).0, 200);
    await_a_period(&blue);

    // The old process has a request in flight, which it finishes as it drains.
    let mut slow = TcpStream::connect(old.url.strip_prefix("http://").unwrap()).unwrap();
    let head = "POST /echo HTTP/1.1\r\nhost: old\r\nx-tenant: acme\r\nx-user: cy\r\n";
    write!(
        slow,
        "{head}content-length: 4\r\nexpect: 100-continue\r\n\r\n"
    )
    .unwrap();
    slow.read_exact(&mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()])
        .unwrap();
    let mut new = start_green();
    old.signal(libc::SIGTERM);
    assert_eq!((new.spend(PAYING, 7).0, new.spent()), (200, 7));
    slow.write_all(b"a a ").unwrap();
    assert!(
        io::read_to_string(slow)
            .unwrap()
            .starts_with("HTTP/1.1 200")
    );
    assert!(old.line().starts_with("saved to "));

    assert_eq!(new.line(), r#"took over "blue""#);
    assert_eq!((new.spent(), blue.exists()), (49, false));
    assert_eq!(new.ask("GET", "/sessions/ada").status(), 200);
    drop(new);
    assert_eq!(start_green().spent(), 49);

    // A crash that comes after the merge has been saved leaves the old file, which is not merged again.
    let old = Service::start_with(directory.path(), "blue", &[]);
    assert_eq!(old.spend(PAYING, 3).0, 200);
    old.stop(libc::SIGTERM);
    fs::copy(&blue, &copy).unwrap();
    for _ in 0..2 {
        fs::copy(&copy, &blue).unwrap();
        let mut new = start_green();
        assert_eq!(new.line(), r#"took over "blue""#);
        assert_eq!((new.spent(), blue.exists()), (52, false));
        new.stop(libc::SIGTERM);
    }
}

#[test]
fn a_file_that_is_in_use_or_is_not_there_to_take_over_stops_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let _running = Service::start(directory.path(), "1");
    for (name, old, problem) in [
        ("state", "state", "another process"),
        ("next", "stat", "cannot take over \"stat\""),
        ("next", "next", "own file"),
    ] {
        let mut command = command_for(directory.path(), name, "1", "1");
        let output = command.args(["--take-over", old]).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains(problem),
            "{message}"
        );
    }
}
