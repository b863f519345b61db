//! A command that cannot work gets one clear line.

use undying_integration_tests::peers::isolated;
use undying_integration_tests::{Run, program, source, undying};

#[track_caller]
fn assert_refused(run: Run, words: &[&str]) {
    let outcome = run.finish();
    assert!(outcome.status.code().is_some_and(|code| code != 0), "{outcome}");
    assert!(outcome.stdout.is_empty() && outcome.stderr.lines().count() == 1, "{outcome}");
    outcome.assert_says(words);
}

#[test]
fn a_missing_program() {
    assert_refused(Run::new(4, "./no-such-program"), &["no-such-program"]);
    assert_refused(Run::new(4, "no-such-program"), &["no-such-program"]);
    assert_refused(Run::new(4, "./notes").file("notes", "not a program"), &["notes"]);
}

#[test]
fn a_bad_flag() {
    let run = |words: &[&str]| Run::new(2, program("rounds.c")).options(words).arg("1");
    assert_refused(run(&["--no-such-flag"]), &["--no-such-flag"]);
    assert_refused(run(&["--transport", "pigeon"]), &["pigeon"]);
    assert_refused(run(&["--kill", "rank:1"]), &["rank:1"]);
    assert_refused(run(&["--kill", "rank:1@soon"]), &["soon"]);
    assert_refused(run(&["--kill", "rank:2@1s"]), &["rank", "2"]);
    assert_refused(run(&["--log-memory", "plenty"]), &["plenty"]);
    assert_refused(Run::new(0, program("rounds.c")), &["0"]);
    assert_refused(Run::bare(undying()).args(["run", "-n", "2"]), &["PROG"]);
}

#[test]
fn a_program_linked_to_another_mpis_abi() {
    let script = r#"cc -shared -fPIC -DLIBRARY -Wl,-soname,libmpi.so.40 -o libmpi.so.40 "$0" &&
        cc -o foreign "$0" ./libmpi.so.40 "-Wl,-rpath,$PWD""#;
    let built = Run::bare("sh").args(["-c", script]).arg(source("foreign_abi.c")).succeed();
    assert_refused(Run::new(4, built.path("foreign")), &["foreign", "Open MPI"]);
}

#[test]
fn a_program_that_has_its_mpi_linked_in() {
    let script = r#"cc -s -o static "$0" $(pkg-config --cflags mpich) -l:libmpich.a -lm \
        $(ldd "$(cc -print-file-name=libmpich.so)" | awk '/=>/ { print $3 }')"#;
    let built = Run::bare("sh").args(["-c", script]).arg(source("identity.c")).succeed();
    let run = Run::new(3, built.path("static"));
    assert_refused(run.clone(), &["statically", "--native"]);
    let wrapped = Run::new(3, "sh").args(["-c", r#""$0"; :"#]).arg(built.path("static"));
    let outcome = wrapped.finish();
    outcome.assert_exit(126);
    outcome.assert_says(&["an MPI of its own", "--native"]);
    assert!(outcome.stdout.is_empty(), "{outcome}");
    assert!(isolated(run.option("--native")).succeed().stdout.contains("rank 2 of 3, sum 3"));
}
