//! When an item goes stale, and when it expires.

use crate::base::time::{Deadline, Span, Timestamp};

/// What is fixed at the push.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) pushed_at: Timestamp,
    pub(crate) ttl: Span,
    /// The end of its maximum lifetime.
    pub(crate) end: Deadline,
}

/// What a renewal or a prompt changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Term {
    /// The push, or the last renewal.
    pub(crate) started_at: Timestamp,
    pub(crate) renewals: u64,
    /// The end of the grace period, once the item has been prompted.
    pub(crate) grace_ends: Option<Deadline>,
}

/// One reading of all that decides an item's fate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Life {
    pub(crate) origin: Origin,
    pub(crate) term: Term,
    /// Whether the end of its TTL brings a prompt, and not expiry.
    pub(super) soft: bool,
}

/// Where an item stands at one time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Live,
    /// Past its TTL, and not yet prompted.
    Stale,
    Prompted,
    Expired,
}

impl Term {
    #[inline]
    pub(super) fn first(origin: &Origin) -> Self {
        Self {
            started_at: origin.pushed_at,
            renewals: 0,
            grace_ends: None,
        }
    }

    pub(super) fn renewed(self, now: Timestamp) -> Self {
        Self {
            started_at: now.max(self.started_at),
            renewals: self.renewals.saturating_add(1),
            grace_ends: None,
        }
    }
}

impl Life {
    /// When `pop` stops giving the item.
    #[inline]
    pub(super) fn stale_at(&self) -> Deadline {
        let Origin { ttl, end, .. } = self.origin;
        ttl.after(self.term.started_at).min(end)
    }

    /// When the item expires, unless a renewal or a prompt comes first.
    #[inline]
    pub(crate) fn expiry(&self) -> Deadline {
        match self.term.grace_ends {
            Some(grace_ends) => grace_ends.min(self.origin.end),
            None if self.soft => self.origin.end,
            None => self.stale_at(),
        }
    }

    /// When the item is to be prompted, unless a renewal comes first.
    #[inline]
    pub(super) fn prompt_at(&self) -> Deadline {
        match self.soft && self.term.grace_ends.is_none() && self.stale_at() < self.origin.end {
            true => self.stale_at(),
            false => Deadline::NEVER,
        }
    }

    /// The end of its TTL, or after a prompt of its grace period.
    #[inline]
    pub(super) fn deadline(&self) -> Deadline {
        (self.term.grace_ends).map_or(self.stale_at(), |_| self.expiry())
    }

    /// `now`, or the start of the term if a racing push or renewal read a later time.
    #[inline]
    pub(super) fn time(&self, now: Timestamp) -> Timestamp {
        now.max(self.term.started_at)
    }

    #[inline]
    pub(super) fn standing(&self, now: Timestamp) -> Standing {
        let now = self.time(now);
        match self.term.grace_ends {
            None if !self.stale_at().has_passed(now) => Standing::Live,
            _ if self.expiry().has_passed(now) => Standing::Expired,
            None => Standing::Stale,
            Some(_) => Standing::Prompted,
        }
    }
}
