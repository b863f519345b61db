//! Writes, and the calls that copy from one descriptor to another.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::{AsFd, RawFd};

use serde::{Deserialize, Serialize};
use undying_protocol::{Divergence, Position};
use undying_undo::{Facts, descriptor_path};

use super::declare::{self, Run};
use super::mark::Mark;
use super::once::{Effect, Verdict, once};
use super::read::read_exactly_at;
use super::table::{Kind, OpenFile};
use super::{as_path, borrow, keep, offset_of, pipes, rerun, seek, watch};
use crate::cpu::Call;
use crate::journal::{self, Ask, Event};
use crate::memory::{Buffers, Span};
use crate::request::{Copy, Request, Transfer};
use crate::state::Recorder;
use crate::{across, job};

const COPY_CHUNK: usize = 256 << 10;
const MAX_RECENT_FILES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Digest {
    length: usize,
    checksum: u32,
}

impl Digest {
    fn of(buffers: Buffers) -> Digest {
        Digest { length: buffers.len(), checksum: buffers.checksum(usize::MAX) }
    }

    /// Returns only if `found` is the same, or the user chose to go on.
    fn compare(self, found: Digest, file: &OpenFile) {
        if self != found {
            let describe = |digest: Digest| {
                format!("{} bytes with CRC {:08x}", digest.length, digest.checksum)
            };
            let event = format!("a write to {}", as_path(file.name()).display());
            job::tether().diverged(Divergence::of_content(event, describe(self), describe(found)));
        }
    }
}

fn gather(buffers: Buffers, length: usize) -> Vec<u8> {
    buffers.first(length).fold(Vec::with_capacity(length), |mut all, span| {
        all.extend_from_slice(span.bytes());
        all
    })
}

fn write_all_at(fd: RawFd, mut offset: u64, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        let Ok(count @ 1..) = rustix::io::pwrite(borrow(fd), bytes, offset) else { return false };
        (offset, bytes) = (offset + count as u64, &bytes[count..]);
    }
    true
}

fn length_of(fd: RawFd) -> u64 {
    let ask = if across::has_several_hosts() { Facts::fresh } else { Facts::of };
    ask(borrow(fd)).map_or(0, |facts| facts.length)
}

#[derive(Serialize, Deserialize)]
struct Plan {
    digest: Digest,
    /// If the write begins there, nobody else has written since this rank last did.
    previous_end: Option<u64>,
}

struct Write<'a> {
    call: &'a Call,
    file: &'a OpenFile,
    transfer: Transfer,
    previous_end: Option<u64>,
    /// It needs no declaring, and the next write may follow it likewise.
    is_in_run: Cell<bool>,
}

impl Write<'_> {
    /// A wrapper that was restarted has emptied its file again.
    fn may_lack_writes(&self) -> bool {
        matches!(self.file.kind, Kind::Redirect)
    }

    fn appends(&self) -> bool {
        self.file.is_regular() && (self.transfer.append || self.file.appends.get())
    }

    fn perform_declared(&self, start: u64, at: Position) -> i64 {
        let (fd, appends) = (self.transfer.fd, self.appends());
        let mut leave = declare::Leave { may_run: true, has_other_writer: false };
        if !self.is_in_run.get() {
            let end = start.saturating_add(self.transfer.buffers.len() as u64);
            leave = self.file.declare_write(fd, (start, end), appends, at);
        }
        self.is_in_run.set(leave.may_run);
        self.file.before_change(borrow(fd), start);
        let result = self.call.execute();
        if appends && leave.has_other_writer {
            // The next to append must find it there.
            declare::flush(borrow(fd));
        }
        result
    }

    fn replay_in_file(&self, start: u64, length: usize) {
        let Transfer { fd, buffers, offset, .. } = self.transfer;
        let present = match self.may_lack_writes().then(|| length_of(fd).checked_sub(start)) {
            _ if self.file.is_whole_shadow() => 0,
            None => length,
            Some(Some(beyond)) => length.min(beyond as usize),
            Some(None) => {
                let event = format!("a write to {}", as_path(self.file.name()).display());
                job::diverge(
                    event,
                    format!("{start} bytes before it"),
                    "a file that has been emptied since",
                )
            }
        };
        if present < length
            && !write_all_at(fd, start + present as u64, &gather(buffers, length)[present..])
        {
            self.file.spoil_shadow();
        }
        if offset.is_none() {
            seek(fd, start + length as u64);
        }
    }

    fn replay_in_pipe(&self, length: usize) {
        let owed = pipes::still_to_move(&self.file.kind, length);
        if owed > 0 && matches!(self.file.kind, Kind::Foreign(_)) {
            rerun::before_refilling_pipe();
        }
        if owed > 0
            && !pipes::write_all(
                self.transfer.fd,
                &gather(self.transfer.buffers, length)[length - owed..],
            )
        {
            job::diverge(
                format!("a write to {}", as_path(self.file.name()).display()),
                "success",
                "a pipe with no reader",
            );
        }
    }
}

