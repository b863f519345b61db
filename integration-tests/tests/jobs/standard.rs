//! The MPI standard, through programs that check themselves. Each is built for MPICH and also run on
//! it, which shows that the checks are right and that the ABI is the same.

use std::path::PathBuf;

use undying_integration_tests::peers::mpich;
use undying_integration_tests::{Run, Transport, program, program_built_by, program_built_with};

fn built_for_mpich(source: &str) -> PathBuf {
    let compiler = match source.rsplit('.').next() {
        Some("c") => "mpicc.mpich",
        Some("cpp") => "mpicxx.mpich",
        _ => "mpif90.mpich",
    };
    program_built_by(&[compiler], source)
}

#[track_caller]
fn passes(run: Run) -> Vec<u32> {
    let outcome = run.succeed();
    assert_eq!(outcome.stdout, "ok\n", "{outcome}");
    outcome.restarted_ranks()
}

fn conforms(source: &str) {
    let binary = built_for_mpich(source);
    passes(mpich(3, &binary));
    for ranks in [1, 2, 3, 4, 7] {
        // Every symbol that MPICH's binding libraries import must then resolve.
        passes(Run::new(ranks, &binary).env("LD_BIND_NOW", "1"));
    }
    passes(Run::new(3, &binary).transport(Transport::Tcp));
}

/// Kills a rank at each of these counts of messages, in a run of its own.
fn survives(source: &str, messages: &[u32]) {
    for (count, victim) in messages.iter().zip((0..3).cycle()) {
        let run = Run::new(3, program(source)).kill(format!("rank:{victim}@msg:{count}"));
        assert_eq!(passes(run), [victim], "{source}, killed at message {count}");
    }
}

#[test]
fn point_to_point() {
    conforms("point_to_point.c");
    survives("point_to_point.c", &[5, 12, 20, 60, 45, 55, 70]);
}

#[test]
fn reductions() {
    conforms("reductions.c");
    survives("reductions.c", &[20, 140, 100]);
}

#[test]
fn communicators() {
    conforms("communicators.c");
    survives("communicators.c", &[3, 10, 25]);
}

#[test]
fn errors_have_their_class_and_name_the_argument() {
    conforms("errors.c");
    passes(Run::new(2, program("errors.c")));
}

#[test]
fn a_send_after_finalize_fails_the_job() {
    for (function, class) in [("MPI_Send", 5), ("MPI_Start", 19)] {
        let outcome = Run::new(2, program("too_late.c")).arg(function).finish();
        outcome.assert_exit(class);
        outcome.assert_says(&[function, "MPI has been finalized"]);
    }
}

#[test]
fn fortran_and_cxx_run_on_mpichs_binding_libraries() {
    conforms("bindings.cpp");
    conforms("bindings.f90");
    conforms("bindings_f08.f90");
}

#[test]
fn fortran_builds_and_runs_without_mpich() {
    let binary = program_built_with(&["fort"], "bindings.f90");
    assert_eq!(passes(Run::new(3, binary).arg("refusals").kill("rank:2@msg:4")), [2]);
}

#[test]
fn sessions_need_no_world() {
    passes(Run::new(3, program("sessions.c")));
    survives("sessions.c", &[1, 2]);
}

#[test]
fn threads_call_at_once_through_a_profiler() {
    for transport in [Transport::SharedMemory, Transport::Tcp] {
        passes(Run::new(3, program("threads.c")).transport(transport));
    }
}

#[test]
fn a_program_with_no_launcher_is_one_rank() {
    passes(Run::bare(program("point_to_point.c")));
}

#[test]
fn random_programs_give_mpichs_results_under_kills() {
    let binary = built_for_mpich("random_program.c");
    for (seed, ranks) in [(1, 2), (2, 3), (3, 4), (4, 5)] {
        let arguments = [seed.to_string(), "200".into()];
        let expected = mpich(ranks, &binary).args(&arguments).succeed();
        assert_eq!(expected.stdout.lines().count(), 10 * ranks as usize);
        for transport in [Transport::SharedMemory, Transport::Tcp] {
            let run = Run::new(ranks, &binary).args(&arguments).transport(transport);
            let killed = run
                .kill(format!("rank:0@msg:{}", 13 * seed))
                .kill(format!("rank:1@msg:{}", 45 - 7 * seed))
                .succeed();
            assert_eq!(killed.stdout, expected.stdout, "seed {seed}\n{killed}");
            assert_eq!(killed.restarted_ranks(), [0, 1]);
        }
    }
}
