//! File locks. They die with the process, so replay notes which the program holds and takes those again
//! at its end. If another rank had the file meanwhile, the lock has not protected anything.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::SeqCst;

use undying_protocol::file_book::Question;
use undying_undo::{Facts, FileId};

use super::table::OpenFile;
use super::{as_path, borrow, offset_of};
use crate::across;
use crate::cpu::Call;
use crate::job::{self, Table};
use crate::journal::{Ask, Event};
use crate::request::Lock;
use crate::state::Recorder;

/// A file's count has all its lockings in the low half, and the exclusive ones in the high half.
const EXCLUSIVE: u64 = 1 << 32;

/// Adds `step` to the file's count, and returns that.
fn count_lockings(file: FileId, step: u64) -> u64 {
    if across::may_move() {
        return across::ask(Question::CountLock { file: file.0, step })[0];
    }
    Table::LockCounts.word(file.0).fetch_add(step, SeqCst).wrapping_add(step)
}

#[derive(Default)]
pub struct Locks {
    /// The calls that bring the locks about, in order.
    calls: Vec<Lock>,
    /// The file's count after the program last locked it.
    count: u64,
}

impl Locks {
    pub fn are_held(&self) -> bool {
        self.calls.iter().any(|call| !call.unlocks())
    }

    /// False if somebody else has one of them.
    pub fn take_again(&self, fd: RawFd) -> bool {
        self.calls.iter().all(|call| call.try_on(fd))
    }

    fn note(&mut self, call: Lock) {
        self.calls.retain(|earlier| !call.supersedes(earlier));
        if !call.unlocks() || self.are_held() {
            self.calls.push(call);
        }
    }
}

impl Lock {
    fn fd(&self) -> RawFd {
        let (Lock::Whole { fd, .. } | Lock::Range { fd, .. }) = *self;
        fd
    }

    fn is(&self, whole: i32, of_range: i32) -> bool {
        match self {
            Lock::Whole { operation, .. } => operation & whole != 0,
            Lock::Range { range, .. } => i32::from(range.l_type) == of_range,
        }
    }

    fn unlocks(&self) -> bool {
        self.is(libc::LOCK_UN, libc::F_UNLCK)
    }

    fn is_exclusive(&self) -> bool {
        self.is(libc::LOCK_EX, libc::F_WRLCK)
    }

    fn supersedes(&self, earlier: &Lock) -> bool {
        let end = |range: &libc::flock| {
            if range.l_len == 0 { i64::MAX } else { range.l_start.saturating_add(range.l_len) }
        };
        match (self, earlier) {
            (Lock::Whole { .. }, Lock::Whole { .. }) => true,
            (Lock::Range { range: new, .. }, Lock::Range { range: old, .. }) => {
                new.l_start <= old.l_start && end(new) >= end(old)
            }
            _ => false,
        }
    }

    /// With its range counted from the start of the file.
    fn anchored(mut self) -> Lock {
        if let Lock::Range { fd, range, .. } = &mut self {
            range.l_start += match i32::from(range.l_whence) {
                libc::SEEK_CUR => offset_of(*fd).unwrap_or(0),
                libc::SEEK_END => Facts::of(borrow(*fd)).map_or(0, |facts| facts.length),
                _ => 0,
            } as i64;
            range.l_whence = libc::SEEK_SET as i16;
        }
        self
    }

    fn try_on(&self, fd: RawFd) -> bool {
        let (number, arguments) = match self {
            Lock::Whole { operation, .. } => {
                (libc::SYS_flock, [fd as usize, (operation | libc::LOCK_NB) as usize, 0])
            }
            Lock::Range { command, range, .. } => {
                let is_per_process = [libc::F_SETLK, libc::F_SETLKW].contains(command);
                let command = if is_per_process { libc::F_SETLK } else { libc::F_OFD_SETLK };
                (
                    libc::SYS_fcntl,
                    [fd as usize, command as usize, std::ptr::from_ref(range) as usize],
                )
            }
        };
        // SAFETY: the range outlives the call.
        unsafe { Call::new(number, arguments) }.execute() == 0
    }
}

impl Recorder {
    /// `None` if replay does not cover the descriptor.
    pub fn lock(&mut self, call: &Call, lock: Lock) -> Option<i64> {
        let file = self.files.regular(lock.fd())?;
        let ask = Ask::new(Event::Lock, file.name());
        let (result, count) = match self.journal.replay(ask) {
            Some((logged, _)) => logged,
            None => {
                if matches!(lock, Lock::Range { .. }) && lock.is_exclusive() {
                    // Copying the file later would close a descriptor of it, which drops such a lock.
                    file.keep_from(borrow(lock.fd()), 0);
                }
                let result = call.execute();
                let step = if result < 0 || lock.unlocks() {
                    0
                } else {
                    1 + u64::from(lock.is_exclusive()) * EXCLUSIVE
                };
                let count = count_lockings(file.id, step);
                self.journal.record(ask, &(result, count), None);
                if lock.unlocks() && across::may_move() {
                    // A replay that ended before this would need the lock back.
                    across::keep_determinants();
                }
                (result, count)
            }
        };
        if result == 0 {
            let mut locks = file.locks.borrow_mut();
            locks.note(lock.anchored());
            locks.count = count;
        }
        Some(result)
    }
}

impl OpenFile {
    pub(super) fn lock_again(&self, fd: RawFd) {
        let locks = self.locks.borrow();
        if !locks.are_held() {
            return;
        }
        let is_locked = locks.take_again(fd);
        let count = count_lockings(self.id, 0);
        let was_shared = !locks.calls.iter().any(Lock::is_exclusive);
        if !is_locked
            || !(count == locks.count || was_shared && count / EXCLUSIVE == locks.count / EXCLUSIVE)
        {
            let logged = format!("a lock on {}", as_path(self.name()).display());
            job::diverge(
                "the end of its replay",
                logged,
                "a file that another process has locked since",
            );
        }
    }
}
