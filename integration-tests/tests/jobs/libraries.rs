//! Other projects' libraries, as their packages ship them.

use std::path::Path;
use std::time::Duration;

use undying_integration_tests::peers::mpich;
use undying_integration_tests::{Outcome, Run, installed, python, source};

/// mpi4py's modules, classes and tests that need one-sided communication, MPI-IO, spawning or ULFM.
const LEFT_OUT_MODULES: &str = "test_(win|rma|io|file|spawn|dynproc|ulfm|util_sync|subclass)";
const LEFT_OUT_TESTS: [&str; 4] =
    ["TestErrhandlerFile", "TestMessageRMA", "testSafeFreeCreated", "TestProcessPool"];
/// It fails on MPICH too: the wheel hides Fortran types that the library says it has.
const MISTAKEN_TEST: &str = "testGetFortranInfo";

fn mpi4py_suite(ranks: u32) -> Run {
    let run = Run::new(ranks, python()).arg(installed("mpi4py-source/test/main.py")).args([
        "-q",
        "-e",
        LEFT_OUT_MODULES,
    ]);
    run.args(LEFT_OUT_TESTS.iter().chain([&MISTAKEN_TEST]).flat_map(|test| ["-x", test]))
        .deadline(Duration::from_secs(600))
}

#[track_caller]
fn assert_suite_ran(outcome: &Outcome, ranks: u32) {
    let counts = outcome
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("Ran ")?.split(' ').next()?.parse().ok());
    assert_eq!(counts.filter(|&count: &u32| count > 1600).count(), ranks as usize, "{outcome}");
}

#[test]
fn mpi4py_passes_its_own_suite() {
    // The next test has two.
    for ranks in [1, 3] {
        assert_suite_ran(&mpi4py_suite(ranks).succeed(), ranks);
    }
}

#[test]
fn mpi4py_passes_its_own_suite_under_kills() {
    // Threads that race in MPI calls would send the whole job back to its start.
    let run = mpi4py_suite(2).args(["-e", "test_threads", "-x", "ThreadPool", "-x", "ExtraPool"]);
    let killed =
        run.kill("rank:1@msg:3000").kill("rank:0@msg:40000").kill("rank:1@msg:100000").succeed();
    assert_suite_ran(&killed, 2);
    assert_eq!(killed.restarted_ranks(), [0, 1, 1], "{killed}");
}

#[test]
fn petsc_gives_mpichs_answers() {
    let python = installed("petsc/bin/python");
    for solver in ["gamg", "hypre", "lu -pc_factor_mat_solver_type mumps"] {
        let solve = |run: Run| {
            run.env("OMP_NUM_THREADS", "1")
                .arg(source("poisson.py"))
                .arg("-pc_type")
                .args(solver.split(' '))
                .succeed()
        };
        let expected = solve(mpich(2, &python));
        assert!(expected.stdout.starts_with("converged: True"), "{expected}");
        solve(Run::new(2, &python)).assert_same_lines(&expected);
        let killed = solve(Run::new(2, &python).kill("rank:1@msg:150"));
        killed.assert_same_lines(&expected);
        assert_eq!(killed.restarted_ranks(), [1], "{killed}");
    }
}

/// The lines that count the tests which passed, failed and were skipped.
fn verdicts(outcome: &Outcome) -> Vec<&str> {
    outcome.stdout.lines().filter(|line| line.contains(" tests ")).map(str::trim).collect()
}

#[test]
fn scalapack_passes_its_testers() {
    let folder = installed("scalapack-tests");
    for (tester, input) in [("xdinv", "INV.dat"), ("xdllt", "LLT.dat"), ("xdqr", "QR.dat")] {
        let read = |path: &Path| std::fs::read(path).expect("the package has the tester's input");
        let run = Run::new(4, folder.join(tester)).file(input, read(&folder.join(input)));
        let clean = run.clone().succeed();
        let count = |verdict| {
            verdicts(&clean).iter().find_map(|line| line.strip_suffix(verdict)?.parse::<u32>().ok())
        };
        assert!(count(" tests completed and passed residual checks.") > Some(0), "{clean}");
        assert_eq!(count(" tests completed and failed residual checks."), Some(0), "{clean}");

        let killed =
            run.with_fixed_strategies().kill("rank:0@msg:400").kill("rank:2@msg:900").succeed();
        assert_eq!(verdicts(&killed), verdicts(&clean));
        assert_eq!(killed.restarted_ranks(), [0, 2]);
    }
}
