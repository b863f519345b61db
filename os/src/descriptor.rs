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

/// The lowest number that [`move_high`] uses. A higher one would make the kernel grow the table.
pub fn first_high() -> RawFd {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    limit.min(1024).saturating_sub(16) as RawFd
}

/// Renumbers a descriptor, so that the program's own get the numbers that they would without us.
pub fn move_high(descriptor: OwnedFd) -> OwnedFd {
    rustix::io::fcntl_dupfd_cloexec(&descriptor, first_high()).unwrap_or(descriptor)
}
