//! Jobs inside a real Slurm's allocations.

use undying_integration_tests::{Lab, Run, Signal, undying};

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
    let is_launcher = |process: &undying_integration_tests::Process| {
        process.name == "undying" && lab.host_of(process).as_deref() == Some("head")
    };
    job.processes().into_iter().find(is_launcher).unwrap().signal(Signal::USR2);
    let outcome = job.succeed();
    let expected = ["0 got USR1", "0 got USR2", "0 up", "1 got USR1", "1 got USR2", "1 up"];
    assert_eq!(outcome.sorted_lines(), expected);
    assert!(!outcome.stderr.contains("undying:"), "{outcome}");
}

#[test]
fn a_native_job_fills_its_allocation_and_gets_its_signals() {
    check_allocation(&["--native"]);
}
