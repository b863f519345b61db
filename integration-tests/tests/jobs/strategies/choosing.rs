//! How a strategy is chosen, and that a replay chooses the same.

use std::collections::BTreeMap;
use std::fs;

use undying_integration_tests::{Outcome, Run, resume, rust_example, stopped_at, undying};

use super::{ALL, inspect, job, recorded, statistics, steps, summary};

/// A table with the same `rules` for one host, whatever its cores.
fn table(rules: &[(&str, u32, &str)]) -> String {
    let lines = |(op, bytes, name): &(&str, u32, &str)| {
        ["shared", "crowded"].map(|setting| format!("{op} {setting} 2 {bytes} {name}\n")).concat()
    };
    "undying-tuning 1\n".to_owned() + &rules.iter().map(lines).collect::<String>()
}

/// Relaying suits the first blocks of `strategies_steps.c`, and not the later ones.
fn learning(run: Run) -> Run {
    let rules = [("alltoall", 0, "bruck"), ("alltoall", 512, "pairwise")];
    run.file("table", table(&rules)).options(["--tuning", "table"])
}

fn calls(job: &Outcome) -> BTreeMap<String, u64> {
    statistics(&summary(job), "calls")
}

#[test]
fn the_list_has_every_strategy_in_both_forms() {
    let text = Run::bare(undying()).arg("strategies").succeed().stdout;
    let mut listed: Vec<_> = text.lines().map(|line| line.split(' ').next().unwrap()).collect();
    listed.sort_by_key(|name| name.split('=').next());
    assert_eq!(listed, *ALL);
}

#[test]
fn a_communicator_outranks_the_job_and_the_job_outranks_the_table() {
    let rules = [("bcast", 0, "binomial"), ("bcast", 64, "pipelined"), ("allreduce", 0, "direct")];
    let arguments = ["once", "64", "bcast", "allreduce", "allreduce=host-aware", "allreduce=auto"];
    let run = job(3, &arguments).file("table", table(&rules)).env("UNDYING_TUNING", "table");
    let outcome = recorded(run.options(["--strategy", "allreduce=ring"])).succeed();
    let wanted = ["allreduce=direct", "allreduce=host-aware", "allreduce=ring", "bcast=pipelined"];
    assert_eq!(calls(&outcome), wanted.map(|name| (name.to_owned(), 3)).into());
    let text = inspect(&outcome, "summary").succeed().stdout;
    assert!(
        text.lines().any(|line| line.split_whitespace().eq([
            "bcast=pipelined",
            "3",
            "2",
            "128",
            "B",
            "128",
            "B"
        ])),
        "{text}"
    );
}

#[test]
fn a_wrong_choice_or_table_is_refused_with_the_reason() {
    let run = || job(2, &["once", "8", "bcast"]);
    for (choice, says) in
        [("bcast=ring", "log-once"), ("scan=ring", "allreduce"), ("ring", "OP=NAME")]
    {
        let outcome = run().options(["--strategy", choice]).finish();
        outcome.assert_exit(2);
        outcome.assert_says(&[says]);
    }
    let unregistered = run().options(["--strategy", "bcast=user:mine"]).finish();
    assert!(!unregistered.status.success(), "{unregistered}");
    unregistered.assert_says(&["\"mine\" is not a strategy for bcast"]);
    for (text, says) in
        [("undying-tuning 9", "newer"), ("undying-tuning 1\nbcast", "line 2"), ("", "first line")]
    {
        let outcome = run().file("table", text).options(["--tuning", "table"]).finish();
        assert!(!outcome.status.success() && outcome.stdout.is_empty(), "{outcome}");
        outcome.assert_says(&["table", says, "undying tune"]);
    }
}

#[test]
fn all_ranks_learn_together_and_a_replay_learns_the_same() {
    let run = recorded(learning(steps(5, 150, 8)));
    let clean = run.clone().succeed();
    // The lessons come after calls 8, 72 and 136.
    let learned = calls(&clean);
    let by = |name: &str| learned[&format!("alltoall={name}")];
    assert_eq!([by("direct"), by("bruck"), by("pairwise")], [5 * 8, 5 * 128, 5 * 14]);

    let killed = run.kill("rank:1@msg:45").kill("rank:3@msg:400").kill("rank:0@msg:900").succeed();
    assert_eq!(killed.restarted_ranks(), [0, 1, 3]);
    killed.assert_same_lines(&clean);
    assert_eq!(summary(&killed)["strategies"], summary(&clean)["strategies"]);
}

