//! A leaf of a ledger: times and running sums, in as few bytes as they need.

use std::ops::{Add, Sub};

use crate::base::prefetch::CACHE_LINE;
use crate::base::time::Timestamp;
use crate::reclaim::Spares;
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

/// Rows in order of time. Each has its time less the first row's, and the cost and the calls up to and
/// including it.
pub(crate) struct Rows {
    bytes: Box<[u8]>,
    first: Timestamp,
    len: u8,
    /// The bytes of each field.
    widths: [u8; 3],
}

impl Rows {
    /// From up to 255 rows with rising times, each with its own sum.
    pub(super) fn pack(rows: &[Row], spares: &mut Spares) -> Self {
        let first = rows[0].time;
        let fields = |time: Timestamp, sum: Sum| {
            let offset = time.as_nanos() - first.as_nanos();
            [offset.into(), sum.cost, sum.calls.into()]
        };
        let total = rows.iter().fold(Sum::default(), |sum, row| sum + row.sum);
        let widths =
            fields(rows[rows.len() - 1].time, total).map(|most| (most | 1).ilog2() as u8 / 8 + 1);
        let size = rows.len() * stride(widths) + WORD;
        // Rounded up, so that a spare of that size is likely.
        let mut bytes = spares.take_slice(size.next_multiple_of(CACHE_LINE), || 0);
        let (mut at, mut sum) = (0, Sum::default());
        for row in rows {
            sum = sum + row.sum;
            for (field, width) in fields(row.time, sum).into_iter().zip(widths) {
                bytes[at..at + WORD].copy_from_slice(&field.to_le_bytes());
                at += usize::from(width);
            }
        }
        Self {
            bytes,
            first,
            len: rows.len().try_into().expect("a leaf has few rows"),
            widths,
        }
    }

    /// Frees its memory, or leaves that to `spares`.
    pub(super) fn recycle(self, spares: Option<&mut Spares>) {
        if let Some(spares) = spares {
            spares.put_slice(self.bytes);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    fn field(&self, row: usize, field: usize) -> u128 {
        let before: u8 = self.widths[..field].iter().sum();
        let at = row * stride(self.widths) + usize::from(before);
        let word = self.bytes[at..]
            .first_chunk()
            .expect("it ends with a spare word");
        u128::from_le_bytes(*word) & u128::MAX >> (u128::BITS - 8 * u32::from(self.widths[field]))
    }

    #[inline]
    pub(super) fn time(&self, row: usize) -> Timestamp {
        Timestamp::from_nanos(self.first.as_nanos() + self.field(row, 0) as u64)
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
        if time <= self.first {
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
