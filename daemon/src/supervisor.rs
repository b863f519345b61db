//! Starting the rank when the launcher says so, and reporting how its processes end.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::OFlags;
use undying_log::Host;
use undying_os::process;
use undying_protocol::control::{self, Launch, Report};
use undying_protocol::{Incarnation, Rank};
use undying_tether::report;

pub struct Supervisor {
    host: Arc<Host>,
    rank: Rank,
    launch: Launch,
    /// Keeps the rank from seeing a broken pipe in the moment between the agent's death and its own.
    _outputs: [OwnedFd; 2],
}

impl Supervisor {
    pub fn new(host: Arc<Host>, rank: Rank) -> io::Result<Supervisor> {
        // Reopened, because all daemons share the offset of their standard input.
        let launch =
            control::decode(&std::fs::read("/proc/self/fd/0")?).map_err(io::Error::other)?;
        let hold = |index: usize| {
            host.reopen(host.orders(rank).standard_streams[index].load(Relaxed), OFlags::RDONLY)
        };
        Ok(Supervisor { _outputs: [hold(1)?, hold(2)?], host, rank, launch })
    }

    pub fn report_deaths(&self) {
        while process::reap(|pid, status| {
            report(&self.host, self.rank, Report::Ended { pid, status })
        }) {}
    }

    pub fn start_if_ordered(&self) {
        let order = self.host.orders(self.rank).start();
        if order.pid == 0
            && order.incarnation > self.host.board(self.rank).started().incarnation
            && let Err(error) = self.start(order.incarnation)
        {
            report(&self.host, self.rank, Report::SpawnFailed { reason: error.to_string() });
        }
    }

    fn standard_stream(&self, index: usize, flags: OFlags) -> io::Result<Stdio> {
        match self.host.orders(self.rank).standard_streams[index].load(Relaxed) {
            -1 => Ok(Stdio::null()),
            descriptor => self.host.reopen(descriptor, flags).map(Stdio::from),
        }
    }

    fn start(&self, incarnation: Incarnation) -> io::Result<()> {
        let local_index = self.host.local_index(self.rank);
        let mut command = undying_tether::rank_command(&self.launch, self.rank, local_index)?;
        command
            .stdin(self.standard_stream(0, OFlags::RDONLY)?)
            .stdout(self.standard_stream(1, OFlags::WRONLY)?)
            .stderr(self.standard_stream(2, OFlags::WRONLY)?);
        undying_tether::start_incarnation(command, &self.host, self.rank, incarnation)
    }
}
