//! A kill at each step of taking a snapshot, waking one, reusing a segment, spilling and
//! lending a socket.

#![cfg(debug_assertions)]

use std::fs;

use undying_integration_tests::{Run, Stepper, Transport, on_both_transports};

use crate::log_limits::traffic;

on_both_transports!(
    while_a_snapshot_is_taken,
    while_a_snapshot_wakes,
    while_segments_are_reused,
    while_the_log_spills
);

/// Dies at each of `points` in turn, twice over. `provoke` makes the job reach the one that is armed.
fn survives(run: Run, points: &[&str], mut provoke: impl FnMut(&mut Stepper)) {
    let directory = tempfile::tempdir().unwrap();
    let mut job = Stepper::start(
        &run.options(["--log-memory", "2MiB"]).env("UNDYING_FAIL_POINTS", directory.path()),
    );
    for point in points.iter().chain(points) {
        let (armed, deaths) =
            (directory.path().join(point), job.stderr().matches("was killed").count());
        fs::write(&armed, "").unwrap();
        while armed.exists() {
            job.assert_in_time();
            provoke(&mut job);
        }
        job.advance(3);
        // Nobody has to mention a snapshot that died before it was reported.
        assert!(
            *point == "snapshot-parking" || job.stderr().matches("was killed").count() > deaths,
            "{point}"
        );
    }
    let (outcome, clean) = job.finish_beside(traffic(256, 4));
    outcome.assert_same_lines_by_rank(&clean, 2);
    outcome.assert_never_says("whole job");
}

fn step(job: &mut Stepper) {
    job.advance(1);
}

fn while_a_snapshot_is_taken(transport: Transport) {
    let points = [
        "snapshot-prepared",
        "snapshot-forked",
        "snapshot-parking",
        "snapshot-reported",
        "snapshot-published",
    ];
    survives(traffic(256, 4).transport(transport), &points, step);
}

fn while_a_snapshot_wakes(transport: Transport) {
    let points = ["wake-forked", "wake-begun", "wake-rewound"];
    survives(traffic(256, 4).transport(transport), &points, |job| {
        job.next_snapshot(1);
        job.kill(1, "traffic");
    });
}

fn while_segments_are_reused(transport: Transport) {
    let points = ["segment-taken", "segment-cleared", "segment-entered"];
    survives(traffic(256, 4).transport(transport), &points, step);
}

fn while_the_log_spills(transport: Transport) {
    let points = ["spill-written", "spill-listed", "spill-marked", "spill-dropped"];
    survives(traffic(256, 4).transport(transport), &points, step);
}

#[test]
fn while_a_lent_socket_is_driven() {
    let points = [
        "borrower-sent",
        "borrower-received",
        "lender-in-turn",
        "segment-reserved",
        "frame-publishing",
    ];
    survives(traffic(256, 4).transport(Transport::Tcp), &points, step);
}

#[test]
fn while_a_socket_is_handed_over() {
    survives(
        traffic(256, 4).transport(Transport::Tcp),
        &["socket-lent", "socket-borrowed"],
        |job| {
            job.kill(1, "traffic");
            job.advance(8);
        },
    );
}
