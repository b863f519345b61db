//! How fast `undying inspect` is on a large recording. Its output is a Markdown table.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::fs::{Advice, fadvise};
use undying_integration_tests::source;

use crate::bench::target;
use crate::{Result, given_or_built, run};

const RANKS: u64 = 2;

#[derive(clap::Args)]
pub struct Options {
    /// How much payload to record.
    #[arg(long, default_value_t = 10.0)]
    gigabytes: f64,
    /// The size of every other message, in doubles. The rest have 12 bytes.
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u64).range(1..))]
    doubles: u64,
    /// Where the recording goes until it is deleted [default: the target directory]
    #[arg(long)]
    directory: Option<PathBuf>,
}

fn files(job_dir: &Path) -> Result<Vec<File>> {
    job_dir.join("record").read_dir()?.map(|entry| Ok(File::open(entry?.path())?)).collect()
}

fn drop_from_cache(job_dir: &Path) -> Result<()> {
    for file in files(job_dir)? {
        file.sync_all()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

/// Reads every byte and does nothing with it. Returns how many there are.
fn read_plainly(job_dir: &Path) -> Result<f64> {
    let (mut buffer, mut total) = (vec![0; 256 << 10], 0);
    for mut file in files(job_dir)? {
        while let count @ 1.. = file.read(&mut buffer)? {
            total += count;
        }
    }
    Ok(total as f64)
}

/// The seconds that a view takes, and its peak resident memory in MB.
fn measure(undying: &Path, job_dir: &Path, view: &str) -> Result<(f64, f64)> {
    let peak = job_dir.with_file_name("peak");
    let mut command = Command::new("time");
    command.args(["-f", "%M", "-o"]).args([&peak, undying]).arg("inspect").arg(job_dir);
    let began = Instant::now();
    run(command.args(view.split(' ')).stdout(Stdio::null()))?;
    let seconds = began.elapsed().as_secs_f64();
    Ok((seconds, std::fs::read_to_string(peak)?.trim().parse::<f64>()? * 1024.0 / 1e6))
}

pub fn main(options: &Options) -> Result<()> {
    let undying = given_or_built(None)?;
    let home = tempfile::tempdir_in(options.directory.clone().unwrap_or_else(target))?;
    let (program, job_dir) = (home.path().join("inspected"), home.path().join("job"));
    run(Command::new(&undying).args(["cc", "-O2", "-o"]).arg(&program).arg(source("inspected.c")))?;

    let rounds = (options.gigabytes * 1e9) as u64 / RANKS / (8 * options.doubles + 12);
    let mut record = Command::new(&undying);
    record.args(["run", "--record", "-n", &RANKS.to_string(), "--job-dir"]).arg(&job_dir);
    record.arg(program).args(["traffic", &rounds.to_string(), &options.doubles.to_string(), "end"]);
    let began = Instant::now();
    run(&mut record)?;
    let recording = began.elapsed().as_secs_f64();

    drop_from_cache(&job_dir)?;
    let began = Instant::now();
    let bytes = read_plainly(&job_dir)?;
    let disk = bytes / 1e9 / began.elapsed().as_secs_f64();
    let (gigabytes, messages) = (bytes / 1e9, 2 * RANKS * rounds);
    println!("{gigabytes:.1} GB with {messages} messages, recorded in {recording:.1} s.");
    println!("A plain read from the disk runs at {disk:.2} GB/s.\n");
    println!("| View | Page cache | Seconds | GB/s | Peak MB |\n|---|---|---|---|---|");
    for (view, is_cold, reads_all) in [
        ("verify", false, true),
        ("report", false, false),
        ("summary", true, false),
        ("verify", true, true),
    ] {
        if is_cold {
            drop_from_cache(&job_dir)?;
        }
        let (seconds, peak) = measure(&undying, &job_dir, view)?;
        let speed = if reads_all { format!("{:.2}", gigabytes / seconds) } else { String::new() };
        let cache = if is_cold { "cold" } else { "warm" };
        println!("| `{view}` | {cache} | {seconds:.3} | {speed} | {peak:.0} |");
    }
    Ok(())
}
