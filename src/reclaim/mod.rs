//! The crate's own collector, and the typed pointers that retire into it.
//!
//! ```text
//!  Atomic<P> ── load ─────► Ref<'g, P>     valid while the Guard lives
//!      │
//!      └─────── replace ──► Unlinked<P> ── retire ──► RetireList ── free ──► Spares
//! ```
//!
//! `P` is a `Box`, or a [`Shared`] where views or timers must hold the target unpinned.
//!
//! # Rules
//!
//! * A [`Guard`] comes only from [`pin`], so it is always this collector's.
//! * A pointer that has been shared becomes an [`Unlinked`] only by the CAS that takes it out. A
//!   [`RetireList`] frees it, or the collector does if it holds nothing of the user's. Dropping an `Unlinked`
//!   or a `RetireList` leaks, and never frees under a reader.
//! * A store frees its own lists at once when it is dropped. That rests on the one promise that types
//!   do not check: it retires only its own pointers into them. `Locals::new` is `unsafe` for that.
//! * The collector runs deferred functions inside any `pin`, so it is given nothing of the user's.
//!   The user's destructors run when a store frees from its own lists, or pops its [`DropQueue`].
//! * A view never holds a guard.

mod address;
mod atomic;
mod collector;
mod drop_queue;
mod grace;
mod once;
mod pointer;
mod rcu_cell;
mod retire_list;
mod reused;
mod shared;
mod spares;
mod thin;

pub(crate) use address::Address;
pub(crate) use atomic::{Atomic, Tagged};
#[cfg(not(crossbeam_loom))]
pub(crate) use collector::Tally;
pub(crate) use collector::{Guard, collector, is_pinned, pin};
pub(crate) use drop_queue::DropQueue;
pub(crate) use once::OnceBox;
pub(crate) use pointer::{Pointer, Ref, Unlinked};
pub(crate) use rcu_cell::RcuCell;
pub(crate) use retire_list::{RetireList, Weight};
pub(crate) use reused::Reused;
pub(crate) use shared::{Counted, RefCount, Shared};
pub(crate) use spares::{Memory, Spares};
pub(crate) use thin::{Header, NewThin, Thin};
