//! Finding a rank among several sorted lanes, and merging sorted words.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::key::Key;
use super::lane::Lane;

/// A lane and its shard. A list of strands is kept in the order of the shards, so that an index into
/// it breaks ties as the shard would.
pub(super) type Strand<'a, V> = (usize, &'a Lane<V>);

/// How many of the oldest `rank` entries are in each strand.
pub(super) fn split<V>(strands: &[Strand<'_, V>], rank: usize) -> Vec<usize> {
    let lens = strands.iter().map(|(_, lane)| lane.len());
    if rank >= lens.clone().sum() {
        return lens.collect();
    }
    if strands.len() == 1 {
        return vec![rank];
    }
    let mut counts = vec![0; strands.len()];
    let mut probes = BinaryHeap::with_capacity(strands.len());
    let mut left = rank;
    while left > 0 {
        // Probe each strand `step` entries on. Below the least probe no strand has `step` entries
        // left, so while enough are wanted, that probe's `step` entries are all among them.
        let step = left.div_ceil(2 * strands.len());
        let probe = |strand: usize, count: usize| {
            let lane = strands[strand].1;
            (count + step <= lane.len()).then(|| Reverse((lane.place(count + step - 1), strand)))
        };
        probes.clear();
        probes.extend(
            counts
                .iter()
                .enumerate()
                .filter_map(|(strand, &count)| probe(strand, count)),
        );
        while left > strands.len() * (step - 1) {
            let Reverse((_, strand)) = probes.pop().expect("more entries remain than are wanted");
            counts[strand] += step;
            left -= step;
            probes.extend(probe(strand, counts[strand]));
        }
    }
    counts
}

/// A cut with at most `most` entries below it, found from the runs' summaries without reading an
/// entry. It falls short of the exact cut by up to a run in each strand.
pub(super) fn cut_within<V>(strands: &[Strand<'_, V>], most: usize) -> Key {
    let run_at = |strand: usize, index: usize| {
        let (end, last) = strands[strand].1.run_end(index)?;
        Some((Reverse((last, strand)), end, end - index))
    };
    let mut runs: BinaryHeap<_> = (0..strands.len())
        .filter_map(|strand| run_at(strand, 0))
        .collect();
    // No entry beyond the runs in the heap comes before the earliest of their ends.
    let mut reached: usize = runs.iter().map(|&(.., len)| len).sum();
    let mut cut = Key::MIN;
    while reached <= most
        && let Some((Reverse((place, strand)), end, _)) = runs.pop()
    {
        cut = Key {
            place,
            shard: strands[strand].0,
        }
        .after();
        runs.extend(run_at(strand, end).inspect(|&(.., len)| reached += len));
    }
    cut
}

/// Merges two sorted lists, in which no word comes twice, into `out`. It works from both ends at once,
/// since each end alone would wait for its own loads.
pub(super) fn merge_sorted(mut a: &[u64], mut b: &[u64], mut out: &mut [u64]) {
    while !a.is_empty() && !b.is_empty() {
        // In this many steps from one end, neither list can run out.
        let steps = a.len().min(b.len());
        let (front, rest) = out.split_at_mut(steps);
        let (middle, back) = rest.split_at_mut(rest.len() - steps);
        let (mut a_start, mut b_start, mut a_end, mut b_end) = (0, 0, a.len(), b.len());
        for (first, last) in front.iter_mut().zip(back.iter_mut().rev()) {
            let (x, y) = (a[a_start], b[b_start]);
            *first = x.min(y);
            (a_start, b_start) = (a_start + usize::from(x < y), b_start + usize::from(x >= y));
            let (x, y) = (a[a_end - 1], b[b_end - 1]);
            *last = x.max(y);
            (a_end, b_end) = (a_end - usize::from(x >= y), b_end - usize::from(x < y));
        }
        (a, b, out) = (&a[a_start..a_end], &b[b_start..b_end], middle);
    }
    out.copy_from_slice(if a.is_empty() { b } else { a });
}
