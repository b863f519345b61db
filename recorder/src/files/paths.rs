//! Finding the file that a call names.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use undying_undo::{Facts, path_of};

use super::{as_path, borrow, keep};
use crate::identity;
use crate::request::Target;

const MAX_SYMBOLIC_LINKS: usize = 8;

/// The absolute path of what a call is about to change. `None` if the call will fail, or if that is
/// not an ordinary file.
pub fn locate(target: Target) -> Option<PathBuf> {
    let path = match find(target) {
        Err(error) if error.raw_os_error() == Some(Errno::MFILE.raw_os_error()) => {
            return keep::or_step_down(Err(error));
        }
        found => found.ok()?,
    };
    let kind = Facts::at(&path).ok()?.map(|facts| facts.kind);
    let is_device = matches!(kind, Some(FileType::CharacterDevice | FileType::BlockDevice));
    (path.is_absolute() && !is_device && !path.starts_with("/proc") && !path.starts_with("/sys"))
        .then_some(path)
}

/// The same for any file.
pub fn find(target: Target) -> io::Result<PathBuf> {
    match target {
        Target::Descriptor(fd) => path_of(borrow(fd)),
        Target::Path(path) => resolve(
            borrow(path.directory),
            identity::real_path(path.name).to_bytes(),
            if path.follow { MAX_SYMBOLIC_LINKS } else { 0 },
        ),
    }
}

fn resolve(directory: BorrowedFd<'_>, name: &[u8], links_to_follow: usize) -> io::Result<PathBuf> {
    let reach = |path: &Path| -> io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        Ok(rustix::fs::openat(directory, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
    };
    let name = as_path(name);
    let (Some(parent), Some(last)) = (name.parent(), name.file_name()) else {
        return path_of(reach(name)?.as_fd());
    };
    if let Some(Ok(existing)) = (links_to_follow > 0).then(|| reach(name)) {
        return path_of(existing.as_fd());
    }
    let parent = path_of(reach(parent)?.as_fd())?;
    match std::fs::read_link(parent.join(last)) {
        Ok(dangling) if links_to_follow > 0 => {
            resolve(CWD, parent.join(dangling).as_os_str().as_bytes(), links_to_follow - 1)
        }
        _ => Ok(parent.join(last)),
    }
}
