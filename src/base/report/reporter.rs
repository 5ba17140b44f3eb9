//! Sends each departure to the audit trail and the listener.

use super::{Cause, Context, Notice, Removal, audit};

pub(crate) type Listener<K, V> = Box<dyn Fn(Notice<'_, K, V>) + Send + Sync>;

/// Describes an entry for the audit trail.
pub(crate) type Label<K, V> = Box<dyn Fn(&K, &V) -> String + Send + Sync>;

pub(crate) struct Reporter<K, V> {
    pub(crate) context: Context,
    listener: Option<Listener<K, V>>,
    label: Option<Label<K, V>>,
}

impl<K, V> Reporter<K, V> {
    pub(crate) fn new(
        context: Context,
        listener: Option<Listener<K, V>>,
        label: Option<Label<K, V>>,
    ) -> Self {
        Self {
            context,
            listener,
            label,
        }
    }

    /// Whether anyone looks at single entries that leave for `cause`. If not, counting will do.
    #[inline]
    pub(crate) fn is_watched(&self, cause: Cause) -> bool {
        self.listener.is_some() || audit::records(cause)
    }

    /// Reports one departure, which the caller has counted. It never unwinds.
    ///
    /// The caller must not be pinned: a listener that blocks would stop all freeing.
    #[inline]
    pub(crate) fn report(&self, key: &K, value: &V, removal: Removal) {
        if audit::records(removal.cause) {
            self.context
                .contain(|| audit::left(&self.context.name, removal, self.label(key, value)));
        }
        if let Some(listener) = &self.listener {
            self.context
                .contain(|| listener(Notice::new(key, value, removal)));
        }
    }

    /// Audits the prompt for an item that has reached its TTL. It never unwinds.
    ///
    /// `removal` holds the item's last push or renewal, the end of that TTL, and the time of the
    /// prompt. Its cause is not read.
    pub(crate) fn prompted(&self, key: &K, value: &V, removal: Removal) {
        // A prompt is logged at the level of an expiry.
        if audit::records(Cause::Expired) {
            self.context
                .contain(|| audit::prompted(&self.context.name, removal, self.label(key, value)));
        }
    }

    /// The user's description of an entry. If making it panics, the event goes out without one.
    fn label(&self, key: &K, value: &V) -> Option<String> {
        let describe = self.label.as_ref()?;
        self.context.attempt(|| describe(key, value))
    }
}
