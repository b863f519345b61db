//! Files, so that they end as in a run without faults.
//!
//! Replay does not repeat a change to a file: the change is already there, and other ranks may have
//! built on it. The call gets its logged result, and what it would have written is compared with what
//! was. Reads get what they got before. So all that replay has to rebuild is the open descriptors.

mod bystander;
mod change;
mod declare;
mod image;
mod inherited;
mod inputs;
mod keep;
mod locks;
mod map;
mod mark;
mod mend;
pub mod notes;
mod once;
mod open;
mod paths;
mod pipes;
mod place;
mod read;
mod rerun;
mod second_run;
mod table;
mod turn;
mod unseen;
mod watch;
mod write;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{OFlags, SeekFrom};
use undying_undo::Facts;

pub use bystander::{flush_childrens_changes, watch_bystander, watch_candidate};
pub use image::{Descriptor, make_room};
pub use inherited::{Inherited, all_offsets, inherited};
pub use inputs::Input;
pub use keep::{has_changed_any, note_child, publish_written};
pub use map::has_writable_mapping;
pub use pipes::refill_pipe;
pub use place::Place;
pub use rerun::spare_from_rerun;
pub use second_run::note_first_run;
pub use table::Files;
pub use unseen::{go_without_dispatch, has_lost_sight, lose_sight};
pub use unseen::{note_unseen_process, read_users_word};
pub use watch::watch;

/// One of the program's descriptors, for the length of a call that the program made.
fn borrow(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: if the program passed a bad number, the kernel says so; -1 alone cannot be represented.
    unsafe { BorrowedFd::borrow_raw(if fd == -1 { RawFd::MAX } else { fd }) }
}

fn flags_of(fd: RawFd) -> OFlags {
    rustix::fs::fcntl_getfl(borrow(fd)).unwrap_or(OFlags::empty())
}

/// The regular file behind `fd`, if another process could open it.
fn named_file(fd: RawFd) -> Option<Facts> {
    Facts::of(borrow(fd)).ok().filter(|facts| facts.is_regular() && facts.links > 0)
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn offset_of(fd: RawFd) -> Option<u64> {
    rustix::fs::tell(borrow(fd)).ok()
}

pub fn seek(fd: RawFd, offset: u64) {
    let _ = rustix::fs::seek(borrow(fd), SeekFrom::Start(offset));
}

/// A failed call's result, in words. `io::Error` would ask libc, which may allocate.
pub fn error_of(result: i64) -> String {
    format!("error {} ({})", -result, io::Error::from_raw_os_error(-result as i32).kind())
}

fn result_of(error: rustix::io::Errno) -> i64 {
    -i64::from(error.raw_os_error())
}
