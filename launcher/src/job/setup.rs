//! Everything that is made before the first process starts.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::{Duration, Instant, SystemTime};

use mio::unix::SourceFd;
use mio::{Interest, Poll, Token, Waker};
use rustix::fs::{MemfdFlags, Mode};
use rustix::pipe::PipeFlags;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use undying_checkpoint::store::Manifest;
use undying_log::{Descriptors, Host};
use undying_os::{machine, process};
use undying_protocol::control::{self, OnDivergence, Settings};
use undying_protocol::{Incarnation, Rank};
use undying_tether::{Reports, registry};

use super::commit::Programs;
use super::daemons::Daemon;
use super::images::Images;
use super::lines::Lines;
use super::{Injector, Job, LOOK, Member, Watchdog, output_token};
use crate::error::During;
use crate::job_dir::JobDir;
use crate::streams::{self, Input, OnMismatch, Output};
use crate::{Error, JobSpec, Labels, program};

/// The bounds on the default of `--log-memory`.
const LEAST_LOG_MEMORY: u64 = 8 << 20;
const MOST_LOG_MEMORY: u64 = 1 << 30;
/// How long a signal waits for the loop, which a full standard output or a slow disk may block.
const STOP_PATIENCE: Duration = Duration::from_secs(8);

pub(super) fn watch(poll: &Poll, descriptor: RawFd, token: Token) -> io::Result<()> {
    poll.registry().register(&mut SourceFd(&descriptor), token, Interest::READABLE)
}

#[derive(Default)]
pub(super) struct Stop {
    /// The signal that asked the launcher to stop, or 0.
    pub signal: AtomicI32,
    /// The loop has heard of it, and is committing a last line.
    pub reprieved: AtomicBool,
}

fn catch_signals(waker: Arc<Waker>) -> io::Result<Arc<Stop>> {
    let hangup = (!process::ignores(SIGHUP)).then_some(SIGHUP);
    let mut signals = signal_hook::iterator::Signals::new(
        [SIGCHLD, SIGXFSZ, SIGINT, SIGTERM].into_iter().chain(hangup),
    )?;
    let stop = Arc::new(Stop::default());
    let shared = stop.clone();
    let enforce = |stop: Arc<Stop>| {
        std::thread::sleep(STOP_PATIENCE);
        while stop.reprieved.swap(false, SeqCst) {
            std::thread::sleep(STOP_PATIENCE);
        }
        process::exit_now(128 + stop.signal.load(SeqCst))
    };
    std::thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            if ![SIGCHLD, SIGXFSZ].contains(&signal) && shared.signal.swap(signal, SeqCst) == 0 {
                let stop = shared.clone();
                let _ = std::thread::Builder::new().spawn(move || enforce(stop));
            }
            let _ = waker.wake();
        }
    })?;
    Ok(stop)
}

fn manifest(spec: &JobSpec) -> io::Result<Manifest> {
    Ok(Manifest {
        ranks: spec.ranks,
        program: spec.programs[0].executable.clone(),
        arguments: spec.programs[0].arguments.clone(),
        directory: std::env::current_dir()?.into(),
        preloaded: spec.toolkit.is_some(),
        named: spec.job_dir.is_some(),
        transport: spec.transport,
        on_divergence: spec.on_divergence,
        started_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        finished: false,
    })
}

fn settings(spec: &JobSpec, secret: [u8; 32], job_dir: &JobDir, scratch: PathBuf) -> Settings {
    let ranks = u64::from(spec.ranks);
    let free_disk =
        || rustix::fs::statvfs(&scratch).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
    let memory_share =
        || (machine::available_memory() / 4 / ranks).clamp(LEAST_LOG_MEMORY, MOST_LOG_MEMORY);
    Settings {
        ranks: spec.ranks,
        transport: spec.transport,
        on_divergence: spec.on_divergence,
        secret,
        started_ns: job_dir.manifest.started_ns,
        log_memory: spec.log_memory.unwrap_or_else(memory_share),
        log_disk: spec.log_disk.unwrap_or_else(|| free_disk() / 2 / ranks),
        cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        record: spec.record,
        solo: false,
        images: spec.takes_images(),
        image_interval: spec.checkpoint_every,
        several_hosts: false,
        ports: None,
        home_of_rank: vec![0; spec.ranks as usize],
        strategies: Vec::new(),
        job_dir: job_dir.path.clone(),
        scratch,
    }
}

/// Encodes the user's commands for the daemons.
fn encode_launch(spec: &JobSpec) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("undying-command", MemfdFlags::CLOEXEC)?);
    file.write_all(&control::encode(&spec.launch()).map_err(io::Error::other)?)?;
    private(file)
}

/// A file without a name is reached through `/proc`, which other users cannot enter. This is a
/// second lock.
fn private(file: File) -> io::Result<File> {
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    Ok(file)
}

