//! Whoever is killed, and whenever, the job's output is that of a run without faults.

use undying_integration_tests::{
    Job, Outcome, Process, Run, Signal, Transport, on_both_transports, peers, program_built_by,
};

use crate::rounds::{self, MESSAGES, RANKS, ROUNDS};

on_both_transports!(
    without_faults_any_number_of_ranks_gets_mpichs_answer,
    injected_kills_of_each_kind,
    injected_kills_at_the_edges_of_the_run,
    a_kill_at_the_very_start,
    a_small_log_spills_and_still_replays,
    a_rank_from_outside,
    rank_zero_from_outside,
    a_daemon_from_outside,
    a_rank_and_its_daemon_from_outside,
    two_ranks_from_outside,
    everything_but_the_launcher_from_outside,
    the_same_rank_again_and_again,
    a_rank_terminated_from_outside,
    around_init,
    around_finalize,
);

fn without_faults_any_number_of_ranks_gets_mpichs_answer(transport: Transport) {
    let binary = program_built_by(&["mpicc.mpich"], "rounds.c");
    for ranks in [1, 3, 4] {
        let reference = peers::mpich(ranks, &binary).arg("12").succeed();
        let outcome = Run::new(ranks, &binary).transport(transport).arg("12").succeed();
        outcome.assert_same_lines_by_rank(&reference, ranks);
        assert_eq!(outcome.stderr, "");
        assert_eq!(outcome.path("").read_dir().unwrap().count(), 0, "a success leaves no files");
    }
}

#[track_caller]
fn assert_recovered(outcome: &Outcome, ranks: &[u32], daemons: &[u32]) {
    rounds::assert_fault_free(outcome);
    assert_eq!(outcome.restarted_ranks(), ranks, "{outcome}");
    assert_eq!(outcome.restarted_daemons(), daemons, "{outcome}");
    for rank in ranks {
        outcome.assert_says(&[&format!("undying: rank {rank} recovered: replayed "), " in "]);
    }
}

#[track_caller]
fn inject(run: Run, faults: &[&str], ranks: &[u32], daemons: &[u32]) {
    assert_recovered(&run.kills(faults).succeed(), ranks, daemons);
}

fn injected_kills_of_each_kind(transport: Transport) {
    let run = || rounds::run(transport);
    inject(run(), &["rank:1@msg:100"], &[1], &[]);
    inject(run(), &["rank:0@msg:101"], &[0], &[]);
    inject(run(), &["daemon:2@msg:100"], &[], &[2]);
    inject(run(), &["rank:1@msg:100", "daemon:1@msg:100"], &[1], &[1]);
    inject(run(), &["rank:1@msg:100", "rank:2@msg:100"], &[1, 2], &[]);
    // The later ones hit while the rank replays.
    inject(run(), &["rank:3@msg:200", "rank:3@msg:80", "rank:3@msg:30"], &[3, 3, 3], &[]);
    inject(run(), &["rank:3@msg:200", "daemon:3@msg:80"], &[3], &[3]);
}

fn injected_kills_at_the_edges_of_the_run(transport: Transport) {
    // `MPI_Finalize` sends two messages of its own.
    for count in [1, MESSAGES, MESSAGES + 1, MESSAGES + 2] {
        inject(rounds::run(transport), &[&format!("rank:2@msg:{count}")], &[2], &[]);
        let outcome = rounds::run(transport).kill(format!("daemon:2@msg:{count}")).succeed();
        assert_recovered(&outcome, &[], &[2]);
    }
}

fn a_kill_at_the_very_start(transport: Transport) {
    let job = rounds::paced(transport).kill("rank:1@0ms").kill("daemon:2@0ms").start();
    job.wait_for_stderr("; restarting", 2);
    assert_recovered(&job.succeed(), &[1], &[2]);
}

fn a_small_log_spills_and_still_replays(transport: Transport) {
    let run = rounds::run(transport).options(["--log-memory", "1MiB"]);
    inject(run, &["rank:1@msg:250", "daemon:2@msg:150", "rank:2@msg:260"], &[1, 2], &[2]);
}

