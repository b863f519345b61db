//! The machine code from which system calls are not trapped, and a trapped call's registers.
//!
//! A trapped call that needs no attention is not made by the signal handler. The handler returns to
//! a stub, `syscall; jmp *return_address`, so the call runs on the program's own stack, registers
//! and signal mask. That is what makes `clone`, `vfork` and `sigreturn` work.

use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::thread::ThreadState;

const PLAIN_STUBS: usize = 4096;
const PLAIN_STUB_BYTES: usize = 8;
const THREAD_STUBS: usize = 16;
const THREAD_STUB_BYTES: usize = 32;
/// A function may use this much below its stack pointer.
const RED_ZONE: usize = 128;

global_asm!(
    r#"
    .macro undying_label name
    .globl \name
    .hidden \name
    \name:
    .endm

    .pushsection .tdata.undying_thread, "awT", @progbits
    .type undying_thread, @tls_object
    .balign 8
    undying_label undying_thread
    .byte {outside}
    .zero {thread_bytes} - 1
    .popsection

    .pushsection .bss.undying_stubs, "aw", @nobits
    .balign 8
    undying_label undying_plain_returns
    .zero 8 * {plain_stubs}
    undying_label undying_thread_returns
    .zero 8 * {thread_stubs}
    .popsection

    .pushsection .text.undying_stubs, "ax", @progbits
    .balign {thread_stub_bytes}
    undying_label undying_plain_stubs
    // For debuggers and thread cancellation: the caller's address is where the stub's jump finds it,
    // at stub + 8 + *(u32 *)(stub + 4), with stub = rip & -8.
    .cfi_startproc
    .cfi_def_cfa_offset 0
    .cfi_escape 0x10, 16, 13, 0x80, 0, 0x09, 0xf8, 0x1a, 0x12, 0x23, 4, 0x94, 4, 0x22, 0x23, 8
    .set .Lslot, 0
    .rept {plain_stubs}
    syscall
    jmp *undying_plain_returns + 8 * .Lslot(%rip)
    .set .Lslot, .Lslot + 1
    .endr
    .cfi_endproc

    undying_label undying_thread_stubs
    .set .Lslot, 0
    .rept {thread_stubs}
    syscall
    test %rax, %rax
    jnz 2f
    call .Larm_new_thread
2:  jmp *undying_thread_returns + 8 * .Lslot(%rip)
    .balign {thread_stub_bytes}
    .set .Lslot, .Lslot + 1
    .endr

.Larm_new_thread:
    .irp register, %rdi, %rsi, %rdx, %r10, %r8
    push \register
    .endr
    mov ${prctl}, %eax
    mov ${set_dispatch}, %edi
    mov $1, %esi
    lea undying_plain_stubs(%rip), %rdx
    mov $(undying_exempt_end - undying_plain_stubs), %r10d
    mov %fs:0, %r8
    add undying_thread@gottpoff(%rip), %r8
    syscall
    .irp register, %r8, %r10, %rdx, %rsi, %rdi
    pop \register
    .endr
    xor %eax, %eax
    ret

    // The child turns dispatch on, and goes on. The parent traps once more, so that the handler
    // learns the result. libc's callers keep nothing in vector registers across this call.
    undying_label undying_spawn_stub
    syscall
    test %rax, %rax
    jnz 2f
    lea -{red_zone}(%rsp), %rsp
    .irp register, %rdi, %rsi, %rdx, %r10, %r8, %r9, %rbp
    push \register
    .endr
    mov %rsp, %rbp
    and $-16, %rsp
    call {begin_child}
    mov %rbp, %rsp
    .irp register, %rbp, %r9, %r8, %r10, %rdx, %rsi, %rdi
    pop \register
    .endr
    lea {red_zone}(%rsp), %rsp
    xor %eax, %eax
    mov undying_thread@gottpoff(%rip), %rcx
    jmp *%fs:{spawn_site}(%rcx)
2:  mov undying_thread@gottpoff(%rip), %rcx
    mov %rax, %fs:{spawn_result}(%rcx)
    movb ${outside}, %fs:(%rcx)
    jmp .Lspawn_trap

    // rdi: the number; rsi: the six arguments.
    undying_label undying_syscall
    .cfi_startproc
    mov %rdi, %rax
    mov 40(%rsi), %r9
    mov 32(%rsi), %r8
    mov 24(%rsi), %r10
    mov 16(%rsi), %rdx
    mov (%rsi), %rdi
    mov 8(%rsi), %rsi
    syscall
    ret
    .cfi_endproc

    // Unwinders know a signal frame by these very bytes.
    nop
    undying_label undying_signal_return
    // And gdb by this name.
    .type __restore_rt, @function
__restore_rt:
    movq ${sigreturn}, %rax
    syscall
    .size __restore_rt, . - __restore_rt
    ud2
    undying_label undying_exempt_end

.Lspawn_trap:
    mov ${getpid}, %eax
    syscall
    undying_label undying_spawn_trapped
    ud2
    .popsection
    "#,
    outside = const ThreadState::OUTSIDE,
    thread_bytes = const size_of::<ThreadState>(),
    spawn_site = const offset_of!(ThreadState, spawn_site),
    spawn_result = const offset_of!(ThreadState, spawn_result),
    begin_child = sym crate::vfork::begin_child,
    red_zone = const RED_ZONE,
    plain_stubs = const PLAIN_STUBS,
    thread_stubs = const THREAD_STUBS,
    thread_stub_bytes = const THREAD_STUB_BYTES,
    set_dispatch = const crate::dispatch::SET_DISPATCH,
    prctl = const libc::SYS_prctl,
    getpid = const libc::SYS_getpid,
    sigreturn = const libc::SYS_rt_sigreturn,
    options(att_syntax),
);

