//! Commands for working on Undying.

#![forbid(unsafe_code)]

mod bench;

use std::process::{Command, ExitCode};

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Time Undying beside Open MPI and MPICH, in interleaved runs.
    Bench(bench::Options),
}

/// Runs a command to its end, on this process's own streams.
fn run(command: &mut Command) -> Result<()> {
    let status = command.status().map_err(|error| format!("{command:?}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?}: {status}").into()) }
}

fn main() -> ExitCode {
    let Task::Bench(options) = Task::parse();
    let Err(error) = bench::main(&options) else { return ExitCode::SUCCESS };
    eprintln!("xtask: {error}");
    ExitCode::FAILURE
}
