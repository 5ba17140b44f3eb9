//! A record as one call found it.

use super::kind::{Kind, Limits};
use super::leaf::Occupied;
use super::shape::{Offsets, Shape, Shaped};
use super::terms::UNCOUNTED;
use super::version::Version;
use crate::base::report::Context;
use crate::base::time::{Deadline, Timestamp};
use crate::per_cpu::Amount;

/// A record, and the deadline that it had then, which reads may have extended past the record's own.
#[derive(Clone, Copy)]
pub(crate) struct Observed<'g, S = Offsets> {
    pub(super) entry: Occupied<'g, S>,
    pub(crate) deadline: Deadline,
}

/// An observed record whose key and value can be read.
pub(crate) type Seen<'g, K> = Observed<'g, Shape<K>>;

impl<'g, S: Shaped> Observed<'g, S> {
    #[inline(always)]
    pub(super) fn new(entry: Occupied<'g, S>, context: &Context) -> Self {
        let record = entry.record;
        let mut deadline = record.due();
        if let Some(sliding) = record.sliding() {
            deadline = sliding.deadline();
            if deadline == UNCOUNTED {
                deadline = sliding.count_deadline(record.due(), context);
            }
        }
        Self { entry, deadline }
    }

    #[inline(always)]
    pub(super) fn untyped(&self) -> Observed<'g> {
        Observed {
            entry: self.entry.untyped(),
            deadline: self.deadline,
        }
    }

    /// The permits that it holds.
    #[inline]
    pub(super) fn room(&self) -> Amount {
        Amount::new(1, self.entry.record.weight())
    }

    /// Counts a read at `now`, unless the deadline has changed.
    #[inline(always)]
    pub(super) fn touch(&self, now: Timestamp) -> bool {
        (self.entry.record.sliding()).is_none_or(|sliding| sliding.extend(self.deadline, now))
    }
}

impl<'g, K: Kind> Seen<'g, K> {
    #[inline]
    pub(crate) fn key(&self) -> &'g K::Key {
        self.entry.record.key()
    }

    #[inline]
    pub(crate) fn value(&self) -> &'g K::Value {
        self.entry.record.value()
    }

    #[inline]
    pub(crate) fn timestamp(&self) -> Timestamp {
        self.entry.record.timestamp().expect("the kind has values")
    }

    #[inline]
    pub(crate) fn version(&self) -> Version {
        self.entry.version()
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        (self.entry.record.terms()).map_or(Limits::only(self.deadline), |terms| terms.limits)
    }
}
