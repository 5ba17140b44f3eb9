//! How the writes of a window or a rollup free the manifests, chunks and time slots that upkeep has retired.

use crate::base::report::Context;
use crate::base::time::Timestamp;
use crate::per_cpu::{Local, Locals, Owner};

/// A write whose slot is over its budget of garbage yields the core once for this many entries that it let go.
/// A thread that is stalled while pinned then gets as many chances under long chunks as under short ones.
const ENTRIES_PER_YIELD: usize = 32;

/// Starts the grace period of what `local` has retired, and frees up to `items` whose period has ended. Then it
/// does the same for one other slot of `locals` that has gone quiet, and so has no writes to do it.
pub(crate) fn free_in_turn<O: Owner>(
    locals: &Locals<O>,
    local: &mut Local<'_, O>,
    items: usize,
    context: &Context,
) {
    let free = |local: &mut Local<'_, O>| {
        local.retired().seal();
        local.retired().free(items, context);
        local.retired().has_reclaimable()
    };
    local.note_writes(1);
    free(local);
    locals.visit(local, Timestamp::MIN, 0, free);
}

/// Ends the upkeep of a write that let go of `entries`.
pub(crate) fn give_way<O: Owner>(local: Local<'_, O>, entries: usize) {
    local.give_way(1 + entries / ENTRIES_PER_YIELD);
}
