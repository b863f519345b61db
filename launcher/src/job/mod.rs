//! A running job, as its launcher sees it: everything that concerns more than one host's ranks.
//! It is one event loop, which hears from the agents. Its parts are the files beside this one.

mod builds;
mod commit;
mod ending;
mod hosts;
mod images;
mod keeper;
mod lines;
mod loss;
mod migration;
mod moves;
mod record;
mod recruit;
mod requests;
mod restart;
mod resume;
mod setup;
mod stdio;
mod switchboard;

use std::collections::{HashSet, VecDeque};
use std::io;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::{Duration, Instant};

use undying_checkpoint::store::{Line, Streams};
use undying_protocol::Rank;
use undying_protocol::file_book::FileBook;
use undying_record::Chronicle;
use undying_record::format::Event as Note;

use self::ending::Ending;
use self::hosts::Hosts;
use self::images::Images;
use self::keeper::Keeper;
use self::lines::{Lines, Offer};
use self::migration::Migration;
pub use self::migration::Move;
pub use self::resume::resume;
use crate::job_dir::JobDir;
use crate::messages::{Down, Listener, Standing, Up};
use crate::remote::Request;
use crate::signals::Stop;
use crate::streams::{Input, Output};
use crate::words::say;
use crate::{Error, Fault, JobSpec, OnDivergence};

/// Runs a job to its end, and returns its exit code. A process runs one job at a time.
pub fn run(spec: JobSpec) -> Result<u8, Error> {
    let mut job = Job::new(spec, None, false)?;
    job.start_all();
    let outcome = job.serve();
    job.conclude(outcome)
}

enum Event {
    From(usize, Up),
    /// The agent of this host has stopped answering.
    Silent(usize),
    /// So ended the command that started an agent, and this is what it said.
    CommandEnded(usize, ExitStatus, String),
    LineWritten(io::Result<Line>),
    /// From a user's command, which waits for the answer.
    Request(Request, TcpStream),
    /// A signal or more input has come.
    Look,
}

struct Member {
    host: usize,
    standing: Standing,
    listener: Option<Listener>,
    output: Output,
    /// Where its streams stood when it last began a checkpoint.
    remembered: Streams,
    checkpoint: Option<Arc<Offer>>,
    /// That checkpoint is in no line yet.
    awaits_line: bool,
    image_requests: u64,
    /// No line up to this number can be replayed to where the rank now is.
    unreplayable_after: Option<u64>,
}

struct Job {
    hosts: Hosts,
    members: Vec<Member>,
    events: Receiver<Event>,
    post: SyncSender<Event>,
    input: Input,
    /// It is dropped before the directory that it lies in.
    chronicle: Option<Chronicle>,
    job_dir: JobDir,
    lines: Lines,
    images: Images,
    /// Where this build is kept once a line has images.
    build: Option<PathBuf>,
    keeper: Keeper,
    file_book: FileBook,
    requests: VecDeque<(Request, TcpStream)>,
    migration: Option<Migration>,
    /// Ranks are on their way to another host, so no line may be cut.
    is_moving: bool,
    /// The faults that have not landed yet.
    faults: Vec<Fault>,
    host_faults: Vec<(usize, Duration)>,
    tally: Option<PathBuf>,
    record: bool,
    on_divergence: OnDivergence,
    /// The line that this run of the job began at, and whether `undying resume` began it.
    began_at: Option<u64>,
    resumed: bool,
    /// A rank's prologue differed from its log, which no other line would mend.
    prologue_diverged: bool,
    stop: Arc<Stop>,
    started: Instant,
    notices: HashSet<String>,
    restarts: u32,
    /// Why the whole job must start again, once the current event is dealt with.
    must_restart: Option<String>,
    /// Why its output or input cannot be passed on.
    stream_error: Option<Error>,
    /// When to show a prompt that lacks its newline.
    prompt_due: Option<Instant>,
    /// Every rank is through, and wrappers have been told to go on.
    is_released: bool,
    /// The first non-zero exit code of a rank that had finalized.
    late_failure: Option<u8>,
    ending: Option<Ending>,
}

impl Job {
    fn ranks(&self) -> impl Iterator<Item = Rank> + Clone + use<> {
        Rank::all(self.members.len() as u32)
    }

    fn ranks_on(&self, host: usize) -> impl Iterator<Item = Rank> + Clone {
        self.ranks().filter(move |rank| self.members[rank.index()].host == host)
    }

    fn member(&mut self, rank: Rank) -> &mut Member {
        &mut self.members[rank.index()]
    }

    fn tell_host_of(&self, rank: Rank, order: Down) {
        self.hosts[self.members[rank.index()].host].tell(order);
    }

    fn notice(&mut self, text: String) {
        if self.notices.insert(text.clone()) {
            say(&text);
            self.note(Note::Notice(text));
        }
    }

