//! The commands.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use undying_launcher::Fault;

use crate::demo::Demo;
use crate::manual::EXIT_CODES;
use crate::run::{ResumeOptions, RunOptions};
use crate::values;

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
