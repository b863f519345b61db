//! What `bell` and `publication` are made of. `tests/loom.rs` compiles them with loom's instead.

pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use rustix::thread::futex;

/// Sleeps if `word` is `expected`, until a wake, a signal or the end of `limit`.
pub fn wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let limit = limit.and_then(|limit| futex::Timespec::try_from(limit).ok());
    let _ = futex::wait(word, futex::Flags::empty(), expected, limit.as_ref());
}

pub fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
