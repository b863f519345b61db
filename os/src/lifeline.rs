//! Dying with the agent, without a thread that watches it.
//!
//! The agent alone holds the writing end of a pipe. When that closes, however the agent ends, the
//! kernel signals each reader that asked for it, and the signal asked for is `SIGKILL`.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// Not in the `libc` crate.
const F_SETSIG: libc::c_int = 10;

/// Ties this process to `pipe`, a nonblocking reading end of its own, for as long as that is open.
pub fn arm(pipe: &OwnedFd) -> io::Result<()> {
    let pid = rustix::process::getpid();
    let requests = [
        (libc::F_SETOWN, pid.as_raw_nonzero().get()),
        (F_SETSIG, libc::SIGKILL),
        (libc::F_SETFL, libc::O_ASYNC | libc::O_NONBLOCK),
    ];
    for (request, argument) in requests {
        // SAFETY: these requests take an integer and touch no memory.
        if unsafe { libc::fcntl(pipe.as_raw_fd(), request, argument) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    // The agent may have died just before.
    if rustix::io::read(pipe, &mut [0]) == Ok(0) {
        rustix::process::kill_process(pid, rustix::process::Signal::KILL)?;
    }
    Ok(())
}
