//! A payload that many streams share, as the log is trimmed, spilled, mirrored and stored.

use undying_integration_tests::{Run, Transport, on_both_transports, resume, stopped_at};

use super::{inspect, recorded, steps};

on_both_transports!(it_survives_kills_while_the_log_is_reused_and_spilled, it_can_be_resumed);

fn broadcasts(ranks: u32, count: u32, strategy: &str) -> Run {
    steps(ranks, count, 700_001).options(["--strategy", &format!("bcast={strategy}")])
}

#[test]
fn the_log_holds_one_copy() {
    let mebibytes = |strategy: &str| {
        let job = steps(6, 1, 8 << 20).options(["--strategy", &format!("bcast={strategy}")]);
        let report = inspect(&recorded(job).succeed(), "report").arg("--json").succeed();
        let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
        report["log"].as_array().unwrap().last().unwrap()[1].as_u64().unwrap() >> 20
    };
    let saved = mebibytes("binomial") - mebibytes("log-once");
    assert!(saved >= 4 * 8, "five copies of 8 MiB take only {saved} MiB more than one");
}

fn it_survives_kills_while_the_log_is_reused_and_spilled(transport: Transport) {
    let clean = broadcasts(4, 40, "binomial").succeed();
    let run = broadcasts(4, 40, "log-once").transport(transport).options(["--log-memory", "2MiB"]);
    let killed = run.kill("rank:0@msg:2").kill("rank:2@msg:100").kill("daemon:1@msg:60").succeed();
    killed.assert_same_lines(&clean);
    assert_eq!(killed.restarted_ranks(), [0, 2]);
    killed.assert_never_says("whole job");
}

fn it_can_be_resumed(transport: Transport) {
    let run = broadcasts(3, 30, "log-once").transport(transport);
    let clean = recorded(run.clone()).succeed();
    inspect(&clean, "verify").succeed();
    let stopped = stopped_at(run, 3, 20);
    resume(&stopped.path("job")).succeed().assert_same_lines(&clean);
}

#[test]
#[cfg(debug_assertions)]
fn a_root_that_dies_between_two_streams_finishes_both() {
    let points = tempfile::tempdir().unwrap();
    std::fs::write(points.path().join("segment-shared"), "").unwrap();
    let run = broadcasts(4, 12, "log-once");
    let killed = recorded(run.clone().env("UNDYING_FAIL_POINTS", points.path())).succeed();
    assert_eq!(killed.restarted_ranks(), [0]);
    killed.assert_same_lines(&run.succeed());
    inspect(&killed, "verify").succeed();
}
