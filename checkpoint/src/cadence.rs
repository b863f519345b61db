//! When to ask a job's ranks for images: once the work that a lost host would undo, or the log that
//! only a line can release, is worth what an image has been measured to cost.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);
/// Ranks run this many times as long as their images take to write,
const TIME_PER_COST: u32 = 100;
/// unless that would put more than this at risk,
const LONG_INTERVAL: Duration = Duration::from_secs(15 * 60);
/// and however slow the storage, this many times.
const LEAST_TIME_PER_COST: u32 = 10;
/// Spilling this many images' worth of log costs clearly more than one image.
const LOG_PER_IMAGE_BYTE: u64 = 4;
/// The log goes on growing while the images are written, so a line is wanted well before it is full.
const PARTS_OF_CAPACITY: u64 = 4;
/// A log that is reused is several times as fast as one that grows. So small images are also taken
/// for this much log, if it is this many times their size.
const LOG_FOR_SMALL_IMAGES: u64 = 128 << 20;
const LOG_PER_SMALL_IMAGE_BYTE: u64 = 32;
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// The fullest log of a host's ranks, and what each may hold.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pressure {
    /// Bytes that only a line can release.
    pub held: u64,
    pub log_memory: u64,
    pub log_disk: u64,
}

#[derive(Debug)]
pub struct Cadence {
    /// What `--checkpoint-every` says.
    fixed: Option<Duration>,
    /// When the interval began.
    since: Instant,
    /// The slowest and the largest image of the last round.
    cost: Duration,
    bytes: u64,
    round_is_new: bool,
    /// After a round that failed: how long until the next, whatever the log holds.
    retry: Option<Duration>,
    has_failed: bool,
}

impl Cadence {
    pub fn new(fixed: Option<Duration>, now: Instant) -> Cadence {
        let (cost, round_is_new, has_failed) = (Duration::ZERO, false, false);
        Cadence { fixed, since: now, cost, bytes: 0, round_is_new, retry: None, has_failed }
    }

    fn interval(&self) -> Duration {
        let longest = LONG_INTERVAL.max(self.cost * LEAST_TIME_PER_COST);
        self.fixed.unwrap_or((self.cost * TIME_PER_COST).clamp(SHORTEST_INTERVAL, longest))
    }

    pub fn is_due(&self, now: Instant, pressure: impl FnOnce() -> Pressure) -> bool {
        let elapsed = now - self.since;
        if let Some(retry) = self.retry.filter(|_| self.has_failed) {
            return elapsed >= retry;
        }
        elapsed >= self.interval() || elapsed >= self.cost && self.is_much(pressure(), elapsed)
    }

    fn is_much(&self, Pressure { held, log_memory, log_disk }: Pressure, after: Duration) -> bool {
        let worthwhile = log_memory.max(self.bytes.saturating_mul(LOG_PER_IMAGE_BYTE));
        let cheap = LOG_FOR_SMALL_IMAGES.max(self.bytes.saturating_mul(LOG_PER_SMALL_IMAGE_BYTE));
        held > worthwhile.min(log_memory.saturating_add(log_disk) / PARTS_OF_CAPACITY)
            || held > cheap && self.fixed.is_none() && after >= self.cost * LEAST_TIME_PER_COST
    }

    pub fn asked(&mut self, now: Instant) {
        (self.since, self.round_is_new, self.has_failed) = (now, true, false);
    }

    pub fn written(&mut self, cost: Duration, bytes: u64) {
        if std::mem::take(&mut self.round_is_new) {
            (self.cost, self.bytes) = (Duration::ZERO, 0);
        }
        (self.cost, self.bytes) = (self.cost.max(cost), self.bytes.max(bytes));
    }

    /// A rank could not be imaged. The cause may soon be gone, or never.
    pub fn failed(&mut self, now: Instant) {
        if !std::mem::replace(&mut self.has_failed, true) {
            let retry = self.retry.map_or(FIRST_RETRY, |retry| 2 * retry);
            (self.since, self.retry) = (now, Some(retry.min(self.interval())));
        }
    }

    /// A line of the program's own checkpoints serves as well as one of images.
    pub fn committed(&mut self, now: Instant) {
        (self.retry, self.has_failed) = (None, false);
        if self.fixed.is_none() {
            self.since = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn after_images(seconds: f64, bytes: u64) -> Cadence {
        let mut cadence = Cadence::new(None, Instant::now());
        cadence.written(Duration::from_secs(999), 999 * GIB);
        cadence.asked(cadence.since);
        cadence.written(Duration::from_secs_f64(seconds), bytes);
        cadence.written(Duration::ZERO, 0);
        cadence
    }

    fn is_due(cadence: &Cadence, seconds: f64, held: u64, log_disk: u64) -> bool {
        let now = cadence.since + Duration::from_secs_f64(seconds);
        cadence.is_due(now, || Pressure { held, log_memory: GIB, log_disk })
    }

    #[test]
    fn the_interval_follows_the_slowest_image_of_the_last_round() {
        let interval = |seconds| after_images(seconds, 0).interval().as_secs();
        assert_eq!([0.01, 2.0, 30.0, 300.0].map(interval), [10, 200, 900, 3000]);
    }

    #[test]
    fn a_long_log_brings_the_images_forward() {
        let cadence = after_images(2.0, GIB);
        assert!(!is_due(&cadence, 3.0, 3 * GIB, 100 * GIB));
        assert!(is_due(&cadence, 3.0, 5 * GIB, 100 * GIB));
        assert!(is_due(&cadence, 3.0, 3 * GIB, 7 * GIB));
        assert!(!is_due(&cadence, 1.0, 3 * GIB, 7 * GIB));
    }

    #[test]
    fn small_images_come_sooner_so_that_the_log_is_reused() {
        let is_due =
            |bytes, seconds| is_due(&after_images(0.02, bytes), seconds, GIB / 4, 100 * GIB);
        assert!(is_due(2 << 20, 0.3));
        assert!(!is_due(2 << 20, 0.1) && !is_due(32 << 20, 0.3));
    }

    #[test]
    fn an_unfit_rank_is_asked_less_and_less_often() {
        let mut cadence = after_images(0.0, 0);
        cadence.failed(cadence.since);
        assert!(is_due(&cadence, 0.1, 0, 0));
        for _ in 0..20 {
            cadence.asked(cadence.since);
            cadence.failed(cadence.since);
        }
        assert!(!is_due(&cadence, 9.0, 99 * GIB, 0) && is_due(&cadence, 10.0, 0, 0));
    }
}