#[test]
fn a_resumed_job_keeps_its_choices_its_table_and_what_it_has_learned() {
    let run = learning(steps(5, 150, 8)).options(["--strategy", "allreduce=ring"]);
    let clean = recorded(run.clone()).succeed();
    // The ring's sums differ in their last bits, so the output shows which strategy was used.
    let sorted = |outcome: &Outcome| outcome.stdout.lines().min().map(str::to_owned);
    assert_ne!(sorted(&clean), sorted(&steps(5, 150, 8).succeed()));

    let stopped = stopped_at(run, 5, 60);
    fs::write(stopped.path("table"), "no longer a table").unwrap();
    resume(&stopped.path("job")).arg("--record").succeed().assert_same_lines(&clean);
    assert_eq!(calls(&stopped), calls(&clean));
}

#[test]
fn a_job_whose_strategies_are_gone_or_damaged_is_not_resumed() {
    let stopped = stopped_at(steps(2, 20, 8), 2, 10);
    fs::write(stopped.path("job/strategies"), "damaged").unwrap();
    resume(&stopped.path("job")).finish().assert_says(&["strategies", "is damaged"]);
    fs::remove_file(stopped.path("job/strategies")).unwrap();
    let outcome = resume(&stopped.path("job")).finish();
    assert!(!outcome.status.success(), "{outcome}");
    outcome.assert_says(&["`strategies`", "gone"]);
}

#[test]
fn a_rank_that_is_replayed_alone_uses_the_jobs_strategies() {
    let run = learning(steps(3, 20, 8)).options(["--strategy", "allreduce=ring"]);
    let job = recorded(run).succeed();
    let replay = Run::bare(undying()).option("replay").arg(job.path("job")).args(["--rank", "1"]);
    let replayed = replay.succeed();
    assert!(
        job.stdout.contains(&replayed.stdout) && replayed.stdout.starts_with("rank 1 has"),
        "{replayed}"
    );
    replayed.assert_never_says("going on");
}

#[test]
fn a_programs_own_strategy_is_checked_run_and_replayed() {
    let run = Run::new(4, rust_example("own_strategy")).options(["--strategy", "bcast=user:chain"]);
    let outcome = recorded(run.kill("rank:1@msg:9")).succeed();
    assert_eq!(outcome.restarted_ranks(), [1]);
    assert_eq!(calls(&outcome), [("bcast=chain".to_owned(), 4 * 20)].into());
    assert!(outcome.stdout.contains("the strategy overrun plans"), "{outcome}");
}

#[test]
fn tune_writes_a_table_that_jobs_then_choose_from() {
    let kept = "undying-tuning 1\nbcast hosts 2 0 pipelined\n";
    let tune = Run::bare(undying()).args(["tune", "-n", "2", "--time", "1ms", "--output", "table"]);
    let written = String::from_utf8(tune.file("table", kept).succeed().file("table")).unwrap();
    let rules: Vec<Vec<_>> =
        written.lines().skip(2).map(|it| it.split_whitespace().collect()).collect();
    assert!(rules.contains(&vec!["bcast", "hosts", "2", "0", "pipelined"]), "{written}");

    let ops = ["allreduce", "bcast", "alltoall", "allgather", "reduce", "barrier"];
    let run =
        job(2, &["once", "8"]).args(ops).file("table", &*written).options(["--tuning", "table"]);
    let smallest = rules.iter().filter(|rule| rule[1] != "hosts" && rule[3] == "0");
    let wanted: BTreeMap<_, _> =
        smallest.map(|rule| (format!("{}={}", rule[0], rule[4]), 2)).collect();
    assert_eq!(calls(&recorded(run).succeed()), wanted);
}

#[test]
fn a_job_that_was_stored_without_strategies_runs_as_it_did() {
    let stopped = stopped_at(steps(3, 20, 8), 3, 10);
    fs::remove_file(stopped.path("job/strategies")).unwrap();
    resume(&stopped.path("job")).args(["--from-start", "--record"]).succeed();
    let first = ["allreduce=recursive-doubling", "alltoall=direct", "bcast=binomial"];
    assert_eq!(calls(&stopped), first.map(|name| (name.to_owned(), 3 * 20)).into());
}
