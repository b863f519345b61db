//! What threads other than the main one may know of a descriptor, with no lock.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Mark {
    /// If the table has an entry, it is stale: another thread has closed the descriptor.
    Untracked,
    /// Any thread may use it.
    Free,
    Regular,
    Shadow,
    /// Its traffic is counted or logged, which another thread's would upset.
    MainOnly,
    NamedPipe,
}

static MARKS: [AtomicU8; 1 << 20] = [const { AtomicU8::new(0) }; 1 << 20];

impl Mark {
    pub fn of(fd: RawFd) -> Mark {
        let mark = MARKS.get(fd as usize).map_or(0, |mark| mark.load(Relaxed));
        [Mark::Untracked, Mark::Free, Mark::Regular, Mark::Shadow, Mark::MainOnly, Mark::NamedPipe]
            [usize::from(mark)]
    }

    pub fn put_on(self, fd: RawFd) {
        // Reading first leaves untouched pages unallocated.
        if let Some(mark) = MARKS.get(fd as usize).filter(|mark| mark.load(Relaxed) != self as u8) {
            mark.store(self as u8, Relaxed);
        }
    }

    pub fn clear_range(first: RawFd, last: RawFd) {
        (first.max(0)..=last.min(MARKS.len() as RawFd)).for_each(|fd| Mark::Untracked.put_on(fd));
    }
}
