//! What a snapshot records of its types, so that a restore can refuse types that would misread it.
//!
//! The first record to reach each branch of a type is saved with an *outline*: what was read at each offset in
//! that branch. A restore outlines the same bytes with its own types, and compares. Since parts are matched by
//! offset, and not by nesting or by a type's name, a type can be renamed or wrapped, and an integer widened.

use std::mem;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::trace::{ENUM, LENGTH, OPTION, Observer, Probe, STRUCT, trace};
use crate::base::report::panics;

/// A recursive type has no end of branches. Beyond this many, one is new only if its Rust type is.
const MAX_BRANCHES: usize = 1_024;

/// Some of a record's parts, in order. It is part of the format.
#[derive(Serialize, Deserialize)]
pub(super) struct Outline(Vec<Part>);

#[derive(PartialEq, Serialize, Deserialize)]
struct Part {
    offset: usize,
    letter: u8,
    /// A struct's fields or an enum's variants, with their positions. An alias has that of what it stands for.
    names: Vec<(String, usize)>,
}

impl Outline {
    /// The parts that start at `offsets`, which are sorted, when `record` is read as a `T`.
    #[cold]
    pub(super) fn of<T: DeserializeOwned>(record: &[u8], offsets: &[usize]) -> Self {
        let survey = |probe| {
            let mut survey = Survey {
                offsets,
                probe,
                parts: Vec::new(),
                identity: None,
            };
            // A probe is an error to the type that it is given to, and some types unwrap those.
            panics::contain(|| drop(trace::<T>(record, &mut survey)));
            survey
        };
        let parts = survey(None).parts.into_iter().enumerate();
        let parts = parts.map(|(part, (offset, letter, names))| {
            // serde lists a name's aliases beside it, where they would seem to push later names along.
            let (mut positions, mut previous) = (0, None);
            let names = names.iter().map(|&name| {
                let identity = survey(Some((part, name))).identity;
                positions += usize::from(identity.is_none() || identity != previous);
                previous = identity;
                (name.to_owned(), positions - 1)
            });
            Part {
                offset,
                letter,
                names: names.collect(),
            }
        });
        Self(parts.collect())
    }

    /// Whether a `T` reads `record` as the type did that this outline was saved with.
    #[cold]
    pub(super) fn fits<T: DeserializeOwned>(&self, record: &[u8]) -> bool {
        let offsets: Vec<_> = self.0.iter().map(|part| part.offset).collect();
        let new = Self::of::<T>(record, &offsets);
        self.0.chunk_by(|a, b| a.offset == b.offset).all(|old| {
            let start = new.0.partition_point(|part| part.offset < old[0].offset);
            let here = new.0[start..]
                .iter()
                .take_while(|part| part.offset == old[0].offset);
            agree(old, here.collect())
        })
    }
}

/// Compares the parts at one offset: any structs that start there, outermost first, and then what has the bytes.
fn agree(old: &[Part], mut new: Vec<&Part>) -> bool {
    let mut changed = Vec::new();
    for part in old {
        match new.iter().position(|new| *new == part) {
            Some(same) => _ = new.remove(same),
            None => changed.push(part),
        }
    }
    if changed.len() == new.len() {
        return changed.iter().zip(&new).all(|(old, new)| old.allows(new));
    }
    // A struct has been wrapped or unwrapped, so any of them may be the one that it was.
    changed
        .iter()
        .all(|old| new.iter().all(|new| old.allows(new)))
}

impl Part {
    fn allows(&self, new: &Self) -> bool {
        if self.letter != new.letter {
            // A struct has no bytes of its own, so it may come or go.
            return self.letter == STRUCT || new.letter == STRUCT;
        }
        let stays = |(name, position): &(String, usize)| {
            new.names
                .iter()
                .all(|new| new.0 != *name || new.1 == *position)
        };
        self.names.iter().all(stays)
    }
}

/// Collects the parts at some offsets.
struct Survey<'a> {
    offsets: &'a [usize],
    /// The number of a part, and which of its names to probe.
    probe: Option<(usize, &'static str)>,
    parts: Vec<(usize, u8, &'static [&'static str])>,
    identity: Option<u64>,
}

