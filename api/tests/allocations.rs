//! The calls on slices are fast only as long as they stay off the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use undying::World;
use undying::reduce::Sum;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn messages_and_collectives_allocate_only_the_first_time() -> undying::Result {
    let world = World::join()?;
    let (mut sum, mut point) = ([1.5], [[0u32; 3]]);
    let mut round = || {
        let before = ALLOCATIONS.get();
        world.all_reduce(&mut sum, Sum)?;
        world.send(0, 0, &[[1u32, 2, 3]])?;
        world.receive_into(0, 0, &mut point)?;
        world.broadcast(0, &mut point)?;
        undying::Result::Ok(ALLOCATIONS.get() - before)
    };
    assert!(round()? > 0);
    assert_eq!([round()?, round()?], [0, 0]);
    assert_eq!((sum, point), ([1.5], [[1, 2, 3]]));
    world.leave()
}
