//! Sends each departure to the audit trail and the listener.

use super::{Cause, Context, Notice, Removal, audit};

pub(crate) type Listener<K, V> = Box<dyn Fn(Notice<'_, K, V>) + Send + Sync>;

/// Describes an entry for the audit trail.
pub(crate) type Label<K, V> = Box<dyn Fn(&K, &V) -> String + Send + Sync>;

pub(crate) struct Reporter<K, V> {
    pub(crate) context: Context,
    pub(crate) watchers: Watchers<K, V>,
}

/// The part of a reporter that knows the store's keys and values.
pub(crate) struct Watchers<K, V> {
    listener: Option<Listener<K, V>>,
    label: Option<Label<K, V>>,
}

impl<K, V> Reporter<K, V> {
    pub(crate) fn new(
        context: Context,
        listener: Option<Listener<K, V>>,
        label: Option<Label<K, V>>,
    ) -> Self {
        let watchers = Watchers { listener, label };
        Self { context, watchers }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn has_listener(&self) -> bool {
        self.watchers.listener.is_some()
    }

    /// As [`Watchers::is_watched`].
    #[inline]
    pub(crate) fn is_watched(&self, cause: Cause) -> bool {
        self.watchers.is_watched(cause)
    }

    /// As [`Watchers::report`].
    #[inline]
    pub(crate) fn report(&self, key: &K, value: &V, removal: Removal) {
        self.watchers.report(&self.context, key, value, removal);
    }

    /// Audits the prompt for an item that has reached its TTL. It never unwinds.
    ///
    /// `removal` holds the item's last push or renewal, the end of that TTL, and the time of the
    /// prompt. Its cause is not read.
    pub(crate) fn prompted(&self, key: &K, value: &V, removal: Removal) {
        // A prompt is logged at the level of an expiry.
        if audit::records(Cause::Expired) {
            self.watchers
                .audit(&self.context, key, value, removal, true);
        }
    }
}

impl<K, V> Watchers<K, V> {
    /// Whether anyone looks at single entries that leave for `cause`. If not, counting will do.
    #[inline]
    pub(crate) fn is_watched(&self, cause: Cause) -> bool {
        self.listener.is_some() || audit::records(cause)
    }

    /// Reports one departure, which the caller has counted. It never unwinds.
    ///
    /// The caller must not be pinned: a listener that blocks would stop all freeing.
    #[inline]
    pub(crate) fn report(&self, context: &Context, key: &K, value: &V, removal: Removal) {
        if audit::records(removal.cause) {
            self.audit(context, key, value, removal, false);
        }
        if let Some(listener) = &self.listener {
            context.contain(|| listener(Notice::new(key, value, removal)));
        }
    }

    /// Sends an entry's event, with the user's description of it. If making that panics, the event goes out without one.
    fn audit(&self, context: &Context, key: &K, value: &V, removal: Removal, is_prompt: bool) {
        let label = (self.label.as_ref()).and_then(|label| context.attempt(|| label(key, value)));
        context.contain(|| audit::entry(&context.name, removal, is_prompt, label));
    }
}
