//! What the kernel says about a file. Nothing here allocates on the C heap.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, StatxTimestamp};
use serde::{Deserialize, Serialize};

use crate::mounts;

/// Names a file whatever its path. It includes the time of birth, because inode numbers are reused
/// at once. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId(pub u64);

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub id: FileId,
    pub kind: FileType,
    pub permissions: u32,
    pub length: u64,
    pub links: u32,
    /// Major and minor number, if the file is a device.
    pub device: (u32, u32),
    /// When its bytes last changed, since the epoch.
    pub modified: Duration,
    /// When anything about it last changed, since the epoch.
    pub changed: Duration,
}

impl Facts {
    const WANTED: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME);

    pub fn of(file: BorrowedFd<'_>) -> io::Result<Facts> {
        Ok(Facts::ask(file, Path::new(""), AtFlags::EMPTY_PATH)?)
    }

    /// The same from the file's server, in case another host has changed it.
    pub fn fresh(file: BorrowedFd<'_>) -> io::Result<Facts> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        Ok(Facts::ask(file, Path::new(""), flags)?)
    }

    /// What is at `path` itself, be it a symbolic link.
    pub fn at(path: &Path) -> io::Result<Option<Facts>> {
        match Facts::ask(CWD, path, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) => Ok(Some(found)),
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn is_regular(&self) -> bool {
        self.kind == FileType::RegularFile
    }

    fn ask(directory: BorrowedFd<'_>, path: &Path, flags: AtFlags) -> rustix::io::Result<Facts> {
        let found = rustix::fs::statx(directory, path, flags, Self::WANTED)?;
        let since_epoch =
            |time: StatxTimestamp| Duration::new(time.tv_sec.max(0) as u64, time.tv_nsec);
        let has_birth = found.stx_mask & StatxFlags::BTIME.bits() != 0;
        let born = if has_birth { since_epoch(found.stx_btime).as_nanos() as u64 } else { 0 };
        let kind = FileType::from_raw_mode(found.stx_mode.into());
        let device = (found.stx_dev_major, found.stx_dev_minor);
        // A device's number may change when the machine restarts, so it serves only for want of better.
        let volume = match kind {
            _ if born != 0 => 0,
            FileType::Fifo | FileType::Socket => mounts::device_number(device),
            _ => mounts::volume(device, directory, path),
        };
        Ok(Facts {
            id: FileId(mix([volume, found.stx_ino, born]).max(1)),
            kind,
            permissions: u32::from(found.stx_mode) & 0o7777,
            length: found.stx_size,
            links: found.stx_nlink,
            device: (found.stx_rdev_major, found.stx_rdev_minor),
            modified: since_epoch(found.stx_mtime),
            changed: since_epoch(found.stx_ctime),
        })
    }
}

pub(crate) fn mix(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, |hash, part| {
        let mixed = (hash ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 32
    })
}

/// Makes this host forget which names `folder` had, if another has changed them.
pub fn refresh(folder: &Path) {
    let _ = rustix::fs::statx(CWD, folder, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS);
}

/// A path that opens the same file again, even one that has no name.
pub fn descriptor_path(file: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/thread-self/fd/{}", file.as_raw_fd()).into()
}

/// An open file's absolute path, free of symbolic links.
pub fn path_of(file: BorrowedFd<'_>) -> io::Result<PathBuf> {
    let target = rustix::fs::readlink(descriptor_path(file), Vec::new())?;
    Ok(OsString::from_vec(target.into_bytes()).into())
}
