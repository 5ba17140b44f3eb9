//! Finding a rank among several sorted trees, and merging sorted words.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::series::key::Key;
use crate::series::tree::RunTree;

/// A tree and its shard. A list of inputs is kept in the order of the shards, so that an index into
/// it breaks ties as the shard would.
pub(super) type ShardTree<'a, V> = (usize, &'a RunTree<V>);

/// How many of the oldest `rank` entries are in each input.
pub(super) fn split<V>(inputs: &[ShardTree<'_, V>], rank: usize) -> Vec<usize> {
    let lens = inputs.iter().map(|(_, tree)| tree.len());
    if rank >= lens.clone().sum() {
        return lens.collect();
    }
    if inputs.len() == 1 {
        return vec![rank];
    }
    let mut counts = vec![0; inputs.len()];
    let mut probes = BinaryHeap::with_capacity(inputs.len());
    let mut left = rank;
    while left > 0 {
        // Probe each input `step` entries on. Below the least probe no input has `step` entries
        // left, so while enough are wanted, that probe's `step` entries are all among them.
        let step = left.div_ceil(2 * inputs.len());
        let probe = |input: usize, count: usize| {
            let tree = inputs[input].1;
            (count + step <= tree.len()).then(|| Reverse((tree.key(count + step - 1), input)))
        };
        probes.clear();
        probes.extend(
            counts
                .iter()
                .enumerate()
                .filter_map(|(input, &count)| probe(input, count)),
        );
        while left > inputs.len() * (step - 1) {
            let Reverse((_, input)) = probes.pop().expect("more entries remain than are wanted");
            counts[input] += step;
            left -= step;
            probes.extend(probe(input, counts[input]));
        }
    }
    counts
}

/// A cut with at most `most` entries below it, found from each run's length and last key without
/// reading an entry. It falls short of the exact cut by up to a run in each input.
pub(super) fn cut_within<V>(inputs: &[ShardTree<'_, V>], most: usize) -> Key {
    let run_at = |input: usize, index: usize| {
        let (end, last) = inputs[input].1.run_end(index)?;
        Some((Reverse((last, input)), end, end - index))
    };
    let mut runs: BinaryHeap<_> = (0..inputs.len())
        .filter_map(|input| run_at(input, 0))
        .collect();
    // No entry beyond the runs in the heap comes before the earliest of their ends.
    let mut reached: usize = runs.iter().map(|&(.., len)| len).sum();
    let mut cut = Key::MIN;
    while reached <= most
        && let Some((Reverse((in_shard, input)), end, _)) = runs.pop()
    {
        cut = Key {
            in_shard,
            shard: inputs[input].0,
        }
        .after();
        runs.extend(run_at(input, end).inspect(|&(.., len)| reached += len));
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
