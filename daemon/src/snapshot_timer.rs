//! Asks the rank for a snapshot when the interval that it published has passed.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use undying_log::{Board, Signals};

#[derive(Default)]
pub struct SnapshotTimer {
    rounds: u64,
    round_is_new: bool,
    /// `None` from a request until the rank has answered it, so an idle rank wakes nobody.
    due: Option<Instant>,
}

impl SnapshotTimer {
    /// Returns the time until the next request.
    pub fn poll(&mut self, board: &Board, signals: &Signals, now: Instant) -> Option<Duration> {
        let rounds = board.snapshot_rounds.load(SeqCst);
        self.round_is_new = std::mem::replace(&mut self.rounds, rounds) != rounds;
        if self.round_is_new {
            self.due = Some(now + Duration::from_millis(board.snapshot_interval.load(Relaxed)));
        }
        if self.due.take_if(|due| *due <= now).is_some() {
            signals.snapshot_wanted.store(true, Relaxed);
        }
        self.due.map(|due| due - now)
    }

    /// Whether the rank had dealt with a request since the poll before the last.
    pub fn saw_snapshot(&self) -> bool {
        self.round_is_new
    }
}
