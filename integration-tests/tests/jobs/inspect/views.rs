//! What a job leaves, and what the views say of one whose traffic is known.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use undying_integration_tests::{Run, Transport, on_both_transports, program, undying};

use super::{HOSTILE, TRAFFIC, VIEWS, contents, inspect, job, json_of, list, traffic};

on_both_transports!(the_counts_are_those_of_the_program);

fn the_counts_are_those_of_the_program(transport: Transport) {
    let outcome = traffic().transport(transport).succeed();
    outcome.assert_says(&["undying inspect job summary"]);
    let summary = json_of(inspect(&outcome.path("job"), &["summary"]));
    let bytes = 4 * 20 * (3 * 4 + 3000 * 8);
    assert_eq!(summary["traffic"]["point_to_point"], json!({ "messages": 160, "bytes": bytes }));
    let broadcast = json!({ "messages": 3, "bytes": 3 * HOSTILE.len() });
    assert_eq!(summary["traffic"]["collectives"]["MPI_Bcast"], broadcast);
    assert_eq!((&summary["ranks"], &summary["exit_code"]), (&json!(4), &json!(0)));

    let [failure] = list(&summary["failures"]) else { panic!("{summary}") };
    assert_eq!(failure["rank"], 1);
    assert!(failure["cause"].as_str().unwrap().contains("SIGKILL"));
    let rung = if outcome.stderr.contains("from the start") { 3 } else { 1 };
    assert_eq!(failure["rung"], rung);
    outcome.assert_says(&[&format!("replayed {} messages", failure["replayed_messages"])]);
    inspect(&outcome.path("job"), &["verify"]).succeed();
}

fn messages(filter: &str) -> Vec<Value> {
    let words: Vec<_> = ["messages"].into_iter().chain(filter.split(' ')).collect();
    list(&json_of(inspect(&TRAFFIC.path("job"), &words))["messages"]).to_vec()
}

#[test]
fn messages_are_filtered_and_decoded() {
    for (filter, count) in [
        ("--tag 7", 80),
        ("--tag 7 --rank 2", 40),
        ("--tag 9 --rank 2 --peer 1", 20),
        ("--from 0 --to 1 --sequence 4..9", 6),
        ("--collective MPI_Bcast", 3),
        ("--collective bcast --comm world", 0),
    ] {
        assert_eq!(messages(filter).len(), count, "{filter}");
    }
    assert_eq!(messages("--from 1 --to 2 --sequence 30")[0]["values"], json!([1, 15, -1]));
    assert_eq!(
        messages("--from 1 --to 2 --sequence 30 --hex")[0]["hex"],
        "010000000f000000ffffffff"
    );
    // This one is in several flits.
    let large = &messages("--from 1 --to 2 --sequence 31 --bytes 1MB")[0];
    assert_eq!((list(&large["values"]).len(), &large["values"][0]), (3000, &json!(15.5)));

    let broadcast = &messages("--collective bcast")[0];
    assert_eq!(
        (&broadcast["collective"], &broadcast["text"]),
        (&json!("MPI_Bcast"), &json!(HOSTILE))
    );
    assert_eq!(
        messages(&format!("--comm {}", broadcast["communicator"].as_str().unwrap())).len(),
        3
    );
    let refused = inspect(&TRAFFIC.path("job"), &["messages", "--peer", "4"]).finish();
    refused.assert_exit(2);
    refused.assert_says(&["no rank 4"]);
}

#[test]
fn events_have_the_restart_and_each_wildcards_match() {
    let events = json_of(inspect(&TRAFFIC.path("job"), &["events", "--rank", "1"]));
    let of_kind =
        |kind: &'static str| list(&events["events"]).iter().filter(move |it| it["kind"] == kind);
    assert_eq!(["failure", "restart", "recovery"].map(|kind| of_kind(kind).count()), [1; 3]);
    assert_eq!(
        of_kind("match").map(|it| it["source"].clone()).collect::<Vec<_>>(),
        vec![json!(0); 20]
    );
}

