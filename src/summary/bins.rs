//! Counts in bins whose width is in proportion to their values.
//!
//! A number's bin is the top of its bits as an `f64`: the sign, the exponent and six more. So each
//! power of two has 64 bins, and a bin's middle is within 1/128 of all that is in it. Only the powers
//! that have a number take memory.
//!
//! The bins of sketches-ddsketch 0.4 collapse on a wide range of numbers. Those of histogram 1.6 take only
//! `u64`, and 59 KB for its whole range.

const BIN_BITS: u32 = 6;
const BINS: usize = 1 << BIN_BITS;
/// The bits of the fraction that no bin keeps. The first digit of the mantissa is not stored.
const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - 1 - BIN_BITS;

/// A subnormal number has no exponent of its own, so it is binned at this many powers of two higher.
const LIFT: i32 = 64;
const LIFTED: f64 = (1_u128 << LIFT) as f64;

/// The bin of a number. Bins are in the order of their numbers. Zero has bin 0, and a
/// negative number the opposite of its magnitude's.
#[derive(Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Bin(i32);

impl Bin {
    #[inline]
    pub(super) fn of(number: f64) -> Self {
        let top = |magnitude: f64| (magnitude.to_bits() >> DROPPED_BITS) as i32;
        let bin = match number.abs() {
            magnitude @ f64::MIN_POSITIVE.. => top(magnitude) + (LIFT << BIN_BITS),
            magnitude => top(magnitude * LIFTED),
        };
        Self(if number < 0.0 { -bin } else { bin })
    }

    /// The middle of a bin. It errs low, so that in a type with no number there it rounds to the bin's own.
    pub(super) fn middle(self) -> f64 {
        self.number((1 << (DROPPED_BITS - 1)) - 1)
    }

    /// The greatest number in a bin.
    pub(super) fn greatest(self) -> f64 {
        let dropped = if self.0 < 0 {
            0
        } else {
            (1 << DROPPED_BITS) - 1
        };
        match self.number(dropped) {
            // A subnormal number can round up into the next bin.
            rounded if Self::of(rounded).0 > self.0 => rounded.next_down(),
            number => number,
        }
    }

    /// The number that has this bin's bits, followed by `dropped`.
    fn number(self, dropped: u64) -> f64 {
        let number = |top: i32| f64::from_bits(((top as u64) << DROPPED_BITS) + dropped);
        let unlifted = self.0.abs() - (LIFT << BIN_BITS);
        let magnitude = match self.0 {
            0 => 0.0,
            _ if self.0.abs() == Self::of(f64::INFINITY).0 => f64::INFINITY,
            _ if unlifted >= BINS as i32 => number(unlifted),
            _ => number(self.0.abs()) / LIFTED,
        };
        if self.0 < 0 { -magnitude } else { magnitude }
    }
}

/// The low or the high 32 bits of the counts of `BINS` bins, starting at bin `BINS * number`.
#[derive(Clone, PartialEq)]
struct Page {
    number: i32,
    counts: [u32; BINS],
}

/// The pages that have a count, in order and with no spare capacity.
#[derive(Clone, Default, PartialEq)]
struct Pages(Vec<Page>);

impl Pages {
    #[inline]
    fn page(&mut self, number: i32) -> &mut Page {
        // Most pages are consecutive, apart from that of zero.
        let last = self.0.last().map_or(0, |last| last.number);
        let guess = self.0.len().wrapping_sub((last - number + 1) as usize);
        let index = match self.0.get(guess) {
            Some(page) if page.number == number => guess,
            _ => self.find_or_add(number),
        };
        &mut self.0[index]
    }

    fn find(&self, number: i32) -> Result<usize, usize> {
        self.0.binary_search_by_key(&number, |page| page.number)
    }

    #[inline(never)]
    fn find_or_add(&mut self, number: i32) -> usize {
        self.find(number).unwrap_or_else(|index| {
            let counts = [0; BINS];
            self.0.reserve_exact(1);
            self.0.insert(index, Page { number, counts });
            index
        })
    }

    #[inline]
    fn count(&mut self, Bin(bin): Bin) -> &mut u32 {
        &mut self.page(bin >> BIN_BITS).counts[bin as usize % BINS]
    }
}

/// A count of 64 bits for each bin. The high halves take no memory while they are zero.
#[derive(Clone, Default, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(into = "Vec<(Bin, u64)>", try_from = "Vec<(Bin, u64)>")
)]
pub(super) struct Bins {
    low: Pages,
    high: Pages,
}

impl Bins {
    #[inline]
    pub(super) fn add(&mut self, bin: Bin, count: u64) {
        let low = self.low.count(bin);
        let sum = count.wrapping_add(u64::from(*low));
        *low = sum as u32;
        if sum >> u32::BITS > 0 {
            self.carry(bin, (sum >> u32::BITS) as u32);
        }
    }

    #[cold]
    fn carry(&mut self, bin: Bin, carried: u32) {
        let high = self.high.count(bin);
        *high = high.wrapping_add(carried);
    }

    /// `total` is the sum of all the counts in both.
    pub(super) fn merge(&mut self, other: &Self, total: u64) {
        if total >> u32::BITS > 0 {
            return other.iter().for_each(|(bin, count)| self.add(bin, count));
        }
        for Page { number, counts } in &other.low.0 {
            let own = self.low.page(*number).counts.iter_mut();
            own.zip(counts)
                .for_each(|(own, count)| *own = own.wrapping_add(*count));
        }
    }

    /// The bins that have a number, in order, with their counts.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Bin, u64)> {
        let all = self.low.0.iter().flat_map(|Page { number, counts }| {
            let high = self
                .high
                .find(*number)
                .map_or(&[0; BINS], |index| &self.high.0[index].counts);
            let whole = |(&low, &high)| u64::from(high) << u32::BITS | u64::from(low);
            (number << BIN_BITS..)
                .map(Bin)
                .zip(counts.iter().zip(high).map(whole))
        });
        all.filter(|&(_, count)| count > 0)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&self.low.0[..]) + size_of_val(&self.high.0[..])
    }
}

#[cfg(feature = "serde")]
impl From<Bins> for Vec<(Bin, u64)> {
    fn from(bins: Bins) -> Self {
        bins.iter().collect()
    }
}

#[cfg(feature = "serde")]
impl TryFrom<Vec<(Bin, u64)>> for Bins {
    type Error = &'static str;

    fn try_from(counts: Vec<(Bin, u64)>) -> Result<Self, Self::Error> {
        let (mut bins, Bin(last)) = (Self::default(), Bin::of(f64::INFINITY));
        for (bin, count) in counts {
            if !(-last..=last).contains(&bin.0) {
                return Err("a histogram's bin is beyond every number");
            }
            bins.add(bin, count);
        }
        Ok(bins)
    }
}
