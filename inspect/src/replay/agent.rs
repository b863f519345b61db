//! Standing in for the launcher while the rank runs.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{MemfdFlags, OFlags};
use rustix::pipe::PipeFlags;
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGTRAP};
use undying_launcher::say;
use undying_launcher::status::{abort_code, describe, exit_code};
use undying_log::{Descriptors, Host, Seat};
use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::control::{self, Marks, OnDivergence, Report, Settings};
use undying_tether::{Address, Reports, VARIABLE};

use super::start::Plan;
use super::wrapper::{command, is_gdb};
use crate::record::Record;
use crate::waits;

const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// How long a rank's other threads get to end a wait of its.
const PATIENCE_WITH_THREADS: Duration = Duration::from_secs(10);

pub struct Agent {
    pub host: Arc<Host>,
    pub input: Option<File>,
    rank: Rank,
    memory: OwnedFd,
    reports: Reports,
    /// The reading ends of the rank's standard output and error, and of its input.
    outputs: [File; 2],
    input_pipe: Option<OwnedFd>,
    _held: Vec<OwnedFd>,
    is_debugged: bool,
    /// The exit code, once this run of the rank has been stopped.
    stopped: Option<u8>,
}

impl Agent {
    pub fn new(record: &Record, rank: Rank) -> Result<Agent, Box<dyn std::error::Error>> {
        let mut held = Vec::new();
        let mut pipe = || -> io::Result<File> {
            let (reader, writer) =
                rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            held.push(writer);
            Ok(reader.into())
        };
        let (reports, lifeline, outputs) = (pipe()?, pipe()?, [pipe()?, pipe()?]);
        let spill = tempfile::tempfile()?;
        let descriptors = Descriptors {
            agent: process::real_pid(),
            reports: reports.as_raw_fd(),
            lifeline: lifeline.as_raw_fd(),
            spill: spill.as_raw_fd(),
        };
        held.extend([lifeline.into(), spill.into()]);
        let mut settings = Settings {
            ranks: record.manifest.ranks,
            solo: true,
            // Nobody reads what the rank sends, and a debugger may well change it.
            on_divergence: OnDivergence::Continue,
            job_dir: record.job_dir.canonicalize()?,
            scratch: std::env::temp_dir(),
            started_ns: record.manifest.started_ns,
            log_memory: u64::MAX,
            log_disk: u64::MAX,
            ..Settings::default()
        };
        undying_launcher::strategies::recall(&mut settings)?;
        let (host, memory) = Host::create(settings, descriptors)?;
        let streams = [-1, outputs[0].as_raw_fd(), outputs[1].as_raw_fd()];
        host.orders(rank)
            .standard_streams
            .iter()
            .zip(streams)
            .for_each(|(word, it)| word.store(it, SeqCst));
        Ok(Agent {
            host: Arc::new(host),
            input: None,
            rank,
            memory,
            reports: Reports(reports),
            outputs,
            input_pipe: None,
            _held: held,
            is_debugged: false,
            stopped: None,
        })
    }

    pub fn address(&self) -> Address {
        Address { agent: process::real_pid(), memory: self.memory.as_raw_fd(), rank: self.rank }
    }

    pub fn run(&mut self, plan: &Plan, wrapper: &[OsString]) -> io::Result<u8> {
        let mut encoded =
            File::from(rustix::fs::memfd_create("undying-command", MemfdFlags::CLOEXEC)?);
        encoded.write_all(&control::encode(plan).map_err(io::Error::other)?)?;
        self.is_debugged = wrapper.first().is_some_and(is_gdb);
        let signal = Arc::new(AtomicUsize::new(0));
        for number in [SIGINT, SIGTERM, SIGHUP] {
            // Ctrl-C is the wrapper's.
            let value = if number == SIGINT && !wrapper.is_empty() { 0 } else { number as usize };
            signal_hook::flag::register_usize(number, signal.clone(), value)?;
        }
        process::adopt_orphans()?;
        let mut command = command(plan, encoded.as_raw_fd(), wrapper);
        let mut child =
            command.env(VARIABLE, self.address().to_string()).spawn().map_err(|error| {
                io::Error::other(format!("cannot run {:?}: {error}", command.get_program()))
            })?;
        let mut serve = || loop {
            let status = child.try_wait()?;
            self.attend()?;
            match (status, signal.load(SeqCst)) {
                (_, number @ 1..) => return Ok(128 + number as u8),
                (Some(status), _) => return Ok(self.conclude(status, !wrapper.is_empty())),
                (None, _) => {}
            }
            let mut watched = [&self.reports.0, &self.outputs[0], &self.outputs[1]]
                .map(|it| PollFd::new(it, PollFlags::IN));
            let _ = rustix::event::poll(&mut watched, Some(&GLANCE));
        };
        let outcome = serve();
        process::kill_descendants();
        outcome
    }

