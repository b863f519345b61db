//! One run of the job, from the start of its relays until all of them have gone.

mod ranks;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use undying_os::process;
use undying_pmi::{Connection, Process, Server};
use undying_protocol::Rank;
use undying_protocol::launch::program_of;

use super::Job;
use super::line::{Event, Line, LineId};
use super::messages::{Assignment, News, Order, TICK};
use crate::error::During;
use crate::words::{say, signal_name};
use crate::{Error, job_dir};

/// How many ticks a relay may take to start.
const START_PATIENCE: u32 = 240;

pub enum Verdict {
    Done(u8),
    Fail {
        reason: String,
        code: u8,
    },
    /// `code` is the job's if it cannot be restarted. An attempt that never got going `is_free`.
    Restart {
        reason: String,
        code: u8,
        lost: Vec<String>,
        is_free: bool,
    },
}

/// A failure of the program's own, unless it comes of a death that has not been reported yet.
struct Suspicion {
    verdict: Verdict,
    /// The relays that have yet to answer the roll call, which goes out at the next tick.
    unanswered: Option<usize>,
}

pub struct Attempt<'job> {
    job: &'job mut Job,
    lines: Vec<Line>,
    first_line: LineId,
    pmi: Server,
    has_ended: Vec<bool>,
    /// The first process that ended well without ever using MPI.
    absentee: Option<u32>,
    uses_mpi: bool,
    /// The first non-zero exit code of a rank that had finalized.
    late_failure: Option<u8>,
    suspicion: Option<Suspicion>,
    crash: Option<i32>,
    /// Once there is one, the lines are hung up.
    verdict: Option<Verdict>,
    lost: Vec<String>,
}

fn failure(reason: String, code: u8) -> Verdict {
    Verdict::Fail { reason, code }
}

impl Job {
    fn assignment(&self, host: &str, processes: &[u32]) -> Assignment {
        Assignment {
            launch: self.launch.clone(),
            processes: processes.into(),
            job_size: self.job_dir.manifest.ranks,
            ranks_per_process: self.ranks_per_process,
            environment: std::env::vars_os().collect(),
            directory: self.job_dir.manifest.directory.clone(),
            job_dir: self.job_dir.path.clone().into(),
            started_ns: self.job_dir.manifest.started_ns,
            rollback: self.rollback.as_ref().map(|rollback| rollback.for_host(host)),
            // Its ranks have stopped by the time that it counts as lost.
            lease: self.roster.reach.to(host).tool().map(|_| self.patience * 3 / 4),
        }
    }

    fn pmi_server(&self) -> Server {
        let describe = |process| Process {
            node: self.roster.host_of(process) as u32,
            appnum: program_of(&self.launch.programs, Rank(process)).0 as u32,
            ranks: self.ranks_per_process,
        };
        let processes: Vec<_> = (0..self.job_dir.manifest.ranks).map(describe).collect();
        let name = format!("undying-{}-{}", job_dir::id(&self.job_dir.manifest), self.restarts);
        Server::new(&name, &processes)
    }
}

