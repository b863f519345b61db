//! Keeps what a rank is about to destroy. This runs inside ranks, so it stays off the C heap.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, RenameFlags};
use rustix::io::Errno;

use crate::entry::{self, Before, Excerpt, Layout, Mark, Name, Original};
use crate::{Facts, FileId, descriptor_path, is_remote, path_of, refresh};

/// What a replay of a rank must know about the processes around it, which have no journal. The names
/// are part of the format.
#[derive(Clone, Copy, Debug)]
pub enum Note {
    /// A child changed a file, and a second run would leave the same bytes, if nobody else has built
    /// on the first.
    Overwrite,
    /// A second run would add to the first, as with an append or a rename.
    Cumulative,
    /// The same two before `MPI_Init`, when a child cannot be told from a wrapper's command.
    EarlyOverwrite,
    EarlyCumulative,
    /// A child was running at `MPI_Init`.
    ChildAtInit,
    /// One that made a cumulative change was running when this generation began.
    ChildAtCut,
    /// One of a wrapper's commands appended to a file.
    WrapperAppend,
    /// A child has left a process running, which may not have ended yet.
    Background,
}

/// A rank's handle on the record. Paths are absolute, with no symbolic link before the last name.
#[derive(Debug)]
pub struct Store {
    layout: Layout,
    /// A later generation is what a job resumes from after a crash of the machine.
    is_durable: bool,
    /// Any generation may be needed after this host has been lost.
    may_lose_host: bool,
}

impl Store {
    pub fn of(job_dir: &Path, generation: u64) -> Store {
        Store {
            layout: Layout::of(job_dir, generation),
            is_durable: generation > 0,
            may_lose_host: false,
        }
    }

    pub fn for_several_hosts(self) -> Store {
        Store { may_lose_host: true, ..self }
    }

    /// Whether the launcher has dropped this generation, which explains any error.
    pub fn is_forgotten(&self) -> bool {
        self.is_durable && !self.layout.root.exists()
    }

    /// Call before creating `path` or changing its mode or times.
    pub fn before_change(&self, path: &Path) -> io::Result<()> {
        let name = self.layout.name(path);
        if self.layout.root.parent().is_some_and(|records| path.starts_with(records))
            || name.exists()
        {
            return Ok(());
        }
        let before = match Facts::at(path)? {
            None => Before::Absent,
            Some(Facts {
                kind: FileType::RegularFile, id, length, permissions, modified, ..
            }) => {
                let original = entry::encode(&Original { length, permissions, modified })?;
                self.publish(&self.layout.original(id), |draft| draft.write_all(&original))?;
                Before::File(id)
            }
            Some(Facts { kind: FileType::Directory, permissions, .. }) => {
                Before::Directory { permissions }
            }
            Some(Facts { kind: FileType::Symlink, .. }) => match fs::read_link(path) {
                Ok(target) => Before::Link { target: target.into() },
                Err(error) => return unless_published(&name, error),
            },
            Some(_) => Before::Special,
        };
        let encoded = entry::encode(&Name { path: path.into(), before })?;
        self.publish(&name, |draft| draft.write_all(&encoded))
    }

    /// Call before `path` is removed or replaced.
    pub fn before_removal(&self, path: &Path) -> io::Result<()> {
        self.before_change(path)?;
        let Some(Name { before: Before::File(id), .. }) = entry::load(&self.layout.name(path))?
        else {
            return Ok(());
        };
        let link = self.layout.link(id);
        if link.exists() || Facts::at(path)?.is_none_or(|now| now.id != id) {
            return Ok(());
        }
        fs::hard_link(path, &link)
            .or_else(|error| unless_published(&link, error))
            .and_then(|()| self.settle(&link))
            .or_else(|_| self.keep_copy(id, path).and_then(|()| self.note_disk(id, path)))
    }

    /// A file that could not be linked may be on a disk that only this host sees.
    fn note_disk(&self, id: FileId, path: &Path) -> io::Result<()> {
        let device = |folder: &Path| fs::metadata(folder).map(|found| found.dev()).ok();
        let own = path.parent().and_then(device);
        let top = path.ancestors().skip(1).take_while(|folder| device(folder) == own).last();
        let Some(top) = top.map(Facts::at).transpose()?.flatten() else { return Ok(()) };
        let encoded = entry::encode(&top.id)?;
        self.publish(&self.layout.disk(id), |draft| draft.write_all(&encoded))
    }

