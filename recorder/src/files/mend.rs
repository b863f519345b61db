//! Replaying on another host, after the last one may have taken written bytes with it.
//!
//! Each replayed write is compared with the file. Where they differ, the launcher's book says whether
//! something has taken the write's place. If not, it was lost, and is made again.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use undying_protocol::Position;
use undying_protocol::file_book::{Fate, NONE, Question};
use undying_undo::{Facts, FileId, descriptor_path, is_remote};

use super::read::read_exactly_at;
use super::table::{Files, Hold, Kind, OpenFile};
use super::{as_path, borrow, keep, map};
use crate::{across, job};

/// The book's word on some bytes of a file.
#[derive(Clone, Copy)]
pub struct Ruling {
    file: FileId,
    fate: Fate,
    start: u64,
    end: u64,
    /// It also holds for later writes, up to this place in the journal.
    until: Position,
}

impl Ruling {
    fn on(file: FileId, start: u64, at: Position) -> Ruling {
        let [fate, end, until] = across::ask(Question::Fate { file: file.0, offset: start, at });
        Ruling { file, fate: Fate::from_word(fate), start, end, until: Position(until) }
    }

    fn covers(&self, file: FileId, offset: u64, at: Position) -> bool {
        self.file == file && (self.start..self.end).contains(&offset) && at <= self.until
    }

    /// Other ranks run on while this one mends.
    fn still_stands(&self, end: u64, at: Position) -> bool {
        let now = Ruling::on(self.file, self.start, at);
        now.fate == Fate::Stands && now.end >= end
    }
}

fn give_up(file: &OpenFile, found: &str) -> ! {
    let event = format!("a write to {}", as_path(file.name()).display());
    job::diverge(event, "bytes that may have been lost with its host", found)
}

impl OpenFile {
    /// What a prologue wrote was on disk before any line.
    pub(super) fn may_need_mending(&self) -> bool {
        across::has_moved()
            && matches!(self.kind, Kind::File)
            && self.hold.get() == Hold::Real
            && !job::tether().board().jumping.load(std::sync::atomic::Ordering::SeqCst)
    }

    /// Takes back the part of a run that the journal lacks. The last write that it has ends at `end`.
    pub(super) fn end_run(&self, fd: RawFd, end: u64, at: Position) {
        let Some(facts) = Facts::fresh(borrow(fd)).ok().filter(|facts| facts.length > end) else {
            return;
        };
        let ruling = Ruling::on(facts.id, end.saturating_sub(1), at);
        if ruling.fate == Fate::Stands && ruling.end == NONE && !keep::store().has_children() {
            self.cut_undeclared(fd, end);
            if !ruling.still_stands(NONE, at) {
                give_up(self, "a file that another rank uses");
            }
        }
    }
}

impl Files {
    /// `data` was written at `start`, just before `at` in the journal.
    pub(super) fn mend(
        &mut self,
        fd: RawFd,
        file: &OpenFile,
        start: u64,
        data: &[u8],
        at: Position,
    ) {
        // The program's descriptor may be for writing only, for appending, or for direct I/O.
        let again = File::options().read(true).write(true).open(descriptor_path(borrow(fd))).ok();
        let holds = |offset: u64, bytes: &[u8]| {
            let mut found = vec![0; bytes.len()];
            again.as_ref().is_some_and(|it| read_exactly_at(it.as_fd(), offset, &mut found))
                && found == bytes
        };
        let (id, end) = (file.real.borrow().0, start + data.len() as u64);
        let mut offset = if holds(start, data) { end } else { start };
        while offset < end {
            let known = self.ruling.filter(|ruling| ruling.covers(id, offset, at));
            let ruling = *self.ruling.insert(known.unwrap_or_else(|| Ruling::on(id, offset, at)));
            let stop = ruling.end.min(end);
            let piece = &data[(offset - start) as usize..(stop - start) as usize];
            match ruling.fate {
                Fate::Superseded => {}
                _ if holds(offset, piece) => {}
                Fate::StandsAndRead => give_up(file, "a file that another rank has read"),
                Fate::Unknown => give_up(file, "other contents"),
                Fate::Stands if keep::store().has_children() => {
                    give_up(file, "other contents, which a child process may have written")
                }
                Fate::Stands => {
                    file.keep_from(borrow(fd), offset);
                    across::await_right_to_write();
                    if again.as_ref().is_none_or(|it| it.write_all_at(piece, offset).is_err()) {
                        give_up(file, "a file that cannot be written");
                    }
                    if !ruling.still_stands(stop, at) {
                        give_up(file, "a file that another rank uses");
                    }
                }
            }
            offset = stop;
        }
    }
}

/// The files that the rank has opened for writing where other hosts may not see them.
#[derive(Default)]
pub struct LocalFiles(BTreeSet<PathBuf>);

impl LocalFiles {
    pub(super) fn note(&mut self, path: &Path) {
        let device = |path: &Path| std::fs::metadata(path).map(|found| found.dev()).ok();
        let folder = path.ancestors().skip(1).find_map(|folder| File::open(folder).ok());
        let is_local = folder.is_some_and(|folder| {
            let own = folder.metadata().map(|found| found.dev()).ok();
            !is_remote(folder.as_fd()) && own != device(&job::tether().settings().job_dir)
        });
        if is_local && !map::is_harmless(&path.to_string_lossy()) {
            self.0.insert(path.to_owned());
        }
    }

    /// `from`, which may be a directory, has been renamed or removed.
    pub(super) fn follow(&mut self, from: &Path, to: Option<&Path>) {
        let inside = self.0.range(from.to_owned()..).take_while(|path| path.starts_with(from));
        for path in inside.cloned().collect::<Vec<_>>() {
            self.0.remove(&path);
            let rest = path.components().skip(from.components().count());
            self.0.extend(to.map(|to| to.components().chain(rest).collect()));
        }
    }

    /// Call when a replay has ended.
    pub(super) fn require_here(&self) {
        let is_missing = |path: &&PathBuf| matches!(Facts::at(path), Ok(None));
        if let Some(path) = self.0.iter().filter(|_| across::has_moved()).find(is_missing) {
            let logged = format!("the file {}", path.display());
            job::diverge("the end of its replay", logged, "no such file on this host");
        }
    }
}
