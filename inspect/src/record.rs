//! A job's record, opened for reading. Damage is noted and stepped over.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use undying_checkpoint::store::Store;
use undying_launcher::MAX_RANKS;
use undying_log::sealed::{self, Fault};
use undying_protocol::notes::Moment;
use undying_protocol::{Rank, control};
use undying_record::format::{self, Entry, IndexHead, MOST_BYTES, Manifest, Origin, Part};

use crate::damage::{Damage, Harm};
use crate::{Error, text};

/// More damaged places than this are not worth listing.
const MOST_DAMAGE: usize = 1000;

pub struct Record {
    pub job_dir: PathBuf,
    pub manifest: Manifest,
    /// `None` if the job is running, or its launcher was killed.
    pub head: Option<IndexHead>,
    damage: RefCell<Vec<Damage>>,
}

/// What the job's other manifest says, for when the record's own is damaged.
fn substitute_manifest(job_dir: &Path) -> Option<Manifest> {
    let job = Store(job_dir.to_owned()).read_manifest().ok()?;
    Some(Manifest {
        command: [job.program].into_iter().chain(job.arguments).collect(),
        directory: job.directory,
        ranks: job.ranks,
        host: "?".into(),
        started_ns: job.started_ns,
        ..Manifest::default()
    })
}

impl Record {
    pub fn open(job_dir: &Path) -> Result<Record, Error> {
        let not_a_job = |why: String| Error::NotAJob(job_dir.to_owned(), why);
        let mut entries = job_dir.read_dir().map_err(|error| not_a_job(error.to_string()))?;
        if !format::directory(job_dir).exists() {
            return Err(match Store(job_dir.to_owned()).read_manifest() {
                Ok(_) => Error::NoRecord(job_dir.to_owned()),
                Err(error) if matches!(error.fault, Fault::Newer { .. }) => error.into(),
                Err(_) if entries.next().is_none() => not_a_job("it is empty".into()),
                Err(_) => not_a_job("it has no record/ folder".into()),
            });
        }
        let mut damage = Vec::new();
        let manifest = match Part::Job.open(job_dir).and_then(|mut file| file.value::<Manifest>()) {
            Ok(manifest) => manifest,
            Err(error) if matches!(error.fault, Fault::Newer { .. }) => return Err(error.into()),
            Err(error) => match substitute_manifest(job_dir) {
                Some(manifest) => {
                    damage.push(error.into());
                    manifest
                }
                None => return Err(error.into()),
            },
        };
        if !(1..=MAX_RANKS).contains(&manifest.ranks) {
            return Err(not_a_job(format!("it claims {} ranks", manifest.ranks)));
        }
        let head = Part::Index.open(job_dir).and_then(|mut file| file.value());
        let head = head.map_err(|error| match error.fault {
            Fault::Missing => {}
            _ => damage.push(error.into()),
        });
        let (job_dir, damage) = (job_dir.to_owned(), RefCell::new(damage));
        Ok(Record { job_dir, manifest, head: head.ok(), damage })
    }

    pub fn check_rank(&self, rank: u32) -> Result<Rank, Error> {
        let ranks = self.manifest.ranks;
        if rank < ranks { Ok(Rank(rank)) } else { Err(Error::NoSuchRank { rank, ranks }) }
    }

    pub fn note(&self, damage: impl Into<Damage>) {
        let (new, mut all) = (damage.into(), self.damage.borrow_mut());
        // One tear shows both in the file's length and in its last section.
        let is_same = |old: &&mut Damage| {
            (old.harm, &old.file) == (new.harm, &new.file)
                && (new.harm == Harm::TornTail
                    || old.offset == new.offset
                        && (new.offset.is_some() || old.detail == new.detail))
        };
        if let Some(old) = all.iter_mut().find(is_same) {
            old.offset = old.offset.min(new.offset);
        } else if all.len() < MOST_DAMAGE {
            all.push(new);
        }
    }

    /// What has been met so far.
    pub fn damage(&self) -> Vec<Damage> {
        self.damage.borrow().clone()
    }

