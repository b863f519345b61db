//! The per-rank daemon: it starts and watches the rank, carries its messages over sockets, spills
//! its log, and asks it for snapshots.
//!
//! All that it knows is in shared memory, so it may be killed at any moment while the rank runs on.

#![forbid(unsafe_code)]

mod snapshot_timer;
mod supervisor;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::fs::OFlags;
use signal_hook::consts::{SIGCHLD, SIGTERM, SIGUSR1, SIGUSR2};
use undying_log::{FROM_RANK, Host, Relief, Role, Spiller};
use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::control::Report;
pub use undying_tether::DAEMON_NAME;
use undying_tether::{Address, report};
use undying_transport::Links;

use crate::snapshot_timer::SnapshotTimer;
use crate::supervisor::Supervisor;

const WAKE: Token = Token(0);
const CHILDREN: Token = Token(1);
const LIFELINE: Token = Token(2);
const FIRST_LINK_TOKEN: usize = 3;

/// Runs until the agent is gone, and then leaves no process behind.
pub fn run() -> io::Result<()> {
    rustix::thread::set_name(&std::ffi::CString::new(DAEMON_NAME)?)?;
    process::adopt_orphans()?;
    let address = Address::from_environment()
        .ok_or_else(|| io::Error::other("only `undying run` starts a daemon"))?;
    let host = address.attach(Role::Daemon(address.rank)).map_err(io::Error::other)?;
    Daemon::new(Arc::new(host), address.rank)?.serve()?;
    process::kill_descendants();
    Ok(())
}

struct Daemon {
    host: Arc<Host>,
    rank: Rank,
    poll: Poll,
    wake: File,
    children: UnixStream,
    lifeline: File,
    supervisor: Supervisor,
    spiller: Spiller,
    timer: SnapshotTimer,
    links: Option<Links>,
}

/// Empties a nonblocking pipe whose bytes only mean "look again". True at its end.
fn drain(mut pipe: impl Read) -> bool {
    io::copy(&mut pipe, &mut io::sink()).is_ok()
}

impl Daemon {
    fn new(host: Arc<Host>, rank: Rank) -> io::Result<Daemon> {
        let poll = Poll::new()?;
        let open =
            |descriptor| host.reopen(descriptor, OFlags::RDONLY | OFlags::NONBLOCK).map(File::from);
        let wake = open(host.orders(rank).daemon_pipe.load(Relaxed))?;
        let lifeline = open(host.descriptors.lifeline)?;
        let (children, handler) = UnixStream::pair()?;
        children.set_nonblocking(true)?;
        // Slurm sends the user's two to every process of a step, and they are meant for the rank.
        // It does the same with `SIGTERM`, after which a last line of images needs the daemons.
        let for_the_job = host.settings.images.then_some(SIGTERM);
        for signal in [SIGCHLD, SIGUSR1, SIGUSR2].into_iter().chain(for_the_job) {
            signal_hook::low_level::pipe::register(signal, handler.try_clone()?)?;
        }
        for (token, descriptor) in [
            (WAKE, wake.as_raw_fd()),
            (CHILDREN, children.as_raw_fd()),
            (LIFELINE, lifeline.as_raw_fd()),
        ] {
            poll.registry().register(&mut SourceFd(&descriptor), token, Interest::READABLE)?;
        }
        let links = (host.uses_sockets())
            .then(|| Links::new(host.clone(), rank, poll.registry(), FIRST_LINK_TOKEN))
            .transpose()
            .inspect_err(|error| {
                // Another daemon would fare no better, so the job ends with the reason.
                let reason = format!("its daemon cannot listen for other ranks: {error}");
                report(&host, rank, Report::Abort { code: 1, reason });
                let _ = host
                    .reopen(host.descriptors.lifeline, OFlags::RDONLY)
                    .map(File::from)
                    .map(drain);
            })?;
        Ok(Daemon {
            supervisor: Supervisor::new(host.clone(), rank)?,
            spiller: Spiller::new(host.clone(), rank),
            timer: SnapshotTimer::default(),
            host,
            rank,
            poll,
            wake,
            children,
            lifeline,
            links,
        })
    }

    fn serve(mut self) -> io::Result<()> {
        let port = self.links.as_ref().map_or(0, Links::port);
        report(&self.host, self.rank, Report::DaemonReady { port });
        let mut events = Events::with_capacity(256);
        let mut orphaned = drain(&self.lifeline);
        while !orphaned {
            let timeout = self.work();
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            }
            // While the daemon is awake, its rank need not write to the pipe.
            self.host.signals(self.rank).daemon.disarm();
            for event in &events {
                match event.token() {
                    WAKE => self.handle_wake(),
                    LIFELINE => orphaned = drain(&self.lifeline),
                    CHILDREN => {
                        drain(&self.children);
                        self.supervisor.report_deaths();
                    }
                    _ => self.links.iter_mut().for_each(|links| links.handle_event(event)),
                }
            }
        }
        Ok(())
    }

    fn handle_wake(&mut self) {
        let mut bytes = Vec::new();
        let _ = self.wake.read_to_end(&mut bytes);
        if bytes.iter().any(|&byte| byte != FROM_RANK) {
            self.links.iter_mut().for_each(Links::handle_orders);
        }
    }

    /// Does whatever shared memory asks for, and says how long the daemon may then sleep.
    fn work(&mut self) -> Option<Duration> {
        let signals = self.host.signals(self.rank);
        signals.daemon.arm();
        self.supervisor.start_if_ordered();
        let moved = self.links.as_mut().is_some_and(Links::pump);
        while let Some(news) = self.links.as_mut().and_then(Links::poll_report) {
            report(&self.host, self.rank, news);
        }
        if let Relief::Waived(error) = self.spiller.relieve() {
            let text = format!(
                "no room for the log ({error}); its older part is given up, so until a rank's next \
                 snapshot a kill restarts the whole job"
            );
            report(&self.host, self.rank, Report::Notice(text));
        }
        let timer = self.timer.poll(self.host.board(self.rank), signals, Instant::now());
        if self.timer.saw_snapshot() {
            self.spiller.trim();
        }
        match moved {
            true => Some(Duration::ZERO),
            false => timer.into_iter().chain(self.links.as_ref().and_then(Links::timeout)).min(),
        }
    }
}
