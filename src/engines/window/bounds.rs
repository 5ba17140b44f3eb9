//! The record that says which entries are live, and why the others are not.

use super::read_set::ReadSet;
use crate::base::report::{Cause, Removal};
use crate::base::summary::Summary;
use crate::base::time::{Span, Timestamp};
use crate::series::Value;
use crate::series::key::Key;

/// All that a read needs to tell the live entries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) max_age: Span,
    pub(crate) max_len: usize,
    /// What is below this has left for good, whatever the other two say.
    pub(super) floor: Key,
}

impl Limits {
    pub(crate) fn new(max_age: Span, max_len: usize) -> Self {
        Self {
            max_age,
            max_len,
            floor: Key::MIN,
        }
    }

    /// The cut made by the floor and by age.
    pub(super) fn floor_at(&self, now: Timestamp) -> Key {
        self.floor.max(Key::before(self.max_age.oldest_live(now)))
    }
}

/// The shards and the limits at one time, with the dead entries counted.
pub(crate) struct Moment<V> {
    pub(crate) read_set: ReadSet<V>,
    pub(super) limits: Limits,
    pub(crate) now: Timestamp,
    /// How many entries are not live. They are the oldest.
    pub(crate) dead: usize,
}

impl<V> Moment<V> {
    pub(crate) fn live(&self) -> usize {
        self.read_set.len() - self.dead
    }
}

impl<V: Value> Moment<V> {
    pub(super) fn new(read_set: ReadSet<V>, limits: Limits, now: Timestamp) -> Self {
        let overflow = read_set.len().saturating_sub(limits.max_len);
        let dead = read_set.rank(limits.floor_at(now)).max(overflow);
        Self {
            read_set,
            limits,
            now,
            dead,
        }
    }

    /// The oldest live entry, if the count bound is what keeps anything older out.
    fn count_cut(&self) -> Option<Key> {
        let max_len = self.limits.max_len;
        let binds = self.live() == max_len && self.read_set.accepted() > max_len as u64;
        binds.then(|| self.read_set.key_at(self.dead)).flatten()
    }

    /// The summary of the live entries from one time up to another, or to the end.
    pub(crate) fn summarize<S: Summary<V>>(&self, from: Timestamp, to: Option<Timestamp>) -> S {
        self.read_set
            .summarize(self.cut().max(Key::before(from)), to.map(Key::before))
    }

    /// A cut with every dead entry below it, and no live one, now or later.
    pub(super) fn cut(&self) -> Key {
        self.count_cut().unwrap_or(self.limits.floor_at(self.now))
    }
}

/// A call that moves the bounds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    MaxAge(Span),
    MaxLen(usize),
    TrimBefore(Timestamp),
    TrimToLen(usize),
    /// Refuses older inserts, and removes nothing.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    RefuseBefore(Timestamp),
}

/// One rise of the floor: why the entries between the last rise and `below` left.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rise {
    pub(super) below: Key,
    pub(super) cause: Cause,
    /// The bound on age at the time.
    pub(super) max_age: Span,
}

#[derive(Clone, Debug)]
pub(super) struct Bounds {
    pub(super) limits: Limits,
    /// An insert older than this is refused.
    pub(super) refuse_before: Timestamp,
    /// The rises of the floor, lowest first. One is dropped once the shards hold none of its entries.
    pub(super) rises: Vec<Rise>,
    /// A change that is announced and not yet in force. Whoever finds it completes it.
    pub(super) pending: Option<Change>,
}

impl Bounds {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            refuse_before: Timestamp::MIN,
            rises: Vec::new(),
            pending: None,
        }
    }

    /// The bounds after `change`, made at `moment`.
    pub(super) fn after<V: Value>(&self, change: Change, moment: &Moment<V>) -> Self {
        let mut new = self.fixed_at(moment);
        let refuse_before = match change {
            Change::MaxAge(max_age) => {
                new.limits.max_age = max_age;
                (max_age > self.limits.max_age).then(|| self.limits.max_age.oldest_live(moment.now))
            }
            Change::MaxLen(max_len) => {
                new.limits.max_len = max_len;
                (max_len > self.limits.max_len).then(|| new.limits.floor.timestamp())
            }
            Change::TrimBefore(timestamp) => {
                new.raise_floor(Key::before(timestamp), Cause::Removed);
                Some(timestamp)
            }
            Change::RefuseBefore(timestamp) => Some(timestamp),
            Change::TrimToLen(n) => {
                let newest_removed = (moment.live() > n).then(|| moment.read_set.len() - n - 1);
                let key = newest_removed.and_then(|rank| moment.read_set.key_at(rank));
                key.inspect(|key| new.raise_floor(key.after(), Cause::Removed))
                    .map(Key::timestamp)
            }
        };
        new.refuse_before = new
            .refuse_before
            .max(refuse_before.unwrap_or(Timestamp::MIN));
        let (floor, mut explained) = (new.limits.floor, 0);
        new.rises.retain(|rise| {
            let below = moment.read_set.rank(rise.below);
            std::mem::replace(&mut explained, below) < below || rise.below == floor
        });
        new
    }

    /// The same bounds, with the floor raised over all that is dead at `moment`, so that no change
    /// brings an entry back or alters its cause.
    pub(super) fn fixed_at<V: Value>(&self, moment: &Moment<V>) -> Self {
        let mut new = Self {
            pending: None,
            ..self.clone()
        };
        new.raise_floor(self.limits.floor_at(moment.now), Cause::Expired);
        if let Some(cut) = moment.count_cut() {
            new.raise_floor(cut, Cause::Overflow);
        }
        new
    }

    pub(super) fn causes(&self, now: Timestamp) -> Causes {
        Causes {
            rises: self.rises.clone(),
            max_age: self.limits.max_age,
            now,
        }
    }

    pub(super) fn raise_floor(&mut self, below: Key, cause: Cause) {
        let max_age = self.limits.max_age;
        if below > self.limits.floor {
            self.rises
                .pop_if(|last| (last.cause, last.max_age) == (cause, max_age));
            self.rises.push(Rise {
                below,
                cause,
                max_age,
            });
            self.limits.floor = below;
        }
    }
}

/// What a trim may take, and why.
pub(super) struct Cut {
    /// All below it is dead for good.
    pub(super) below: Key,
    pub(super) causes: Causes,
}

/// Maps the key of a dead entry to why it left, as of `now`.
pub(super) struct Causes {
    pub(super) rises: Vec<Rise>,
    pub(super) max_age: Span,
    pub(super) now: Timestamp,
}

impl Causes {
    pub(super) fn removal(&self, key: Key) -> Removal {
        let timestamp = key.timestamp();
        match self
            .rises
            .get(self.rises.partition_point(|rise| rise.below <= key))
        {
            Some(&Rise { cause, max_age, .. }) if cause != Cause::Overflow => Removal {
                cause,
                timestamp,
                deadline: max_age.after(timestamp),
                removed_at: self.now,
            },
            _ => Removal::judge(
                Cause::Overflow,
                timestamp,
                self.max_age.after(timestamp),
                self.now,
            ),
        }
    }

    /// The keys at which the cause may change, in order.
    pub(super) fn edges(&self) -> Vec<Key> {
        let expiry = Key::before(self.max_age.oldest_live(self.now));
        let mut edges: Vec<_> = self
            .rises
            .iter()
            .map(|rise| rise.below)
            .chain([expiry])
            .filter(|&edge| edge > Key::MIN)
            .collect();
        edges.sort_unstable();
        edges
    }
}
