//! When to take the next snapshot: once the time that a kill would lose, or the log that is being
//! kept, is worth what a snapshot has been measured to cost.

use std::time::Duration;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1250);
/// A kill of a small rank loses at most this much, whatever the snapshots cost.
const LONGEST_SMALL_INTERVAL: Duration = Duration::from_millis(1600);
const SMALL_RANK_BYTES: u64 = 128 << 20;
/// Otherwise ranks run this many times as long as their snapshots take.
const TIME_PER_COST: u32 = 100;
/// A log that is small for its rank does not make it spend more than one part in this many on snapshots.
const GAP_PER_COST: u32 = 3;
/// A fork costs about as much as copying this many bytes a second of it through the log, times ten.
const LAP_BYTES_PER_SECOND: f64 = 50e9;
const SHORTEST_LAP: u64 = 64 << 20;
/// On a busy host a pause is mostly a wait for a core, so unless its traffic is heavy, the lap is
/// held to what a rank of this size could justify.
const LAP_PER_PRIVATE_BYTE: u64 = 32;
const LONGEST_SMALL_LAP: u64 = 192 << 20;
const FIRST_WARMING_LAP: u64 = 16 << 20;
/// The smallest snapshot takes as long as getting this much fresh memory.
const FORK_IN_FRESH_BYTES: u64 = 2 << 20;
/// Copy-on-write, and freeing the old copy.
const SECONDS_PER_REWRITTEN_BYTE: f64 = 1e-9;

/// What is known of a rank's snapshots.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// How long the rank stood still for the last one.
    pub pause: Duration,
    pub private_bytes: u64,
    /// What the rank wrote between the last two, or all its memory until that is known.
    pub rewritten_bytes: u64,
    /// How many bytes a second it has lately sent or received.
    pub traffic: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// The next snapshot is due after this long, or after this much traffic,
    pub interval: Duration,
    pub lap_bytes: u64,
    /// but no sooner than this.
    pub gap: Duration,
}

/// Whether a rank is so much larger than when its schedule was made that its cost must be estimated anew.
pub fn has_outgrown(priced_bytes: u64, private_bytes: u64) -> bool {
    private_bytes > SMALL_RANK_BYTES.max(2 * priced_bytes)
}

/// While a rank that has outgrown its schedule is watched, to see how much of its memory it uses.
pub fn schedule_of_trial(private_bytes: u64, log_memory: u64) -> Schedule {
    let cost = Cost { private_bytes, rewritten_bytes: private_bytes, ..Cost::default() };
    Schedule { interval: SHORTEST_INTERVAL, gap: Duration::ZERO, ..schedule(cost, log_memory) }
}

/// The longest lap for a rank that has passed `passed_bytes` so far, and passes them slowly. A full lap
/// at once would keep it in fresh pages for seconds. This one has cost about as much in fresh pages as
/// in snapshots, since rewriting a page costs what a fresh one does.
pub fn lap_while_warming(passed_bytes: u64, private_bytes: u64) -> u64 {
    let balanced = passed_bytes.saturating_mul(FORK_IN_FRESH_BYTES + private_bytes).isqrt();
    match private_bytes {
        ..=SMALL_RANK_BYTES => balanced.max(4 * private_bytes).max(FIRST_WARMING_LAP),
        _ => u64::MAX,
    }
}

pub fn schedule(cost: Cost, log_memory: u64) -> Schedule {
    let total = cost.pause
        + Duration::from_secs_f64(cost.rewritten_bytes as f64 * SECONDS_PER_REWRITTEN_BYTE);
    let interval = match cost.private_bytes {
        ..=SMALL_RANK_BYTES => {
            (total * TIME_PER_COST).clamp(SHORTEST_INTERVAL, LONGEST_SMALL_INTERVAL)
        }
        _ => SHORTEST_INTERVAL.max(total * TIME_PER_COST),
    };
    let lap = (total.as_secs_f64() * LAP_BYTES_PER_SECOND) as u64;
    let lap = lap.min(cost.private_bytes.saturating_mul(LAP_PER_PRIVATE_BYTE));
    let lap = lap.max((cost.traffic * (total * TIME_PER_COST).as_secs_f64()) as u64);
    let lap = if cost.private_bytes <= SMALL_RANK_BYTES { lap.min(LONGEST_SMALL_LAP) } else { lap };
    let lap_bytes = lap.max(SHORTEST_LAP).min(log_memory / 2);
    // While a snapshot is put off, the log grows into fresh pages, which are as dear as copied ones.
    let is_worth_a_lap = total.as_secs_f64() <= lap_bytes as f64 * SECONDS_PER_REWRITTEN_BYTE;
    Schedule {
        interval,
        lap_bytes,
        gap: if is_worth_a_lap { Duration::ZERO } else { total * GAP_PER_COST },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewriting(bytes: u64) -> Cost {
        let pause = Duration::from_micros(400);
        Cost { pause, private_bytes: bytes, rewritten_bytes: bytes, traffic: 0.0 }
    }

    #[test]
    fn a_small_rank_loses_little_time() {
        assert_eq!(schedule(rewriting(1 << 20), 1 << 30).interval, SHORTEST_INTERVAL);
        assert_eq!(schedule(rewriting(100 << 20), 1 << 30).interval, LONGEST_SMALL_INTERVAL);
    }

    #[test]
    fn a_large_rank_spends_a_hundredth_of_its_time() {
        assert_eq!(schedule(rewriting(1_000_000_000), 1 << 30).interval.as_secs(), 100);
    }

    #[test]
    fn a_busy_host_does_not_lengthen_a_tiny_ranks_lap() {
        let preempted = Cost { pause: Duration::from_millis(80), ..rewriting(1 << 20) };
        assert_eq!(schedule(preempted, 1 << 30).lap_bytes, SHORTEST_LAP);
    }

    #[test]
    fn a_snapshot_is_put_off_only_if_it_costs_more_than_the_log_that_it_frees() {
        let gap = |log_memory| schedule(rewriting(100 << 20), log_memory).gap.as_millis();
        assert_eq!([1 << 30, 8 << 20].map(gap), [0, 315]);
    }

    #[test]
    fn heavy_traffic_lengthens_a_tiny_ranks_lap() {
        let lap = |traffic| schedule(Cost { traffic, ..rewriting(100 << 10) }, 1 << 30).lap_bytes;
        assert_eq!([1e8, 1e10].map(lap), [SHORTEST_LAP, LONGEST_SMALL_LAP]);
    }

    #[test]
    fn a_warming_lap_grows_with_the_root_of_the_traffic_and_spares_larger_ranks() {
        let mebibytes =
            |passed: u64, private: u64| lap_while_warming(passed << 20, private << 20) >> 20;
        assert_eq!([0, 512, 8192].map(|passed| mebibytes(passed, 0)), [16, 32, 128]);
        assert_eq!([mebibytes(0, 32), mebibytes(0, 1024)], [128, u64::MAX >> 20]);
    }

    #[test]
    fn the_lap_grows_with_the_cost_and_stays_within_the_budget() {
        assert_eq!(schedule(rewriting(100 << 10), 1 << 30).lap_bytes, SHORTEST_LAP);
        assert_eq!(schedule(rewriting(4 << 20), 1 << 30).lap_bytes, 2 * SHORTEST_LAP);
        assert_eq!(schedule(rewriting(100 << 20), 1 << 30).lap_bytes, LONGEST_SMALL_LAP);
        assert_eq!(schedule(rewriting(1 << 30), 1 << 30).lap_bytes, 1 << 29);
    }
}
