//! The pieces that more than one core is built from.

mod alarm;
mod bin;
mod capacity;
mod engine;
mod line;
mod once;
mod ordered;
mod pool;
mod prefetch;
mod published;
mod spares;

pub(crate) use alarm::{Alarm, Wake};
pub(crate) use bin::{Bin, Retired};
pub(crate) use capacity::Capacity;
pub(crate) use engine::{Engine, EngineRef, Handle};
pub(crate) use line::Line;
pub(crate) use once::OnceBox;
pub(crate) use ordered::{Direction, Ordered};
pub(crate) use pool::{Claim, OwnedClaim, Pool};
pub(crate) use prefetch::{CACHE_LINE, prefetch};
pub(crate) use published::Published;
