//! Brackets and streams against plain sends, and a rootless broadcast against a rooted one.

use std::path::{Path, PathBuf};
use std::process::Command;

use undying_integration_tests::{Run, Transport, root};

use crate::bench::Samples;
use crate::{Result, given_or_built, run};

const LEAST_GAIN: f64 = 5.0;
const MOST_COST: f64 = 1.5;

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks each row is measured on.
    #[arg(long, value_delimiter = ',', default_value = "2,4,8", value_parser = clap::value_parser!(u32).range(2..))]
    ranks: Vec<u32>,
    /// How often each figure is measured.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The least time that each run measures for.
    #[arg(long, default_value_t = 0.2)]
    seconds: f64,
    /// Default: a release build.
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

struct Bench<'a> {
    options: &'a Options,
    undying: &'a Path,
    program: &'a Path,
}

impl Bench<'_> {
    /// The operations take turns, so that drift in the machine hits them alike.
    fn sample<const N: usize>(
        &self,
        operations: [&str; N],
        (transport, ranks, bytes): (Transport, u32, usize),
    ) -> Result<[Samples; N]> {
        let job = Run::bare(self.undying).options(["run", "-n", &ranks.to_string()]);
        let job = job.transport(transport).arg(self.program);
        let mut times = operations.map(|_| Vec::new());
        for _ in 0..self.options.runs {
            for (operation, times) in operations.into_iter().zip(&mut times) {
                let numbers = [bytes.to_string(), self.options.seconds.to_string()];
                times.push(
                    job.clone().arg(operation).args(numbers).succeed().stdout.trim().parse()?,
                );
            }
        }
        Ok(times.map(Samples::new))
    }
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "" } else { " (missed)" }
}

pub fn main(options: &Options) -> Result<()> {
    let (undying, workshop) = (given_or_built(options.binary.as_deref())?, tempfile::tempdir()?);
    let (source, program) =
        (root().join("xtask/programs/channels.c"), workshop.path().join("channels"));
    run(Command::new(&undying).args(["cc", "-O2", "-o"]).arg(&program).arg(source))?;
    let bench = Bench { options, undying: &undying, program: &program };

    println!("Microseconds: the median of {} interleaved runs (least-most).\n", options.runs);
    println!(
        "Each message of 16 B, from every rank to every other, over TCP. The aim is {LEAST_GAIN} or more.\n"
    );
    println!("| Ranks | Plain | Brackets | Stream | Plain / brackets |\n|---|---|---|---|---|");
    for &ranks in &options.ranks {
        let [plain, brackets, stream] =
            bench.sample(["plain", "brackets", "stream"], (Transport::Tcp, ranks, 16))?;
        let gain = plain.median() / brackets.median();
        println!(
            "| {ranks} | {plain} | {brackets} | {stream} | {gain:.1}{} |",
            verdict(gain >= LEAST_GAIN)
        );
    }

    println!("\nEach broadcast, with the ranks taking turns. The aim is {MOST_COST} or less.\n");
    println!(
        "| Transport | Ranks | Bytes | Rooted | Rootless | Rootless / rooted |\n|---|---|---|---|---|---|"
    );
    for (name, transport) in [("shared memory", Transport::SharedMemory), ("TCP", Transport::Tcp)] {
        for &ranks in &options.ranks {
            for bytes in [8, 1 << 10, 64 << 10, 1 << 20] {
                let [rooted, rootless] =
                    bench.sample(["rooted", "rootless"], (transport, ranks, bytes))?;
                let cost = rootless.median() / rooted.median();
                let verdict = verdict(cost <= MOST_COST);
                println!(
                    "| {name} | {ranks} | {bytes} | {rooted} | {rootless} | {cost:.2}{verdict} |"
                );
            }
        }
    }
    Ok(())
}
