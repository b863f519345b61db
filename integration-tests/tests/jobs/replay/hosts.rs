//! Files end as in a run without faults when hosts are lost.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use undying_integration_tests::{Job, Lab, Outcome, Run, Signal, lammps, program, python, source};

use super::{RANKS, assert_same_results, dice, rounds, with_inputs};

const BATCH: usize = 8;
const MOVED: &str = "; restarting rank";

/// Rank 0 is on n1, and the others on n2.
fn spread(lab: &Lab, run: Run) -> Run {
    let hosts = ["--hosts", "n1:1,n2:2", "--spare", "n3"];
    lab.on("head", run.options(hosts).deadline(Duration::from_secs(90)))
}

fn await_round(job: &Job, round: usize) {
    (0..RANKS).for_each(|rank| job.wait_for_stdout(&format!("rank {rank} round {round} ")));
}

#[track_caller]
fn succeed_alone(job: Job) -> Outcome {
    let outcome = job.succeed();
    outcome.assert_never_says("whole job");
    outcome
}

/// Kills n2, then one of the ranks that moved, and then n1, each somewhere in a batch of rounds.
fn lose_hosts(run: &Run, process: &Path) -> Outcome {
    let (lab, mut dice) = (Lab::ssh(3), dice(1));
    let job = spread(&lab, run.clone()).start();
    await_round(&job, 0);
    let began = Instant::now();
    job.feed(rounds(BATCH));
    await_round(&job, BATCH);
    let span = began.elapsed();
    for (done, host) in (2..).zip([Some("n2"), None, Some("n1")]) {
        let victim = job.find(1, process);
        job.feed(rounds(BATCH - 1));
        std::thread::sleep(span * dice.u32(..600) / 1000);
        host.map_or_else(|| victim.kill(), |host| lab.kill(host));
        job.wait_for_stderr("; restarting", done - 1);
        job.feed(rounds(1));
        await_round(&job, done * BATCH);
    }
    succeed_alone(job)
}

fn survives(name: &str) {
    let run = with_inputs(Run::new(RANKS, program(name)));
    let clean = run.clone().stdin(rounds(4 * BATCH)).succeed();
    assert_same_results(&lose_hosts(&run, &program(name)), &clean);
}

#[test]
fn through_c_stdio() {
    survives("files_stdio.c");
}

#[test]
fn through_raw_system_calls_with_races_between_hosts() {
    survives("files_calls.c");
}

#[test]
fn with_names_and_contents_from_the_clock() {
    let binary = program("files_hosts.c");
    let log = lose_hosts(&Run::new(RANKS, &binary), &binary).file("log");
    assert_eq!(log.iter().filter(|&&byte| byte == b'\n').count(), 4 * BATCH * RANKS as usize);
}

#[test]
fn writes_that_died_in_the_hosts_cache_are_made_again() {
    let lab = Lab::ssh(3);
    let job = spread(&lab, Run::new(RANKS, program("files_hosts.c"))).stdin(rounds(BATCH)).start();
    await_round(&job, BATCH);
    let open = |name| File::options().write(true).open(job.path(name)).unwrap();
    open("trace.1").set_len(20).unwrap();
    open("trace.2").write_all_at(&[0; 30], 10).unwrap();
    open("table").write_all_at(b"old", 8).unwrap();
    lab.kill("n2");
    job.wait_for_stderr(MOVED, 1);
    // A rank that read the table before it was mended would cost a restart of the job.
    job.feed(rounds(1));
    await_round(&job, BATCH + 1);
    succeed_alone(job);
}

#[test]
fn a_lost_append_that_another_rank_has_written_over_restarts_the_job() {
    let lab = Lab::ssh(3);
    let job = spread(&lab, Run::new(RANKS, program("files_hosts.c"))).stdin(rounds(BATCH)).start();
    await_round(&job, BATCH);
    File::options().write(true).open(job.path("log")).unwrap().set_len(0).unwrap();
    job.feed(rounds(BATCH));
    await_round(&job, 2 * BATCH);
    lab.kill("n2");
    job.wait_for_stderr("restarting the whole job", 1);
    job.succeed().assert_says(&["bytes that may have been lost with its host"]);
}

