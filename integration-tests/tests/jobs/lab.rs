//! The commands that reach a host, against a real `sshd` and a real Slurm.

use std::ffi::OsString;

use undying_hosts::Reach;
use undying_integration_tests::{Lab, Outcome, Run};

fn reaching(reach: Reach, host: &str, argv: &[&str]) -> Run {
    let argv: Vec<_> = argv.iter().map(OsString::from).collect();
    let command = reach.command(host, &argv).unwrap();
    Run::bare(command.get_program()).args(command.get_args())
}

fn diagnosis(reach: Reach, host: &str, outcome: Outcome) -> String {
    reach.diagnose(host, "/absent".as_ref(), outcome.status, &outcome.stderr)
}

/// Every byte goes there and back, and an answer needs no newline.
fn check_reach(lab: &Lab, reach: Reach, place: impl Fn(Run) -> Run) {
    let script = r#"printf '%s %s' "$(hostname)" "$0"; cat"#;
    let job = place(reaching(reach, "n2", &["sh", "-c", script, "it's $a b"])).start();
    job.wait_for_stdout("n2 it's $a b");
    let cat = job.wait_for("cat", |job| job.processes().into_iter().find(|p| p.name == "cat"));
    assert_eq!(lab.host_of(&cat).as_deref(), Some("n2"));
    let bytes = (0..128u8).map(char::from).collect::<String>().repeat(2000) + "\n~.\n";
    job.feed(bytes.clone());
    assert!(job.succeed().stdout == format!("n2 it's $a b{bytes}"));

    let missing = diagnosis(reach, "n1", place(reaching(reach, "n1", &["/absent"])).finish());
    assert!(missing.starts_with("host n1 cannot run"), "{missing}");
    let unknown = diagnosis(reach, "n9", place(reaching(reach, "n9", &["true"])).finish());
    assert!(unknown.starts_with("cannot reach host n9"), "{unknown}");
}

#[test]
fn ssh_reaches_a_host_while_it_lives() {
    let lab = Lab::ssh_with_decoys(2);
    check_reach(&lab, Reach::Ssh, |run| lab.on("head", run));

    let job = lab.on("head", reaching(Reach::Ssh, "n1", &["cat"])).stdin("before\n").start();
    job.wait_for_stdout("before");
    lab.cut("n1");
    job.feed("during\n");
    lab.heal("n1");
    job.wait_for_stdout("during");
    lab.kill("n1");
    job.finish().assert_exit(255);
    lab.boot("n1");
    assert_eq!(lab.on("n2", reaching(Reach::Ssh, "n1", &["hostname"])).succeed().stdout, "n1\n");
}

#[test]
fn srun_reaches_a_node_of_the_allocation() {
    let lab = Lab::slurm(2);
    let options = ["--nodes=2", "--ntasks-per-node=2", "--cpus-per-task=2", "--mem-per-cpu=10"];
    check_reach(&lab, Reach::Slurm, |run| lab.in_allocation(&options, run));
    let cpus = reaching(Reach::Slurm, "n1", &["printenv", "SLURM_CPUS_ON_NODE"]);
    let outcome = lab.in_allocation(&options, cpus).succeed();
    assert_eq!(outcome.stdout, "4\n");
    assert!(outcome.stderr.lines().all(|line| Reach::Slurm.is_chatter(line)), "{outcome}");
}
