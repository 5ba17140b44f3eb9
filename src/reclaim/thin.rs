//! A header and its cells in one counted allocation, behind a pointer of one word.
//!
//! ```text
//!  | count, lengths, header | cells | parts, or none | a trailer, or none |
//! ```
//!
//! A reader reaches all of it with no second pointer to follow, and an allocation pays for no part or
//! trailer that it lacks. The lengths never change.

use std::alloc::Layout;
use std::ops::Deref;
use std::ptr::{self, NonNull};

use super::{Counted, Memory, Pointer, Ref, RefCount, Shared, Spares};

/// What a [`Thin`] starts with. It names the types that follow it.
///
/// # Safety
///
/// The header is `Send` or `Sync` only if the cells, the parts and the trailer may be sent or shared
/// with it, since a pointer to the allocation takes both from the header alone.
///
/// That pointer is also covariant in the header. So each supertype of the header names the matching supertypes of those
/// three, and no cell is written through a pointer that has been coerced.
pub(crate) unsafe trait Header: Sized {
    /// Its destructor is never run.
    type Cell;
    type Part;
    type Trailer;

    /// Drops what the cells hold, and the parts, as the allocation is freed. It may leave their memory to
    /// `spares`.
    fn dispose(
        cells: &mut [Self::Cell],
        parts: impl Iterator<Item = Self::Part>,
        spares: Option<&mut Spares>,
    );
}

/// The start of the allocation. Only [`NewThin::new`] makes one, with the rest after it.
pub(crate) struct Thin<H> {
    count: RefCount,
    lengths: Lengths,
    /// A byte for the owner to use. In the header, it could take up a whole word.
    tag: u8,
    header: H,
}

#[derive(Clone, Copy)]
#[repr(C, packed)] // Three bytes.
struct Lengths {
    cells: u16,
    /// Twice the number of parts, and one more for a trailer.
    rest: u8,
}

/// Where the things that follow a header are.
struct Contents<H: Header> {
    cells: *mut [H::Cell],
    parts: *mut [H::Part],
    trailer: Option<*mut H::Trailer>,
}

/// The cells, the parts and the trailer.
type Borrowed<'a, C, P, T> = (&'a [C], &'a [P], Option<&'a T>);

impl Lengths {
    #[inline(always)]
    fn parts(self) -> usize {
        usize::from(self.rest / 2)
    }

    #[inline(always)]
    fn has_trailer(self) -> bool {
        self.rest % 2 == 1
    }

    /// Where the parts start, where the trailer does, and where the allocation ends, in bytes.
    #[inline(always)]
    fn offsets<H: Header>(self) -> [usize; 3] {
        let parts = Thin::<H>::cell_offset(self.cells.into());
        let parts = parts.next_multiple_of(align_of::<H::Part>());
        let trailer = parts + self.parts() * size_of::<H::Part>();
        let trailer = trailer.next_multiple_of(align_of::<H::Trailer>());
        let end = trailer + usize::from(self.has_trailer()) * size_of::<H::Trailer>();
        [parts, trailer, end]
    }

    #[inline]
    fn layout<H: Header>(self) -> Layout {
        // So no offset overflows.
        const { assert!(size_of::<(H, H::Cell, H::Part, H::Trailer)>() < 1 << 40) };
        let [.., end] = self.offsets::<H>();
        let align = align_of::<(Thin<H>, H::Cell, H::Part, H::Trailer)>();
        Layout::from_size_align(end, align).expect("the allocation fits in memory")
    }

    /// Where the contents are, if `start` is that of an allocation with this [`layout`](Self::layout).
    #[inline(always)]
    fn contents<H: Header>(self, start: NonNull<Thin<H>>) -> Contents<H> {
        let [parts, trailer, _] = self.offsets::<H>();
        let at = |offset| start.as_ptr().wrapping_byte_add(offset);
        let cells = at(Thin::<H>::cell_offset(0));
        Contents {
            cells: ptr::slice_from_raw_parts_mut(cells.cast(), self.cells.into()),
            parts: ptr::slice_from_raw_parts_mut(at(parts).cast(), self.parts()),
            trailer: self.has_trailer().then(|| at(trailer).cast()),
        }
    }
}

impl<H: Header> Thin<H> {
    /// How far into the allocation the cell at `index` starts, in bytes.
    #[inline(always)]
    pub(crate) const fn cell_offset(index: usize) -> usize {
        size_of::<Self>().next_multiple_of(align_of::<H::Cell>()) + index * size_of::<H::Cell>()
    }

    /// Whether it has no part and no trailer.
    #[inline]
    pub(crate) fn has_only_cells(&self) -> bool {
        self.lengths.rest == 0
    }

    #[inline]
    pub(crate) fn tag(&self) -> u8 {
        self.tag
    }

