//! The time slots that no shard is writing, and how they get there.
//!
//! A shard's holder first publishes a manifest that has them as [`Leaving`], then replaces the archive
//! with one that has them too, and then publishes a manifest without them.
//!
//! A read must count them once. An archive names the last receipt that it took, and whoever replaces it
//! first signs that receipt. So an archive has a `Leaving` if it names the receipt, or if the receipt was
//! signed while that archive was still current. The read therefore loads the archive, then the manifests
//! and their receipts, and then checks that the archive has not changed.

use super::tree::SlotTree;
use crate::base::sync::{Arc, AtomicBool, Ordering};
use crate::base::time::Timestamp;

#[derive(Clone, Default)]
pub(super) struct Archive<S> {
    /// None of them is below the floor.
    pub(super) slots: SlotTree<S>,
    /// Time slots that end before this count as expired, also while a shard has them.
    pub(super) floor: Timestamp,
    /// The entries that have left `slots`, or came too late for it.
    pub(super) expired: u64,
    pub(super) version: u64,
    pub(super) last_taken: Option<Arc<AtomicBool>>,
}

impl<S> Archive<S> {
    /// Whether this archive has taken `leaving`. The answer holds only if the archive is still current afterwards.
    pub(super) fn has(&self, leaving: &Leaving<S>) -> bool {
        let is_last = |last| Arc::ptr_eq(last, &leaving.receipt);
        // Acquire pairs with `sign_last_receipt`, so that the check sees the archive that the signer saw.
        self.last_taken.as_ref().is_some_and(is_last) || leaving.receipt.load(Ordering::Acquire)
    }

    /// Comes before any attempt to replace this archive.
    pub(super) fn sign_last_receipt(&self) {
        if let Some(receipt) = &self.last_taken {
            // Release pairs with `has`.
            receipt.store(true, Ordering::Release);
        }
    }
}

/// Time slots on their way from a shard to the archive.
#[derive(Clone)]
pub(super) struct Leaving<S> {
    pub(super) slots: SlotTree<S>,
    pub(super) receipt: Arc<AtomicBool>,
}

impl<S> Leaving<S> {
    pub(super) fn new(slots: SlotTree<S>) -> Self {
        let receipt = Arc::new(AtomicBool::new(false));
        Self { slots, receipt }
    }
}
