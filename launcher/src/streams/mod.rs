//! The ranks' standard streams. The launcher counts and keeps their bytes for the whole job,
//! so that a replay reads and writes each of them once.

mod history;
mod input;
mod label;
mod output;
mod transcript;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use undying_os::{descriptor, process};

pub use history::History;
pub use input::Input;
pub use label::Labels;
pub use output::Output;
pub use transcript::Mismatch;

/// A pipe as one nonblocking descriptor, which never sees its end. Others reopen it through `/proc`.
pub fn open_pipe() -> io::Result<File> {
    let (reader, _writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    Ok(descriptor::reopen(
        process::real_pid(),
        reader.as_raw_fd(),
        OFlags::RDWR | OFlags::NONBLOCK,
    )?
    .into())
}

/// Writes everything, even to a descriptor that the launcher's parent made nonblocking.
pub fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&to, PollFlags::OUT)], None);
            }
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
