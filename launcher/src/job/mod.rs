//! A running job, as one event loop. Its parts are the files beside this one.

mod commit;
mod daemons;
mod deaths;
mod ending;
mod images;
mod injection;
mod lines;
mod record;
mod recovery;
mod reports;
mod restart;
mod resume;
mod setup;
mod stdio;
mod watchdog;

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use mio::{Events, Poll, Token, Waker};
use undying_log::Host;
use undying_os::process;
use undying_protocol::control::{Marks, Signed};
use undying_protocol::ladder::Deaths;
use undying_protocol::{Incarnation, Rank};
use undying_record::format::Event;
use undying_tether::Reports;

use self::daemons::Daemon;
use self::ending::Ending;
use self::images::{Images, Imaging};
use self::injection::Injector;
pub(crate) use self::injection::check as check_blow;
use self::lines::{Lines, Taken};
pub use self::resume::resume;
use self::watchdog::Watchdog;
use crate::error::During;
use crate::job_dir::JobDir;
use crate::streams::{Input, Output};
use crate::{Error, JobSpec, words};

/// Wakes the loop, which then looks at reports, children, signals and input alike.
const LOOK: Token = Token(0);

/// The token of a rank's two output pipes.
fn output_token(rank: Rank) -> Token {
    Token(1 + rank.index())
}

/// Runs a job to its end, and returns its exit code. A process runs one job at a time: it adopts
/// every orphan below it, and kills them all at the end.
pub fn run(spec: JobSpec) -> Result<u8, Error> {
    let mut job = Job::new(spec, None)?;
    let outcome = job.start_all().and_then(|()| job.serve());
    finish(job, outcome)
}

fn finish(mut job: Job, outcome: Result<u8, Error>) -> Result<u8, Error> {
    process::kill_descendants();
    let outcome = job.conclude(outcome);
    job.close_record(&outcome);
    outcome
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    /// The program has ended with this code. Its wrapper waits for the other ranks.
    Through(u8),
    Done,
}

struct Snapshot {
    pid: i32,
    marks: Marks,
    taken: Instant,
}

/// A wrapper, and the stub that it waits for.
struct Wrapper {
    /// The process that the daemon started, until it ends.
    root: Option<i32>,
    stub: i32,
    /// Wakes the loop when the stub dies, since the wrapper reaps it unseen.
    _watch: Option<OwnedFd>,
}

/// What is known of a rank in this run of the job.
#[derive(Default)]
struct Life {
    phase: Phase,
    wrapper: Option<Wrapper>,
    /// It had a wrapper, and the one that replaces it has not started the program yet.
    lacks_stub: bool,
    snapshot: Option<Snapshot>,
    checkpoint: Option<Arc<Taken>>,
    imaging: Option<Imaging>,
    /// That checkpoint is in no line yet.
    awaits_line: bool,
    /// The current incarnation is on its way to that checkpoint, by its prologue or its image.
    jumping: bool,
    /// Even with the whole log, a replay from `main` would not come out the same.
    start_is_unsound: bool,
    /// Where its streams stood at `MPI_Init`, once any incarnation has got there.
    joined_at: Option<Marks>,
    /// The current incarnation started from `main`, and is not back at `MPI_Init` yet.
    rejoining: bool,
    finalized: bool,
    /// When the death that it is recovering from was seen.
    failed_at: Option<Instant>,
}

struct Member {
    incarnation: Incarnation,
    life: Life,
    deaths: Deaths,
    daemon: Daemon,
    stdout: Output,
    stderr: Output,
    /// The last process that `--kill` hit, so that two faults do not hit the same one.
    last_victim: i32,
}

struct Job {
    host: Arc<Host>,
    members: Vec<Member>,
    poll: Poll,
    waker: Arc<Waker>,
    reports: Reports,
    /// Reports that were read but not handled yet.
    backlog: VecDeque<Signed>,
    input: Input,
    injector: Injector,
    watchdog: Watchdog,
    /// Lists the job among the user's running ones.
    _registration: File,
    programs: Vec<crate::Program>,
    /// The encoded command, which each daemon reads.
    launch: File,
    memory: OwnedFd,
    spill: File,
    _lifeline: OwnedFd,
    chronicle: Option<undying_record::Chronicle>,
    job_dir: JobDir,
    lines: Lines,
    images: Images,
    /// The line that this run of the job began at, and whether `undying resume` began it.
    began_at: Option<u64>,
    resumed: bool,
    /// A rank's prologue differed from its log, which no other line would mend.
    prologue_diverged: bool,
    stop: Arc<setup::Stop>,
    started: Instant,
    notices: HashSet<String>,
    out_of_memory_kills: u64,
    restarts: u32,
    /// Why the whole job must start again, once the current event is dealt with.
    must_restart: Option<String>,
    file_book: undying_protocol::file_book::FileBook,
    /// After a restart, the job's output differs from what it had released.
    output_changed: bool,
    /// When to show a prompt that lacks its newline.
    prompt_due: Option<Instant>,
    /// The first non-zero exit code of a rank that had finalized.
    late_failure: Option<u8>,
    ending: Option<Ending>,
}

impl Job {
    fn member(&mut self, rank: Rank) -> &mut Member {
        &mut self.members[rank.index()]
    }

    fn life(&mut self, rank: Rank) -> &mut Life {
        &mut self.member(rank).life
    }

    fn serve(&mut self) -> Result<u8, Error> {
        let mut events = Events::with_capacity(256);
        loop {
            if let Some(code) = self.exit_code() {
                return Ok(code);
            }
            let timeout =
                self.next_deadline().map(|due| due.saturating_duration_since(Instant::now()));
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other.during("wait for events")?,
            }
            if let signal @ 1.. = self.stop.signal.load(SeqCst)
                && !self.awaits_last_line(signal)
            {
                let reason = format!("stopped by {}", words::signal_name(signal));
                words::say(&reason);
                self.note(Event::Stopped { culprit: None, reason });
                return Ok(128 + signal as u8);
            }
            for event in events.iter().filter(|event| event.token() != LOOK) {
                self.forward_output(Rank(event.token().0 as u32 - 1))?;
            }
            if events.iter().any(|event| event.token() == LOOK) {
                self.look()?;
            }
            self.restart_job_if_needed()?;
            self.inject_due_faults();
            self.watch_for_stops();
            self.ask_for_images_if_due();
            self.show_prompt_if_due()?;
        }
    }

    fn look(&mut self) -> Result<(), Error> {
        self.input.feed().during("pass on standard input")?;
        self.handle_reports()?;
        self.reap_children()?;
        self.advance_lines();
        self.check_stubs()
    }

    fn next_deadline(&self) -> Option<Instant> {
        let fault = self.injector.next_deadline(self.started);
        [
            fault,
            Some(self.watchdog.next_round),
            self.prompt_due,
            self.images.next_look(),
            self.ending.as_ref().map(|ending| ending.deadline),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
