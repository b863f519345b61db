//! Starting the rank when the launcher says so, and reporting how its processes end.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::OFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use undying_log::Host;
use undying_os::process;
use undying_protocol::control::{self, Launch, Report};
use undying_protocol::{Incarnation, Rank};
use undying_tether::report;

pub struct Supervisor {
    host: Arc<Host>,
    rank: Rank,
    launch: Launch,
}

impl Supervisor {
    pub fn new(host: Arc<Host>, rank: Rank) -> io::Result<Supervisor> {
        // Reopened, because all daemons share the offset of their standard input.
        let launch =
            control::decode(&std::fs::read("/proc/self/fd/0")?).map_err(io::Error::other)?;
        Ok(Supervisor { host, rank, launch })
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
        let mut command = Command::new(&self.launch.program);
        command
            .args(&self.launch.arguments)
            .envs(self.launch.environment.iter().cloned())
            .stdin(self.standard_stream(0, OFlags::RDONLY)?)
            .stdout(self.standard_stream(1, OFlags::WRONLY)?)
            .stderr(self.standard_stream(2, OFlags::WRONLY)?)
            .process_group(0);
        // The launcher raised this limit for our own sockets and pipes. The program gets the user's.
        let raised = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: self.launch.open_files, ..raised })?;
        let started =
            undying_tether::start_incarnation(command, &self.host, self.rank, incarnation);
        setrlimit(Resource::Nofile, raised)?;
        started
    }
}
