//! Waiting for many ranks at once, when they take turns on the cores.
//!
//! After one yield, every rank on this core has had its turn, and waits too. A second yield would cost
//! a switch to each of them again, while the missing rank, on another core, may be a moment away.

use std::sync::atomic::Ordering::Relaxed;

use undying_protocol::Pattern;

use super::{Guard, Session};

/// A few context switches' worth.
const SPINS: u32 = 400;

/// How far a wait for many ranks has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gathering {
    Begun,
    HasYielded,
    /// It is no such wait, or a rank is truly late.
    Ordinary,
}

fn core() -> i32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::sched_getcpu() }
}

impl Session {
    #[inline]
    pub(crate) fn begin_gathering(&self, is_from_many: bool) -> Gathering {
        let helps = is_from_many && self.endpoint.medium.crowded && !self.life.many_threads;
        if helps { Gathering::Begun } else { Gathering::Ordinary }
    }

    #[inline]
    pub(super) fn note_core(&self) {
        let (noted, core) = (&self.endpoint.medium.signals.core, core());
        if noted.load(Relaxed) != core {
            noted.store(core, Relaxed);
        }
    }
}

impl Guard {
    /// Gives the message a short while to come. The receive that follows does any real waiting.
    #[inline(never)]
    pub(crate) fn gather(&mut self, pattern: &Pattern, mut gathering: Gathering) -> Gathering {
        let Some(source) = pattern.source else { return gathering };
        let Some(signals) = self.endpoint.medium.neighbour(source) else { return gathering };
        for _ in 0..SPINS {
            if self.endpoint.has_news(source, pattern) {
                return gathering;
            } else if gathering == Gathering::Begun {
                self.note_core();
                self.standing_aside(rustix::thread::sched_yield);
                gathering = Gathering::HasYielded;
            } else if signals.core.load(Relaxed) == core() {
                // It needs this core, and the receive will yield it.
                return gathering;
            }
            std::hint::spin_loop();
        }
        Gathering::Ordinary
    }
}
