//! The signals that the program has blocked and not yet taken. A fork starts with none.

use std::mem::MaybeUninit;

use undying_os::process;

use crate::Unfit;

pub struct PendingSignals(Vec<i32>);

impl PendingSignals {
    pub fn capture() -> Result<PendingSignals, Unfit> {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: the set is writable, and all zeros is a valid one.
        let pending: Vec<_> = unsafe {
            libc::sigpending(set.as_mut_ptr());
            (1..=libc::SIGRTMAX())
                .filter(|&signal| libc::sigismember(set.as_ptr(), signal) == 1)
                .collect()
        };
        // Those are queued, with values, and there is no reading them without taking them.
        if pending.iter().any(|&signal| signal >= libc::SIGRTMIN()) {
            return Err(Unfit::Other("a real-time signal is pending".into()));
        }
        Ok(PendingSignals(pending))
    }

    /// Makes them pending in this fork, which has the mask that they were captured under.
    pub fn restore(&self) {
        for &signal in &self.0 {
            // SAFETY: the call touches no memory.
            unsafe { libc::syscall(libc::SYS_kill, process::real_pid(), signal) };
        }
    }
}