impl Attempt<'_> {
    pub fn run(job: &mut Job) -> Result<Verdict, Error> {
        let first_line = job.lines_opened;
        job.lines_opened += job.roster.hosts.len();
        let open = |(index, (host, processes)): (usize, &(String, Vec<u32>))| {
            let reach = job.roster.reach.to(host);
            Line::open(
                host,
                reach,
                job.assignment(host, processes),
                first_line + index,
                job.mailbox.clone(),
            )
            .during(format!("run {} for host {host}", reach.tool().unwrap_or("a relay")))
        };
        let mut attempt = Attempt {
            lines: job.roster.hosts.iter().enumerate().map(open).collect::<Result<_, _>>()?,
            first_line,
            pmi: job.pmi_server(),
            has_ended: vec![false; job.job_dir.manifest.ranks as usize],
            absentee: None,
            uses_mpi: false,
            late_failure: None,
            suspicion: None,
            crash: None,
            verdict: None,
            lost: Vec::new(),
            job,
        };
        let outcome = attempt.serve();
        if outcome.is_err() {
            attempt.decide(Verdict::Done(1));
            let _ = attempt.serve();
        }
        process::kill_descendants();
        outcome.map(|()| attempt.into_verdict())
    }

    fn into_verdict(self) -> Verdict {
        match (self.job.stop.signal.load(SeqCst), self.verdict) {
            (signal @ 1.., _) => {
                failure(format!("stopped by {}", signal_name(signal)), 128 + signal as u8)
            }
            (_, Some(Verdict::Restart { reason, code, is_free, .. })) => {
                Verdict::Restart { reason, code, lost: self.lost, is_free }
            }
            (_, verdict) => verdict.expect("a line that closes gives one"),
        }
    }

    fn serve(&mut self) -> Result<(), Error> {
        let mut next_tick = Instant::now() + TICK;
        while !self.lines.iter().all(|line| line.is_closed) {
            let blow = self.job.blows.next_deadline().filter(|_| self.is_under_way());
            let due = blow.unwrap_or(next_tick).min(next_tick);
            let event = self.job.events.recv_timeout(due.saturating_duration_since(Instant::now()));
            if let Ok(Some((id, event))) = event
                && let Some(index) = id.checked_sub(self.first_line)
            {
                self.handle(index, event)?;
            }
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                self.tick()?;
            }
            if self.job.stop.signal.load(SeqCst) != 0 {
                self.decide(Verdict::Done(1));
            }
            if self.is_under_way() {
                self.attend_to_ranks()?;
            }
        }
        Ok(())
    }

    fn is_under_way(&self) -> bool {
        self.verdict.is_none() && self.lines.iter().all(|line| line.is_started)
    }

    fn tell(&self, process: u32, order: Order) {
        self.lines[self.job.roster.host_of(process)].send(order);
    }

    fn attend_to_ranks(&mut self) -> Result<(), Error> {
        self.job.has_started = true;
        if let Some(bytes) = self.job.streams.next_input()? {
            self.tell(0, Order::Input(bytes));
        }
        for (process, signal) in self.job.blows.take_due() {
            self.tell(process, Order::Signal { process, signal, is_for_tree: true });
        }
        for host in self.job.blows.take_due_hosts() {
            if self.lines.iter().any(|line| line.host == host) && !self.lost.contains(&host) {
                self.restart(format!("host {host} was killed"), 1, false);
                self.lost.push(host);
            }
        }
        for signal in self.job.stop.take_for_ranks() {
            for process in 0..self.has_ended.len() as u32 {
                self.tell(process, Order::Signal { process, signal, is_for_tree: false });
            }
        }
        Ok(())
    }

    /// The first verdict stands.
    fn decide(&mut self, verdict: Verdict) {
        self.verdict.get_or_insert(verdict);
        self.lines.iter_mut().for_each(Line::hang_up);
    }

    fn restart(&mut self, reason: String, code: u8, is_free: bool) {
        self.decide(Verdict::Restart { reason, code, lost: Vec::new(), is_free });
    }

    fn suspect(&mut self, verdict: Verdict) {
        self.suspicion.get_or_insert(Suspicion { verdict, unanswered: None });
    }

    fn tick(&mut self) -> Result<(), Error> {
        for index in 0..self.lines.len() {
            let line = &mut self.lines[index];
            line.tick();
            let limit = if line.is_started { self.job.patience } else { START_PATIENCE };
            let is_awaited = line.is_remote() || self.verdict.is_some();
            let is_needless = !line.is_started
                && matches!(self.verdict, Some(Verdict::Fail { .. } | Verdict::Done(_)));
            if !line.is_closed
                && (is_awaited && line.silent_ticks >= limit
                    || is_needless && line.silent_ticks >= 4)
            {
                let reason = format!("host {} does not answer", line.host);
                self.lose(index, reason);
            }
        }
        if let Some(suspicion) = self.suspicion.as_mut().filter(|it| it.unanswered.is_none()) {
            suspicion.unanswered = Some(self.lines.len());
            self.lines.iter().for_each(|line| line.send(Order::RollCall));
        }
        self.job.streams.show_prompt()
    }

    fn start_if_ready(&mut self, index: usize) {
        self.lines[index].is_ready = true;
        if self.lines.iter().all(|line| line.is_ready) {
            self.job.rollback = None;
            self.lines.iter().for_each(|line| line.send(Order::Start));
        }
    }

    fn lose(&mut self, index: usize, reason: String) {
        let line = &mut self.lines[index];
        line.is_closed = true;
        if !self.job.has_started {
            return self.decide(failure(reason, 1));
        }
        self.lost.push(line.host.clone());
        let is_free = !line.is_started;
        self.restart(reason, 1, is_free);
    }

    fn handle(&mut self, index: usize, event: Event) -> Result<(), Error> {
        let line = &mut self.lines[index];
        let host = line.host.clone();
        match event {
            _ if line.is_closed => {}
            Event::Closed if self.verdict.is_some() => line.is_closed = true,
            Event::Closed if line.is_started => {
                // If the host itself is gone, the next attempt finds that out.
                line.is_closed = true;
                self.restart(format!("the connection to host {host} ended"), 1, false);
            }
            Event::Closed => {
                let reason = line.diagnose();
                self.lose(index, reason);
            }
            Event::Stranger(version) => {
                let reason = format!(
                    "host {host} has a different undying ({version}); install the same one there"
                );
                self.lose(index, reason);
            }
            Event::News(News::CannotStart(why)) => self.lose(index, format!("host {host} {why}")),
            Event::News(News::Started) => line.is_started = true,
            Event::News(News::Output { process, stdout, stderr }) => {
                self.job.streams.outputs[process as usize].forward(&stdout, &stderr)?;
            }
            Event::News(News::Beat) => {}
            Event::News(_) if self.verdict.is_some() => {}
            Event::News(News::Ready(news)) => {
                news.into_iter().for_each(say);
                self.start_if_ready(index);
            }
            Event::News(News::CannotRollBack(why)) => {
                self.decide(failure(format!("the job cannot be restarted, because {why}"), 1))
            }
            Event::News(News::Fed) => self.job.streams.input_is_in_flight = false,
            Event::News(News::Pmi { process, number, bytes }) => {
                self.handle_pmi(Connection { process, number }, &bytes)
            }
            Event::News(News::Ended { process, pid, status }) => {
                self.handle_end(process, pid, ExitStatus::from_raw(status))
            }
            Event::News(News::Present) => self.handle_answer(),
        }
        Ok(())
    }
}
