//! `WindowSet`, against a locked sorted set and against Redis.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use transom::{Clock, MonotonicClock, Timestamp, WindowSet};

use crate::input::{Spread, scramble};
use crate::{Foldhash, Load, Row, Setup, Target};

const MEMBERS: u64 = 100_000;
const MAX_AGE: Duration = Duration::from_hours(1);

pub(super) fn rows() -> Vec<Row> {
    vec![
        Row::speed(
            "window-set/rescore",
            "100 k members, re-scored at random",
            |setup| ours(setup, Spread::Uniform),
        )
        .peer(
            "`Mutex<(HashMap, BTreeSet)>`",
            &[Target::Throughput(0.8)],
            |setup| locked(setup, Spread::Uniform),
        )
        .optional_peer("Redis, pipelined", &[], redis),
        Row::crowded(
            "window-set",
            "100 k members, Zipf",
            |setup| ours(setup, Spread::Zipf),
            ("`Mutex<(HashMap, BTreeSet)>`", |setup| {
                locked(setup, Spread::Zipf)
            }),
        ),
        Row::tenfold("window-set/tenfold", "100 k members", MEMBERS, |clock| {
            let set = build(clock);
            move |n| assert!(set.insert(scramble(n)))
        }),
    ]
}

fn build(clock: impl Clock) -> WindowSet<u64, Foldhash> {
    WindowSet::<u64>::builder()
        .hasher(Foldhash::default())
        .max_age(MAX_AGE)
        .clock(clock)
        .build()
        .unwrap()
}

/// Each call moves a random member to the present, by the closure that its thread got from `mover`.
fn load<F: FnMut(u64) + Send + 'static>(
    setup: Setup,
    spread: Spread,
    mut mover: impl FnMut() -> F,
) -> Load {
    Load::new(setup, |thread| {
        let (mut insert, member) = (mover(), spread.draws(MEMBERS, thread));
        move |step| insert(member(step))
    })
    .warm(10 * MEMBERS)
}

fn ours(setup: Setup, spread: Spread) -> Load {
    let set = build(MonotonicClock::new());
    load(setup, spread, || {
        let set = set.clone();
        move |member| _ = set.insert(member)
    })
    .holding(move || set.stats().resident)
}

#[derive(Default)]
struct SortedSet {
    scores: HashMap<u64, Timestamp, Foldhash>,
    order: BTreeSet<(Timestamp, u64)>,
}

impl SortedSet {
    fn insert(&mut self, now: Timestamp, member: u64) {
        while let Some(&(_, oldest)) = self
            .order
            .first()
            .filter(|(score, _)| *score + MAX_AGE <= now)
        {
            self.order.pop_first();
            self.scores.remove(&oldest);
        }
        let score = self.scores.entry(member).or_insert(now);
        self.order.remove(&(*score, member));
        *score = now.max(*score);
        self.order.insert((*score, member));
    }
}

fn locked(setup: Setup, spread: Spread) -> Load {
    let (set, clock) = (Arc::<Mutex<SortedSet>>::default(), MonotonicClock::new());
    load(setup, spread, || {
        let (set, clock) = (Arc::clone(&set), clock.clone());
        move |member| {
            let now = clock.now();
            set.lock().insert(now, member);
        }
    })
    .holding(move || set.lock().order.len() as u64)
}

/// Each thread has a connection, and trims once for each pipeline. The server shares their cores.
fn redis(setup: Setup) -> io::Result<Load> {
    const PIPELINE: usize = 256;
    let (server, clock) = (Server::start()?, MonotonicClock::new());
    let load = load(setup, Spread::Uniform, || {
        let (mut connection, mut pipeline, clock) =
            (server.connect(), redis::pipe(), clock.clone());
        move |member| {
            let now = clock.now();
            pipeline
                .cmd("ZADD")
                .arg("set")
                .arg("GT")
                .arg(now.as_micros())
                .arg(member);
            if pipeline.len() == PIPELINE {
                pipeline
                    .cmd("ZREMRANGEBYSCORE")
                    .arg("set")
                    .arg("-inf")
                    .arg((now - MAX_AGE).as_micros());
                pipeline.exec(&mut connection).unwrap();
                pipeline.clear();
            }
        }
    });
    Ok(load.holding(move || {
        redis::cmd("ZCARD")
            .arg("set")
            .query(&mut server.connect())
            .unwrap()
    }))
}

/// A `redis-server` of the benchmark's own, on loopback, which saves nothing.
struct Server {
    process: Child,
    port: u16,
}

impl Server {
    fn start() -> io::Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let process = Command::new("redis-server")
            .args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--port",
                &port.to_string(),
            ])
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot run redis-server: {error}")))?;
        let mut server = Self { process, port };
        let mut last = String::new();
        // Its own word shows that the port is its own.
        for line in BufReader::new(server.process.stdout.as_mut().expect("it is piped")).lines() {
            last = line?;
            if last.contains("Ready to accept connections") {
                return Ok(server);
            }
        }
        Err(io::Error::other(format!(
            "redis-server stopped, saying {last:?}"
        )))
    }

    fn connect(&self) -> redis::Connection {
        let client = redis::Client::open(("127.0.0.1", self.port)).unwrap();
        client.get_connection().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It may have stopped already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
