//! Keys that each have a block of their own: a [`log`] of values for `WindowMap`, or the calls of a
//! [`limiter`].
//!
//! A [`Table`] joins the index to the per-core slots. An entry has a key, a timer, and a [`Body`], which
//! points to the block.
//!
//! # Rules
//!
//! * An entry is alive until one CAS on its own state **ends** it, for good. That CAS settles every
//!   race between removal, eviction and expiry, and its winner reports the departure.
//! * An ended entry counts as absent. The thread that ended it takes it out of the index, and so does
//!   any insert that meets it, so that nobody waits for that thread.
//! * A write **loads the state, then reads the clock, then does one CAS**, and starts again if that
//!   fails. So it never acts on a time earlier than the state that it changes. A limiter's state says
//!   when it last changed, so there any reading from that time on will do.
//! * A deadline that can be extended is found expired only by a CAS, which a stalled extension loses.
//! * An entry is reference counted. The index's reference is retired rather than dropped, so a pinned
//!   thread may use any entry that it found, and take a reference of its own.

mod body;
#[cfg(feature = "serde")]
mod bulk;
pub(crate) mod call;
pub(crate) mod entry;
mod eviction;
mod latest_timer;
mod owner;

pub(crate) use self::body::Body;
pub(crate) use self::owner::Table;
