//! When the processes of a host may have effects outside it. On one host they always may.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::Host;

/// What the agent says to every process of its host. It outlasts a restart of the job.
#[repr(C, align(128))]
pub struct Gates {
    /// A line is being cut, and some host may not have cut yet. Until all have, nothing that was
    /// logged after this host's cut may leave it. Look after choosing what to send or change.
    pub cutting: AtomicBool,
    /// When the launcher may give this host's ranks to another, by [`lease_clock`]. 0 is never.
    lease_ns: AtomicU64,
    /// Grows when ranks have left their hosts. Each daemon answers with `Report::Rerouted`.
    pub routes: AtomicU64,
    /// Grows when a rank has come to this host, or left it.
    pub census: AtomicU64,
    /// Ranks of other hosts that run on the same processors, as in containers on one machine.
    pub strangers: AtomicU64,
}

/// It goes on while the machine is suspended, as the launcher's clock does.
pub fn lease_clock() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

fn wait_until(is_open: impl Fn() -> bool) {
    while !is_open() {
        std::thread::sleep(Duration::from_micros(200));
    }
}

impl Gates {
    pub fn extend_lease(&self, until: Duration) {
        self.lease_ns.fetch_max(until.as_nanos() as u64, SeqCst);
    }

    fn holds_lease(&self) -> bool {
        let until = self.lease_ns.load(SeqCst);
        until == 0 || lease_clock() < Duration::from_nanos(until)
    }

    /// Returns when a file may be changed. A host that has been replaced is stopped first.
    pub fn await_right_to_write(&self) {
        wait_until(|| !self.cutting.load(SeqCst) && self.holds_lease());
    }

    /// The same for the agent, which is the one to end a cut.
    pub fn await_lease(&self) {
        wait_until(|| self.holds_lease());
    }
}

impl Host {
    pub fn gates(&self) -> &Gates {
        self.at(self.layout.gates())
    }
}
