//! The program's descriptors in an image: what each refers to, and getting the same again in a
//! process that has inherited others.

use std::collections::HashMap;
use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;

use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::fs::{FileType, OFlags};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_getfd, fcntl_setfd};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair, sockopt};
use rustix::pipe::{self, PipeFlags};
use undying_os::descriptor::first_high;
use undying_os::{machine, process};
use undying_undo::{Facts, FileId, path_of};

use super::inherited::descriptors;
use super::open::{Found, reopen, replace_descriptor, shadow};
use super::table::{Files, Hold, Kind, OpenFile};
use super::{as_path, borrow, flags_of, keep};

/// The major number of `/dev/null`, `/dev/urandom` and their like, which every host has.
const MEMORY_DEVICES: u32 = 1;

enum Source {
    /// The same as this lower descriptor.
    Copy(RawFd),
    File(Found),
    /// A device or a file of the kernel's.
    Path(Vec<u8>),
    Pipe {
        id: FileId,
        capacity: usize,
    },
    /// One of the two ends that have this number.
    Socket {
        pair: usize,
        kind: SocketType,
    },
    Counter {
        value: u64,
        is_semaphore: bool,
    },
    /// Each watched descriptor, with its events and data.
    Poller(Vec<(RawFd, u32, u64)>),
    /// The program was given it, and can do without it if its successor is not.
    Nothing,
}

pub struct Descriptor {
    fd: RawFd,
    /// The number and type under which the process inherited it.
    origin: Option<(RawFd, FileType)>,
    source: Source,
    flags: OFlags,
    closes_on_exec: bool,
    /// How many bytes of its file the image must hold.
    kept_bytes: u64,
}

impl Descriptor {
    pub fn kept(&self) -> Option<(RawFd, u64)> {
        (self.kept_bytes > 0).then_some((self.fd, self.kept_bytes))
    }
}

/// A descriptor that came through `exec`.
#[derive(Clone, Copy)]
pub struct Origin {
    fd: RawFd,
    id: FileId,
    kind: FileType,
    access: OFlags,
}

fn closes_on_exec(fd: RawFd) -> bool {
    fcntl_getfd(borrow(fd)).is_ok_and(|flags| flags.contains(FdFlags::CLOEXEC))
}

pub fn origins() -> Vec<Origin> {
    let origin = |(fd, facts): (RawFd, Facts)| Origin {
        fd,
        id: facts.id,
        kind: facts.kind,
        access: flags_of(fd) & OFlags::RWMODE,
    };
    descriptors().filter(|&(fd, _)| !closes_on_exec(fd)).map(origin).collect()
}

/// What is behind a descriptor that has no inode of its own.
fn describe_anonymous(fd: RawFd, name: &[u8]) -> Result<Source, &'static CStr> {
    let details = machine::read(format!("/proc/self/fdinfo/{fd}"));
    let hexadecimal = |text: &str| u64::from_str_radix(text.trim(), 16).ok();
    let watched = |line: &str| {
        let fields: Vec<_> = line.strip_prefix("tfd:")?.split_whitespace().collect();
        let [fd, _, events, _, data, ..] = fields[..] else { return None };
        Some((fd.parse().ok()?, hexadecimal(events)? as u32, hexadecimal(data)?))
    };
    let count = |line: &str| hexadecimal(line.strip_prefix("eventfd-count:")?);
    match name {
        b"[eventpoll]" => Ok(Source::Poller(details.lines().filter_map(watched).collect())),
        b"[eventfd]" => Ok(Source::Counter {
            value: details.lines().find_map(count).unwrap_or(0),
            is_semaphore: machine::field(&details, "eventfd-semaphore:") == Some(1),
        }),
        b"[timerfd]" => Err(c"it has a timerfd open"),
        b"[signalfd]" => Err(c"it has a signalfd open"),
        b"inotify" => Err(c"it watches files with inotify"),
        _ => Err(c"it has a kernel object open that cannot be made again"),
    }
}

