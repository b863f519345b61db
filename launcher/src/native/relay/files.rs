//! Keeping the earlier contents of the files that ranks change, with no library of ours in them.
//!
//! Only calls that name a file, and `ftruncate`, are stopped. So a file is kept when it is opened
//! for writing, and the writes themselves cost nothing.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread;

use libc::{AT_FDCWD, O_APPEND, O_CREAT, O_RDWR, O_TRUNC, O_WRONLY, PATH_MAX};
use rustix::fs::{Mode, OFlags};
use undying_os::interception::{Call, Interceptor, Rule};
use undying_undo::{Facts, Store};

use super::shared_memory;

const WRITING: i32 = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;

/// Which of a call's arguments name a file.
#[derive(Clone, Copy)]
enum Name {
    Path(usize),
    /// A directory's descriptor, and the path after it.
    At(usize),
    Descriptor(usize),
}

#[derive(Clone, Copy)]
enum Effect {
    /// With the flags in this argument.
    Open(usize),
    /// With the flags first in the structure that this argument points to.
    OpenHow(usize),
    Overwrite,
    /// To the length in this argument.
    Truncate(usize),
    Create,
    Attributes,
    Remove,
    RenameTo(Name),
}

const CALLS: [(i64, Name, Effect); 22] = [
    (libc::SYS_open, Name::Path(0), Effect::Open(1)),
    (libc::SYS_openat, Name::At(0), Effect::Open(2)),
    (libc::SYS_openat2, Name::At(0), Effect::OpenHow(2)),
    (libc::SYS_creat, Name::Path(0), Effect::Overwrite),
    (libc::SYS_truncate, Name::Path(0), Effect::Truncate(1)),
    (libc::SYS_ftruncate, Name::Descriptor(0), Effect::Truncate(1)),
    (libc::SYS_mkdir, Name::Path(0), Effect::Create),
    (libc::SYS_mkdirat, Name::At(0), Effect::Create),
    (libc::SYS_mknod, Name::Path(0), Effect::Create),
    (libc::SYS_mknodat, Name::At(0), Effect::Create),
    (libc::SYS_link, Name::Path(1), Effect::Create),
    (libc::SYS_linkat, Name::At(2), Effect::Create),
    (libc::SYS_symlink, Name::Path(1), Effect::Create),
    (libc::SYS_symlinkat, Name::At(1), Effect::Create),
    (libc::SYS_chmod, Name::Path(0), Effect::Attributes),
    (libc::SYS_fchmodat, Name::At(0), Effect::Attributes),
    (libc::SYS_unlink, Name::Path(0), Effect::Remove),
    (libc::SYS_unlinkat, Name::At(0), Effect::Remove),
    (libc::SYS_rmdir, Name::Path(0), Effect::Remove),
    (libc::SYS_rename, Name::Path(0), Effect::RenameTo(Name::Path(1))),
    (libc::SYS_renameat, Name::At(0), Effect::RenameTo(Name::At(2))),
    (libc::SYS_renameat2, Name::At(0), Effect::RenameTo(Name::At(2))),
];

/// Up to `size` bytes of the caller's memory. Nothing if the call is bound to fail.
fn peek(call: &Call, argument: usize, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size];
    match File::open(format!("/proc/{}/mem", call.thread)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
        memory => {
            let size = memory.and_then(|it| it.read_at(&mut bytes, call.arguments[argument]));
            bytes.truncate(size.unwrap_or(0));
        }
    }
    Ok(bytes)
}

