//! How a lane's writes find the other lanes that have gone quiet, and so need trimming.
//!
//! Trimming a lane that is in use would push its writer to another. Even a look at one takes a cache
//! line from that writer, so after each the next few trims look at none.

use super::status::Status;
use crate::base::sync::{Ordering, sized};
use crate::cores::support::Pool;

/// The trims that are skipped after a look at a lane in use.
const PAUSE: u8 = sized(7, 0) as u8;

#[derive(Default)]
pub(super) struct Rounds {
    /// The lane to look at next.
    at: usize,
    pause: u8,
    /// Each lane's number of writes at the last look.
    writes_seen: Vec<usize>,
}

impl Rounds {
    /// The lane whose turn it is, if nobody has written there since the last look.
    pub(super) fn next<'p, T>(
        &mut self,
        own: usize,
        lanes: &'p Pool<Status, T>,
    ) -> Option<(usize, &'p Status)> {
        if self.pause > 0 {
            self.pause -= 1;
            return None;
        }
        self.writes_seen.resize(lanes.len(), 0);
        let index = self.at % self.writes_seen.len();
        self.at = index;
        if let Some(status) = lanes.shared(index).filter(|_| index != own) {
            let writes = status.writes.load(Ordering::Relaxed);
            if std::mem::replace(&mut self.writes_seen[index], writes) == writes {
                return Some((index, status));
            }
            self.pause = PAUSE;
        }
        self.move_on();
        None
    }

    pub(super) fn move_on(&mut self) {
        self.at += 1;
    }
}