fn describe_source(
    fd: RawFd,
    facts: &Facts,
    file: Option<&OpenFile>,
) -> Result<Source, &'static CStr> {
    let path = path_of(borrow(fd)).unwrap_or_default().into_os_string().into_vec();
    if let Some(name) = path.strip_prefix(b"anon_inode:") {
        return describe_anonymous(fd, name);
    }
    match (facts.kind, file.map(|file| &file.kind)) {
        (FileType::RegularFile | FileType::Directory, _) if keep::is_kernels(borrow(fd)) => {
            let own = format!("/proc/{}/", process::real_pid());
            let inside = path.strip_prefix(own.as_bytes());
            Ok(Source::Path(inside.map_or(path.clone(), |rest| [b"/proc/self/", rest].concat())))
        }
        (FileType::RegularFile | FileType::Directory, _) => {
            Ok(Source::File(Found::for_image(facts, path)))
        }
        (FileType::CharacterDevice, _) if facts.device.0 == MEMORY_DEVICES => {
            Ok(Source::Path(path))
        }
        (FileType::Fifo, None | Some(Kind::Own(_))) if path.starts_with(b"pipe:") => {
            let capacity = pipe::fcntl_getpipe_size(borrow(fd)).unwrap_or(0);
            Ok(Source::Pipe { id: facts.id, capacity })
        }
        (FileType::Fifo, _) => Err(c"it has a named pipe open"),
        (FileType::Socket, Some(Kind::Own(channel))) => {
            let kind = sockopt::socket_type(borrow(fd)).unwrap_or(SocketType::STREAM);
            Ok(Source::Socket { pair: Rc::as_ptr(channel) as usize, kind })
        }
        (FileType::Socket, _) => Err(c"it has a socket open"),
        _ => Err(c"it has a device open"),
    }
}

impl Files {
    /// Every descriptor of the program's, in order, or what it is that no other process could have.
    pub fn describe(&self) -> Result<Vec<Descriptor>, &'static CStr> {
        let (mut described, mut first_of) = (Vec::new(), HashMap::new());
        for (fd, facts) in descriptors() {
            let (file, flags, closes_on_exec) = (self.get(fd), flags_of(fd), closes_on_exec(fd));
            if file.is_none() && closes_on_exec && fd >= first_high() && !facts.is_regular() {
                // It ties the process to this job.
                continue;
            }
            let is_same = |it: &&Origin| it.id == facts.id && it.access == flags & OFlags::RWMODE;
            let was_opened = file.as_ref().is_some_and(|file| matches!(file.kind, Kind::File));
            let origins = self.origins.iter().filter(is_same).filter(|_| !was_opened);
            let mut origin = origins.min_by_key(|it| it.fd != fd).map(|it| (it.fd, it.kind));
            let first =
                file.as_ref().map_or(fd, |it| *first_of.entry(Rc::as_ptr(it)).or_insert(fd));
            let source = match describe_source(fd, &facts, file.as_deref()) {
                _ if first != fd => Source::Copy(first),
                Ok(Source::Pipe { .. }) | Err(_) if origin.is_some() => Source::Nothing,
                source => source?,
            };
            origin.take_if(|_| matches!(source, Source::Copy(_) | Source::Path(_)));
            // A wrapper that runs again empties the file that it redirects to.
            let is_emptied =
                origin.is_some() && flags & (OFlags::RWMODE | OFlags::APPEND) == OFlags::WRONLY;
            let is_kept = matches!(source, Source::File(_))
                && facts.is_regular()
                && (facts.links == 0 || is_emptied);
            let kept_bytes = if is_kept { facts.length } else { 0 };
            described.push(Descriptor { fd, origin, source, flags, closes_on_exec, kept_bytes });
        }
        Ok(described)
    }

    /// Gives each descriptor what it had. [`make_room`] has returned `inherited`.
    pub fn reopen_all(
        &mut self,
        described: &[Descriptor],
        inherited: Inheritance,
    ) -> Result<(), String> {
        let mut spare_ends = SpareEnds::default();
        self.foreign.clear();
        for descriptor in described {
            let &Descriptor { fd, flags, closes_on_exec, .. } = descriptor;
            let failed = |error| format!("its descriptor {fd} cannot be opened again: {error}");
            let given =
                inherited.iter().find(|(it, _)| descriptor.origin == Some((it.fd, it.kind)));
            let (opened, hold) = match given {
                Some((_, given)) => (fcntl_dupfd_cloexec(given, 0).map_err(failed)?, Hold::Real),
                None => self.make(descriptor, &mut spare_ends).map_err(failed)?,
            };
            replace_descriptor(fd, &opened);
            let _ = rustix::fs::fcntl_setfl(&opened, flags);
            fcntl_setfd(
                borrow(fd),
                if closes_on_exec { FdFlags::CLOEXEC } else { FdFlags::empty() },
            )
            .map_err(failed)?;
            self.track_again(descriptor, hold);
        }
        for Descriptor { fd, source, .. } in described {
            let Source::Poller(watched) = source else { continue };
            for &(target, events, data) in watched {
                let (data, events) =
                    (epoll::EventData::new_u64(data), epoll::EventFlags::from_bits_retain(events));
                let _ = epoll::add(borrow(*fd), borrow(target), data, events);
            }
        }
        self.origins = inherited.into_iter().map(|(origin, _)| origin).collect();
        self.refresh_marks();
        Ok(())
    }

    fn make(
        &self,
        descriptor: &Descriptor,
        spare: &mut SpareEnds,
    ) -> rustix::io::Result<(OwnedFd, Hold)> {
        let flags = (descriptor.flags - OFlags::NOFOLLOW - OFlags::TMPFILE) | OFlags::CLOEXEC;
        let made = match &descriptor.source {
            Source::Copy(first) => fcntl_dupfd_cloexec(borrow(*first), 0),
            Source::File(found) => {
                let (file, hold) = self.find(found, flags);
                return Ok((file?, hold));
            }
            Source::Path(path) => match reopen(as_path(path), flags) {
                Err(_) => return Ok((shadow(None, flags, 0)?, Hold::USELESS)),
                opened => opened,
            },
            Source::Pipe { id, capacity } => {
                if !spare.pipes.contains_key(id) {
                    let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
                    let _ = pipe::fcntl_setpipe_size(&writer, *capacity);
                    spare.pipes.insert(*id, [reader, writer]);
                }
                fcntl_dupfd_cloexec(
                    &spare.pipes[id][usize::from(flags.contains(OFlags::WRONLY))],
                    0,
                )
            }
            Source::Socket { pair, kind } => match spare.sockets.remove(pair) {
                Some(other) => Ok(other),
                None => socketpair(AddressFamily::UNIX, *kind, SocketFlags::CLOEXEC, None).map(
                    |(one, other)| {
                        spare.sockets.insert(*pair, other);
                        one
                    },
                ),
            },
            Source::Counter { value, is_semaphore } => {
                let counter = eventfd(
                    0,
                    if *is_semaphore { EventfdFlags::SEMAPHORE } else { EventfdFlags::empty() },
                )?;
                rustix::io::write(&counter, &value.to_ne_bytes()).map(|_| counter)
            }
            Source::Poller(_) => epoll::create(epoll::CreateFlags::CLOEXEC),
            Source::Nothing => reopen("/dev/null".as_ref(), OFlags::RDWR | OFlags::CLOEXEC),
        };
        Ok((made?, Hold::Real))
    }

    /// Makes the table's entry that of the new file, which no rollback has been told of.
    fn track_again(&mut self, &Descriptor { fd, flags, ref source, .. }: &Descriptor, hold: Hold) {
        let (Some(old), Ok(facts)) = (self.get(fd), Facts::of(borrow(fd))) else { return };
        if let Source::Copy(first) = source {
            return self.get(*first).into_iter().for_each(|file| self.insert(fd, file));
        }
        let kind = match &old.kind {
            Kind::Foreign(_) if facts.kind != FileType::Fifo => return self.forget(fd, fd),
            Kind::Foreign(old) => {
                let pipe = self.foreign_pipe(facts.id, flags);
                pipe.skip_to(fd, old.position.get());
                Kind::Foreign(pipe)
            }
            kind => kind.clone(),
        };
        let id = if matches!(kind, Kind::File | Kind::Volatile) { old.id } else { facts.id };
        let file = OpenFile::new(kind, id, old.name().to_vec(), flags.bits() as i32);
        if let Source::File(found) = source {
            file.real.replace(found.whereabouts());
        }
        file.hold.set(hold);
        file.reading.set(old.reading.get());
        self.insert(fd, Rc::new(file));
    }
}

