//! A counted reference that a call holds while the user's closure runs, in place of a pin.

use std::ops::Deref;

use super::Shareable;
use crate::per_cpu::{Locals, Owner};
use crate::reclaim::{Counted, Ref, Shared};

/// Keeps one of a store's values or entries alive, and nothing else. If that has left the store
/// meanwhile, its destructors are left to the store's upkeep, as they would have been without the loan.
pub(crate) struct Loan<'t, T: Counted + Shareable, O: Owner> {
    /// `None` only as the loan is dropped.
    target: Option<Shared<T>>,
    locals: &'t Locals<O>,
}

impl<'t, T: Counted + Shareable, O: Owner> Loan<'t, T, O> {
    #[inline]
    pub(crate) fn new(target: Ref<'_, Shared<T>>, locals: &'t Locals<O>) -> Self {
        let target = Some(target.share());
        Self { target, locals }
    }
}

impl<T: Counted + Shareable, O: Owner> Deref for Loan<'_, T, O> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.target.as_ref().expect("the loan has not ended")
    }
}

impl<T: Counted + Shareable, O: Owner> Drop for Loan<'_, T, O> {
    #[inline]
    fn drop(&mut self) {
        if let last @ Some(_) = self.target.take().and_then(Shared::release) {
            self.locals.claim().retired().discard(last);
        }
    }
}
