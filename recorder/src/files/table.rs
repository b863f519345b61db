//! The descriptors that the main thread has opened or inherited, and what is behind each.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::RawFd;
use std::rc::Rc;

use undying_os::descriptor::first_high;
use undying_undo::{Facts, FileId};

use super::declare::Run;
use super::inherited::descriptors;
use super::inputs::Reading;
use super::locks::Locks;
use super::mark::Mark;
use super::mend::{LocalFiles, Ruling};
use super::pipes::{Channel, Foreign};
use super::{as_path, borrow, image, offset_of};
use crate::cpu::Call;
use crate::{job, journal};

#[derive(Clone)]
pub enum Kind {
    File,
    /// A regular file that a wrapper opened, and may empty again if it is restarted.
    Redirect,
    /// A directory, a file of the kernel's or a source of randomness. Whatever is read is logged.
    Volatile,
    /// The launcher's pipes, which it rewinds for a replay.
    Output,
    Input,
    /// A pipe that a wrapper set up.
    Foreign(Rc<Foreign>),
    /// One end of a pipe or socket pair that the program made.
    Own(Rc<Channel>),
    /// Whoever is at its other end sees the rank die.
    NamedPipe,
}

/// What a descriptor refers to, given that its file may have gone by the time that its `open` is replayed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Real,
    /// A nameless stand-in.
    Shadow {
        /// It has the file's contents, and replayed writes are made to it.
        whole: bool,
        /// Nobody can see the file, so the stand-in will do for good.
        nameless: bool,
    },
}

impl Hold {
    pub const AS_GOOD_AS_REAL: Hold = Hold::Shadow { whole: true, nameless: true };
    pub const USELESS: Hold = Hold::Shadow { whole: false, nameless: false };
}

/// What `dup` shares.
pub struct OpenFile {
    pub kind: Kind,
    /// The file that the first life opened.
    pub id: FileId,
    /// For a shadow: which file it stands for, and where replay has last seen that.
    pub real: RefCell<(FileId, Vec<u8>)>,
    name: Vec<u8>,
    pub hold: Cell<Hold>,
    pub appends: Cell<bool>,
    /// In this generation, changes from this offset on need nothing more kept for a rollback.
    pub kept_below: Cell<Option<(u64, u64)>>,
    pub locks: RefCell<Locks>,
    /// The launcher's book knows that this rank reads it.
    pub is_known_as_read: Cell<bool>,
    pub reading: Cell<Reading>,
}

impl OpenFile {
    pub fn new(kind: Kind, id: FileId, path: Vec<u8>, flags: i32) -> OpenFile {
        OpenFile {
            kind,
            id,
            name: path.clone(),
            real: RefCell::new((id, path)),
            hold: Cell::new(Hold::Real),
            appends: Cell::new(flags & libc::O_APPEND != 0),
            kept_below: Cell::new(None),
            locks: RefCell::default(),
            is_known_as_read: Cell::new(false),
            reading: Cell::default(),
        }
    }

    /// The path under which it was opened.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn is_regular(&self) -> bool {
        matches!(self.kind, Kind::File | Kind::Redirect)
    }

    pub fn is_seekable(&self) -> bool {
        self.is_regular() || matches!(self.kind, Kind::Volatile)
    }

    pub fn is_whole_shadow(&self) -> bool {
        matches!(self.hold.get(), Hold::Shadow { whole: true, .. })
    }

    /// Call when a change could not be made to the shadow.
    pub fn spoil_shadow(&self) {
        self.hold.set(Hold::USELESS);
    }

    /// Call before using the file after the replay.
    pub fn require_real(&self) {
        if ![Hold::Real, Hold::AS_GOOD_AS_REAL].contains(&self.hold.get())
            && !journal::is_replaying()
        {
            let event = format!("the use of {}", as_path(&self.name).display());
            job::diverge(
                event,
                "an open file",
                "nothing to open again, since it was moved or removed",
            );
        }
    }

    fn mark(&self) -> Mark {
        match &self.kind {
            _ if self.hold.get() != Hold::Real => Mark::Shadow,
            Kind::File | Kind::Redirect => Mark::Regular,
            Kind::Foreign(_) => Mark::MainOnly,
            Kind::NamedPipe => Mark::NamedPipe,
            Kind::Own(channel) if Channel::leads_to_child(channel) => Mark::MainOnly,
            Kind::Volatile | Kind::Output | Kind::Input | Kind::Own(_) => Mark::Free,
        }
    }
}

