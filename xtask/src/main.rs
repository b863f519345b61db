//! Commands for working on Undying.

#![forbid(unsafe_code)]

mod bench;
mod channels;
mod host_soak;
mod inspect;
mod recovery;
mod soak;
mod strategies;

use std::process::{Command, ExitCode};

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Time Undying beside Open MPI and MPICH, in interleaved runs.
    Bench(bench::Options),
    /// Time brackets against plain sends, and a rootless broadcast against a rooted one.
    Channels(channels::Options),
    /// Rain real kills on a rotation of jobs, and check every result.
    Soak(soak::Options),
    /// Lose hosts and move ranks on the ssh lab, and check every result.
    HostSoak(host_soak::Options),
    /// Measure what snapshots and trimming cost, and how fast a rank comes back.
    Recovery(recovery::Options),
    /// Record a large job, and time `undying inspect` on it.
    Inspect(inspect::Options),
    /// Time automatic selection beside every forced strategy.
    Strategies(strategies::Options),
}

/// Runs a command to its end, on this process's own streams.
fn run(command: &mut Command) -> Result<()> {
    let status = command.status().map_err(|error| format!("{command:?}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?}: {status}").into()) }
}

/// The absolute path of the `undying` to measure: the user's, or else a fresh release build.
fn given_or_built(given: Option<&std::path::Path>) -> Result<std::path::PathBuf> {
    if let Some(given) = given {
        return Ok(std::path::absolute(given)?);
    }
    let build = ["build", "--release", "--package", "undying"];
    run(Command::new(env!("CARGO")).args(build).current_dir(undying_integration_tests::root()))?;
    Ok(bench::target().join("release/undying"))
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench(options) => bench::main(&options),
        Task::Channels(options) => channels::main(&options),
        Task::Strategies(options) => strategies::main(&options),
        Task::Soak(options) => soak::main(&options),
        Task::HostSoak(options) => host_soak::main(&options),
        Task::Inspect(options) => inspect::main(&options),
        Task::Recovery(options) => recovery::main(&options),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("xtask: {error}");
    ExitCode::FAILURE
}
