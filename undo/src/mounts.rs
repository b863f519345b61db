//! Telling the file systems that other hosts share from those that die with this one.

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::path::Arg;

use crate::entry::Layout;
use crate::facts::mix;

/// Types in `mountinfo` whose source is the same on every host, while their device's number is not.
const SHARED: [&str; 9] =
    ["fuse.", "gpfs", "beegfs", "ceph", "cifs", "smb", "9p", "panfs", "wekafs"];
/// Stands for NFS, where one device may have several sources, and the server's handle serves better.
const BY_HANDLE: u64 = u64::MAX;

static IS_PORTABLE: AtomicBool = AtomicBool::new(false);

/// `statfs` types: ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs, ramfs, hugetlbfs and overlayfs.
const LOCAL: [u32; 10] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x2fc1_2fc1,
    0xf2f5_2010,
    0xca45_1a4e,
    0x0102_1994,
    0x8584_58f6,
    0x9584_58f6,
    0x794c_7630,
];

/// Whether `file` may outlast this host, while what was written to it is still in this host's cache.
pub fn is_remote(file: BorrowedFd<'_>) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| !LOCAL.contains(&(found.f_type as u32)))
}

/// Makes this process give files the ids that the job's record has for them.
pub fn name_files_as_in(job_dir: &Path) {
    IS_PORTABLE.store(Layout::portable(job_dir).exists(), Relaxed);
}

pub(crate) fn device_number((major, minor): (u32, u32)) -> u64 {
    u64::from(major) << 32 | u64::from(minor)
}

/// What tells the file at `path` from others with its inode number, alike on every host.
pub(crate) fn volume(device: (u32, u32), directory: BorrowedFd<'_>, path: &Path) -> u64 {
    // It takes no lock, since a rank may fork or take a signal here.
    static KNOWN: [OnceLock<((u32, u32), u64)>; 64] = [const { OnceLock::new() }; 64];
    static TAKEN: AtomicU64 = AtomicU64::new(0);
    if !IS_PORTABLE.load(Relaxed) || device.0 != 0 {
        return device_number(device);
    }
    let known = KNOWN.iter().filter_map(OnceLock::get).find(|known| known.0 == device);
    let volume = known.map(|known| known.1).unwrap_or_else(|| {
        let Ok(mounts) = std::fs::read("/proc/self/mountinfo") else {
            return device_number(device);
        };
        let volume = volume_in(&String::from_utf8_lossy(&mounts), device);
        KNOWN.get(TAKEN.fetch_add(1, Relaxed) as usize).map(|free| free.set((device, volume)));
        volume
    });
    if volume != BY_HANDLE {
        return volume;
    }
    let handle = path.into_with_c_str(|path| Ok(undying_os::handle::of(directory, path)));
    handle.ok().flatten().map_or(BY_HANDLE, |bytes| mix(bytes.into_iter().map(u64::from)))
}

fn volume_in(mounts: &str, device: (u32, u32)) -> u64 {
    let number = format!("{}:{}", device.0, device.1);
    let line = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&number));
    let mut fields = line.and_then(|line| line.split_once(" - ")).unwrap_or_default().1.split(' ');
    match (fields.next().unwrap_or_default(), fields.next().unwrap_or_default()) {
        ("nfs" | "nfs4", _) => BY_HANDLE,
        (kind, source) if SHARED.iter().any(|shared| kind.starts_with(shared)) => {
            mix(kind.bytes().chain(source.bytes()).map(u64::from))
        }
        _ => device_number(device),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_volume_has_one_name_whatever_its_device() {
        let mounts = "31 1 0:40 / /home rw shared:5 - nfs4 files:/home rw\n\
                      32 1 0:41 / /work rw - gpfs work rw\n\
                      33 1 0:42 / /data rw - gpfs data rw\n\
                      34 1 0:43 / /tmp rw - tmpfs tmpfs rw\n";
        let elsewhere = "50 1 0:77 / /work rw - gpfs work rw\n";
        assert_eq!(volume_in(mounts, (0, 40)), BY_HANDLE);
        assert_eq!(volume_in(mounts, (0, 41)), volume_in(elsewhere, (0, 77)));
        assert_ne!(volume_in(mounts, (0, 41)), volume_in(mounts, (0, 42)));
        assert_eq!([43, 44].map(|minor| volume_in(mounts, (0, minor))), [43, 44]);
    }
}
