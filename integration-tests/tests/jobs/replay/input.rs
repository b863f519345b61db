//! Large inputs are read again, not logged.

use undying_integration_tests::{Run, program};

use super::{RANKS, assert_only_restarted, dice, rounds, with_inputs};

fn noise(length: usize) -> Vec<u8> {
    let mut dice = dice(2);
    (0..length).map(|_| dice.u8(..)).collect()
}

#[test]
fn ten_megabytes_of_standard_input_survive_kills_of_their_reader() {
    let (binary, input) = (program("digest.c"), noise(10_000_000));
    let run = Run::new(RANKS, &binary);
    let (job, mut dice) = (run.start(), dice(3));
    job.wait_for("the start", |job| (job.named(1, &binary).len() == 1).then_some(()));
    for (kills, part) in input.chunks(input.len() / 8).enumerate() {
        let (reader, lines) = (job.find(0, &binary), job.stdout().lines().count());
        job.feed(part);
        let awaited = lines + 1 + dice.usize(..12);
        job.wait_for("more output", |job| (job.stdout().lines().count() >= awaited).then_some(()));
        reader.kill();
        job.wait_for_stderr("; restarting", kills + 1);
    }
    let outcome = job.succeed();
    assert_only_restarted(&outcome, &[0; 8]);
    outcome.assert_same_lines_by_rank(&run.stdin(input).succeed(), RANKS);
}

#[test]
fn a_large_file_that_nobody_changes_is_not_copied() {
    let run = Run::new(RANKS, program("digest.c")).arg("large").file("large", noise(32 << 20));
    let job = run.clone().kill("rank:0@msg:1200").start();
    job.wait_for_stdout("rank 0 has read it all");
    // The log is all the shared memory that a rank has, and a copy would be in it.
    let shared_kib = job.find(0, program("digest.c")).status("RssShmem");
    assert!(shared_kib < 8 << 10, "{shared_kib} KiB");
    let outcome = job.succeed();
    assert_only_restarted(&outcome, &[0]);
    outcome.assert_same_lines_by_rank(&run.succeed(), RANKS);
}

#[test]
fn an_input_that_is_edited_from_outside_stops_the_job_that_needs_it_again() {
    let binary = program("files_stdio.c");
    let job = with_inputs(Run::new(RANKS, &binary)).stdin(rounds(2)).start();
    job.wait_for_stdout("rank 1 round 2 ");
    std::fs::write(job.path("input.1"), "edited").unwrap();
    job.find(1, &binary).kill();
    let outcome = job.finish();
    assert!(!outcome.status.success(), "{outcome}");
    outcome.assert_says(&["rank 1", "diverged", "input.1", "CRC"]);
    outcome.assert_says(&["input.1 was changed by something other than the job's ranks"]);
}
