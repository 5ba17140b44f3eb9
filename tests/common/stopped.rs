//! The test of lock-freedom: a thread stopped anywhere outside the allocator stops no other.
//!
//! A victim thread calls the store in a loop. At random moments it is sent a signal, whose handler
//! blocks wherever the victim happened to be. A second thread's calls must then finish before the
//! victim is let go.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};
use std::{mem, panic, process, ptr};

use super::heap;

/// Halts a thread that is looping over `victim(step)` 200 times, and at each halt requires
/// `others(halt)` to return on another thread. Both arguments count from 0.
///
/// `victim` should make one or a few calls, chosen by `step`. `others` should make every kind of
/// call, on the victim's keys, and enough of them to grow, trim and free. Neither may take a lock
/// of the test's own, or print.
pub fn check(victim: impl FnMut(u64) + Send, others: impl FnMut(u64) + Send) {
    Plan::default().check(victim, others);
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub halts: u64,
    /// How long `others` may take before it counts as blocked.
    pub patience: Duration,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            halts: 200,
            patience: Duration::from_secs(60),
        }
    }
}

impl Plan {
    /// See [`check`].
    pub fn check(self, mut victim: impl FnMut(u64) + Send, mut others: impl FnMut(u64) + Send) {
        install_handler();
        let (line, victims_line) = UnixStream::pair().expect("a socket pair");
        let (steps, over) = (&AtomicU64::new(0), &AtomicBool::new(false));
        let (name_victim, victims_name) = mpsc::channel();
        let (start, starts) = mpsc::channel();
        let (finish, finishes) = mpsc::channel();

        let blocked_at = thread::scope(|scope| {
            let victim = scope.spawn(move || {
                // Closed when the thread ends, which answers a signal that it never handled.
                let line = Connected::new(victims_line);
                // SAFETY: it has no preconditions.
                let name = unsafe { libc::pthread_self() };
                name_victim.send(name as usize).expect("it is awaited");
                while !over.load(Relaxed) {
                    victim(steps.load(Relaxed));
                    steps.fetch_add(1, Relaxed);
                }
                drop(line);
            });
            let others = scope.spawn(move || {
                for halt in starts {
                    others(halt);
                    finish.send(()).expect("the receiver outlives the scope");
                }
            });
            let remote = Remote {
                thread: &victim,
                name: victims_name.recv().expect("the victim starts") as libc::pthread_t,
                line,
                steps,
                patience: self.patience,
            };

            let mut blocked_at = None;
            for halt in 0..self.halts {
                if !remote.halt() {
                    break;
                }
                // If the other thread has panicked, the next line says so.
                let _ = start.send(halt);
                let outcome = finishes.recv_timeout(self.patience);
                remote.resume();
                if let Err(error) = outcome {
                    blocked_at = (error == RecvTimeoutError::Timeout).then_some(halt);
                    break;
                }
            }
            over.store(true, Relaxed);
            drop((start, remote));
            join([victim, others]);
            blocked_at
        });
        if let Some(halt) = blocked_at {
            panic!("a stopped thread blocked the others, at halt {halt}");
        }
    }
}

/// The controlling end of the victim.
struct Remote<'a> {
    thread: &'a ScopedJoinHandle<'a, ()>,
    name: libc::pthread_t,
    line: UnixStream,
    steps: &'a AtomicU64,
    patience: Duration,
}

impl Remote<'_> {
    /// Halts the victim in a later call than last time. Returns `false` if it has panicked.
    fn halt(&self) -> bool {
        let (resumed, steps) = (Instant::now(), self.steps.load(Relaxed));
        loop {
            thread::sleep(Duration::from_micros(fastrand::u64(1..100)));
            if self.thread.is_finished() {
                return false;
            }
            if self.steps.load(Relaxed) == steps {
                if resumed.elapsed() > self.patience.max(Plan::default().patience) {
                    abort("the victim's call does not return, with no thread stopped");
                }
                continue;
            }
            // SAFETY: the thread has been neither joined nor detached.
            unsafe { libc::pthread_kill(self.name, libc::SIGUSR1) };
            let mut halted = [0];
            match (&self.line).read_exact(&mut halted) {
                Ok(()) if halted == [0] => {}
                answer => return answer.is_ok(),
            }
        }
    }

    fn resume(&self) {
        (&self.line).write_all(&[0]).expect("the victim is waiting");
    }
}

/// Passes on the threads' panics. A thread that never ends cannot be left behind, so it aborts.
fn join(threads: [ScopedJoinHandle<'_, ()>; 2]) {
    let start = Instant::now();
    while !threads.iter().all(ScopedJoinHandle::is_finished) {
        if start.elapsed() > Plan::default().patience {
            abort("a call does not return, even after the victim was let go");
        }
        thread::sleep(Duration::from_millis(1));
    }
    for outcome in threads.map(ScopedJoinHandle::join) {
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    }
}

fn abort(why: &str) -> ! {
    // Not `eprintln!`, whose captured output an abort would lose.
    let _ = writeln!(io::stderr(), "{:?}: {why}", thread::current().name());
    process::abort()
}

thread_local! {
    /// On a victim, its end of the line to the controller.
    static LINE: Cell<Option<RawFd>> = const { Cell::new(None) };
}

/// Lends a line to this thread's signal handler.
struct Connected(UnixStream);

impl Connected {
    fn new(line: UnixStream) -> Self {
        LINE.set(Some(line.as_raw_fd()));
        Self(line)
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        LINE.set(None);
    }
}

/// Tells the controller whether it halts here, and if so waits for the word to go on.
extern "C" fn on_signal(_: libc::c_int) {
    let Some(line) = LINE.get() else { return };
    let halts = !heap::is_inside() && !thread::panicking();
    let mut byte = u8::from(halts);
    // SAFETY: both calls are allowed in a signal handler, the line is open, and the buffer is valid.
    unsafe {
        libc::write(line, (&raw const byte).cast(), 1);
        if halts {
            libc::read(line, (&raw mut byte).cast(), 1);
        }
    }
}

fn install_handler() {
    // SAFETY: zeroes are a valid `sigaction`, and the handler is async-signal-safe.
    let status = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as extern "C" fn(libc::c_int) as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut())
    };
    assert_eq!(status, 0, "sigaction: {}", io::Error::last_os_error());
}