    fn conclude(&self, status: ExitStatus, is_wrapped: bool) -> u8 {
        match self.stopped {
            Some(stopped) if !self.is_debugged => return stopped,
            _ if is_wrapped => {}
            _ => say(format!("rank {} {}", self.rank, describe(status))),
        }
        exit_code(status)
    }

    fn forward_output(&mut self) {
        // Each pipe is nonblocking, so its copy ends when it is empty.
        let _ = io::copy(&mut self.outputs[0], &mut Unbuffered(io::stdout()));
        let _ = io::copy(&mut self.outputs[1], &mut Unbuffered(io::stderr()));
    }

    fn attend(&mut self) -> io::Result<()> {
        self.forward_output();
        while let Some(signed) = self.reports.receive()? {
            self.forward_output();
            self.handle(signed.report)?;
        }
        let state = undying_record::observe(&self.host, self.rank);
        if let Some(wait) = state
            .wait
            .filter(|_| self.host.board(self.rank).seat() == Seat::Taken && !state.is_served)
            && (!wait.threads || state.waited > PATIENCE_WITH_THREADS)
            && let Some(wanted) = waits::brief(&wait)
        {
            self.stop(0, format!("is at the end of its record: it waits for {wanted}"));
        }
        Ok(())
    }

    fn handle(&mut self, report: Report) -> io::Result<()> {
        match report {
            Report::StartAfresh => self.prepare_start().map(|()| self.answer())?,
            Report::Joined { .. } | Report::MarkStreams | Report::SeekStreams(_) => self.answer(),
            Report::Diverged(divergence) if divergence.content_only => {
                say(format!("rank {} {divergence}; going on", self.rank));
                self.answer();
            }
            Report::Diverged(divergence) => self.stop(1, divergence.to_string()),
            Report::LogLost(reason) => self.stop(1, format!("cannot go on: {reason}")),
            Report::PastRecord(next) => {
                self.stop(0, format!("is at the end of its record: next comes {next}"))
            }
            Report::Abort { code, reason } => {
                self.stop(abort_code(code), format!("aborted the job: {reason}"));
            }
            _ => {}
        }
        Ok(())
    }

    fn answer(&self) {
        self.host.orders(self.rank).answer(Marks::default());
        self.host.signals(self.rank).orders.ring_regardless();
    }

    /// Under a debugger the rank is left where it is, to be looked at.
    fn stop(&mut self, code: u8, why: String) {
        if self.stopped.is_none() {
            self.stopped = Some(code);
            say(format!("rank {} {why}", self.rank));
            let signal = if self.is_debugged { SIGTRAP } else { SIGKILL };
            process::signal(self.host.board(self.rank).started().pid, signal);
        }
    }

    /// Forgets what an earlier run of the rank has done.
    fn prepare_start(&mut self) -> io::Result<()> {
        let board = self.host.board(self.rank);
        board.set_seat(Seat::Open);
        board.recovering.store(true, SeqCst);
        self.host.shared_table().iter().for_each(|word| word.store(0, SeqCst));
        self.stopped = None;
        let Some(input) = &self.input else { return Ok(()) };
        let mut input = File::from(self.host.reopen(input.as_raw_fd(), OFlags::RDONLY)?);
        let (reader, mut writer) = io::pipe()?;
        self.host.orders(self.rank).standard_streams[0].store(reader.as_raw_fd(), SeqCst);
        self.input_pipe = Some(reader.into());
        std::thread::Builder::new().spawn(move || io::copy(&mut input, &mut writer)).map(drop)
    }
}

/// Passes everything on at once. If nobody reads it any more, the rank still must not block.
struct Unbuffered<W>(W);

impl<W: Write> Write for Unbuffered<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.0.write_all(bytes).and_then(|()| self.0.flush());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
