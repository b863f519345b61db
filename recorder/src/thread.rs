//! Whose code a thread is running: the program's, which is observed, or ours, which is not.

use std::cell::Cell;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::cpu;
use crate::vfork::Borrower;

/// It is defined in `cpu`, and starts as zeros but for its selector.
#[repr(C)]
pub struct ThreadState {
    /// The kernel reads this at each system call, and traps the call if it is `OUTSIDE`.
    selector: Cell<u8>,
    /// True of at most one thread, which alone may touch the journal.
    pub is_journalled: Cell<bool>,
    /// Set by every entry into the runtime, and cleared by whoever wants to know.
    pub has_called_mpi: Cell<bool>,
    /// Where the `vfork` in progress was made, and what it gave the parent.
    pub spawn_site: Cell<usize>,
    pub spawn_result: Cell<i64>,
    pub child: Borrower,
}

impl ThreadState {
    pub const INSIDE: u8 = 0;
    pub const OUTSIDE: u8 = 1;

    #[inline(always)]
    pub fn is_outside(&self) -> bool {
        self.selector.get() == Self::OUTSIDE
    }

    pub fn selector(&self) -> &Cell<u8> {
        &self.selector
    }

    /// Returns what was selected before.
    #[inline(always)]
    pub fn select(&self, side: u8) -> u8 {
        // The kernel and signal handlers see the selector, so no work may move across the change.
        compiler_fence(Ordering::SeqCst);
        let before = self.selector.replace(side);
        compiler_fence(Ordering::SeqCst);
        before
    }
}

/// Puts the thread back on the side that it was on, when dropped.
#[must_use]
pub struct Inside {
    thread: &'static ThreadState,
    before: u8,
}

impl Inside {
    #[inline(always)]
    pub(crate) fn of(thread: &'static ThreadState) -> Inside {
        Inside { thread, before: thread.select(ThreadState::INSIDE) }
    }
}

#[inline(always)]
pub fn enter() -> Inside {
    Inside::of(cpu::thread_state())
}

impl Drop for Inside {
    #[inline(always)]
    fn drop(&mut self) {
        self.thread.select(self.before);
    }
}
