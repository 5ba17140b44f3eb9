//! Keys that each have a block of their own: the values of a `WindowMap`'s key, or the calls of a limiter's.
//!
//! A [`Table`] joins the index to the per-CPU slots. An [`Entry`] has a key, a timer, and a pointer to its
//! block. The engine that knows what is in a block implements [`Body`].
//!
//! # Rules
//!
//! * An entry is alive until the CAS that makes that pointer null **ends** it, for good. That CAS decides every
//!   race between removal, eviction and expiry, and its winner reports the departure.
//! * An ended entry counts as absent. The thread that ended it takes it out of the index, and so does
//!   any insert that meets it, so that nobody waits for that thread.
//! * A write **loads the state, then reads the clock, then does one CAS**, and starts again if that
//!   fails. So it never acts on a time earlier than the state that it changes. A limiter's state says
//!   when it last changed, so there any reading from that time on will do.
//! * A deadline that can be extended is found expired only by a CAS, which a stalled extension loses.
//! * An entry is reference counted. The index's reference is retired rather than dropped, so a pinned
//!   thread may use any entry that it found, and take a reference of its own.

mod approval;
#[cfg(feature = "serde")]
mod bulk;
mod call;
mod entry;
mod eviction;
mod latest_timer;
mod owner;
mod retain;

pub(crate) use self::approval::Seen;
pub(crate) use self::call::{Admission, is_hot};
pub(crate) use self::entry::{Entry, EntryRef, Header, SharedBlock};
pub(crate) use self::owner::{Body, FREED_AT_ONCE, Table};
