//! `--native`: programs on their own MPI library, which find one another through our PMI server.
//!
//! Their messages are not ours to replay, so every failure takes rung 4. Each attempt at the job
//! has new relays, one for each host, which start the ranks and keep their files' earlier contents.

mod attempt;
mod blows;
mod line;
mod messages;
mod relay;
mod roster;
mod stdio;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use undying_os::process;
use undying_protocol::control::Launch;
use undying_protocol::ladder::{Deaths, JOB_RESTARTS};

use self::attempt::{Attempt, Verdict};
use self::blows::Blows;
use self::line::{Event, LineId, Mailbox};
use self::messages::TICK;
pub use self::relay::serve as relay;
use self::roster::Roster;
use self::stdio::Streams;
use crate::error::During;
use crate::job_dir::JobDir;
use crate::rollback::{self, LocalRollback};
use crate::signals::{self, Stop};
use crate::words::say;
use crate::{Error, JobSpec, program};

/// The hidden subcommand that runs [`relay`].
pub const RELAY_COMMAND: &str = "relay";

const QUEUE: usize = 64;

/// What lasts from one attempt to the next.
struct Job {
    launch: Launch,
    ranks_per_process: u32,
    job_dir: JobDir,
    roster: Roster,
    has_other_hosts: bool,
    /// What the next relays must finish before any rank starts.
    rollback: Option<LocalRollback>,
    streams: Streams,
    blows: Blows,
    deaths: Deaths,
    events: Receiver<Option<(LineId, Event)>>,
    mailbox: Mailbox,
    lines_opened: LineId,
    stop: Arc<Stop>,
    /// A host is lost after this many silent ticks.
    patience: u32,
    /// Until then, a host that fails is the user's mistake, and not a loss.
    has_started: bool,
    restarts: u32,
}

/// Open MPI speaks only PMIx, and would run as many jobs of one rank.
fn check(program: &crate::Program) -> Result<(), Error> {
    match program::check(program) {
        Err(Error::ForeignAbi { program, vendor: "Open MPI", .. }) => Err(Error::Usage(format!(
            "{program:?} uses Open MPI, which needs PMIx; --native starts libraries that speak PMI, such as MPICH"
        ))),
        Err(Error::ForeignAbi { .. } | Error::StaticMpi(_)) => Ok(()),
        other => other,
    }
}

/// Runs a job to its end, and returns its exit code. The ranks of `spec` are launched processes,
/// from each of which `ranks_per_process` ranks connect.
pub fn run(spec: JobSpec, ranks_per_process: u32) -> Result<u8, Error> {
    spec.programs.iter().try_for_each(check)?;
    let mut job = Job::new(&spec, ranks_per_process)?;
    let outcome = job.serve();
    process::kill_descendants();
    let outcome = outcome.and_then(|code| job.streams.conclude(code));
    if matches!(outcome, Ok(0)) {
        job.blows.name_missed();
    }
    match outcome {
        Err(error) if error.is_broken_pipe() => Ok(crate::error::BROKEN_PIPE),
        other => other,
    }
}

impl Job {
    fn new(spec: &JobSpec, ranks_per_process: u32) -> Result<Job, Error> {
        let blows = Blows::new(spec)?;
        process::adopt_orphans().during("become a subreaper")?;
        let scratch = crate::spec::scratch(spec.scratch.as_deref())?;
        let job_dir = JobDir::create(spec, &scratch)?;
        job_dir.mark_native().during(format!("write to {:?}", job_dir.path))?;

        let (mailbox, events) = mpsc::sync_channel(QUEUE);
        let waker = |mailbox: Mailbox| move || drop(mailbox.try_send(None));
        Ok(Job {
            launch: spec.launch(),
            ranks_per_process,
            job_dir,
            roster: Roster::new(&spec.layout, spec.ranks),
            streams: Streams::new(spec, &scratch, waker(mailbox.clone()))?,
            has_other_hosts: !spec.layout.is_local(),
            rollback: None,
            blows,
            deaths: Deaths::default(),
            stop: signals::catch(waker(mailbox.clone())).during("catch signals")?,
            events,
            mailbox,
            lines_opened: 0,
            patience: (spec.host_timeout().div_duration_f64(TICK) as u32).max(5) - 1,
            has_started: false,
            restarts: 0,
        })
    }

    fn serve(&mut self) -> Result<u8, Error> {
        loop {
            let (reason, code, lost) = match Attempt::run(self)? {
                Verdict::Done(code) => return Ok(code),
                Verdict::Fail { reason, code } => return Ok(fail(reason, code)),
                Verdict::Restart { reason, code, lost, is_free } => {
                    if !is_free && self.restarts == JOB_RESTARTS {
                        let reason = format!(
                            "{reason}; the job has been restarted {JOB_RESTARTS} times, and stops"
                        );
                        return Ok(fail(reason, code));
                    }
                    self.restarts += u32::from(!is_free);
                    (reason, code, lost)
                }
            };
            if let Err(obstacle) = self.go_back(&reason, &lost) {
                return Ok(fail(format!("{reason}; {obstacle}"), code));
            }
            self.streams.begin_rerun();
        }
    }

    /// No process of the job is running.
    fn go_back(&mut self, reason: &str, lost: &[String]) -> Result<(), String> {
        let mut notes = Vec::new();
        for host in lost {
            let heirs = self.roster.replace(host).ok_or("no host is left")?;
            notes.push(format!("the ranks of host {host} move to {heirs}"));
        }
        // If one is still to be finished, no rank has run since.
        if self.rollback.is_none() {
            let rollback = undying_undo::roll_back(&self.job_dir.path, 0)
                .map_err(|error| format!("the job cannot be restarted, because {error}"))?;
            notes.extend(rollback::displacement(&rollback));
            self.rollback =
                self.has_other_hosts.then(|| LocalRollback::after(&rollback, &self.job_dir));
        }
        say(format!(
            "{reason}; restarting the whole job from the start ({} of {JOB_RESTARTS})",
            self.restarts
        ));
        notes.into_iter().for_each(say);
        Ok(())
    }
}

fn fail(reason: String, code: u8) -> u8 {
    say(reason);
    code
}