// SAFETY: the assembly above defines each of these with this size; zeros are valid atomics.
unsafe extern "C" {
    safe static undying_plain_returns: [AtomicUsize; PLAIN_STUBS];
    safe static undying_thread_returns: [AtomicUsize; THREAD_STUBS];
    safe static undying_plain_stubs: u8;
    safe static undying_thread_stubs: u8;
    safe static undying_spawn_stub: u8;
    safe static undying_spawn_trapped: u8;
    safe static undying_signal_return: u8;
    safe static undying_exempt_end: u8;
    fn undying_syscall(number: i64, arguments: &[usize; 6]) -> i64;
}

fn address(label: &u8) -> usize {
    std::ptr::from_ref(label) as usize
}

pub fn exempt_range() -> Range<usize> {
    address(&undying_plain_stubs)..address(&undying_exempt_end)
}

/// Where a signal handler must return to if its `sigreturn` is not to be trapped.
pub fn signal_return() -> usize {
    address(&undying_signal_return)
}

/// An address in AddressSanitizer's runtime, or 0 without one. `dlsym` would allocate if it failed.
pub fn leak_checker() -> usize {
    let address;
    // SAFETY: this only reads what the dynamic linker stored for a weak symbol.
    unsafe {
        asm!(
            ".weak __lsan_do_leak_check",
            "mov __lsan_do_leak_check@GOTPCREL(%rip), {}",
            out(reg) address,
            options(att_syntax, pure, nomem, nostack)
        )
    };
    address
}

/// Where every thread's state is, from its thread pointer. Unlike `thread_local!` in a shared library,
/// this never calls the dynamic linker, which may allocate.
#[inline(always)]
pub fn thread_state_offset() -> isize {
    let offset;
    // SAFETY: this only reads the offset that the linker gave the variable defined above.
    unsafe {
        asm!("mov undying_thread@gottpoff(%rip), {}", out(reg) offset, options(att_syntax, pure, nomem, nostack))
    };
    offset
}

/// # Safety
/// `offset` comes from [`thread_state_offset`], in any copy of this crate.
#[inline(always)]
pub unsafe fn thread_state_at(offset: isize) -> &'static ThreadState {
    let thread_pointer: *const ThreadState;
    // SAFETY: the state lives as long as its thread, and is not `Sync`, so the reference stays there.
    unsafe {
        asm!("mov %fs:0, {}", out(reg) thread_pointer, options(att_syntax, pure, nomem, nostack));
        &*thread_pointer.byte_offset(offset)
    }
}

#[inline(always)]
pub fn thread_state() -> &'static ThreadState {
    // SAFETY: the offset is this copy's own.
    unsafe { thread_state_at(thread_state_offset()) }
}

