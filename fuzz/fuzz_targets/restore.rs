//! Restores and merges each input, and opens it as a checkpoint: as it is, and with its checksums put right, so
//! that it reaches the stores.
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
    let file = tempfile::NamedTempFile::new().expect("there is a temporary directory");
    for bytes in [bytes, &sealed] {
        std::fs::write(&file, bytes).expect("it has room");
        let _ = exercise::open_and_use(file.path());
    }
});
