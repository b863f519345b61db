//! `undying chaos` passes what is right, and only that.

use serde_json::Value;
use undying_integration_tests::{
    Outcome, Run, Signal, Transport, on_both_transports, program, undying,
};

on_both_transports!(a_program_full_of_races_passes_under_a_hundred_faults, it_passes_in_the_rain);

fn chaos(ranks: u32, runs: u32, source: &str) -> Run {
    let options = ["chaos".into(), format!("-n{ranks}"), format!("--runs={runs}")];
    Run::bare(undying()).options(options).arg(program(source))
}

/// Its first plan holds a kill of rank 1 at a message, and two harmless faults.
fn fragile(how: &str) -> Run {
    chaos(2, 1, "fragile.c").option("--seed=4").arg(how)
}

#[track_caller]
fn runs(outcome: &Outcome) -> Vec<Value> {
    let report: Value = serde_json::from_str(&outcome.stdout).expect("stdout is JSON");
    report["runs"].as_array().expect("it lists the runs").clone()
}

fn total(outcome: &Outcome, field: &str) -> u64 {
    runs(outcome).iter().map(|run| run[field].as_u64().unwrap()).sum()
}

#[track_caller]
fn assert_prints(outcome: &Outcome, code: i32, words: &[&str]) {
    outcome.assert_exit(code);
    assert!(words.iter().all(|word| outcome.stdout.contains(word)), "{words:?}\n{outcome}");
}

fn a_program_full_of_races_passes_under_a_hundred_faults(transport: Transport) {
    let run = chaos(4, 50, "unruly.c").transport(transport).option("--json").arg("60");
    let outcome = run.file("trace.1", "an input that each run appends to\n").succeed();
    assert!(total(&outcome, "landed") >= 100 && total(&outcome, "job_restarts") == 0, "{outcome}");
    assert_eq!(outcome.file("trace.1"), b"an input that each run appends to\n");
    assert_eq!(
        outcome.path("").read_dir().unwrap().count(),
        1,
        "the user's directory is untouched"
    );
    assert!(outcome.temporary_files().is_empty());
}

fn it_passes_in_the_rain(transport: Transport) {
    let run = chaos(3, 2, "unruly.c").transport(transport).options(["--mtbf=100ms", "--json"]);
    let outcome = run.arg("500").succeed();
    assert!(total(&outcome, "landed") >= 2 && total(&outcome, "job_restarts") == 0, "{outcome}");
}

#[test]
fn a_seed_gives_the_same_plans_again() {
    let plans = |seed: &str| {
        let outcome =
            chaos(3, 4, "rounds.c").options(["--json", "--seed", seed]).arg("20").succeed();
        let faults = runs(&outcome).into_iter().flat_map(|run| run["faults"].as_array().cloned());
        let typed = faults.flatten().map(|fault| fault.to_string());
        // The moments of timed faults follow the clean run's length.
        typed.filter(|fault| fault.contains("msg:")).collect::<Vec<_>>()
    };
    let first = plans("5");
    assert_eq!(first, plans("5"));
    assert_ne!(first, plans("6"));
}

#[test]
fn a_failing_plan_is_shrunk_to_a_command_that_repeats_it() {
    let outcome = fragile("output").finish();
    assert_prints(&outcome, 1, &["DIFFERS", "\"born again\" instead of nothing"]);
    outcome.assert_says(&["shrinking"]);
    let command = outcome.stdout.lines().last().unwrap().trim();
    assert!(command.starts_with("undying run -n 2 --kill rank:1@msg:"), "{outcome}");
    assert_eq!(command.matches("--kill").count(), 1, "{outcome}");
    let repeat = format!(r#"undying() {{ "$0" "$@"; }}; {command}"#);
    assert_eq!(
        Run::bare("sh").args(["-c", &repeat]).arg(undying()).succeed().stdout,
        "born again\n"
    );
}

#[test]
fn files_exit_codes_and_hangs_are_caught() {
    assert_prints(&fragile("file").finish(), 1, &["\"scar\" is new"]);
    assert_prints(&fragile("file").option("--ignore-file=^scar$").finish(), 0, &["Passed"]);
    assert_prints(&fragile("code").finish(), 1, &["the exit code is 9 instead of 0"]);
    assert_prints(&fragile("hang").option("--timeout=5s").finish(), 1, &["HUNG"]);
}

#[test]
fn a_program_that_never_repeats_itself_is_not_blamed_on_the_faults() {
    assert_prints(&fragile("always").finish(), 3, &["without faults already differ", "cycles"]);
    assert_prints(&fragile("always").option("--ignore=^took ").finish(), 0, &["Passed"]);
}

#[test]
fn a_run_in_which_no_fault_landed_is_no_pass() {
    let outcome = chaos(2, 2, "rounds.c").option("--mtbf=1000h").arg("1").finish();
    assert_prints(&outcome, 3, &["missed", "no fault landed"]);
}

#[test]
fn a_job_that_fails_by_itself_or_a_huge_directory_is_refused() {
    let outcome = chaos(2, 1, "endings.c").args(["mpi-abort", "4"]).finish();
    outcome.assert_exit(2);
    outcome.assert_says(&["without faults failed with exit code 4", "MPI_Abort"]);
    let outcome = fragile("output").option("--max-copy=1KiB").file("big", [0; 2000]).finish();
    outcome.assert_exit(2);
    outcome.assert_says(&["--max-copy"]);
}

#[test]
fn a_link_within_the_directory_leads_into_the_copy() {
    let script = r#"ln -s "$PWD/real" trace.0 && "$0" chaos -n2 --runs=2 "$1" 30"#;
    let run = Run::bare("sh").args(["-c", script]).arg(undying()).arg(program("unruly.c"));
    assert_eq!(run.file("real", "precious").succeed().file("real"), b"precious");
}

#[test]
fn so_does_an_absolute_path_among_the_arguments() {
    let script = r#""$0" chaos -n1 --runs=1 sh -c 'printf more >>"$0"' "$PWD/real"; :"#;
    let outcome = Run::bare("sh").args(["-c", script]).arg(undying()).file("real", "old").succeed();
    outcome.assert_says(&["run 1 of 1"]);
    assert_eq!(outcome.file("real"), b"old");
}

#[test]
fn ctrl_c_leaves_no_process_and_no_copy() {
    let job = chaos(2, 1, "endings.c").arg("never").start();
    job.find(1, "sleep");
    job.signal_group(Signal::INT);
    let outcome = job.finish();
    outcome.assert_exit(130);
    assert!(outcome.temporary_files().is_empty(), "{outcome}");
}
