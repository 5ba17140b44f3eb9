//! Input that is not a good snapshot is an error that says why.

use std::io::{self, ErrorKind, Read, Write};

use transom::SnapshotError::{self, *};
use transom::{Dedup, TtlMap, TtlQueue, Window, WindowMap};

use crate::common::{Meter, for_each_seed, secs};
use crate::exercise::restore_and_use;
use crate::fixtures::{ALL, KINDS, versions};
use crate::{Heard, clock_at, wire};

fn error_of(bytes: &[u8]) -> SnapshotError {
    restore_and_use(bytes, false).unwrap_err()
}

/// A snapshot with several frames of records, all of one length.
fn long(first: u64) -> Vec<u8> {
    let window = Window::<u64>::builder()
        .max_len(30_000)
        .clock(clock_at(1))
        .build()
        .unwrap();
    (0..30_000).for_each(|n| window.insert((first << 40) + n));
    saved!(window)
}

#[test]
fn every_prefix_is_truncated() {
    for bytes in ALL {
        restore_and_use(bytes, false).unwrap();
        for len in 0..bytes.len() {
            assert!(matches!(error_of(&bytes[..len]), Truncated), "{len}");
        }
    }
}

#[test]
fn a_flipped_bit_is_found_in_every_byte() {
    for bytes in ALL {
        for byte in 0..bytes.len() {
            let mut bytes = bytes.to_vec();
            bytes[byte] ^= 1 << (byte % 8);
            match error_of(&bytes) {
                NotASnapshot => assert!(byte < 8),
                Corrupt { offset, .. } => assert!((8..offset as usize + 4).contains(&byte)),
                other => panic!("byte {byte}: {other}"),
            }
        }
    }
}

#[test]
fn frames_that_are_moved_repeated_lost_or_foreign_are_corrupt() {
    // The preamble, and then each frame with its length and checksums.
    let pieces = |bytes: Vec<u8>| {
        let lens = wire::frames(&bytes)
            .into_iter()
            .map(|frame| frame.len() + 12);
        let mut rest = &bytes[..];
        [16].into_iter()
            .chain(lens)
            .map(|len| rest.split_off(..len).unwrap().to_vec())
            .collect::<Vec<_>>()
    };
    let (good, other) = (pieces(long(1)), pieces(long(2)));
    restore_and_use(&good.concat(), false).unwrap();
    assert!(good.len() > 7);
    for n in 1..good.len() - 1 {
        let mut changed = [(); 4].map(|()| good.clone());
        changed[0].swap(n, n + 1);
        changed[1].insert(n, good[n].clone());
        changed[2].remove(n);
        changed[3][n + 1].clone_from(&other[n + 1]);
        for pieces in changed {
            assert!(matches!(error_of(&pieces.concat()), Corrupt { .. }), "{n}");
        }
    }
}

#[test]
fn the_documented_framing_is_the_real_one() {
    for bytes in ALL {
        assert_eq!(wire::seal_as(1, wire::frames(bytes)), bytes);
    }
    let new = long(1);
    assert_eq!(wire::seal_as(3, wire::frames(&new)), new);
}

#[test]
fn a_newer_version_another_kind_and_another_file_say_so() {
    let newer = error_of(&wire::checked([wire::preamble(4)]));
    assert!(matches!(
        newer,
        NewerVersion {
            found: 4,
            supported: 3,
            ..
        }
    ));
    for other in [&b"{}"[..], b"id,time\n1,1700000000\n2,1700000001\n"] {
        assert!(matches!(error_of(other), NotASnapshot));
    }
    let error = Dedup::<u64>::builder(secs(1)).restore(ALL[0]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the snapshot is of the wrong kind of store: a Window, not a Dedup"
    );
}

#[test]
fn nothing_is_allocated_for_a_length_that_is_only_claimed() {
    for (len, too_large) in [(u32::MAX, true), (17 << 20, true), (16 << 20, false)] {
        let (bytes, meter) = (
            wire::checked([wire::preamble(1), len.to_le_bytes().to_vec()]),
            Meter::new(),
        );
        match meter.watch(|| error_of(&bytes)) {
            RecordTooLarge { limit, .. } => assert!(too_large && limit == 16 << 20),
            other => assert!(!too_large && matches!(other, Truncated)),
        }
        assert!(meter.peak() < 10_000, "{}", meter.peak());
    }
}

