//! The part of a rank's address space that is ours.
//!
//! A replay must give the program the addresses that it had before, so nothing of ours may come
//! from its heap or from the range where the kernel places its mappings. The kernel works down
//! from the top of the address space, and never gets as far as the arena.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dlmalloc::Dlmalloc;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

const START: usize = 0x2000_0000_0000;
const HEAP_BYTES: usize = 1 << 40;
/// Where a rank maps its host's logs.
pub const LOG_ADDRESS: usize = START + HEAP_BYTES;
pub const LOG_BYTES: usize = 32 << 40;

pub fn contains(address: usize) -> bool {
    (START..LOG_ADDRESS + LOG_BYTES).contains(&address)
}

/// Hands the heap out from its bottom up.
struct Pages {
    top: Cell<usize>,
}

// SAFETY: every range that is handed out is freshly mapped, and stays so until it is given back.
unsafe impl dlmalloc::Allocator for Pages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let size = size.next_multiple_of(1 << 20);
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: without `FIXED` the address is a hint, so nothing is replaced.
        match unsafe { mmap_anonymous(self.top.get() as _, size, protection, MapFlags::PRIVATE) } {
            Ok(start) => {
                self.top.set(self.top.get() + size);
                (start.cast(), size, 0)
            }
            Err(_) => (null_mut(), 0, 0),
        }
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, start: *mut u8, old_size: usize, new_size: usize) -> bool {
        self.free(start.wrapping_add(new_size), old_size - new_size)
    }

    fn free(&self, start: *mut u8, size: usize) -> bool {
        if start as usize + size == self.top.get() {
            self.top.set(start as usize);
        }
        // SAFETY: the allocator gives back only what it got from `alloc` and no longer uses.
        unsafe { munmap(start.cast(), size) }.is_ok()
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        4096
    }
}

static ALLOCATOR: Mutex<Dlmalloc<Pages>> =
    Mutex::new(Dlmalloc::new_with_allocator(Pages { top: Cell::new(START) }));

fn allocator() -> MutexGuard<'static, Dlmalloc<Pages>> {
    ALLOCATOR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps other threads out of the heap, so that a `fork` in `work` gives a child that can use it.
pub fn while_still<T>(work: impl FnOnce() -> T) -> T {
    let _held = allocator();
    work()
}

/// A global allocator that lives in the arena.
pub struct Heap;

// SAFETY: each method passes its caller's contract on to dlmalloc, under the lock.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { allocator().malloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { allocator().free(block, layout.size(), layout.align()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { allocator().realloc(block, layout.size(), layout.align(), size) }
    }
}
