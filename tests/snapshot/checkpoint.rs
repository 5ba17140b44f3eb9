//! Several snapshots and values in one file.

use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use tempfile::TempDir;
use transom::SnapshotError::{self, *};
use transom::{Checkpoint, CheckpointWriter, Dedup, DedupBuilder, Window};

use crate::common::{Meter, alone, for_each_seed, secs};
use crate::exercise::open_and_use;
use crate::files::{files_in, window_of};
use crate::{clock_at, wire};

/// What `write_sample` wrote. It is never written again.
const FIXTURE: &[u8] = include_bytes!("v3/state.checkpoint");

fn new_path() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("state");
    (directory, path)
}

fn ids() -> DedupBuilder<String> {
    Dedup::builder(secs(60)).clock(clock_at(1_000))
}

fn offsets() -> Vec<(String, u64)> {
    vec![("payments-0".into(), 17), ("payments-1".into(), 1 << 40)]
}

fn write_sample(path: &Path) {
    let seen = ids().build().unwrap();
    seen.insert("a").unwrap();
    let mut writer = CheckpointWriter::create(path).unwrap();
    seen.save(writer.part("ids").unwrap()).unwrap();
    writer.value("offsets", &offsets()).unwrap();
    writer.part("").unwrap();
    write!(writer.part("note").unwrap(), "any {}", ["bytes"][0]).unwrap();
    writer.commit().unwrap();
}

fn assert_is_sample(checkpoint: &Checkpoint) {
    let text = |name| io::read_to_string(checkpoint.part(name).unwrap()).unwrap();
    for _ in 0..2 {
        assert_eq!([text("note"), text("")], ["any bytes", ""]);
        assert_eq!(checkpoint.value("offsets").ok(), Some(offsets()));
        let seen = ids().restore(checkpoint.part("ids").unwrap()).unwrap();
        assert_eq!((seen.contains("a"), seen.len()), (true, 1));
    }
}

fn error_of(path: &Path, bytes: &[u8]) -> SnapshotError {
    fs::write(path, bytes).unwrap();
    Checkpoint::open(path).unwrap_err()
}

#[test]
fn the_fixture_and_a_new_checkpoint_give_their_parts_in_any_order() {
    let (_directory, path) = new_path();
    write_sample(&path);
    assert_is_sample(&Checkpoint::open(&path).unwrap());
    fs::write(&path, FIXTURE).unwrap();
    assert_is_sample(&Checkpoint::open(&path).unwrap());

    let frames = wire::frames(FIXTURE);
    assert_eq!(frames[..2], [&[9][..], b"\x03ids"]);
    assert_eq!(
        frames[frames.len() - 4..],
        [&b"\x04note"[..], b"any bytes", b"", b""]
    );
    assert_eq!(wire::seal_as(3, frames), FIXTURE);
}

#[test]
fn a_missing_file_directory_or_part_each_say_so() {
    let (_directory, path) = new_path();
    assert!(Checkpoint::open(&path).unwrap_err().is_not_found());
    assert!(
        !Checkpoint::open(path.join("deeper"))
            .unwrap_err()
            .is_not_found()
    );

    CheckpointWriter::create(&path).unwrap().commit().unwrap();
    let checkpoint = Checkpoint::open(&path).unwrap();
    for error in [
        checkpoint.part("ids").unwrap_err(),
        checkpoint.value::<u64>("ids").unwrap_err(),
    ] {
        assert!(matches!(error, MissingPart(_)) && !error.is_not_found());
        assert_eq!(
            error.to_string(),
            r#"the checkpoint has no part named "ids""#
        );
    }
}

#[test]
fn a_foreign_file_or_part_says_what_it_is() {
    let (_directory, path) = new_path();
    let found = |error| match error {
        WrongKind { found, .. } => found,
        other => panic!("{other}"),
    };
    assert!(matches!(error_of(&path, b"{}"), NotASnapshot));
    assert!(matches!(
        error_of(&path, &wire::checked([wire::preamble(4)])),
        NewerVersion { .. }
    ));
    assert_eq!(found(error_of(&path, &saved!(window_of(1)))), "Window");

    write_sample(&path);
    let checkpoint = Checkpoint::open(&path).unwrap();
    assert_eq!(
        found(ids().restore_from_path(&path).unwrap_err()),
        "Checkpoint"
    );
    assert_eq!(
        found(
            ids()
                .restore(checkpoint.part("offsets").unwrap())
                .unwrap_err()
        ),
        "value"
    );
    assert_eq!(found(checkpoint.value::<u64>("ids").unwrap_err()), "Dedup");
    assert!(matches!(
        checkpoint.value::<Vec<(String, i64)>>("offsets"),
        Err(WrongTypes)
    ));
}

