//! `undying status`.

use std::io::{self, IsTerminal};

use clap::Args;
use undying_inspect::status;

use crate::inspect::{exit_code, format, write_to};

#[derive(Args)]
pub struct Options {
    /// A job's id, its launcher's pid or its job directory. Without one, the jobs are listed.
    job: Option<String>,

    /// Print the table once, even on a terminal.
    #[arg(long)]
    once: bool,

    /// For scripts.
    #[arg(long)]
    json: bool,
}

pub fn run(Options { job, once, json }: Options) -> u8 {
    let is_live = !once && !json && io::stdout().is_terminal();
    exit_code(write_to(io::stdout().lock(), |out| {
        match job {
            None => status::list(format(json), out),
            Some(job) if is_live => status::watch(&job, out),
            Some(job) => status::show(&job, format(json), out),
        }
        .map(|()| 0)
    }))
}
