//! `--native`: stock MPICH over PMI-1, and Slurm's client over PMI-2.

use std::ffi::OsStr;
use std::path::PathBuf;

use undying_integration_tests::peers::isolated;
use undying_integration_tests::{
    Job, Lab, Process, Run, Signal, installed, program_built_by, python,
};

fn with_mpich(source: &str) -> PathBuf {
    program_built_by(&["mpicc.mpich"], source)
}

fn pmi2_client() -> PathBuf {
    program_built_by(&["cc", "-Wl,--no-as-needed", "-lpmi2"], "pmi2_client.c")
}

fn native(ranks: u32, program: impl AsRef<OsStr>) -> Run {
    Run::new(ranks, program).option("--native").env("UCX_TLS", "self,sm,tcp")
}

fn shell(ranks: u32, script: &str) -> Run {
    native(ranks, "sh").args(["-c", script])
}

#[test]
fn stock_mpich_starts_over_version_1() {
    let identity = with_mpich("identity.c");
    let run = isolated(native(2, &identity).args([":", "-n", "1"]).arg(&identity));
    let expected = [0, 0, 1].iter().zip(0..).map(|(program, rank)| {
        format!("rank {rank} of 3, sum 3, program {program}, -, -, in work")
    });
    let outcome = run.clone().succeed();
    assert_eq!(outcome.sorted_lines(), expected.collect::<Vec<_>>());
    assert!(outcome.stderr.is_empty() && !outcome.path(".undying").exists(), "{outcome}");
    run.clone().env("MPIR_CVAR_NOLOCAL", "1").succeed().assert_same_lines(&outcome);

    let aborted = run.env("FAIL_IF", ".").finish();
    aborted.assert_exit(9);
    aborted.assert_never_says("restarting");
}

#[test]
fn mpich_5_starts_too() {
    let script = "from petsc4py import PETSc; v = PETSc.Vec().createMPI((3, None)); v.set(1); print(v.sum())";
    let run = native(2, installed("petsc/bin/python")).args(["-c", script]);
    assert_eq!(isolated(run.env("MPIR_CVAR_NOLOCAL", "1")).succeed().stdout, "6.0\n6.0\n");
}

