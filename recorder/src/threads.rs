//! The program's other threads.

use std::sync::Mutex;

use undying_os::machine::numbers_in;

use crate::{libraries, lock, seat, thread};

/// OpenBLAS stops these threads before a fork, and starts new ones when it next needs them.
static BLAS_THREADS: Mutex<Vec<i32>> = Mutex::new(Vec::new());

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
    let is_blas = || libraries::any(|it| it.holds(routine) && it.has_in_name(b"openblas"));
    if seat::mode() != seat::Mode::Recording || !is_blas() {
        return;
    }
    let mut clock = 0;
    // SAFETY: OpenBLAS joins its threads only later, so the handle is valid.
    if unsafe { libc::pthread_getcpuclockid(*created, &mut clock) } == 0 {
        // The number of a thread's CPU clock is the only public trace of its id.
        lock(&BLAS_THREADS).push(!(clock >> 3));
    }
}
