//! Freed leaves, blocks, chunks and boxes that are kept for reuse.
//!
//! Under churn a store replaces one of these after another by one of much the same size, and it is
//! seldom the thread that made one that frees it. Common allocators take the maker's lock for that.

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;

use super::Address;
use crate::base::sizes::{MAX_SPARE_BYTES, SMALL_BATCH};

/// One slot keeps this much for each entry that it serves, up to [`MAX_SPARE_BYTES`]. Any floor would be kept in every
/// slot of a small store, and take the soak's over their bound.
const BYTES_PER_ENTRY: usize = 64;
/// The most that a slot keeps of each of the few types that a store boxes. In a small store it keeps no more
/// boxes than one batch frees.
const BOX_BYTES: usize = MAX_SPARE_BYTES / 8;

/// An allocation that holds nothing, and is not empty.
pub(crate) struct Memory(Address<u8>, Layout);

impl Memory {
    /// # Safety
    ///
    /// The global allocator gave `start` for `layout`, and nothing else frees it, or uses it once the result
    /// has been dropped or put among the spares.
    pub(crate) unsafe fn from_raw(start: NonNull<u8>, layout: Layout) -> Self {
        Self(Address(start), layout)
    }

    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.0.0
    }

    pub(crate) fn into_raw(self) -> NonNull<u8> {
        ManuallyDrop::new(self).0.0
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.0.0.as_ptr(), self.1) };
    }
}

#[derive(Default)]
pub(crate) struct Spares {
    /// Oldest first.
    kept: VecDeque<Memory>,
    bytes: usize,
    /// The entries that the slot serves, which scale what it keeps, and its batches of garbage.
    pub(super) live: usize,
    boxes: Vec<(Layout, Vec<Memory>)>,
}

impl Spares {
    pub(crate) fn is_empty(&self) -> bool {
        self.kept.is_empty() && self.boxes.is_empty()
    }

    #[inline]
    fn boxes_of<T>(&mut self) -> Option<&mut Vec<Memory>> {
        let mut lists = self.boxes.iter_mut();
        Some(&mut lists.find(|list| list.0 == Layout::new::<T>())?.1)
    }

    /// Drops the value, and may keep its memory.
    #[inline]
    pub(crate) fn put_box<T>(&mut self, value: Box<T>) {
        let layout = Layout::new::<T>();
        if layout.size() == 0 {
            return;
        }
        let value = NonNull::from(Box::leak(value));
        // Made first, so that it is freed if the destructor panics.
        let memory = Memory(Address(value.cast()), layout);
        // SAFETY: the box gave the value up, and `memory` drops nothing.
        unsafe { value.drop_in_place() };
        let most = self.live.max(SMALL_BATCH).min(BOX_BYTES / layout.size());
        match self.boxes_of::<T>() {
            Some(list) if list.len() < most => list.push(memory),
            Some(_) => {}
            None => self.boxes.push((layout, Vec::new())),
        }
    }

    /// A box, in the memory of a spare one if there is any.
    #[inline]
    pub(crate) fn boxed<T>(&mut self, value: T) -> Box<T> {
        let Some(memory) = self.boxes_of::<T>().and_then(Vec::pop) else {
            return Box::new(value);
        };
        let start = memory.into_raw().cast::<T>();
        // SAFETY: the global allocator gave it for this layout, and nothing else uses it.
        unsafe {
            start.write(value);
            Box::from_raw(start.as_ptr())
        }
    }

    pub(crate) fn put(&mut self, memory: Memory) {
        self.put_within(memory, self.live * BYTES_PER_ENTRY);
    }

    /// Like [`put`](Self::put), but has room for a few of this size however few entries the slot seems to serve.
    ///
    /// A slot estimates its entries from its timers. A window files no timer, and a key of many values files only
    /// one, so that estimate would leave no room for their chunks and blocks.
    pub(crate) fn put_several(&mut self, memory: Memory) {
        let bytes = (self.live * BYTES_PER_ENTRY).max(8 * memory.1.size());
        self.put_within(memory, bytes);
    }

    /// Keeps `memory`, and frees the oldest spares that do not fit in `bytes`. It keeps no more than one batch
    /// frees, since finding a spare of some size reads them all.
    fn put_within(&mut self, memory: Memory, bytes: usize) {
        let bytes = bytes.min(MAX_SPARE_BYTES);
        if memory.1.size() <= bytes {
            self.bytes += memory.1.size();
            self.kept.push_back(memory);
            self.free_oldest_while(|spares, _| {
                spares.bytes > bytes || spares.kept.len() > SMALL_BATCH
            });
        }
    }

    fn free_oldest_while(&mut self, is_unwanted: impl Fn(&Self, usize) -> bool) {
        while let Some(size) = self.kept.front().map(|oldest| oldest.1.size())
            && is_unwanted(self, size)
        {
            self.kept.pop_front();
            self.bytes -= size;
        }
    }

    /// A spare with this layout, which must not be empty, or else a new allocation.
    pub(crate) fn take(&mut self, layout: Layout) -> Memory {
        let found = self.kept.iter().rposition(|memory| memory.1 == layout);
        if let Some(memory) = found.and_then(|found| self.kept.remove(found)) {
            self.bytes -= layout.size();
            return memory;
        }
        // A store that has grown has no use for the sizes that it began with.
        self.free_oldest_while(|_, size| size <= layout.size() / 2);
        assert!(layout.size() > 0);
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Memory(Address(start), layout)
    }

    /// Keeps the memory of a slice whose elements need no dropping.
    pub(crate) fn put_slice<T>(&mut self, slice: Box<[T]>) {
        let layout = Layout::for_value(&*slice);
        if layout.size() > 0 && !mem::needs_drop::<T>() {
            let start = NonNull::from(Box::leak(slice)).cast();
            self.put_several(Memory(Address(start), layout));
        }
    }

    /// A slice of `len` elements, in a spare if there is one of its size.
    #[inline]
    pub(crate) fn take_slice<T>(&mut self, len: usize, element: impl FnMut() -> T) -> Box<[T]> {
        let layout = Layout::array::<T>(len).expect("the slice fits in memory");
        let mut slice = Vec::new();
        if layout.size() > 0 {
            let start = self.take(layout).into_raw().cast().as_ptr();
            // SAFETY: the global allocator gave it for an array of `len` of these.
            slice = unsafe { Vec::from_raw_parts(start, 0, len) };
        }
        slice.resize_with(len, element);
        slice.into_boxed_slice()
    }
}
