//! The one step of a snapshot that cannot be written in Rust.

use std::arch::asm;
use std::ffi::c_void;

/// Runs `body` in a child that shares this memory and this stack, and whose end raises no signal.
///
/// The caller sleeps until the child exits, and gets its pid or a negated error number. If `body`
/// returns, this call returns 0 in the process that it returned in.
///
/// # Safety
/// `body` must return only in a process with memory of its own, and signals must be blocked.
pub unsafe fn in_silent_child(
    body: unsafe extern "C" fn(*mut c_void),
    argument: *mut c_void,
) -> i64 {
    let result;
    // SAFETY: the child only pushes below the stack pointer, which an `asm!` block may do.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r13",
            "call r12",
            "xor eax, eax",
            "2:",
            inout("rax") libc::SYS_clone => result,
            in("rdi") i64::from(libc::CLONE_VM | libc::CLONE_VFORK),
            in("rsi") 0usize,
            in("r12") body,
            in("r13") argument,
            clobber_abi("C"),
        );
    }
    result
}
