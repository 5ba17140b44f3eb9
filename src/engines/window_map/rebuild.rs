//! The changes that replace a key's block, or end the key.
//!
//! The successor is built first, so that a `Clone` that panics leaves the block as it was. Then the
//! block is frozen and swapped, which fails if a value was appended meanwhile. A call that loses in this
//! way does not race the appends again:
//!
//! * A late insert takes one of the spare links that appends leave it, and copies nothing.
//! * A trim is announced. Every write then has to make it before it can go on.
//! * If the block has no place for that, the call closes it, and asks for a successor that has.

use std::time::Duration;

use super::block::{Attempt, Large, LogBlock, MAX_SMALL, NewBlock, SharedBlock, into_value};
use super::bounds::Trim;
use super::departure::Editor;
use super::stamps::Stamps;
use super::state::LogState;
use super::values::Values;
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::series::tree::RunTree;

/// A block that is to replace another.
pub(super) struct Successor<V> {
    pub(super) block: SharedBlock<V>,
    /// The link of the value that it adds.
    pub(super) added: Option<usize>,
    /// How many values of the other's tree it does not share.
    pub(super) released: usize,
}

pub(super) fn cloned<V: Clone>((timestamp, value): (Timestamp, &V)) -> (Timestamp, V) {
    (timestamp, value.clone())
}

impl<'g, K: Shareable, V: Shareable + Clone> LogState<'g, K, V> {
    /// A block with the values of `keep`, and `added` after those that are no newer.
    fn successor(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        keep: &Values<'g, V>,
        added: Option<(Stamps, V)>,
    ) -> Successor<V> {
        let (table, now) = (editor.table, editor.now);
        let (block, spares) = (self.block, &mut editor.local.retired().spares);
        let stamps = added.as_ref().map(|(stamps, _)| *stamps);
        let last_write = stamps.map_or(self.last_write, |it| it.written.max(self.last_write));
        // Leaving out only what has expired changes nothing that a caller could see.
        let is_write = added.is_some() || keep.len() < self.live(now).len();
        let version = block.version(&self.found).wrapping_add(is_write.into());

        // A key whose values are coming late stays large, where they are cheaper.
        let is_late = self.found.is_contended || (self.found.has_unsorted && added.is_some());
        let most = match block.sealed() {
            _ if is_late => 0,
            0 => MAX_SMALL,
            _ => MAX_SMALL / 2,
        };
        if keep.len() <= most {
            let len = keep.len() + usize::from(added.is_some());
            let mut new = NewBlock::small(len, last_write, spares);
            let link = stamps.map(|it| match keep.last() {
                Some((last, _)) if last > it.timestamp => {
                    keep.len() - keep.since(it.timestamp + Duration::from_nanos(1)).len()
                }
                _ => keep.len(),
            });
            let split = link.unwrap_or(keep.len());
            let part = |ranks| keep.clone().range(ranks);
            part(0..split).for_each(|entry| new.push(cloned(entry)));
            if let Some((stamps, value)) = added {
                new.push((stamps.timestamp, value));
            }
            part(split..keep.len()).for_each(|entry| new.push(cloned(entry)));
            return Successor {
                block: new.finish(version),
                added: link,
                released: block.sealed(),
            };
        }

        let mut tree = block
            .large()
            .map_or_else(RunTree::default, |large| large.tree.clone());
        let mut copied = keep.clone();
        let dropped = copied.sorted.start.min(block.sealed());
        tree.drop_front(dropped);
        copied.sorted.start = copied.sorted.start.max(block.sealed());
        let released = dropped + tree.insert(copied.iter().map(cloned).collect(), spares);
        let latest = tree.latest();
        let new = NewBlock::large(tree, &table.drop_queue, last_write, spares);
        // The append counts itself.
        let block = new.finish(version.wrapping_sub(added.is_some().into()));
        if let Some(added) = added {
            let is_sorted = Some(added.0.timestamp) >= latest && !self.found.is_contended;
            let new = LogBlock(block.get());
            let appended = new.append(&new.find(), added, is_sorted, Attempt::Again);
            assert!(appended.is_ok(), "a new block has room");
        }
        Successor {
            block,
            added: stamps.map(|_| 0),
            released,
        }
    }