impl Observer for Survey<'_> {
    type Outer = ();

    fn see(
        &mut self,
        offset: usize,
        letter: u8,
        names: &'static [&'static str],
    ) -> Option<Probe<'_>> {
        self.offsets.binary_search(&offset).ok()?;
        self.parts.push((offset, letter, names));
        let (part, name) = self.probe?;
        let identity = &mut self.identity;
        (part + 1 == self.parts.len()).then_some(Probe { name, identity })
    }

    fn enter(&mut self, _: &'static str, _: usize) {}

    fn repeat(&mut self) {}

    fn leave(&mut self, (): ()) {}
}

/// The branches that a save's records have reached, as a tree. The first is the record itself.
pub(super) struct Coverage {
    branches: Vec<Branch>,
    cursor: Cursor,
    /// Where the parts of the last record start that are in new branches.
    pub(super) new_offsets: Vec<usize>,
}

#[derive(Default)]
struct Branch {
    /// The Rust type that it is a branch of, and which.
    origin: (&'static str, usize),
    /// The branches within it, by fork and then by choice.
    within: Vec<Vec<Option<usize>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Cursor {
    branch: usize,
    /// How many options, enums and lengths the branch has had so far.
    forks: usize,
    is_new: bool,
}

impl Coverage {
    pub(super) fn new() -> Self {
        Self {
            branches: vec![Branch::default()],
            cursor: Cursor {
                branch: 0,
                forks: 0,
                is_new: true,
            },
            new_offsets: Vec::new(),
        }
    }

    /// Decodes the next record, and sets `new_offsets`. It is not to be used after an error.
    #[inline]
    pub(super) fn read<T: DeserializeOwned>(&mut self, record: &[u8]) -> postcard::Result<T> {
        self.new_offsets.clear();
        let value = trace(record, self);
        self.repeat();
        value
    }

    #[cold]
    fn note(&mut self, offset: usize) {
        self.new_offsets.push(offset);
    }

    /// Adds a branch at the cursor's last fork. Returns its number, and whether it is new.
    #[cold]
    fn add(&mut self, origin @ (_, choice): (&'static str, usize)) -> (usize, bool) {
        let count = self.branches.len();
        let twin = self
            .branches
            .iter()
            .position(|branch| branch.origin == origin);
        let branch = twin.filter(|_| count >= MAX_BRANCHES).unwrap_or(count);
        if branch == count {
            let within = Vec::new();
            self.branches.push(Branch { origin, within });
        }
        let (within, fork) = (
            &mut self.branches[self.cursor.branch].within,
            self.cursor.forks,
        );
        within.resize(within.len().max(fork + 1), Vec::new());
        let choices = &mut within[fork];
        choices.resize(choices.len().max(choice + 1), None);
        choices[choice] = Some(branch);
        (branch, branch == count)
    }
}

impl Observer for Coverage {
    type Outer = Cursor;

    #[inline]
    fn see(&mut self, offset: usize, letter: u8, _: &'static [&'static str]) -> Option<Probe<'_>> {
        self.cursor.forks += usize::from(matches!(letter, OPTION | ENUM | LENGTH));
        if self.cursor.is_new {
            self.note(offset);
        }
        None
    }

    #[inline]
    fn enter(&mut self, owner: &'static str, choice: usize) -> Cursor {
        let choices = self.branches[self.cursor.branch]
            .within
            .get(self.cursor.forks);
        let (branch, is_new) = match choices.and_then(|choices| *choices.get(choice)?) {
            Some(branch) => (branch, false),
            None => self.add((owner, choice)),
        };
        mem::replace(
            &mut self.cursor,
            Cursor {
                branch,
                forks: 0,
                is_new,
            },
        )
    }

    #[inline]
    fn repeat(&mut self) {
        (self.cursor.forks, self.cursor.is_new) = (0, false);
    }

    #[inline]
    fn leave(&mut self, outer: Cursor) {
        self.cursor = outer;
    }
}
