//! Everything that an agent makes before its first process starts.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use mio::unix::SourceFd;
use mio::{Interest, Poll, Token, Waker};
use rustix::fs::{MemfdFlags, Mode};
use rustix::pipe::PipeFlags;
use signal_hook::consts::{SIGCHLD, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use undying_checkpoint::store::Store;
use undying_log::{Descriptors, Host};
use undying_os::{machine, process};
use undying_protocol::control::{self, Launch, Settings};
use undying_protocol::{Incarnation, Rank};
use undying_record::Witness;
use undying_tether::{Reports, registry};

use super::{
    Agent, Daemon, Injector, Input, LOOK, Looks, Mailbox, Member, Programs, Shipping, State, Tap,
    Uplink, Watchdog, output_token,
};
use crate::error::During;
use crate::messages::{Briefing, Up};
use crate::{Error, Toolkit, program, spec, streams};

/// The bounds on the default of `--log-memory`.
const LEAST_LOG_MEMORY: u64 = 8 << 20;
const MOST_LOG_MEMORY: u64 = 1 << 30;

pub(super) fn watch(poll: &Poll, descriptor: RawFd, token: Token) -> io::Result<()> {
    poll.registry().register(&mut SourceFd(&descriptor), token, Interest::READABLE)
}

fn catch_signals(poll: &Poll, terminated: &Arc<AtomicBool>) -> io::Result<UnixStream> {
    let (signals, handler) = UnixStream::pair()?;
    signals.set_nonblocking(true)?;
    watch(poll, signals.as_raw_fd(), LOOK)?;
    signal_hook::flag::register(SIGTERM, terminated.clone())?;
    // Slurm sends the user's two to every process of a step, so the ranks have had them already.
    for signal in [SIGCHLD, SIGTERM, SIGXFSZ, SIGUSR1, SIGUSR2] {
        signal_hook::low_level::pipe::register(signal, handler.try_clone()?)?;
    }
    Ok(signals)
}

fn settings(briefing: &Briefing, scratch: PathBuf) -> Settings {
    let ranks = u64::from(briefing.ranks_per_host);
    let memory_share =
        || (machine::available_memory() / 4 / ranks).clamp(LEAST_LOG_MEMORY, MOST_LOG_MEMORY);
    Settings {
        log_memory: briefing.log_memory.unwrap_or_else(memory_share),
        log_disk: briefing.log_disk.unwrap_or_else(|| spec::disk_share(&scratch, ranks)),
        cores: spec::cores(),
        scratch,
        ..briefing.settings.clone()
    }
}

/// Encodes the user's commands for the daemons, and raises the limit on open files for our own use.
fn encode_launch(mut launch: Launch, toolkit: Option<&Toolkit>) -> io::Result<File> {
    spec::raise_open_files();
    for program in &mut launch.programs {
        toolkit.iter().for_each(|toolkit| toolkit.preload_into(program));
    }
    let mut file = File::from(rustix::fs::memfd_create("undying-command", MemfdFlags::CLOEXEC)?);
    file.write_all(&control::encode(&launch).map_err(io::Error::other)?)?;
    private(file)
}

/// A file without a name is reached through `/proc`, which other users cannot enter. This is a
/// second lock.
fn private(file: File) -> io::Result<File> {
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    Ok(file)
}

impl Agent {
    /// A process has one agent at most: it adopts every orphan below it, and kills them all.
    pub fn new(
        briefing: Briefing,
        toolkit: Option<&Toolkit>,
        uplink: Uplink,
    ) -> Result<(Agent, Mailbox), Error> {
        let programs = briefing.launch.programs.clone();
        let paths = programs.iter().map(program::locate).filter_map(Result::ok).collect::<Vec<_>>();
        process::adopt_orphans().during("become a subreaper")?;
        let launch = encode_launch(briefing.launch.clone(), toolkit).during("store the command")?;

        let scratch = spec::scratch(briefing.scratch.as_deref())?;
        let spill = tempfile::tempfile_in(&scratch).and_then(private);
        let spill = spill.during(spec::using_scratch(&scratch))?;
        let making_pipes = "make the agent's pipes";
        let reports = streams::open_pipe().during(making_pipes)?;
        let (_, lifeline) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).during(making_pipes)?;
        let descriptors = Descriptors {
            agent: process::real_pid(),
            reports: reports.as_raw_fd(),
            lifeline: lifeline.as_raw_fd(),
            spill: spill.as_raw_fd(),
        };
        let (host, memory) = Host::create(settings(&briefing, scratch), descriptors)?;
        let host = Arc::new(host);
        let job_dir = &host.settings.job_dir;
        let whole_log = (!host.settings.several_hosts).then(|| memory.as_raw_fd());
        let registration =
            registry::register(briefing.listing.clone(), whole_log).during("list the job")?;
        let testify = uplink.clone();

        let poll = Poll::new().during(making_pipes)?;
        watch(&poll, reports.as_raw_fd(), LOOK).during(making_pipes)?;
        let waker = Arc::new(Waker::new(poll.registry(), LOOK).during(making_pipes)?);
        let ((sender, orders), terminated) = (mpsc::channel(), Arc::default());
        let agent = Agent {
            members: Default::default(),
            state: State::Stalled,
            uplink,
            orders,
            signals: catch_signals(&poll, &terminated).during("catch signals")?,
            poll,
            reports: Reports(reports),
            backlog: Default::default(),
            input: None,
            injector: Injector::new(&briefing),
            watchdog: Watchdog::new(briefing.hang_timeout),
            shipping: Shipping::new(&host),
            looks: Looks::new(&host.settings),
            fencing: None,
            new_listeners: Vec::new(),
            departed: Vec::new(),
            cohorts: 0,
            _registration: registration,
            programs,
            executables: Programs::new(&paths),
            launch,
            memory,
            spill,
            _lifeline: lifeline,
            witness: Witness::new(host.clone(), move |it| testify(Up::Testimony(it))),
            store: Store(job_dir.clone()),
            last_serial: 0,
            resumed: briefing.resumed,
            is_released: false,
            terminated,
            told_terminated: false,
            started: Instant::now(),
            out_of_memory_kills: machine::out_of_memory_kills(),
            host,
        };
        Ok((agent, Mailbox { orders: sender, waker }))
    }

    /// Makes the pipes of a rank that is new on this host.
    pub(super) fn add_member(&mut self, rank: Rank) -> io::Result<()> {
        let (taps, daemon) = ([Tap::new()?, Tap::new()?], Daemon::new()?);
        let stdin = match rank {
            Rank(0) => self.input.insert(Input::new(self.poll.registry(), LOOK)?).pipe.as_raw_fd(),
            _ => -1,
        };
        let pipes = [stdin, taps[0].pipe.as_raw_fd(), taps[1].pipe.as_raw_fd()];
        pipes[1..].iter().try_for_each(|&pipe| watch(&self.poll, pipe, output_token(rank)))?;
        let orders = self.host.orders(rank);
        orders.standard_streams.iter().zip(pipes).for_each(|(word, it)| word.store(it, Relaxed));
        orders.daemon_pipe.store(daemon.pipe.as_raw_fd(), Relaxed);
        let ((life, deaths), incarnation) = (Default::default(), Incarnation(0));
        self.members
            .insert(rank, Member { incarnation, life, deaths, daemon, taps, last_victim: 0 });
        Ok(())
    }

    pub(super) fn remove_member(&mut self, rank: Rank) {
        self.members.remove(&rank);
        self.input.take_if(|_| rank == Rank(0));
    }
}