    /// The size of the allocation.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.lengths.layout::<H>().size()
    }
}

impl<H> Deref for Thin<H> {
    type Target = H;

    #[inline]
    fn deref(&self) -> &H {
        &self.header
    }
}

impl<'a, H: Header> Ref<'a, Shared<Thin<H>>> {
    #[inline(always)]
    fn contents(self) -> Borrowed<'a, H::Cell, H::Part, H::Trailer> {
        let all = self.lengths.contents(self.as_raw());
        // SAFETY: `NewThin::new` wrote them all. The allocation lasts for `'a`, and is borrowed mutably
        // only before it is shared and after its last reference has gone.
        unsafe { (&*all.cells, &*all.parts, all.trailer.map(|it| &*it)) }
    }

    #[inline(always)]
    pub(crate) fn cells(self) -> &'a [H::Cell] {
        self.contents().0
    }

    #[inline(always)]
    pub(crate) fn parts(self) -> &'a [H::Part] {
        self.contents().1
    }

    #[inline(always)]
    pub(crate) fn trailer(self) -> Option<&'a H::Trailer> {
        self.contents().2
    }
}

// SAFETY: `count` returns one field, and `free` matches `NewThin::new`.
unsafe impl<H: Header> Counted for Thin<H> {
    const IS_BOXED: bool = false;

    #[inline]
    fn count(&self) -> &RefCount {
        &self.count
    }

    unsafe fn free(this: NonNull<Self>, mut spares: Option<&mut Spares>) {
        // SAFETY: this was the last reference to what `NewThin::new` allocated and wrote. Each part is
        // moved out at most once, and the trailer and the header are dropped once. `memory` outlives all
        // those uses, and frees the allocation even if one of them panics.
        let memory = unsafe {
            let lengths = this.as_ref().lengths;
            let memory = Memory::from_raw(this.cast(), lengths.layout::<H>());
            let all = lengths.contents(this);
            all.trailer.inspect(|trailer| trailer.drop_in_place());
            this.drop_in_place();
            // Last, since it may raise a panic of the user's, which would leak what came after it.
            let parts = (*all.parts).iter().map(|part| ptr::read(part));
            H::dispose(&mut *all.cells, parts, spares.as_deref_mut());
            memory
        };
        if let Some(spares) = spares {
            spares.put_several(memory);
        }
    }
}

/// The only reference to a [`Thin`], through which it is filled with plain writes.
pub(crate) struct NewThin<H: Header>(Shared<Thin<H>>);

impl<H: Header> NewThin<H> {
    /// Allocates `len` cells, each made by `cell`.
    ///
    /// # Panics
    ///
    /// With over 65,535 cells or 127 parts.
    #[inline]
    pub(crate) fn new(
        header: H,
        tag: u8,
        len: usize,
        cell: impl Fn() -> H::Cell,
        mut parts: impl ExactSizeIterator<Item = H::Part>,
        trailer: Option<H::Trailer>,
        spares: &mut Spares,
    ) -> Self {
        let rest = 2 * parts.len().min(u8::MAX.into()) + usize::from(trailer.is_some());
        let lengths = Lengths {
            cells: len.try_into().expect("there are few cells"),
            rest: rest.try_into().expect("there are few parts"),
        };
        let start = spares.take(lengths.layout::<H>()).into_raw().cast();
        let (all, count) = (lengths.contents::<H>(start), RefCount::new());
        // SAFETY: the allocation has the layout for these lengths, so each write is aligned and within it.
        // It gets an owner, with its count of one, only once all are made. A panic before that leaks it.
        unsafe {
            start.write(Thin {
                count,
                lengths,
                tag,
                header,
            });
            for index in 0..all.cells.len() {
                all.cells.cast::<H::Cell>().add(index).write(cell());
            }
            for index in 0..all.parts.len() {
                let part = parts.next().expect("the parts are as many as they said");
                all.parts.cast::<H::Part>().add(index).write(part);
            }
            if let Some((place, trailer)) = all.trailer.zip(trailer) {
                place.write(trailer);
            }
            Self(Shared::from_raw(start))
        }
    }

    /// Takes back a reference, if it is the only one.
    pub(crate) fn unshared(mut shared: Shared<Thin<H>>) -> Option<Self> {
        shared.is_unique().then(|| Self(shared))
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self) -> (&mut H, &mut [H::Cell]) {
        let start = self.0.get().as_raw();
        let cells = self.0.lengths.contents(start).cells;
        // SAFETY: `new` wrote both, they do not overlap, and nothing else refers to the allocation.
        unsafe { (&mut (*start.as_ptr()).header, &mut *cells) }
    }

    #[inline]
    pub(crate) fn share(self) -> Shared<Thin<H>> {
        self.0
    }
}
