//! Reads. Replay gives the program the same bytes, from wherever they cost least to keep.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use serde::{Deserialize, Serialize};
use undying_undo::{Excerpt, Facts, descriptor_path};

use super::table::{Kind, OpenFile};
use super::{as_path, borrow, keep, offset_of, pipes, seek};
use crate::cpu::Call;
use crate::job;
use crate::journal::{self, Ask, Event};
use crate::request::Transfer;
use crate::state::Recorder;

#[derive(Serialize, Deserialize)]
struct Read {
    result: i64,
    /// The offset after the read, in a file that has one.
    end: Option<u64>,
    /// Stands in for the data, if that can be read again.
    checksum: Option<u32>,
}

impl Recorder {
    /// `None` if replay does not cover the descriptor.
    pub fn read(&mut self, call: &Call, transfer: Transfer) -> Option<i64> {
        let Transfer { fd, buffers, offset, .. } = transfer;
        let file =
            self.files.get(fd).filter(|file| file.is_seekable() || self.files.is_stream(fd))?;
        let ask = Ask::new(Event::Read, file.name()).with(buffers.len() as u32);
        let has_parted = journal::has_jumped() && self.parts_from_journal(&file, ask, transfer);
        let result = match (!has_parted).then(|| self.journal.replay::<Read>(ask)).flatten() {
            Some((read, data)) => {
                if read.result > 0 {
                    replay(&file, transfer, &read, &data);
                }
                read.result
            }
            None => self.read_and_record(call, &file, ask, transfer),
        };
        if offset.is_none() && result >= 0 {
            file.note_read(buffers, result as usize);
        }
        Some(result)
    }

    /// A program that has jumped may find its place in a file anew, and then read other pieces of it
    /// than the journal has.
    fn parts_from_journal(&mut self, file: &OpenFile, ask: Ask, transfer: Transfer) -> bool {
        let is_logged = file.is_regular() && !self.journal.is_detached(ask.subject);
        let next = is_logged.then(|| self.journal.upcoming_like::<Read>(ask).next());
        let Some(Read { result, end: Some(end), .. }) = next.flatten() else { return false };
        let start = transfer.offset.or_else(|| offset_of(transfer.fd));
        let has_parted = start != end.checked_sub(result.max(0) as u64);
        if has_parted && Facts::of(borrow(transfer.fd)).is_ok_and(|it| keep::is_pristine(&it)) {
            self.journal.detach(ask.subject);
        }
        has_parted
    }

    fn read_and_record(
        &mut self,
        call: &Call,
        file: &OpenFile,
        ask: Ask,
        transfer: Transfer,
    ) -> i64 {
        let Transfer { fd, buffers, offset, .. } = transfer;
        file.require_real();
        file.before_reading(fd);
        let traffic = match &file.kind {
            Kind::Foreign(pipe) => Some(pipe),
            _ => None,
        };
        let interrupted = traffic.and_then(|_| pipes::await_data(fd));
        traffic.inspect(|pipe| pipe.begin());
        let result = interrupted.unwrap_or_else(|| call.execute());
        let length = result.max(0) as usize;
        let end = file
            .is_seekable()
            .then(|| offset.map(|start| start + length as u64).or_else(|| offset_of(fd)))
            .flatten();
        // Asked after the read: whoever changes a file says so before.
        let is_pristine = || {
            file.is_regular()
                && Facts::of(borrow(fd))
                    .is_ok_and(|facts| facts.links > 0 && keep::is_pristine(&facts))
        };
        let can_read_again = length > 0 && (matches!(file.kind, Kind::Input) || is_pristine());
        let checksum = can_read_again.then(|| buffers.checksum(length));
        self.journal.record(
            ask,
            &Read { result, end, checksum },
            buffers.first(if can_read_again { 0 } else { length }),
        );
        pipes::note_moved(&file.kind, length);
        result
    }
}

fn replay(
    file: &OpenFile,
    Transfer { fd, buffers, offset, .. }: Transfer,
    read: &Read,
    data: &[u8],
) {
    let length = read.result as usize;
    let name = as_path(file.name()).display();
    match (&file.kind, read.checksum) {
        (Kind::Input, Some(logged)) => {
            let is_whole =
                buffers.first(length).all(|mut span| pipes::read_exactly(fd, span.bytes_mut()));
            if !is_whole || buffers.checksum(length) != logged {
                job::diverge(
                    format!("a read of {name}"),
                    format!("{length} bytes with CRC {logged:08x}"),
                    "other input",
                );
            }
        }
        (_, Some(logged)) => {
            let start = read.end.unwrap_or_default().saturating_sub(length as u64);
            let matches = |source: BorrowedFd| {
                let mut at = start;
                let is_whole = buffers.first(length).all(|mut span| {
                    at += span.len() as u64;
                    read_exactly_at(source, at - span.len() as u64, span.bytes_mut())
                });
                is_whole && buffers.checksum(length) == logged
            };
            if !read_original(file, fd, matches) {
                let path = as_path(file.name()).into();
                keep::note_missed(&Excerpt {
                    path,
                    offset: start,
                    length: length as u64,
                    checksum: logged,
                });
                job::diverge(
                    format!("a read of {name} at offset {start}"),
                    format!("{length} bytes with CRC {logged:08x}"),
                    "other contents",
                );
            }
        }
        (kind, None) => {
            buffers.first(length).fold(data, |rest, span| span.fill(rest));
            let owed = pipes::still_to_move(kind, length);
            let mut again = vec![0; owed];
            if !pipes::read_exactly(fd, &mut again) || again != data[length - owed..] {
                job::diverge(
                    format!("a read of {name}"),
                    format!("{length} bytes from another process"),
                    "other bytes",
                );
            }
            pipes::note_moved(kind, length);
        }
    }
    read.end.filter(|_| offset.is_none()).inspect(|&end| seek(fd, end));
}

/// Offers `matches` each place that may still have the file's first contents, until it accepts one.
fn read_original(file: &OpenFile, fd: RawFd, matches: impl Fn(BorrowedFd) -> bool) -> bool {
    let at = |path| File::open(path).is_ok_and(|source| matches(source.as_fd()));
    let in_copy = || keep::store().kept_copy(file.id).is_some_and(at);
    // The program's own descriptor will not do if it was opened for direct I/O.
    // Alone, a rank may not open its input for writing, so the descriptor may be a stand-in.
    let by_name = || job::is_solo() && at(as_path(file.name()).to_owned());
    matches(borrow(fd)) || in_copy() || at(descriptor_path(borrow(fd))) || by_name()
}

pub fn read_exactly_at(file: BorrowedFd, mut offset: u64, mut into: &mut [u8]) -> bool {
    while !into.is_empty() {
        let Ok(count @ 1..) = rustix::io::pread(file, &mut *into, offset) else { return false };
        (offset, into) = (offset + count as u64, &mut into[count..]);
    }
    true
}
