//! Looking inside jobs on several hosts.

use std::path::Path;

use serde_json::{Value, json};
use undying_integration_tests::{Lab, Outcome, Run, Signal, Stepper, undying};

use super::replay::replay;
use super::{VIEWS, inspect, job, json_of, list};
use crate::hosts::{gossip, kill_host_of, on_named_hosts};

fn hosts_of(ranks: &Value) -> Vec<&str> {
    list(ranks).iter().map(|rank| rank["host"].as_str().unwrap()).collect()
}

fn assert_whole(job_dir: &Path) {
    for view in VIEWS {
        assert_eq!(inspect(job_dir, &[view]).succeed().stderr, "", "{view}");
    }
    assert!(!job_dir.join("record/shares").exists());
}

fn messages(outcome: &Outcome) -> String {
    inspect(&outcome.path("job"), &["messages"]).succeed().stdout
}

#[test]
fn the_record_is_that_of_one_host_with_the_hosts_named() {
    let run = job(6, &["traffic", "20", "3000", "text"]).option("--record").with_fixed_strategies();
    let spread = on_named_hosts(run.clone()).kill("rank:3@msg:21").succeed();
    assert_whole(&spread.path("job"));
    assert_eq!(messages(&spread), messages(&run.succeed()));
    let summary = json_of(inspect(&spread.path("job"), &[]));
    assert_eq!(summary["hosts"], json!(["n1", "n2", "n3"]));
    assert_eq!(hosts_of(&summary["by_rank"]), ["n1", "n1", "n2", "n2", "n3", "n3"]);
    assert_eq!(list(&summary["failures"]).len(), 1, "{summary}");
}

#[test]
fn a_crash_on_another_host_is_replayed_alone() {
    let run = job(8, &["crash"]).options(["--launcher", "fork", "--hosts", "a:4,b:4"]);
    let outcome = run.file("seed", "17\n").stdin("23\n").finish();
    outcome.assert_exit(128 + 11);
    outcome.assert_says(&["undying inspect job"]);
    let alone = replay(&outcome.path("job"), 5).finish();
    alone.assert_exit(128 + 11);
    assert_eq!(alone.lines_of(5), outcome.lines_of(5));
}

#[test]
fn a_record_stays_whole_across_a_migration_and_a_lost_host() {
    let options = ["--record", "--job-dir", "job", "--checkpoint-every", "1h"];
    let mut job = Stepper::start(&on_named_hosts(gossip()).options(options));
    let job_dir = job.path("job");
    kill_host_of(&job, 4);
    job.advance(3);
    for host in ["n2", "n1"] {
        let migrate = Run::bare(undying()).arg("migrate").arg(&job_dir);
        let migration = migrate.args(["--rank", "1", "--to", host]).start();
        job.advance_until(|_| migration.stderr().contains("moved").then_some(()));
        migration.succeed();
        job.advance(2);
    }
    let (outcome, _) = job.finish_beside(gossip());
    assert_whole(&job_dir);
    assert_eq!(json_of(inspect(&job_dir, &["verify"]))["notes"], json!([]), "{outcome}");
    let summary = json_of(inspect(&job_dir, &[]));
    assert_eq!(summary["traffic"]["trimmed_messages"], 0);
    assert_eq!(hosts_of(&summary["by_rank"]), ["n1", "n1", "n2", "n2", "n1", "n2"]);
    let rungs: Vec<_> = list(&summary["failures"]).iter().map(|it| &it["rung"]).collect();
    assert_eq!(rungs, [3, 3, 2, 2], "{summary}");
    assert_eq!(replay(&job_dir, 2).succeed().lines_of(2), outcome.lines_of(2));
}

#[test]
fn a_running_job_is_watched_and_struck_from_any_host() {
    let lab = Lab::ssh(3);
    let running = lab.on("head", job(3, &["typo"]).options(["--hosts", "n1:1,n2:2"])).start();
    let job_dir = running.path("job");
    let command = |host, words: &[&str]| lab.on(host, Run::bare(undying()).args(words));
    running.wait_for("the deadlock", |_| {
        let stuck = lab.on("n3", inspect(&job_dir, &["stuck"])).finish().stdout;
        (stuck.contains("Deadlock") && stuck.contains("Only the tag differs")).then_some(())
    });
    for host in ["head", "n2"] {
        assert_eq!(list(&json_of(command(host, &["status"]))["jobs"]).len(), 1);
    }
    let status = json_of(command("n3", &["status"]).arg(&job_dir));
    assert_eq!(hosts_of(&status["ranks"]), ["n1", "n2", "n2"]);

    let killed = command("n3", &["kill", "1", "--job"]).arg(&job_dir).succeed();
    assert!(killed.stdout.starts_with("killed rank 1"), "{killed}");
    running.wait_for_stderr("rank 1 recovered", 1);
    command("n3", &["kill", "3", "--job"]).arg(&job_dir).finish().assert_exit(2);
    running.signal_all(Signal::KILL);
    running.wait_until_gone();
    let late = command("n3", &["status"]).arg(&job_dir).finish();
    late.assert_exit(1);
    late.assert_says(&["may have ended"]);
}
