//! What snapshots and trimming cost, and what they buy. Each case prints its figures in a sentence.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use undying_integration_tests::{
    Job, Run, Stepper, Usage, installed, lammps, lines, program_built_by, root,
};

use crate::bench::{Samples, target};
use crate::{Result, given_or_built, run};

const RANKS: u32 = 2;
/// A look at a job's memory walks its page tables, so it is taken no more often than this.
const SAMPLING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Case {
    /// How long LAMMPS stands still when a rank is killed a minute in.
    Stall,
    /// From the kill of a 1 GB rank until the job has moved on.
    Wake,
    /// How long a 500 MB rank stands still for an image, and takes to start from one.
    Image,
    /// LAMMPS with and without snapshots, at about 30 MB a rank.
    CostSmall,
    /// The same at about 1 GB a rank.
    CostLarge,
    /// Peak memory and disk while two ranks exchange 100 GB, and a recovery near the end.
    Volume,
    /// Memory over a run ten times as long as the test's.
    Flat,
}

#[derive(clap::Args)]
pub struct Options {
    /// Default: all.
    #[arg(value_name = "CASE")]
    cases: Vec<Case>,
}

pub fn main(options: &Options) -> Result<()> {
    run(&mut Command::new(root().join(".ci/install")))?;
    given_or_built(None)?;
    for case in if options.cases.is_empty() { Case::value_variants() } else { &options.cases } {
        match case {
            Case::Stall => stall(),
            Case::Wake => wake(),
            Case::Image => image(),
            Case::CostSmall => cost("1.7", 300, 5),
            Case::CostLarge => cost("5.8", 36, 1),
            Case::Volume => volume(),
            Case::Flat => flat(),
        }
    }
    Ok(())
}

fn binary() -> PathBuf {
    target().join("release/undying")
}

fn launch(program: PathBuf) -> Run {
    Run::bare(binary())
        .options(["run", "-n", &RANKS.to_string()])
        .arg(program)
        .deadline(Duration::from_secs(900))
}

fn traffic(kib: u32, messages: u32) -> Run {
    let program = program_built_by(&[&binary().to_string_lossy(), "cc"], "traffic.c");
    launch(program).args([kib, messages].map(|count| count.to_string()))
}

/// LAMMPS's Lennard-Jones benchmark, of 32,000 atoms times the cube of `scale`.
fn lennard_jones(scale: &str, steps: u32) -> Run {
    let input = std::fs::read_to_string(installed("lammps/share/lammps/bench/in.lj"))
        .expect("the wheel has it");
    let setup: Vec<_> = input.lines().filter(|line| !line.starts_with("run")).collect();
    let script = format!("{}\nthermo 10\nthermo_modify flush yes\nrun {steps}\n", setup.join("\n"));
    let run =
        launch(lammps()).file("in.lj", script).args(["-in", "in.lj", "-log", "none", "-nonbuf"]);
    run.args(["x", "y", "z"].into_iter().flat_map(|axis| ["-var", axis, scale]))
        .env("OMP_NUM_THREADS", "1")
}

fn megabytes(bytes: u64) -> u64 {
    bytes / 1_000_000
}

/// Kills a rank, and checks that it alone comes back, from its snapshot.
fn kill(job: &Job, rank: u32, program: &str, then: impl FnOnce()) {
    let recoveries = job.stderr().matches("from its snapshot").count();
    job.find(rank, program).kill();
    then();
    job.wait_for_stderr("from its snapshot", recoveries + 1);
}

/// The longest time without new output in the next `span`, in seconds.
fn longest_silence(job: &Job, span: Duration) -> f64 {
    let (began, mut printed) = (Instant::now(), job.stdout().len());
    let (mut last, mut longest) = (began, Duration::ZERO);
    job.wait_for("output", |job| {
        let now_printed = job.stdout().len();
        if std::mem::replace(&mut printed, now_printed) == now_printed {
            return None;
        }
        longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
        (began.elapsed() > span).then_some(longest.as_secs_f64())
    })
}

fn stall() {
    let job = lennard_jones("1", 10_000_000).start();
    job.wait_for_stdout("Step");
    let usual = longest_silence(&job, Duration::from_secs(60));
    // The spans differ, so that the kills land at different times after a snapshot.
    let stalls = (0..9).map(|turn| {
        let mut silence = 0.0;
        kill(&job, turn % RANKS, "lmp", || {
            silence = longest_silence(&job, Duration::from_millis(3000 + 170 * u64::from(turn)))
        });
        silence
    });
    let stalls = Samples::new(stalls.collect());
    println!(
        "LAMMPS, killed 9 times from a minute in, was silent for {stalls} s each time, against at most {usual:.2} s without a kill. Rerunning would lose 60 s or more."
    );
}