    fn serve(&mut self) -> Result<u8, Error> {
        loop {
            if let Some(error) = self.stream_error.take() {
                return Err(error);
            }
            if let Some(code) = self.exit_code() {
                return Ok(code);
            }
            if let signal @ 1.. = self.stop.signal.load(SeqCst)
                && !self.awaits_last_line(signal)
            {
                return Ok(self.stop_for(signal));
            }
            self.hear(self.next_deadline());
            for signal in self.stop.take_for_ranks() {
                self.hosts.tell_all(Down::Signal(signal));
            }
            self.strike_hosts_if_due();
            self.replace_lost_hosts();
            self.answer_requests();
            self.migrate_if_ready();
            self.restart_job_if_needed()?;
            self.advance_lines();
            self.ask_for_images_if_due();
            self.show_prompt_if_due();
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        let faults =
            self.host_faults.iter().filter_map(|&(_, time)| self.started.checked_add(time));
        let ending = self.ending.as_ref().map(|ending| ending.deadline);
        [self.prompt_due, self.images.next_look(), ending].into_iter().flatten().chain(faults).min()
    }

    /// Deals with the next event, if it comes in time. What takes several steps is only noted here,
    /// so that those steps can go on hearing while they wait.
    fn hear(&mut self, deadline: Option<Instant>) {
        let event = match deadline {
            Some(due) => {
                self.events.recv_timeout(due.saturating_duration_since(Instant::now())).ok()
            }
            None => self.events.recv().ok(),
        };
        match event {
            Some(Event::From(host, message)) => self.hear_from(host, message),
            Some(Event::Silent(host)) => self.host_fell_silent(host),
            Some(Event::CommandEnded(host, status, said)) => self.hosts.ended(host, status, &said),
            Some(Event::LineWritten(outcome)) => self.end_commit(outcome),
            Some(Event::Request(request, asker)) => self.requests.push_back((request, asker)),
            Some(Event::Look) => self.answer_for_input(),
            None => {}
        }
    }

    fn hear_from(&mut self, host: usize, message: Up) {
        match message {
            Up::Ready { addresses, machine } => self.hosts.is_ready(host, addresses, machine),
            Up::Daemons(daemons) => self.spread_listeners(host, daemons),
            Up::Say(text) => say(text),
            Up::Notice(text) => self.notice(text),
            Up::Testimony(testimony) => self.take_testimony(host, testimony),
            Up::Stream(rank, step) => self.take_stream_step(rank, step),
            Up::WantInput { offset } => {
                self.input.want(offset);
                self.answer_for_input();
            }
            Up::Determinants(pieces) => {
                self.keeper.keep(&pieces);
                self.hosts[host].tell(Down::Kept);
            }
            Up::Ask { rank, incarnation, about_files } => {
                let answer = about_files.map(|question| self.file_book.answer(rank, question));
                if let Some(incarnation) = incarnation {
                    let marks = answer.unwrap_or_default();
                    self.hosts[host].tell(Down::Answer { rank, incarnation, marks });
                }
            }
            Up::Standing(rank, standing) => self.take_standing(rank, standing),
            Up::Unreplayable(rank) => self.mark_unreplayable(rank),
            Up::Checkpointed { rank, serial, place, image } => {
                image.into_iter().for_each(|cost| self.images.written(cost));
                self.checkpointed(rank, serial, place, image.is_some());
            }
            Up::Withdrawn(rank) => self.member(rank).awaits_line = false,
            Up::ImageDeclined(rank) => self.image_declined(rank),
            Up::LogHeld(pressure) => self.hosts[host].pressure = Some(pressure),
            Up::HasCut => self.host_has_cut(host),
            Up::Part(part) => self.take_part(host, part),
            Up::Landed(fault) => {
                let index = self.faults.iter().position(|&planned| planned == fault);
                index.map(|index| self.faults.remove(index));
            }
            Up::FailedLate { rank, code, reason } => self.failed_late(rank, code, reason),
            Up::Failed { culprit, awaited, code, reason } => {
                self.fail(culprit, awaited, code, reason)
            }
            Up::MustRestart { reason, in_prologue } => {
                self.prologue_diverged |= in_prologue;
                self.must_restart.get_or_insert(reason);
            }
            Up::Terminated => self.agent_was_terminated(host),
            Up::Reply(reply) => self.hosts[host].reply = Some(reply),
        }
    }

    fn take_standing(&mut self, rank: Rank, standing: Standing) {
        let before = std::mem::replace(&mut self.member(rank).standing, standing);
        if standing.imaging != before.imaging {
            self.image_has_moved_on(rank);
        }
        if (standing.phase, standing.joined.is_some()) != (before.phase, before.joined.is_some()) {
            self.phase_has_changed(rank, before.phase);
        }
    }

    fn spread_listeners(&mut self, host: usize, daemons: Vec<Listener>) {
        daemons.iter().for_each(|&daemon| self.member(daemon.rank).listener = Some(daemon));
        let order = Down::Daemons { addresses: self.hosts[host].addresses.clone(), daemons };
        let others = self.hosts.live().filter(|&other| other != host);
        others.for_each(|other| self.hosts[other].tell(order.clone()));
    }
}