/// The name as we can reach it, through the caller's directory and descriptors.
fn spelled(call: &Call, name: Name) -> io::Result<PathBuf> {
    let caller = Path::new("/proc").join(call.thread.to_string());
    let descriptor = |argument: usize| match call.arguments[argument] as i32 {
        AT_FDCWD => caller.join("cwd"),
        number => caller.join(format!("fd/{number}")),
    };
    let (directory, argument) = match name {
        Name::Descriptor(argument) => return Ok(descriptor(argument)),
        Name::Path(argument) => (caller.join("cwd"), argument),
        Name::At(argument) => (descriptor(argument), argument + 1),
    };
    let bytes = peek(call, argument, PATH_MAX as usize)?;
    let path = directory
        .join(OsStr::from_bytes(bytes.split(|&byte| byte == 0).next().unwrap_or_default()));
    let aliases = [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")];
    let own = aliases
        .iter()
        .find_map(|(alias, meant)| Some(caller.join(meant).join(path.strip_prefix(alias).ok()?)));
    Ok(own.unwrap_or(path))
}

/// The path with no symbolic link before its last name, nor in it if the call `follows` one.
fn resolve(mut path: PathBuf, follows: bool) -> Option<PathBuf> {
    for _ in 0..40 {
        let directory = path.parent()?.canonicalize().ok()?;
        path = directory.join(path.file_name()?);
        match fs::read_link(&path) {
            Ok(target) if follows && !directory.starts_with("/dev") => {
                path = directory.join(target)
            }
            _ => return Some(path),
        }
    }
    None
}

fn is_kept(path: &Path, flags: i32) -> bool {
    let is_special = ["/dev", "/proc", "/sys"].iter().any(|tree| path.starts_with(tree));
    !is_special || path.starts_with("/dev/shm") && !shared_memory::recognise(path, flags)
}

fn keep_bytes(store: &Store, path: &Path, from: u64) -> io::Result<()> {
    store.before_change(path)?;
    match rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        Ok(file) if Facts::of(file.as_fd())?.is_regular() => {
            store.before_write(file.as_fd(), from).map(drop)
        }
        _ => Ok(()),
    }
}

fn keep(store: &Store, call: &Call) -> io::Result<()> {
    let Some(&(_, name, effect)) = CALLS.iter().find(|(number, ..)| *number == call.number) else {
        return Ok(());
    };
    let follows = !matches!(effect, Effect::Create | Effect::Remove | Effect::RenameTo(_));
    let flags = match effect {
        Effect::Open(argument) => call.arguments[argument] as i32,
        Effect::OpenHow(argument) => {
            peek(call, argument, 4)?.try_into().map_or(0, i32::from_ne_bytes)
        }
        _ => O_TRUNC,
    };
    if flags & WRITING == 0 {
        return Ok(());
    }
    let find = |name| {
        io::Result::Ok(resolve(spelled(call, name)?, follows).filter(|path| is_kept(path, flags)))
    };
    let path = find(name)?;
    if let Effect::RenameTo(other) = effect {
        return match (path, find(other)?) {
            (Some(from), Some(to)) => store.before_rename(&from, &to),
            (from, to) => from.or(to).map_or(Ok(()), |path| store.before_removal(&path)),
        };
    }
    let Some(path) = path else { return Ok(()) };
    match effect {
        Effect::Remove => store.before_removal(&path),
        Effect::Create | Effect::Attributes => store.before_change(&path),
        // A descriptor of a pipe, or of a file that has lost its name.
        Effect::Truncate(_) if !path.exists() => Ok(()),
        Effect::Truncate(argument) => keep_bytes(store, &path, call.arguments[argument]),
        _ if path.is_dir() => Ok(()),
        _ if flags & (O_APPEND | O_TRUNC | O_RDWR) == O_APPEND => store.before_change(&path),
        _ => keep_bytes(store, &path, 0),
    }
}

/// A thread that is not covered itself, and so can change the job directory.
pub struct Keeper(Sender<io::Result<Interceptor>>);

impl Keeper {
    pub fn start(job_dir: &Path) -> io::Result<Keeper> {
        let (sender, handed) = mpsc::channel::<io::Result<Interceptor>>();
        let store = Store::of(job_dir, 0).for_several_hosts();
        let look = move |store: &Store, call: &Call| {
            if let Err(error) = keep(store, call) {
                store.spoil(&format!("a file's earlier contents could not be kept: {error}"));
            }
        };
        thread::Builder::new().spawn(move || match handed.recv() {
            Ok(Ok(interceptor)) => {
                while interceptor.serve_one(|call| look(&store, call)).is_ok() {}
            }
            _ => store.spoil("this system does not let seccomp show which files the ranks change"),
        })?;
        Ok(Keeper(sender))
    }

    pub fn cover_this_thread(self) {
        let rule = |&(number, _, effect): &(i64, Name, Effect)| {
            let flags =
                if let Effect::Open(argument) = effect { Some(argument as u32) } else { None };
            Rule { number, only_with: flags.map(|argument| (argument, WRITING as u32)) }
        };
        let _ = self.0.send(Interceptor::cover_this_thread(&CALLS.each_ref().map(rule)));
    }
}