fn wake() {
    let mut job = Stepper::start(&traffic(1, 1).env("BALLAST_MIB", "1024"));
    job.next_snapshot(1);
    let times = (0..7).map(|_| {
        let victim = job.find(1, "traffic");
        let began = Instant::now();
        victim.kill();
        job.advance(1);
        1e3 * began.elapsed().as_secs_f64()
    });
    let times = Samples::new(times.collect());
    job.wait_for_stderr("from its snapshot", 7);
    println!("After the kill of a 1 GiB rank, the job had done another round in {times} ms.");
}

fn image() {
    let program = program_built_by(&[&binary().to_string_lossy(), "cc"], "pauses.c");
    let run = Run::bare(binary()).options([
        "run",
        "-n",
        "1",
        "--job-dir",
        "job",
        "--checkpoint-every",
        "2s",
    ]);
    // With no snapshot, a kill takes the rank back to its image.
    let start = |snapshots| {
        run.clone().arg(&program).arg("500").env("UNDYING_SNAPSHOTS", snapshots).start()
    };
    let next_line = |job: &Job| {
        let newest = lines(&job.path("job")).pop();
        job.wait_for("a line", |job| (lines(&job.path("job")).pop() != newest).then_some(()));
    };

    let job = start("on");
    next_line(&job);
    let pauses = (0..7).map(|_| {
        let seen = job.stderr().len();
        next_line(&job);
        job.stderr()[seen..].lines().flat_map(str::parse::<f64>).fold(0.0, f64::max)
    });
    let pauses = Samples::new(pauses.collect());
    drop(job);

    let job = start("off");
    let loads = (1..=7).map(|turn| {
        next_line(&job);
        let (victim, began) = (job.find(0, "pauses"), Instant::now());
        victim.kill();
        job.wait_for_stderr("from its checkpoint image", turn);
        job.wait_for_stderr("recovered", turn);
        1e3 * began.elapsed().as_secs_f64()
    });
    let loads = Samples::new(loads.collect());
    println!(
        "A rank of 500 MB stood still for {pauses} ms for each image. After a kill, it had gone on from its image in the page cache in {loads} ms."
    );
}

fn cost(scale: &str, steps: u32, runs: usize) {
    let mut memory = 0;
    let mut time = |snapshots| {
        let job = lennard_jones(scale, steps).env("UNDYING_SNAPSHOTS", snapshots).start();
        job.wait_for_stdout("Step");
        let began = Instant::now();
        if snapshots == "off" {
            memory = job.usage().processes / u64::from(RANKS);
        }
        job.wait_for_stdout("Loop time");
        began.elapsed().as_secs_f64()
    };
    let (with, without): (Vec<_>, Vec<_>) = (0..runs).map(|_| (time("on"), time("off"))).unzip();
    let (with, without) = (Samples::new(with), Samples::new(without));
    let (memory, extra) = (megabytes(memory), 100.0 * (with.median() / without.median() - 1.0));
    println!(
        "LAMMPS at {memory} MB a rank took {with} s with snapshots and {without} s without: {extra:+.1}%."
    );
}

/// The peak of each kind while the job does `rounds`.
fn peak_over(job: &mut Stepper, rounds: usize) -> Usage {
    let (mut peak, mut sampled) = (job.usage(), Instant::now());
    job.advance_watching(rounds, |job| {
        if sampled.elapsed() > SAMPLING {
            (peak, sampled) = (peak.max(job.usage()), Instant::now());
        }
    });
    peak
}

fn describe(usage: Usage) -> String {
    let [total, log, disk, processes] =
        [usage.total(), usage.log, usage.disk, usage.processes].map(megabytes);
    format!("{total} MB ({log} of log, {disk} on disk, {processes} in processes)")
}

fn volume() {
    // A round is 1 GB.
    let run = traffic(1024, 477);
    let (began, mut job) = (Instant::now(), Stepper::start(&run));
    let before = peak_over(&mut job, 94);
    kill(&job, 1, "traffic", || ());
    let peak = before.max(peak_over(&mut job, 5));
    let seconds = began.elapsed().as_secs_f64();
    let (outcome, clean) = job.finish_beside(run);
    outcome.assert_same_lines_by_rank(&clean, RANKS);
    assert_eq!(outcome.restarted_ranks(), [1], "{outcome}");
    println!(
        "Two ranks exchanged 100 GB in {seconds:.1} s within {}. One, killed at 95 GB, recovered alone.",
        describe(peak)
    );
}

fn flat() {
    let mut job = Stepper::start(&traffic(128, 64));
    println!("Peak use in each tenth of a 17 GB run:");
    for _ in 0..10 {
        println!("- {}", describe(peak_over(&mut job, 100)));
    }
}
