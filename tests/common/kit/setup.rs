//! The settings that the stores share.

use std::sync::Arc;
use std::time::Duration;

use transom::{Cause, Clock, DefaultHashBuilder, Delivery};

pub type Listener<E> = Box<dyn Fn(&E, Cause) + Send + Sync>;

/// A store takes those that it has, under its own names, and ignores the rest.
pub struct Setup<E, S = DefaultHashBuilder> {
    /// How long an entry lives.
    pub interval: Duration,
    /// The most keys, or entries in a store without keys.
    pub capacity: Option<usize>,
    pub delivery: Delivery,
    pub hasher: S,
    pub clock: Arc<dyn Clock>,
    pub listener: Option<Listener<E>>,
    /// The most entries in a key of a `WindowMap`.
    pub per_key: Option<usize>,
    /// The calls that a limiter allows a key.
    pub limit: u64,
    /// The length of a rollup's slots.
    pub resolution: Duration,
    /// Whether a `TtlMap` counts the interval from an access, and not from a write.
    pub is_sliding: bool,
}

impl<E, S: Default> Setup<E, S> {
    pub fn new(interval: Duration, clock: &(impl Clock + Clone)) -> Self {
        Self {
            interval,
            capacity: None,
            delivery: Delivery::Inline,
            hasher: S::default(),
            clock: Arc::new(clock.clone()),
            listener: None,
            per_key: None,
            limit: 1,
            resolution: Duration::from_nanos(1),
            is_sliding: false,
        }
    }
}
