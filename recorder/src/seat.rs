//! Which of the processes that load us is the rank.
//!
//! Until `MPI_Init` nobody knows, so each records provisionally:
//! - One whose command is that of the rank's journal replays it from its first instruction.
//! - The process that the daemon started writes straight into an empty journal, so that a kill before
//!   `MPI_Init` is replayed too. When it forks or execs it may be a wrapper, and takes its record back.
//! - Any other keeps its record to itself, and installs it if it reaches `MPI_Init`.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};

use undying_log::Seat;
use undying_os::process::real_pid;
use undying_protocol::Position;

use crate::job::Table;
use crate::journal::{self, Journal};
use crate::state::{self, Recorder};
use crate::{across, cpu, dispatch, identity, job, thread, vdso};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Mode {
    Unstarted,
    /// Outside a job, or in a program that cannot live with dispatch.
    Inert,
    /// Not the rank, but its child or a wrapper that waits for it.
    Bystander,
    Recording,
}

static MODE: AtomicU8 = AtomicU8::new(Mode::Unstarted as u8);
/// This process, or the one that it is a fork of, began while the seat was open.
static WAS_CANDIDATE: AtomicBool = AtomicBool::new(false);
static HOLDS_JOURNAL: AtomicBool = AtomicBool::new(false);
/// Set at `MPI_Init`, to the flag that says whether the rank's messages are still being regenerated.
static CLAIMED: OnceLock<&'static AtomicBool> = OnceLock::new();

#[inline]
pub fn mode() -> Mode {
    [Mode::Unstarted, Mode::Inert, Mode::Bystander, Mode::Recording]
        [usize::from(MODE.load(Relaxed) & 3)]
}

pub fn stop_recording(mode: Mode) {
    MODE.store(mode as u8, Relaxed);
    HOLDS_JOURNAL.store(false, Relaxed);
    cpu::thread_state().is_journalled.set(false);
}

/// Whether the rank's journal and board are this process's to write.
pub fn holds_journal() -> bool {
    HOLDS_JOURNAL.load(Relaxed)
}

pub fn is_claimed() -> bool {
    CLAIMED.get().is_some()
}

pub fn is_regenerating() -> bool {
    CLAIMED.get().is_some_and(|flag| flag.load(Relaxed))
}

/// Whether an earlier life of the rank has been through `MPI_Init`, or this one has.
pub fn is_settled() -> bool {
    is_claimed() || job::tether().board().claimed.load(SeqCst)
}

pub fn is_open() -> bool {
    job::tether().board().seat() == Seat::Open
}

pub fn is_anothers() -> bool {
    !is_claimed() && !is_open()
}

/// Whether this process is neither known to be the rank, nor was started by it after `MPI_Init`.
pub fn may_be_wrapper() -> bool {
    !is_claimed() && WAS_CANDIDATE.load(Relaxed) && !(holds_journal() && is_settled())
}

/// Whether a recovery may still have to reckon with what this process does.
pub fn has_job_to_protect() -> bool {
    !job::is_solo() && job::tether().board().seat() != Seat::Finished
}

/// Names this process's command. A program that has executed itself again is another command.
pub fn command_key() -> u64 {
    static KEY: OnceLock<u64> = OnceLock::new();
    *KEY.get_or_init(|| {
        let (board, first, again) =
            (job::tether().board(), command_line(), job::key_of(command_line()));
        // A stub starts the second of the two directly.
        let is_stubs = board.stub.load(SeqCst) != 0 && board.journal_key.load(SeqCst) == again;
        if is_stubs || Table::Execs.own().load(SeqCst) == exec_mark() { again } else { first }
    })
}

/// As it was at the first call: programs may write over their arguments.
fn command_line() -> u64 {
    static HASH: OnceLock<u64> = OnceLock::new();
    let program = || std::fs::read_link("/proc/self/exe").unwrap_or_default();
    *HASH.get_or_init(|| {
        job::key_of((program(), std::fs::read("/proc/self/cmdline").unwrap_or_default()))
    })
}

fn exec_mark() -> u64 {
    job::key_of((real_pid(), command_line()))
}

pub fn note_exec() {
    Table::Execs.own().store(exec_mark(), SeqCst);
}

/// Whether this process is the rank's program, and is to run none of it.
pub fn is_wanted_as_stub() -> bool {
    let board = job::tether().board();
    board.stub_wanted.load(SeqCst) && board.journal_key.load(SeqCst) == command_key()
}

