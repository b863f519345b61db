//! Opening a file, and finding it again in replay.

use std::os::fd::{AsFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rustix::fs::{FileType, MemfdFlags, Mode, OFlags};
use rustix::io::{DupFlags, FdFlags};
use serde::{Deserialize, Serialize};
use undying_undo::{Facts, FileId, descriptor_path, path_of};

use super::change::NameChange;
use super::once::once;
use super::table::{Files, Hold, Kind, OpenFile};
use super::{as_path, borrow, declare, error_of, keep, offset_of, paths, result_of, seek};
use crate::cpu::Call;
use crate::journal::{Ask, Event};
use crate::request::{Change, Open, Target};
use crate::state::Recorder;
use crate::{across, job};

/// `/dev/random` and `/dev/urandom`.
const RANDOM_DEVICES: [(u32, u32); 2] = [(1, 8), (1, 9)];
/// The flags that make an `open` change something.
const CHANGING: OFlags = OFlags::CREATE.union(OFlags::EXCL).union(OFlags::TRUNC);

#[derive(Serialize, Deserialize)]
enum Opened {
    Failed(i64),
    /// A device or the like, which is simply opened again.
    Untracked,
    /// The same, but what it says is logged.
    Kernels,
    /// Another descriptor's pipe or redirection, reached through `/dev/stdout` or the like.
    SameAs(RawFd),
    Found(Found),
    NamedPipe,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Found {
    id: FileId,
    path: Vec<u8>,
    is_regular: bool,
    is_pristine: bool,
    length: u64,
    modified: Duration,
    is_nameless: bool,
    permissions: u32,
}

impl Found {
    fn new(facts: &Facts, path: Vec<u8>) -> Found {
        Found {
            id: facts.id,
            path,
            is_regular: facts.is_regular(),
            is_pristine: keep::is_pristine(facts),
            length: facts.length,
            modified: facts.modified,
            is_nameless: facts.links == 0,
            permissions: facts.permissions,
        }
    }

    /// A nameless file starts empty again, and gets its contents from the image.
    pub(super) fn for_image(facts: &Facts, path: Vec<u8>) -> Found {
        let found = Found::new(facts, path);
        if found.is_nameless { Found { length: 0, is_pristine: false, ..found } } else { found }
    }

    pub(super) fn whereabouts(&self) -> (FileId, Vec<u8>) {
        (self.id, self.path.clone())
    }
}

impl Open {
    fn flags(&self) -> OFlags {
        OFlags::from_bits_retain(self.flags as u32)
    }

    /// Keeps what the call is about to create or empty. Returns whether there is such a thing.
    pub(super) fn keep(&self) -> bool {
        let may_change = self.flags().intersects(OFlags::CREATE | OFlags::TRUNC);
        let Some(path) = may_change.then(|| paths::locate(Target::Path(self.path))).flatten()
        else {
            return false;
        };
        match Facts::at(&path) {
            Ok(None) if self.flags().contains(OFlags::CREATE) => keep::before_creation(&path),
            Ok(Some(facts)) if facts.is_regular() && self.flags().contains(OFlags::TRUNC) => {
                keep::before_truncation(&path, 0)
            }
            _ => return false,
        }
        true
    }

    /// The file that the call is about to empty.
    fn victim(&self) -> Option<FileId> {
        let path = paths::locate(Target::Path(self.path))?;
        Some(Facts::at(&path).ok()??.id).filter(|_| self.flags().contains(OFlags::TRUNC))
    }

    /// Opens the same path, changing nothing.
    pub(super) fn repeat(&self, call: &Call) -> i64 {
        let mode = Mode::empty();
        // SAFETY: the argument is the program's path, or our translation of it.
        let name = unsafe { std::ffi::CStr::from_ptr(call.arguments[self.path.index] as *const _) };
        let opened =
            rustix::fs::openat(borrow(self.path.directory), name, self.flags() - CHANGING, mode);
        opened.map_or_else(result_of, |file| file.into_raw_fd().into())
    }
}

impl Recorder {
    pub fn open(&mut self, call: &Call, open: Open) -> i64 {
        let name = open.path.name.to_bytes();
        let ask = Ask::new(Event::Open, name).with(open.flags as u32);
        let creation = open.flags().contains(OFlags::CREATE | OFlags::EXCL).then(|| {
            let creation = NameChange {
                call,
                change: Change::Create(Target::Path(open.path)),
                files: &self.files,
            };
            once(&mut self.journal, Ask::new(Event::Create, name), &creation)
        });
        if let Some(failed) = creation.as_ref().filter(|creation| creation.result < 0) {
            return failed.result;
        }
        if let Some((opened, _)) = self.journal.replay(ask) {
            let fd = match &opened {
                Opened::Failed(result) => return *result,
                opened => self.files.open_again(call, open, opened),
            };
            let (fd, hold) = fd
                .unwrap_or_else(|result| job::diverge(ask.describe(), "success", error_of(result)));
            self.files.track(fd, open, opened, hold);
            let is_emptied = |file: &Rc<OpenFile>| {
                open.flags().contains(OFlags::TRUNC) && self.journal.is_detached(file.name())
            };
            let at = self.journal.position();
            self.files.regular(fd).filter(is_emptied).inspect(|file| file.cut(fd, 0, at));
            return fd.into();
        }
        let result = match creation {
            Some(creation) if !creation.is_replayed => creation.result,
            Some(_) => match open.repeat(call) {
                result if result < 0 => {
                    job::diverge(ask.describe(), "a new file", error_of(result))
                }
                result => result,
            },
            None => {
                if open.keep() {
                    keep::before_effect(name);
                    if across::may_move() {
                        declare::change(open.victim().map(|id| (id, 0)), self.journal.position());
                    }
                    across::await_right_to_write();
                }
                call.execute()
            }
        };
        let opened =
            if result < 0 { Opened::Failed(result) } else { self.files.classify(result as RawFd) };
        if let Opened::Found(found) = &opened
            && open.flags().contains(OFlags::TRUNC)
        {
            self.journal.detach(&found.path);
        }
        self.journal.record(ask, &opened, None);
        self.files.track(result as RawFd, open, opened, Hold::Real);
        result
    }
}

impl Files {
    fn classify(&self, fd: RawFd) -> Opened {
        let (Ok(facts), Ok(path)) = (Facts::of(borrow(fd)), path_of(borrow(fd))) else {
            return Opened::Untracked;
        };
        let is_same = |(other, file): &(RawFd, Rc<OpenFile>)| {
            *other != fd && file.id == facts.id && !matches!(file.kind, Kind::File | Kind::Volatile)
        };
        if let Some((other, _)) = self.iter().find(is_same) {
            return Opened::SameAs(other);
        }
        match facts.kind {
            FileType::CharacterDevice if RANDOM_DEVICES.contains(&facts.device) => Opened::Kernels,
            FileType::RegularFile | FileType::Directory if keep::is_kernels(borrow(fd)) => {
                Opened::Kernels
            }
            FileType::RegularFile | FileType::Directory => {
                Opened::Found(Found::new(&facts, path.into_os_string().into_vec()))
            }
            FileType::Fifo => {
                job::forbid_replay("its use of a named pipe");
                Opened::NamedPipe
            }
            _ => Opened::Untracked,
        }
    }

    fn track(&mut self, fd: RawFd, open: Open, opened: Opened, hold: Hold) {
        let name = || open.path.name.to_bytes().to_vec();
        let (kind, id, path) = match opened {
            Opened::Kernels => (Kind::Volatile, FileId(0), name()),
            Opened::NamedPipe => (Kind::NamedPipe, FileId(0), name()),
            Opened::Found(found) => {
                let may_write = open.flags().intersects(OFlags::WRONLY | OFlags::RDWR);
                if may_write && across::has_several_hosts() && !found.is_nameless {
                    self.local.note(as_path(&found.path));
                }
                (if found.is_regular { Kind::File } else { Kind::Volatile }, found.id, found.path)
            }
            Opened::SameAs(other) => match self.get(other) {
                Some(other) => (other.kind.clone(), other.id, name()),
                None => return self.forget(fd, fd),
            },
            Opened::Failed(_) | Opened::Untracked => return self.forget(fd, fd),
        };
        let file = OpenFile::new(kind, id, path, open.flags);
        file.hold.set(hold);
        self.insert(fd, Rc::new(file));
    }

    fn open_again(&self, call: &Call, open: Open, opened: &Opened) -> Result<(RawFd, Hold), i64> {
        let flags = open.flags() - CHANGING - OFlags::NOFOLLOW;
        let flags = if flags.contains(OFlags::TMPFILE) { flags - OFlags::TMPFILE } else { flags };

        let (file, hold) = match opened {
            Opened::Found(found) => self.find(found, flags),
            Opened::NamedPipe => return Err(result_of(rustix::io::Errno::PIPE)),
            Opened::SameAs(other) => (reopen(&descriptor_path(borrow(*other)), flags), Hold::Real),
            _ => match open.repeat(call) {
                fd if fd >= 0 => return Ok((fd as RawFd, Hold::Real)),
                _ if matches!(opened, Opened::Kernels) => (shadow(None, flags, 0), Hold::USELESS),
                result => return Err(result),
            },
        };
        file.map(|file| (file.into_raw_fd(), hold)).map_err(result_of)
    }

    pub(super) fn find(&self, found: &Found, flags: OFlags) -> (rustix::io::Result<OwnedFd>, Hold) {
        let path = as_path(&found.path);
        if let Some((fd, twin)) =
            self.iter().find(|(_, file)| file.id == found.id && file.is_whole_shadow())
        {
            let emptied = if found.length == 0 { OFlags::TRUNC } else { OFlags::empty() };
            return (reopen(&descriptor_path(borrow(fd)), flags | emptied), twin.hold.get());
        }
        let elsewhere = || open_if_same(&keep::store().kept_file(found.id)?, found.id, flags);
        if let Some(real) = open_if_same(path, found.id, flags).or_else(elsewhere) {
            return (Ok(real), Hold::Real);
        }
        let is_input = found.is_pristine && !flags.intersects(OFlags::WRONLY | OFlags::RDWR);
        if let Some(copy) = keep::store().kept_copy(found.id).filter(|_| is_input) {
            return (reopen(&copy, flags), Hold::AS_GOOD_AS_REAL);
        }
        // An input that somebody has replaced may still have the same bytes, and replayed reads check that.
        if let Some(now) = Facts::at(path).ok().flatten().filter(|now| is_input && now.is_regular())
        {
            let is_like =
                now.length == found.length && (now.modified == found.modified || job::is_solo());
            return (reopen(path, flags), if is_like { Hold::Real } else { Hold::USELESS });
        }
        let whole = found.is_regular && found.length == 0;
        let stand_in = shadow(path.parent().filter(|_| whole), flags, found.permissions);
        (stand_in, Hold::Shadow { whole, nameless: found.is_nameless })
    }

    /// Call when replay has passed a change that may have put a shadow's file at `path`.
    pub(super) fn replace_shadow(&self, file: &Rc<OpenFile>, id: FileId, path: &Path) {
        file.real.replace((id, path.as_os_str().as_encoded_bytes().to_vec()));
        let descriptors: Vec<RawFd> =
            self.iter().filter(|(_, other)| Rc::ptr_eq(file, other)).map(|(fd, _)| fd).collect();
        let Ok(flags) = rustix::fs::fcntl_getfl(borrow(descriptors[0])) else { return };
        let Some(real) =
            open_if_same(path, id, flags & (OFlags::RWMODE | OFlags::APPEND) | OFlags::CLOEXEC)
        else {
            return;
        };
        let offset = offset_of(descriptors[0]).unwrap_or(0);
        for &fd in &descriptors {
            replace_descriptor(fd, &real);
            seek(fd, offset);
        }
        file.hold.set(Hold::Real);
    }
}

/// Makes the program's `fd` refer to `file`.
pub fn replace_descriptor(fd: RawFd, file: &OwnedFd) {
    let closes_on_exec =
        rustix::io::fcntl_getfd(borrow(fd)).is_ok_and(|flags| flags.contains(FdFlags::CLOEXEC));
    let flags = if closes_on_exec { DupFlags::CLOEXEC } else { DupFlags::empty() };
    let arguments =
        [std::os::fd::AsRawFd::as_raw_fd(file) as usize, fd as usize, flags.bits() as usize];
    // SAFETY: the descriptor stays open, and stays the program's.
    unsafe { Call::new(libc::SYS_dup3, arguments) }.execute();
}

pub fn reopen(path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, flags, Mode::empty())
}

fn open_if_same(path: &Path, id: FileId, flags: OFlags) -> Option<OwnedFd> {
    // Looking first avoids opening whatever else may be there now, such as a pipe.
    Facts::at(path).ok()?.filter(|facts| facts.id == id)?;
    reopen(path, flags)
        .ok()
        .filter(|file| Facts::of(file.as_fd()).is_ok_and(|facts| facts.id == id))
}

/// A nameless file, on the file system of `beside` if that can be had.
pub(super) fn shadow(
    beside: Option<&Path>,
    flags: OFlags,
    permissions: u32,
) -> rustix::io::Result<OwnedFd> {
    let access = if flags.contains(OFlags::WRONLY) { OFlags::WRONLY } else { OFlags::RDWR };
    let flags = OFlags::TMPFILE | access | flags & (OFlags::APPEND | OFlags::CLOEXEC);
    let mut places = beside.into_iter().chain([job::tether().settings().scratch.as_path()]);
    let on_disk = places
        .find_map(|place| rustix::fs::open(place, flags, Mode::from_raw_mode(permissions)).ok());
    on_disk.map_or_else(|| rustix::fs::memfd_create("undying-shadow", MemfdFlags::CLOEXEC), Ok)
}
