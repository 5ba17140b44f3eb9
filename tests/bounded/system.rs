//! Stand-ins for two of the C library's functions, which the standard library calls in their place.
//!
//! They exist only on Linux. Elsewhere no yield is counted, and the number of CPUs is the real one.

use std::cell::Cell;

thread_local! {
    static YIELDS: Cell<u64> = const { Cell::new(0) };
    static CPUS: Cell<Option<usize>> = const { Cell::new(None) };
}

/// How many times this thread yields its core during `work`.
pub fn yields_in(work: impl FnOnce()) -> u64 {
    let before = YIELDS.get();
    work();
    YIELDS.get() - before
}

/// During `work`, this thread is told that it may run on that many CPUs. A cgroup's quota still applies.
pub fn with_cpus<R>(cpus: usize, work: impl FnOnce() -> R) -> R {
    CPUS.set(Some(cpus));
    let result = work();
    CPUS.set(None);
    result
}

#[cfg(target_os = "linux")]
mod linux {
    use libc::{c_int, cpu_set_t, pid_t};

    use super::{CPUS, YIELDS};

    #[unsafe(no_mangle)]
    extern "C" fn sched_yield() -> c_int {
        YIELDS.set(YIELDS.get() + 1);
        // SAFETY: it has no preconditions.
        unsafe { libc::syscall(libc::SYS_sched_yield) as c_int }
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn sched_getaffinity(pid: pid_t, size: usize, set: *mut cpu_set_t) -> c_int {
        // SAFETY: the caller gives `size` bytes at `set`. Inside `with_cpus` that is std, which gives a whole set.
        unsafe {
            set.cast::<u8>().write_bytes(0, size);
            match CPUS.get() {
                Some(cpus) => (0..cpus).for_each(|cpu| libc::CPU_SET(cpu, &mut *set)),
                None if libc::syscall(libc::SYS_sched_getaffinity, pid, size, set) < 0 => {
                    return -1;
                }
                None => {}
            }
        }
        0
    }

    #[test]
    fn the_standard_library_calls_the_stand_ins() {
        assert_eq!(super::yields_in(std::thread::yield_now), 1);
        let cpus = super::with_cpus(1, std::thread::available_parallelism);
        assert_eq!(cpus.unwrap().get(), 1);
    }
}
