//! The agent's work: keeping one daemon running for each rank.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use undying_protocol::Rank;
use undying_record::format::Event;
use undying_tether::{Address, DAEMON_NAME, VARIABLE};

use super::Job;
use super::deaths::{describe, is_sent_by_others};
use crate::error::During;
use crate::words::{self, say};
use crate::{Error, Transport, streams};

/// A daemon that fails by itself this many times is not started again.
const FAILURES: u32 = 3;

pub(super) struct Daemon {
    pub pid: i32,
    /// A byte written here wakes it.
    pub pipe: File,
    failed_at: Option<Instant>,
    failures: u32,
}

impl Daemon {
    pub fn new() -> io::Result<Daemon> {
        Ok(Daemon { pid: 0, pipe: streams::open_pipe()?, failed_at: None, failures: 0 })
    }

    pub fn wake(&self) {
        // A full pipe wakes it just as well.
        let _ = (&self.pipe).write(&[0]);
    }
}

impl Job {
    pub(super) fn address(&self, rank: Rank) -> Address {
        Address { agent: self.host.descriptors.agent, memory: self.memory.as_raw_fd(), rank }
    }

    pub(super) fn start_daemon(&mut self, rank: Rank) -> Result<(), Error> {
        let orders = self.host.orders(rank);
        orders.daemon_port.store(0, SeqCst);
        orders.daemon_incarnation.fetch_add(1, SeqCst);
        let (index, ranks) = (rank.to_string(), self.members.len().to_string());
        let starting = format!("start the daemon of rank {rank}");
        let child = Command::new("/proc/self/exe")
            .arg0(DAEMON_NAME)
            .env(VARIABLE, self.address(rank).to_string())
            .envs([("PMI_RANK", &index), ("PMI_SIZE", &ranks)])
            .envs([("MPI_LOCALRANKID", &index), ("MPI_LOCALNRANKS", &ranks)])
            .stdin(self.launch.try_clone().during(&starting)?)
            .stdout(Stdio::null())
            // Ctrl-C is for the launcher alone.
            .process_group(0)
            .spawn()
            .during(&starting)?;
        self.member(rank).daemon.pid = child.id() as i32;
        Ok(())
    }

    pub(super) fn daemon_is_ready(&mut self, rank: Rank, port: u16) {
        self.host.orders(rank).daemon_port.store(port.into(), SeqCst);
        if self.host.settings.transport == Transport::Tcp {
            self.members.iter().for_each(|member| member.daemon.wake());
        }
        if let Some(failed_at) = self.member(rank).daemon.failed_at.take() {
            self.note(Event::DaemonRecovered { rank });
            let time = words::duration(failed_at.elapsed());
            say(format!("the daemon of rank {rank} recovered from the log in {time}"));
        }
    }

    pub(super) fn daemon_ended(&mut self, rank: Rank, status: ExitStatus) -> Result<(), Error> {
        let daemon = &mut self.member(rank).daemon;
        let death = format!("the daemon of rank {rank} (pid {}) {}", daemon.pid, describe(status));
        daemon.failures += u32::from(!status.signal().is_some_and(is_sent_by_others));
        if daemon.failures == FAILURES {
            self.fail(None, 1, format!("{death}, and has failed {FAILURES} times"));
            return Ok(());
        }
        say(format!("{death}; restarting it"));
        daemon.failed_at = Some(Instant::now());
        self.note(Event::DaemonFailed { rank, cause: death });
        self.start_daemon(rank)
    }
}