/// A system call that the program made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub number: i64,
    pub arguments: [usize; 6],
}

impl Call {
    /// # Safety
    /// Making the call must be sound whenever it is executed.
    pub unsafe fn new<const N: usize>(number: i64, given: [usize; N]) -> Call {
        let mut arguments = [0; 6];
        arguments[..N].copy_from_slice(&given);
        Call { number, arguments }
    }

    /// Makes the call untrapped. An error is a negative `errno`.
    pub fn execute(&self) -> i64 {
        // SAFETY: the program asked for this call, or whoever built it vouched for it.
        unsafe { undying_syscall(self.number, &self.arguments) }
    }
}

/// The state that the thread will resume with when the SIGSYS handler returns.
pub struct Frame<'a>(pub &'a mut libc::ucontext_t);

impl Frame<'_> {
    fn register(&mut self, name: i32) -> &mut i64 {
        &mut self.0.uc_mcontext.gregs[name as usize]
    }

    pub fn call(&mut self) -> Call {
        use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RSI};
        let arguments = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9]
            .map(|name| *self.register(name) as usize);
        Call { number: *self.register(REG_RAX), arguments }
    }

    pub fn call_site(&mut self) -> usize {
        *self.register(libc::REG_RIP) as usize
    }

    /// The thread uses none of its stack below this address.
    pub fn end_of_stack(&mut self) -> usize {
        *self.register(libc::REG_RSP) as usize - RED_ZONE
    }

    pub fn signal_mask(&mut self) -> &mut u64 {
        // SAFETY: the kernel's mask is the first word of libc's.
        unsafe { &mut *(&raw mut self.0.uc_sigmask).cast() }
    }

    pub fn finish(&mut self, result: i64) {
        *self.register(libc::REG_RAX) = result;
    }

    /// Makes a call that the signal interrupted fail, where the kernel was going to make it again.
    pub fn interrupt_restarted_call(&mut self) {
        // `syscall` leaves the address after itself here, and a restart goes back by its two bytes.
        let after_call = *self.register(libc::REG_RCX);
        if after_call == *self.register(libc::REG_RIP) + 2 {
            *self.register(libc::REG_RIP) = after_call;
            self.finish(-i64::from(libc::EINTR));
        }
    }

    /// Lets the call run as the program made it.
    pub fn pass(&mut self) {
        if !self.resume_in(&undying_plain_returns, address(&undying_plain_stubs), PLAIN_STUB_BYTES)
        {
            let result = self.call().execute();
            self.finish(result);
        }
    }

    /// Lets a `clone` run, and turns dispatch on in the new thread.
    pub fn pass_and_arm_thread(&mut self) {
        if !self.resume_in(
            &undying_thread_returns,
            address(&undying_thread_stubs),
            THREAD_STUB_BYTES,
        ) {
            self.pass();
        }
    }

    /// Lets a `vfork` run. The parent comes back to the handler, where [`Frame::spawned`] is `Some`.
    pub fn pass_spawn(&mut self) {
        thread_state().spawn_site.set(self.call_site());
        *self.register(libc::REG_RIP) = address(&undying_spawn_stub) as i64;
    }

    pub fn spawned(&mut self) -> Option<i64> {
        (self.call_site() == address(&undying_spawn_trapped)).then(|| {
            *self.register(libc::REG_RIP) = thread_state().spawn_site.get() as i64;
            thread_state().spawn_result.get()
        })
    }

    /// Each call site gets a stub of its own, for good.
    fn resume_in(&mut self, returns: &[AtomicUsize], stubs: usize, stub_bytes: usize) -> bool {
        let site = self.call_site();
        let mut slots = (0..returns.len()).map(|step| (site + step) % returns.len());
        let slot = slots.find(|&slot| match returns[slot].load(Relaxed) {
            0 => returns[slot]
                .compare_exchange(0, site, Relaxed, Relaxed)
                .err()
                .is_none_or(|taken| taken == site),
            taken => taken == site,
        });
        slot.map(|slot| *self.register(libc::REG_RIP) = (stubs + slot * stub_bytes) as i64)
            .is_some()
    }
}
