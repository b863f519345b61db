//! What a job keeps on disk in order to be resumed. `docs/file-formats.md` describes each file.
//!
//! ```text
//! JOB_DIR/job                       the manifest
//!         interval                  how often it takes images, if it does
//!         checkpoints/rank-R.N      rank R's state or image; N grows with each
//!         lines/line-G              names one checkpoint of each rank, and holds the log between them
//!         lines/prologue-G          the log of every rank's prologue, first stored for line G
//! ```
//!
//! A line commits when its file gets its name. Nothing is trusted unless a line refers to it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use undying_log::archive;
use undying_log::sealed::{self, Kind};
use undying_protocol::control::{Marks, OnDivergence, Transport};
use undying_protocol::endpoint::{PeerPlace, Place};
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Position, Rank};

pub const MANIFEST: Kind = Kind { tag: *b"job ", version: 1, name: "a job manifest" };
pub const CHECKPOINT: Kind = Kind { tag: *b"ckpt", version: 1, name: "a checkpoint" };
pub const IMAGE: Kind = Kind { tag: *b"imag", version: 1, name: "an image" };
const INTERVAL: Kind = Kind { tag: *b"intv", version: 1, name: "an interval" };
pub const LINE: Kind = Kind { tag: *b"line", version: 1, name: "a line of checkpoints" };
pub const PROLOGUE: Kind = Kind { tag: *b"prol", version: 1, name: "a prologue" };

/// The last section of an image.
pub(crate) const END_OF_IMAGE: &[u8] = b"end";

/// How the job was started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub ranks: u32,
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub directory: OsString,
    pub preloaded: bool,
    /// The user named the job directory, so it outlasts a success.
    pub named: bool,
    pub transport: Transport,
    pub on_divergence: OnDivergence,
    /// It also names the job, in each of its lines and checkpoints.
    pub started_ns: u64,
    /// The job ran to its end, and there is nothing to resume.
    pub finished: bool,
}

/// The first section of a checkpoint. One section for each item follows, or else an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub job: u64,
    pub rank: Rank,
    /// Which call of `undying_checkpoint` this was, or which image, from 1.
    pub number: u64,
    pub place: Place,
    /// The recorder's position in the journal, and its own state.
    pub journal: Position,
    pub process: Vec<u8>,
    /// The state of MPI's objects.
    pub objects: Vec<u8>,
    /// The program's data: each item's name and size.
    pub items: Vec<(String, u64)>,
    /// The file's kind says so.
    #[serde(skip)]
    pub is_image: bool,
}

impl Checkpoint {
    /// Completes "from its …".
    pub fn name(&self) -> String {
        format!("checkpoint {}{}", if self.is_image { "image " } else { "" }, self.number)
    }

    /// Reads and checks all that follows this section in `file`.
    pub fn verify_rest(&self, file: &mut sealed::Reader) -> Result<(), sealed::Error> {
        self.items.iter().try_for_each(|_| file.stream_section(|_, _| ()).map(drop))?;
        let mut is_whole = !self.is_image;
        while !is_whole {
            is_whole = file.stream_section(|_, _| ())? == END_OF_IMAGE.len() && file.is_at_end();
        }
        Ok(())
    }

    pub fn recovery_point(&self) -> RecoveryPoint {
        let mut needs = self.place.positions(PeerPlace::unreceived);
        needs.push((StreamId::Journal, self.journal));
        RecoveryPoint { needs }
    }
}

/// Where a rank stood in its standard streams at a checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Streams {
    pub marks: Marks,
    /// The unfinished lines of standard output and error, which had not been released.
    pub partial_lines: [Vec<u8>; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineMember {
    pub serial: u64,
    pub streams: Streams,
    pub journal_key: u64,
    pub prologue_ends: Vec<(StreamId, Position)>,
}

/// The first section of a line. Standard input so far follows, and then an archive of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    pub job: u64,
    pub prologue: u64,
    pub members: Vec<LineMember>,
    /// The path and CRC-32 of the command, and of the executable that it came to run.
    pub programs: Vec<(OsString, u32)>,
    /// The stored standard input is all that there was.
    pub input_is_complete: bool,
}

/// A line whose every file has been checked.
pub struct Verified {
    pub generation: u64,
    pub line: Line,
    pub input: Vec<u8>,
    pub checkpoints: Vec<Checkpoint>,
}

#[derive(Clone, Debug)]
pub struct Store(pub PathBuf);

impl Store {
    pub fn manifest(&self) -> PathBuf {
        self.0.join("job")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints")
    }

    /// Where a rank writes, before the launcher gives the checkpoint its serial number.
    pub fn draft(&self, rank: Rank) -> PathBuf {
        self.checkpoints().join(format!("rank-{rank}.draft"))
    }