/// Whether this process is the rank's program, and is to load an image instead of running.
pub fn is_wanted_for_image() -> bool {
    let board = job::tether().board();
    board.thawing.load(SeqCst) && board.journal_key.load(SeqCst) == command_key()
}

/// Starts recording or replaying on this thread. Only the first call does anything.
pub fn start() {
    start_as(false);
}

/// The same for an interposer, whose caller may be our own code.
#[inline]
pub fn start_if_outside() {
    if mode() == Mode::Unstarted && cpu::thread_state().is_outside() {
        start();
    }
}

fn start_as(is_rank: bool) {
    if MODE.compare_exchange(Mode::Unstarted as u8, Mode::Inert as u8, SeqCst, SeqCst).is_err() {
        return;
    }
    let _inside = thread::enter();
    let Some(tether) = undying_tether::get() else { return };
    let is_too_late = !is_rank && tether.board().seat() == Seat::Finished;
    if is_too_late || is_wanted_as_stub() || is_wanted_for_image() {
        return;
    }
    let board = tether.board();
    undying_undo::name_files_as_in(&tether.settings().job_dir);
    if board.seat() == Seat::Taken && !is_rank {
        MODE.store(Mode::Bystander as u8, SeqCst);
        return dispatch::start();
    }
    WAS_CANDIDATE.store(true, Relaxed);
    let mut journal = Journal::private();
    match board.journal_key.load(SeqCst) {
        _ if job::is_solo() && board.started().pid != real_pid() => return,
        key if key == command_key() || job::is_solo() => journal.replay_from(Position::START),
        0 if board.started().pid == real_pid() && !is_settled() => install(&mut journal),
        _ => {}
    }
    HOLDS_JOURNAL.store(journal.is_shared(), Relaxed);
    across::begin_life();
    state::adopt(Recorder::new(journal));
    MODE.store(Mode::Recording as u8, SeqCst);
    vdso::divert();
    dispatch::start();
}

/// The key goes last, so a kill on the way leaves a journal that nobody replays.
fn install(journal: &mut Journal) {
    let key = &job::tether().board().journal_key;
    key.store(0, SeqCst);
    if journal.share().is_ok() {
        key.store(command_key(), SeqCst);
    }
}

impl Recorder {
    /// Call before a fork or exec, after which some other program may turn out to be the rank.
    pub fn make_way(&mut self) {
        if self.journal.is_shared() && !is_settled() && !journal::is_replaying() {
            let board = job::tether().board();
            // With no journal, a restart would repeat those changes.
            if crate::files::has_changed_any() {
                job::mark_unreplayable();
            }
            board.journal_key.store(0, SeqCst);
            HOLDS_JOURNAL.store(false, Relaxed);
            self.journal.unshare();
        }
    }
}

/// Makes this process the rank. It has taken the seat.
pub fn claim(regenerating: &'static AtomicBool) {
    start_as(true);
    let _inside = thread::enter();
    let board = job::tether().board();
    let is_first_claim = !is_settled();
    if !is_first_claim && !holds_journal() {
        job::diverge(
            "MPI_Init",
            "a start under another command line",
            "a program whose start cannot be replayed",
        );
    }
    let _ = CLAIMED.set(regenerating);
    if job::tether().settings().images {
        crate::termination::shield();
    }
    let recorded_whole = state::with(|recorder| {
        if !recorder.journal.is_shared() && !recorder.journal.has_overflowed() {
            install(&mut recorder.journal);
        }
        HOLDS_JOURNAL.store(recorder.journal.is_shared(), Relaxed);
        recorder.files.publish_pipe_progress();
        recorder.children.pass_init(is_first_claim);
    });
    if is_first_claim {
        across::begin_life();
    }
    crate::files::publish_written();
    if is_first_claim {
        board.unreplayable.store(job::is_unreplayable(), SeqCst);
    }
    if !holds_journal() {
        board.journal_key.store(0, SeqCst);
        HOLDS_JOURNAL.store(true, Relaxed);
        cpu::thread_state().is_journalled.set(false);
        if MODE.swap(Mode::Recording as u8, SeqCst) != Mode::Recording as u8 {
            identity::assume(real_pid(), identity::real_parent());
        }
        job::forbid_replay(match recorded_whole {
            Some(()) => "MPI_Init, since it read too much before it",
            None => "MPI_Init, since that was called by a forked process or a second thread",
        });
    }
}
