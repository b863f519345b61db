//! Programs that were built with a sanitizer run, recover, and still get their reports.

use undying_integration_tests::{Run, Stepper, program_built_with};

use crate::snapshots::FROM_SNAPSHOT;

fn built_with(sanitizer: &str) -> std::path::PathBuf {
    let flag = format!("-fsanitize={sanitizer}");
    program_built_with(&["cc", &flag], "sanitized.c")
}

#[test]
fn a_rank_recovers_from_main_and_from_a_snapshot() {
    for sanitizer in ["address", "undefined"] {
        let program = built_with(sanitizer);
        let run = Run::new(2, &program);
        let mut job = Stepper::start(&run.clone().kill("rank:0@msg:1"));
        job.next_snapshot(1);
        assert!(job.kill(1, &program).contains(FROM_SNAPSHOT));
        let (outcome, clean) = job.finish_beside(run);
        outcome.assert_same_lines_by_rank(&clean, 2);
        assert_eq!(outcome.restarted_ranks(), [0, 1], "{outcome}");
    }
}

#[test]
fn a_rank_that_has_recovered_reports_its_leaks() {
    let run = Run::new(2, built_with("address")).arg("leak").stdin("\n\n\n");
    let outcome = run.kill("rank:0@msg:2").finish();
    assert!(!outcome.status.success(), "{outcome}");
    assert!(outcome.stderr.contains("SUMMARY: AddressSanitizer: 2400 byte(s) leaked"), "{outcome}");
}
