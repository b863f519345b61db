//! An image holds our library, so only the build that wrote it can load it. The job directory keeps
//! that build, and any other hands a resume over to it.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use undying_log::sealed;

use crate::error::During;
use crate::job_dir::BUILDS;
use crate::words::say;
use crate::{Error, Toolkit};

const RUNNING: &str = "/proc/self/exe";
/// The copy must not take the room that images and the program's own files need.
const ROOM_PER_BYTE: u64 = 4;

/// Where `job_dir` keeps the build that carries `toolkit`.
pub(super) fn place(job_dir: &Path, toolkit: &Toolkit) -> PathBuf {
    job_dir.join(BUILDS).join(toolkit.fingerprint()).join("undying")
}

fn others(own: &Path) -> impl Iterator<Item = PathBuf> {
    let folders = own.ancestors().nth(2).and_then(|all| fs::read_dir(all).ok());
    let kept = folders.into_iter().flatten().flatten().map(|it| it.path().join("undying"));
    kept.filter(move |path| path != own && path.exists())
}

/// Puts this build at `own`, in place of any other.
pub(super) fn keep(own: &Path) -> io::Result<()> {
    let Some(folder) = own.parent().filter(|_| !own.exists()) else { return Ok(()) };
    others(own).try_for_each(fs::remove_file)?;
    fs::create_dir_all(folder)?;
    let room = rustix::fs::statvfs(folder)?;
    if room.f_bavail * room.f_frsize < ROOM_PER_BYTE * fs::metadata(RUNNING)?.len() {
        return Err(io::ErrorKind::StorageFull.into());
    }
    sealed::replace(own, |draft| fs::copy(RUNNING, draft).and_then(|_| File::open(draft)))?;
    folder.parent().map_or(Ok(()), |all| File::open(all)?.sync_all())
}

/// Runs this command again with the build that is kept, unless that is this one or there is none.
pub(super) fn hand_over(own: &Path) -> Result<(), Error> {
    let is_running = |kept: &PathBuf| fs::read_link(RUNNING).is_ok_and(|it| it == *kept);
    let Some(kept) = others(own).find(|kept| !is_running(kept)) else { return Ok(()) };
    say(format!("another build of Undying wrote the job's images; going on with {kept:?}"));
    Err(Command::new(&kept).args(std::env::args_os().skip(1)).exec())
        .during(format!("run {kept:?}; copy it where programs may run, and resume with that"))
}
