//! What snapshots and images need to know of the processor.

use std::arch::asm;
use std::convert::Infallible;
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

/// Calls `body` with a stack pointer from which this call can return in a process that has been
/// given this one's memory. There it returns what [`script`] was told to hand over.
pub fn resumable<F: FnMut(usize) -> Infallible>(mut body: F) -> usize {
    extern "C" fn call<F: FnMut(usize) -> Infallible>(body: &mut F, stack_pointer: usize) {
        body(stack_pointer);
    }
    let handed_over;
    // SAFETY: whatever a call must preserve is saved on the stack, or is declared as clobbered.
    unsafe {
        asm!(
            "push rbx",
            "push rbp",
            "sub rsp, 40",
            "stmxcsr [rsp + 32]",
            "fnstenv [rsp]",
            "lea rax, [rip + 2f]",
            "push rax",
            "mov rsi, rsp",
            "call rdx",
            "2:",
            "fldenv [rsp]",
            "ldmxcsr [rsp + 32]",
            "add rsp, 40",
            "pop rbp",
            "pop rbx",
            in("rdi") &raw mut body,
            in("rdx") call::<F>,
            out("rax") handed_over,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    handed_over
}

/// A system call's number and arguments.
pub type Step = [usize; 7];

/// Machine code that needs no stack, no data and no particular address. It makes system calls from
/// `first` up to `end`, crashes if one fails, and then returns from [`resumable`].
pub type Script =
    unsafe extern "C" fn(first: *const Step, end: *const Step, stack: usize, handover: usize) -> !;

/// The code of a [`Script`].
pub fn script() -> &'static [u8] {
    let (start, end): (*const u8, *const u8);
    // SAFETY: the code between the labels is jumped over, and is part of this library's text.
    unsafe {
        asm!(
            "lea {start}, [rip + 2f]",
            "lea {end}, [rip + 5f]",
            "jmp 5f",
            "2:",
            "mov r12, rdi",
            "mov r13, rsi",
            "mov rsp, rdx",
            "mov r14, rcx",
            "3:",
            "mov rax, [r12]",
            "mov rdi, [r12 + 8]",
            "mov rsi, [r12 + 16]",
            "mov rdx, [r12 + 24]",
            "mov r10, [r12 + 32]",
            "mov r8, [r12 + 40]",
            "mov r9, [r12 + 48]",
            "syscall",
            "test rax, rax",
            "js 4f",
            "add r12, 56",
            "cmp r12, r13",
            "jb 3b",
            "mov rax, r14",
            "ret",
            "4:",
            "ud2",
            "5:",
            start = out(reg) start,
            end = out(reg) end,
            options(nostack),
        );
        std::slice::from_raw_parts(start, end.offset_from_unsigned(start))
    }
}

/// The end of the addresses that a process gets without asking for more.
pub const ADDRESS_LIMIT: usize = 0x7fff_ffff_f000;
/// What glibc registers its restartable sequences with.
pub const RSEQ_SIGNATURE: usize = 0x5305_3053;

pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the first word of a thread's control block is its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly)) };
    pointer
}

pub fn set_thread_pointer(pointer: usize) -> Step {
    const ARCH_SET_FS: usize = 0x1002;
    [libc::SYS_arch_prctl as usize, ARCH_SET_FS, pointer, 0, 0, 0, 0]
}

/// The registers that a process must ask for before it uses them: those of AMX.
pub struct Permits(u64);

impl Permits {
    const GET: usize = 0x1022;
    const REQUEST: usize = 0x1023;
    const TILE_DATA: usize = 18;

    pub fn capture() -> Permits {
        let mut permitted = 0u64;
        // SAFETY: the call stores one word.
        unsafe { libc::syscall(libc::SYS_arch_prctl, Self::GET, &raw mut permitted) };
        Permits(permitted)
    }

    pub fn restore(&self) {
        if self.0 >> Self::TILE_DATA & 1 == 1 {
            // SAFETY: the call touches no memory.
            unsafe { libc::syscall(libc::SYS_arch_prctl, Self::REQUEST, Self::TILE_DATA) };
        }
    }
}

/// The extensions by which libraries choose their code, and the size of their saved registers.
pub fn processor_features() -> Vec<String> {
    macro_rules! detected {
        ($($name:tt)*) => { [$(($name, std::arch::is_x86_feature_detected!($name))),*] };
    }
    let features = detected!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "movbe" "cmpxchg16b" "bmi1" "bmi2"
        "adx" "aes" "pclmulqdq" "sha" "rdrand" "rdseed" "rtm" "xsave" "xsavec" "f16c" "fma" "avx"
        "avx2" "avxvnni" "gfni" "vaes" "vpclmulqdq" "avx512f" "avx512cd" "avx512bw" "avx512dq"
        "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512bitalg"
        "avx512vpopcntdq" "avx512bf16" "avx512fp16"
    );
    const AMX_TILE: u32 = 1 << 24;
    let amx = ("amx", std::arch::x86_64::__cpuid_count(7, 0).edx & AMX_TILE != 0);
    let present = features.into_iter().chain([amx]).filter(|feature| feature.1);
    present.map(|feature| feature.0.to_owned()).collect()
}
