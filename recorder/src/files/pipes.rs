//! Pipes to other processes: a wrapper's, which outlive the rank, and those to the rank's children.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, tee};
use undying_undo::{Facts, FileId};

use super::open::replace_descriptor;
use super::table::{Files, Kind, OpenFile};
use super::{borrow, result_of};
use crate::cpu::Call;
use crate::job::{self, Table};
use crate::memory::Span;
use crate::seat;

/// In a pipe's word, below its count of bytes: a transfer has begun, and nobody knows how far it got.
const IN_DOUBT: u64 = 1;

/// One direction of an inherited pipe. The host's table counts the bytes that any life of the rank
/// has really moved through it, so a replay moves only the rest: none, unless the wrapper was restarted
/// and the pipe is new.
pub struct Foreign {
    key: u64,
    is_input: bool,
    /// How many bytes the program has moved, as far as it knows.
    pub position: Cell<u64>,
}

impl Foreign {
    fn word(&self) -> Option<&'static AtomicU64> {
        let pairs = Table::Pipes.words().as_chunks::<2>().0;
        let mut slots = (0..pairs.len())
            .map(|step| &pairs[(self.key as usize % pairs.len() + step) % pairs.len()]);
        let is_ours = |key: &AtomicU64| {
            key.compare_exchange(0, self.key, SeqCst, SeqCst)
                .err()
                .is_none_or(|taken| taken == self.key)
        };
        let found = seat::holds_journal().then(|| slots.find(|[key, _]| is_ours(key)))?;
        if found.is_none() {
            job::forbid_replay("its use of one pipe too many");
        }
        found.map(|[_, word]| word)
    }

    fn really_moved(&self) -> u64 {
        let word = self.word().map_or(0, |word| word.load(SeqCst));
        if word & IN_DOUBT != 0 {
            job::diverge(
                "a transfer through its wrapper's pipe",
                "an attempt that the failure cut short",
                "no way to tell how far it got",
            );
        }
        word >> 1
    }

    pub fn begin(&self) {
        let moved = self.really_moved();
        self.word().inspect(|word| word.store(moved << 1 | IN_DOUBT, SeqCst));
    }

    pub fn has_output(&self) -> bool {
        !self.is_input && self.position.get() > 0
    }

    /// Goes on at `position`, as if the bytes up to there had been moved.
    pub fn skip_to(&self, fd: RawFd, position: u64) {
        if !self.is_input && !job::is_solo() && position > self.really_moved() {
            job::diverge(
                "the restart of its wrapper",
                format!("{position} bytes of output to a pipe"),
                "a checkpoint that cannot give them again",
            );
        }
        let mut unread =
            if self.is_input { position.saturating_sub(self.really_moved()) as usize } else { 0 };
        self.begin();
        let mut sink = vec![0; unread.min(1 << 16)];
        while unread > 0 && read_exactly(fd, &mut sink[..unread.min(1 << 16)]) {
            unread -= unread.min(sink.len());
        }
        self.position.set(position);
        self.end(0);
    }

    pub fn end(&self, length: usize) {
        self.position.set(self.position.get() + length as u64);
        self.word().inspect(|word| {
            word.store((word.load(SeqCst) >> 1).max(self.position.get()) << 1, SeqCst)
        });
    }
}

/// A pipe or socket pair that the program made. Each open end holds it.
#[derive(Default)]
pub struct Channel {
    is_duplex: bool,
    /// The first child that was started after it was made.
    child: Cell<Option<i32>>,
    /// Replay has started that child again, and the child needs its traffic again.
    is_restarted: Cell<bool>,
}

impl Channel {
    /// A program closes the end that it has handed to a child.
    pub fn leads_to_child(channel: &Rc<Channel>) -> bool {
        !channel.is_duplex && channel.belongs_to(None) && Rc::strong_count(channel) == 1
    }

    fn belongs_to(&self, child: Option<i32>) -> bool {
        self.child.get().is_some_and(|own| child.is_none_or(|child| child == own))
    }
}

/// How many bytes, at the end of a logged transfer of `length`, replay must really move. Call
/// [`note_moved`] when it has.
pub fn still_to_move(kind: &Kind, length: usize) -> usize {
    match kind {
        Kind::Foreign(pipe) => {
            let owed =
                (pipe.position.get() + length as u64).saturating_sub(pipe.really_moved()) as usize;
            if owed > 0 {
                pipe.begin();
            }
            owed.min(length)
        }
        Kind::Own(channel) if channel.is_restarted.get() => length,
        _ => 0,
    }
}

pub fn note_moved(kind: &Kind, length: usize) {
    if let Kind::Foreign(pipe) = kind {
        pipe.end(length);
    }
}

impl Files {
    pub(super) fn foreign_pipe(&mut self, id: FileId, flags: OFlags) -> Rc<Foreign> {
        let key = job::key_of((
            id,
            flags.contains(OFlags::WRONLY),
            seat::command_key(),
            job::tether().rank,
        ));
        if !self.foreign.iter().any(|pipe| pipe.key == key) {
            self.foreign.push(Rc::new(Foreign {
                key,
                is_input: !flags.contains(OFlags::WRONLY),
                position: Cell::new(0),
            }));
        }
        self.foreign.iter().find(|pipe| pipe.key == key).expect("it was just added").clone()
    }

    /// Call when the process turns out to be the rank.
    pub fn publish_pipe_progress(&self) {
        for pipe in &self.foreign {
            pipe.really_moved();
            pipe.end(0);
        }
    }

