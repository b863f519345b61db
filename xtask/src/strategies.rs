//! Automatic selection against the best forced strategy. Its output is a Markdown table.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use undying_collectives::Op;
use undying_integration_tests::root;

use crate::bench::Samples;
use crate::{Result, given_or_built, run};

/// How much slower than the best strategy the chosen one may be.
const TOLERANCE: f64 = 1.1;
/// Cases whose results would be larger than this, on all ranks together, are left out.
const MOST_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Default: all.
    #[arg(value_name = "OP")]
    ops: Vec<Op>,
    #[arg(long, value_delimiter = ',', default_value = "2,8,32")]
    ranks: Vec<usize>,
    /// The sizes of a vector or block.
    #[arg(long, value_delimiter = ',', default_value = "8,1024,65536,1048576")]
    bytes: Vec<usize>,
    /// How often each strategy runs each row.
    #[arg(long, default_value_t = 31, value_parser = clap::value_parser!(u32).range(1..100))]
    runs: u32,
    /// The least time that each run measures for. Many short runs see the same machine.
    #[arg(long, default_value_t = 0.002)]
    seconds: f64,
    /// Choose from a table that `undying tune` makes first, and not from the built-in one.
    #[arg(long)]
    tune: bool,
    /// Default: a release build.
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn main(options: &Options) -> Result<()> {
    let (binary, directory) = (given_or_built(options.binary.as_deref())?, tempfile::tempdir()?);
    let undying = |arguments: &[&str]| {
        let mut command = Command::new(&binary);
        command.args(arguments).current_dir(&directory).env("UNDYING_TUNING", "tuning");
        command
    };
    let source = root().join("xtask/programs/strategies.c");
    run(undying(&["cc", "-O2", "-o", "strategies"]).arg(source))?;
    if options.tune {
        run(undying(&["tune"]).args(options.ranks.iter().map(|ranks| format!("-n{ranks}"))))?;
    }

    println!("Microseconds: the median of {} interleaved runs (least-most).\n", options.runs);
    println!("| Operation | Ranks | Bytes | Automatic | Best forced | Which | Ratio |");
    println!("|---|---|---|---|---|---|---|");
    let mut ratios = Vec::new();
    for (op, ranks, bytes) in cases(options) {
        let mut job = undying(&["run", "-n", &ranks.to_string()]);
        job.arg("./strategies").args([op.to_string(), bytes.to_string()]);
        job.args([options.seconds.to_string(), options.runs.to_string(), "auto".into()]);
        let times = measure(job.args(op.strategies().map(|strategy| strategy.name)))?;
        let (automatic, forced) = times.split_first().ok_or("the job printed nothing")?;
        let best =
            forced.iter().zip(op.strategies()).min_by(|a, b| a.0.median().total_cmp(&b.0.median()));
        let (best, strategy) = best.ok_or("the job printed too little")?;
        let (ratio, name) = (automatic.median() / best.median(), strategy.name);
        println!("| {op} | {ranks} | {bytes} | {automatic} | {best} | {name} | {ratio:.2} |");
        ratios.push(ratio);
    }
    let within = ratios.iter().filter(|&&ratio| ratio <= TOLERANCE).count();
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!(
        "\n{within} of {} rows are within 10%. The geometric mean is {mean:.3}.",
        ratios.len()
    );
    Ok(())
}

fn cases(options: &Options) -> Vec<(Op, usize, usize)> {
    let mut cases = Vec::new();
    for &op in if options.ops.is_empty() { &Op::ALL[..] } else { &options.ops } {
        for &ranks in &options.ranks {
            let blocks = if matches!(op, Op::Alltoall | Op::Allgather) { ranks } else { 1 };
            let sizes = if op == Op::Barrier { &[0][..] } else { &options.bytes };
            let sizes = sizes.iter().filter(|&bytes| bytes * blocks * ranks <= MOST_BYTES);
            cases.extend(sizes.map(|&bytes| (op, ranks, bytes)));
        }
    }
    cases
}

/// The times on each line of the job's output.
fn measure(job: &mut Command) -> Result<Vec<Samples>> {
    let output = job.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{job:?}: {}", output.status).into());
    }
    let times = |line: &str| -> Result<Samples> {
        Ok(Samples::new(
            line.split(' ').skip(1).map(str::parse).collect::<std::result::Result<_, _>>()?,
        ))
    };
    String::from_utf8(output.stdout)?.lines().map(times).collect()
}