    pub fn path(&self, part: Part) -> PathBuf {
        part.path(&self.job_dir)
    }

    fn written_length(&self, part: Part) -> Option<u64> {
        self.head.as_ref()?.lengths.get(Part::ALL.iter().position(|&it| it == part)?).copied()
    }

    /// A record that is not finished may lack any part.
    pub fn file(&self, part: Part) -> Option<sealed::Reader> {
        let file = part.open(&self.job_dir).map_err(|error| {
            if self.head.is_some() || !matches!(error.fault, Fault::Missing) {
                self.note(error);
            }
        });
        let (length, path) = (file.as_ref().ok()?.length(), self.path(part));
        match self.written_length(part) {
            Some(written) if length < written => self.note(Damage::torn(path, length)),
            Some(written) if length > written => {
                self.note(Damage::corruption(path, written, "bytes were added after its end"));
            }
            _ => {}
        }
        file.ok()
    }

    /// Notes a fault in `file`, and moves on to an intact section of at most `most` bytes.
    pub fn step_over(
        &self,
        part: Part,
        file: &mut sealed::Reader,
        error: sealed::Error,
        most: usize,
    ) {
        let is_whole = self.written_length(part).is_some_and(|written| file.length() >= written);
        // A damaged size can make a section seem to run past the end.
        match (file.recover(most), &error.fault) {
            (Ok(goes_on), &Fault::Truncated(offset)) if goes_on || is_whole => {
                self.note(Damage::wrong_size(error.path, offset));
            }
            (Ok(_), _) => self.note(error),
            (Err(unreadable), _) => {
                self.note(unreadable);
                let _ = file.seek(u64::MAX);
            }
        }
    }

    /// Shows `visit` each intact section of a part. It returns false for one that makes no sense.
    pub fn sections(
        &self,
        part: Part,
        mut visit: impl FnMut(&[u8]) -> io::Result<bool>,
    ) -> io::Result<()> {
        let Some(mut file) = self.file(part) else { return Ok(()) };
        let most = if part == Part::Origins { control::MAX_ENCODED as usize } else { MOST_BYTES };
        let (bar, mut bytes) = (text::progress("Reading", file.length()), Vec::new());
        while !file.is_at_end() {
            match file.section_into(&mut bytes, most) {
                Ok(()) if visit(&bytes)? => {}
                Ok(()) => self.note(file.damaged()),
                Err(error) => self.step_over(part, &mut file, error, most),
            }
            bar.set_position(file.offset());
        }
        Ok(())
    }

    fn values<T: DeserializeOwned>(
        &self,
        part: Part,
        mut visit: impl FnMut(T) -> io::Result<()>,
    ) -> io::Result<()> {
        self.sections(part, |bytes| match control::decode(bytes) {
            Ok(value) => visit(value).map(|()| true),
            Err(_) => Ok(false),
        })
    }

    pub fn events(&self, visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<()> {
        self.values(Part::Events, visit)
    }

    /// How the rank began since the job last started.
    pub fn origin(&self, rank: Rank) -> io::Result<Option<Origin>> {
        let mut found = None;
        self.values(Part::Origins, |origin: Origin| {
            found = Some(origin).filter(|origin| origin.rank == rank).or(found.take());
            Ok(())
        })?;
        Ok(found)
    }

    /// Each rank's moments come in order, with times in ns since the job's start.
    pub fn moments(&self, mut visit: impl FnMut(Rank, Moment) -> io::Result<()>) -> io::Result<()> {
        self.sections(Part::Timeline, |bytes| {
            let Some((rank, words)) = bytes.as_chunks::<8>().0.split_first() else {
                return Ok(false);
            };
            let rank = u32::try_from(u64::from_le_bytes(*rank)).ok();
            let Some(rank) = rank.and_then(|rank| self.check_rank(rank).ok()) else {
                return Ok(false);
            };
            for packed in words.as_chunks().0 {
                let mut moment = Moment::unpack(packed.map(u64::from_le_bytes));
                moment.time = moment.time.saturating_sub(self.manifest.origin_ns);
                visit(rank, moment)?;
            }
            Ok(true)
        })
    }
}
