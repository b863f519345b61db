//! A fork that the program cannot notice.
//!
//! A plain fork would confuse the program's `wait`, a double fork would send it a `SIGCHLD`, and a
//! raw `clone` would skip the handlers with which libraries prepare for a fork. So a child whose
//! exit raises no signal calls libc's `fork` and exits, and the copy passes to a subreaper.

use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use crate::Sequences;
use crate::x86_64::in_silent_child;

pub enum Forked {
    Original { copy: i32 },
    Copy,
}

/// Blocks every signal until it is dropped.
pub(crate) struct Quiet(libc::sigset_t);

impl Quiet {
    pub(crate) fn new() -> Quiet {
        let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are writable, and all zeros is a valid set.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            Quiet(before.assume_init())
        }
    }
}

impl Drop for Quiet {
    fn drop(&mut self) {
        // SAFETY: the set came from `pthread_sigmask`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}

/// Where libc keeps this thread's id, if the kernel will tell.
pub(crate) fn thread_id_cell() -> *mut libc::pid_t {
    let mut cell = null_mut();
    // SAFETY: the call stores one pointer.
    unsafe { libc::prctl(libc::PR_GET_TID_ADDRESS, &raw mut cell) };
    cell
}

unsafe extern "C" fn fork_and_exit(outcome: *mut c_void) {
    // SAFETY: `outcome` points to an `i32` in the sleeping parent's frame, which we share.
    unsafe {
        match libc::fork() {
            0 => return,
            -1 => *outcome.cast() = -*libc::__errno_location(),
            pid => *outcome.cast() = pid,
        }
        libc::_exit(0)
    }
}

/// Forks this process. The copy has only the calling thread.
pub fn fork_detached() -> io::Result<Forked> {
    let _quiet = Quiet::new();
    let cell = thread_id_cell();
    let mut outcome = -libc::ECHILD;
    // SAFETY: signals are blocked, `fork_and_exit` returns only in the fork, and `cell` is null or
    // points into this thread's control block.
    unsafe {
        let thread_id = cell.as_ref().copied();
        match in_silent_child(fork_and_exit, (&raw mut outcome).cast()) {
            0 => {
                // Recursive mutexes and write locks know their owner by this number.
                thread_id.inspect(|&id| *cell = id);
                Sequences::of_libc().inspect(|sequences| sequences.register());
                return Ok(Forked::Copy);
            }
            error @ ..0 => outcome = error as i32,
            child => drop(libc::waitpid(child as i32, null_mut(), libc::__WCLONE)),
        }
    }
    if outcome < 0 {
        Err(io::Error::from_raw_os_error(-outcome))
    } else {
        Ok(Forked::Original { copy: outcome })
    }
}