    /// Call before `from` is renamed to `to`, or the two are exchanged.
    pub fn before_rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.before_removal(from)?;
        self.before_removal(to)?;
        let moves_tree = Facts::at(from)?.is_some_and(|found| found.kind == FileType::Directory);
        for path in [from, to] {
            if moves_tree && self.was_directory(path)? {
                self.spoil(&format!(
                    "a rename involved {}, a directory older than the job",
                    path.display()
                ));
            }
        }
        Ok(())
    }

    /// Call before changing the bytes of `file` from `offset` on. Returns the offset below which a
    /// later change needs another call.
    pub fn before_write(&self, file: BorrowedFd<'_>, offset: u64) -> io::Result<u64> {
        let facts = Facts::of(file)?;
        if facts.links > 0 {
            self.before_change(&path_of(file)?)?;
        }
        match entry::load::<Original>(&self.layout.original(facts.id))? {
            None => Ok(0),
            Some(original) if offset >= original.length => Ok(original.length),
            Some(_) => self.keep_copy(facts.id, &descriptor_path(file)).map(|()| 0),
        }
    }

    /// Where the file itself is kept, if the job took its name away.
    pub fn kept_file(&self, id: FileId) -> Option<PathBuf> {
        Some(self.layout.link(id)).filter(|link| link.exists())
    }

    /// Where the file's original bytes are kept, if the job has overwritten them.
    pub fn kept_copy(&self, id: FileId) -> Option<PathBuf> {
        Some(self.layout.copy(id)).filter(|copy| copy.exists())
    }

    /// Rules out a rollback. The first reason given is the one that the user sees.
    pub fn spoil(&self, reason: &str) {
        if self.publish(&self.layout.spoiled(), |draft| draft.write_all(reason.as_bytes())).is_err()
        {
            // Removing works even on a full disk, and a record without its version is refused.
            let _ = fs::remove_file(self.layout.version());
        }
    }

    /// Rules out a rollback until the input is as it was: the job would run again on other data.
    pub fn note_missed(&self, excerpt: &Excerpt) -> io::Result<()> {
        let encoded = entry::encode(excerpt)?;
        self.publish(&self.layout.missed(), |draft| draft.write_all(&encoded))
    }

    /// Notes that a rank has started a process, whose changes to files are in no journal.
    pub fn note_child(&self) -> io::Result<()> {
        self.publish(&self.layout.children(), |_| Ok(()))
    }

    pub fn note(&self, rank: u32, note: Note) -> io::Result<()> {
        self.publish(&self.layout.note(rank, note), |_| Ok(()))
    }

    pub fn has_note(&self, rank: u32, note: Note) -> bool {
        let note = self.layout.note(rank, note);
        note.parent().inspect(|folder| refresh(folder));
        note.exists()
    }

    /// A note that stays costs only a restart of the whole job, so this cannot fail.
    pub fn forget_note(&self, rank: u32, note: Note) {
        let _ = fs::remove_file(self.layout.note(rank, note));
    }

    pub fn mark(&self, id: FileId, mark: Mark) -> io::Result<()> {
        self.publish(&self.layout.mark(id, mark), |_| Ok(()))
    }

    pub fn has_mark(&self, id: FileId, mark: Mark) -> bool {
        self.layout.mark(id, mark).exists()
    }

    /// Whether the job has touched `path`, and found a regular file there.
    pub fn had_file(&self, path: &Path) -> bool {
        matches!(
            entry::load(&self.layout.name(path)),
            Ok(Some(Name { before: Before::File(_), .. }))
        )
    }

    /// Says why the job can go back to its start, but to no line.
    pub fn tie_to_start(&self, reason: &str) -> io::Result<()> {
        self.publish(&self.layout.tie(), |draft| draft.write_all(reason.as_bytes()))
    }

    pub fn why_tied_to_start(&self) -> Option<String> {
        self.layout.tie().parent().inspect(|folder| refresh(folder));
        fs::read_to_string(self.layout.tie()).ok()
    }

    pub fn has_children(&self) -> bool {
        refresh(&self.layout.root);
        self.layout.children().exists()
    }

    fn was_directory(&self, path: &Path) -> io::Result<bool> {
        for ancestor in path.ancestors() {
            let name = entry::load::<Name>(&self.layout.name(ancestor))?;
            if name.is_some_and(|name| !matches!(name.before, Before::Directory { .. })) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn keep_copy(&self, id: FileId, source: &Path) -> io::Result<()> {
        let Some(original) = entry::load::<Original>(&self.layout.original(id))? else {
            return Ok(());
        };
        // Between files this is `copy_file_range`, which shares blocks where the file system can.
        self.publish(&self.layout.copy(id), |draft| {
            io::copy(&mut File::open(source)?.take(original.length), draft).map(drop)
        })
    }

    /// Makes `entry` appear whole, unless it is there already.
    fn publish(
        &self,
        entry: &Path,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        if entry.exists() {
            return Ok(());
        }
        let mut unique = [0; 8];
        rustix::rand::getrandom(&mut unique, rustix::rand::GetRandomFlags::empty())?;
        let draft = self.layout.draft(u64::from_ne_bytes(unique));
        let outcome = File::create_new(&draft)
            .and_then(|mut file| {
                fill(&mut file)?;
                if self.is_durable || self.may_lose_host && is_remote(file.as_fd()) {
                    file.sync_all()
                } else {
                    Ok(())
                }
            })
            .and_then(|()| {
                match rustix::fs::renameat_with(CWD, &draft, CWD, entry, RenameFlags::NOREPLACE) {
                    // NFS has no such rename.
                    Err(Errno::INVAL) => fs::hard_link(&draft, entry),
                    renamed => Ok(renamed?),
                }
            });
        let _ = fs::remove_file(&draft);
        outcome.or_else(|error| unless_published(entry, error))?;
        self.settle(entry)
    }

    /// The entry must reach the disk before the change that it undoes.
    fn settle(&self, entry: &Path) -> io::Result<()> {
        entry
            .parent()
            .filter(|_| self.is_durable)
            .map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }
}

/// A rank that published first may already be changing the file, which makes our own attempt fail.
fn unless_published(entry: &Path, error: io::Error) -> io::Result<()> {
    if entry.exists() { Ok(()) } else { Err(error) }
}
