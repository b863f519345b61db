//! A deterministic simulator of whole jobs. `docs/simulator.md` says how to use it.
//!
//! Matching, replay, links, trimming, the ladder and the collectives are the product's own code.
//! This crate stands in for what lies around them: memory, sockets, processes and the program.

#![forbid(unsafe_code)]

mod agent;
mod channels;
mod collective;
mod daemon;
mod faults;
mod hosts;
mod lines;
mod machine;
mod marks;
mod medium;
mod oracle;
mod plan;
mod process;
mod program;
mod report;
#[cfg(test)]
mod scenarios;
mod streams;
mod wire;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::faults::Faults;
use crate::hosts::HostFaults;
use crate::plan::Plan;
pub use crate::report::{Count, Failure, Report};
use crate::world::World;

/// One run. Equal schedules run in exactly the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// The seed chooses a small job, its program, its faults and the order of all steps.
    Seeded(u64),
    /// The same job with one fault: whichever process makes the `write`th write dies instead.
    Crash { seed: u64, write: u64 },
    /// A halo exchange and allreduces on this many ranks. One rank and its daemon are killed.
    Scale { ranks: u32 },
    /// Like a seeded one, on hosts that die or fall silent, and with ranks that migrate.
    Hosts(u64),
    /// The halo exchange with wildcards and polls, under each kind of blow to a host.
    Fleet { ranks: u32 },
}

impl Schedule {
    pub fn run(self) -> Result<Report, Failure> {
        self.simulate(false)
    }

    /// Runs, and prints each event to stderr.
    pub fn trace(self) -> Result<Report, Failure> {
        self.simulate(true)
    }

    /// One schedule for each write to memory or a socket that the seed's job makes.
    pub fn every_crash(seed: u64) -> Result<impl Iterator<Item = Schedule>, Failure> {
        let writes = Schedule::Crash { seed, write: u64::MAX }.run()?[Count::Writes];
        Ok((0..writes).map(move |write| Schedule::Crash { seed, write }))
    }

    fn simulate(self, tracing: bool) -> Result<Report, Failure> {
        let (Schedule::Seeded(seed) | Schedule::Hosts(seed) | Schedule::Crash { seed, .. }) = self
        else {
            return self.simulate_with(Rng::with_seed(0), tracing);
        };
        self.simulate_with(Rng::with_seed(seed), tracing)
    }

    fn simulate_with(self, mut random: Rng, tracing: bool) -> Result<Report, Failure> {
        let (plan, faults) = match self {
            Schedule::Seeded(_) => (Plan::draw(&mut random), Faults::draw(&mut random)),
            Schedule::Crash { write, .. } => {
                (Plan::draw(&mut random), Faults::one_crash(&mut random, write))
            }
            Schedule::Scale { ranks } => (Plan::halo(ranks), Faults::for_scale(ranks)),
            Schedule::Hosts(_) => {
                (Plan::draw_for_hosts(&mut random), Faults::for_hosts(&mut random))
            }
            Schedule::Fleet { ranks } => (
                Plan { adaptive: true, hosts_may_fail: true, ..Plan::halo(ranks) },
                Faults::quiet_but_for(HostFaults::for_scale(ranks)),
            ),
        };
        let run = || World::new(plan, faults, random, tracing).run();
        let outcome = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(format!("a panic: {}", text.unwrap_or_default()))
        });
        outcome.map_err(|violation| Failure { schedule: self, violation })
    }
}
