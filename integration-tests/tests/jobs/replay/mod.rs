//! A kill leaves no trace in what a rank reads, draws, writes or starts.

mod buffers;
mod children;
mod files;
mod hosts;
mod input;
mod sources;
mod surroundings;
mod unrecorded;
mod unseen;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use undying_integration_tests::{Job, Outcome, Run};

const RANKS: u32 = 3;

/// Seeded, so that a failure names the same ranks and rounds again. `UNDYING_TEST_SEED` gives others.
fn dice(seed: u64) -> fastrand::Rng {
    let other = std::env::var("UNDYING_TEST_SEED")
        .map_or(0, |text| text.parse().expect("a seed is a number"));
    fastrand::Rng::with_seed(seed + 1000 * other)
}

/// The input that lets a paced program run `count` rounds.
fn rounds(count: usize) -> String {
    "\n".repeat(count)
}

/// A job in which each rank has a file "input.RANK".
fn with_inputs(run: Run) -> Run {
    (0..RANKS).fold(run, |run, rank| {
        run.file(&format!("input.{rank}"), format!("the input of rank {rank}\n").repeat(300))
    })
}

/// Lets a paced job run `batches` batches of `batch` rounds, and kills a rank somewhere in each.
fn kill_at_random(run: &Run, process: &Path, seed: u64, batches: usize, batch: usize) -> Outcome {
    let mut dice = dice(seed);
    let job = run.clone().deadline(Duration::from_secs(25)).start();
    let finish_rounds = |job: &Job, count: usize| {
        (0..RANKS).for_each(|rank| job.wait_for_stdout(&format!("rank {rank} round {count} ")));
    };
    finish_rounds(&job, 0);
    // An undisturbed batch shows over how long the kills should be spread.
    let began = Instant::now();
    job.feed(rounds(batch));
    finish_rounds(&job, batch);
    let span = began.elapsed().min(Duration::from_millis(200));

    let mut victims = Vec::new();
    for done in 2..=batches {
        let rank = dice.u32(..RANKS);
        let victim = job.find(rank, process);
        job.feed(rounds(batch - 1));
        std::thread::sleep(span * dice.u32(..800) / 1000);
        victim.kill();
        victims.push(rank);
        job.wait_for_stderr("; restarting", victims.len());
        // This round needs the new process, so the next search cannot find one that only helps to start it.
        job.feed(rounds(1));
        finish_rounds(&job, done * batch);
    }
    let outcome = job.succeed();
    victims.sort_unstable();
    assert_only_restarted(&outcome, &victims);
    outcome
}

#[track_caller]
fn assert_only_restarted(outcome: &Outcome, ranks: &[u32]) {
    outcome.assert_never_says("diverged");
    outcome.assert_never_says("whole job");
    assert_eq!(outcome.restarted_ranks(), ranks, "{outcome}");
}

/// The mode and contents of everything in a job's directory, but for our own files.
fn tree(root: &Path, directory: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut found = BTreeMap::new();
    for entry in directory
        .read_dir()
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.file_name() != ".undying")
    {
        let (path, metadata) = (entry.path(), entry.metadata().unwrap());
        if metadata.is_dir() {
            found.extend(tree(root, &path));
        }
        let contents = std::fs::read(&path).unwrap_or_default();
        found.insert(
            path.strip_prefix(root).unwrap().into(),
            (metadata.permissions().mode(), contents),
        );
    }
    found
}

#[track_caller]
fn assert_same_results(outcome: &Outcome, clean: &Outcome) {
    outcome.assert_same_lines_by_rank(clean, RANKS);
    let [found, wanted] = [outcome, clean].map(|job| tree(&job.path(""), &job.path("")));
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(wanted.keys()), "{outcome}");
    for (path, contents) in &found {
        let sizes = (contents.1.len(), wanted[path].1.len());
        assert!(
            *contents == wanted[path],
            "{} differs; its sizes are {sizes:?}\n{outcome}",
            path.display()
        );
    }
}
