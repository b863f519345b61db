//! The launcher's side of the record: events as they happen, and a thread that follows the log.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use undying_log::{Host, sealed};
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use crate::copier::{Copier, Extent};
use crate::format::{self, Entry, Event, LogSize, MOST_BYTES, Manifest, Origin, Part};
use crate::{monotonic_ns, observe};

/// The log's size is noted this often at first, and then less and less.
const FIRST_SAMPLES: Duration = Duration::from_millis(100);
/// The same for the ends of the streams, which a kill of the launcher would otherwise lose.
const FIRST_SETTLING: Duration = Duration::from_millis(500);
const BETWEEN_PASSES: Duration = Duration::from_millis(2);
/// After this many of a rank's snapshots or checkpoints, fewer and fewer are noted.
const NOTED: u64 = 256;
/// How much of its standard input a job leaves that was not recorded.
const UNRECORDED_INPUT: u64 = 16 << 20;

/// What the launcher and its thread share.
struct Desk {
    host: Arc<Host>,
    job_dir: PathBuf,
    origin_ns: u64,
    /// `None` once a write has failed.
    events: Mutex<Option<sealed::Writer>>,
    warn: fn(String),
}

impl Desk {
    fn events(&self) -> MutexGuard<'_, Option<sealed::Writer>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn age(&self) -> Duration {
        Duration::from_nanos(monotonic_ns().saturating_sub(self.origin_ns))
    }

    fn add(&self, event: Event) {
        let mut events = self.events();
        let entry = Entry { time: self.age(), event };
        if let Some(Err(error)) =
            events.as_mut().map(|file| file.value(&entry).and_then(|()| file.flush()))
        {
            *events = None;
            self.complain(&error);
        }
    }

    fn complain(&self, error: &io::Error) {
        let directory = format::directory(&self.job_dir);
        (self.warn)(format!("cannot write to {directory:?}: {error}; the record stops here"));
    }

    fn log_size(&self) -> LogSize {
        let sum =
            |size: fn(&Host, Rank) -> u64| self.host.ranks().map(|r| size(&self.host, r)).sum();
        LogSize {
            memory: sum(Host::resident_bytes),
            disk: sum(Host::spilled_bytes),
            trimmed: sum(Host::trimmed_bytes),
        }
    }

    /// Lets the log be trimmed as if the job were not recorded.
    fn abandon_copy(&self, error: &io::Error) {
        self.complain(error);
        for owner in self.host.ranks() {
            for stream in StreamId::all(self.host.settings.ranks) {
                self.host.publish_recorded(owner, stream, Position::END);
            }
        }
    }

    /// Runs until `stop` is closed. Returns the copier, unless there is none or it has failed.
    fn follow(&self, stop: Receiver<()>) -> Option<Copier> {
        let copier =
            self.host.settings.record.then(|| Copier::new(self.host.clone(), &self.job_dir));
        let mut copier = copier.and_then(|new| new.inspect_err(|e| self.abandon_copy(e)).ok());
        let (mut sample_due, mut settling_due) = (self.age() + FIRST_SAMPLES, FIRST_SETTLING);
        let (mut size, mut pause) = (LogSize::default(), Duration::ZERO);
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let (age, began) = (self.age(), Instant::now());
            if age >= sample_due {
                if std::mem::replace(&mut size, self.log_size()) != size {
                    self.add(Event::Log(size));
                }
                sample_due = age + FIRST_SAMPLES.max(age / 200).max(50 * began.elapsed());
            }
            pause = sample_due.saturating_sub(age);
            let extent = if age >= settling_due { Extent::Settled } else { Extent::Closed };
            match copier.as_mut().map(|copier| copier.pass(extent)) {
                Some(Ok(true)) => pause = Duration::ZERO,
                Some(Ok(false)) => pause = BETWEEN_PASSES.max(began.elapsed()).min(pause),
                Some(Err(error)) => {
                    self.abandon_copy(&error);
                    copier = None;
                }
                None => {}
            }
            if extent == Extent::Settled {
                settling_due = age + FIRST_SETTLING.max(age / 16);
            }
        }
        copier
    }
}

/// A job's record while it is being written. If it is dropped unfinished, it is removed.
pub struct Chronicle {
    desk: Arc<Desk>,
    follower: Option<(Sender<()>, JoinHandle<Option<Copier>>)>,
    /// An environment may hold secrets, so they stay in memory until the record is known to be wanted.
    origins: Vec<Origin>,
    origins_file: sealed::Writer,
    has_origin: Vec<bool>,
    snapshots: Vec<u64>,
    is_kept: bool,
}

fn remove(job_dir: &Path) {
    Part::ALL.into_iter().for_each(|part| drop(fs::remove_file(part.path(job_dir))));
    let _ = fs::remove_dir(format::directory(job_dir));
}

fn is_noted(number: u64) -> bool {
    number.is_multiple_of((number.next_power_of_two() / NOTED).max(1))
}

fn read_origin(rank: Rank, pid: i32) -> io::Result<Origin> {
    let strings = |name: &str| -> io::Result<Vec<OsString>> {
        let bytes = fs::read(format!("/proc/{pid}/{name}"))?;
        let joined = bytes.strip_suffix(b"\0").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(joined.split(|&byte| byte == 0).map(|text| OsStr::from_bytes(text).into()).collect())
    };
    let executable = fs::read_link(format!("/proc/{pid}/exe"))?.into();
    Ok(Origin {
        rank,
        executable,
        arguments: strings("cmdline")?,
        environment: strings("environ")?,
    })
}

