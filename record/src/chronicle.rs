//! The launcher's side of the record: events as they happen, and at the end, the hosts' shares joined.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use undying_log::sealed;
use undying_protocol::Rank;

use crate::format::{self, Entry, Event, LogSize, MOST_BYTES, Manifest, Part};
use crate::join::{Share, join};
use crate::{Berth, Scribe, monotonic_ns};

/// How much of its standard input a job leaves that was not recorded.
const UNRECORDED_INPUT: u64 = 16 << 20;

/// A job's record while it is being written. If it is dropped unfinished, it is removed.
pub struct Chronicle {
    folder: PathBuf,
    manifest: Manifest,
    /// `None` once a write has failed.
    events: Option<sealed::Writer>,
    warn: fn(String),
    /// Since the job last started. A job's only host has none: it writes the record's own files.
    shares: Vec<Share>,
    shares_ever: u64,
    log_sizes: BTreeMap<usize, LogSize>,
    log_size_due: Duration,
    /// Whether each rank was waiting when the job ended.
    waits: Vec<bool>,
    is_kept: bool,
}

pub(crate) fn complaint(folder: &Path, error: &io::Error) -> String {
    format!("cannot write to {folder:?}: {error}; the record stops here")
}

/// Anything else in the folder is the user's.
fn remove(folder: &Path) {
    Part::ALL.into_iter().for_each(|part| drop(fs::remove_file(part.path_in(folder))));
    let _ = fs::remove_dir_all(folder.join(format::SHARES));
    let _ = fs::remove_dir(folder);
}

impl Chronicle {
    /// Replaces any record in the job's directory. `warn` tells the user.
    pub fn begin(job_dir: &Path, manifest: Manifest, warn: fn(String)) -> io::Result<Chronicle> {
        let folder = format::directory(job_dir);
        let create = || {
            remove(&folder);
            format::create_folder(&folder)?;
            let mut job = Part::Job.create(&folder)?;
            job.value(&manifest).and_then(|()| job.flush())?;
            Part::Events.create(&folder)
        };
        Ok(Chronicle {
            events: Some(create().inspect_err(|_| remove(&folder))?),
            folder,
            manifest,
            warn,
            shares: Vec::new(),
            shares_ever: 0,
            log_sizes: BTreeMap::new(),
            log_size_due: Duration::ZERO,
            waits: Vec::new(),
            is_kept: false,
        })
    }

    fn age(&self) -> Duration {
        Duration::from_nanos(monotonic_ns().saturating_sub(self.manifest.origin_ns))
    }

    pub fn add(&mut self, event: Event) {
        match &event {
            Event::Left(state) => self.waits.push(state.wait.is_some()),
            Event::Restarted { .. } => self.drop_shares(),
            _ => {}
        }
        let entry = Entry { time: self.age(), event };
        let written =
            self.events.as_mut().map(|file| file.value(&entry).and_then(|()| file.flush()));
        if let Some(Err(error)) = written {
            self.events = None;
            (self.warn)(complaint(&self.folder, &error));
        }
    }

    /// Notes one host's part of the log's size. The sum is noted no more often than one host says it.
    pub fn add_log_size(&mut self, host: usize, size: LogSize) {
        self.log_sizes.insert(host, size);
        if self.log_sizes.len() == 1 || self.age() >= self.log_size_due {
            self.log_size_due = self.age() + format::between_samples(self.age());
            self.add_total_log_size();
        }
    }

    fn add_total_log_size(&mut self) {
        self.add(Event::Log(self.log_sizes.values().copied().sum()));
    }

    /// Where one of several hosts is to copy the log of `ranks`, which start there.
    pub fn new_share(&mut self, ranks: &[Rank]) -> Berth {
        self.shares_ever += 1;
        let folder = self.folder.join(format::SHARES).join(self.shares_ever.to_string());
        self.shares.push(Share { folder: folder.clone(), ranks: ranks.to_vec() });
        Berth {
            folder,
            origin: Some(self.manifest.origin_ns.wrapping_sub(self.manifest.started_ns)),
        }
    }

    fn drop_shares(&mut self) {
        self.shares.drain(..).for_each(|share| drop(fs::remove_dir_all(share.folder)));
    }

    /// Completes the record, once every host has closed its side. `only_host` is what a job's only
    /// host gave back then, and `input` gives standard input from an offset on. True if the job was
    /// stopped while every rank waited.
    pub fn finish(
        mut self,
        code: u8,
        only_host: Option<Scribe>,
        mut input: impl FnMut(u64, usize) -> Vec<u8>,
    ) -> bool {
        self.is_kept = true;
        self.add_total_log_size();
        self.add(Event::Ended { code });
        let write = || {
            let (mut file, mut offset) = (Part::Input.create(&self.folder)?, 0);
            while let piece @ [_, ..] = &input(offset, MOST_BYTES)[..]
                && (self.manifest.recorded || offset < UNRECORDED_INPUT)
            {
                file.section(piece)?;
                offset += piece.len() as u64;
            }
            file.flush()?;
            if self.shares.is_empty() {
                return only_host.map_or(Ok(()), Scribe::finish);
            }
            let mut scribe = Scribe::new(&self.folder)?;
            join(&self.shares, &mut scribe)?;
            scribe.finish().map(|()| drop(fs::remove_dir_all(self.folder.join(format::SHARES))))
        };
        let _ = write().inspect_err(|error| (self.warn)(complaint(&self.folder, error)));
        self.waits.len() == self.manifest.ranks as usize && !self.waits.contains(&false)
    }
}

impl Drop for Chronicle {
    fn drop(&mut self) {
        if !self.is_kept {
            remove(&self.folder);
        }
    }
}
