//! `cargo simulate`.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use undying_simulator::{Count, Failure, Report, Schedule};

/// Runs the real protocol and collectives under seeded faults.
#[derive(Parser)]
#[command(name = "cargo simulate")]
enum Command {
    /// Runs many schedules, and stops at the first that fails.
    Soak {
        #[arg(default_value_t = 1_000_000)]
        schedules: u64,
        /// The first seed.
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// On hosts that fail.
        #[arg(long)]
        hosts: bool,
    },
    /// Runs each of the first jobs once for every write at which a process can die.
    Sweep {
        #[arg(default_value_t = 1_000)]
        jobs: u64,
    },
    /// Runs one schedule, and prints each event.
    Trace {
        seed: u64,
        /// Instead of the seed's faults, one death at this write.
        #[arg(long)]
        crash_at: Option<u64>,
        /// On hosts that fail.
        #[arg(long, conflicts_with = "crash_at")]
        hosts: bool,
    },
    /// Shows how connections, the log and a recovery grow with the number of ranks.
    Scale {
        #[arg(default_values_t = [64, 256, 1024, 4096], value_parser = 2..=16384)]
        ranks: Vec<i64>,
    },
    /// Runs one large job, in which hosts are killed and cut off, and a rank migrates.
    Fleet {
        #[arg(default_value_t = 1024, value_parser = clap::value_parser!(u32).range(32..=4096))]
        ranks: u32,
    },
}

fn run_all(schedules: impl Iterator<Item = Result<Schedule, Failure>>) -> Result<(), Failure> {
    let (began, mut total, mut runs) = (Instant::now(), Report::default(), 0u64);
    for schedule in schedules {
        total += schedule?.run()?;
        runs += 1;
        if runs.is_multiple_of(100_000) {
            eprintln!("{runs} schedules, {:.0?}", began.elapsed());
        }
    }
    println!("{total}{runs:>14}  schedules passed in {:.1?}", began.elapsed());
    Ok(())
}

fn scale(sizes: &[i64]) -> Result<(), Failure> {
    println!(
        "| Ranks | Connections | Log bytes | Log bytes per rank | Replayed | Regenerated | Reconnections |"
    );
    println!("|---|---|---|---|---|---|---|");
    for ranks in sizes.iter().map(|&ranks| ranks as u32) {
        let report = Schedule::Scale { ranks }.run()?;
        let [connections, bytes, replayed, regenerated] =
            [Count::Connections, Count::LogBytes, Count::Replayed, Count::Regenerated]
                .map(|count| report[count]);
        let (per_rank, reconnections) = (bytes / u64::from(ranks), report[Count::Reconnections]);
        println!(
            "| {ranks} | {connections} | {bytes} | {per_rank} | {replayed} | {regenerated} | {reconnections} |"
        );
    }
    Ok(())
}

fn seeded(hosts: bool) -> fn(u64) -> Schedule {
    if hosts { Schedule::Hosts } else { Schedule::Seeded }
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Soak { schedules, from, hosts } => {
            run_all((from..from.saturating_add(schedules)).map(seeded(hosts)).map(Ok))
        }
        Command::Sweep { jobs } => {
            run_all((0..jobs).flat_map(|seed| match Schedule::every_crash(seed) {
                Ok(schedules) => schedules.map(Ok).collect(),
                Err(failure) => vec![Err(failure)],
            }))
        }
        Command::Trace { seed, crash_at, hosts } => {
            let crash = |write| Schedule::Crash { seed, write };
            crash_at.map_or(seeded(hosts)(seed), crash).trace().map(|report| print!("{report}"))
        }
        Command::Scale { ranks } => scale(&ranks),
        Command::Fleet { ranks } => run_all([Ok(Schedule::Fleet { ranks })].into_iter()),
    };
    outcome.map_or_else(
        |failure| {
            eprintln!("failed: {failure}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
