//! The dataflow gives what a batch computation does, also across a kill and a change in the number of workers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::Duration;

use nexmark::event::Event;
use transom_dataflow::source::{Source, generator};
use transom_dataflow::{Answer, SLIDE, Session, WINDOW, checkpoints};

const RATE: u64 = 500;

/// Each query by its definition, over the events before second `end`, each taken once.
fn batch(end: u64) -> Vec<String> {
    let (mut bids, mut bids_by) = (Vec::new(), BTreeMap::<u64, Vec<u64>>::new());
    let (mut joined, mut sold, mut answers) = (Vec::new(), Vec::new(), Vec::new());
    for event in generator(RATE).take_while(|event| event.timestamp() < end * 1_000) {
        let second = event.timestamp() / 1_000;
        match event {
            Event::Person(person) => joined.push((second, person.id as u64)),
            Event::Auction(auction) => sold.push((second, auction.seller as u64)),
            Event::Bid(bid) => {
                bids.push((second, bid.auction as u64));
                bids_by
                    .entry(bid.bidder as u64)
                    .or_default()
                    .push(bid.date_time);
            }
        }
    }
    for window_end in (SLIDE..=end).step_by(SLIDE as usize) {
        let (window, mut counts) = (
            window_end.saturating_sub(WINDOW)..window_end,
            BTreeMap::new(),
        );
        for (_, auction) in bids.iter().filter(|(second, _)| window.contains(second)) {
            *counts.entry(*auction).or_default() += 1;
        }
        let most = counts.values().max().copied();
        let hot = counts.into_iter().filter(|&(_, bids)| Some(bids) == most);
        answers
            .extend(hot.map(|(auction, bids)| (window_end - 1, Answer::HotItem { auction, bids })));
    }
    for (joined_at, person) in joined {
        let sale = sold
            .iter()
            .find(|&&(at, seller)| seller == person && at / WINDOW == joined_at / WINDOW);
        answers.extend(sale.map(|&(at, _)| (at.max(joined_at), Answer::NewSeller { person })));
    }
    for (bidder, times) in bids_by {
        for times in times.chunk_by(|earlier, later| later - earlier < WINDOW * 1_000) {
            let (bids, first, last) = (times.len() as u64, times[0], times[times.len() - 1]);
            let session = Session { bids, first, last };
            answers.push((last / 1_000 + WINDOW, Answer::Session { bidder, session }));
        }
    }
    let lines = answers.iter().filter(|(second, _)| *second < end);
    sorted(lines.map(|(second, answer)| format!("{second} {answer:?}")))
}

fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    lines.sort_unstable();
    lines
}

struct Process {
    child: Child,
    output: PathBuf,
}

impl Process {
    fn start(directory: &Path, name: &str, args: &str) -> Self {
        let output = directory.join(name);
        let mut command = Command::new(env!("CARGO_BIN_EXE_transom-dataflow"));
        command.args(format!("--rate {RATE} {args}").split(' '));
        command
            .current_dir(directory)
            .stdout(File::create(&output).unwrap());
        let child = command.spawn().unwrap();
        Self { child, output }
    }

    /// Its answers for the seconds before `end`. A kill may have cut a later line, and Timely prints some of its own.
    fn lines_before(&self, end: u64) -> Vec<String> {
        let is_wanted = |line: &&str| {
            let second = line
                .split_once(' ')
                .and_then(|(second, _)| second.parse().ok());
            second.is_some_and(|second: u64| second < end)
        };
        let text = fs::read_to_string(&self.output).unwrap();
        text.lines().filter(is_wanted).map(String::from).collect()
    }

    fn finish(mut self) -> Vec<String> {
        assert!(self.child.wait().unwrap().success());
        self.lines_before(u64::MAX)
    }

    fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[test]
fn the_stores_and_stds_collections_drop_the_repeats_and_give_the_batchs_answers() {
    let delivered = Source::new(RATE, 20, 0, 1).deliveries(20).len() as u64;
    assert!(delivered > RATE * 11 / 10, "{delivered}");
    let (directory, expected) = (tempfile::tempdir().unwrap(), batch(45));
    for query in ["HotItem", "NewSeller", "Session"] {
        assert!(
            expected.iter().filter(|line| line.contains(query)).count() > 10,
            "{query}"
        );
    }
    for args in ["--seconds 45", "--seconds 45 -w 2 --std"] {
        let lines = Process::start(directory.path(), "output", args).finish();
        assert!(sorted(lines) == expected, "{args}");
    }
}

#[test]
fn two_processes_of_which_one_is_killed_resume_as_three_workers() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, state) = (directory.path(), directory.path().join("state"));
    fs::create_dir(&state).unwrap();
    let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let hosts = free.map(|listener| format!("{}\n", listener.local_addr().unwrap()));
    fs::write(directory.join("hosts"), hosts.concat()).unwrap();

    let mut processes = ["0", "1"].map(|process| {
        let args = format!("--state state --seconds 1000000 -n 2 -h hosts -p {process}");
        Process::start(directory, process, &args)
    });
    let latest = || checkpoints::latest(&state).unwrap();
    let has_progressed = (0..12_000).any(|_| {
        thread::sleep(Duration::from_millis(5));
        latest().0 > 2 * WINDOW
    });
    assert!(has_progressed);
    processes[1].kill();
    // A dataflow cannot go on without one of its processes.
    processes[0].kill();

    let (start, files) = latest();
    assert_eq!(files.len(), 2);
    let before = processes
        .each_ref()
        .map(|process| process.lines_before(start));
    assert!(before.iter().all(|lines| !lines.is_empty()));
    let end = start + 3 * WINDOW;
    let after = Process::start(
        directory,
        "resumed",
        &format!("--state state --seconds {end} -w 3"),
    )
    .finish();
    assert!(sorted([before.concat(), after].concat()) == batch(end));
    assert_eq!(latest().1.len(), 3);
}
