//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use undying_launcher::{Binding, Fault, JobSpec, Labels, Toolkit, Transport, Unit};

use crate::demo::Demo;
use crate::hosts::HostOptions;
use crate::manual::EXIT_CODES;
use crate::run::{ResumeOptions, RunOptions};
use crate::values;

/// A value that may be `none`. Clap would take a nested `Option` for a value that may be left out.
type Choice<T> = Option<T>;

/// An MPI that survives kill -9.
#[derive(Parser)]
#[command(name = "undying", version, propagate_version = true)]
#[command(after_help = format!("Examples:\n  undying demo\n  undying run -n 4 ./solve input\n\n{EXIT_CODES}"))]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run an MPI program. A rank that dies comes back alone, and the job goes on.
    #[command(
        args_override_self = true,
        after_help = "Examples:\n  undying run -n 4 ./lmp -in in.melt\n  undying run -n 4 --kill rank:2@1.5s python solve.py\n  undying run --hosts a:8,b:8 --spare c --bind-to core ./solve\n  undying run -n 1 ./leader : -n 7 ./worker\n\nThe usual flags of Hydra's and Open MPI's mpiexec work too, such as -np, -f, -ppn, -genv, -x and --map-by."
    )]
    Run(RunOptions),
    /// Go on with a job that was stopped or killed, from its last committed checkpoints.
    #[command(
        after_help = "Examples:\n  undying resume job\n  undying resume job --hosts c:8,d:8\n  undying resume job --from-start"
    )]
    Resume(ResumeOptions),
    /// Run a program once in peace and then under seeded faults, and compare the results.
    Chaos(crate::chaos::Options),
    /// Kill a process of a running job, to see it recover.
    Kill(crate::kill::Options),
    /// Move a rank of a running job to another host, or all the ranks of a host.
    Migrate(crate::migrate::Options),
    /// List your running jobs, or watch the ranks of one.
    #[command(after_help = "Examples:\n  undying status\n  undying status job")]
    Status(crate::status::Options),
    /// Look inside a job: its messages, its failures, and why it is stuck.
    Inspect(crate::inspect::Options),
    /// Run one rank of a recorded job again, alone, and change no file.
    Replay(crate::replay::Options),
    #[command(hide = true, name = undying_inspect::replay::START_COMMAND)]
    ReplayStart(crate::replay::StartOptions),
    /// Run a bundled job, kill parts of it, and check its result against a clean run.
    #[command(after_help = "Examples:\n  undying demo")]
    Demo {
        #[arg(default_value = "heat")]
        name: Demo,
    },
    /// List the strategies that collectives can use.
    #[command(after_help = "Examples:\n  undying strategies\n  undying strategies --json")]
    Strategies(crate::strategies::ListOptions),
    /// Time the strategies on this machine, and write the table from which jobs choose.
    Tune(crate::tune::Options),
    #[command(hide = true, name = crate::tune::RANK_COMMAND)]
    TuneRank { seconds: f64 },
    /// Compile and link C against Undying, with $UNDYING_CC or cc.
    #[command(after_help = "Examples:\n  undying cc -O2 -o solve solve.c -lm\n  undying cc -show")]
    Cc(Passed),
    /// Compile and link C++ against Undying, with $UNDYING_CXX or c++.
    #[command(name = "c++")]
    #[command(after_help = "Examples:\n  undying c++ -O2 -o solve solve.cpp")]
    Cxx(Passed),
    /// Compile and link Fortran against Undying, with $UNDYING_FC or gfortran.
    #[command(after_help = "Examples:\n  undying fort -O2 -o solve solve.f90")]
    Fort(Passed),
    /// Fill a new directory with mpicc, mpiexec, the library, its headers and pkg-config files.
    #[command(after_help = "Examples:\n  undying install ~/opt/undying")]
    Install {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Print a script that completes commands and options in a shell.
    #[command(
        after_help = "Examples:\n  undying completions bash > ~/.local/share/bash-completion/completions/undying\n  undying completions zsh > ~/.zfunc/_undying"
    )]
    Completions { shell: clap_complete::Shell },
    /// Print the man page.
    #[command(
        after_help = "Examples:\n  undying man | man -l -\n  undying man > ~/.local/share/man/man1/undying.1"
    )]
    Man,
    /// Print the path of the MPI library.
    #[command(after_help = "Examples:\n  undying library")]
    Library,
    #[command(hide = true, name = undying_launcher::native::RELAY_COMMAND)]
    Relay,
    #[command(hide = true)]
    Agent {
        #[arg(long)]
        settled: bool,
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
#[command(disable_help_flag = true, disable_version_flag = true)]
pub struct Passed {
    /// The compiler's own arguments.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct TransportOption {
    /// How messages travel: through shared memory, or through sockets even within a host.
    #[arg(long, default_value = "auto", value_parser = PossibleValuesParser::new(["auto", "tcp"])
        .map(|name| if name == "tcp" { Transport::Tcp } else { Transport::Auto }))]
    pub transport: Transport,
}

/// What `run` and `resume` both take.
#[derive(Args)]
pub struct SharedOptions {
    /// Kill a process, as in rank:2@1.5s, daemon:0@200ms, snapshot:1@5s, host:n2@3s or rank:1@msg:500. Repeatable.
    /// link:1@2s cuts a rank's connections, and rank:1@2s,pause=500ms only stops it for a while.
    #[arg(long, value_name = "WHO@WHEN", value_parser = values::kill)]
    kill: Vec<values::Kill>,

    /// Count a host as lost once it has been silent for this long [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = values::host_timeout)]
    host_timeout: Option<Duration>,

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

    /// Confine each rank to a core, hwthread, numa node or socket, in turn; core:4 gives each four [default: none]
    #[arg(long, value_name = "UNIT", value_parser = values::binding)]
    bind_to: Option<Choice<Binding>>,

    #[arg(long, hide = true, value_parser = clap::value_parser!(u32).range(1..))]
    cpus_per_rank: Option<u32>,

    /// Begin each line of output with its rank, as in `[3] `. Also -l.
    #[arg(long)]
    prepend_rank: bool,

    /// Begin each line of output as Open MPI does, as in `[1,3]<stdout>: `.
    #[arg(long, overrides_with = "prepend_rank")]
    tag_output: bool,

    /// Stop the job after this long, with exit code 124. A bare number is seconds [default: $MPIEXEC_TIMEOUT]
    #[arg(long, value_name = "DURATION", value_parser = values::seconds)]
    pub timeout: Option<Duration>,

    #[command(flatten)]
    pub hosts: HostOptions,
}

impl SharedOptions {
    pub fn into_spec(self, toolkit: Option<Toolkit>) -> JobSpec {
        let implied = self.cpus_per_rank.map(|width| Binding { unit: Unit::Core, width });
        let widen = |it: Binding| Binding { width: self.cpus_per_rank.unwrap_or(it.width), ..it };
        JobSpec {
            binding: self.bind_to.unwrap_or(implied).map(widen),
            labels: match (self.tag_output, self.prepend_rank) {
                (true, _) => Labels::Tag,
                (_, true) => Labels::Rank,
                _ => Labels::None,
            },
            toolkit,
            network: self.hosts.network(),
            faults: self.kill.iter().filter_map(values::Kill::of_process).collect(),
            host_faults: self.kill.iter().filter_map(values::Kill::of_host).collect(),
            host_timeout: self.host_timeout,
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
