//! The system calls of Linux on x86-64, and what each one's arguments mean.

#![allow(non_upper_case_globals)]

use std::ffi::CStr;
use std::os::fd::RawFd;

use libc::*;

use super::Call;
use crate::journal::Event;
use crate::memory::{Buffers, Span, Strings};
use crate::request::{
    self, Change, ClockRead, ClockUnit, Lock, Outputs, PathArgument, Query, Request, Target,
};
use crate::request::{Birth, Exec, Spawn, Transfer, Wait, Watched};

/// The argument that points to a signal mask to wait under, and whether it does so through a pair.
pub fn mask_argument(call: &Call) -> Option<(usize, bool)> {
    match call.number {
        SYS_rt_sigsuspend => Some((0, false)),
        SYS_ppoll => Some((3, false)),
        SYS_epoll_pwait | SYS_epoll_pwait2 => Some((4, false)),
        SYS_pselect6 => Some((5, true)),
        _ => None,
    }
}

/// The argument that points to a moment to wait until, and the clock that it is on.
pub fn deadline_argument(call: &Call) -> Option<(usize, clockid_t)> {
    match call.number {
        SYS_clock_nanosleep if call.int(1) & TIMER_ABSTIME != 0 => Some((2, call.int(0))),
        SYS_futex if call.int(1) & FUTEX_CMD_MASK == FUTEX_WAIT_BITSET => Some((
            3,
            if call.int(1) & FUTEX_CLOCK_REALTIME != 0 { CLOCK_REALTIME } else { CLOCK_MONOTONIC },
        )),
        _ => None,
    }
}

/// The arguments that name a process or a thread.
pub fn pid_arguments(call: &Call) -> &'static [usize] {
    match (call.number, call.arguments[0] as u32) {
        (SYS_tgkill | SYS_rt_tgsigqueueinfo | SYS_setpgid, _) => &[0, 1],
        (SYS_waitid, P_PID)
        | (SYS_getpriority | SYS_setpriority, PRIO_PROCESS)
        | (SYS_perf_event_open, _) => &[1],
        (
            SYS_kill | SYS_tkill | SYS_rt_sigqueueinfo | SYS_pidfd_open | SYS_wait4 | SYS_getpgid
            | SYS_getsid,
            _,
        )
        | (
            SYS_sched_getaffinity | SYS_sched_setaffinity | SYS_sched_getparam | SYS_sched_setparam,
            _,
        )
        | (
            SYS_sched_getscheduler | SYS_sched_setscheduler | SYS_sched_getattr | SYS_sched_setattr,
            _,
        )
        | (
            SYS_prlimit64
            | SYS_process_vm_readv
            | SYS_process_vm_writev
            | SYS_move_pages
            | SYS_migrate_pages,
            _,
        ) => &[0],
        _ => &[],
    }
}

impl Call {
    /// This runs on every thread, perhaps inside `malloc`, so it must not allocate.
    pub fn decode(&self) -> Request {
        let decoders =
            [Self::transfer, Self::descriptors, Self::process, Self::query, Self::change];
        decoders.into_iter().find_map(|decoder| decoder(self)).unwrap_or(Request::Plain)
    }

    fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    fn span(&self, index: usize, length: usize) -> Span {
        // SAFETY: the program lends this memory to the kernel for the length of the call.
        unsafe { Span::new(self.arguments[index], length) }
    }

    fn span_of<T>(&self, index: usize) -> Span {
        self.span(index, size_of::<T>())
    }

    /// A pointer with its length in the next argument.
    fn buffer(&self, index: usize) -> Span {
        self.span(index, self.arguments[index + 1])
    }

