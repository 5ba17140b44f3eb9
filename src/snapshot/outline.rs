//! What a snapshot records of its types, so that a restore can refuse types that would misread it.
//!
//! The first record to reach each branch of a type is saved with an *outline*: what was read at each offset in
//! that branch. A restore outlines the same bytes with its own types, and compares. Since parts are matched by
//! offset, and not by nesting or by a type's name, a type can be renamed or wrapped, and an integer widened.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::aliases;
use super::portable::Portable;
use super::shape::{Name, names_of};
use super::trace::{ENUM, LENGTH, Names, OPTION, Observer, STRUCT, Tag, trace};

/// A recursive type has no end of branches. Beyond this many, a branch gets an outline only if no earlier one was the
/// same branch of the same Rust type.
const MAX_BRANCHES: usize = 1_024;

/// Some of a record's parts, and the fields that start with them. It is part of the format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Outline {
    parts: Vec<Part>,
    /// Each field's first byte, its end and its name.
    fields: BTreeSet<(usize, usize, String)>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Part {
    offset: usize,
    letter: u8,
    /// A struct's fields or an enum's variants, and their aliases.
    names: Vec<String>,
    /// The index in `names` of an enum's variant.
    variant: Option<usize>,
}

impl Outline {
    fn at(&self, offset: usize) -> &[Part] {
        let rest = &self.parts[self.parts.partition_point(|part| part.offset < offset)..];
        &rest[..rest.partition_point(|part| part.offset == offset)]
    }
}

/// Compares a restore's types with a snapshot's outlines.
#[derive(Default)]
pub(super) struct Comparison {
    /// The fields that have lost some bytes, and those that have gained some. One that has done both has moved.
    lost: BTreeSet<String>,
    gained: BTreeSet<String>,
}

impl Comparison {
    /// Whether `value`, which was read from `record`, is what the type that saved `old` would have read.
    #[cold]
    pub(super) fn fits<T: Portable>(&mut self, old: &Outline, record: &[u8], value: &T) -> bool {
        let offsets: Vec<_> = old.parts.iter().map(|part| part.offset).collect();
        let mut survey = Survey::of(value, record, &offsets);
        let new = mem::take(&mut survey.outline);
        let name = |field: &(_, _, String)| field.2.clone();
        let (was, is) = (&old.fields, &new.fields);
        self.lost.extend(was.difference(is).map(name));
        self.gained.extend(is.difference(was).map(name));
        let changed = |outline: &Outline, part: &Part| !outline.at(part.offset).contains(part);
        for was in old.parts.iter().filter(|was| changed(&new, was)) {
            for is in new.at(was.offset).iter().filter(|is| changed(old, is)) {
                let aliased = || aliases::are_possible::<T>(record, is.offset, is.names.len());
                if !was.allows(is, &mut survey.by_name) || was.has_moved_variant(is) && !aliased() {
                    return false;
                }
            }
        }
        // Only the type can tell an alias from a variant that has been pushed along, by reading the name.
        self.lost.is_disjoint(&self.gained)
            && (survey.by_name.is_empty()
                || trace(record, &mut survey).is_ok_and(|it: T| names_of(&it) == survey.written))
    }
}

impl Part {
    /// Whether `new` may read this part's bytes. If that rests on an alias, it is added to `by_name`.
    fn allows(&self, new: &Self, by_name: &mut BTreeMap<usize, usize>) -> bool {
        if self.letter != new.letter {
            // A struct has no bytes of its own, so it may come or go.
            return self.letter == STRUCT || new.letter == STRUCT;
        }
        let indices: BTreeMap<_, _> = new.names.iter().zip(0..).collect();
        let kept = self.names.iter().filter_map(|name| indices.get(name));
        if !kept.is_sorted() {
            return false;
        }
        let Some(name) = self.variant.and_then(|index| self.names.get(index)) else {
            return true;
        };
        match indices.get(name) {
            Some(&index) if new.variant != Some(index) => _ = by_name.insert(self.offset, index),
            Some(_) => {}
            None => return self.is_renamed(new),
        }
        true
    }

    /// Whether both are enums, and `new` lists one of this part's names at another index.
    fn has_moved_variant(&self, new: &Self) -> bool {
        let has_moved =
            |(index, name)| new.names.get(index) != Some(name) && new.names.contains(name);
        self.variant.and(new.variant).is_some() && self.names.iter().enumerate().any(has_moved)
    }

    /// Whether this part's variant, which `new` lacks, has only been renamed: no name has moved, and no variant
    /// can have been inserted or removed before the next name that both have.
    fn is_renamed(&self, new: &Self) -> bool {
        let pairs = || self.names.iter().zip(&new.names);
        let mut later = pairs().skip(self.variant.unwrap_or(0));
        self.variant == new.variant
            && pairs().all(|(a, b)| a == b || !(new.names.contains(a) || self.names.contains(b)))
            && (self.names.len() == new.names.len() || later.any(|(a, b)| a == b))
    }
}

/// The observer that makes an [`Outline`] of one record.
#[derive(Default)]
pub(super) struct Survey<'a> {
    offsets: &'a [usize],
    written: BTreeMap<Name, usize>,
    /// The enums to read by name: their offsets, and the names' indices.
    by_name: BTreeMap<usize, usize>,
    pub(super) outline: Outline,
    /// A field or variant that was read, and that the value does not write at that position. It has either been
    /// misread, or is written under another name.
    pub(super) unwritten: Option<Name>,
    /// Whether a field is written at one position and read at another.
    pub(super) is_shifted: bool,
}