/// The ends of pipes and socket pairs that a later descriptor may want. The others are closed.
#[derive(Default)]
struct SpareEnds {
    pipes: HashMap<FileId, [OwnedFd; 2]>,
    sockets: HashMap<usize, OwnedFd>,
}

/// What the thawed process has inherited, under numbers that the program does not use.
pub type Inheritance = Vec<(Origin, OwnedFd)>;

/// Closes all that the loader had open, and reserves the numbers of `described`.
pub fn make_room(described: &[Descriptor]) -> rustix::io::Result<Inheritance> {
    let is_wanted = |fd| described.binary_search_by_key(&fd, |it| it.fd).is_ok();
    let (origins, open): (_, Vec<_>) = (origins(), descriptors().map(|(fd, _)| fd).collect());
    let mut filler = reopen("/dev/null".as_ref(), OFlags::RDONLY | OFlags::CLOEXEC)?;
    for fd in described.iter().map(|it| it.fd) {
        if fd != filler.as_raw_fd() && !open.contains(&fd) {
            replace_descriptor(fd, &filler);
        }
    }
    if is_wanted(filler.as_raw_fd()) {
        let elsewhere = fcntl_dupfd_cloexec(&filler, 0)?;
        let _reserved = std::mem::replace(&mut filler, elsewhere).into_raw_fd();
    }
    let set_aside = |it: Origin| Ok((it, fcntl_dupfd_cloexec(borrow(it.fd).as_fd(), 0)?));
    let inherited = origins.into_iter().map(set_aside).collect();
    for fd in open {
        match is_wanted(fd) {
            true => replace_descriptor(fd, &filler),
            // SAFETY: its owner went with the loader's memory.
            false => drop(unsafe { OwnedFd::from_raw_fd(fd) }),
        }
    }
    inherited
}
