//! `undying tune`: racing the strategies on this machine, and writing down the winners.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::{Args, value_parser};
use undying_collectives::{Op, Rule, Table};
use undying_launcher::strategies::{read_table, table_path};
use undying_launcher::{Error, MAX_RANKS, say};
use undying_runtime::collective::trial::Trial;
use undying_runtime::session;

use crate::values;

/// The hidden subcommand that is a rank of a race.
pub const RANK_COMMAND: &str = "tune-rank";
/// Each size is this many times the one before.
const SIZE_STEP: usize = 8;
const LARGEST_VECTOR: usize = 2 << 20;
/// No call's result is larger than this, on all ranks together.
const MOST_TRAFFIC: usize = 128 << 20;
/// Until a log has been trimmed once, it takes fresh pages, which cost more than any strategy.
/// So each rank first sends this much.
const WARMING_BYTES: usize = 192 << 20;
const WARMING_BLOCK: usize = 16 << 10;
const ROUNDS: usize = 5;
/// The strategy that won the size before stays unless another beats it by more than noise does.
const MARGIN: f64 = 1.05;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  undying tune\n  undying tune -n 16 --output cluster.tuning -- --hosts a:8,b:8"
)]
pub struct Options {
    /// Measure with this many ranks. Repeatable. [default: from 2 to several for each core]
    #[arg(short = 'n', value_name = "N", value_parser = value_parser!(u32).range(2..=i64::from(MAX_RANKS)))]
    ranks: Vec<u32>,

    /// Where the table goes [default: $UNDYING_TUNING, or undying/tuning in ~/.config]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// How long each strategy is timed at each size.
    #[arg(long, value_name = "DURATION", default_value = "50ms", value_parser = values::period)]
    time: Duration,

    /// Options for `undying run`, such as `-- --hosts a:8,b:8` or `-- --transport tcp`.
    #[arg(last = true, value_name = "RUN_OPTIONS")]
    run: Vec<OsString>,
}

fn default_ranks() -> Vec<u32> {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let powers = (1..).map(|power| 1 << power).take_while(|&ranks| ranks <= cores);
    let crowded = [2 * cores, 4 * cores, 32].into_iter().filter(|&it| it > cores && it <= 256);
    powers.chain(crowded).collect()
}

fn race(options: &Options, ranks: u32) -> io::Result<Table> {
    // The job must not depend on the table that it is to replace.
    let mut blank = tempfile::NamedTempFile::new()?;
    write!(blank, "{}", Table::default())?;
    let program = std::env::current_exe()?;
    let mut job = Command::new(&program);
    job.args(["run", "-n", &ranks.to_string(), "--tuning"]).arg(blank.path()).args(&options.run);
    job.arg(&program).args([RANK_COMMAND, &options.time.as_secs_f64().to_string()]);
    let output = job.stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!("the job ended with {}", output.status)));
    }
    let table = String::from_utf8_lossy(&output.stdout).parse();
    table.map_err(|error| io::Error::other(format!("its output {error}")))
}

/// A draft beside `path`. Jobs that start meanwhile read the old table or the new, never half of one.
fn draft(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let directory = std::path::absolute(path)?.parent().unwrap_or(path).to_owned();
    std::fs::create_dir_all(&directory)?;
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let everyone = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    tempfile::Builder::new().permissions(everyone).tempfile_in(directory)
}

pub fn run(mut options: Options) -> Result<u8, Error> {
    let homeless = || Error::Usage("there is no home directory; name a file with --output".into());
    let path = options.output.take().or_else(table_path).ok_or_else(homeless)?;
    let unwritable = |source| Error::Io { action: format!("write {path:?}"), source };
    draft(&path).map_err(unwritable)?;
    let mut counts = if options.ranks.is_empty() { default_ranks() } else { options.ranks.clone() };
    counts.sort_unstable();
    counts.dedup();

    let mut rules = Vec::new();
    for ranks in counts {
        say(format!("timing every strategy on {ranks} ranks"));
        let failed = |source| Error::Io { action: format!("time {ranks} ranks"), source };
        rules.extend_from_slice(race(&options, ranks).map_err(failed)?.rules());
    }
    let table = read_table(&path).unwrap_or_default().overlaid(Table::new(rules));
    if table.rules().len() > Table::MOST_RULES {
        let most = Table::MOST_RULES;
        return Err(Error::Usage(format!("a table has at most {most} rules; give fewer -n")));
    }
    let write = || {
        let mut file = draft(&path)?;
        file.write_all(table.to_string().as_bytes())?;
        file.persist(&path).map_err(io::Error::from)
    };
    write().map_err(unwritable)?;
    say(format!("wrote {} rules to {path:?}", table.rules().len()));
    Ok(0)
}

/// Each strategy's median seconds for a call. They take turns, so that drift hits them alike.
fn time_all(
    trial: &mut Trial,
    op: Op,
    bytes: usize,
    seconds: f64,
) -> undying_runtime::Result<Vec<f64>> {
    let mut runners: Vec<_> = op.strategies().map(|it| (it.name, 1, Vec::new())).collect();
    for round in 0..=ROUNDS {
        for (name, calls, times) in &mut runners {
            let each = trial.time(op, name, bytes, *calls)? / *calls as f64;
            *calls = ((seconds / ROUNDS as f64 / each) as usize).clamp(1, 64 * *calls);
            times.extend((round > 0).then_some(each));
        }
    }
    let median = |(.., mut times): (_, _, Vec<f64>)| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    };
    Ok(runners.into_iter().map(median).collect())
}

fn find_winners(trial: &mut Trial, seconds: f64) -> undying_runtime::Result<Table> {
    let (ranks, setting) = (trial.communicator().size(), trial.setting());
    trial.time(Op::Alltoall, "direct", WARMING_BLOCK, WARMING_BYTES / (WARMING_BLOCK * ranks))?;
    let mut rules = Vec::new();
    for op in Op::ALL {
        let largest = match op {
            Op::Barrier => 0,
            Op::Allreduce | Op::Bcast | Op::Reduce => MOST_TRAFFIC / ranks,
            Op::Alltoall | Op::Allgather => MOST_TRAFFIC / (ranks * ranks),
        };
        let sizes = std::iter::successors(Some(8), |bytes| Some(bytes * SIZE_STEP));
        let mut holder = None;
        for bytes in sizes.take_while(|&bytes| bytes <= largest.clamp(8, LARGEST_VECTOR)) {
            let times = time_all(trial, op, bytes, seconds)?;
            let best = (0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])).unwrap_or(0);
            if holder.is_none_or(|holder: usize| times[holder] > MARGIN * times[best]) {
                // It takes over midway between the two sizes.
                let bytes = if holder.replace(best).is_none() { 0 } else { bytes as u64 * 3 / 8 };
                let strategy = op.strategies().nth(best).unwrap_or(op.fallback()).name.into();
                rules.push(Rule { op, setting, ranks: ranks as u64, bytes, strategy });
            }
        }
    }
    Ok(Table::new(rules))
}

pub fn be_rank(seconds: f64) -> u8 {
    if let Err(error) = session::init() {
        say(error.to_string());
        return 1;
    }
    let mut trial = Trial::of_world();
    match find_winners(&mut trial, seconds) {
        Ok(table) if trial.communicator().rank() == 0 => print!("{table}"),
        Ok(_) => {}
        Err(error) => session::abort(1, &error.to_string()),
    }
    session::finalize();
    0
}
