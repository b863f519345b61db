//! Records what a rank gets from its system, and gives a restarted rank the same again: clocks,
//! randomness, process ids, standard input, files and children. `docs/replay.md` lists what is covered.
//!
//! `dispatch` traps the program's system calls, `cpu` decodes them, and the other modules each deal
//! with one kind, against the `journal`. Only the main thread is journalled; the others are watched.
//!
//! Whatever runs here may have interrupted `malloc`, and must leave the program's heap as it is. So it
//! calls nothing in libc that allocates.

mod across;
mod api;
mod background;
mod children;
mod clock;
mod cpu;
mod dispatch;
mod executable;
mod files;
mod identity;
mod image;
mod job;
mod journal;
mod libraries;
mod memory;
mod place;
mod query;
mod request;
mod sanitizer;
mod seat;
mod signals;
mod snapshot;
mod state;
mod termination;
mod thread;
mod threads;
mod vdso;
mod vfork;

pub use api::{Place, end_prologue, is_in_rust_program, jump, prologues_inputs, save_place};
pub use api::{Saved, claim, enter, has_own_threads, is_replaying, prepare_snapshot};
pub use api::{prepare_image, thaw};
pub use api::{rearm_after_fork, start, wake, want_snapshot_after, wtime};
pub use files::Input;
pub use seat::{is_wanted_as_stub, is_wanted_for_image};
pub use thread::Inside;

/// For the preloaded library's replacements of libc functions.
pub mod interposing {
    pub use crate::api::{ENTRY_POINTS, EntryPoints};
    pub use crate::clock::read as read_clock;
    pub use crate::seat::start_if_outside as start;
    pub use crate::threads::note_thread;
}

/// No code here leaves shared state half changed, so a poisoned lock is as good as any.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window == part)
}
