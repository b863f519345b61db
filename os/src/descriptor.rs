//! Descriptors that stay out of the program's way.

use std::io;
use std::os::fd::{OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

/// Opens afresh what another process of this user has open.
///
/// Unlike an inherited descriptor, this works behind a wrapper that closes them all, and the
/// kernel refuses it to every other user.
pub fn reopen(pid: i32, descriptor: RawFd, flags: OFlags) -> io::Result<OwnedFd> {
    let path = format!("/proc/{pid}/fd/{descriptor}");
    Ok(rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())?)
}

/// The most descriptors, from [`first_high`], that may be ours.
pub const HIGH_DESCRIPTORS: RawFd = 44;
/// How many of them are kept for pipes and the like.
const HIGH_PIPES: RawFd = 12;

fn high_range() -> std::ops::Range<RawFd> {
    let end = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1024) as RawFd;
    (end - (end / 16).clamp(16, HIGH_DESCRIPTORS)).max(0)..end
}

/// How many sockets a rank may keep among its high descriptors.
pub fn high_sockets() -> usize {
    high_range().len().saturating_sub(HIGH_PIPES as usize)
}

/// The lowest number that [`move_high`] uses. A higher one would make the kernel grow the table.
pub fn first_high() -> RawFd {
    high_range().start
}

/// Renumbers a descriptor, so that the program's own get the numbers that they would without us.
pub fn move_high(descriptor: OwnedFd) -> OwnedFd {
    rustix::io::fcntl_dupfd_cloexec(&descriptor, first_high()).unwrap_or(descriptor)
}

/// All that this thread has open, in order.
pub fn all() -> Vec<RawFd> {
    let mut listed = crate::machine::numbers_in(c"/proc/thread-self/fd");
    // One of them was the listing's own.
    // SAFETY: the call only asks.
    listed.retain(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0);
    listed
}
