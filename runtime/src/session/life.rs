//! A rank's life: joining its job, catching up after a restart, and leaving.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use undying_log::{AttachError, Descriptors, Host, Seat};
use undying_os::{machine, process};
use undying_protocol::control::{Report, Settings};
use undying_protocol::endpoint::Medium;
use undying_protocol::label::{Call, Labelled};
use undying_protocol::launch::foreign_abi;
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Class, Context, Divergence, Envelope, Pattern, Position, Rank, Tag};
use undying_tether::Tether;

use super::checkpoints::Prologue;
use super::medium::SharedLog;
use super::snapshots::Snapshots;
use super::{Destination, Endpoint, Guard, Session, enter, foreign, stub};
use crate::collective::Strategies;

/// This process took the seat, or is a snapshot of one that did.
static JOINED: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub(super) struct Life {
    /// The thread that initialised MPI, and whether any other has called it.
    pub thread: libc::pthread_t,
    pub many_threads: bool,
    /// Messages received before the recovery point that this incarnation began at.
    pub received_before: u64,
    pub snapshots: Option<Snapshots>,
    pub prologue: Prologue,
    pub prologue_is_unreplayable: bool,
    /// How many checkpoints the program has asked for.
    pub checkpoints: u64,
    pub images: u64,
    pub first_asked_for_image: Option<Duration>,
    /// How many it had asked for at the checkpoint or image that this process went on from.
    pub restored: u64,
    pub finalized: bool,
    pub scratch: Vec<u32>,
    pub notes: super::notes::Notes,
}

#[derive(Debug, thiserror::Error)]
pub enum InitError {
    #[error(transparent)]
    Attach(#[from] &'static AttachError),
    #[error(transparent)]
    Create(#[from] AttachError),
    #[error(
        "this rank has already run an MPI program; start the next one with its own `undying run`"
    )]
    SecondProgram,
    #[error("this process has already joined its job")]
    Twice,
    #[error(
        "this program uses Undying, whose ranks no other launcher can connect; start it with: {0}"
    )]
    Launcher(String),
    #[error(
        "the program uses {library}, the ABI of {vendor}; Undying has MPICH's, so rebuild it with `undying cc` or with MPICH"
    )]
    ForeignAbi { library: String, vendor: &'static str },
}

/// The clock itself, which the program's recorded readings never pass through.
pub(super) fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

/// Runs when the library is loaded, in ranks, wrappers and their children alike.
pub fn on_load() {
    super::thaw_if_ordered();
    {
        let _inside = undying_recorder::enter();
        if let Some(tether) = undying_tether::get() {
            stub::note_origin(tether);
        }
    }
    undying_recorder::start();
}

/// Joins the job, or with no launcher makes a job of one rank.
pub fn init() -> Result<(), InitError> {
    super::thaw_if_ordered();
    undying_recorder::start();
    let mut session = enter();
    if session.endpoint.0.is_some() {
        return Err(InitError::Twice);
    }
    check_abi()?;
    let medium = match undying_tether::attach()? {
        Some(tether) if tether.board().take_seat() => join(tether),
        Some(tether) if tether.board().seat() == Seat::Finished => {
            return Err(InitError::SecondProgram);
        }
        Some(_) => alone()?,
        None => {
            foreign::advice().map_or_else(|| Ok(alone()?), |it| Err(InitError::Launcher(it)))?
        }
    };
    let tether = medium.tether;
    let ranks = tether.map_or(1, |tether| tether.settings().ranks);
    session.endpoint.0 = Some(Endpoint::new(medium, ranks));
    session.life.thread = super::this_thread();
    if let Some(tether) = tether {
        session.objects.strategies = Strategies::new(tether.settings());
        session.settle_in(tether);
    }
    Ok(())
}

/// The launcher checks the program that it is given, but cannot see behind a wrapper.
fn check_abi() -> Result<(), InitError> {
    for library in
        machine::read("/proc/self/maps").lines().filter_map(|line| line.rsplit('/').next())
    {
        if let Some(vendor) = foreign_abi(library) {
            return Err(InitError::ForeignAbi { library: library.to_owned(), vendor });
        }
    }
    Ok(())
}

fn join(tether: &'static Tether) -> SharedLog {
    JOINED.store(true, Relaxed);
    undying_recorder::claim();
    tether.board().claimed.store(true, SeqCst);
    stub::leave_behind_if_wrapped(tether);
    show_lines_as_they_come();
    SharedLog::new(&tether.host, tether.rank, Some(tether))
}

/// Standard output is a pipe, on which the C library would hold back whole kilobytes.
fn show_lines_as_they_come() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: with no buffer of ours, glibc only changes the stream's mode.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
}

