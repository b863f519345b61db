//! The soak: `undying chaos --mtbf` on a rotation of jobs, until enough kills have landed.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use undying_integration_tests::{Run, lammps, program, root, source, undying};

use crate::{Result, run};

const RUNS_PER_TURN: &str = "3";
/// With the second, logs spill and are trimmed, and snapshots come often.
const LOG_MEMORIES: [&str; 2] = ["1GiB", "8MiB"];
const TRANSPORTS: [&str; 2] = ["auto", "tcp"];

#[derive(clap::Args)]
pub struct Options {
    /// Stop once this many kills have landed.
    #[arg(long, default_value_t = 5000)]
    kills: u64,
    /// The mean time between kills.
    #[arg(long, default_value = "200ms")]
    mtbf: String,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

struct Workload {
    name: &'static str,
    ranks: u32,
    command: Vec<PathBuf>,
}

fn workloads() -> Vec<Workload> {
    let workload = |name, ranks, programs: &[PathBuf], arguments: &str| {
        let arguments = arguments.split(' ').map(PathBuf::from);
        Workload { name, ranks, command: programs.iter().cloned().chain(arguments).collect() }
    };
    let unruly = program("unruly.c");
    vec![
        workload("unruly", 5, std::slice::from_ref(&unruly), "2000"),
        workload("rounds", 4, &[program("rounds.c")], "6000"),
        workload("wrapped", 3, &[source("wrapper.sh"), unruly], "2000"),
        workload("LAMMPS", 4, &[lammps()], "-in in.melt -log none -screen none"),
    ]
}

pub fn main(options: &Options) -> Result<()> {
    run(&mut Command::new(root().join(".ci/install")))?;
    let melt = std::fs::read_to_string(source("melt.lammps"))? + "run 2000\n";
    let (workloads, began) = (workloads(), Instant::now());
    let (mut kills, mut jobs, mut restarts, mut failures) = (0, 0, 0, 0);
    for turn in 0.. {
        let (workload, lap) = (&workloads[turn % workloads.len()], turn / workloads.len());
        let (transport, memory) = (TRANSPORTS[(turn + lap) % 2], LOG_MEMORIES[lap / 2 % 2]);
        let seed = options.seed.wrapping_add(turn as u64);
        let outcome = Run::bare(undying())
            .options(["chaos", "--json", "--runs", RUNS_PER_TURN, "--mtbf", &options.mtbf])
            .options([format!("-n{}", workload.ranks), format!("--seed={seed}")])
            .options([format!("--transport={transport}"), format!("--with=--log-memory={memory}")])
            .args(&workload.command)
            .file("in.melt", melt.as_str())
            .deadline(Duration::from_secs(3600))
            .finish();
        let report: Value =
            serde_json::from_str(&outcome.stdout).map_err(|_| outcome.to_string())?;
        let runs = report["runs"].as_array().ok_or("the report has no runs")?;
        let total = |field| runs.iter().filter_map(|run| run[field].as_u64()).sum::<u64>();
        (kills, jobs) = (kills + total("landed"), jobs + runs.len());
        restarts += total("job_restarts");
        let (name, result, litter) = (workload.name, &report["result"], outcome.temporary_files());
        println!("{kills:>6} kills  {name:<8} {transport:<4} {memory}  seed {seed}: {result}");
        // No kill here takes a snapshot, so no rank should need the others to go back.
        if !outcome.status.success() || total("job_restarts") > 0 || !litter.is_empty() {
            failures += 1;
            println!("{}temporary files left: {litter:?}", outcome.stdout);
        }
        if kills >= options.kills || total("landed") == 0 && outcome.status.code() != Some(1) {
            break;
        }
    }
    let seconds = began.elapsed().as_secs();
    println!("{kills} kills in {jobs} jobs and {seconds} s; {restarts} restarts of a whole job.");
    match failures {
        0 => Ok(()),
        _ => Err(format!("{failures} turns failed").into()),
    }
}
