//! Reads of the clock in the journal.
//!
//! How often a program reads the clock may depend on what no journal sees: how long it waited for
//! another thread, or how soon a calibration against the processor's counter converged. So between two
//! other events a replay may read each clock more or less often than the first life did. If that changes
//! what the program sends or writes, the comparison of those shows it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use undying_protocol::stream::Word;

use super::{Ask, Event, Journal};

pub const CLOCKS: usize = 16;
const DELTA_BITS: u32 = 52;
/// How many readings of other clocks a replay passes over to find the one that it wants.
const MAX_PASSED: usize = 4096;
/// A replay that adds more reads than this in a row has gone astray.
const MAX_EXTRA_READS: u32 = 1 << 22;
/// How far a clock moves with each such read, in nanoseconds.
const EXTRA_STEP: i64 = 250;
const ASK: Ask = Ask { event: Event::Clock, subject: &[], detail: 0 };

#[derive(Default)]
pub struct Clocks {
    /// Each clock's last value in the journal, in nanoseconds.
    logged: [i64; CLOCKS],
    /// And the last that the program was given.
    given: [i64; CLOCKS],
    /// Logged readings that the program has not asked for yet.
    passed: VecDeque<(usize, i64)>,
    extra_reads: u32,
}

/// What a replay from here must know of the clocks.
#[derive(Serialize, Deserialize)]
pub struct Readings {
    logged: [i64; CLOCKS],
    given: [i64; CLOCKS],
}

impl Journal {
    pub fn readings(&self) -> Readings {
        Readings { logged: self.clocks.logged, given: self.clocks.given }
    }

    pub fn set_readings(&mut self, Readings { logged, given }: Readings) {
        self.clocks = Clocks { logged, given, ..Clocks::default() };
    }

    pub fn last_reading(&self, clock: usize) -> i64 {
        self.clocks.given[clock]
    }

    #[inline]
    pub fn record_clock(&mut self, clock: usize, now: i64) {
        self.clocks.given[clock] = now;
        let delta = now - std::mem::replace(&mut self.clocks.logged[clock], now);
        if delta.unsigned_abs() < 1 << (DELTA_BITS - 1) {
            let value = (delta << 4 | clock as i64) as u64 & Word::MAX_VALUE;
            self.sink.append(Word::inline(Event::Clock as u8, value), &[]);
        } else {
            self.record(ASK, &(clock, now), None);
        }
    }

    /// `None` if the replay is over. `real` is the clock's reading now.
    #[inline]
    pub fn replay_clock(&mut self, clock: usize, real: i64) -> Option<i64> {
        if self.next.is_none() && self.clocks.passed.is_empty() {
            return None;
        }
        self.clocks.given[clock] = self.find_reading(clock, real)?;
        Some(self.clocks.given[clock])
    }

    fn find_reading(&mut self, clock: usize, real: i64) -> Option<i64> {
        let given = self.clocks.given[clock];
        let passed = self.clocks.passed.iter().position(|passed| passed.0 == clock);
        if let Some((_, reading)) = passed.and_then(|index| self.clocks.passed.remove(index)) {
            return Some(reading.max(given));
        }
        while self.clocks.passed.len() < MAX_PASSED {
            let before = self.clocks.logged[clock];
            match self.take_clock_read() {
                // After extra reads, the clock waits for the journal to catch up with it.
                Some((read, reading)) if read == clock => {
                    return Some(if given > before { reading.max(given) } else { reading });
                }
                Some(other) => self.clocks.passed.push_back(other),
                None => break,
            }
        }
        self.next?;
        self.clocks.extra_reads += 1;
        if self.clocks.extra_reads > MAX_EXTRA_READS {
            // This reports what the journal has instead.
            self.replay_next::<(usize, i64)>(ASK);
        }
        Some(if given == 0 { real } else { given + EXTRA_STEP })
    }

    /// The next event, if it is a read of the clock: which clock, and its reading.
    fn take_clock_read(&mut self) -> Option<(usize, i64)> {
        let record = self.next.filter(|next| next.word.kind() == Event::Clock as u8)?;
        let (clock, reading) = if record.word.body_size() > 0 {
            self.replay_next(ASK)?.0
        } else {
            self.advance(record.end());
            let value = record.word.0 as i64 >> 8;
            let clock = value as usize % CLOCKS;
            (clock, self.clocks.logged[clock] + (value >> 4))
        };
        self.clocks.logged[clock] = reading;
        Some((clock, reading))
    }

    /// Drops the readings that the program has not asked for before its next other event.
    pub(super) fn skip_clock_reads(&mut self) {
        while self.take_clock_read().is_some() {}
        self.clocks.passed.clear();
        self.clocks.extra_reads = 0;
    }
}
