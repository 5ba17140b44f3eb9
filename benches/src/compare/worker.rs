//! A process that holds one row's store, and times a round whenever it is asked.
//!
//! It writes a line once its store is warm. Then it answers each line of input with a round's nanoseconds.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use super::Figure;
use crate::{Setup, Speed};

/// Short, so that the machine changes little between a round and the other side's.
const ROUND: Duration = Duration::from_millis(75);
/// Wins back the caches. It is also over the shortest `max_age` in real time, so that such a store is full again.
const SETTLE: Duration = Duration::from_millis(25);

/// The worker's own part. It returns when its input ends.
pub fn serve(speed: &Speed, setup: Setup) -> io::Result<()> {
    let (load, figure) = ((speed.sides[0].build)(setup)?, Figure::of(speed));
    writeln!(io::stdout(), "ready")?;
    for request in io::stdin().lines() {
        request?;
        load.settle(SETTLE);
        let nanos = match figure {
            Figure::Time => 1e9 / load.round(ROUND, false).rate,
            Figure::Tail(percentile) => {
                let latencies = load.round(ROUND, true).latencies;
                latencies.value_at_percentile(percentile) as f64
            }
        };
        writeln!(io::stdout(), "{nanos}")?;
    }
    Ok(())
}

/// A running worker, which is ended when this is dropped.
pub(super) struct Worker {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    /// Starts `program` on `row`, and waits until it is warm.
    pub(super) fn start(program: &Path, row: &str, setup: Setup) -> io::Result<Self> {
        let mut child = Command::new(program)
            .args(["--serve", row, "--threads", &setup.threads.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut worker = Self { child, answers };
        worker.answer()?;
        Ok(worker)
    }

    pub(super) fn round(&mut self) -> io::Result<f64> {
        writeln!(self.child.stdin.as_ref().expect("it is piped"))?;
        self.answer()?.trim().parse().map_err(io::Error::other)
    }

    fn answer(&mut self) -> io::Result<String> {
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            let status = self.child.wait()?;
            return Err(io::Error::other(format!("a worker ended with {status}")));
        }
        Ok(line)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Freeing a large store would only take time. A worker that has already ended has been reported.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
