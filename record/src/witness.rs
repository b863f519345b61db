//! A host's side of the record: what its ranks do, and a thread that follows their logs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use undying_log::Host;
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use crate::chronicle::complaint;
use crate::copier::{Copier, Extent};
use crate::format::{self, Event, LogSize, Origin};
use crate::{Scribe, monotonic_ns, observe};

/// The ends of the streams, which a kill of the agent would lose, are copied this often at first,
/// and then less and less.
const FIRST_SETTLING: Duration = Duration::from_millis(500);
const BETWEEN_PASSES: Duration = Duration::from_millis(2);
/// After this many of a rank's snapshots or checkpoints, fewer and fewer are noted.
const NOTED: u64 = 256;

/// What a host tells the launcher's [`crate::Chronicle`].
#[derive(Serialize, Deserialize)]
pub enum Testimony {
    Event(Event),
    LogSize(LogSize),
    /// For the user.
    Complaint(String),
}

/// Where the logs of ranks that start together are copied to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Berth {
    pub folder: PathBuf,
    /// On several hosts: the launcher's monotonic clock, in which the timeline is kept, less the
    /// time since 1970, on which hosts agree. Both are in ns, and the difference wraps.
    pub origin: Option<u64>,
}

/// What the agent and its thread share.
struct Desk {
    host: Arc<Host>,
    began: Instant,
    tell: Box<dyn Fn(Testimony) + Send + Sync>,
    /// An environment may hold secrets, so they stay here until the record is known to be wanted.
    origins: Mutex<Vec<Origin>>,
}

impl Desk {
    fn origins(&self) -> MutexGuard<'_, Vec<Origin>> {
        self.origins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn log_size(&self) -> LogSize {
        let of = |rank| LogSize {
            memory: self.host.resident_bytes(rank),
            disk: self.host.spilled_bytes(rank),
            trimmed: self.host.trimmed_bytes(rank),
        };
        self.host.ranks_here().map(of).sum()
    }

    /// Lets the log be trimmed as if the job were not recorded.
    fn abandon_copy(&self, error: &io::Error) {
        let folder = format::directory(&self.host.settings.job_dir);
        (self.tell)(Testimony::Complaint(complaint(&folder, error)));
        for owner in self.host.ranks_here() {
            for stream in StreamId::all(self.host.settings.ranks) {
                self.host.publish_recorded(owner, stream, Position::END);
            }
        }
    }

    /// True if there may be more to copy. After a failure no copier is left.
    fn pass(&self, copiers: &mut Vec<Copier>, extent: Extent) -> bool {
        let pass = |copier: &mut Copier| {
            copier.add_origins(&mut self.origins())?;
            copier.pass(extent)
        };
        match copiers.iter_mut().map(pass).collect::<io::Result<Vec<bool>>>() {
            Ok(behind) => behind.contains(&true),
            Err(error) => {
                self.abandon_copy(&error);
                copiers.clear();
                false
            }
        }
    }

    /// Runs until `stop` is closed.
    fn follow(&self, mut copiers: Vec<Copier>, stop: Receiver<()>) -> Vec<Copier> {
        let age = self.began.elapsed();
        let (mut sample_due, mut settling_due) =
            (age + format::between_samples(age), FIRST_SETTLING);
        let (mut size, mut pause) = (LogSize::default(), Duration::ZERO);
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let (age, began) = (self.began.elapsed(), Instant::now());
            if age >= sample_due {
                if std::mem::replace(&mut size, self.log_size()) != size {
                    (self.tell)(Testimony::LogSize(size));
                }
                sample_due = age + format::between_samples(age).max(50 * began.elapsed());
            }
            pause = sample_due.saturating_sub(age);
            let extent = if age >= settling_due { Extent::Settled } else { Extent::Closed };
            if self.pass(&mut copiers, extent) {
                pause = Duration::ZERO;
            } else if !copiers.is_empty() {
                pause = BETWEEN_PASSES.max(began.elapsed()).min(pause);
            }
            if extent == Extent::Settled {
                settling_due = age + FIRST_SETTLING.max(age / 16);
            }
        }
        copiers
    }
}

