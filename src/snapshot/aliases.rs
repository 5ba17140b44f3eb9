//! Whether an enum's list of names is exactly its variants.
//!
//! serde lists aliases among the variants' names, so an alias looks like a variant that has been inserted. Only the
//! enum can tell them apart, by the numbers that it takes. Asking gives its `Deserialize` an error, so a restore
//! asks only about a list that has changed, and a save never does.

use super::portable::Portable;
use super::trace::{Names, Observer, Tag, trace};
use crate::base::report::panics;

/// Offers `number` to the enum at `offset`.
struct Trial {
    offset: usize,
    number: u32,
    exists: bool,
}

impl Observer for Trial {
    type Outer = ();

    fn see(&mut self, _: usize, _: u8, _: &'static [&'static str]) {}

    fn variant(&mut self, _: Names, number: u32, offset: usize) -> Tag<'_> {
        match offset == self.offset {
            true => Tag::Trial(self.number, &mut self.exists),
            false => Tag::Number(number),
        }
    }
}

/// Whether the enum at `offset` in `record`, which lists one or more `names`, may have aliases.
pub(super) fn are_possible<T: Portable>(record: &[u8], offset: usize, names: usize) -> bool {
    let has_variant = |number: usize| {
        let mut trial = Trial {
            offset,
            number: number as u32,
            exists: false,
        };
        // Some types unwrap an error.
        panics::contain(|| drop(trace::<T>(record, &mut trial)));
        trial.exists
    };
    // An enum with a catch-all variant takes any number, and so does not tell.
    !has_variant(names - 1) || has_variant(names)
}
