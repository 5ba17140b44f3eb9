//! Memory at the end of each phase, and what must be true of it.
//!
//! A writer that loses its core in mid-call delays all freeing, so single samples are noisy. The
//! checks go by medians over the rounds, and the most is printed beside them.

use std::fs;
use std::sync::Arc;

use crate::Phase;
use crate::group::Group;

/// What an allowance may be exceeded by, for the small fixed parts of a store.
const SLACK: usize = 64 << 10;
/// The garbage that a preempted thread may hold up before writes yield: 256 KiB in each of eight slots.
const HELD_UP: usize = 2 << 20;
/// A thread's shard of a rollup keeps an open chunk until a sweep takes it. That is 1,024 entries, each with a
/// timestamp and a boxed number, and beside a rollup's small steady size it shows.
const OPEN_CHUNK: usize = 24 << 10;
/// A store adds a slot, and keeps it, when more threads than ever before have lost their cores inside its calls.
/// That can first happen in any round. An empty slot takes about this much.
const SLOT: usize = 5 << 10;
/// The slots that a busy store has from its first round.
const FIRST_SLOTS: usize = 8;
/// The most that a store of about 60 entries may take.
const SMALL: usize = 300_000;
/// The phases in which writes can trim and free, under steady load.
pub const BOUNDED: [Phase; 6] = [
    Phase::Steady,
    Phase::SlowReader,
    Phase::SlowClosure,
    Phase::Unpinned,
    Phase::Stalled,
    Phase::Recovered,
];

pub struct Figures {
    /// For each kind, the mean over its stores.
    heaps: Vec<Series>,
    stores: usize,
    threads: usize,
    /// The process's resident set, which is zero where the system does not tell.
    resident: Series,
}

/// Bytes, by phase and then by round.
struct Series {
    name: String,
    bytes: [Vec<usize>; Phase::ALL.len()],
}

impl Series {
    fn new(name: String) -> Self {
        let bytes = Default::default();
        Self { name, bytes }
    }

    fn median(&self, phase: Phase) -> usize {
        median(&self.bytes[phase as usize])
    }

    /// The medians of the first and last thirds of the run.
    fn early_and_late(&self, phase: Phase) -> (usize, usize) {
        let rounds = &self.bytes[phase as usize];
        let third = rounds.len() / 3;
        (
            median(&rounds[..third]),
            median(&rounds[rounds.len() - third..]),
        )
    }

    fn assert_within(&self, phase: Phase, allowance: usize) {
        let (name, bytes) = (&self.name, self.median(phase));
        assert!(
            bytes <= allowance + SLACK,
            "{name}, {phase:?}: {bytes} bytes, over {allowance}"
        );
    }
}

fn median(samples: &[usize]) -> usize {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}

fn resident_bytes() -> usize {
    if !cfg!(target_os = "linux") {
        return 0;
    }
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|word| *word != "VmRSS:");
    words.nth(1).unwrap().parse::<usize>().unwrap() << 10
}

impl Figures {
    pub fn new(groups: &[Arc<Group>], stores: usize, threads: usize) -> Self {
        Self {
            heaps: groups
                .iter()
                .map(|group| Series::new(format!("{:?}", group.kind)))
                .collect(),
            stores,
            threads,
            resident: Series::new("resident set".into()),
        }
    }

    pub fn rounds(&self) -> usize {
        self.resident.bytes[Phase::Idle as usize].len()
    }

    pub fn sample(&mut self, phase: Phase, groups: &[Arc<Group>]) {
        for (heap, group) in self.heaps.iter_mut().zip(groups) {
            heap.bytes[phase as usize].push(group.probe.meter.live() / self.stores);
        }
        self.resident.bytes[phase as usize].push(resident_bytes());
    }

    fn all(&self) -> impl Iterator<Item = &Series> {
        self.heaps.iter().chain([&self.resident])
    }

    pub fn print(&self, groups: &[Arc<Group>]) {
        for group in groups {
            println!("{:12} {:?}", format!("{:?}", group.kind), (group.stats)());
        }
        print!(
            "\nKiB of heap: median of the first third > of the last third (most)\n{:12}",
            ""
        );
        Phase::ALL
            .iter()
            .for_each(|phase| print!("{:>24}", format!("{phase:?}")));
        for series in self.all() {
            print!("\n{:12}", series.name);
            for phase in Phase::ALL {
                let (early, late) = series.early_and_late(phase);
                let most = series.bytes[phase as usize].iter().max().unwrap();
                print!(
                    "{:>24}",
                    format!("{} > {} ({})", early >> 10, late >> 10, most >> 10)
                );
            }
        }
        println!();
    }

    /// Once idle, each store has given back most of what the burst took.
    pub fn assert_heap_falls_back(&self) {
        for heap in &self.heaps {
            heap.assert_within(Phase::Idle, heap.median(Phase::Burst) / 4);
        }
    }

    /// No hindrance or past burst keeps a store much above its steady size, and at rest it is far
    /// below it.
    pub fn assert_load_is_bounded(&self, phases: &[Phase]) {
        for heap in &self.heaps {
            heap.assert_within(Phase::Idle, heap.median(Phase::Steady) / 4);
            let steady = heap.median(Phase::Steady);
            for &phase in phases {
                let unswept = match phase {
                    Phase::Stalled if heap.name == "Rollup" => self.threads * OPEN_CHUNK,
                    _ => 0,
                };
                heap.assert_within(phase, steady + HELD_UP.max(2 * steady) + unswept);
            }
        }
    }

    pub fn assert_each_store_is_small(&self) {
        for heap in &self.heaps {
            for phase in BOUNDED {
                heap.assert_within(phase, SMALL - SLACK);
            }
        }
    }

    /// glibc keeps freed memory for reuse. Asked for it, it finds that the stores hold little of it.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    pub fn assert_resident_set_can_fall_back(&self) {
        // SAFETY: it has no preconditions.
        unsafe { libc::malloc_trim(0) };
        let trimmed = resident_bytes();
        println!("resident set after malloc_trim: {} KiB", trimmed >> 10);
        assert!(trimmed < self.resident.median(Phase::Burst) / 2);
    }

    /// The end of the run takes no more memory than its beginning, apart from a slot for each thread.
    pub fn assert_flat(&self) {
        let added_slots = self.threads.saturating_sub(FIRST_SLOTS) * SLOT / self.stores;
        for series in self.all() {
            let (name, (early, late)) = (&series.name, series.early_and_late(Phase::Idle));
            assert!(
                late <= early + early / 4 + SLACK + added_slots,
                "{name} grew from {early} to {late} bytes"
            );
        }
    }
}
