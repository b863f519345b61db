//! `undying chaos`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use undying_chaos::{Error, Ignored, Regex, Spec};
use undying_launcher::{MAX_RANKS, say};

use crate::job_options::TransportOption;
use crate::output::print;
use crate::{USAGE, values};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  undying chaos -n 4 ./solve input\n  undying chaos -n 4 --runs 50 --ignore '^Elapsed' --with=--log-memory=8MiB python solve.py"
)]
pub struct Options {
    /// How many ranks to start.
    #[arg(short = 'n', value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    ranks: u32,

    #[command(flatten)]
    transport: TransportOption,

    /// Chooses the faults.
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// How many runs under faults follow the clean one.
    #[arg(long, value_name = "K", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    runs: u32,

    /// Instead of a few planned faults, kill a random rank or daemon this often, on average.
    #[arg(long, value_name = "DURATION", value_parser = values::period)]
    mtbf: Option<Duration>,

    /// Leave out the lines of output and of files that match, such as timings. Repeatable.
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<Regex>,

    /// Leave out the files whose paths match. Repeatable.
    #[arg(long, value_name = "REGEX")]
    ignore_file: Vec<Regex>,

    /// Each run's standard input [default: empty]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,

    /// A run that takes longer has hung [default: a minute, and 20 times the clean run]
    #[arg(long, value_name = "DURATION", value_parser = values::period)]
    timeout: Option<Duration>,

    /// Refuse to copy a working directory that is larger.
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::size)]
    max_copy: u64,

    /// Pass an option on to `undying run`, as in --with=--log-memory=8MiB. Repeatable.
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    with: Vec<String>,

    /// Print JSON instead of a table.
    #[arg(long)]
    json: bool,

    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROG")]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<u8, undying_launcher::Error> {
    let spec = Spec {
        launcher: std::env::current_exe().unwrap_or_else(|_| "undying".into()),
        ranks: options.ranks,
        transport: options.transport.transport,
        options: options.with,
        command: options.command,
        input: options.input,
        seed: options.seed,
        runs: options.runs,
        mtbf: options.mtbf,
        ignored: Ignored { lines: options.ignore, files: options.ignore_file },
        timeout: options.timeout,
        max_copy: options.max_copy,
    };
    match undying_chaos::run(&spec, say) {
        Ok(report) => {
            let text = match options.json {
                true => serde_json::to_string_pretty(&report).expect("it is plain data") + "\n",
                false => report.to_string(),
            };
            print(text).map(|_| report.exit_code())
        }
        Err(error) => {
            say(error.to_string());
            Ok(if let Error::Stopped(signal) = error { 128 + signal as u8 } else { USAGE })
        }
    }
}
