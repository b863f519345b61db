//! `undying replay`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use undying_inspect::replay;
use undying_launcher::{Toolkit, say};

use crate::inspect::exit_code;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  undying replay job --rank 5\n  undying replay job --rank 5 -- gdb --args"
)]
pub struct Options {
    /// What a job left that ran with --record, or failed before its log was trimmed.
    job_dir: PathBuf,

    /// The rank to run.
    #[arg(long, value_name = "R")]
    rank: u32,

    /// Where the rank's executable is, if not where the job found it.
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,

    /// Let the wrapper, and all that it runs, write below this path. Repeatable.
    #[arg(long, value_name = "PATH")]
    writable: Vec<PathBuf>,

    /// A command to run the rank under.
    #[arg(last = true)]
    wrapper: Vec<OsString>,
}

pub fn run(options: Options, toolkit: Toolkit) -> u8 {
    let Options { job_dir, rank, program, writable, wrapper } = options;
    exit_code(replay::run(&job_dir, &replay::Options { rank, wrapper, program, writable, toolkit }))
}

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct StartOptions {
    plan: i32,
    /// A debugger adds the program and its arguments.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    ignored: Vec<OsString>,
}

pub fn start_rank(options: StartOptions) -> u8 {
    say(format!("cannot start the rank: {}", replay::start(options.plan)));
    126
}