impl Effect for Write<'_> {
    type Plan = Plan;

    fn plan(&self) -> Plan {
        self.file.require_real();
        Plan { digest: Digest::of(self.transfer.buffers), previous_end: self.previous_end }
    }

    /// Any other write puts the same bytes in the same place if it is made again.
    fn key(&self, _: &Plan) -> Option<u64> {
        self.appends().then_some(self.file.id.0)
    }

    /// Where the bytes will go.
    fn probe(&self, _: &Plan) -> u64 {
        let Transfer { fd, offset, .. } = self.transfer;
        if self.appends() { length_of(fd) } else { offset.or_else(|| offset_of(fd)).unwrap_or(0) }
    }

    fn perform(&self, _: &Plan, start: u64, at: Position) -> i64 {
        match &self.file.kind {
            Kind::Own(_) => {}
            Kind::Foreign(pipe) => {
                keep::before_effect(self.file.name());
                pipe.begin();
            }
            _ if across::may_move() => return self.perform_declared(start, at),
            _ => self.file.before_change(borrow(self.transfer.fd), start),
        }
        self.call.execute()
    }

    fn judge(&self, plan: &Plan, before: u64, after: u64, is_current: bool) -> Verdict {
        let Transfer { fd, buffers, .. } = self.transfer;
        // A shadow holds exactly the writes that are logged, and a wrapper may have emptied its file.
        if after == before
            || self.file.is_whole_shadow()
            || after < before && self.may_lack_writes()
        {
            return Verdict::NotDone;
        }
        let data = gather(buffers, plan.digest.length);
        let mut landed = vec![0; (after.saturating_sub(before) as usize).min(data.len())];
        let is_read = File::open(descriptor_path(borrow(fd)))
            .is_ok_and(|file| read_exactly_at(file.as_fd(), before, &mut landed));
        let Some(rest) = data.strip_prefix(&landed[..]).filter(|_| is_read && after > before)
        else {
            return Verdict::Unknown;
        };
        across::await_right_to_write();
        // A kill can stop a write between two pages.
        if rest.is_empty() || is_current && write_all_at(fd, after, rest) {
            Verdict::Done(data.len() as i64)
        } else {
            Verdict::Unknown
        }
    }
}

impl Recorder {
    /// `None` if replay does not cover the descriptor.
    pub fn write(&mut self, call: &Call, transfer: Transfer) -> Option<i64> {
        let Transfer { fd, buffers, .. } = transfer;
        let file = self
            .files
            .get(fd)
            .filter(|file| file.is_regular() || Mark::of(fd) == Mark::MainOnly)?;
        let write = Write {
            call,
            file: &file,
            transfer,
            previous_end: self.files.write_ends.get(&file.id.0).copied(),
            is_in_run: Cell::new(false),
        };
        let was_replaying = journal::is_replaying();
        if across::may_move() && !was_replaying && !write.appends() {
            let start = transfer.offset.or_else(|| offset_of(fd)).unwrap_or(0);
            let next = Run::at(file.id, start, self.journal.position());
            write.is_in_run.set(self.files.continues_run(next));
        }
        let ask = Ask::new(Event::Write, file.name()).with(buffers.len() as u32);
        if journal::has_jumped() && journal::is_replaying() && file.is_regular() {
            self.detach_if_different(ask, &write);
        }
        let outcome = once(&mut self.journal, ask, &write);
        let length = outcome.result.max(0) as usize;
        if outcome.is_replayed {
            outcome.plan.digest.compare(Digest::of(buffers), &file);
            match length {
                0 => {}
                _ if file.is_regular() => write.replay_in_file(outcome.before, length),
                _ => write.replay_in_pipe(length),
            }
        }
        let (end, at) = (outcome.before + length as u64, self.journal.position());
        if was_replaying && length > 0 && file.may_need_mending() {
            if outcome.is_replayed {
                self.files.mend(fd, &file, outcome.before, &gather(buffers, length), at);
            }
            if !journal::is_replaying() && !write.appends() {
                file.end_run(fd, end, at);
            }
        } else if write.is_in_run.get() && !was_replaying && length == buffers.len() {
            self.files.run = Some(Run::at(file.id, end, at));
        }
        pipes::note_moved(&file.kind, length);
        if self.files.write_ends.len() > MAX_RECENT_FILES {
            self.files.write_ends.clear();
        }
        self.files.write_ends.insert(file.id.0, end);
        Some(outcome.result)
    }