#[test]
fn every_cut_and_every_flipped_bit_of_a_checkpoint_is_found_as_it_opens() {
    let (_directory, path) = new_path();
    for byte in 0..FIXTURE.len() {
        assert!(matches!(error_of(&path, &FIXTURE[..byte]), Truncated));
        let mut bytes = FIXTURE.to_vec();
        bytes[byte] ^= 1 << (byte % 8);
        match error_of(&path, &bytes) {
            NotASnapshot => assert!(byte < 8),
            Corrupt { offset, .. } => assert!((8..offset as usize + 4).contains(&byte)),
            other => panic!("byte {byte}: {other}"),
        }
    }
    assert!(matches!(
        error_of(&path, &[FIXTURE, b"\n"].concat()),
        Malformed(_)
    ));
}

/// The seeded version of `fuzz/`.
#[test]
fn random_damage_to_a_checkpoint_never_panics() {
    let ((_directory, path), mut opened) = (new_path(), 0);
    for_each_seed(300, |rng| {
        let mut frames = wire::frames(FIXTURE);
        let [one, other] = [(); 2].map(|()| rng.usize(..frames.len()));
        match rng.u8(..4) {
            0 => frames.swap(one, other),
            1 => frames.insert(one, frames[other].clone()),
            2 => frames[one].push(rng.u8(..)),
            _ => _ = frames[one].pop(),
        }
        fs::write(&path, wire::seal(frames)).unwrap();
        opened += u32::from(open_and_use(&path).is_ok());
    });
    assert!(opened > 0);
}

#[test]
fn a_name_that_is_refused_adds_no_part() {
    let (_directory, path) = new_path();
    let mut writer = CheckpointWriter::create(&path).unwrap();
    writer.value("offset", &1_u64).unwrap();
    assert!(matches!(writer.value("offset", &2_u64), Err(DuplicatePart(name)) if name == "offset"));
    writer.commit().unwrap();

    let checkpoint = Checkpoint::open(&path).unwrap();
    assert_eq!(checkpoint.value::<u64>("offset").unwrap(), 1);
}

#[test]
fn a_writer_that_is_dropped_leaves_the_last_checkpoint_and_no_other_file() {
    let (directory, path) = new_path();
    write_sample(&path);
    let mut writer = CheckpointWriter::create(&path).unwrap();
    window_of(20_000).save(writer.part("ids").unwrap()).unwrap();
    assert_is_sample(&Checkpoint::open(&path).unwrap());
    drop(writer);
    assert_is_sample(&Checkpoint::open(&path).unwrap());
    assert_eq!(files_in(directory.path()), 1);
}

#[test]
fn two_writers_to_one_path_never_mix_and_neither_does_a_reader() {
    let (directory, path) = new_path();
    let mut writers = [1, 2].map(|n: u8| (n, CheckpointWriter::create(&path).unwrap()));
    for name in ["a", "b"] {
        for (n, writer) in &mut writers {
            writer
                .part(name)
                .unwrap()
                .write_all(&[*n; 200_000])
                .unwrap();
        }
    }
    let checkpoints = writers.map(|(n, writer)| {
        writer.commit().unwrap();
        (n, Checkpoint::open(&path).unwrap())
    });
    thread::scope(|scope| {
        for (n, checkpoint) in &checkpoints {
            for name in ["a", "b"] {
                scope.spawn(move || {
                    let mut bytes = Vec::new();
                    checkpoint
                        .part(name)
                        .unwrap()
                        .read_to_end(&mut bytes)
                        .unwrap();
                    assert!(bytes == [*n; 200_000]);
                });
            }
        }
    });
    assert_eq!(files_in(directory.path()), 1);
}

#[test]
#[cfg(unix)]
fn a_full_disk_leaves_the_last_checkpoint_whole_even_if_its_error_is_ignored() {
    alone(|| {
        let (directory, path) = new_path();
        write_sample(&path);
        let mut writer = CheckpointWriter::create(&path).unwrap();
        let save = || window_of(20_000).save(writer.part("ids")?);
        let failure = crate::files::on_a_full_disk(save).unwrap_err();
        for error in [failure, writer.commit().unwrap_err()] {
            assert!(error.to_string().contains("state"), "{error}");
            assert!(matches!(error, Io(error) if error.kind() == io::ErrorKind::FileTooLarge));
        }
        assert_is_sample(&Checkpoint::open(&path).unwrap());
        assert_eq!(files_in(directory.path()), 1);
    });
}