/// Kills a busy job's ranks and daemons at once. No other rank's pid may change.
#[track_caller]
fn kill_from_outside(transport: Transport, ranks: &[u32], daemons: &[u32]) {
    let job = rounds::start_busy(&rounds::paced(transport));
    let before = rounds::pids(&job);
    let victims: Vec<_> = (ranks.iter().map(|&rank| job.find(rank, rounds::binary())))
        .chain(daemons.iter().map(|&rank| job.daemon(rank)))
        .collect();
    rounds::allow(&job, ROUNDS / 3);
    victims.iter().for_each(Process::kill);

    rounds::allow(&job, ROUNDS / 3 + 1);
    job.wait_for_stderr("waiting before MPI_Finalize", 1);
    job.wait_for_stderr("; restarting", victims.len());
    let after = rounds::pids(&job);
    let changed = (0..RANKS).filter(|&rank| before[rank as usize] != after[rank as usize]);
    assert_eq!(changed.collect::<Vec<_>>(), ranks);

    let outcome = job.succeed();
    assert_recovered(&outcome, ranks, daemons);
    for victim in victims {
        outcome.assert_says(&[&format!("(pid {}) was killed by SIGKILL", victim.pid)]);
    }
    for rank in daemons {
        outcome.assert_says(&[&format!("undying: the daemon of rank {rank} recovered")]);
    }
}

fn a_rank_from_outside(transport: Transport) {
    kill_from_outside(transport, &[2], &[]);
}

fn rank_zero_from_outside(transport: Transport) {
    kill_from_outside(transport, &[0], &[]);
}

fn a_daemon_from_outside(transport: Transport) {
    kill_from_outside(transport, &[], &[1]);
}

fn a_rank_and_its_daemon_from_outside(transport: Transport) {
    kill_from_outside(transport, &[1], &[1]);
}

fn two_ranks_from_outside(transport: Transport) {
    kill_from_outside(transport, &[1, 3], &[]);
}

fn everything_but_the_launcher_from_outside(transport: Transport) {
    kill_from_outside(transport, &[0, 1, 2, 3], &[0, 1, 2, 3]);
}

/// Signals the rank, and returns once the launcher has said so.
#[track_caller]
fn strike(job: &Job, rank: u32, signal: Signal) {
    let victim = job.find(rank, rounds::binary());
    assert!(victim.signal(signal));
    job.wait_for_stderr(&format!("rank {rank} (pid {}) ", victim.pid), 1);
}

/// Each incarnation is killed as soon as it shows, most of them before they have caught up.
fn the_same_rank_again_and_again(transport: Transport) {
    let job = rounds::start_busy(&rounds::paced(transport));
    (0..12).for_each(|_| strike(&job, 1, Signal::KILL));
    assert_recovered(&job.succeed(), &[1; 12], &[]);
}

fn a_rank_terminated_from_outside(transport: Transport) {
    let job = rounds::start_busy(&rounds::paced(transport));
    // A crash is retried once, and this one does not come again.
    [Signal::TERM, Signal::TERM, Signal::SEGV]
        .into_iter()
        .for_each(|signal| strike(&job, 1, signal));
    let outcome = job.succeed();
    outcome.assert_says(&["rank 1", "SIGTERM"]);
    assert_recovered(&outcome, &[1; 3], &[]);
}

/// Rank 0 has not called `MPI_Init` yet, and rank 1 is in it or just past it.
fn around_init(transport: Transport) {
    let job = rounds::paced(transport).start();
    job.wait_for_stderr("waiting before MPI_Init", 1);
    job.wait_for_stdout("rank 1 starts");
    strike(&job, 0, Signal::KILL);
    strike(&job, 1, Signal::KILL);
    let outcome = job.succeed();
    assert_recovered(&outcome, &[0, 1], &[]);
    assert_eq!(outcome.stderr.matches("waiting before MPI_Init").count(), 1, "{outcome}");
}

fn around_finalize(transport: Transport) {
    let job = rounds::paced(transport).start();
    rounds::allow(&job, 1 + ROUNDS);
    job.wait_for_stderr("waiting before MPI_Finalize", 1);
    job.wait_for_stdout(&format!("rank 1 round {} ", ROUNDS - 1));
    strike(&job, 1, Signal::KILL);
    strike(&job, 0, Signal::KILL);

    // The others end, and rank 0 replays from the logs that they leave.
    rounds::allow(&job, 1);
    job.wait_for_stderr("waiting after MPI_Finalize", 1);
    let have_ended =
        |job: &Job| (1..RANKS).all(|rank| job.named(rank, rounds::binary()).is_empty());
    job.wait_for("the other ranks to end", |job| have_ended(job).then_some(()));
    strike(&job, 0, Signal::KILL);
    assert_recovered(&job.succeed(), &[0, 0, 1], &[]);
}