impl Chronicle {
    /// Replaces any record in the job's directory. `host` is the agent's, and has [`Host::give_up`]
    /// for its losses. `warn` tells the user.
    pub fn begin(host: Arc<Host>, manifest: Manifest, warn: fn(String)) -> io::Result<Chronicle> {
        let (job_dir, ranks) = (host.settings.job_dir.clone(), manifest.ranks as usize);
        let create = || {
            remove(&job_dir);
            DirBuilder::new().recursive(true).mode(0o700).create(format::directory(&job_dir))?;
            let mut job = Part::Job.create(&job_dir)?;
            job.value(&manifest).and_then(|()| job.flush())?;
            Ok((Part::Events.create(&job_dir)?, Part::Origins.create(&job_dir)?))
        };
        let (events, origins_file) = create().inspect_err(|_: &io::Error| remove(&job_dir))?;
        let events = Mutex::new(Some(events));
        Ok(Chronicle {
            desk: Arc::new(Desk { host, job_dir, origin_ns: manifest.origin_ns, events, warn }),
            follower: None,
            origins: Vec::new(),
            origins_file,
            has_origin: vec![false; ranks],
            snapshots: vec![0; ranks],
            is_kept: false,
        })
    }

    pub fn add(&self, event: Event) {
        self.desk.add(event);
    }

    /// Starts to follow the log, from its start. What was copied of an earlier log is dropped.
    pub fn follow(&mut self) {
        self.stop_following();
        let ((stop, stopped), desk) = (mpsc::channel(), self.desk.clone());
        match std::thread::Builder::new().spawn(move || desk.follow(stopped)) {
            Ok(thread) => self.follower = Some((stop, thread)),
            Err(error) => self.desk.abandon_copy(&error),
        }
    }

    fn stop_following(&mut self) -> Option<Copier> {
        let (stop, thread) = self.follower.take()?;
        drop(stop);
        thread.join().ok()?
    }

    /// Call before the log is emptied.
    pub fn restarting(&mut self, reason: String) {
        self.stop_following();
        self.has_origin.fill(false);
        self.origins.clear();
        self.add(Event::Restarted { reason });
    }

    /// `pid` waits for an answer, so it is still the process that it says.
    pub fn joined(&mut self, rank: Rank, pid: i32) {
        let incarnation = self.desk.host.board(rank).started().incarnation;
        self.add(Event::Joined { rank, incarnation, pid });
        if !self.has_origin[rank.index()]
            && let Ok(origin) = read_origin(rank, pid)
        {
            self.has_origin[rank.index()] = true;
            self.origins.push(origin);
            if self.desk.host.settings.record {
                let _ = self.write_origins();
            }
        }
    }

    fn write_origins(&mut self) -> io::Result<()> {
        self.origins.drain(..).try_for_each(|origin| self.origins_file.value(&origin))?;
        self.origins_file.flush()
    }

    pub fn snapshot_taken(&mut self, rank: Rank) {
        self.desk.host.notebook(rank).snapshot_time().store(monotonic_ns(), Relaxed);
        self.snapshots[rank.index()] += 1;
        let number = self.snapshots[rank.index()];
        if is_noted(number) {
            self.add(Event::Snapshot { rank, number });
        }
    }

    pub fn checkpoint_taken(&self, rank: Rank, number: u64) {
        if is_noted(number) {
            self.add(Event::Checkpoint { rank, number });
        }
    }

    pub fn snapshot_gone(&self, rank: Rank) {
        self.desk.host.notebook(rank).snapshot_time().store(0, Relaxed);
    }

    /// Completes the record, once no rank is alive. `input` gives standard input from an offset on.
    /// True if the job was stopped while every rank waited.
    pub fn finish(mut self, code: u8, mut input: impl FnMut(u64, usize) -> Vec<u8>) -> bool {
        self.is_kept = true;
        let (followed, desk) = (self.stop_following(), self.desk.clone());
        let mut is_stuck = true;
        for state in desk.host.ranks().map(|rank| observe(&desk.host, rank)) {
            is_stuck &= state.wait.is_some();
            let (rank, usage) = (state.rank, desk.host.notebook(state.rank).usage());
            if !usage.is_empty() {
                desk.add(Event::Strategies { rank, usage });
            }
            desk.add(Event::Left(Box::new(state)));
        }
        desk.add(Event::Log(desk.log_size()));
        desk.add(Event::Ended { code });
        let is_recorded = desk.host.settings.record;
        let write = || {
            self.write_origins()?;
            let (mut file, mut offset) = (Part::Input.create(&desk.job_dir)?, 0);
            while let piece @ [_, ..] = &input(offset, MOST_BYTES)[..]
                && (is_recorded || offset < UNRECORDED_INPUT)
            {
                file.section(piece)?;
                offset += piece.len() as u64;
            }
            file.flush()?;
            match followed {
                Some(mut copier) => {
                    while copier.pass(Extent::All)? {}
                    copier.finish()
                }
                None if is_recorded => Ok(()),
                None => {
                    let mut copier = Copier::new(desk.host.clone(), &desk.job_dir)?;
                    copier.copy_tails().and_then(|()| copier.finish())
                }
            }
        };
        let _ = write().inspect_err(|error| desk.complain(error));
        is_stuck
    }
}

impl Drop for Chronicle {
    fn drop(&mut self) {
        self.stop_following();
        if !self.is_kept {
            remove(&self.desk.job_dir);
        }
    }
}
