//! The order of the stores and loads by which a record passes from its writer to a reader.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use undying_os::fail_point;

use crate::sync::{AtomicU64, fence};

/// Publishes a record with one store, last. `next` is the word after the record.
#[inline(always)]
pub fn publish(header: &AtomicU64, next: &AtomicU64, word: u64, fill: impl FnOnce()) {
    // A reused segment holds old payload, which might look like a header.
    next.store(0, Relaxed);
    fill();
    header.store(word, Release);
}

/// A record's word, or zero. Like all that is read from a slot, it counts only once confirmed.
#[inline(always)]
pub fn observe(header: &AtomicU64) -> u64 {
    header.load(Acquire)
}

/// Gives a slot to the empty segment `name`. `entry` is the slot's, and `first` its first word.
pub fn reuse(entry: &AtomicU64, first: &AtomicU64, name: u64) {
    reuse_with(entry, first, 0, name);
}

/// The same, for a slot that is to start with `word`.
pub fn reuse_with(entry: &AtomicU64, first: &AtomicU64, word: u64, name: u64) {
    entry.store(0, Relaxed);
    // A reader that sees any of the new contents must also see that the entry has changed.
    fence(SeqCst);
    first.store(word, Relaxed);
    fail_point::reach("segment-cleared");
    entry.store(name, Release);
}

/// Whether what was just read from a slot was really part of the segment `name`.
#[inline(always)]
pub fn confirm(entry: &AtomicU64, name: u64) -> bool {
    fence(Acquire);
    entry.load(Relaxed) == name
}
