//! Telling an MPI's shared memory from the user's files in `/dev/shm`. The first needs no rollback,
//! but an MPI that is killed leaves it behind.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use libc::{O_CREAT, O_EXCL, O_NOFOLLOW, O_RDWR};

/// Each with whether the ranks made it.
fn known() -> MutexGuard<'static, BTreeMap<PathBuf, bool>> {
    static KNOWN: Mutex<BTreeMap<PathBuf, bool>> = Mutex::new(BTreeMap::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether `path` is shared memory. `flags` are those of the call that is about to open it.
pub fn recognise(path: &Path, flags: i32) -> bool {
    let has = |wanted: i32| flags & wanted == wanted;
    // As `shm_open` and `mkstemp` do it.
    let is_opened_so = has(O_RDWR | O_NOFOLLOW) || has(O_RDWR | O_CREAT | O_EXCL);
    if is_opened_so && path.parent() == Some(Path::new("/dev/shm")) {
        known().entry(path.into()).or_insert_with(|| !path.exists());
    }
    known().contains_key(path)
}

/// An MPI that ends well removes its own, so what is left then is the user's.
pub fn keep_all() {
    known().values_mut().for_each(|is_ours| *is_ours = false);
}

/// Call once the ranks have gone.
pub fn remove_all() {
    for (path, _) in known().iter().filter(|&(_, &is_ours)| is_ours) {
        let _ = std::fs::remove_file(path);
    }
}
