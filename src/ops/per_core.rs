//! A pinned thread on each core.

use std::num::NonZero;
use std::sync::OnceLock;
use std::{io, panic, thread};

use super::pinning::{Pinning, pin_this_thread};
use crate::stores::{Window, Writer};

/// One of the threads that [`per_core`] starts.
///
/// ```
/// let cores = transom::per_core(|core| core)?;
/// for (index, core) in cores.iter().enumerate() {
///     assert_eq!((core.index, core.count), (index, cores.len()));
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Core {
    /// Its place among the threads, from zero. The system's id for the core is in `pinning`.
    pub index: usize,
    /// How many threads there are.
    pub count: usize,
    /// Where it was pinned, or why it runs unpinned.
    pub pinning: Pinning,
}

/// Runs `work` on a new thread pinned to each core that the calling thread may use, and returns the
/// results in order when all have finished. The calling thread is left as it was.
///
/// Under a CPU quota that covers fewer cores, as in a container, it starts as many threads as the quota
/// covers and pins none. Where pinning is refused the thread carries on unpinned. [`Core::pinning`] tells both.
///
/// ```
/// let shares = transom::per_core(|core| (core.index..100).step_by(core.count).sum::<usize>())?;
/// assert_eq!(shares.iter().sum::<usize>(), 4_950);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// If the operating system cannot start one of the threads. `work` has then run on none.
///
/// # Panics
///
/// If `work` does, once the other threads have finished.
pub fn per_core<R: Send>(work: impl Fn(Core) -> R + Sync) -> io::Result<Vec<R>> {
    run_on(&allowed_cores(), work)
}

impl<V: Clone + Send + Sync + 'static> Window<V> {
    /// Runs `work` on a new thread pinned to each allowed core, each with a [`Writer`] of its own.
    /// Its results, errors and panics are those of [`per_core`].
    ///
    /// ```
    /// use transom::Window;
    ///
    /// let window = Window::<usize>::builder().max_len(10_000).build()?;
    /// let pinned = window.per_core(|writer, core| {
    ///     writer.insert(core.index);
    ///     core.pinning.is_pinned()
    /// })?;
    /// assert_eq!(window.read().len(), pinned.len());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn per_core<R: Send>(
        &self,
        work: impl Fn(&mut Writer<V>, Core) -> R + Sync,
    ) -> io::Result<Vec<R>> {
        // Made after pinning, so that a new shard's memory is near its core.
        per_core(|core| work(&mut self.writer(), core))
    }
}

fn allowed_cores() -> Vec<Option<usize>> {
    let mask = core_affinity::get_core_ids().unwrap_or_default();
    // Unlike the mask, this follows a container's quota.
    let quota = thread::available_parallelism().ok();
    within_quota(mask.iter().map(|core| core.id).collect(), quota)
}

/// For each thread that can be kept busy, the core to pin it to. The mask and the quota may be unknown.
fn within_quota(mask: Vec<usize>, quota: Option<NonZero<usize>>) -> Vec<Option<usize>> {
    let threads = quota.map_or(mask.len().max(1), NonZero::get);
    if mask.is_empty() || threads < mask.len() {
        // Every container on the host has the same mask, and would pick the same cores from it.
        return vec![None; threads];
    }
    mask.into_iter().map(Some).collect()
}

fn run_on<R: Send>(ids: &[Option<usize>], work: impl Fn(Core) -> R + Sync) -> io::Result<Vec<R>> {
    // Threads that wait for each other would hang if only some of them ran.
    let all_started = OnceLock::new();
    let run = &|index: usize| {
        let core = Core {
            index,
            count: ids.len(),
            pinning: ids[index].map_or(Pinning::NotAsked, pin_this_thread),
        };
        bool::then(*all_started.wait(), || work(core))
    };
    thread::scope(|scope| {
        let spawn = |index| {
            let thread = thread::Builder::new().name(format!("transom-core-{index}"));
            thread.spawn_scoped(scope, move || run(index))
        };
        let threads: io::Result<Vec<_>> = (0..ids.len()).map(spawn).collect();
        all_started.get_or_init(|| threads.is_ok());
        let results = threads?.into_iter().filter_map(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| panic::resume_unwind(panic))
        });
        Ok(results.collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_thread_is_pinned_under_a_quota_that_is_smaller_than_the_mask() {
        let mask = Vec::from_iter(4..68);
        let pinnings = run_on(&within_quota(mask.clone(), NonZero::new(2)), |core| {
            core.pinning
        });
        assert_eq!(pinnings.unwrap(), [Pinning::NotAsked; 2]);
        let each = Vec::from_iter((4..68).map(Some));
        for quota in [NonZero::new(64), NonZero::new(100), None] {
            assert_eq!(within_quota(mask.clone(), quota), each);
        }
        assert_eq!(within_quota(Vec::new(), NonZero::new(3)), [None; 3]);
        assert_eq!(within_quota(Vec::new(), None), [None]);
    }

    #[test]
    fn work_runs_unpinned_where_the_core_is_refused() {
        let ids = [1_024, usize::MAX];
        let pinnings = run_on(&ids.map(Some), |core| core.pinning).unwrap();
        assert_eq!(pinnings, ids.map(Pinning::Refused));
    }
}