#[test]
fn no_view_writes_to_the_job_or_lets_its_text_act() {
    let job_dir = TRAFFIC.path("job");
    let before = contents(&job_dir);
    for view in VIEWS {
        for arguments in [&[view][..], &[view, "--json"]] {
            let outcome = inspect(&job_dir, arguments).succeed();
            assert!(!outcome.stdout.is_empty() && outcome.stderr.is_empty(), "{outcome}");
            assert!(!outcome.stdout.contains(['\u{1b}', '\u{202e}']), "{outcome}");
        }
        assert_eq!(json_of(inspect(&job_dir, &[view]))["version"], 1);
    }
    assert_eq!(json_of(inspect(&job_dir, &[]))["command"][4], HOSTILE);
    let inside = inspect(&job_dir, &["report", "-o"]).arg(job_dir.join("page.html")).finish();
    inside.assert_says(&["inside the job's directory"]);
    assert!(before == contents(&job_dir));
    for path in
        before.keys().chain([&job_dir]).filter(|path| !path.starts_with(job_dir.join("undo/0")))
    {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_reader_that_has_had_enough_ends_a_view_quietly() {
    let script = r#"set -o pipefail; "$0" inspect "$1" messages --bytes 1MB | head -1"#;
    let outcome =
        Run::bare("bash").args(["-c", script]).arg(undying()).arg(TRAFFIC.path("job")).succeed();
    assert!(outcome.stdout.starts_with("FROM") && outcome.stderr.is_empty(), "{outcome}");
}

#[test]
fn a_job_that_succeeds_leaves_nothing_and_one_that_fails_says_where() {
    let run = || Run::new(2, program("inspected.c"));
    let clean = run().args(["traffic", "2", "1", "text"]).succeed();
    assert!(contents(&clean.path("")).is_empty() && clean.stderr.is_empty(), "{clean}");

    let failed = run().args(["abort", "2", "1"]).finish();
    let hint = failed.stderr.split_once("undying inspect ").unwrap_or_else(|| panic!("{failed}")).1;
    let summary = json_of(inspect(&failed.path(hint.split(' ').next().unwrap()), &[]));
    assert_eq!((&summary["exit_code"], &summary["failures"][0]["rung"]), (&json!(9), &json!(5)));
    assert_eq!(summary["traffic"]["point_to_point"]["messages"], 8);
}

/// Each rank sends 64 MB through a log of 2 MiB.
fn outgrowing_its_log() -> Run {
    job(2, &["abort", "400", "20000"]).options(["--log-memory", "2MiB"])
}

#[test]
fn a_recording_keeps_what_the_log_trims() {
    let outcome = outgrowing_its_log().option("--record").kill("rank:1@msg:700").finish();
    let job_dir = outcome.path("job");
    let traffic = &json_of(inspect(&job_dir, &[]))["traffic"];
    assert_eq!(
        (&traffic["point_to_point"]["messages"], &traffic["trimmed_messages"]),
        (&json!(1600), &json!(0)),
        "{outcome}\n{}",
        inspect(&job_dir, &["verify"]).finish()
    );
    let events = json_of(inspect(&job_dir, &["events"]));
    for kind in ["snapshot", "trim"] {
        assert!(list(&events["events"]).iter().any(|event| event["kind"] == kind), "no {kind}");
    }
    assert_eq!(json_of(inspect(&job_dir, &["verify"]))["notes"], json!([]));
    let replayed = super::replay::replay(&job_dir, 0).finish();
    replayed.assert_exit(9);
}

#[test]
fn it_does_so_with_no_room_to_spill() {
    let outcome = outgrowing_its_log().options(["--record", "--log-disk", "0"]).finish();
    let traffic = &json_of(inspect(&outcome.path("job"), &[]))["traffic"];
    assert_eq!(traffic["point_to_point"]["messages"], 1600, "{outcome}");
}

#[test]
fn a_job_that_was_not_recorded_says_what_it_lacks() {
    let outcome = outgrowing_its_log().options(["--log-disk", "8MiB"]).finish();
    let job_dir = outcome.path("job");
    let traffic = &json_of(inspect(&job_dir, &[]))["traffic"];
    let [kept, trimmed] = [&traffic["point_to_point"]["messages"], &traffic["trimmed_messages"]]
        .map(|it| it.as_u64().unwrap());
    assert!(kept > 0 && trimmed > 0 && kept + trimmed == 1600, "{traffic}");
    assert!(inspect(&job_dir, &["verify"]).succeed().stdout.contains("without --record"));
    let refused = super::replay::replay(&job_dir, 0).finish();
    refused.assert_exit(1);
    refused.assert_says(&["cannot replay rank 0", "--record"]);
}

#[test]
fn a_recovery_from_a_checkpoint_is_rung_2_and_no_damage() {
    let run = Run::new(3, program("checkpoints.c")).options(["--record", "--job-dir", "job"]);
    let run = run.arg("120").env("THREADED", "1").file("seed", "17\n").stdin("23\n");
    let outcome = run.kill("rank:1@msg:330").succeed();
    assert_eq!(json_of(inspect(&outcome.path("job"), &[]))["failures"][0]["rung"], 2);
    inspect(&outcome.path("job"), &["verify"]).succeed();
}
