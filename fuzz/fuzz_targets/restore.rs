//! Restores each input as it is, and with its checksums put right, so that it reaches the stores.
#![no_main]

#[path = "../../tests/snapshot/exercise.rs"]
mod exercise;
#[path = "../../tests/snapshot/wire.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = exercise::restore_and_use(bytes, false);
    let sealed = wire::seal(wire::frames(bytes));
    for tight in [false, true] {
        let _ = exercise::restore_and_use(&sealed, tight);
    }
});
