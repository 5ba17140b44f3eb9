//! The changes that replace a key's block, or end the key.
//!
//! The successor is built first, so that a `Clone` that panics leaves the block as it was. Then the
//! block is frozen and swapped, which fails if a value was appended meanwhile. A call that loses in this
//! way does not race the appends again:
//!
//! * A late insert takes one of the spare links that appends leave it, and copies nothing.
//! * A trim is announced. Every write then has to make it before it can go on.
//! * If the block has no place for that, the call closes it, and asks for a successor that has.

use std::sync::Arc;

use super::block::{Block, NewBlock, SPARE, SharedBlock, into_value};
use super::large::{Large, Trim};
use super::state::State;
use super::unsorted::{Cut, Unsorted};
use super::{Editor, Values};
use crate::base::report::Cause;
use crate::base::sync::sized;
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::series::tree::RunTree;

/// A key with more values gets a large block, which bounds what one rebuild copies. It gets a small one again
/// at half as many, so that a key near the line does not change back and forth.
pub(super) const MAX_SMALL: usize = sized(256, 3);

/// The capacity of a large block. Two whole runs of appends then share the cost of copying a path of the tree.
pub(super) const LARGE_CAPACITY: usize = sized(128, 2) + SPARE;

/// A block of up to this capacity is never shrunk, since a key whose rate varies would soon grow it again.
const SMALL_BLOCK: usize = 32;

/// The capacity of a small block for `len` values. The spare part is what makes appends amortized.
pub(super) fn capacity_for(len: usize) -> usize {
    len + len / 2 + len.min(sized(4, 1))
}

/// A block that is to replace another.
struct Successor<V> {
    block: SharedBlock<V>,
    /// The link of the value that it adds.
    added: Option<usize>,
    /// How many values of the other's tree it does not share.
    released: usize,
}

impl<V> Successor<V> {
    /// Drops it, and hands back the value that it adds.
    fn withdraw(self) -> Option<V> {
        Some(into_value(self.block, self.added?))
    }
}

fn cloned<V: Clone>((timestamp, value): (Timestamp, &V)) -> (Timestamp, V) {
    (timestamp, value.clone())
}

impl<'g, K: Shareable, V: Shareable + Clone> State<'g, K, V> {
    /// A block with the values of `keep`, and `added` after those that are no newer.
    fn successor(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        keep: &Values<'g, V>,
        added: Option<(Timestamp, V)>,
    ) -> Successor<V> {
        let (table, now) = (editor.table, editor.now);
        let (block, spares) = (self.block, &mut editor.local.retired().spares);
        let written = added.as_ref().map(|_| table.context().clock.stamp(now));
        let last_write = self.last_write.max(written.unwrap_or(Timestamp::MIN));
        let mut copied = keep.clone();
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
            let capacity = capacity_for(copied.len() + usize::from(added.is_some()));
            let mut new = NewBlock::new(capacity, None, last_write, spares);
            let link = added.as_ref().map(|added| match copied.last() {
                Some((last, _)) if last > added.0 => copied.count_while(|other| other <= added.0),
                _ => copied.len(),
            });
            let split = link.unwrap_or(copied.len());
            copied
                .clone()
                .range(0..split)
                .for_each(|entry| new.push(cloned(entry)));
            added.into_iter().for_each(|added| new.push(added));
            copied
                .clone()
                .range(split..copied.len())
                .for_each(|entry| new.push(cloned(entry)));
            return Successor {
                block: new.finish(version),
                added: link,
                released: block.sealed(),
            };
        }

