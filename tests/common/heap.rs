//! An allocator that counts each thread's bytes and allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

pub struct Counting;

#[derive(Clone, Copy)]
pub struct Heap {
    pub live: isize,
    pub peak: isize,
    /// All that it has ever asked for.
    pub allocated: isize,
    pub allocations: usize,
}

thread_local! {
    static HEAP: Cell<Heap> = const { Cell::new(Heap { live: 0, peak: 0, allocated: 0, allocations: 0 }) };
}

impl Heap {
    pub fn now() -> Heap {
        HEAP.get()
    }

    pub fn reset_peak() -> Heap {
        HEAP.set(Heap { peak: HEAP.get().live, ..HEAP.get() });
        HEAP.get()
    }

    fn count(bytes: isize) {
        let mut heap = HEAP.get();
        heap.live += bytes;
        heap.peak = heap.peak.max(heap.live);
        if bytes > 0 {
            heap.allocated += bytes;
            heap.allocations += 1;
        }
        HEAP.set(heap);
    }
}

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Heap::count(layout.size() as isize);
        // SAFETY: the caller's promises are those that this call needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        Heap::count(-(layout.size() as isize));
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
