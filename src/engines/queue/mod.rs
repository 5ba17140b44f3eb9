//! A queue of items with deadlines.
//!
//! Items live in a [`Log`], which keeps their order and finds one by its ticket. Each race for an
//! item is decided by one CAS on the [`Item`] itself. Timers hold only a number, so they keep nothing
//! alive, and no answer depends on them.
//!
//! The winner of an item gives its permit back at once, but leaves it in the log until the value is
//! handed over. So a snapshot also finds the items that have expired and await their listener.
//!
//! A call makes its changes through an [`Editor`], as on a keyed table, and then does its share of the upkeep
//! with [`Queue::finish`].

mod admission;
#[cfg(any(feature = "serde", test))]
mod bulk;
mod calls;
mod cover;
mod item;
mod life;
mod log;
mod node;
mod ticket;
mod timers;

use std::sync::Arc;

#[cfg(feature = "serde")]
pub(crate) use self::bulk::{LoadError, Saved};
use self::item::{Item, PromptCopy};
pub(crate) use self::life::Life;
#[cfg(feature = "serde")]
pub(crate) use self::life::{Origin, Term};
use self::log::{Cursor, Log};
use self::ticket::Issuer;
pub use self::ticket::Ticket;
use crate::base::report::{Context, Reporter, Stats};
use crate::base::sync::RelaxedU64;
use crate::base::time::{AtomicSpan, Deadline, Span, Timestamp};
#[cfg(feature = "tokio")]
use crate::per_cpu::Waiters;
use crate::per_cpu::engine::Engine;
use crate::per_cpu::{Alarm, Amount, Locals, SweepLimit};
use crate::reclaim::OnceBox;

/// An expired item on its way to the listener.
pub(crate) struct Lapsed<T> {
    pub(crate) value: T,
    pub(crate) ticket: Ticket,
    pub(crate) life: Life,
    pub(crate) removed_at: Timestamp,
}

pub(crate) type OnExpire<T> = Box<dyn Fn(Lapsed<T>) + Send + Sync>;
type Prompt<T> = Box<dyn Fn(Ticket, &T) + Send + Sync>;

/// Soft expiry. It carries the `Clone + Sync` that the rest of the queue does not ask of `T`.
pub(crate) struct Revalidation<T> {
    pub(crate) grace: Span,
    prompt: Prompt<T>,
    make_copy: fn(&T) -> Arc<PromptCopy<T>>,
}

impl<T: Clone + Sync> Revalidation<T> {
    pub(crate) fn new(grace: Span, prompt: Prompt<T>) -> Self {
        Self {
            grace,
            prompt,
            make_copy: PromptCopy::of,
        }
    }
}

pub(crate) struct Settings<T> {
    /// For the items that have none of their own.
    pub(crate) ttl: AtomicSpan,
    pub(crate) revalidation: Option<Revalidation<T>>,
    pub(crate) max_lifetime: Span,
    pub(crate) max_len: Option<usize>,
    pub(crate) on_expire: Option<OnExpire<T>>,
}

pub(crate) struct Queue<T: Send + 'static> {
    log: Log<Item<T>>,
    /// Timers that free a permit. The counts and permits are kept here too.
    expiries: Locals<Self>,
    /// Timers that bring a prompt. They are apart so that freeing a permit never works through them.
    prompts: Locals<Self>,
    /// Where the last search of the log for an expired item ended.
    searched_to: RelaxedU64,
    issuer: Issuer,
    pub(crate) settings: Settings<T>,
    reporter: Reporter<Ticket, T>,
    /// `T::clone`, from the first snapshot on.
    clone: OnceBox<fn(&T) -> T>,
    /// The tasks that wait for an item.
    #[cfg(feature = "tokio")]
    pub(crate) consumers: Waiters,
}

/// Where the calls through one slot last pushed and popped.
#[derive(Default)]
pub(crate) struct Cursors {
    back: Cursor,
    front: Cursor,
}

type Editor<'g, 't, T> = crate::keyed::Editor<'g, 't, Queue<T>>;

impl<T: Send + 'static> Queue<T> {
    pub(crate) fn new(settings: Settings<T>, reporter: Reporter<Ticket, T>) -> Self {
        let limits = [Amount::for_entries(settings.max_len), Amount::UNLIMITED];
        // SAFETY: the log, its items and their revisions are read only through a borrow of the queue.
        let [expiries, mut prompts] = limits.map(|limit| unsafe { Locals::new(limit) });
        prompts.share_alarm_of(&expiries);
        Self {
            // SAFETY: its cursors are kept only in this queue's slots.
            log: unsafe { Log::new() },
            prompts,
            expiries,
            searched_to: RelaxedU64::new(0),
            issuer: Issuer::random(),
            settings,
            reporter,
            clone: OnceBox::new(),
            #[cfg(feature = "tokio")]
            consumers: Waiters::new(),
        }
    }

    #[inline]
    fn revalidates(&self) -> bool {
        self.settings.revalidation.is_some()
    }

    /// The items that have not expired. It finds those that have.
    pub(crate) fn len(&self) -> usize {
        self.expiries.expire_all(self, self.context().now());
        self.expiries.len()
    }
}

impl<T: Send + 'static> Engine for Queue<T> {
    #[inline]
    fn context(&self) -> &Context {
        &self.reporter.context
    }

    fn alarm(&self) -> &Alarm {
        self.expiries.alarm()
    }

    /// Prompts for about `limit` items, and reports about as many.
    fn sweep_at_most(&self, limit: SweepLimit) -> bool {
        let prompts_remain = self.revalidates() && self.prompts.sweep(self, limit);
        self.expiries.sweep(self, limit) || prompts_remain
    }

    fn next_deadline(&self) -> Deadline {
        let prompt = self.prompts.next_deadline();
        prompt.min(self.expiries.next_deadline())
    }

    fn unfreed(&self) -> usize {
        self.prompts.unfreed() + self.expiries.unfreed()
    }

    fn stats(&self) -> Stats {
        let overdue = self.prompts.overdue(self).max(self.expiries.overdue(self));
        Stats {
            unfreed: self.unfreed() as u64,
            ..self.expiries.stats(self.context(), 0, overdue)
        }
    }
}
