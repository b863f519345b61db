//! Everything that depends on the processor: machine code, registers and system-call numbers.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the recorder has been ported to Linux on x86-64 only");

mod calls;
mod x86_64;

pub use calls::{deadline_argument, mask_argument, pid_arguments};
pub use x86_64::{
    Call, Frame, exempt_range, leak_checker, signal_return, thread_state, thread_state_at,
    thread_state_offset,
};
