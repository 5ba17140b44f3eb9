//! What a core owns of a store: timers, notices, garbage, counts and permits.
//!
//! A store has a [`Pool`] of *slots*. Each has a wheel, an outbox of departures, a retire list with its
//! spares, counters, parked permits and a debt of upkeep. A write claims a slot for the length of the
//! call, and files its timer there. That claim is the whole hand-off to the wheel: a caller who finds
//! a slot taken uses another, so nobody waits and nothing is queued.
//!
//! Timers are hints. The store's engine, the [`Owner`], decides each expiry on the entry itself, so no
//! answer depends on who holds a slot. A stopped holder delays only that slot's notices and freeing,
//! and its published deadline then shows as overdue.
//!
//! Departures are found while pinned, and delivered from the outbox after unpinning, so that a
//! listener which blocks stops nobody's freeing. [`upkeep`] says how writes pay for all this.

mod alarm;
mod capacity;
mod chunked_deque;
mod counts;
mod delivery;
pub(crate) mod engine;
mod firing;
mod local;
mod locals;
pub(crate) mod nesting;
mod outbox;
mod overdue;
pub(crate) mod pacer;
mod permits;
mod pool;
mod room;
mod status;
mod stock;
mod sweep;
mod sweep_limit;
mod upkeep;
#[cfg(feature = "tokio")]
mod waiters;
#[cfg(feature = "tokio")]
mod waits;
pub(crate) mod wheel;

pub(crate) use self::alarm::{Alarm, Bell};
pub(crate) use self::capacity::{Permit, Shortage};
pub(crate) use self::locals::{Fired, FiringLimit, Local, Locals, Owner, Refresh, SlotId};
pub(crate) use self::outbox::{Departure, NOTICES_PER_STEP};
pub(crate) use self::pool::{Claim, Claimed, OwnedClaim, Pool};
pub(crate) use self::room::Expiry;
pub(crate) use self::stock::Amount;
pub(crate) use self::sweep_limit::SweepLimit;
#[cfg(feature = "tokio")]
pub(crate) use self::waiters::Waiters;
#[cfg(feature = "tokio")]
pub(crate) use self::waits::Waiting;
