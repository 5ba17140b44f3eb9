//! Both sides of a run under callgrind: starting one, and marking the part of it that counts.

use std::process::Command;
use std::{env, fs};

/// Runs this program under callgrind with `option` and `row`, and returns the instructions that it ran inside
/// [`counted`]. The profile stays beside the program, for `callgrind_annotate`.
pub fn run_self(option: &str, row: &str) -> Result<u64, String> {
    let program =
        env::current_exe().map_err(|error| format!("cannot find this program: {error}"))?;
    let profile = program.with_file_name(format!("callgrind.{}", row.replace('/', ".")));
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet", "--instr-atstart=no"])
        .arg(format!("--callgrind-out-file={}", profile.display()))
        .arg(&program)
        .args([option, row])
        .output()
        .map_err(|error| format!("cannot run valgrind, which must be installed: {error}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{row} failed, {}\n{stderr}", output.status));
    }
    let text = fs::read_to_string(&profile)
        .map_err(|error| format!("cannot read {}: {error}", profile.display()))?;
    text.lines()
        .find_map(|line| line.strip_prefix("totals: ")?.trim().parse().ok())
        .filter(|&total| total > 0)
        .ok_or_else(|| format!("callgrind counted nothing in {row}"))
}

/// Runs `work` with callgrind's instrumentation on. Everything else runs many times as fast without it.
pub fn counted<R>(work: impl FnOnce() -> R) -> R {
    // From valgrind's `callgrind.h`.
    const START_INSTRUMENTATION: u64 = 0x4354_0004;
    const STOP_INSTRUMENTATION: u64 = 0x4354_0005;

    client_request(START_INSTRUMENTATION);
    let result = work();
    client_request(STOP_INSTRUMENTATION);
    result
}

/// `VALGRIND_DO_CLIENT_REQUEST_STMT` from `valgrind.h`, for a request with no arguments.
#[cfg(target_arch = "x86_64")]
fn client_request(request: u64) {
    let words = [request, 0, 0, 0, 0, 0];
    // SAFETY: The rotations add up to 128 bits, so on a processor these instructions change only the flags.
    // valgrind recognizes them, reads the six words at `rax`, and writes only `rdx`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3",
            "rol rdi, 13",
            "rol rdi, 61",
            "rol rdi, 51",
            "xchg rbx, rbx",
            in("rax") words.as_ptr(),
            inout("rdx") 0_u64 => _,
            options(nostack),
        );
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn client_request(_: u64) {
    panic!("instructions are counted only on x86-64, which the budgets are for");
}
