//! The operating system's steady clock, with any time spent suspended.

/// Nanoseconds since some point before the process began. `Instant` would leave out a suspend.
#[cfg(any(target_os = "linux", target_vendor = "apple"))]
#[allow(unsafe_code)]
#[inline]
pub(super) fn uptime() -> u64 {
    #[cfg(target_os = "linux")]
    const CLOCK: libc::clockid_t = libc::CLOCK_BOOTTIME;
    #[cfg(target_vendor = "apple")]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC_RAW;

    // SAFETY: a `timespec` is integers, so zeros are valid. The call writes one through the pointer.
    let (status, time) = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        (libc::clock_gettime(CLOCK, &mut time), time)
    };
    assert!(status == 0, "the system has no steady clock");
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Nanoseconds since the first call, which a clock makes as it is built.
#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
pub(super) fn uptime() -> u64 {
    use std::sync::LazyLock;
    use std::time::Instant;

    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}