    pub fn image_draft(&self, rank: Rank) -> PathBuf {
        self.checkpoints().join(format!("rank-{rank}.image.draft"))
    }

    pub fn checkpoint(&self, rank: Rank, serial: u64) -> PathBuf {
        self.checkpoints().join(format!("rank-{rank}.{serial}"))
    }

    pub fn lines(&self) -> PathBuf {
        self.0.join("lines")
    }

    pub fn line(&self, generation: u64) -> PathBuf {
        self.lines().join(format!("line-{generation}"))
    }

    pub fn prologue(&self, generation: u64) -> PathBuf {
        self.lines().join(format!("prologue-{generation}"))
    }

    pub fn read_manifest(&self) -> Result<Manifest, sealed::Error> {
        sealed::Reader::open(&self.manifest(), MANIFEST)?.value()
    }

    pub fn interval(&self) -> PathBuf {
        self.0.join("interval")
    }

    /// Notes that the job takes images, and how often if the user has said.
    pub fn write_interval(&self, interval: Option<Duration>) -> io::Result<()> {
        sealed::commit(&self.interval(), INTERVAL, |file| file.value(&interval))
    }

    /// `None` for a job that takes no images.
    pub fn read_interval(&self) -> Result<Option<Option<Duration>>, sealed::Error> {
        match sealed::Reader::open(&self.interval(), INTERVAL) {
            Err(sealed::Error { fault: sealed::Fault::Missing, .. }) => Ok(None),
            file => file?.value().map(Some),
        }
    }

    /// The generations of the committed lines, oldest first.
    pub fn committed(&self) -> Vec<u64> {
        let generation =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("line-")?.parse().ok();
        let mut found: Vec<_> = fs::read_dir(self.lines())
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(generation)
            .collect();
        found.sort_unstable();
        found
    }

    /// A line's first two sections, and the reader of its archive.
    pub fn open_line(
        &self,
        generation: u64,
    ) -> Result<(Line, Vec<u8>, sealed::Reader), sealed::Error> {
        let mut file = sealed::Reader::open(&self.line(generation), LINE)?;
        Ok((file.value()?, file.section()?, file))
    }

    /// Reads every byte that a line consists of.
    pub fn verify(&self, generation: u64, manifest: &Manifest) -> Result<Verified, sealed::Error> {
        let (job, ranks) = (manifest.started_ns, manifest.ranks);
        let foreign = |path| sealed::Error { path, fault: sealed::Fault::OfAnotherJob };
        let (line, input, mut file) = self.open_line(generation)?;
        if line.job != job || line.members.len() != ranks as usize {
            return Err(foreign(self.line(generation)));
        }
        archive::read(&mut file, ranks, |_, _| ())?;
        archive::read(
            &mut sealed::Reader::open(&self.prologue(line.prologue), PROLOGUE)?,
            ranks,
            |_, _| (),
        )?;
        let checkpoints = Rank::all(ranks).zip(&line.members).map(|(rank, member)| {
            let path = self.checkpoint(rank, member.serial);
            let (checkpoint, mut file) = open_checkpoint(&path)?;
            if (checkpoint.job, checkpoint.rank, checkpoint.place.peers.len())
                != (job, rank, ranks as usize)
            {
                return Err(foreign(path));
            }
            checkpoint.verify_rest(&mut file)?;
            Ok(checkpoint)
        });
        Ok(Verified {
            checkpoints: checkpoints.collect::<Result<_, _>>()?,
            generation,
            line,
            input,
        })
    }
}

/// The rank and serial number in a path that [`Store::checkpoint`] gave.
pub fn parse_checkpoint_path(path: &Path) -> Option<(Rank, u64)> {
    let (rank, serial) = path.file_name()?.to_str()?.strip_prefix("rank-")?.split_once('.')?;
    Some((Rank(rank.parse().ok()?), serial.parse().ok()?))
}

/// A checkpoint's first section, and the reader of its items.
pub fn open_checkpoint(path: &Path) -> Result<(Checkpoint, sealed::Reader), sealed::Error> {
    let (mut file, is_image) = match sealed::Reader::open(path, IMAGE) {
        Err(sealed::Error { fault: sealed::Fault::Foreign(_), .. }) => {
            (sealed::Reader::open(path, CHECKPOINT)?, false)
        }
        file => (file?, true),
    };
    Ok((Checkpoint { is_image, ..file.value()? }, file))
}

/// The CRC-32 of a program or library.
pub fn checksum(file: &File) -> io::Result<u32> {
    let (mut crc, mut buffer, mut offset) = (crc32fast::Hasher::new(), vec![0; 256 << 10], 0);
    loop {
        match file.read_at(&mut buffer, offset)? {
            0 => return Ok(crc.finalize()),
            size => {
                crc.update(&buffer[..size]);
                offset += size as u64;
            }
        }
    }
}