#[test]
fn records_that_no_store_saves_are_malformed() {
    for bytes in &ALL[1..6] {
        let mut frames = wire::frames(bytes);
        frames.insert(1, frames[1].clone());
        assert!(
            matches!(error_of(&wire::seal(frames)), Malformed(problem) if !problem.contains("count"))
        );
    }
    let mut frames = wire::frames(&long(1));
    frames.remove(2);
    assert!(
        matches!(error_of(&wire::seal(frames)), Malformed(problem) if problem.contains("count"))
    );
}

#[test]
fn a_failed_restore_runs_no_listener() {
    let (heard, late) = (Heard::default(), clock_at(9_999));
    let listener = heard.clone();
    let cut = |bytes: &'static [u8]| &bytes[..bytes.len() - 1];
    let errors = [
        Window::builder()
            .max_len(1)
            .clock(late.clone())
            .on_remove(heard.listener())
            .restore(cut(ALL[0]))
            .err(),
        WindowMap::<String, _>::builder()
            .max_len(1)
            .clock(late.clone())
            .on_remove(heard.listener())
            .restore(cut(ALL[1]))
            .err(),
        TtlMap::<String, _>::builder()
            .max_len(1)
            .clock(late.clone())
            .on_remove(heard.listener())
            .restore(cut(ALL[3]))
            .err(),
        TtlQueue::builder(secs(1))
            .clock(late)
            .on_expire(move |item| listener.note(item.into_value(), transom::Cause::Expired))
            .restore(cut(ALL[5]))
            .err(),
    ];
    assert!(errors.iter().all(|error| matches!(error, Some(Truncated))));
    assert_eq!(heard.take(), []);
}

/// Moves a few bytes at a time, is interrupted in between, and fails after `left` of them.
struct Flaky<T> {
    inner: T,
    left: usize,
    calls: usize,
}

impl<T> Flaky<T> {
    fn new(inner: T, left: usize) -> Self {
        Self {
            inner,
            left,
            calls: 0,
        }
    }

    fn allow(&mut self, wanted: usize) -> io::Result<usize> {
        self.calls += 1;
        if self.calls.is_multiple_of(2) {
            return Err(ErrorKind::Interrupted.into());
        }
        let len = wanted.min(3);
        self.left = self.left.checked_sub(len).ok_or(ErrorKind::BrokenPipe)?;
        Ok(len)
    }
}

impl Read for Flaky<&[u8]> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.allow(buffer.len())?;
        self.inner.read(&mut buffer[..len])
    }
}

impl Write for Flaky<Vec<u8>> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.allow(bytes.len())?;
        self.inner.write(&bytes[..len])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn short_and_interrupted_io_works_and_failed_io_is_reported() {
    let builder = || Window::<u64>::builder().max_len(3).clock(clock_at(0));
    let window = builder().restore(Flaky::new(ALL[0], usize::MAX)).unwrap();
    let mut writer = Flaky::new(Vec::new(), usize::MAX);
    window.save(&mut writer).unwrap();
    assert_eq!(writer.inner, saved!(window));

    let is_broken = |error| matches!(error, Io(error) if error.kind() == ErrorKind::BrokenPipe);
    for left in 0..writer.inner.len() {
        assert!(is_broken(
            builder()
                .restore(Flaky::new(&writer.inner[..], left))
                .unwrap_err()
        ));
        assert!(is_broken(
            window.save(Flaky::new(Vec::new(), left)).unwrap_err()
        ));
        // A buffer would lose this error if it were only dropped.
        assert!(is_broken(
            window
                .save(io::BufWriter::new(Flaky::new(Vec::new(), left)))
                .unwrap_err()
        ));
    }
}

/// The seeded version of `fuzz/`. Checksums are put right, so that the damage reaches the stores.
#[test]
fn random_damage_never_panics() {
    let mut restored = 0;
    let fixtures: Vec<_> = KINDS.into_iter().flat_map(versions).collect();
    for_each_seed(2_000, |rng| {
        let mut frames = wire::frames(&fixtures[rng.usize(..fixtures.len())]);
        for _ in 0..rng.usize(1..4) {
            let frame = &mut frames[[0, 1, 1, 1, 1, 1, 1, 3][rng.usize(..8)]];
            let at = rng.usize(..frame.len());
            match rng.u8(..10) {
                0 => frame.insert(at, rng.u8(..)),
                1 => frame[at..].rotate_left(1),
                2 => frame[at] = [0, 1, 0x7f, 0xff][rng.usize(..4)],
                _ => frame[at] ^= 1 << rng.u8(..7),
            }
        }
        restored += u32::from(restore_and_use(&wire::seal(frames), rng.bool()).is_ok());
    });
    assert!(restored > 0, "no damaged snapshot got as far as a store");
}
