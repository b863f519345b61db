//! Keeping a sender from running away from its receiver.
//!
//! A sender waits while it is more than an allowance ahead. It cannot tell a slow receiver from one
//! that will not read until this send is over, so it gives up when the receiver has stood still for
//! about as long as the allowance took to write, and doubles the allowance. A slow receiver thus
//! holds the lead at what it can read in a few of its steps, and a program that needs a long lead
//! pays for it once.

use std::time::Duration;

pub(crate) const PAUSE: Duration = Duration::from_micros(100);
const LEAST_ALLOWANCE: u64 = 16 << 20;
/// What a sender writes into fresh pages during a pause and its wake-up.
const BYTES_PER_PAUSE: u64 = 128 << 10;
const MOST_PAUSES: u64 = 10_000;
/// After this many waits that the receiver ended, half the allowance is tried.
const WAITS_BEFORE_HALVING: u32 = 1024;

/// The state for one receiver.
pub(crate) struct Throttle {
    allowance: u64,
    answered_waits: u32,
}

impl Default for Throttle {
    fn default() -> Throttle {
        Throttle { allowance: LEAST_ALLOWANCE, answered_waits: 0 }
    }
}

impl Throttle {
    /// Returns when the sender may write on from `written`. `consumed` says how far the receiver is.
    pub fn wait(&mut self, written: u64, consumed: impl Fn() -> u64, mut pause: impl FnMut()) {
        let (mut seen, mut idle_pauses) = (consumed(), 0);
        if written <= seen + self.allowance {
            return;
        }
        while written > seen + self.allowance {
            if idle_pauses >= (self.allowance / BYTES_PER_PAUSE).min(MOST_PAUSES) {
                *self = Throttle { allowance: 2 * (written - seen), answered_waits: 0 };
                return;
            }
            pause();
            let before = std::mem::replace(&mut seen, consumed());
            idle_pauses = if seen == before { idle_pauses + 1 } else { 0 };
        }
        self.answered_waits += 1;
        if self.answered_waits == WAITS_BEFORE_HALVING {
            *self =
                Throttle { allowance: LEAST_ALLOWANCE.max(self.allowance / 2), answered_waits: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const MIB: u64 = 1 << 20;

    /// Sends `total` bytes to a receiver that has read `consumed(pauses)`. Returns the longest lead
    /// and the pauses.
    fn send(throttle: &mut Throttle, total: u64, consumed: impl Fn(u64) -> u64) -> (u64, u64) {
        let pauses = Cell::new(0);
        let leads = (0..total).step_by(MIB as usize).map(|written| {
            throttle.wait(written, || consumed(pauses.get()), || pauses.set(pauses.get() + 1));
            written.saturating_sub(consumed(pauses.get()))
        });
        (leads.max().unwrap(), pauses.get())
    }

    #[test]
    fn the_lead_over_a_slow_receiver_does_not_grow_with_the_traffic() {
        let a_mebibyte_every_500_pauses = |pauses| pauses / 500 * MIB;
        let (lead, _) = send(&mut Throttle::default(), 8192 * MIB, a_mebibyte_every_500_pauses);
        assert!(lead <= 160 * MIB, "{lead}");
    }

    #[test]
    fn a_receiver_that_is_not_reading_costs_a_bounded_delay_once() {
        let mut throttle = Throttle::default();
        let (_, pauses) = send(&mut throttle, 1024 * MIB, |_| 0);
        assert!(pauses <= 2 * 1024 * MIB / BYTES_PER_PAUSE, "{pauses}");
        assert_eq!(send(&mut throttle, 1024 * MIB, |_| 0).1, 0);
    }

    #[test]
    fn the_allowance_comes_back_down_after_a_stall() {
        let mut throttle = Throttle::default();
        send(&mut throttle, 200 * MIB, |_| 0);
        send(&mut throttle, 8192 * MIB, |pauses| pauses * MIB / 4);
        assert_eq!(throttle.allowance, LEAST_ALLOWANCE);
    }
}