pub struct Witness {
    desk: Arc<Desk>,
    follower: Option<(Sender<()>, JoinHandle<Vec<Copier>>)>,
    /// That of the last ranks to start.
    berth: Option<Berth>,
    has_origin: BTreeSet<Rank>,
    snapshots: BTreeMap<Rank, u64>,
    /// What it has written, once it is closed.
    scribe: Option<Scribe>,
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

impl Witness {
    /// `host` is the agent's, and has [`Host::give_up`] for its losses.
    pub fn new(host: Arc<Host>, tell: impl Fn(Testimony) + Send + Sync + 'static) -> Witness {
        let desk =
            Desk { host, began: Instant::now(), tell: Box::new(tell), origins: Mutex::default() };
        Witness {
            desk: Arc::new(desk),
            follower: None,
            berth: None,
            has_origin: BTreeSet::new(),
            snapshots: BTreeMap::new(),
            scribe: None,
        }
    }

    pub fn add(&self, event: Event) {
        (self.desk.tell)(Testimony::Event(event));
    }

    fn stop_following(&mut self) -> Vec<Copier> {
        let Some((stop, thread)) = self.follower.take() else { return Vec::new() };
        drop(stop);
        thread.join().unwrap_or_default()
    }

    fn go_on_following(&mut self, copiers: Vec<Copier>) {
        let ((stop, stopped), desk) = (mpsc::channel(), self.desk.clone());
        match std::thread::Builder::new().spawn(move || desk.follow(copiers, stopped)) {
            Ok(thread) => self.follower = Some((stop, thread)),
            Err(error) => self.desk.abandon_copy(&error),
        }
    }

    /// Follows the logs of ranks that are about to start here, from their beginning.
    pub fn follow(&mut self, ranks: &[Rank], berth: Berth) {
        let mut copiers = self.stop_following();
        if self.desk.host.settings.record {
            let copier = Copier::new(self.desk.host.clone(), ranks.to_vec(), &berth);
            copiers.extend(copier.inspect_err(|error| self.desk.abandon_copy(error)));
        }
        self.berth = Some(berth);
        self.go_on_following(copiers);
    }

    /// Copies the rest of the logs of ranks that have stopped here for good.
    pub fn see_off(&mut self, ranks: &[Rank]) {
        let mut copiers = self.stop_following();
        if let Err(error) = copiers.iter_mut().try_for_each(|copier| copier.see_off(ranks)) {
            self.desk.abandon_copy(&error);
            copiers.clear();
        }
        self.has_origin.retain(|rank| !ranks.contains(rank));
        self.go_on_following(copiers);
    }

    /// Call before the log is emptied.
    pub fn forget_log(&mut self) {
        self.stop_following();
        self.has_origin.clear();
        self.desk.origins().clear();
    }

    /// `pid` waits for an answer, so it is still the process that it says.
    pub fn joined(&mut self, rank: Rank, pid: i32) {
        let incarnation = self.desk.host.board(rank).started().incarnation;
        self.add(Event::Joined { rank, incarnation, pid });
        if !self.has_origin.contains(&rank)
            && let Ok(origin) = read_origin(rank, pid)
        {
            self.has_origin.insert(rank);
            self.desk.origins().push(origin);
        }
    }

    pub fn snapshot_taken(&mut self, rank: Rank) {
        self.desk.host.notebook(rank).snapshot_time().store(monotonic_ns(), Relaxed);
        let number = *self.snapshots.entry(rank).and_modify(|count| *count += 1).or_insert(1);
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

    /// Tells how the job's end found the ranks, and copies what is left of their logs. None is alive.
    pub fn close(&mut self) {
        let (mut copiers, desk) = (self.stop_following(), self.desk.clone());
        for state in desk.host.ranks_here().map(|rank| observe(&desk.host, rank)) {
            let (rank, usage) = (state.rank, desk.host.notebook(state.rank).usage());
            if !usage.is_empty() {
                self.add(Event::Strategies { rank, usage });
            }
            self.add(Event::Left(Box::new(state)));
        }
        (desk.tell)(Testimony::LogSize(desk.log_size()));
        while desk.pass(&mut copiers, Extent::All) {}
        if let Some(berth) = self.berth.as_ref().filter(|_| !desk.host.settings.record) {
            let copy_tails = || {
                let mut copier =
                    Copier::new(desk.host.clone(), desk.host.ranks_here().collect(), berth)?;
                copier.add_origins(&mut desk.origins())?;
                copier.copy_tails().map(|()| copier)
            };
            copiers.extend(copy_tails().inspect_err(|error| desk.abandon_copy(error)));
        }
        self.scribe = copiers.pop().map(|copier| copier.scribe);
    }

    /// On a job's only host, this goes to [`crate::Chronicle::finish`].
    pub fn into_scribe(mut self) -> Option<Scribe> {
        self.stop_following();
        self.scribe
    }
}