#[derive(Default)]
pub struct Files {
    open: Vec<Option<Rc<OpenFile>>>,
    pub(super) origins: Vec<image::Origin>,
    pub(super) foreign: Vec<Rc<Foreign>>,
    /// Where the last write to each of some recent files ended.
    pub(super) write_ends: BTreeMap<u64, u64>,
    /// The directory that replay could not change to.
    pub(super) missing_directory: Option<Vec<u8>>,
    pub(super) run: Option<Run>,
    /// The last one that mending asked for.
    pub(super) ruling: Option<Ruling>,
    pub(super) local: LocalFiles,
}

impl Files {
    pub fn get(&self, fd: RawFd) -> Option<Rc<OpenFile>> {
        self.open.get(fd as usize)?.clone().filter(|_| Mark::of(fd) != Mark::Untracked)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RawFd, Rc<OpenFile>)> {
        (0..self.open.len() as RawFd).filter_map(|fd| Some((fd, self.get(fd)?)))
    }

    pub fn seekable(&self, fd: RawFd) -> Option<Rc<OpenFile>> {
        self.get(fd).filter(|file| file.is_seekable())
    }

    pub fn regular(&self, fd: RawFd) -> Option<Rc<OpenFile>> {
        self.get(fd).filter(|file| file.is_regular())
    }

    /// Whether `fd` is a pipe whose traffic is logged.
    pub fn is_stream(&self, fd: RawFd) -> bool {
        Mark::of(fd) == Mark::MainOnly
            || self.get(fd).is_some_and(|file| matches!(file.kind, Kind::Input))
    }

    pub fn insert(&mut self, fd: RawFd, file: Rc<OpenFile>) {
        self.forget(fd, fd);
        file.mark().put_on(fd);
        self.open.resize(self.open.len().max(fd as usize + 1), None);
        self.open[fd as usize] = Some(file);
    }

    /// Call when descriptors are closed.
    pub fn forget(&mut self, first: RawFd, last: RawFd) {
        for fd in first.max(0)..=last.min(self.open.len() as RawFd - 1) {
            let was_pipe =
                self.open[fd as usize].take().is_some_and(|file| matches!(file.kind, Kind::Own(_)));
            Mark::Untracked.put_on(fd);
            if was_pipe {
                self.refresh_marks();
            }
        }
    }

    pub fn refresh_marks(&self) {
        self.iter().for_each(|(fd, file)| file.mark().put_on(fd));
    }

    pub fn duplicate(&mut self, call: &Call, fd: RawFd) -> i64 {
        let result = call.execute();
        match (self.get(fd), result as RawFd) {
            (_, copy) if copy < 0 || copy == fd => {}
            (Some(file), copy) => self.insert(copy, file),
            (None, copy) => self.forget(copy, copy),
        }
        result
    }

    pub fn set_flags(&mut self, call: &Call, fd: RawFd, flags: i32) -> i64 {
        let result = call.execute();
        self.get(fd)
            .filter(|_| result == 0)
            .inspect(|file| file.appends.set(flags & libc::O_APPEND != 0));
        result
    }

    pub fn offsets(&self) -> Vec<(RawFd, u64)> {
        self.iter()
            .filter(|(_, file)| file.is_regular())
            .filter_map(|(fd, _)| Some((fd, offset_of(fd)?)))
            .collect()
    }

    /// Call when the replay has ended.
    pub fn go_live(&mut self) {
        for (_, file) in self.iter() {
            if file.hold.get() == Hold::AS_GOOD_AS_REAL {
                file.hold.set(Hold::Real);
            }
        }
        self.refresh_marks();
        self.local.require_here();
        self.ruling = None;

        self.iter().for_each(|(fd, file)| file.lock_again(fd));
        if let Some(directory) = self.missing_directory.take() {
            job::diverge(
                "the end of its replay",
                format!("the directory {}", as_path(&directory).display()),
                "no such directory",
            );
        }
    }

    pub fn holds_lock(&self) -> bool {
        self.iter().any(|(_, file)| file.locks.borrow().are_held())
    }

    pub fn check_forkable(&self) -> Result<(), &'static CStr> {
        let has_unread = |fd| rustix::io::ioctl_fionread(borrow(fd)).is_ok_and(|bytes| bytes > 0);
        for (fd, file) in self.iter() {
            if matches!(file.kind, Kind::NamedPipe) {
                return Err(c"it has a named pipe open");
            }
            if file.hold.get() != Hold::Real {
                return Err(c"a file that it has open is gone");
            }
            if matches!(file.kind, Kind::Own(_)) && has_unread(fd) {
                return Err(c"one of its pipes holds data");
            }
        }
        let is_unlogged = |(fd, facts): (RawFd, Facts)| {
            facts.is_regular()
                && facts.links == 0
                && fd < first_high()
                && Mark::of(fd) == Mark::Untracked
        };
        if descriptors().any(is_unlogged) { Err(c"it has a file in memory") } else { Ok(()) }
    }
}
