//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, value_parser};
use undying_launcher::{Error, Fault, JobSpec, MAX_RANKS, OnDivergence, Toolkit, Transport};

use crate::demo::Demo;
use crate::hosts::HostOptions;
use crate::values;

/// An MPI that survives kill -9.
#[derive(Parser)]
#[command(name = "undying", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run an MPI program. A rank that dies comes back alone, and the job goes on.
    #[command(
        after_help = "Examples:\n  undying run -n 4 ./lmp -in in.melt\n  undying run -n 4 --kill rank:2@1.5s python solve.py"
    )]
    Run(RunOptions),
    /// Go on with a job that was stopped or killed, from its last committed checkpoints.
    Resume {
        job_dir: PathBuf,
        /// Put the job's files back as it found them, and run it from the start.
        #[arg(long)]
        from_start: bool,
        #[command(flatten)]
        shared: SharedOptions,
    },
    /// Run a program once in peace and then under seeded faults, and compare the results.
    Chaos(crate::chaos::Options),
    /// Kill a process of a running job, to see it recover.
    Kill(crate::kill::Options),
    /// List your running jobs, or watch the ranks of one.
    Status(crate::inspect::StatusOptions),
    /// Look inside a job: its messages, its failures, and why it is stuck.
    Inspect(crate::inspect::InspectOptions),
    /// Run one rank of a recorded job again, alone, and change no file.
    Replay(crate::inspect::ReplayOptions),
    #[command(hide = true, name = undying_inspect::replay::START_COMMAND)]
    ReplayStart(crate::inspect::StartOptions),
    /// Run a bundled job, kill parts of it, and check its result against a clean run.
    Demo {
        #[arg(default_value = "heat")]
        name: Demo,
    },
    /// Compile and link C against Undying, with $UNDYING_CC or cc.
    Cc(Passed),
    /// Compile and link C++ against Undying, with $UNDYING_CXX or c++.
    #[command(name = "c++")]
    Cxx(Passed),
    /// Compile and link Fortran against Undying, with $UNDYING_FC or gfortran.
    Fort(Passed),
    /// Fill a new directory with mpicc, mpiexec, the library, its headers and pkg-config files.
    Install {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    #[command(hide = true)]
    DemoJob {
        name: Demo,
        #[arg(value_parser = values::fault)]
        faults: Vec<Fault>,
    },
    #[command(hide = true)]
    DemoRank { name: Demo },
}

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Passed {
    /// The compiler's own arguments.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub arguments: Vec<OsString>,
}

/// What `run` and `chaos` both take.
#[derive(Args)]
pub struct Shape {
    /// How many ranks to start.
    #[arg(short = 'n', value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    pub ranks: u32,

    /// How messages travel: through shared memory, or through sockets even within a host.
    #[arg(long, default_value = "auto", value_parser = PossibleValuesParser::new(["auto", "tcp"])
        .map(|name| if name == "tcp" { Transport::Tcp } else { Transport::Auto }))]
    pub transport: Transport,
}

#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    shape: Shape,

    /// When a replay differs from the first run: restart the whole job, or, if only the contents
    /// of a message or a write differ, go on. That suits programs that send uninitialised padding.
    #[arg(long, value_name = "ACTION", default_value = "restart", value_parser = PossibleValuesParser::new(["restart", "continue"])
        .map(|name| if name == "continue" { OnDivergence::Continue } else { OnDivergence::Restart }))]
    on_divergence: OnDivergence,

    /// Where the job keeps its checkpoints, and the earlier contents of the files that it changes [default: .undying/JOB_ID]
    #[arg(long, value_name = "DIR")]
    job_dir: Option<PathBuf>,

    #[command(flatten)]
    shared: SharedOptions,

    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROG")]
    command: Vec<OsString>,
}

/// What `run` and `resume` both take.
#[derive(Args)]
pub struct SharedOptions {
    /// Kill a process, as in rank:2@1.5s, daemon:0@200ms, snapshot:1@5s or rank:1@msg:500. Repeatable.
    /// link:1@2s cuts a rank's connections, and rank:1@2s,pause=500ms only stops it for a while.
    #[arg(long, value_name = "WHO@WHEN", value_parser = values::fault)]
    kill: Vec<Fault>,

    /// Kill a random rank or daemon this often, on average.
    #[arg(long, value_name = "DURATION", value_parser = values::period)]
    mtbf: Option<Duration>,

    /// Chooses the moments and victims of --mtbf.
    #[arg(long, default_value_t = 1, requires = "mtbf")]
    seed: u64,

    /// Restart a rank or daemon that has been stopped, as by SIGSTOP, for this long.
    #[arg(long, value_name = "DURATION", value_parser = values::period)]
    hang_timeout: Option<Duration>,

    #[arg(long, hide = true)]
    tally: Option<PathBuf>,

    /// Write an image of every rank this often, to resume from [default: on several hosts or under Slurm, as their cost allows]
    #[arg(long, value_name = "DURATION", value_parser = values::period)]
    checkpoint_every: Option<Duration>,

    /// Keep every message in the job directory, for `undying inspect` and `undying replay`.
    #[arg(long)]
    record: bool,

    /// A local directory for the log that does not fit in memory [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,

    /// Memory for each rank's log, such as 256MiB [default: its share of a quarter of what is free, up to 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    log_memory: Option<u64>,

    /// Disk for each rank's log [default: its share of half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    log_disk: Option<u64>,

    #[command(flatten)]
    pub hosts: HostOptions,
}

impl SharedOptions {
    pub fn into_spec(self, toolkit: Option<Toolkit>) -> JobSpec {
        JobSpec {
            toolkit,
            network: self.hosts.network(),
            faults: self.kill,
            mtbf: self.mtbf,
            seed: self.seed,
            hang_timeout: self.hang_timeout,
            tally: self.tally,
            checkpoint_every: self.checkpoint_every,
            record: self.record,
            scratch: self.scratch,
            log_memory: self.log_memory,
            log_disk: self.log_disk,
            ..JobSpec::default()
        }
    }
}

impl RunOptions {
    pub fn into_spec(mut self, toolkit: Option<Toolkit>) -> Result<JobSpec, Error> {
        Ok(JobSpec {
            layout: self.shared.hosts.choice()?.layout(self.shape.ranks)?,
            ranks: self.shape.ranks,
            program: self.command.remove(0),
            arguments: self.command,
            transport: self.shape.transport,
            on_divergence: self.on_divergence,
            job_dir: self.job_dir,
            ..self.shared.into_spec(toolkit)
        })
    }
}
