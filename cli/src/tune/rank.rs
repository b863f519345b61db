//! One rank of a race between the strategies.

use undying_collectives::{Op, Rule, Table};
use undying_launcher::say;
use undying_runtime::collective::trial::Trial;
use undying_runtime::session;

/// Each size is this many times the one before.
const SIZE_STEP: usize = 8;
const LARGEST_VECTOR: usize = 2 << 20;
/// No call's result is larger than this, on all ranks together.
const MOST_TRAFFIC: usize = 128 << 20;
/// Until a log has been trimmed once, it takes fresh pages, which cost more than any strategy.
/// So each rank first sends this much.
const WARMING_BYTES: usize = 192 << 20;
const WARMING_BLOCK: usize = 16 << 10;
const ROUNDS: usize = 5;
/// The strategy that won the size before stays unless another beats it by more than noise does.
const MARGIN: f64 = 1.05;

/// Each strategy's median seconds for a call. They take turns, so that drift hits them alike.
fn time_all(
    trial: &mut Trial,
    op: Op,
    bytes: usize,
    seconds: f64,
) -> undying_runtime::Result<Vec<f64>> {
    let mut runners: Vec<_> = op.strategies().map(|it| (it.name, 1, Vec::new())).collect();
    for round in 0..=ROUNDS {
        for (name, calls, times) in &mut runners {
            let each = trial.time(op, name, bytes, *calls)? / *calls as f64;
            *calls = ((seconds / ROUNDS as f64 / each) as usize).clamp(1, 64 * *calls);
            times.extend((round > 0).then_some(each));
        }
    }
    let median = |(.., mut times): (_, _, Vec<f64>)| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    };
    Ok(runners.into_iter().map(median).collect())
}

fn find_winners(trial: &mut Trial, seconds: f64) -> undying_runtime::Result<Table> {
    let (ranks, setting) = (trial.communicator().size(), trial.setting());
    trial.time(Op::Alltoall, "direct", WARMING_BLOCK, WARMING_BYTES / (WARMING_BLOCK * ranks))?;
    let mut rules = Vec::new();
    for op in Op::ALL {
        let largest = match op {
            Op::Barrier => 0,
            Op::Allreduce | Op::Bcast | Op::Reduce => MOST_TRAFFIC / ranks,
            Op::Alltoall | Op::Allgather => MOST_TRAFFIC / (ranks * ranks),
        };
        let sizes = std::iter::successors(Some(8), |bytes| Some(bytes * SIZE_STEP));
        let mut holder = None;
        for bytes in sizes.take_while(|&bytes| bytes <= largest.clamp(8, LARGEST_VECTOR)) {
            let times = time_all(trial, op, bytes, seconds)?;
            let best = (0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])).unwrap_or(0);
            if holder.is_none_or(|holder: usize| times[holder] > MARGIN * times[best]) {
                // It takes over midway between the two sizes.
                let bytes = if holder.replace(best).is_none() { 0 } else { bytes as u64 * 3 / 8 };
                let strategy = op.strategies().nth(best).unwrap_or(op.fallback()).name.into();
                rules.push(Rule { op, setting, ranks: ranks as u64, bytes, strategy });
            }
        }
    }
    Ok(Table::new(rules))
}

pub fn be_rank(seconds: f64) -> u8 {
    if let Err(error) = session::init() {
        say(error.to_string());
        return 1;
    }
    let mut trial = Trial::of_world();
    match find_winners(&mut trial, seconds) {
        Ok(table) if trial.communicator().rank() == 0 => print!("{table}"),
        Ok(_) => {}
        Err(error) => session::abort(1, &error.to_string()),
    }
    session::finalize();
    0
}
