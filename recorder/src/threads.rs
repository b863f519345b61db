//! The program's other threads.

use std::ffi::{CStr, c_int, c_void};
use std::sync::Mutex;

use rustix::fs::{Dir, Mode, OFlags};

use crate::{lock, seat, thread};

/// OpenBLAS stops these threads before a fork, and starts new ones when it next needs them.
static BLAS_THREADS: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// The numbered entries of a directory in `/proc`.
pub fn numbers_in(directory: &CStr) -> Vec<i32> {
    let opened = rustix::fs::open(directory, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let entries = opened.and_then(Dir::new).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect()
}

/// Whether a fork would lose a thread that the program needs.
pub fn has_own_threads() -> bool {
    let _inside = thread::enter();
    let live = numbers_in(c"/proc/self/task");
    let mut blas = lock(&BLAS_THREADS);
    blas.retain(|id| live.contains(id));
    live.len() != 1 + blas.len()
}

/// For the interposer of `pthread_create`.
///
/// # Safety
/// `created` is where the handle of a thread that runs `routine` was just stored.
pub unsafe fn note_thread(created: *const libc::pthread_t, routine: usize) {
    let _inside = thread::enter();
    if seat::mode() != seat::Mode::Recording || !is_in_library(routine, b"openblas") {
        return;
    }
    let mut clock = 0;
    // SAFETY: OpenBLAS joins its threads only later, so the handle is valid.
    if unsafe { libc::pthread_getcpuclockid(*created, &mut clock) } == 0 {
        // The number of a thread's CPU clock is the only public trace of its id.
        lock(&BLAS_THREADS).push(!(clock >> 3));
    }
}

/// Whether `address` is in a library that has `part` in its name. `dladdr` would wait for a `dlopen` in
/// another thread, which may be waiting for this one.
fn is_in_library(address: usize, part: &[u8]) -> bool {
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        wanted: *mut c_void,
    ) -> c_int {
        // SAFETY: this is the pair made below.
        let (address, part) = unsafe { *wanted.cast::<(usize, &[u8])>() };
        // SAFETY: the dynamic linker passes a valid description of a loaded object.
        let (object, name, segments) = unsafe {
            let object = &*object;
            (
                object,
                CStr::from_ptr(object.dlpi_name),
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            )
        };
        let offset = (address as u64).wrapping_sub(object.dlpi_addr);
        let holds_address =
            segments.iter().any(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz);
        let file = name.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        c_int::from(holds_address && file.windows(part.len()).any(|window| window == part))
    }
    let mut wanted = (address, part);
    // SAFETY: the callback only reads what it is given.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut wanted).cast()) != 0 }
}