impl Member {
    fn new(
        rank: Rank,
        labels: Labels,
        host: &Host,
        poll: &Poll,
        input: &Input,
    ) -> io::Result<Member> {
        let on_mismatch = match host.settings.on_divergence {
            OnDivergence::Restart => OnMismatch::Stop,
            OnDivergence::Continue => OnMismatch::Follow,
        };
        let mut stdout = Output::new(rustix::stdio::stdout(), on_mismatch, &host.settings)?;
        // A dying process says things there that its replay will not.
        let mut stderr = Output::new(rustix::stdio::stderr(), OnMismatch::Follow, &host.settings)?;
        (stdout.label, stderr.label) = (labels.of(rank, "stdout"), labels.of(rank, "stderr"));
        let daemon = Daemon::new()?;
        let stdin = if rank == Rank(0) { input.pipe.as_raw_fd() } else { -1 };
        let pipes = [stdin, stdout.pipe.as_raw_fd(), stderr.pipe.as_raw_fd()];
        pipes[1..].iter().try_for_each(|&pipe| watch(poll, pipe, output_token(rank)))?;
        let orders = host.orders(rank);
        orders
            .standard_streams
            .iter()
            .zip(pipes)
            .for_each(|(word, pipe)| word.store(pipe, Relaxed));
        orders.daemon_pipe.store(daemon.pipe.as_raw_fd(), Relaxed);
        let (life, deaths) = Default::default();
        Ok(Member {
            incarnation: Incarnation(0),
            life,
            deaths,
            daemon,
            stdout,
            stderr,
            last_victim: 0,
        })
    }
}

impl Job {
    /// `resumed` is the directory of a job that has run before.
    pub(super) fn new(spec: JobSpec, resumed: Option<JobDir>) -> Result<Job, Error> {
        let paths = spec.programs.iter().map(program::check).collect::<Result<Vec<_>, _>>()?;
        let programs = Programs::new(&paths);
        let injector = Injector::new(&spec)?;
        process::adopt_orphans().during("become a subreaper")?;
        let launch = encode_launch(&spec).during("store the command")?;

        let scratch = spec.scratch.clone().unwrap_or_else(std::env::temp_dir);
        let using_scratch =
            format!("use {scratch:?} for scratch files; name a directory with --scratch");
        let scratch = std::path::absolute(scratch).during(&using_scratch)?;
        let spill = tempfile::tempfile_in(&scratch).and_then(private).during(&using_scratch)?;
        let mut secret = [0; 32];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())
            .during("make the job's secret")?;
        let is_old = resumed.is_some();
        let job_dir = match resumed {
            Some(job_dir) => job_dir,
            None => {
                let manifest = manifest(&spec).during("find the working directory")?;
                JobDir::create(spec.job_dir.as_deref(), &scratch, manifest, &spec.programs)?
            }
        };

        if spec.takes_images() {
            job_dir.store.write_interval(spec.checkpoint_every).during("store the interval")?;
        }

        let making_pipes = format!("make the pipes of {} ranks", spec.ranks);
        let reports = streams::open_pipe().during(&making_pipes)?;
        let (_, lifeline) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).during(&making_pipes)?;
        let descriptors = Descriptors {
            agent: process::real_pid(),
            reports: reports.as_raw_fd(),
            lifeline: lifeline.as_raw_fd(),
            spill: spill.as_raw_fd(),
        };
        let mut settings = settings(&spec, secret, &job_dir, scratch);
        crate::strategies::settle(&spec.strategies, is_old, &mut settings)?;
        let (mut host, memory) = Host::create(settings, descriptors)?;

        host.on_loss = Host::give_up;
        let host = Arc::new(host);

        let id = crate::job_dir::id(&job_dir.manifest);
        let command = spec.command();
        let registration =
            registry::register(&id, memory.as_raw_fd(), &job_dir.path, command.iter())
                .during("list the job")?;

        let poll = Poll::new().during(&making_pipes)?;
        watch(&poll, reports.as_raw_fd(), LOOK).during(&making_pipes)?;
        let waker = Arc::new(Waker::new(poll.registry(), LOOK).during(&making_pipes)?);
        let input = Input::new(&host.settings, poll.registry(), LOOK, waker.clone())
            .during(&making_pipes)?;
        let members = host.ranks().map(|rank| Member::new(rank, spec.labels, &host, &poll, &input));
        Ok(Job {
            members: members.collect::<io::Result<_>>().during(&making_pipes)?,
            images: Images::new(&host.settings),
            stop: catch_signals(waker.clone()).during("catch signals")?,
            chronicle: super::record::begin(&spec, &host)?,
            host,
            poll,
            waker,
            reports: Reports(reports),
            backlog: Default::default(),
            input,
            injector,
            watchdog: Watchdog::new(spec.hang_timeout),
            _registration: registration,
            programs: spec.programs,
            launch,
            memory,
            spill,
            _lifeline: lifeline,
            job_dir,
            lines: Lines::new(programs),
            began_at: None,
            resumed: false,
            prologue_diverged: false,
            started: Instant::now(),
            notices: Default::default(),
            out_of_memory_kills: machine::out_of_memory_kills(),
            restarts: 0,
            must_restart: None,
            file_book: Default::default(),
            output_changed: false,
            prompt_due: None,
            late_failure: None,
            ending: None,
        })
    }
}