/// A log that is only a channel: nothing recovers from it, so nothing is kept.
fn alone() -> Result<SharedLog, AttachError> {
    let settings = Settings { ranks: 1, log_memory: u64::MAX, ..Settings::default() };
    let (host, _) = Host::create(settings, Descriptors::default())?;
    let needs = StreamId::all(1).map(|stream| (stream, Position::END)).collect();
    host.publish_snapshot(Rank(0), &RecoveryPoint { needs });
    Ok(SharedLog::new(Box::leak(Box::new(Arc::new(host))), Rank(0), None))
}

/// This process's rank, and the size of its job. Only after [`init`].
pub fn rank_and_size(session: &Session) -> (Rank, u32) {
    (session.endpoint.medium.rank, session.endpoint.ranks())
}

impl Session {
    /// Begins the rank's life on this host, in `MPI_Init` or after loading an image.
    pub(super) fn settle_in(&mut self, tether: &'static Tether) {
        let settings = tether.settings();
        self.endpoint.medium.crowded = tether.host.is_crowded();
        self.begin_incarnation(tether);
        if !settings.solo {
            self.start_snapshots(tether);
        }
    }

    pub(super) fn begin_incarnation(&mut self, tether: &Tether) {
        tether.ask(Report::Joined { pid: process::real_pid() });
        // The last incarnation may have died between publishing a flit and alerting the daemon.
        tether.host.wake_daemon(tether.rank);
        self.endpoint.medium.sockets.open(tether);
        self.endpoint.medium.recovering = tether.board().recovering.load(SeqCst);
    }

    /// Reports the end of a recovery, once nothing is left to replay.
    #[cold]
    pub(super) fn watch_recovery(&mut self, received_all: bool) {
        self.note_replay();
        let endpoint = &mut *self.endpoint;
        let Some(tether) = endpoint.medium.tether else { return };
        tether.messages_replaying.store(
            endpoint.is_replaying() && endpoint.is_bound_by_log() && endpoint.medium.in_step,
            Relaxed,
        );
        if received_all && endpoint.has_caught_up() {
            self.end_recovery(tether);
        }
    }

    fn end_recovery(&mut self, tether: &Tether) {
        let traffic = self.endpoint.traffic();
        self.endpoint.medium.recovering = false;
        tether.messages_replaying.store(false, Relaxed);
        tether.board().recovering.store(false, SeqCst);
        tether.board().from_line.store(false, SeqCst);
        tether.report(Report::Recovered {
            messages: traffic.received,
            bytes: traffic.received_bytes,
        });
    }
}

impl Guard {
    /// A dissemination barrier: programs count on nobody leaving before all have come.
    fn meet_to_finalize(&mut self) {
        let (Rank(rank), size) = rank_and_size(self);
        self.note_collective(Call::Finalize, None);
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < size) {
            let envelope = |peer| Envelope {
                peer: Rank(peer % size),
                context: Context::FINALIZE,
                tag: Tag(0),
                class: Class::Collective,
            };
            self.endpoint.send(envelope(rank + distance), &Labelled::signal(Call::Finalize));
            self.receive(
                Pattern::exactly(&envelope(rank + size - distance)),
                Destination::default(),
            );
        }
    }
}

/// Leaves the job. The rank's log stays with the agent until every rank is through.
pub fn finalize() {
    let mut session = enter();
    if let Err(refusal) = session.drain_all() {
        abort(1, &format!("the rank cannot leave its job: {refusal}"));
    }
    session.meet_to_finalize();
    let notebook = session.endpoint.medium.notebook;
    session.objects.strategies.statistics.publish(notebook);
    session.endpoint.medium.sockets.give_back();
    (session.life.snapshots, session.life.finalized) = (None, true);
    session.endpoint.check_nothing_is_missing();
    if session.endpoint.is_replaying() {
        let divergence = Divergence::new("MPI_Finalize", "more messages", "the end of the run");
        session.endpoint.medium.diverged(divergence);
    }
    if let Some(tether) = session.endpoint.medium.tether {
        if session.endpoint.medium.recovering {
            session.end_recovery(tether);
        }
        tether.report(Report::Finalized);
    }
}

/// Ends the whole job with `code`. It takes no lock, so it may be called from anywhere.
pub fn abort(code: i32, reason: &str) -> ! {
    // SAFETY: a null stream asks libc to flush them all.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let _inside = undying_recorder::enter();
    let is_rank = |tether: &&Tether| tether.board().seat() == Seat::Open || JOINED.load(Relaxed);
    if let Some(tether) = undying_tether::get().filter(is_rank) {
        tether.abort(code, reason);
    }
    eprintln!("undying: {reason}");
    process::exit_now(code)
}

/// Tells the user something, once per job however many ranks say it.
pub fn notice(text: String) {
    match undying_tether::get() {
        Some(tether) => tether.notice(text),
        None => eprintln!("undying: {text}"),
    }
}

/// Seconds since some fixed moment. A replay gets the same readings.
pub fn wtime() -> f64 {
    let _inside = undying_recorder::enter();
    undying_recorder::wtime()
}
