//! An owner with no timers and no parcels, which uses its slots for garbage and counts.

use std::convert::Infallible;

use super::{Fired, FiringLimit, Local, Owner};
use crate::base::report::Context;
use crate::reclaim::{Guard, RetireList};

pub(crate) trait Untimed: Sized {
    fn store_context(&self) -> &Context;

    /// As [`Owner::drop_queued`].
    fn drop_values(&self, local: &mut Local<'_, Self>, limit: usize) -> bool;
}

impl<O: Untimed> Owner for O {
    type Timer = Infallible;
    type Parcel = Infallible;
    type Scratch = ();

    fn context(&self) -> &Context {
        self.store_context()
    }

    fn fire(
        &self,
        timer: Infallible,
        _: FiringLimit,
        _: &mut Local<'_, Self>,
        _: &Guard,
    ) -> Fired<Infallible> {
        match timer {}
    }

    fn keep(&self, timer: Infallible, _: &mut RetireList, _: &Guard) -> Option<Infallible> {
        match timer {}
    }

    fn refresh(&self, timer: Infallible, _: &mut RetireList, _: &Guard) -> Option<Infallible> {
        match timer {}
    }

    fn deliver(&self, parcel: Infallible, _: &mut Local<'_, Self>) -> Option<Infallible> {
        match parcel {}
    }

    fn drop_queued(&self, local: &mut Local<'_, Self>, limit: usize) -> bool {
        self.drop_values(local, limit)
    }
}