    pub fn make_pipe(&mut self, call: &Call, ends: Span, is_duplex: bool) -> i64 {
        let result = call.execute();
        if result == 0 {
            let channel = Rc::new(Channel { is_duplex, ..Channel::default() });
            for fd in [ends.int(0), ends.int(1)] {
                let id = Facts::of(borrow(fd)).map_or(FileId(0), |facts| facts.id);
                self.insert(
                    fd,
                    Rc::new(OpenFile::new(Kind::Own(channel.clone()), id, b"a pipe".to_vec(), 0)),
                );
            }
        }
        result
    }

    /// The descriptors whose channels `wanted` accepts.
    fn channels(&self, wanted: impl Fn(&Rc<Channel>) -> bool) -> Vec<RawFd> {
        self.iter()
            .filter(|(_, file)| matches!(&file.kind, Kind::Own(channel) if wanted(channel)))
            .map(|(fd, _)| fd)
            .collect()
    }

    /// Takes the new pipes to be `child`'s. False if it may also have a channel that is not logged as its own.
    pub fn give_pipes_to(&self, child: i32, is_restarted: bool) -> bool {
        let mut is_logged = true;
        for (_, file) in self.iter() {
            // A pipe with one end closed already is somebody else's.
            let Kind::Own(channel) = &file.kind else { continue };
            if Rc::strong_count(channel) > 1 && channel.child.get().is_none() {
                channel.child.set(Some(child));
                channel.is_restarted.set(is_restarted);
                is_logged &= !channel.is_duplex;
            } else if Rc::strong_count(channel) > 1 && !channel.is_duplex {
                is_logged &= channel.belongs_to(Some(child));
            }
        }
        is_logged
    }

    /// What a child that has ended left in its pipes. `None` if more may come, from its own children.
    pub fn unread_from(&self, child: i32) -> Option<Vec<(RawFd, Vec<u8>)>> {
        let mut unread = Vec::new();
        for fd in self
            .channels(|channel| Channel::leads_to_child(channel) && channel.belongs_to(Some(child)))
        {
            let mut polled = [PollFd::from_borrowed_fd(borrow(fd), PollFlags::IN)];
            poll(&mut polled, Some(&Timespec::default())).ok()?;
            polled[0].revents().intersects(PollFlags::HUP | PollFlags::ERR).then_some(())?;
            if polled[0].revents().contains(PollFlags::IN) {
                unread.push((fd, peek(fd)?));
            }
        }
        Some(unread)
    }

    /// From now on the pipes of `child` are the same in every life, and need no journal.
    pub fn release_pipes_of(&self, child: i32) {
        for (_, file) in self.iter() {
            if let Kind::Own(channel) = &file.kind
                && channel.belongs_to(Some(child))
                && !channel.is_duplex
            {
                channel.child.set(None);
            }
        }
        self.refresh_marks();
    }
}

fn peek(fd: RawFd) -> Option<Vec<u8>> {
    let (copy, into_copy) = pipe_with(PipeFlags::CLOEXEC).ok()?;
    fcntl_setpipe_size(&into_copy, rustix::pipe::fcntl_getpipe_size(borrow(fd)).ok()?).ok()?;
    let mut bytes =
        vec![0; tee(borrow(fd), &into_copy, usize::MAX >> 1, SpliceFlags::NONBLOCK).ok()?];
    (rustix::io::read(copy, &mut bytes[..]).ok()? == bytes.len()).then_some(bytes)
}

/// Makes `fd` a pipe that yields `bytes` and then ends.
pub fn refill_pipe(fd: RawFd, bytes: &[u8]) {
    let refilled = pipe_with(PipeFlags::CLOEXEC).and_then(|(reader, writer)| {
        fcntl_setpipe_size(&writer, bytes.len())?;
        rustix::io::write(writer, bytes)?;
        replace_descriptor(fd, &reader);
        Ok(())
    });
    if let Err(error) = refilled {
        job::diverge(
            "a child's output",
            format!("{} bytes", bytes.len()),
            super::error_of(result_of(error)),
        );
    }
}

/// Waits as a read would, but takes nothing, so that a kill meanwhile leaves no doubt. Returns the
/// result of a read that would have failed.
pub fn await_data(fd: RawFd) -> Option<i64> {
    rustix::io::ioctl_fionread(borrow(fd)).ok().filter(|&waiting| waiting == 0)?;
    let (_reader, writer) = pipe_with(PipeFlags::CLOEXEC).ok()?;
    tee(borrow(fd), writer, 1, SpliceFlags::empty())
        .err()
        .filter(|error| matches!(*error, Errno::INTR | Errno::AGAIN))
        .map(result_of)
}

/// Calls `step` with how much is done until `length` is, waiting where the program would not have.
fn move_all(
    fd: RawFd,
    length: usize,
    ready: PollFlags,
    mut step: impl FnMut(usize) -> rustix::io::Result<usize>,
) -> bool {
    let mut done = 0;
    while done < length {
        match step(done) {
            Ok(count @ 1..) => done += count,
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::from_borrowed_fd(borrow(fd), ready)], None);
            }
            Ok(0) | Err(_) => return false,
        }
    }
    true
}

pub fn read_exactly(fd: RawFd, into: &mut [u8]) -> bool {
    move_all(fd, into.len(), PollFlags::IN, |done| rustix::io::read(borrow(fd), &mut into[done..]))
}

pub fn write_all(fd: RawFd, bytes: &[u8]) -> bool {
    move_all(fd, bytes.len(), PollFlags::OUT, |done| rustix::io::write(borrow(fd), &bytes[done..]))
}
