//! What the kernel holds for a process, apart from its memory, descriptors and timers.

use std::ffi::CString;
use std::ptr::null;

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};

use crate::fork::thread_id_cell;
use crate::x86_64::Permits;

/// A program may have raised these, and come to count on it.
const LIMITS: [Resource; 2] = [Resource::Stack, Resource::Nofile];

pub struct KernelState {
    /// Each the kernel's `struct sigaction`, for signals 1 and up.
    actions: [[usize; 4]; 64],
    signal_stack: [usize; 3],
    robust_list: [usize; 2],
    thread_id_cell: usize,
    permits: Permits,
    mask: Mode,
    limits: [Option<u64>; 2],
    name: CString,
}

impl KernelState {
    /// Call in a process with one thread.
    pub fn capture() -> KernelState {
        let mut state = KernelState {
            actions: [[0; 4]; 64],
            signal_stack: [0; 3],
            robust_list: [0; 2],
            thread_id_cell: thread_id_cell() as usize,
            permits: Permits::capture(),
            // The writer's own files are for its user alone.
            mask: umask(Mode::RWXG | Mode::RWXO),
            limits: LIMITS.map(|limit| getrlimit(limit).current),
            name: rustix::thread::name().unwrap_or_default(),
        };
        let [head, length] = &mut state.robust_list;
        // SAFETY: each call stores a structure of the size that it is given room for.
        unsafe {
            for (signal, action) in (1..).zip(&mut state.actions) {
                libc::syscall(libc::SYS_rt_sigaction, signal, null::<u8>(), action, 8);
            }
            libc::syscall(libc::SYS_sigaltstack, null::<u8>(), &raw mut state.signal_stack);
            libc::syscall(libc::SYS_get_robust_list, 0, head, length);
        }
        state
    }

    /// # Safety
    /// This process has the memory of the one that was captured.
    pub unsafe fn restore(&self) {
        self.permits.restore();
        // SAFETY: every address is what it was. The kernel refuses only the signals that cannot be caught.
        unsafe {
            for (signal, action) in (1..).zip(&self.actions) {
                libc::syscall(libc::SYS_rt_sigaction, signal, action, null::<u8>(), 8);
            }
            libc::syscall(libc::SYS_sigaltstack, &raw const self.signal_stack, null::<u8>());
            libc::syscall(libc::SYS_set_robust_list, self.robust_list[0], self.robust_list[1]);
            libc::syscall(libc::SYS_set_tid_address, self.thread_id_cell);
        }
        umask(self.mask);
        let amount = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
        for (resource, then) in LIMITS.into_iter().zip(self.limits) {
            let now = getrlimit(resource);
            let current = amount(then).max(amount(now.current)).min(amount(now.maximum));
            let _ = setrlimit(resource, Rlimit { current: Some(current), ..now });
        }
        let _ = rustix::thread::set_name(&self.name);
    }
}
