//! The stock LAMMPS binary from PyPI.

use undying_integration_tests::{
    Outcome, Run, Stepper, Transport, installed, lammps, on_both_transports, peers, source,
};

const RANKS: u32 = 4;
const RUN: &str = "run 150\n";
/// Arrival order and the clock both steer this decomposition.
const BALANCED: &str = "comm_style tiled\nfix shift all balance 10 0.9 rcb weight time 0.8\n";

on_both_transports!(
    a_kill_from_outside_changes_no_byte_of_the_results,
    a_run_steered_by_the_clock_ends_consistent_after_two_kills,
);

fn melt(commands: &[&str]) -> String {
    std::fs::read_to_string(source("melt.lammps")).unwrap() + &commands.concat()
}

fn from_file(run: Run, commands: &[&str]) -> Run {
    run.file("in.melt", melt(commands)).args(["-in", "in.melt"])
}

/// The rows of every thermo table.
fn thermo(text: &str) -> Vec<&str> {
    let is_row = |line: &&str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields.len() == 6 && fields[1] == "2048" && fields[0].parse::<u32>().is_ok()
    };
    text.lines().filter(is_row).collect()
}

/// The table is whole, and the log file has the same.
#[track_caller]
fn table(outcome: &Outcome) -> Vec<&str> {
    let rows = thermo(&outcome.stdout);
    assert_eq!(rows.len(), 32, "{outcome}");
    let log = String::from_utf8(outcome.file("log.lammps")).unwrap();
    outcome.assert_lines("log.lammps", &thermo(&log), &rows);
    rows
}

#[track_caller]
fn assert_same_results(outcome: &Outcome, clean: &Outcome) {
    outcome.assert_lines("the thermo table", &table(outcome), &table(clean));
    outcome.assert_same_file(clean, "melt.dump");
    assert_eq!(outcome.stdout.lines().count(), clean.stdout.lines().count(), "{outcome}");
}

/// Sums that are taken in another order differ in their last bits, and the difference grows.
#[track_caller]
fn assert_same_numbers(outcome: &Outcome, reference: &Outcome) {
    for (found, wanted) in table(outcome).into_iter().zip(table(reference)) {
        let [a, b] = [found, wanted].map(|row| row.split_whitespace().map(str::parse::<f64>));
        let agree =
            a.flatten().zip(b.flatten()).all(|(a, b)| (a - b).abs() <= 1e-6 * b.abs().max(1.0));
        assert!(agree, " found: {found}\nwanted: {wanted}\n{outcome}");
    }
}

#[test]
fn without_faults_its_numbers_are_mpichs() {
    let mpich = peers::mpich(RANKS, lammps());
    let mpich = mpich.env("LD_LIBRARY_PATH", installed("debian-mpich"));
    let [reference, outcome] =
        [mpich, Run::new(RANKS, lammps())].map(|run| from_file(run, &[RUN, RUN]).succeed());
    assert_same_numbers(&outcome, &reference);
}

/// The commands come on stdin, so the job cannot end before the kills.
fn a_kill_from_outside_changes_no_byte_of_the_results(transport: Transport) {
    let run = Run::new(RANKS, lammps()).transport(transport);
    let clean = run.clone().stdin(melt(&[RUN, RUN])).succeed();
    for victim in [2, 0] {
        let job = run.clone().stdin(melt(&[RUN])).start();
        job.wait_for("step 60", |job| (thermo(&job.stdout()).len() > 6).then_some(()));
        let before: Vec<_> = (0..RANKS).map(|rank| job.find(rank, lammps())).collect();
        before[victim as usize].kill();
        job.feed(RUN);
        job.wait_for("the second run", |job| (thermo(&job.stdout()).len() > 20).then_some(()));
        for rank in (0..RANKS).filter(|&rank| rank != victim) {
            assert_eq!(job.find(rank, lammps()), before[rank as usize]);
        }
        let outcome = job.succeed();
        assert_same_results(&outcome, &clean);
        assert_eq!(outcome.restarted_ranks(), [victim], "{outcome}");
    }
}

#[test]
fn it_recovers_under_the_wheels_python_entry_point() {
    let run = from_file(Run::new(RANKS, installed("venv/bin/lmp")), &[RUN, RUN]);
    let outcome = run.clone().kill("rank:0@msg:1500").kill("rank:3@msg:900").succeed();
    assert_same_results(&outcome, &run.succeed());
    assert_eq!(outcome.restarted_ranks(), [0, 3], "{outcome}");
}

fn a_run_steered_by_the_clock_ends_consistent_after_two_kills(transport: Transport) {
    let run = from_file(Run::new(RANKS, lammps()).transport(transport), &[BALANCED, RUN, RUN]);
    let outcome = run.clone().kill("rank:1@msg:1000").kill("rank:0@msg:2000").succeed();
    assert_eq!(outcome.restarted_ranks(), [0, 1], "{outcome}");
    outcome.assert_never_says("diverged");
    assert_same_numbers(&outcome, &run.succeed());
    let dump = String::from_utf8(outcome.file("melt.dump")).unwrap();
    assert_eq!(dump.lines().count(), 13 * (9 + 2048), "every frame is there once");
}

#[test]
fn it_is_killed_outright_and_resumed_from_images_twice() {
    let script = |round| {
        let run = format!("run 10\nprint \"round {round}\" append /dev/stderr screen no\n");
        if round == 1 { melt(&[&run]) } else { run }
    };
    for program in [lammps(), installed("venv/bin/lmp")] {
        let run = Run::new(2, program);
        let job = Stepper::scripted(&crate::images::imaged(run.clone()), script);
        let (parts, clean) = crate::images::resumed_twice(job, run);
        let [log, clean_log] =
            [&parts[0], &clean].map(|it| String::from_utf8(it.file("log.lammps")).unwrap());
        parts[2].assert_lines("log.lammps", &thermo(&log), &thermo(&clean_log));
        assert_eq!(log.lines().count(), clean_log.lines().count());
        assert!(thermo(&clean.stdout).ends_with(&thermo(&parts[2].stdout)), "{}", parts[2]);
        parts[0].assert_same_file(&clean, "melt.dump");
    }
}
