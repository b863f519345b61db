//! Replacements for the few libc functions whose work a system-call trap does not see.

mod clocks;

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use undying_recorder::interposing::{self, ENTRY_POINTS, EntryPoints};

/// Lets a Rust program, which has a recorder linked in, use this library's instead.
#[unsafe(no_mangle)]
pub static undying_recorder_3: EntryPoints = ENTRY_POINTS;

/// Other libraries' constructors call this before ours has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getrandom(buffer: *mut c_void, length: usize, flags: c_uint) -> isize {
    interposing::start();
    // SAFETY: the caller's contract is the system call's.
    unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) as isize }
}

type CreateThread = unsafe extern "C" fn(
    *mut libc::pthread_t,
    *const libc::pthread_attr_t,
    *const c_void,
    *mut c_void,
) -> c_int;

/// Starts the recorder first, so that the new thread is watched, and tells it whose thread this is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: *mut libc::pthread_t,
    attributes: *const libc::pthread_attr_t,
    routine: *const c_void,
    argument: *mut c_void,
) -> c_int {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    undying_runtime::session::thaw_if_ordered();
    interposing::start();
    // SAFETY: the next definition of this name is libc's, which has this type and the caller's contract.
    unsafe {
        if NEXT.load(Relaxed).is_null() {
            NEXT.store(libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr()), Relaxed);
        }
        let create = std::mem::transmute::<*mut c_void, CreateThread>(NEXT.load(Relaxed));
        let result = create(thread, attributes, routine, argument);
        if result == 0 {
            interposing::note_thread(thread, routine as usize);
        }
        result
    }
}

/// Locks pages only as they are touched. Otherwise the kernel would fill every hole in the log.
#[unsafe(no_mangle)]
pub extern "C" fn mlockall(flags: c_int) -> c_int {
    // SAFETY: the call takes an integer, and changes no memory's contents.
    unsafe { libc::syscall(libc::SYS_mlockall, flags | libc::MCL_ONFAULT) as c_int }
}

/// AddressSanitizer refuses to start behind a preloaded library, which might hide `malloc` from it.
/// This one does not.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
