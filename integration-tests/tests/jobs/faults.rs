//! Pauses, cut connections, stopped processes and `undying kill`.

use undying_integration_tests::{
    Job, Outcome, Run, Signal, Transport, on_both_transports, undying,
};

use crate::rounds;

on_both_transports!(a_pause_restarts_nobody, hang_timeout_restarts_a_stopped_rank_and_daemon);

#[track_caller]
fn assert_unharmed(outcome: &Outcome) {
    rounds::assert_fault_free(outcome);
    outcome.assert_never_says("restarting");
}

fn a_pause_restarts_nobody(transport: Transport) {
    let faults = ["rank:1@msg:50,pause=100ms", "daemon:2@msg:90,pause=100ms"];
    let outcome = rounds::run(transport).kills(faults).succeed();
    outcome.assert_says(&["pausing rank 1", "100 ms"]);
    outcome.assert_says(&["pausing the daemon of rank 2"]);
    assert_unharmed(&outcome);
}

#[test]
fn cut_connections_are_made_again_and_lose_nothing() {
    let cuts = (1..=60).map(|cut| format!("link:{}@msg:{}", cut % 4, 4 * cut));
    let outcome = rounds::run(Transport::Tcp).kills(cuts).succeed();
    assert_eq!(outcome.stderr.matches("cutting the connections").count(), 60, "{outcome}");
    assert_unharmed(&outcome);

    let refused = rounds::run(Transport::SharedMemory).kill("link:0@1s").finish();
    refused.assert_exit(2);
    refused.assert_says(&["--transport tcp"]);
}

fn hang_timeout_restarts_a_stopped_rank_and_daemon(transport: Transport) {
    let job = rounds::start_busy(&rounds::paced(transport).option("--hang-timeout=300ms"));
    for victim in [job.find(1, rounds::binary()), job.daemon(2)] {
        assert!(victim.signal(Signal::STOP));
        job.wait_for_stderr(&format!("(pid {}) has been stopped for", victim.pid), 1);
    }
    let outcome = job.succeed();
    rounds::assert_fault_free(&outcome);
    assert_eq!([outcome.restarted_ranks(), outcome.restarted_daemons()], [[1], [2]], "{outcome}");
}

#[test]
fn by_default_a_stopped_process_is_named_and_left_alone() {
    let job = rounds::start_busy(&rounds::paced(Transport::SharedMemory));
    let victims = [job.find(1, rounds::binary()), job.daemon(2)];
    assert!(victims.iter().all(|victim| victim.signal(Signal::STOP)));
    job.wait_for_stderr("has been stopped for", 2);
    assert!(victims.iter().all(|victim| victim.signal(Signal::CONT)));
    let outcome = job.succeed();
    outcome.assert_says(&[&format!("undying: rank 1 (pid {}) has been stopped", victims[0].pid)]);
    outcome.assert_says(&["the daemon of rank 2", "has been stopped"]);
    assert_unharmed(&outcome);
}

fn kill(job: &Job, words: &[&str]) -> Outcome {
    let launcher = job.launcher_pid().to_string();
    Run::bare(undying()).args(["kill", "--job", &launcher]).args(words).finish()
}

#[test]
fn undying_kill_hits_the_process_that_it_names() {
    let job = rounds::start_busy(&rounds::paced(Transport::Tcp));
    let (rank, daemon) = (job.find(2, rounds::binary()), job.daemon(0));
    for (words, answer) in [
        (&["2"][..], format!("killed rank 2 (pid {})", rank.pid)),
        (&["daemon:0"], format!("killed the daemon of rank 0 (pid {})", daemon.pid)),
        (&["link:1"], "cut the connections of rank 1".into()),
        (&["--pause=10ms", "rank:3"], "paused rank 3".into()),
    ] {
        let outcome = kill(&job, words);
        assert!(outcome.status.success() && outcome.stdout.starts_with(&answer), "{outcome}");
    }
    for (who, complaint) in [("4", "only 4 ranks"), ("demon:1", "demon")] {
        let outcome = kill(&job, &[who]);
        outcome.assert_exit(2);
        outcome.assert_says(&[complaint]);
    }
    let outcome = job.succeed();
    rounds::assert_fault_free(&outcome);
    assert_eq!([outcome.restarted_ranks(), outcome.restarted_daemons()], [[2], [0]], "{outcome}");
}

#[test]
fn undying_kill_finds_a_job_by_its_directory_or_id_and_never_guesses() {
    let job = rounds::start_busy(&rounds::paced(Transport::SharedMemory));
    let elsewhere = Run::bare(undying()).args(["kill", "1"]).finish();
    elsewhere.assert_exit(1);
    elsewhere.assert_says(&["no job of yours was started in this directory"]);

    let here =
        Run::bare("env").arg("-C").arg(job.path("")).arg(undying()).args(["kill", "1"]).succeed();
    let id = here.stdout.split_whitespace().last().unwrap();
    Run::bare(undying()).args(["kill", "--job", id, "2"]).succeed();
    Run::bare(undying()).args(["kill", "3", "--job"]).arg(job.path(".undying").join(id)).succeed();
    assert_eq!(job.succeed().restarted_ranks(), [1, 2, 3]);
    Run::bare(undying()).args(["kill", "--job", id, "2"]).finish().assert_says(&["no running job"]);
}
