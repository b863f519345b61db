//! Engines, brackets and streams from C, on every rung. The programs check their own results.

use undying_integration_tests::{
    Outcome, Run, Stepper, Transport, on_both_transports, program, resume, stopped_at, undying,
};

use crate::hosts::kill_host_of;
use crate::snapshots::FROM_SNAPSHOT;

const RANKS: u32 = 5;
/// Binary trees and the mesh, so that every rank relays.
const RELAYED: [&str; 2] = ["2", "2"];
const DEFAULTS: [&str; 2] = ["0", "0"];

on_both_transports!(
    the_rules_hold,
    ranks_come_back_from_main_and_from_checkpoints,
    ranks_come_back_from_snapshots,
    a_job_resumes_with_traffic_in_flight,
);

fn channels(ranks: u32, shape: [&str; 2]) -> Run {
    Run::new(ranks, program("channels.c")).args(shape)
}

#[track_caller]
fn assert_finished(outcome: &Outcome, ranks: u32, rounds: usize) {
    let finished = outcome.stdout.matches(&format!(" did {rounds} rounds")).count();
    assert_eq!(finished, ranks as usize, "{outcome}");
    outcome.assert_never_says("diverged");
    outcome.assert_never_says("whole job");
}

fn the_rules_hold(transport: Transport) {
    let outcome = Run::new(4, program("channel_rules.c")).transport(transport).succeed();
    assert_eq!(outcome.stdout, "ok\n");
    outcome.assert_says(&["undying_checkpoint failed", "made after the prologue"]);
    outcome.assert_says(&["undying_engine_propose failed", "proposal 1 is still open"]);
}

#[test]
fn any_number_of_ranks_will_do() {
    for (ranks, shape) in [(1, DEFAULTS), (2, RELAYED), (3, RELAYED), (7, RELAYED), (11, DEFAULTS)]
    {
        assert_finished(&channels(ranks, shape).arg("9").succeed(), ranks, 9);
    }
}

fn ranks_come_back_from_main_and_from_checkpoints(transport: Transport) {
    let run =
        channels(RANKS, RELAYED).arg("40").transport(transport).env("UNDYING_SNAPSHOTS", "off");
    let kills =
        ["rank:0@msg:3", "rank:3@msg:40", "daemon:2@msg:150", "rank:1@msg:400", "rank:4@msg:401"];
    let outcome = run.kills(kills).succeed();
    assert_finished(&outcome, RANKS, 40);
    assert_eq!(outcome.restarted_ranks(), [0, 1, 3, 4], "{outcome}");
    outcome.assert_says(&["rank 3", "from the start"]);
    outcome.assert_says(&["rank 1", "from its checkpoint"]);
}

fn ranks_come_back_from_snapshots(transport: Transport) {
    let run = channels(4, RELAYED).transport(transport);
    let mut job = Stepper::start(&run);
    for rank in [2, 0] {
        job.next_snapshot(rank);
        job.advance(5);
        let line = job.kill(rank, program("channels.c"));
        assert!(line.contains(FROM_SNAPSHOT), "{line}");
    }
    let (outcome, clean) = job.finish_beside(run);
    outcome.assert_same_lines(&clean);
    assert_eq!((outcome.stdout.lines().count(), outcome.restarted_ranks()), (4, vec![0, 2]));
}

fn a_job_resumes_with_traffic_in_flight(transport: Transport) {
    let first = stopped_at(channels(RANKS, RELAYED).arg("40").transport(transport), RANKS, 25);
    let rest = resume(&first.path("job")).kill("rank:2@msg:450").succeed();
    assert_finished(&rest, RANKS, 40);
    assert_eq!(rest.restarted_ranks(), [2], "{rest}");
}

/// Every round ends inside a bracket, with a proposal open and a stream unflushed.
#[test]
fn ranks_migrate_and_lose_their_host_inside_a_bracket() {
    let hosts = ["--launcher", "fork", "--hosts", "a:2,b:2", "--spare", "c", "--job-dir", "job"];
    let mut job = Stepper::start(&channels(4, RELAYED).options(hosts));
    let migrate = Run::bare(undying()).arg("migrate").arg(job.path("job"));
    let mut migrate = Some(migrate.args(["--rank", "1", "--to", "b"]));
    job.advance_watching(8, |_| {
        migrate.take().inspect(|it| it.succeed().assert_says(&["moved rank 1 from host a"]));
    });
    job.advance(3);
    kill_host_of(&job, 1);
    job.advance(3);
    let (outcome, clean) = job.finish_beside(channels(4, RELAYED));
    outcome.assert_same_lines(&clean);
    outcome.assert_says(&["host b was lost"]);
    assert_eq!(outcome.stdout.lines().count(), 4, "{outcome}");
    outcome.assert_never_says("whole job");
}
