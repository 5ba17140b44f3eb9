//! A table of bytes that grows without a lock.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicPtr, AtomicU8};

use super::heap;

const FIRST_BLOCK: u64 = 256;

/// Every cell starts at zero. Each block is twice the size of the one before, and is never moved.
pub struct Cells([AtomicPtr<Vec<AtomicU8>>; 24]);

impl Default for Cells {
    fn default() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; 24])
    }
}

impl Cells {
    pub fn get(&self, index: u64) -> &AtomicU8 {
        assert!(index < 1 << 31, "ids index a table, and {index} is too big");
        let place = index + FIRST_BLOCK;
        let len = 1 << place.ilog2();
        let link = &self.0[(place.ilog2() - FIRST_BLOCK.ilog2()) as usize];
        if link.load(Acquire).is_null() {
            let block = || Box::new((0..len).map(|_| AtomicU8::new(0)).collect());
            let new = Box::into_raw(heap::unmetered(block));
            let installed = link.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire);
            if installed.is_err() {
                // SAFETY: it was boxed above, and never shared.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        // SAFETY: the link now holds a box, which lives as long as `self`.
        let block = unsafe { &*link.load(Acquire) };
        &block[(place - len) as usize]
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        for block in self.0.iter_mut().map(AtomicPtr::get_mut) {
            if !block.is_null() {
                // SAFETY: `get` boxed it, and this is its only link.
                drop(unsafe { Box::from_raw(*block) });
            }
        }
    }
}
