//! Two processes on loopback give the same output as one, and as a plain loop.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};

use transom_dataflow::{SECONDS, WINDOW, arrivals};

fn expected() -> Vec<String> {
    let (mut seen, mut spending, mut lines) =
        (HashSet::new(), HashMap::<_, Vec<_>>::new(), Vec::new());
    for second in 0..SECONDS {
        let mut payments = arrivals(second);
        payments.sort_unstable();
        for (card, id, cents) in payments {
            let mut verdict = "duplicate".to_owned();
            if seen.insert(id) {
                let window = spending.entry(card).or_default();
                window.retain(|(time, _)| second < time + WINDOW.as_secs());
                window.push((second, cents));
                let sum: u64 = window.iter().map(|(_, cents)| cents).sum();
                verdict = format!("{sum} cents in {} payments", window.len());
            }
            lines.push(format!("{second} card {card} payment {id}: {verdict}"));
        }
    }
    lines.sort_unstable();
    lines
}

/// Stops a process whose peer has failed, which would otherwise wait for it for ever.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Runs a process for each list of arguments, and returns their lines together, sorted.
fn run(directory: &Path, processes: &[&[&str]]) -> Vec<String> {
    let output = |process: usize| directory.join(process.to_string());
    let start = |(process, args): (usize, &&[&str])| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_transom-dataflow"));
        command
            .args(*args)
            .current_dir(directory)
            .stdout(File::create(output(process)).unwrap());
        Running(command.spawn().unwrap())
    };
    let mut lines = Vec::new();
    let running: Vec<_> = processes.iter().enumerate().map(start).collect();
    for (process, mut running) in running.into_iter().enumerate() {
        assert!(running.0.wait().unwrap().success());
        let text = fs::read_to_string(output(process)).unwrap();
        // Timely prints a line if its peer is not listening yet.
        let own: Vec<_> = text
            .lines()
            .filter(|line| line.contains(" card "))
            .map(String::from)
            .collect();
        assert!(
            own.iter().any(|line| line.ends_with("duplicate")),
            "each process has its share"
        );
        lines.extend(own);
    }
    lines.sort_unstable();
    lines
}

#[test]
fn two_processes_give_the_same_output_as_one() {
    let directory = tempfile::tempdir().unwrap();
    let one = run(directory.path(), &[&[]]);
    assert!(one == expected());

    let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let hosts = free.map(|listener| format!("{}\n", listener.local_addr().unwrap()));
    fs::write(directory.path().join("hosts"), hosts.concat()).unwrap();
    let [first, second] =
        ["0", "1"].map(|process| ["-n", "2", "-w", "2", "-h", "hosts", "-p", process]);
    assert!(run(directory.path(), &[&first, &second]) == one);
}
