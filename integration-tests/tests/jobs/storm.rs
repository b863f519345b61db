//! Any process may die at any instruction: many kills at seeded moments, also during recovery,
//! in a job whose log is small enough to be spilled, trimmed and snapshotted all the while.

use std::ffi::OsStr;
use std::time::Duration;

use undying_integration_tests::{Run, Signal, Transport, on_both_transports, source};

use crate::rounds::{self, RANKS};

const KILLS: usize = 60;
const ROUNDS_PER_KILL: usize = 20;

on_both_transports!(a_storm_of_kills_leaves_no_trace, nor_does_one_under_a_wrapper);

fn storm(transport: Transport, wrapper: Option<&OsStr>) {
    let seed = std::env::var("STORM_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, binary) = (fastrand::Rng::with_seed(seed), rounds::binary());
    let count = (ROUNDS_PER_KILL * (KILLS + 1)).to_string();
    let clean = Run::new(RANKS, &binary).arg(&count).succeed();

    let run = match wrapper {
        Some(wrapper) => Run::new(RANKS, wrapper).arg(&binary),
        None => Run::new(RANKS, &binary),
    };
    let job =
        run.transport(transport).options(["--log-memory", "4MiB"]).args([&count, "paced"]).start();
    for kill in 0..KILLS {
        rounds::allow(&job, ROUNDS_PER_KILL);
        if kill % 4 == 0 {
            job.wait_for_stdout(&format!(" round {} ", kill * ROUNDS_PER_KILL));
        }
        let rank = random.u32(..RANKS);
        let victim = if random.bool() { job.daemon(rank) } else { job.find(rank, &binary) };
        // This waits for nothing: it picks the moment.
        std::thread::sleep(Duration::from_micros(random.u64(..5000)));
        victim.signal(Signal::KILL);
    }
    let outcome = job.succeed();
    outcome.assert_same_lines_by_rank(&clean, RANKS);
    outcome.assert_never_says("whole job");
    let restarts = outcome.restarted_ranks().len() + outcome.restarted_daemons().len();
    assert!(restarts > KILLS / 2, "{outcome}");
}

fn a_storm_of_kills_leaves_no_trace(transport: Transport) {
    storm(transport, None);
}

fn nor_does_one_under_a_wrapper(transport: Transport) {
    storm(transport, Some(source("wrapper.sh").as_ref()));
}
