//! The agent's work: keeping one daemon running for each rank.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use undying_protocol::Rank;
use undying_record::format::Event;
use undying_tether::{Address, DAEMON_NAME, VARIABLE};

use super::Agent;
use super::stdio::PMI_TRAP;
use crate::error::During;
use crate::messages::Listener;
use crate::status::{describe, is_sent_by_others};
use crate::words;
use crate::{Error, streams};

/// A daemon that fails by itself this many times is not started again.
const FAILURES: u32 = 3;

pub(super) struct Daemon {
    pub pid: i32,
    /// A byte written here wakes it.
    pub pipe: File,
    /// The value of the gates' `routes` that it, or one before it, has caught up with.
    pub routes: u64,
    failed_at: Option<Instant>,
    failures: u32,
}

impl Daemon {
    pub fn new() -> io::Result<Daemon> {
        Ok(Daemon { pid: 0, pipe: streams::open_pipe()?, routes: 0, failed_at: None, failures: 0 })
    }

    pub fn wake(&self) {
        // A full pipe wakes it just as well.
        let _ = (&self.pipe).write(&[0]);
    }
}

impl Agent {
    pub(super) fn address(&self, rank: Rank) -> Address {
        Address { agent: self.host.descriptors.agent, memory: self.memory.as_raw_fd(), rank }
    }

    pub(super) fn start_daemon(&mut self, rank: Rank) -> Result<(), Error> {
        let orders = self.host.orders(rank);
        orders.daemon_port.store(0, SeqCst);
        orders.daemon_incarnation.fetch_add(1, SeqCst);
        // By the first placement, so that every incarnation has the same environment.
        let homes = &self.host.settings.home_of_rank;
        let neighbours =
            |among: &[u32]| among.iter().filter(|&&it| it == homes[rank.index()]).count();
        let places = [
            ("PMI_RANK", rank.index()),
            ("PMI_SIZE", homes.len()),
            ("PMI_FD", PMI_TRAP),
            ("MPI_LOCALRANKID", neighbours(&homes[..rank.index()])),
            ("MPI_LOCALNRANKS", neighbours(homes)),
        ];
        let starting = format!("start the daemon of rank {rank}");
        // The daemon outlives the agent until it has killed all that could read that input.
        let input = self.input.as_ref().filter(|_| rank == Rank(0));
        let pocket = input.map(|input| input.pocket.share()).transpose().during(&starting)?;
        let child = Command::new("/proc/self/exe")
            .arg0(DAEMON_NAME)
            .env(VARIABLE, self.address(rank).to_string())
            .envs(places.map(|(name, value)| (name, value.to_string())))
            .stdin(self.launch.try_clone().during(&starting)?)
            .stdout(pocket.map_or_else(Stdio::null, Stdio::from))
            // Ctrl-C is for the launcher alone.
            .process_group(0)
            .spawn()
            .during(&starting)?;
        self.member(rank).daemon.pid = child.id() as i32;
        Ok(())
    }

    pub(super) fn daemon_is_ready(&mut self, rank: Rank, port: u16) {
        let orders = self.host.orders(rank);
        orders.whereabouts.set_addresses(&[]);
        orders.daemon_port.store(port.into(), SeqCst);
        if self.host.settings.several_hosts {
            let incarnation = orders.daemon_incarnation.load(SeqCst);
            self.new_listeners.push(Listener { rank, incarnation, port });
        }
        let linked = self.members.iter().filter(|&(&peer, _)| self.host.is_linked(peer, rank));
        linked.for_each(|(_, member)| member.daemon.wake());
        if let Some(failed_at) = self.member(rank).daemon.failed_at.take() {
            self.witness.add(Event::DaemonRecovered { rank });
            let time = words::duration(failed_at.elapsed());
            self.say(format!("the daemon of rank {rank} recovered from the log in {time}"));
        }
    }

    pub(super) fn learn_of_daemons(&self, addresses: &[IpAddr], daemons: &[Listener]) {
        for &Listener { rank, incarnation, port } in daemons {
            let orders = self.host.orders(rank);
            orders.daemon_port.store(0, SeqCst);
            orders.whereabouts.set_addresses(addresses);
            orders.daemon_incarnation.store(incarnation, SeqCst);
            orders.daemon_port.store(port.into(), SeqCst);
        }
        self.members.values().for_each(|member| member.daemon.wake());
    }

    pub(super) fn daemon_ended(&mut self, rank: Rank, status: ExitStatus) -> Result<(), Error> {
        let daemon = &mut self.member(rank).daemon;
        let death = format!("the daemon of rank {rank} (pid {}) {}", daemon.pid, describe(status));
        daemon.failures += u32::from(!status.signal().is_some_and(is_sent_by_others));
        if daemon.failures == FAILURES {
            self.fail(None, 1, format!("{death}, and has failed {FAILURES} times"));
            return Ok(());
        }
        daemon.failed_at = Some(Instant::now());
        self.say(format!("{death}; restarting it"));
        self.witness.add(Event::DaemonFailed { rank, cause: death });
        self.start_daemon(rank)
    }
}