    fn lookup(&self, directory: RawFd, index: usize, follow: bool) -> Target {
        let pointer = self.arguments[index] as *const c_char;
        // SAFETY: the program lends this string to the kernel for the length of the call.
        let name = if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } };
        if name.is_empty() {
            Target::Descriptor(directory)
        } else {
            Target::Path(PathArgument { directory, name, index, follow })
        }
    }

    fn path(&self, index: usize, follow: bool) -> Target {
        self.lookup(AT_FDCWD, index, follow)
    }

    /// A directory with a path in the next argument.
    fn path_at(&self, index: usize, follow: bool) -> Target {
        self.lookup(self.int(index), index + 1, follow)
    }

    fn follows(&self, flags: usize) -> bool {
        self.int(flags) & AT_SYMLINK_NOFOLLOW == 0
    }

    fn transfer(&self) -> Option<Request> {
        let fd = self.int(0);
        let one = Buffers::One(self.buffer(1));
        let many = Buffers::Many(
            self.span(1, self.arguments[2].min(UIO_MAXIOV as usize) * size_of::<iovec>()),
        );
        let here = |buffers| Transfer { fd, buffers, offset: None, append: false };
        let at = |buffers| Transfer {
            offset: u64::try_from(self.arguments[3] as i64).ok(),
            ..here(buffers)
        };
        let copy = |from, from_offset, to, to_offset, length| {
            Request::Copy(request::Copy { from, from_offset, to, to_offset, length })
        };
        Some(match self.number {
            SYS_read => Request::Read(here(one)),
            SYS_readv => Request::Read(here(many)),
            SYS_pread64 => Request::Read(at(one)),
            SYS_preadv | SYS_preadv2 => Request::Read(at(many)),
            SYS_write => Request::Write(here(one)),
            SYS_writev => Request::Write(here(many)),
            SYS_pwrite64 => Request::Write(at(one)),
            SYS_pwritev => Request::Write(at(many)),
            SYS_pwritev2 => {
                Request::Write(Transfer { append: self.int(5) & RWF_APPEND != 0, ..at(many) })
            }
            SYS_sendfile => copy(self.int(1), self.span(2, 8), fd, Span::EMPTY, self.arguments[3]),
            SYS_copy_file_range | SYS_splice => {
                copy(fd, self.span(1, 8), self.int(2), self.span(3, 8), self.arguments[4])
            }
            SYS_ftruncate => Request::Resize { fd, from: self.arguments[1] as u64 },
            SYS_fallocate if self.int(1) & !FALLOC_FL_KEEP_SIZE == 0 => {
                Request::Resize { fd, from: u64::MAX }
            }
            SYS_fallocate => Request::Resize { fd, from: self.arguments[2] as u64 },
            SYS_mmap => match (self.int(3) & MAP_ANONYMOUS != 0, self.int(3) & MAP_SHARED != 0) {
                (true, true) => Request::SharedMemory,
                (true, false) => Request::Plain,
                (false, shared) => Request::Map { fd: self.int(4), shared },
            },
            SYS_shmat => Request::SharedMemory,
            SYS_io_uring_setup => Request::Unobservable("io_uring"),
            SYS_io_setup => Request::Unobservable("the kernel's asynchronous I/O"),
            _ => return None,
        })
    }

    fn descriptors(&self) -> Option<Request> {
        let fd = self.int(0);
        let open = |target, flags: i32| match target {
            // Whichever thread first shrinks one of malloc's heaps reads this, with the heap locked.
            Target::Path(path) if path.name == c"/proc/sys/vm/overcommit_memory" => Request::Plain,
            Target::Path(path) => {
                let follow =
                    flags & O_NOFOLLOW == 0 && flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL;
                Request::Open(request::Open { path: PathArgument { follow, ..path }, flags })
            }
            Target::Descriptor(_) => Request::Plain,
        };
        let poll = |watched, outputs| {
            Request::Poll(
                watched,
                Query { event: Event::Poll, target: None, outputs: Outputs::Whole(outputs) },
            )
        };
        let none = Span::EMPTY;
        Some(match self.number {
            SYS_open => open(self.path(0, true), self.int(1)),
            SYS_openat => open(self.path_at(0, true), self.int(2)),
            SYS_creat => open(self.path(0, true), O_CREAT | O_WRONLY | O_TRUNC),
            SYS_openat2 => open(self.path_at(0, true), self.span(2, 8).int(0)),
            SYS_close => Request::Close { first: fd, last: fd },
            SYS_close_range if self.int(2) as u32 & CLOSE_RANGE_CLOEXEC == 0 => {
                Request::Close { first: fd, last: (self.int(1) as u32).min(i32::MAX as u32) as i32 }
            }
            SYS_dup | SYS_dup2 | SYS_dup3 => Request::Duplicate(fd),
            SYS_pipe | SYS_pipe2 => Request::Pipe { ends: self.span(0, 8), duplex: false },
            SYS_socketpair => Request::Pipe { ends: self.span(3, 8), duplex: true },
            SYS_flock => Request::Lock(Lock::Whole { fd, operation: self.int(1) }),
            SYS_fcntl => match self.int(1) {
                F_DUPFD | F_DUPFD_CLOEXEC => Request::Duplicate(fd),
                F_SETFL => Request::SetFlags { fd, flags: self.int(2) },
                command @ (F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW)
                    if self.arguments[2] != 0 =>
                {
                    // SAFETY: for these commands the program lends the kernel a `flock`.
                    let range = unsafe { (self.arguments[2] as *const flock).read_unaligned() };
                    Request::Lock(Lock::Range { fd, command, range })
                }
                F_GETLK | F_OFD_GETLK => query(
                    Event::Lock,
                    Some(Target::Descriptor(fd)),
                    whole(self.span_of::<flock>(2)),
                ),
                _ => Request::Plain,
            },
            SYS_ioctl => match self.arguments[1] as u32 as Ioctl {
                FIONREAD => poll(Watched::One(fd), [self.span(2, 4), none, none, none]),
                FICLONE | FICLONERANGE => Request::Refused(EOPNOTSUPP),
                _ => Request::Plain,
            },
            SYS_poll | SYS_ppoll => {
                let list = self.span(0, self.int(1) as u32 as usize * size_of::<pollfd>());
                poll(Watched::List(list), [list, none, none, none])
            }
            SYS_select | SYS_pselect6 => {
                let sets =
                    [1, 2, 3].map(|index| self.span(index, (fd.max(0) as usize).div_ceil(64) * 8));
                poll(Watched::Sets(sets), [sets[0], sets[1], sets[2], self.span_of::<timespec>(4)])
            }
            _ => return None,
        })
    }

    fn process(&self) -> Option<Request> {
        let strings = |index: usize| {
            // SAFETY: the program lends the list to the kernel for the length of the call.
            unsafe { Strings::new(self.arguments[index]) }
        };
        let exec = |program, lists: usize| {
            Request::Exec(Exec {
                program,
                arguments: strings(lists),
                environment: strings(lists + 1),
            })
        };
        let wait = |status_index, size, usage, leaves_child| {
            let (status, usage) = (self.span(status_index, size), self.span_of::<rusage>(usage));
            Request::Wait(Wait { status, status_index, detailed: size > 4, usage, leaves_child })
        };
        let clock = |clock, unit, into| Request::Clock(ClockRead { clock, unit, into });
        Some(match self.number {
            SYS_rt_sigprocmask if self.arguments[3] == 8 => Request::SignalMask,
            SYS_rt_sigaction if self.arguments[3] == 8 => Request::SignalAction,
            SYS_prctl if self.int(0) == crate::dispatch::SET_DISPATCH => Request::Dispatch,
            SYS_timer_create => Request::Unforkable(c"it uses a POSIX timer"),
            SYS_madvise if self.int(2) == libc::MADV_DONTFORK => {
                Request::Unforkable(c"it has memory marked MADV_DONTFORK")
            }
            SYS_getpid => Request::ProcessId,
            SYS_gettid => Request::ThreadId,
            SYS_getppid => Request::ParentId,
            SYS_clock_gettime if self.arguments[1] != 0 => {
                clock(self.int(0), ClockUnit::Nanoseconds, self.span(1, 16))
            }
            SYS_gettimeofday => clock(CLOCK_REALTIME, ClockUnit::Microseconds, self.span(0, 16)),
            SYS_time => clock(CLOCK_REALTIME_COARSE, ClockUnit::Seconds, self.span(0, 8)),
            SYS_fork => clone(0, 0),
            SYS_vfork => clone(CLONE_VM | CLONE_VFORK, 0),
            SYS_clone => clone(self.int(0), self.arguments[1]),
            SYS_clone3 => clone(self.buffer(0).int(0), self.buffer(0).long(5) as usize),
            SYS_execve => exec(self.path(0, true), 1),
            SYS_execveat => exec(self.path_at(0, true), 2),
            SYS_wait4 => wait(1, size_of::<c_int>(), 3, false),
            SYS_waitid => wait(2, size_of::<siginfo_t>(), 4, self.int(3) & WNOWAIT != 0),
            SYS_kill | SYS_tkill | SYS_rt_sigqueueinfo => {
                Request::Signal { pid: self.int(0), signal: self.int(1) }
            }
            SYS_tgkill | SYS_rt_tgsigqueueinfo => {
                Request::Signal { pid: self.int(0), signal: self.int(2) }
            }
            _ => return None,
        })
    }

    fn query(&self) -> Option<Request> {
        let (fd, path, path_at) = (
            Some(Target::Descriptor(self.int(0))),
            || Some(self.path(0, true)),
            || Some(self.path_at(0, true)),
        );
        let counted = |index| Outputs::Counted(self.buffer(index));
        let nothing = whole(Span::EMPTY);
        Some(match self.number {
            SYS_getrandom => query(Event::Random, None, counted(0)),
            SYS_uname => query(Event::Uname, None, whole(self.span_of::<utsname>(0))),
            SYS_sysinfo => query(Event::Sysinfo, None, whole(self.span_of::<sysinfo>(0))),
            SYS_times => query(Event::Times, None, whole(self.span_of::<tms>(0))),
            SYS_getrusage => query(Event::Usage, None, whole(self.span_of::<rusage>(1))),
            SYS_getcwd => query(Event::Getcwd, None, counted(0)),
            SYS_sched_getaffinity => {
                query(Event::Affinity, None, Outputs::Counted(self.span(2, self.arguments[1])))
            }
            SYS_stat | SYS_lstat => query(Event::Stat, path(), whole(self.span_of::<stat>(1))),
            SYS_fstat => query(Event::Stat, fd, whole(self.span_of::<stat>(1))),
            SYS_newfstatat => query(Event::Stat, path_at(), whole(self.span_of::<stat>(2))),
            SYS_statx => query(Event::Stat, path_at(), whole(self.span_of::<statx>(4))),
            SYS_statfs => query(Event::Statfs, path(), whole(self.span_of::<statfs>(1))),
            SYS_fstatfs => query(Event::Statfs, fd, whole(self.span_of::<statfs>(1))),
            SYS_access => query(Event::Access, path(), nothing),
            SYS_faccessat | SYS_faccessat2 => query(Event::Access, path_at(), nothing),
            SYS_readlink => query(Event::Readlink, path(), counted(1)),
            SYS_readlinkat => query(Event::Readlink, path_at(), counted(2)),
            SYS_getxattr | SYS_lgetxattr => query(Event::Attribute, path(), counted(2)),
            SYS_fgetxattr => query(Event::Attribute, fd, counted(2)),
            SYS_listxattr | SYS_llistxattr => query(Event::Attribute, path(), counted(1)),
            SYS_flistxattr => query(Event::Attribute, fd, counted(1)),
            SYS_getdents | SYS_getdents64 => query(Event::List, fd, counted(1)),
            SYS_lseek => query(Event::Seek, fd, nothing),
            SYS_fsync | SYS_fdatasync => query(Event::Sync, fd, nothing),
            _ => return None,
        })
    }

    fn change(&self) -> Option<Request> {
        let fd = Target::Descriptor(self.int(0));
        Some(Request::Change(match self.number {
            SYS_chdir => return Some(Request::ChangeDirectory(self.path(0, true))),
            SYS_fchdir => return Some(Request::ChangeDirectory(fd)),
            SYS_mkdir | SYS_mknod => Change::Create(self.path(0, false)),
            SYS_mkdirat | SYS_mknodat => Change::Create(self.path_at(0, false)),
            SYS_symlink => Change::Create(self.path(1, false)),
            SYS_symlinkat => Change::Create(self.path_at(1, false)),
            SYS_link => Change::Link { from: self.path(0, false), to: self.path(1, false) },
            SYS_linkat => Change::Link {
                from: self.path_at(0, self.int(4) & AT_SYMLINK_FOLLOW != 0),
                to: self.path_at(2, false),
            },
            SYS_unlink | SYS_rmdir => Change::Remove(self.path(0, false)),
            SYS_unlinkat => Change::Remove(self.path_at(0, false)),
            SYS_rename => Change::Rename { from: self.path(0, false), to: self.path(1, false) },
            SYS_renameat | SYS_renameat2 => {
                Change::Rename { from: self.path_at(0, false), to: self.path_at(2, false) }
            }
            SYS_truncate => Change::Truncate(self.path(0, true), self.arguments[1] as u64),
            SYS_chmod | SYS_chown | SYS_utime | SYS_utimes | SYS_setxattr | SYS_removexattr => {
                Change::Attributes(self.path(0, true))
            }
            SYS_lchown | SYS_lsetxattr | SYS_lremovexattr => {
                Change::Attributes(self.path(0, false))
            }
            SYS_fchmod | SYS_fchown | SYS_fsetxattr | SYS_fremovexattr => Change::Attributes(fd),
            SYS_fchmodat | SYS_futimesat => Change::Attributes(self.path_at(0, true)),
            SYS_fchmodat2 | SYS_utimensat => Change::Attributes(self.path_at(0, self.follows(3))),
            SYS_fchownat => Change::Attributes(self.path_at(0, self.follows(4))),
            _ => return None,
        }))
    }
}

fn clone(flags: i32, stack: usize) -> Request {
    let has = |flag| flags & flag != 0;
    let birth = match (has(CLONE_VM), stack) {
        _ if has(CLONE_THREAD) && has(CLONE_SETTLS) => return Request::Thread,
        // These are threads of a kind, such as a sanitizer's helper.
        _ if has(CLONE_SIGHAND | CLONE_SETTLS) => return Request::Plain,
        (true, _) if !has(CLONE_VFORK) => return Request::Plain,
        (true, 0) => Birth::OnParentsStack,
        (true, _) => Birth::OnOwnStack,
        (false, 0) => Birth::Fork,
        (false, _) => Birth::Other,
    };
    Request::Spawn(Spawn {
        birth,
        skippable: !has(CLONE_PIDFD | CLONE_PARENT_SETTID | CLONE_FILES),
    })
}

fn whole(span: Span) -> Outputs {
    Outputs::Whole([span, Span::EMPTY, Span::EMPTY, Span::EMPTY])
}

fn query(event: Event, target: Option<Target>, outputs: Outputs) -> Request {
    Request::Query(Query { event, target, outputs })
}
