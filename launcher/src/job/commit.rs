//! Writing one line to disk, while the ranks run on.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use undying_checkpoint::store::{LINE, Line, LineMember, PROLOGUE, Store, checksum};
use undying_log::archive::{self, Run};
use undying_log::{Host, sealed};
use undying_os::fail_point;
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use super::lines::Taken;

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

pub(super) struct Commit {
    pub host: Arc<Host>,
    pub store: Store,
    pub generation: u64,
    pub members: Vec<Arc<Taken>>,
    pub prologue: Option<u64>,
    pub programs: Programs,
    /// Standard input so far, and whether that is all of it.
    pub input: (Vec<u8>, bool),
}

impl Commit {
    pub fn write(&self) -> io::Result<Line> {
        // The agent's readers unwind when the log was given up under them.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.write_files()));
        outcome.unwrap_or_else(|_| {
            Err(io::Error::other("there was no room to keep its part of the log"))
        })
    }

    fn write_files(&self) -> io::Result<Line> {
        let (host, store) = (&self.host, &self.store);
        fs::create_dir_all(store.lines())?;
        let prologue = self.prologue.unwrap_or(self.generation);
        if self.prologue.is_none() {
            sealed::commit(&store.prologue(prologue), PROLOGUE, |file| self.write_prologue(file))?;
        }
        let member = |(rank, taken): (Rank, &Arc<Taken>)| LineMember {
            serial: taken.serial,
            streams: taken.streams.clone(),
            journal_key: host.board(rank).journal_key.load(SeqCst),
            prologue_ends: StreamId::all(host.settings.ranks)
                .map(|id| (id, host.prologue_end(rank, id)))
                .collect(),
        };
        let line = Line {
            job: host.settings.started_ns,
            prologue,
            members: host.ranks().zip(&self.members).map(member).collect(),
            programs: self.programs.checksums()?,
            input_is_complete: self.input.1,
        };
        sealed::commit(&store.line(self.generation), LINE, |file| {
            file.value(&line)?;
            file.section(&self.input.0)?;
            self.write_log(file)?;
            fail_point::reach("line-drafted");
            let checkpoints = host
                .ranks()
                .zip(&self.members)
                .map(|(rank, taken)| store.checkpoint(rank, taken.serial));
            for path in checkpoints.chain([store.checkpoints(), store.manifest(), store.0.clone()])
            {
                File::open(path)?.sync_all()?;
            }
            crate::strategies::sync(&store.0)?;
            undying_undo::sync(&store.0)
        })?;
        fail_point::reach("line-committed");
        Ok(line)
    }

    fn write_prologue(&self, file: &mut sealed::Writer) -> io::Result<()> {
        for owner in self.host.ranks() {
            for stream in StreamId::all(self.host.settings.ranks)
                .filter(|id| !matches!(id, StreamId::From(_)))
            {
                self.write_range(
                    file,
                    Run { owner, stream, start: Position::START },
                    self.host.kept_for_prologue(owner, stream),
                )?;
            }
        }
        archive::finish(file)
    }

    fn write_range(&self, file: &mut sealed::Writer, run: Run, end: Position) -> io::Result<()> {
        if end == Position::START {
            return Ok(());
        }
        archive::store(file, &self.host, run, end, |_| true).map(drop)
    }

    fn write_log(&self, file: &mut sealed::Writer) -> io::Result<()> {
        for (owner, sender) in self.host.ranks().zip(&self.members) {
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
            for (peer, receiver) in self.host.ranks().zip(&self.members) {
                let theirs = &receiver.checkpoint.place.peers[owner.index()];
                let Range { start, end } = place.peers[peer.index()].between(theirs);
                self.write_range(file, Run { owner, stream: StreamId::To(peer), start }, end)?;
            }
        }
        archive::finish(file)
    }
}
