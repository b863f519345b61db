//! Huge pages on request. `MADV_COLLAPSE` gives them for shared memory too, which is otherwise off by default.

use std::sync::LazyLock;

use crate::machine;

pub const BYTES: usize = 2 << 20;

/// Whether the machine's owner allows them at all.
pub fn is_allowed() -> bool {
    static IS_ALLOWED: LazyLock<bool> = LazyLock::new(|| {
        !machine::read("/sys/kernel/mm/transparent_hugepage/enabled").contains("[never]")
    });
    *IS_ALLOWED
}

/// Puts the writable block at `address` in a huge page of its own, with its holes filled. False if the
/// kernel has none to give, or is too old to be asked.
pub fn gather(address: usize) -> bool {
    // SAFETY: neither advice changes what the memory holds.
    let advise = |bytes, advice| unsafe { libc::madvise(address as *mut _, bytes, advice) } == 0;
    // An empty block is refused, and a huge page that a fork shares counts as done until a write splits it.
    advise(1, libc::MADV_POPULATE_WRITE) && advise(BYTES, libc::MADV_COLLAPSE)
}
