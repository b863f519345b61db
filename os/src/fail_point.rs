//! Named moments at which a test can have a process killed. Release builds have none.
//!
//! A test names a directory in `UNDYING_FAIL_POINTS`, and arms a point by making a file of its name
//! there. The process that removes the file is the one that dies, so each arming kills once.

use std::path::PathBuf;
use std::sync::OnceLock;

use crate::process;

#[inline]
pub fn reach(name: &str) {
    static DIRECTORY: OnceLock<Option<PathBuf>> = OnceLock::new();
    if cfg!(debug_assertions)
        && let Some(directory) =
            DIRECTORY.get_or_init(|| std::env::var_os("UNDYING_FAIL_POINTS").map(PathBuf::from))
        && rustix::fs::unlink(directory.join(name)).is_ok()
    {
        process::kill(process::real_pid());
    }
}
