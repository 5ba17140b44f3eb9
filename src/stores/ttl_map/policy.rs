//! Which deadline a write gets, and how a read moves it.

use std::marker::PhantomData;

use crate::base::time::{AtomicSpan, Deadline, Span, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::records::{Draft, Kind, Limits, Seen};

/// The records of a map.
pub(crate) struct Entries<K, V>(pub(super) PhantomData<fn() -> (K, V)>);

impl<K: Shareable, V: Shareable> Kind for Entries<K, V> {
    type Key = K;
    type Value = V;
    type Lent = V;

    const CAN_SLIDE: bool = true;

    fn lent<'a>(_: &'a K, value: &'a V) -> &'a V {
        value
    }
}

/// The intervals in force. One that is not set is [`Span::FOREVER`].
pub(crate) struct Rules {
    pub(super) after_write: AtomicSpan,
    pub(super) after_access: AtomicSpan,
    pub(super) lifetime: AtomicSpan,
}

/// Where a write's TTL comes from.
#[derive(Clone, Copy)]
pub(super) enum Ttl {
    Default,
    For(Span),
    Until(Timestamp),
    /// The one that the entry has, or for a new entry the default.
    Keep,
}

impl Rules {
    /// What a write at `now` makes of `value`, over the live value `old`.
    #[inline]
    pub(super) fn draft<K: Shareable, V: Shareable>(
        &self,
        value: V,
        ttl: Ttl,
        old: Option<&Seen<'_, Entries<K, V>>>,
        now: Timestamp,
    ) -> Draft<V> {
        let end_of_life = old.map_or_else(
            || self.lifetime.get().after(now),
            |old| old.limits().end_of_life,
        );
        let ttl_ends = match (ttl, old) {
            (Ttl::For(span), _) => span.after(now),
            (Ttl::Until(timestamp), _) => Deadline::at(timestamp),
            (Ttl::Keep, Some(old)) => old.limits().ceiling,
            (Ttl::Default | Ttl::Keep, _) => self.after_write.get().after(now),
        };
        let limits = Limits {
            after_access: self.after_access.get(),
            ceiling: ttl_ends.min(end_of_life),
            end_of_life,
        };
        Draft {
            value,
            timestamp: now,
            deadline: limits.extended(now),
            limits,
        }
    }
}
