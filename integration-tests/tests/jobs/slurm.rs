//! Jobs inside a real Slurm's allocations.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use undying_integration_tests::{Job, Lab, Process, Run, Signal, lines, program, root, undying};

const ADVICE: &str = "no --no-kill was found";
const TRAPS: &str = r#"trap 'echo $PMI_RANK got USR1' USR1; trap 'echo $PMI_RANK got USR2; exit' USR2
    echo $PMI_RANK up; while sleep 0.05 || true; do :; done"#;

fn run(options: &[&str], script: &str) -> Run {
    Run::bare(undying()).option("run").options(options).args(["sh", "-c", script])
}

fn check_allocation(options: &[&str]) {
    let lab = Lab::slurm(2);
    let hosts = run(options, "echo $PMI_RANK $PMI_SIZE $(hostname)");
    let careless = lab.in_allocation(&["-N2", "-n3"], hosts.clone()).succeed();
    assert_eq!(careless.sorted_lines(), ["0 3 n1", "1 3 n1", "2 3 n2"]);
    careless.assert_says(&[ADVICE]);
    assert_eq!(lab.in_allocation(&["-N2", "--no-kill"], hosts).succeed().stderr, "");

    let job = lab.in_allocation(&["-N2", "-k", "-J", "trapping"], run(options, TRAPS)).start();
    let await_all = |text| ["0", "1"].map(|rank| job.wait_for_stdout(&format!("{rank} {text}")));
    await_all("up");
    lab.on("head", Run::bare("scancel").args(["--signal=USR1", "--name=trapping"])).succeed();
    await_all("got USR1");
    let is_launcher = |process: &Process| {
        process.name == "undying" && lab.host_of(process).as_deref() == Some("head")
    };
    job.processes().into_iter().find(is_launcher).unwrap().signal(Signal::USR2);
    let outcome = job.succeed();
    let expected = ["0 got USR1", "0 got USR2", "0 up", "1 got USR1", "1 got USR2", "1 up"];
    assert_eq!(outcome.sorted_lines(), expected);
    outcome.assert_never_says("undying:");
}

#[test]
fn a_native_job_fills_its_allocation_and_gets_its_signals() {
    check_allocation(&["--native"]);
}

#[test]
fn a_job_fills_its_allocation_and_gets_its_signals() {
    check_allocation(&[]);
}

#[test]
fn the_documented_script_goes_on_after_a_requeue_on_other_nodes() {
    let manual = fs::read_to_string(root().join("docs/clusters.md")).unwrap();
    let script = manual.split("```bash\n").nth(1).unwrap().split("```").next().unwrap();
    let with_inputs = |run: Run| run.arg("120").file("seed", "17\n");
    let clean = with_inputs(Run::new(4, program("checkpoints.c"))).stdin("23\n").succeed();

    // The first run waits halfway.
    let start_up = format!(
        "PATH={:?}:$PATH; [[ $SLURM_RESTART_COUNT ]] || export STOP_AT=65; echo on $SLURM_NODELIST >&2",
        undying().parent().unwrap()
    );
    let submit =
        "BASH_ENV=$PWD/start-up sbatch -i input -o out -e err job.sh $0 $1; cat >/dev/null";
    let submit = Run::bare("sh").args(["-c", submit]).arg(program("checkpoints.c"));
    let submit = submit.file("job.sh", script).file("start-up", start_up).file("input", "23\n");
    let lab = Lab::slurm(4);
    let job = lab.on("head", with_inputs(submit)).start();
    let slurm = |line: &str| lab.on("head", Run::bare("sh").args(["-ec", line])).succeed().stdout;
    let said = |job: &Job| fs::read_to_string(job.path("err")).unwrap_or_default();
    job.wait_for("a line", |job| {
        let has_line = !lines(&job.path("job.1")).is_empty();
        (has_line && said(job).matches(" waits").count() == 4).then_some(())
    });
    slurm("scontrol update NodeName=n[1-2] State=drain Reason=test; scontrol requeue 1");
    // Slurm would hold it back for a while.
    let hurry = "scontrol update JobId=1 StartTime=now 2>&1 >/dev/null | cat >&2; squeue -h";
    job.wait_for("the job to end", |_| slurm(hurry).is_empty().then_some(()));

    let (said, output) = (said(&job), fs::read_to_string(job.path("out")).unwrap());
    for words in ["on n[1-2]", "on n[3-4]", "rank 3 resumes from its checkpoint"] {
        assert!(said.contains(words), "{said}");
    }
    let distinct = |text: &str| text.lines().map(str::to_owned).collect::<BTreeSet<_>>();
    assert!(distinct(&output).is_superset(&distinct(&clean.stdout)), "{output}\n{said}");
    job.succeed();
}

#[test]
fn an_unmodified_job_runs_into_its_time_limit_and_finishes_on_other_nodes() {
    let submit = r#"batch() { sbatch --quiet --wait --no-kill --nodes=2 --ntasks-per-node=2 --time=5 "$@"; }
        batch --nodelist='n[1-2]' -o first -e first.err --wrap "exec $0 run --job-dir job --checkpoint-every 1h $1"
        touch enough
        batch --nodelist='n[3-4]' -o second -e second.err --wrap "exec $0 resume job""#;
    let submit = Run::bare("sh").args(["-c", submit]).arg(undying()).arg(program("until_told.c"));
    let lab = Lab::slurm(4);
    let job = lab.on("head", submit.deadline(Duration::from_secs(180))).start();
    let first = job.path("first");
    job.wait_for("some rounds", |_| fs::read_to_string(&first).ok()?.find("rank 3 round 5 "));
    lab.on("head", Run::bare("scontrol").args(["update", "JobId=1", "EndTime=now+1"])).succeed();

    let outcome = job.succeed();
    let text = |name| String::from_utf8(outcome.file(name)).unwrap();
    for (file, words) in [
        ("first.err", "DUE TO TIME LIMIT"),
        ("first.err", "undying resume"),
        ("second.err", "rank 3 resumes from its checkpoint image"),
    ] {
        assert!(text(file).contains(words), "{}", text(file));
    }
    let output = text("first") + &text("second");
    let rounds = output.lines().find_map(|line| line.strip_prefix("rounds: ")).unwrap();
    let clean = Run::new(4, program("until_told.c")).arg(rounds).succeed();
    assert_eq!(BTreeSet::from_iter(output.lines()), BTreeSet::from_iter(clean.stdout.lines()));
    (0..4).for_each(|rank| outcome.assert_same_file(&clean, &format!("history.{rank}")));
}
