//! Every strategy, forced.

use undying_integration_tests::{Transport, on_both_transports};

use super::{ALL, job, recorded, statistics, summary};

on_both_transports!(sections_need_no_set_up_and_survive_kills);

fn check_with_kills(ranks: u32, transport: Transport) {
    let run = job(ranks, &["check"]).args(&*ALL).transport(transport);
    // The strategies come in order, so these kills fall in different ones, and each replays all before.
    let kills = [(0, 40), (ranks - 1, 130), (ranks / 2, 210)].into_iter().filter(|_| ranks > 1);
    let outcome =
        run.kills(kills.clone().map(|(rank, at)| format!("rank:{rank}@msg:{at}"))).succeed();
    assert_eq!(outcome.stdout, "ok\n");
    assert_eq!(outcome.restarted_ranks().len(), kills.count(), "{outcome}");
    outcome.assert_never_says("whole job");
}

#[test]
fn each_matches_a_serial_reference_at_one_to_nine_ranks() {
    (1..=9).for_each(|ranks| check_with_kills(ranks, Transport::SharedMemory));
}

#[test]
fn each_matches_a_serial_reference_at_sixteen_ranks() {
    check_with_kills(16, Transport::SharedMemory);
}

#[test]
fn each_matches_a_serial_reference_over_sockets() {
    check_with_kills(3, Transport::Tcp);
}

/// The messages and the bytes that each strategy's file gives, on one host. `p` is a square.
fn formula(strategy: &str, p: u64, n: u64) -> (u64, u64) {
    let (q, rounds) = (1 << p.ilog2(), u64::from(p.next_power_of_two().ilog2()));
    let (doubling, side) = (q * u64::from(p.ilog2()), p.isqrt());
    let of_size = |size: u64, messages: u64| (messages, messages * size);
    match strategy {
        "allreduce=recursive-doubling" => of_size(n, doubling + 2 * (p - q)),
        "allreduce=reduce-scatter-allgather" => (2 * doubling + 2 * (p - q), 2 * (p - 1) * n),
        "allreduce=ring" => (2 * p * (p - 1), 2 * (p - 1) * n),
        "allreduce=host-aware" => of_size(n, 2 * (p - 1)),
        "allreduce=direct" | "alltoall=direct" | "alltoall=pairwise" | "allgather=direct" => {
            of_size(n, p * (p - 1))
        }
        "bcast=binomial" | "bcast=log-once" | "bcast=host-aware" | "reduce=binomial"
        | "reduce=flat" => of_size(n, p - 1),
        "bcast=pipelined" => ((p - 1) * n.div_ceil(64 << 10), (p - 1) * n),
        "alltoall=bruck" => {
            (p * rounds, p * n * (0..p).map(|d| u64::from(d.count_ones())).sum::<u64>())
        }
        "alltoall=mesh" => of_size(side * n, 2 * p * (side - 1)),
        "alltoall=central" => of_size(p * n, 2 * (p - 1)),
        "allgather=bruck" => {
            let wraps = (0..rounds).map(|round| (1 << round).min(p - (1 << round)) - 1);
            (p * rounds + wraps.sum::<u64>(), p * (p - 1) * n)
        }
        "allgather=central" => (2 * (p - 1), (p - 1) * (1 + p) * n),
        "barrier=dissemination" => (p * rounds, 0),
        "barrier=host-aware" => (2 * (p - 1), 0),
        "barrier=direct" => (p * (p - 1), 0),
        _ => panic!("{strategy} has no formula here"),
    }
}

#[test]
fn what_each_logs_matches_its_formula() {
    for (p, n) in [(4, 200_000), (9, 1_000), (16, 136)] {
        let run = job(p as u32, &["once", &n.to_string()]).args(&*ALL).kill("rank:1@msg:20");
        let summary = summary(&recorded(run).succeed());
        let [calls, messages, bytes, logged] =
            ["calls", "messages", "bytes", "logged_bytes"].map(|field| statistics(&summary, field));
        assert_eq!(calls, ALL.iter().map(|strategy| (strategy.clone(), p)).collect());
        for strategy in &*ALL {
            assert_eq!(
                (messages[strategy], bytes[strategy]),
                formula(strategy, p, n),
                "{strategy}, {p}"
            );
        }
        assert_eq!(logged["bcast=log-once"], if p == 4 { n } else { (p - 1) * n });
        // The traffic is counted from the recorded log itself, and not by the strategies.
        for (call, found) in summary["traffic"]["collectives"].as_object().unwrap() {
            let op = call["MPI_".len()..].to_lowercase() + "=";
            let formulas = ALL.iter().filter(|it| it.starts_with(&op)).map(|it| formula(it, p, n));
            let (messages, bytes) = formulas.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
            assert!(
                op == "finalize=" || found["messages"] == messages && found["bytes"] == bytes,
                "{call}"
            );
        }
    }
}

fn sections_need_no_set_up_and_survive_kills(transport: Transport) {
    let run = job(6, &["sections"]).transport(transport).kill("rank:1@msg:22").kill("rank:2@msg:1");
    let outcome = recorded(run).succeed();
    assert_eq!(outcome.restarted_ranks(), [1, 2]);
    let (summary, megabyte) = (summary(&outcome), 8 * ((1 << 17) + 3));
    let logged = statistics(&summary, "logged_bytes");
    assert_eq!([logged["bcast=log-once"], logged["bcast=pipelined"]], [3 * megabyte, 6 * megabyte]);
}

#[test]
fn misuse_gets_an_error_of_its_class() {
    assert_eq!(job(2, &["misuse"]).succeed().stdout, "ok\n");
}
