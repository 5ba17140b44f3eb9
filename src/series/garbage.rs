//! How the writes of a window or a rollup free the manifests, chunks and time slots that upkeep has retired.

use std::mem;

use super::chunk::{Buffer, drop_queued};
use super::sizes::{FULL_CHUNK, MAX_CHUNK, MIN_CHUNK};
use crate::base::time::Timestamp;
use crate::per_cpu::{Local, Locals, Owner, nesting, pacer};
use crate::reclaim::DropQueue;

/// Ends a write's upkeep in a store whose period is this many `writes`, and says whether it left garbage that it could
/// have freed. A nested call frees nothing: its slot looks quiet, so the outer writes visit it.
///
/// It frees a share of the garbage of `local`. If the write `ends_period` it also starts a grace period, and does the
/// same for one other slot that has gone quiet. Both take cache lines from other cores, so they are not done at every
/// chunk. Freeing leaves values in the store's drop `queues`. Unless their destructors are left to sweeps,
/// `drop_values` drops up to a number of those, and says whether more are there.
pub(crate) fn free_share<'a, O: Owner, V: 'a>(
    owner: &O,
    locals: &Locals<O>,
    mut local: Local<'_, O>,
    writes: usize,
    ends_period: bool,
    queues: impl Iterator<Item = &'a DropQueue<Buffer<V>>>,
    drop_values: impl FnOnce(&mut Local<'_, O>, usize) -> bool,
) -> bool {
    let (context, mut remains) = (owner.context(), false);
    if nesting::depth(context) > 0 {
        return false;
    }
    // Garbage comes a chunk at a time, and not with each write.
    let usual = pacer::batch_budget(writes / FULL_CHUNK);
    let mut free = |local: &mut Local<'_, O>| {
        let retired = local.retired();
        let items = pacer::with_share_of(retired.len(), usual);
        if ends_period {
            retired.seal();
        }
        let has_more = retired.free(items, context) == items && retired.has_reclaimable();
        remains |= has_more;
        has_more
    };
    let is_queued = nesting::enter(context, || {
        free(&mut local);
        if ends_period {
            local.note_writes(1);
            locals.visit(&mut local, Timestamp::MIN, 0, free);
        }
        let may_drop = context.is_inline() || !mem::needs_drop::<V>();
        let is_queued = may_drop && drop_values(&mut local, pacer::batch_budget(writes));
        if is_queued {
            // Of every queue, since `drop_values` may stay at one for as long as that is refilled.
            queues.for_each(|queue| drop_extra(owner, &mut local, queue));
        }
        is_queued
    });
    // A thread that is stalled while pinned gets as many chances to run under long chunks as under short ones.
    local.give_way(1 + writes.min(MAX_CHUNK) / MIN_CHUNK);
    remains || is_queued
}

/// Drops a share of the buffers in `queue`, if that is long. Nested writes drop nothing, so without this they
/// could fill it faster than the usual budget drains it.
fn drop_extra<O: Owner, V>(owner: &O, local: &mut Local<'_, O>, queue: &DropQueue<Buffer<V>>) {
    for _ in 0..pacer::with_extra_for(queue.len(), 0) {
        drop_queued(queue, &mut local.retired().spares, owner.context(), &mut 1);
    }
}