#[test]
fn a_checkpoint_streams_in_both_directions() {
    const LEN: u64 = 8 << 20;
    alone(|| {
        let ((_directory, path), meter) = (new_path(), Meter::new());
        let (window, large) = (window_of(60_000), vec![7; LEN as usize]);
        let checkpoint = meter.watch(|| {
            let mut writer = CheckpointWriter::create(&path).unwrap();
            writer.part("bytes").unwrap().write_all(&large).unwrap();
            window.save(writer.part("window").unwrap()).unwrap();
            writer.commit().unwrap();
            let checkpoint = Checkpoint::open(&path).unwrap();
            let read = io::copy(&mut checkpoint.part("bytes").unwrap(), &mut io::sink());
            assert_eq!(read.unwrap(), LEN);
            checkpoint
        });
        assert!(meter.peak() < 640 << 10, "{}", meter.peak());
        let builder = Window::<u64>::builder().max_len(usize::MAX);
        let restored = builder.restore(checkpoint.part("window").unwrap()).unwrap();
        assert_eq!(restored.read().len(), 60_000);
    });
}

#[test]
fn a_save_that_fails_leaves_the_last_checkpoint_whole_even_if_its_error_is_ignored() {
    let (directory, path) = new_path();
    write_sample(&path);
    let (seen, json) = (ids().build().unwrap(), serde_json::json!(1));
    seen.insert("b").unwrap();
    let window = Window::builder().max_len(1).build().unwrap();
    window.insert(json.clone());
    let failures: [&dyn Fn(&mut CheckpointWriter) -> bool; 4] = [
        &|writer| window.save(writer.part("ids").unwrap()).is_err(),
        &|writer| writer.value("ids", &json).is_err(),
        &|writer| {
            let mut part = io::BufWriter::new(writer.part("ids").unwrap());
            seen.save(&mut part).is_ok() && window.save(&mut part).is_err()
        },
        &|writer| {
            let save = || seen.save_where(writer.part("ids")?, |_| panic!("on purpose"));
            panic::catch_unwind(AssertUnwindSafe(save)).is_err()
        },
    ];
    for fail in failures {
        let mut writer = CheckpointWriter::create(&path).unwrap();
        assert!(fail(&mut writer));
        writer.value("offsets", &offsets()).unwrap();
        assert_eq!(
            writer.commit().unwrap_err().to_string(),
            r#"the save to the part "ids" did not finish, so the checkpoint was not committed"#
        );
        assert_is_sample(&Checkpoint::open(&path).unwrap());
        assert_eq!(files_in(directory.path()), 1);
    }

    let mut writer = CheckpointWriter::create(&path).unwrap();
    let bytes = [saved!(seen), saved!(seen), b"and more".into()].concat();
    writer.part("ids").unwrap().write_all(&bytes).unwrap();
    writer.commit().unwrap();
}

#[test]
fn a_panic_while_a_part_is_open_leaves_the_last_checkpoint_whole() {
    let (_directory, path) = new_path();
    write_sample(&path);
    // A `Dedup`'s save reads the clock before it writes its first byte.
    let broken = Dedup::<u64>::builder(secs(60)).clock(|| panic!("on purpose"));
    let broken = broken.build().unwrap();
    let failures: [&dyn Fn(&mut CheckpointWriter); 2] = [
        &|writer| _ = broken.save(writer.part("ids").unwrap()),
        &|writer| {
            let mut part = writer.part("ids").unwrap();
            part.write_all(b"the first half").unwrap();
            panic!("on purpose");
        },
    ];
    for fail in failures {
        let mut writer = CheckpointWriter::create(&path).unwrap();
        panic::catch_unwind(AssertUnwindSafe(|| fail(&mut writer))).unwrap_err();
        writer.value("offsets", &offsets()).unwrap();
        assert!(matches!(writer.commit(), Err(UnfinishedPart(name)) if name == "ids"));
        assert_is_sample(&Checkpoint::open(&path).unwrap());
    }
}

#[test]
fn a_destructor_can_write_a_checkpoint_while_its_thread_unwinds() {
    struct SavesOnDrop<'a>(&'a Path);

    impl Drop for SavesOnDrop<'_> {
        fn drop(&mut self) {
            write_sample(self.0);
        }
    }

    let (_directory, path) = new_path();
    let work = || {
        let _state = SavesOnDrop(&path);
        panic!("on purpose");
    };
    panic::catch_unwind(work).unwrap_err();
    assert_is_sample(&Checkpoint::open(&path).unwrap());
}

#[test]
#[cfg(target_os = "linux")]
fn a_commit_reads_its_file_once() {
    // Not every kernel counts what a thread reads.
    let bytes_read = || -> Option<u64> {
        let counts = fs::read_to_string("/proc/thread-self/io").ok()?;
        counts.lines().next()?.strip_prefix("rchar: ")?.parse().ok()
    };
    let (_directory, path) = new_path();
    let mut writer = CheckpointWriter::create(&path).unwrap();
    window_of(20_000).save(writer.part("ids").unwrap()).unwrap();
    let Some(before) = bytes_read() else { return };
    writer.commit().unwrap();
    let (read, len) = (
        bytes_read().unwrap() - before,
        fs::metadata(&path).unwrap().len(),
    );
    assert!(read < len * 3 / 2, "it read {read} bytes of {len}");
}
