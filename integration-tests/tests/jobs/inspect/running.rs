//! Jobs that hang, seen while they run and after they are stopped.

use std::process::Command;

use serde_json::{Value, json};
use undying_integration_tests::{Job, Run, Signal, Transport, on_both_transports, undying};

use super::{inspect, job, json_of, list};

on_both_transports!(a_mistyped_tag_is_explained_with_both_tags);

/// Asks until the answer is as wanted. At first the job may not be there.
fn await_answer(
    job: &Job,
    before: &str,
    after: &[&str],
    is_wanted: impl Fn(&Value) -> bool,
) -> Value {
    job.wait_for("the job to get there", |job| {
        let mut ask = Command::new(undying());
        let output =
            ask.arg(before).arg(job.path("job")).args(after).arg("--json").output().unwrap();
        serde_json::from_slice(&output.stdout).ok().filter(&is_wanted)
    })
}

fn await_deadlock(job: &Job, ranks: usize) -> Value {
    await_answer(job, "inspect", &["stuck"], |it| {
        it["deadlock"] == true && list(&it["waiting"]).len() == ranks
    })
}

fn a_mistyped_tag_is_explained_with_both_tags(transport: Transport) {
    let running = job(4, &["typo"]).transport(transport).start();
    let live = await_deadlock(&running, 4);
    running.signal_launcher(Signal::INT);
    let stopped = running.finish();
    stopped.assert_says(&["undying inspect job"]);
    let left = json_of(inspect(&stopped.path("job"), &["stuck"]));
    assert_eq!((&live["running"], &left["running"]), (&json!(true), &json!(false)));
    assert_eq!(
        (&live["waiting"][2]["polling"], &live["waiting"][2]["wants"][0]["tag"]),
        (&json!(true), &json!(44))
    );
    assert_eq!(live["waiting"][3]["collective"], "MPI_Finalize");
    for found in [live, left] {
        assert_eq!(found["cycles"], json!([[0, 1]]));
        let waiting = &found["waiting"][1];
        assert_eq!(
            (&waiting["wants"][0]["tag"], &waiting["pending"][0]["tag"]),
            (&json!(43), &json!(42))
        );
    }
    let text = inspect(&stopped.path("job"), &["stuck"]).succeed().stdout;
    for sentence in
        ["42 was sent, and 43 is awaited", "rank 0 waits for rank 1, which waits for rank 0"]
    {
        assert!(text.contains(sentence), "{text}");
    }
}

#[test]
fn mismatched_collectives_are_named() {
    for (name, words) in [
        (
            "mismatch",
            "rank 0 is in MPI_Reduce with root 0 while rank 1 is in MPI_Bcast with root 0",
        ),
        ("skip", "rank 1 went on to MPI_Finalize without calling MPI_Barrier"),
    ] {
        let found = await_deadlock(&job(3, &[name]).start(), 3);
        assert!(found["mismatches"][0].as_str().is_some_and(|it| it.contains(words)), "{found}");
    }
    job(2, &["silent"])
        .succeed()
        .assert_says(&["rank 0 called MPI_Allreduce where rank 1 called MPI_Allgather"]);
}

#[test]
fn waiting_for_a_rank_that_works_is_no_deadlock() {
    let running = job(3, &["idle"]).start();
    let found = await_answer(&running, "inspect", &["stuck"], |it| {
        list(&it["waiting"]).iter().filter(|rank| rank["collective"] == "MPI_Bcast").count() == 2
    });
    assert_eq!((&found["deadlock"], &found["mismatches"]), (&json!(false), &json!([])));
    running.succeed();
}

#[test]
fn status_follows_a_rank_through_a_kill() {
    let running = job(2, &["idle"]).start();
    let status = |is_wanted: &dyn Fn(&Value) -> bool| {
        await_answer(&running, "status", &[], |it| is_wanted(&it["ranks"][1]))
    };
    // A rank takes its snapshot inside a call, and each byte of input makes it call.
    status(&|rank| {
        running.feed("x");
        rank["snapshot_age_seconds"].is_number()
    });
    let before = status(&|rank| rank["state"] == "waiting");
    let rank = running.find(1, "inspected");
    let row = &before["ranks"][1];
    assert_eq!(
        (&row["pid"], &row["incarnation"], &row["sent"]),
        (&json!(rank.pid), &json!(1), &json!(100))
    );
    assert!(row["log_memory_bytes"].as_u64() > Some(0), "{row}");

    let listed = json_of(Run::bare(undying()).arg("status"));
    let own =
        list(&listed["jobs"]).iter().find(|job| job["launcher_pid"] == running.launcher_pid());
    let table =
        Run::bare(undying()).args(["status", own.unwrap()["id"].as_str().unwrap()]).succeed();
    assert!(
        table.stdout.contains(&format!(" {} ", rank.pid)) && table.stdout.contains("MPI_Bcast"),
        "{table}"
    );

    rank.signal(Signal::STOP);
    status(&|rank| rank["state"] == "stopped");
    rank.signal(Signal::KILL);
    let after = status(&|rank| rank["incarnation"] == 2 && rank["state"] == "waiting");
    assert_eq!(after["ranks"][0]["pid"], before["ranks"][0]["pid"]);

    let outcome = running.succeed();
    let gone = Run::bare(undying()).arg("status").arg(outcome.path("job")).finish();
    gone.assert_exit(1);
    gone.assert_says(&["no running job"]);
}

#[test]
fn status_shows_how_far_a_replay_has_got() {
    let running = job(2, &["halfway"]).kill("rank:1@msg:200").start();
    let found = await_answer(&running, "status", &[], |it| it["ranks"][1]["replay"]["done"] == 200);
    assert_eq!(
        (&found["ranks"][1]["state"], &found["ranks"][1]["replay"]["total"]),
        (&json!("replaying"), &json!(398))
    );
}
