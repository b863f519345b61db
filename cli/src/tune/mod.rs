//! `undying tune`: racing the strategies on this machine, and writing down the winners.

mod rank;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::{Args, value_parser};
use undying_collectives::Table;
use undying_launcher::strategies::{read_table, table_path};
use undying_launcher::{During, Error, MAX_RANKS, say};

pub use self::rank::be_rank;
use crate::values;

/// The hidden subcommand that is a rank of a race.
pub const RANK_COMMAND: &str = "tune-rank";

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
    let writing = format!("write {path:?}");
    draft(&path).during(&writing)?;
    let mut counts = if options.ranks.is_empty() { default_ranks() } else { options.ranks.clone() };
    counts.sort_unstable();
    counts.dedup();

    let mut rules = Vec::new();
    for ranks in counts {
        say(format!("timing every strategy on {ranks} ranks"));
        rules.extend_from_slice(
            race(&options, ranks).during(format!("time {ranks} ranks"))?.rules(),
        );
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
    write().during(&writing)?;
    say(format!("wrote {} rules to {path:?}", table.rules().len()));
    Ok(0)
}