        let mut tree = block
            .large()
            .map_or_else(RunTree::default, |large| large.tree.clone());
        let dropped = copied.sorted.start.min(block.sealed());
        tree.drop_front(dropped);
        copied.sorted.start = copied.sorted.start.max(block.sealed());
        let released = dropped + tree.insert(copied.iter().map(cloned).collect(), spares);
        let latest = tree.latest();
        let large = Large::new(tree, Arc::downgrade(&table.drop_queue));
        let mut new = NewBlock::new(LARGE_CAPACITY, Some(large), last_write, spares);
        let link = added.as_ref().map(|_| 0);
        let block = match added {
            Some(added) if Some(added.0) < latest || self.found.is_contended => {
                new.finish_with_unsorted(added, version)
            }
            _ => {
                added.into_iter().for_each(|added| new.push(added));
                new.finish(version)
            }
        };
        Successor {
            block,
            added: link,
            released,
        }
    }

    /// Puts `new`, or null, in the place of the frozen block. Returns the new block, or hands it back.
    ///
    /// The values between the cuts `reported` and `keep` leave: as overflow if they are beyond `max_len`,
    /// and otherwise for `cause`. `released` counts those of the old tree that `new` does not share.
    fn swap(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        new: Option<SharedBlock<V>>,
        released: usize,
        reported: Cut,
        keep: Cut,
        cause: Cause,
    ) -> Result<Option<Block<'g, V>>, Option<SharedBlock<V>>> {
        let link = &self.entry.get().body.block;
        let swapped = link.replace(Some(self.block.0), new, self.entry.guard)?;
        let old = swapped.old.expect("it replaced a block");
        let weight = self.block.weight(self.found.links, released);
        editor.local.retired().retire(old, weight);
        let [_, unreported] = self.unreported().split(reported);
        let [leaving, _] = unreported.split(keep);
        if leaving.len() > 0 {
            let [overflowed, removed] = leaving.split(self.kept().start());
            self.dismiss(editor, &overflowed, Cause::Overflow);
            self.dismiss(editor, &removed, cause);
        }
        Ok(swapped.new.map(Block))
    }

    /// Ends the entry. That leaves nothing for a trim that has been announced.
    pub(super) fn end(&self, editor: &mut Editor<'_, '_, K, V>, cause: Cause) -> bool {
        let all = Cut {
            position: usize::MAX,
            unsorted: Unsorted::ALL,
        };
        let swap = |reported| self.swap(editor, None, self.block.sealed(), reported, all, cause);
        self.block
            .freeze(&self.found)
            .map(swap)
            .is_some_and(|swapped| swapped.is_ok())
    }

    /// Replaces the block by one with the values of `keep`, and `added`. Returns the new block and the
    /// old one's last head, or else the added value. `is_announced` says that `keep` is what the block's
    /// announced trim leaves.
    fn replace(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        keep: &Values<'g, V>,
        is_announced: bool,
        added: Option<(Timestamp, V)>,
    ) -> Result<(Self, usize), Option<V>> {
        let new = self.successor(editor, keep, added);
        // If a later call has reported values that this one found live, its time is too old to use.
        let frozen = self.block.freeze(&self.found);
        let Some(reported) = frozen.filter(|&reported| {
            keep.split(reported)[0].len() == 0
                && (is_announced || self.block.large().is_none_or(Large::refuse_trims))
        }) else {
            return Err(new.withdraw());
        };
        let Successor {
            block,
            added,
            released,
        } = new;
        // Appends may follow as soon as it is published.
        let (found, last_write) = (Block(block.get()).find(), Block(block.get()).last_write());
        match self.swap(
            editor,
            Some(block),
            released,
            reported,
            keep.start(),
            Cause::Removed,
        ) {
            Ok(block) => {
                let block = block.expect("it put in a block");
                let next = Self {
                    block,
                    found,
                    last_write,
                    ..*self
                };
                Ok((next, reported.position))
            }
            Err(block) => Err(block.and_then(|block| {
                Successor {
                    block,
                    added,
                    released,
                }
                .withdraw()
            })),
        }
    }

    /// Leaves only `keep`, or ends the entry if that is nothing. Says whether it did.
    fn cut_down_to(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        keep: &Values<'g, V>,
        is_announced: bool,
    ) -> bool {
        if keep.len() > 0 {
            return self.replace(editor, keep, is_announced, None).is_ok();
        }
        let ended = self.end(editor, Cause::Removed);
        if ended {
            editor.table.close_early(editor.local, self.entry);
        }
        ended
    }

    /// Tries to make the trim that has been announced, and says whether there was one. If so, this
    /// state is out of date.
    #[inline]
    fn help(&self, editor: &mut Editor<'_, '_, K, V>) -> bool {
        let announced = self.block.large().and_then(Large::announced);
        let keep = announced.map(|trim| trim.survivors(&self.live_unless_idle(editor.now)));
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
        (timestamp, value): (Timestamp, V),
        is_starved: bool,
    ) -> Result<Values<'g, V>, V> {
        if (is_starved && self.hold_off_appends()) || self.help(editor) {
            return Err(value);
        }
        let rebuilt = self.replace(editor, &live, false, Some((timestamp, value)));
        let (next, head) = rebuilt.map_err(|value| value.expect("the added value comes back"))?;
        self.file_timer_if_earlier(editor, timestamp, head);
        let live = next.kept();
        next.report_all_but(editor, &live, Cause::Overflow);
        Ok(live)
    }

    /// Reports what has left a key that still has the `live` values, and shrinks a block that is mostly gone.
    #[inline(always)]
    pub(super) fn tidy(&self, editor: &mut Editor<'_, '_, K, V>, live: &Values<'g, V>) {
        let reported = self.report_all_but(editor, live, Cause::Overflow);
        let is_wasteful = match self.block.sealed() {
            0 => self.block.capacity() > SMALL_BLOCK.max(4 * live.len()),
            _ => live.sorted.start >= MAX_SMALL || live.len() <= MAX_SMALL / 2,
        };
        if !reported || is_wasteful {
            // If this loses, the winner's block is as good.
            let context = editor.table.context();
            context.contain(|| _ = self.retain(editor, live));
        }
    }
}
