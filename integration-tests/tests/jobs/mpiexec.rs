//! The command lines that users bring from other launchers.

use std::fs;

use undying_integration_tests::{Lab, Run, Signal, peers, program, python, resume, undying};

fn run(words: &str) -> Run {
    let expand = |word: &str| if word == "PROG" { program("identity.c") } else { word.into() };
    Run::bare(undying()).option("run").args(words.split(' ').map(expand))
}

#[test]
fn a_dry_run_prints_the_placement_and_needs_no_host_or_program() {
    let placed = |run: Run| run.succeed().stdout.replace('\n', ";");
    for (options, expected) in [
        ("--hosts a:2,b:0,c", "0 a;1 a;2 c;"),
        ("-np 4 -H a:2,b:2 --map-by node", "0 a;1 b;2 a;3 b;"),
        ("-f hosts -n 3", "0 w.1.x;1 w.1.x;2 w.2.x;"),
        ("--hostfile hosts --map-by ppr:1:node", "0 w.1.x;1 w.2.x;"),
        ("-hosts n[1-3] -ppn 2 --spare n1 -n 3", "0 n2;1 n2;2 n3;"),
        ("-n 1 -host a ./absent : -n 2 -host b,a", "0 a;1 b;2 a;"),
    ] {
        let run = run(&format!("--dry-run {options} ./absent"));
        let file = "\u{feff}# two\r\nw.1.x slots=1\r\n\r\nw.2.x:2\r\nw.1.x\r\n";
        assert_eq!(placed(run.file("hosts", file)), expected, "{options}");
    }
    let allocated = run("--dry-run ./absent").env("SLURM_JOB_NODELIST", "b04-[09-10]");
    let allocated = allocated.env("SLURM_TASKS_PER_NODE", "2,1");
    assert_eq!(placed(allocated), "0 b04-09;1 b04-09;2 b04-10;");

    let refused = run("--dry-run -f hosts ./absent").file("hosts", "a\n\nb:x\n").finish();
    refused.assert_exit(2);
    refused.assert_says(&["hosts", "line 3"]);
}

#[test]
fn several_programs_keep_their_own_settings_through_a_kill_and_a_resume() {
    let stopper = Run::bare("mkdir").arg("inner").file("stop", "").succeed();
    let (stop, inner) = (stopper.path("stop"), stopper.path("inner"));
    let job = run("--job-dir job -genv COLOUR red -n 1 PROG one : -n 2 -env COLOUR blue -wdir")
        .args([inner, program("identity.c"), "two".into()]);
    let expected = [
        "rank 0 of 3, sum 3, program 0, one, red, in work",
        "rank 1 of 3, sum 3, program 1, two, blue, in inner",
        "rank 2 of 3, sum 3, program 1, two, blue, in inner",
    ];
    let killed = job.clone().kill("rank:2@msg:1").succeed();
    assert_eq!((killed.sorted_lines(), killed.restarted_ranks()), (expected.to_vec(), vec![2]));

    let failed = job.env("FAIL_IF", stop).finish();
    failed.assert_exit(9);
    assert_eq!(
        resume(&failed.path("job")).option("--from-start").succeed().sorted_lines(),
        expected
    );
}

#[test]
fn a_variable_of_the_users_does_not_displace_the_library() {
    let outcome = run("-n 2 -x LD_PRELOAD=libm.so.6 printenv LD_PRELOAD").succeed();
    let is_both = |line: &&str| line.starts_with("libm.so.6:") && line.ends_with("libmpi.so.12");
    assert_eq!(outcome.stdout.lines().filter(is_both).count(), 2, "{outcome}");
}

#[test]
fn lines_are_labelled_in_either_style() {
    let script = "echo a; echo b >&2; printf c";
    let hydra = run("-l -n 1 sh -c").arg(script).succeed();
    assert_eq!((&*hydra.stdout, &*hydra.stderr), ("[0] a\n[0] c", "[0] b\n"));
    let open_mpi = run("--tag-output --oversubscribe --allow-run-as-root -np 2 echo a").succeed();
    assert_eq!(open_mpi.sorted_lines(), ["[1,0]<stdout>: a", "[1,1]<stdout>: a"]);
}

#[test]
fn bound_ranks_take_the_allowed_processors_in_turn() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let processors = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&it| allowed.is_set(it));
    let line = |(rank, processor)| format!("[{rank}] Cpus_allowed_list:\t{processor}");
    let expected: Vec<_> = processors.cycle().take(3).enumerate().map(line).collect();
    let bound = run("-l -n 3 -bind-to hwthread grep Cpus_allowed_list /proc/self/status").succeed();
    assert_eq!(bound.sorted_lines(), expected);
    let free = run("-n 1 --bind-to none grep Cpus_allowed_list /proc/self/status").succeed();
    assert!(fs::read_to_string("/proc/self/status").unwrap().contains(&free.stdout));
}

#[test]
fn a_job_stops_at_its_time_limit() {
    for job in
        [run("--timeout 1 -n 2 sleep 600"), run("-n 2 sleep 600").env("MPIEXEC_TIMEOUT", "1")]
    {
        let outcome = job.finish();
        outcome.assert_exit(124);
        outcome.assert_says(&["time limit"]);
    }
}

#[track_caller]
fn assert_turned_away(run: Run) {
    let outcome = run.finish();
    assert!(!outcome.status.success() && !outcome.stdout.contains("rank 0"), "{outcome}");
    outcome.assert_says(&["undying run -n 2 ", "identity 'a b'"]);
}

#[test]
fn another_launcher_never_runs_copies_of_rank_zero() {
    let identity = || Run::bare(program("identity.c")).arg("a b");
    assert_turned_away(peers::mpich(2, program("identity.c")).arg("a b"));
    assert_turned_away(identity().env("OMPI_COMM_WORLD_SIZE", "2").env("PMIX_RANK", "0"));
    let lab = Lab::slurm(1);
    assert_turned_away(lab.on("head", identity().under(["srun", "-n2"])));
    for alone in [identity().under(["srun", "-n1"]), identity().under(["salloc", "-n2"])] {
        assert!(lab.on("head", alone).succeed().stdout.starts_with("rank 0 of 1"));
    }
}

#[test]
fn the_users_signals_reach_a_rank_under_a_wrapper() {
    let script =
        "import signal; from mpi4py import MPI; signal.pthread_sigmask(signal.SIG_BLOCK, [10])
print('up', flush=True); print(signal.sigwait([10]).name)";
    let wrapped = Run::new(2, "sh").args(["-c", r#""$0" -c "$1"; echo after"#]).arg(python());
    let job = wrapped.arg(script).start();
    job.wait_for_stdout("up\nup\n");
    job.signal_launcher(Signal::USR1);
    assert_eq!(job.succeed().sorted_lines(), ["SIGUSR1", "SIGUSR1", "after", "after", "up", "up"]);
}
