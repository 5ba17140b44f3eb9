//! A `redis-server` of the test's own, on loopback, and as much of RESP as the tests need.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Stops the server when it is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // It may have stopped already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Redis {
    line: BufReader<TcpStream>,
    _process: Process,
}

impl Redis {
    pub fn start() -> Self {
        let free =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
        let address = free.expect("loopback has a free port");
        let child = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--save", "", "--port"])
            .arg(address.port().to_string())
            .current_dir(env!("CARGO_TARGET_TMPDIR"))
            .stdout(Stdio::piped())
            .spawn();
        let mut process = Process(child.expect("this test needs `redis-server` on the PATH"));

        // Its own word shows that the port is its own, and not another program's.
        let mut log = BufReader::new(process.0.stdout.as_mut().expect("it is piped"));
        let mut said = String::new();
        while !said.contains("Ready to accept connections") {
            let read = log.read_line(&mut said).expect("its log is text");
            assert!(read > 0, "redis-server stopped, saying {said:?}");
        }
        let line = TcpStream::connect(address).expect("the server is listening");
        line.set_read_timeout(Some(Duration::from_secs(60)))
            .expect("it is not zero");
        Self {
            line: BufReader::new(line),
            _process: process,
        }
    }

    /// Sends a command whose words need no quoting. Returns the numbers in the reply, flattened.
    pub fn call(&mut self, command: &str) -> Vec<u64> {
        let request = format!("{command}\r\n");
        self.line
            .get_mut()
            .write_all(request.as_bytes())
            .expect("the server is reading");
        let (mut numbers, mut lines_left) = (Vec::new(), 1);
        while lines_left > 0 {
            let mut line = String::new();
            self.line.read_line(&mut line).expect("the server answers");
            let number = |text: &str| {
                text.parse::<u64>()
                    .unwrap_or_else(|_| panic!("{command}: the reply has {line:?}"))
            };
            lines_left -= 1;
            match line.trim_end().split_at_checked(1) {
                Some(("$", "-1")) => {}
                Some(("$", _)) => lines_left += 1,
                Some(("*", len)) => lines_left += number(len),
                Some((":", integer)) => numbers.push(number(integer)),
                _ => numbers.push(number(line.trim_end())),
            }
        }
        numbers
    }

    /// For a command that answers with one integer.
    pub fn count(&mut self, command: &str) -> usize {
        let [count] = self.call(command)[..] else {
            panic!("{command}: the reply is not one number")
        };
        count as usize
    }

    /// For a command that answers with members and their scores. Returns (score, member) pairs.
    pub fn entries(&mut self, command: &str) -> Vec<(u64, u64)> {
        let numbers = self.call(&format!("{command} WITHSCORES"));
        numbers.chunks(2).map(|pair| (pair[1], pair[0])).collect()
    }
}