impl<'a> Survey<'a> {
    /// Outlines what starts at `offsets`, which are sorted. `value` has been read from `record`.
    #[cold]
    pub(super) fn of<T: Portable>(value: &T, record: &[u8], offsets: &'a [usize]) -> Self {
        let mut survey = Self {
            offsets,
            written: names_of(value),
            ..Self::default()
        };
        _ = trace::<T>(record, &mut survey);
        survey
    }

    /// The index of a field's or variant's own name, if it has one and starts at an `offset` that is outlined.
    fn index(&mut self, (owner, names): Names, position: usize, offset: usize) -> Option<usize> {
        self.offsets.binary_search(&offset).ok()?;
        let name = |index: usize| (owner, names[index], position);
        // Aliases push a name along the list. Only a catch-all variant is listed before its position.
        let first = position.min(names.len().checked_sub(1)?);
        let own = (first..names.len()).find(|&index| self.written.contains_key(&name(index)));
        self.unwritten = self.unwritten.or(own.is_none().then(|| name(first)));
        own.or(Some(first))
    }
}

impl Observer for Survey<'_> {
    type Outer = ();

    fn see(&mut self, offset: usize, letter: u8, names: &'static [&'static str]) {
        if self.offsets.binary_search(&offset).is_ok() {
            self.outline.parts.push(Part {
                offset,
                letter,
                names: names.iter().map(|&name| name.into()).collect(),
                variant: None,
            });
        }
    }

    fn field(&mut self, (owner, names): Names, position: usize, bytes: Range<usize>) {
        if let Some(index) = self.index((owner, names), position, bytes.start) {
            let name = names[index].into();
            self.outline.fields.insert((bytes.start, bytes.end, name));
            // A struct with as many fields as names has no aliases, so each name's index is its position.
            let has = |index, at| self.written.contains_key(&(owner, names[index], at));
            let shifts = |index| !has(index, index) && (0..=position).any(|at| has(index, at));
            self.is_shifted |= position + 1 == names.len() && (0..=position).any(shifts);
        }
    }

    fn variant(&mut self, names: Names, number: u32, offset: usize) -> Tag<'_> {
        if let Some(index) = self.index(names, number as usize, offset)
            && let Some(part) = self.outline.parts.last_mut()
        {
            part.variant = Some(index);
        }
        let name = self.by_name.get(&offset).and_then(|&it| names.1.get(it));
        name.map_or(Tag::Number(number), |name| Tag::Name(name))
    }
}

/// The branches that a save's records have reached, as a tree. Branch 0 is the record itself.
#[derive(Default)]
pub(super) struct Coverage {
    /// The branches within each branch, by fork and then by choice.
    within: Vec<Vec<Vec<Option<usize>>>>,
    /// For each branch but the record itself, the Rust type that it belongs to, and its number in that type.
    origins: Vec<(&'static str, usize)>,
    cursor: Cursor,
    /// Where the parts of the last record start that are in new branches, or lead to them.
    pub(super) new_offsets: Vec<usize>,
}

/// How far the reading of a record has come, in the tree of branches.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    branch: usize,
    /// How many options, enums and lengths the branch has had so far.
    forks: usize,
    is_known: bool,
}

/// Grows `list` until it has `index`.
fn reach<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    list.resize_with(list.len().max(index + 1), T::default);
    &mut list[index]
}

impl Coverage {
    /// Decodes the next record, and sets `new_offsets`. It is not to be used after an error.
    #[inline]
    pub(super) fn read<T: Portable>(&mut self, record: &[u8]) -> postcard::Result<T> {
        self.new_offsets.clear();
        trace(record, self).inspect(|_| self.repeat())
    }

    #[cold]
    fn note(&mut self, offset: usize) {
        self.new_offsets.push(offset);
    }

    /// Adds a branch at the cursor's last fork, which is at `offset`. Returns its number, and whether it is known.
    #[cold]
    fn add(&mut self, offset: usize, origin @ (_, choice): (&'static str, usize)) -> (usize, bool) {
        let twin = self.origins.iter().position(|known| *known == origin);
        let twin = twin.filter(|_| self.origins.len() >= MAX_BRANCHES);
        let branch = twin.unwrap_or(self.origins.len()) + 1;
        if twin.is_none() {
            self.origins.push(origin);
            self.note(offset);
        }
        let forks = reach(&mut self.within, self.cursor.branch);
        *reach(reach(forks, self.cursor.forks), choice) = Some(branch);
        (branch, twin.is_some())
    }
}

impl Observer for Coverage {
    type Outer = Cursor;

    #[inline]
    fn see(&mut self, offset: usize, letter: u8, _: &'static [&'static str]) {
        self.cursor.forks += usize::from(matches!(letter, OPTION | ENUM | LENGTH));
        if !self.cursor.is_known {
            self.note(offset);
        }
    }

    #[inline]
    fn enter(&mut self, offset: usize, origin @ (_, choice): (&'static str, usize)) -> Cursor {
        let outer = self.cursor;
        let forks = self.within.get(outer.branch);
        let known = forks.and_then(|forks| *forks.get(outer.forks)?.get(choice)?);
        let (branch, is_known) = known.map_or_else(|| self.add(offset, origin), |it| (it, true));
        (self.cursor.branch, self.cursor.forks, self.cursor.is_known) = (branch, 0, is_known);
        outer
    }

    #[inline]
    fn repeat(&mut self) {
        (self.cursor.forks, self.cursor.is_known) = (0, true);
    }

    #[inline]
    fn leave(&mut self, outer: Cursor) {
        self.cursor = outer;
    }
}
