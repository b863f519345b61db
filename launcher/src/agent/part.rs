//! Writing a host's part of a line to the job directory, while the ranks run on.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use undying_checkpoint::store::{Store, checksum};
use undying_log::archive::{self, Run};
use undying_log::{Host, Reader, sealed};
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use super::Taken;
use crate::job_dir::HANDOVER;
use crate::messages::{Cut, Part};

/// Held open, so that a rebuild during the job cannot pass for the program that ran.
struct Program {
    path: PathBuf,
    file: File,
    checksum: OnceLock<u32>,
}

/// The user's command and, behind a wrapper or an interpreter, the executable that it came to run.
#[derive(Clone)]
pub(super) struct Programs {
    known: Vec<Arc<Program>>,
    has_executable: bool,
}

impl Programs {
    pub fn new(commands: &[PathBuf]) -> Programs {
        let mut programs = Programs { known: Vec::new(), has_executable: false };
        commands.iter().for_each(|command| programs.add(std::path::absolute(command), command));
        programs
    }

    pub fn note_executable(&mut self, pid: i32) {
        if !std::mem::replace(&mut self.has_executable, true) {
            let link = PathBuf::from(format!("/proc/{pid}/exe"));
            self.add(fs::read_link(&link), &link);
        }
    }

    fn add(&mut self, path: io::Result<PathBuf>, contents: &Path) {
        if let (Ok(path), Ok(file)) = (path, File::open(contents))
            && path.exists()
            && self.known.iter().all(|program| program.path != path)
        {
            self.known.push(Arc::new(Program { path, file, checksum: OnceLock::new() }));
        }
    }

    fn checksums(&self) -> io::Result<Vec<(OsString, u32)>> {
        let each = |program: &Arc<Program>| {
            let crc =
                program.checksum.get().map_or_else(|| checksum(&program.file), |&crc| Ok(crc))?;
            Ok((program.path.clone().into(), *program.checksum.get_or_init(|| crc)))
        };
        self.known.iter().map(each).collect()
    }
}

pub(super) struct PartWriter {
    pub host: Arc<Host>,
    pub store: Store,
    pub cut: Cut,
    pub members: Vec<Arc<Taken>>,
    pub programs: Programs,
}

impl PartWriter {
    pub fn write(&self) -> io::Result<Part> {
        let no_room = |_| Err(io::Error::other("there was no room to keep its part of the log"));
        Host::catch_loss(|| self.write_file()).unwrap_or_else(no_room)
    }

    fn ranks(&self) -> impl Iterator<Item = Rank> {
        self.members.iter().map(|taken| taken.checkpoint.rank)
    }

    /// Two archives: the prologues, which may be left empty, and the log between the checkpoints.
    fn write_file(&self) -> io::Result<Part> {
        let (host, store) = (&self.host, &self.store);
        let mut file = sealed::Writer::create(&self.cut.part, HANDOVER)?;
        for rank in self.ranks().filter(|_| self.cut.with_prologue) {
            self.write_prologue(&mut file, rank)?;
        }
        archive::finish(&mut file)?;
        self.write_log(&mut file)?;
        file.finish()?;
        // Only this host can flush what it has written to a shared file system.
        for taken in &self.members {
            File::open(store.checkpoint(taken.checkpoint.rank, taken.serial))?.sync_all()?;
        }
        undying_undo::sync(&store.0)?;
        let ends =
            |rank| StreamId::all(host.size()).map(move |id| (id, host.prologue_end(rank, id)));
        let prologue_ends = self.ranks().map(|rank| (rank, ends(rank).collect())).collect();
        Ok(Part { prologue_ends, programs: self.programs.checksums()? })
    }

    fn write_prologue(&self, file: &mut sealed::Writer, rank: Rank) -> io::Result<()> {
        for stream in StreamId::all(self.host.size()) {
            let start = Position::START;
            match stream {
                StreamId::From(peer) if self.host.is_here(peer) => {}
                // The sender's host does not know how much of its stream the prologue read.
                StreamId::From(peer) => {
                    let inbox = Reader::new(self.host.clone(), rank, stream);
                    let run = Run { owner: peer, stream: StreamId::To(rank), start };
                    let end = self.host.prologue_end(rank, stream);
                    if end > start {
                        archive::store_from(file, inbox.up_to(end), run, |_| true)?;
                    }
                }
                _ => {
                    let end = self.host.kept_for_prologue(rank, stream);
                    self.write_range(file, Run { owner: rank, stream, start }, end)?;
                }
            }
        }
        Ok(())
    }

    fn write_range(&self, file: &mut sealed::Writer, run: Run, end: Position) -> io::Result<()> {
        if end == Position::START {
            return Ok(());
        }
        archive::store(file, &self.host, run, end, |_| true).map(drop)
    }

    fn write_log(&self, file: &mut sealed::Writer) -> io::Result<()> {
        for (owner, sender) in self.ranks().zip(&self.members) {
            let place = &sender.checkpoint.place;
            let determinants = [
                (StreamId::Journal, sender.checkpoint.journal),
                (StreamId::Outcomes, place.outcomes),
                (StreamId::Matches, place.matches),
            ];
            for (stream, start) in determinants {
                let is_before_cut = |at| self.host.cut(owner, stream).is_none_or(|cut| at < cut);
                archive::store(
                    file,
                    &self.host,
                    Run { owner, stream, start },
                    Position::END,
                    |record| is_before_cut(record.start),
                )?;
            }
        }
        for &(run, end) in &self.cut.in_transit {
            self.write_range(file, run, end)?;
        }
        archive::finish(file)
    }
}