    /// Lets a program that has jumped write a file anew from where it parts from the journal.
    fn detach_if_different(&mut self, ask: Ask, write: &Write) {
        let (mine, fd) = (write.plan(), write.transfer.fd);
        let Some((next, start)) = self.journal.upcoming_attempts::<(Plan, u64)>(ask).next() else {
            return;
        };
        let is_same =
            next.digest == mine.digest && (write.appends() || start == write.probe(&mine));
        if is_same && self.journal.find_after_jump(ask.attempt()) {
            return;
        }
        if write.appends() {
            // What was appended can be taken back only if nobody else's bytes are among it or after it.
            let mut later = self.journal.upcoming_attempts::<(Plan, u64)>(ask).skip(1);
            let end = later.try_fold(start + next.digest.length as u64, |_, (plan, start)| {
                (plan.previous_end == Some(start)).then_some(start + plan.digest.length as u64)
            });
            drop(later);
            // An earlier life that did the same may have got further than the journal shows.
            let (id, length) = (write.file.id, length_of(fd));
            let is_rewritten = keep::was_rewritten_alone(id, start);
            if length < start || end.is_none_or(|end| length > end && !is_rewritten) {
                if is_same {
                    job::diverge(ask.describe(), "another change before it", "none");
                }
                return;
            }
            keep::note_taken_back(id, start);
            write.file.cut(fd, start, self.journal.position());
        }
        self.journal.detach(ask.subject);
    }

    /// `sendfile` and its kin, as reads and writes. `None` if replay covers neither descriptor.
    pub fn copy(&mut self, call: &Call, copy: Copy) -> Option<i64> {
        let Copy { from, from_offset, to, to_offset, length } = copy;
        self.files.get(from).or(self.files.get(to))?;
        if self.files.regular(to).is_some_and(|file| file.appends.get()) {
            // The kernel refuses to append this way.
            return Some(call.execute());
        }
        let mut chunk = vec![0u8; length.min(COPY_CHUNK)];
        let mut copied = 0;
        while copied < length {
            // SAFETY: `chunk` outlives the span, and is reached only through it meanwhile.
            let room = unsafe { Span::new(chunk.as_mut_ptr() as usize, chunk.len()) }
                .first(length - copied);
            let count = self.transfer(from, from_offset, room, false);
            if count <= 0 {
                return Some(if copied > 0 { copied as i64 } else { count });
            }
            let mut rest = room.first(count as usize);
            while !rest.is_empty() {
                match self.transfer(to, to_offset, rest, true) {
                    written if written > 0 => {
                        (rest, copied) = (rest.skip(written as usize), copied + written as usize)
                    }
                    failed => {
                        unread(from, from_offset, rest.len() as u64);
                        return Some(if copied > 0 { copied as i64 } else { failed });
                    }
                }
            }
            if (count as usize) < room.len() {
                break;
            }
        }
        Some(copied as i64)
    }

    fn transfer(&mut self, fd: RawFd, own_offset: Span, span: Span, is_write: bool) -> i64 {
        let offset = (!own_offset.is_empty()).then(|| own_offset.long(0) as u64);
        let numbers = [[libc::SYS_read, libc::SYS_pread64], [libc::SYS_write, libc::SYS_pwrite64]];
        let number = numbers[usize::from(is_write)][usize::from(offset.is_some())];
        // SAFETY: the span is valid, and the program asked for this transfer.
        let mut call = unsafe {
            Call::new(
                number,
                [fd as usize, span.address(), span.len(), offset.unwrap_or(0) as usize],
            )
        };
        let transfer = Transfer { fd, buffers: Buffers::One(span), offset, append: false };
        let journalled =
            if is_write { self.write(&call, transfer) } else { self.read(&call, transfer) };
        let request = if is_write { Request::Write(transfer) } else { Request::Read(transfer) };
        let result =
            journalled.or_else(|| watch(&mut call, request)).unwrap_or_else(|| call.execute());
        own_offset.set_long(0, own_offset.long(0) + result.max(0));
        result
    }
}

/// Takes back the end of a read whose bytes could not be written.
fn unread(fd: RawFd, own_offset: Span, length: u64) {
    own_offset.set_long(0, own_offset.long(0) - length as i64);
    offset_of(fd)
        .filter(|_| own_offset.is_empty())
        .inspect(|offset| seek(fd, offset.saturating_sub(length)));
}