#[test]
fn several_ranks_connect_from_one_launched_process() {
    let run = shell(2, r#""$0" & "$0"; wait"#).arg(with_mpich("identity.c"));
    let outcome = isolated(run.options(["-ranks-per-proc", "2"])).succeed();
    let expected = (0..4).map(|rank| format!("rank {rank} of 4, sum 6, program 0, -, -, in work"));
    assert_eq!(outcome.sorted_lines(), expected.collect::<Vec<_>>());
}

fn check_version_2(run: Run) {
    let expected = (0..4).map(|rank| {
        let (next, (here, first)) = (100 + (rank + 1) % 4, if rank < 3 { (3, 0) } else { (1, 3) });
        format!("rank {rank} of 4, program 0: next has x={next} y; (vector,(0,1,3),(1,1,1)); {here} here, from {first}")
    });
    assert_eq!(run.succeed().sorted_lines(), expected.collect::<Vec<_>>());
}

#[test]
fn slurms_client_starts_over_version_2() {
    let run = native(4, pmi2_client()).options(["--hosts", "n1:3,n2"]);
    check_version_2(run.clone().options(["--launcher", "fork"]));
    let (ssh, slurm) = (Lab::ssh(2), Lab::slurm(2));
    check_version_2(ssh.on("n1", run.clone()));
    check_version_2(slurm.in_allocation(&["-N2"], run));
}

/// It has summed 1, and waits for more.
fn start_summing(run: Run) -> Job {
    let job = run.file("sums.txt", "old\n").stdin("1\n").start();
    job.wait_for_stdout("sum ");
    job
}

#[track_caller]
fn finish_summing(job: Job, ranks: u32) -> undying_integration_tests::Outcome {
    job.feed("2\n");
    let outcome = job.succeed();
    assert_eq!(outcome.stdout, format!("sum {ranks}\nsum {}\n", 2 * ranks), "{outcome}");
    assert_eq!(outcome.file("sums.txt"), format!("old\n{ranks}\n{}\n", 2 * ranks).as_bytes());
    outcome
}

#[test]
fn a_kill_restarts_the_job_and_repeats_no_output_or_write() {
    let job = start_summing(isolated(native(2, with_mpich("native.c"))));
    job.find(1, "native").kill();
    job.wait_for_stderr("restarting the whole job", 1);
    finish_summing(job, 2).assert_says(&["rank 1", "killed by SIGKILL", "(1 of 3)"]);
}

#[test]
fn files_are_put_back_however_they_were_changed() {
    let script =
        "cat a b c d/e > seen; echo 1 >> a; echo 2 > b; mv c c2; rm -r d; mkdir f; ln -s g f/link
        echo 3 >> f/link; echo $$ > /dev/stderr; echo changed; read line";
    let run = shell(1, &format!("set -e; mkdir d; echo e > d/e; {script}"));
    let job =
        ["a", "b", "c"].iter().fold(run, |run, name| run.file(name, format!("{name}\n"))).start();
    job.wait_for_stdout("changed");
    job.find(0, "sh").kill();
    job.wait_for_stderr("restarting the whole job", 1);
    job.feed("\n");
    let outcome = job.succeed();
    assert_eq!(
        ["seen", "a", "f/g"].map(|name| outcome.file(name)),
        [&b"a\nb\nc\ne\n"[..], b"a\n1\n", b"3\n"]
    );
}

#[test]
fn shared_memory_goes_with_a_killed_run_and_results_beside_it_stay() {
    let script = "import sys
open('/dev/shm/exclusive', 'x+').write('new')
with open('/dev/shm/result', 'a') as file: file.write('x')
print('up', flush=True); sys.stdin.read()";
    let lab = Lab::ssh(1);
    let on_head = |script| lab.on("head", Run::bare("sh").args(["-c", script])).succeed().stdout;
    on_head("printf old >/dev/shm/result");
    let job = lab.on("head", native(1, python()).args(["-c", script])).start();
    job.wait_for_stdout("up");
    job.find(0, python()).kill();
    job.wait_for_stderr("restarting the whole job", 1);
    job.succeed();
    assert_eq!(on_head("cat /dev/shm/exclusive /dev/shm/result"), "newoldx");
}

#[test]
fn a_restart_rolls_back_each_hosts_own_disks() {
    // Each host has a /run of its own.
    let script = "printf x >>/run/tally; printf x >>shared; echo up
        until [ -e go ]; do sleep 0.01; done; cat /run/tally; echo";
    let lab = Lab::ssh(2);
    let run = shell(2, script);
    let job = lab.on("head", run.options(["--hosts", "n1,n2", "--job-dir", "job"])).start();
    job.wait_for_stdout("up\nup\n");
    let is_rank = |it: &Process| it.rank == Some(1) && it.name == "sh";
    job.processes().into_iter().filter(is_rank).for_each(|it| _ = it.signal(Signal::KILL));
    job.wait_for_stderr("restarting the whole job", 1);
    std::fs::write(job.path("go"), "").unwrap();
    let outcome = job.succeed();
    assert_eq!(outcome.sorted_lines(), ["up", "up", "x", "x"], "{outcome}");
    assert_eq!(outcome.file("shared"), b"xx");
    assert_eq!(outcome.file("job/displaced/1/on-n2/run/tally"), b"x");
}

#[test]
fn planned_kills_land_until_the_budget_is_spent() {
    let job = shell(2, "echo up; exec cat").kill("rank:0@0s").start();
    job.wait_for_stderr("restarting the whole job", 1);
    assert_eq!(job.succeed().stdout, "up\nup\n");

    let hosts = ["--launcher", "fork", "--hosts", "a,b"];
    let job = shell(2, "echo up; exec cat").options(hosts).kill("host:b@0s").start();
    job.wait_for_stderr("the ranks of host b move to the other hosts", 1);
    assert_eq!(job.succeed().stdout, "up\nup\n");

    let hopeless = native(2, "sleep").arg("600").options(["--mtbf", "20ms"]).finish();
    hopeless.assert_exit(137);
    hopeless.assert_says(&["restarted 3 times, and stops"]);
    native(2, "true").kill("rank:0@msg:1").finish().assert_exit(2);
}

#[test]
fn a_programs_own_failures_end_the_job() {
    shell(2, "[ $PMI_RANK = 0 ] && exit 5; sleep 600").finish().assert_exit(5);
    let crashed = shell(1, "ulimit -c 0; kill -SEGV $$").finish();
    crashed.assert_exit(139);
    assert_eq!(crashed.stderr.matches("restarting").count(), 1, "{crashed}");
    let absent = shell(2, r#"[ $PMI_RANK = 0 ] || exec "$0""#).arg(pmi2_client()).finish();
    absent.assert_says(&["rank 0 exited without calling MPI_Init"]);
}

#[test]
fn output_that_changes_is_flagged() {
    let job = shell(1, "echo pid $$; exec cat").start();
    job.wait_for_stdout("pid");
    job.find(0, "cat").kill();
    job.wait_for_stderr("restarting", 1);
    job.finish().assert_exit(75);
}

#[test]
fn nothing_outlives_the_launcher() {
    for signal in [Signal::KILL, Signal::INT] {
        let job = shell(2, "setsid sleep 600 & echo up; wait").start();
        job.wait_for_stdout("up\nup\n");
        job.signal_launcher(signal);
        assert!(!job.finish().status.success());
    }
}

#[test]
fn a_lost_hosts_ranks_go_to_a_spare_and_then_to_the_survivors() {
    let lab = Lab::ssh(3);
    let run = native(2, with_mpich("native.c")).options(["--hosts", "n1,n2", "--spare", "n3"]);
    let job = start_summing(lab.on("head", run));
    let await_rank_on = |host: &str| {
        let is_there = |job: &Job| {
            job.named(1, "native").iter().any(|it| lab.host_of(it).as_deref() == Some(host))
        };
        job.wait_for(host, |job| is_there(job).then_some(()))
    };
    lab.cut("n2");
    await_rank_on("n3");
    lab.kill("n3");
    await_rank_on("n1");
    let outcome = finish_summing(job, 2);
    outcome.assert_says(&["host n2 move to the spare n3"]);
    outcome.assert_says(&["host n3 move to the other hosts"]);
}

#[test]
fn a_host_that_cannot_take_part_is_named() {
    let lab = Lab::ssh(1);
    for (options, words) in [
        (["--hosts", "n1,n7", "--job-dir", "job"], "cannot reach host n7"),
        (["--hosts", "head,n1", "--job-dir", "/run/job"], "host n1 cannot see the job directory"),
    ] {
        let outcome = lab.on("head", native(2, "cat").options(options)).finish();
        outcome.assert_exit(1);
        assert!(outcome.stderr.lines().count() == 1 && outcome.stderr.contains(words), "{outcome}");
    }
}