    /// Freezes the block, and returns the values that are then unreported. `None` if a write came first.
    fn freeze(&self) -> Option<Values<'g, V>> {
        let last = self.block.freeze(&self.found)?;
        Some(Values::new(self.block, last.sorted, last.unsorted))
    }

    /// Puts `new`, or null, in the place of the frozen block. Returns the new block, or hands it back.
    ///
    /// The values in `leaving` go: as overflow if they are beyond `max_len`,
    /// and otherwise for `cause`. `released` counts those of the old tree that `new` does not share.
    fn swap(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        new: Option<SharedBlock<V>>,
        released: usize,
        leaving: &Values<'g, V>,
        cause: Cause,
    ) -> Result<Option<LogBlock<'g, V>>, Option<SharedBlock<V>>> {
        let weight = self.block.weight(self.found.links, released);
        let new = editor.replace_block(self.entry, self.block.0, new, weight)?;
        if leaving.len() > 0 {
            let [overflowed, removed] = leaving.split(&self.kept());
            self.dismiss(editor, &overflowed, Cause::Overflow);
            self.dismiss(editor, &removed, cause);
        }
        Ok(new.map(LogBlock))
    }

    /// Ends the entry. That leaves nothing for a trim that has been announced.
    pub(super) fn end(&self, editor: &mut Editor<'_, '_, K, V>, cause: Cause) -> bool {
        let swap = |all| self.swap(editor, None, self.block.sealed(), &all, cause);
        self.freeze()
            .map(swap)
            .is_some_and(|swapped| swapped.is_ok())
    }

    /// Like [`end`](Self::end), for any caller but the entry's timer. It also clears up. It takes a copy,
    /// so that a call which does not close the key keeps its own in registers.
    #[inline(never)]
    pub(super) fn close(self, editor: &mut Editor<'_, '_, K, V>, cause: Cause) -> bool {
        let has_ended = self.end(editor, cause);
        if has_ended {
            editor.close(self.entry);
        }
        has_ended
    }

    /// Replaces the block by one that has `keep` and `added`. Returns the new block and the old one's last head,
    /// or else the added value. `is_announced` says that `keep` is what the block's announced trim leaves.
    fn rebuild(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        keep: &Values<'g, V>,
        added: Option<(Stamps, V)>,
        is_announced: bool,
    ) -> Result<(Self, usize), Option<V>> {
        let new = self.successor(editor, keep, added);
        self.replace(editor, keep, new, is_announced)
    }

    /// The rest of [`rebuild`](Self::rebuild), given a successor that has `keep`.
    pub(super) fn replace(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        keep: &Values<'g, V>,
        new: Successor<V>,
        is_announced: bool,
    ) -> Result<(Self, usize), Option<V>> {
        let withdraw = |block: Option<_>| Some(into_value(block?, new.added?));
        // If a later call has reported values that this one found live, its time is too old to use.
        let Some(unreported) = self.freeze().filter(|unreported| {
            keep.split(unreported)[0].len() == 0
                && (is_announced || self.block.large().is_none_or(Large::refuse_trims))
        }) else {
            return Err(withdraw(Some(new.block)));
        };
        // Appends may follow as soon as it is published.
        let unpublished = LogBlock(new.block.get());
        let (found, last_write) = (unpublished.find(), unpublished.last_write());
        let (block, [leaving, _]) = (Some(new.block), unreported.split(keep));
        let swapped = self.swap(editor, block, new.released, &leaving, Cause::Removed);
        let next = Self {
            block: swapped.map_err(withdraw)?.expect("it put in a block"),
            found,
            last_write,
            ..*self
        };
        Ok((next, unreported.sorted.start))
    }

    /// Leaves only `keep`, or ends the entry if that is nothing. Says whether it did.
    fn cut_down_to(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        keep: &Values<'g, V>,
        is_announced: bool,
    ) -> bool {
        if keep.len() == 0 {
            return self.clone().close(editor, Cause::Removed);
        }
        self.rebuild(editor, keep, None, is_announced).is_ok()
    }

    /// Tries to make the trim that has been announced, and says whether there was one. If so, this
    /// state is out of date.
    #[inline]
    pub(super) fn help(&self, editor: &mut Editor<'_, '_, K, V>) -> bool {
        let announced = self.block.large().and_then(Large::announced);
        let keep = announced.map(|trim| self.live_unless_idle(editor.now).after(trim));
        keep.map(|keep| self.cut_down_to(editor, &keep, true))
            .is_some()
    }

    /// Like [`cut_down_to`](Self::cut_down_to), but an announced trim comes first, and fails this call.
    pub(super) fn retain(&self, editor: &mut Editor<'_, '_, K, V>, keep: &Values<'g, V>) -> bool {
        !self.help(editor) && self.cut_down_to(editor, keep, false)
    }

    /// Announces `trim` and sees it made, unless the block is small or has another announcement.
    pub(super) fn trim_with_help(&self, editor: &mut Editor<'_, '_, K, V>, trim: Trim) -> bool {
        if !self.block.large().is_some_and(|large| large.announce(trim)) {
            return false;
        }
        self.block.close(&self.found);
        // The caller stays pinned, so no later block can have this one's address.
        let is_same = |state: &Self| state.block.0.as_raw() == self.block.0.as_raw();
        while let Some(state) = Self::load(self.entry, self.bounds).filter(is_same) {
            let now = editor.table.context().now();
            state.help(&mut editor.at(now));
        }
        true
    }

    /// Like [`add`](Self::add), when the block has no place for the value. It `is_starved` if it is
    /// late, and has lost a rebuild.
    #[inline(never)]
    pub(super) fn rebuild_with(
        self,
        editor: &mut Editor<'_, '_, K, V>,
        live: Values<'g, V>,
        (stamps, value): (Stamps, V),
        is_starved: bool,
    ) -> Result<Values<'g, V>, V> {
        if (is_starved && self.hold_off_appends()) || self.help(editor) {
            return Err(value);
        }
        let rebuilt = self.rebuild(editor, &live, Some((stamps, value)), false);
        let (next, head) = rebuilt.map_err(|value| value.expect("the added value comes back"))?;
        self.file_timer_if_earlier(editor, stamps.timestamp, head);
        let live = next.kept();
        next.report_all_but(editor, &live, Cause::Overflow);
        Ok(live)
    }

    /// Reports what has left a key that still has the `live` values, and shrinks a block that is mostly gone.
    #[inline(always)]
    pub(super) fn tidy(&self, editor: &mut Editor<'_, '_, K, V>, live: &Values<'g, V>) {
        let reported = self.report_all_but(editor, live, Cause::Overflow);
        let is_wasteful = match self.block.sealed() {
            0 => self.block.capacity() > 4 * live.len(),
            _ => live.sorted.start >= MAX_SMALL || live.len() <= MAX_SMALL / 2,
        };
        if !reported || is_wasteful {
            // If this loses, the winner's block is as good.
            let context = editor.table.context();
            context.contain(|| _ = self.retain(editor, live));
        }
    }
}
