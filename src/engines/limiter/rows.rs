//! A leaf of a ledger: times and running sums, in as few bytes as they need.

use std::iter;
use std::ops::{Add, Sub};
use std::sync::Arc;

use crate::base::time::Timestamp;
use crate::series::run::partition_point;

/// Some calls, and their cost. It wraps, so that a refund is a sum too: the new cost less the old.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(8))] // each node of a ledger has one, and a `u128` would pad it by a third
pub(crate) struct Sum {
    pub(super) cost: u128,
    pub(super) calls: u64,
}

impl Sum {
    pub(super) fn of_one(cost: u64) -> Self {
        let cost = cost.into();
        Self { cost, calls: 1 }
    }

    pub(super) fn is_zero(self) -> bool {
        self.cost == 0 && self.calls == 0
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            cost: self.cost.wrapping_add(other.cost),
            calls: self.calls.wrapping_add(other.calls),
        }
    }
}

impl Sub for Sum {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            cost: self.cost.wrapping_sub(other.cost),
            calls: self.calls.wrapping_sub(other.calls),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) time: Timestamp,
    pub(super) sum: Sum,
}

/// A field is read and written as this many bytes, whatever its width.
const WORD: usize = size_of::<u128>();

/// Rows in order of time, in one allocation that clones share. Each has its time less the first row's, and
/// the cost and the calls up to and including it.
///
/// ```text
///  | the rows | the first row's time: 8 bytes | how many rows: 1 | the bytes of each field: 3 | 0: 4 |
/// ```
///
/// What follows the rows is a whole [`WORD`], so that the last field can be read like any other.
#[derive(Clone)]
pub(crate) struct Rows(Arc<[u8]>);

impl Rows {
    /// From up to 255 rows with rising times, each with its own sum.
    pub(super) fn pack(rows: &[Row]) -> Self {
        let first = rows[0].time;
        let fields = |time: Timestamp, sum: Sum| {
            let offset = time.as_nanos() - first.as_nanos();
            [offset.into(), sum.cost, sum.calls.into()]
        };
        let total = rows.iter().fold(Sum::default(), |sum, row| sum + row.sum);
        let widths =
            fields(rows[rows.len() - 1].time, total).map(|most| (most | 1).ilog2() as u8 / 8 + 1);
        let size = rows.len() * stride(widths) + WORD;
        let mut shared: Arc<[u8]> = iter::repeat_n(0, size).collect();
        let bytes = Arc::get_mut(&mut shared).expect("it is new");
        let (mut at, mut sum) = (0, Sum::default());
        for row in rows {
            sum = sum + row.sum;
            for (field, width) in fields(row.time, sum).into_iter().zip(widths) {
                bytes[at..at + WORD].copy_from_slice(&field.to_le_bytes());
                at += usize::from(width);
            }
        }
        let len = rows.len().try_into().expect("a leaf has few rows");
        bytes[at..][..8].copy_from_slice(&first.as_nanos().to_le_bytes());
        bytes[at + 8..][..4].copy_from_slice(&[len, widths[0], widths[1], widths[2]]);
        Self(shared)
    }

    /// The first row's time, how many rows there are, and the bytes of each field.
    #[inline]
    fn footer(&self) -> (Timestamp, usize, [u8; 3]) {
        let footer: &[u8; WORD] = self.0.last_chunk().expect("it ends with a word");
        let first = Timestamp::from_nanos(u128::from_le_bytes(*footer) as u64);
        let [.., len, time, cost, calls, _, _, _, _] = *footer;
        (first, len.into(), [time, cost, calls])
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.footer().1
    }

    #[inline]
    fn field(&self, row: usize, field: usize) -> u128 {
        let (.., widths) = self.footer();
        let before: u8 = widths[..field].iter().sum();
        let at = row * stride(widths) + usize::from(before);
        let word = self.0[at..].first_chunk().expect("it ends with a word");
        u128::from_le_bytes(*word) & u128::MAX >> (u128::BITS - 8 * u32::from(widths[field]))
    }

    #[inline]
    pub(super) fn time(&self, row: usize) -> Timestamp {
        let (first, ..) = self.footer();
        Timestamp::from_nanos(first.as_nanos() + self.field(row, 0) as u64)
    }

    /// The sum of the first `rows`.
    #[inline]
    pub(super) fn sum(&self, rows: usize) -> Sum {
        rows.checked_sub(1).map_or(Sum::default(), |last| Sum {
            cost: self.field(last, 1),
            calls: self.field(last, 2) as u64,
        })
    }

    /// How many rows are before `time`.
    #[inline]
    pub(super) fn count_before(&self, time: Timestamp) -> usize {
        if time <= self.footer().0 {
            return 0;
        }
        partition_point(self.len(), |row| self.time(row) < time)
    }

    /// The rows from the one at `start` on, each with its own sum.
    pub(super) fn unpack(&self, start: usize) -> impl Iterator<Item = Row> {
        let mut before = self.sum(start);
        (start..self.len()).map(move |row| {
            let through = self.sum(row + 1);
            Row {
                time: self.time(row),
                sum: through - std::mem::replace(&mut before, through),
            }
        })
    }
}

#[inline]
fn stride(widths: [u8; 3]) -> usize {
    usize::from(widths[0] + widths[1] + widths[2])
}
