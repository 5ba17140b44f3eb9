//! The name of one item.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Instant;

use super::node::Number;
use crate::base::sync::{Ordering, RelaxedU64};

/// Names one pushed item, for as long as it is in its queue, and nothing afterwards.
///
/// It holds a counter, and 64 random bits that are drawn each time a queue is built or restored. So
/// another queue does not honour it, and a restored one honours it only for the item that it was
/// issued for. It is not a secret: one ticket is enough to guess its neighbours.
///
/// It converts to and from a `u128`, and with the `serde` feature it is serializable.
///
/// ```
/// use std::time::Duration;
/// use transom::{Ticket, TtlQueue};
///
/// let queue = TtlQueue::builder(Duration::from_secs(60)).build()?;
/// let stored = u128::from(queue.push("parcel")?);
/// assert_eq!(queue.take(Ticket::from(stored)), Some("parcel"));
/// assert_eq!(queue.take(Ticket::from(stored)), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Ticket {
    pub(super) issuer: Issuer,
    pub(super) number: Number,
}

/// Tells apart each build or restore of a queue, in this process or any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Issuer(u64);

impl Issuer {
    pub(super) fn random() -> Self {
        // Only the first draw asks the operating system for keys. A forked child inherits them and the
        // count, so the time is part of the draw.
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        static DRAWS: RelaxedU64 = RelaxedU64::new(0);
        Self(KEYS.hash_one((DRAWS.fetch_add(1, Ordering::Relaxed), Instant::now())))
    }
}

impl From<Ticket> for u128 {
    fn from(ticket: Ticket) -> Self {
        Self::from(ticket.issuer.0) << 64 | Self::from(ticket.number.0)
    }
}

/// Every integer is a ticket. One that no queue issued names nothing.
impl From<u128> for Ticket {
    fn from(bits: u128) -> Self {
        Self {
            issuer: Issuer((bits >> 64) as u64),
            number: Number(bits as u64),
        }
    }
}