#[test]
fn a_host_that_wakes_after_it_was_replaced_writes_nothing() {
    let lab = Lab::ssh(3);
    let job = spread(&lab, Run::new(RANKS, program("files_hosts.c")).arg("slowly")).start();
    let length = |job: &Job| fs::metadata(job.path("slow.1")).map_or(0, |found| found.len());
    job.wait_for("the first lines", |job| (length(job) > 50).then_some(()));
    let mut frozen = job.processes();
    frozen.retain(|process| lab.host_of(process).as_deref() == Some("n2"));
    frozen.iter().for_each(|process| _ = process.signal(Signal::STOP));
    await_round(&job, 0);
    job.wait_for_stderr(MOVED, 1);
    assert!(fs::read(job.path("slow.1")).unwrap() == b"line\n".repeat(2000));

    // The old ranks would write the same bytes again, which shows only in an empty file.
    File::create(job.path("slow.1")).unwrap();
    let (ranks, others): (Vec<_>, Vec<_>) = frozen.iter().partition(|it| it.rank.is_some());
    for (round, processes) in [(BATCH, ranks), (2 * BATCH, others)] {
        processes.iter().for_each(|process| _ = process.signal(Signal::CONT));
        job.feed(rounds(BATCH));
        await_round(&job, round);
    }
    job.wait_for("the end of the old host", |job| {
        job.processes().iter().all(|process| !frozen.contains(process)).then_some(())
    });
    assert_eq!(length(&job), 0);
    succeed_alone(job);
}

#[test]
fn lammps_keeps_its_log_its_dump_and_its_two_restart_files() {
    let script = fs::read_to_string(source("melt.lammps")).unwrap() + "restart 20 odd even\n";
    let (run, lab) = (Run::new(RANKS, lammps()), Lab::ssh(3));
    let clean = run.clone().stdin(script.clone() + &"run 100\n".repeat(3)).succeed();
    let job = spread(&lab, run).stdin(script).start();
    for (runs, host) in [(1, "n1"), (2, "n2")] {
        job.feed("run 100\n");
        job.wait_for_stdout(&format!("\n{:>10} ", 100 * runs - 40));
        lab.kill(host);
        job.wait_for_stderr(MOVED, runs);
        job.wait_for("the end of the run", |job| {
            (job.stdout().matches("Loop time").count() == runs).then_some(())
        });
    }
    job.feed("run 100\n");
    let outcome = succeed_alone(job);
    ["melt.dump", "odd", "even"].iter().for_each(|name| outcome.assert_same_file(&clean, name));
    let [log, wanted] =
        [&outcome, &clean].map(|it| String::from_utf8(it.file("log.lammps")).unwrap());
    assert_eq!(log.lines().count(), wanted.lines().count(), "{outcome}");
    let timings = |text: &str| {
        Vec::from_iter(text.lines().filter(|it| it.starts_with("Loop time")).map(str::to_owned))
    };
    assert_eq!(timings(&log), timings(&outcome.stdout), "{outcome}");
}

#[test]
fn a_restart_of_the_job_empties_each_hosts_own_disk() {
    // Each host has a /run of its own.
    let script = "import sys; from mpi4py import MPI
with open('/run/tally', 'a') as file: file.write('x')
print('up', flush=True); sys.stdin.read(); MPI.COMM_WORLD.barrier(); print(open('/run/tally').read())";
    let lab = Lab::ssh(5);
    let run = Run::new(3, python()).args(["-c", script]).options(["--job-dir", "job"]);
    let job = lab
        .on("head", run.options(["--hosts", "n1,n2,n3", "--spare", "n4", "--spare", "n5"]))
        .start();
    job.wait_for_stdout("up\nup\nup\n");
    ["n2", "n3"].into_iter().for_each(|host| lab.kill(host));
    job.wait_for_stderr("restarting the whole job", 1);
    let outcome = job.succeed();
    assert_eq!(outcome.sorted_lines(), ["up", "up", "up", "x", "x", "x"], "{outcome}");
    assert_eq!(outcome.file("job/displaced/1/on-n1/run/tally"), b"x");
}
