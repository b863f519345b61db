//! The job's hosts: how each stands, giving orders, and waiting for replies.

use std::net::IpAddr;
use std::ops::{Index, IndexMut};
use std::os::fd::OwnedFd;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::SyncSender;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Signal, pidfd_send_signal};
use undying_checkpoint::cadence::Pressure;
use undying_hosts::{Reach, this_host};
use undying_log::MAX_ADDRESSES;
use undying_record::Scribe;

use super::recruit::{Recruiter, start_thread};
use super::switchboard::Switchboard;
use super::{Event, Job};
use crate::agent::Mailbox;
use crate::error::During;
use crate::messages::{Briefing, Down, Reply};
use crate::wire::Wire;
use crate::{Error, JobSpec, Toolkit, words};

/// `srun` may wait long for a busy controller.
const START_PATIENCE: Duration = Duration::from_secs(120);
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

pub(super) enum Link {
    /// A job on one host has its agent in the launcher's process.
    Thread(Mailbox, Option<JoinHandle<Option<Scribe>>>),
    /// With the process of `ssh` or `srun`, until that ends.
    Wire(Arc<Wire>, Option<OwnedFd>),
}

#[derive(PartialEq, Eq)]
enum State {
    Starting,
    Live,
    /// Why it did not start.
    Unusable(String),
    Lost,
}

pub(super) struct Host {
    pub name: String,
    link: Link,
    state: State,
    /// It waits for the ranks of a lost host.
    pub is_spare: bool,
    pub addresses: Vec<IpAddr>,
    pub machine: String,
    pub reply: Option<Reply>,
    pub pressure: Option<Pressure>,
}

pub(super) struct Hosts {
    all: Vec<Host>,
    recruiter: Option<Recruiter>,
}

impl Host {
    fn new(name: String, link: Link, state: State) -> Host {
        Host {
            name,
            link,
            state,
            is_spare: false,
            addresses: Vec::new(),
            machine: String::new(),
            reply: None,
            pressure: None,
        }
    }

    pub fn is_live(&self) -> bool {
        self.state == State::Live
    }

    pub fn tell(&self, order: Down) {
        match &self.link {
            Link::Thread(mailbox, _) => mailbox.post(order),
            Link::Wire(wire, _) => wire.send(&order),
        }
    }

    /// An agent that calls again is refused, and so stops its host.
    pub fn give_up(&mut self) {
        self.state = State::Lost;
        if let Link::Wire(wire, command) = &mut self.link {
            wire.close();
            command.take().map(|command| pidfd_send_signal(command, Signal::KILL));
        }
    }
}

impl Hosts {
    /// The agents of other hosts are not ready yet when this returns.
    pub fn start(
        spec: &JobSpec,
        briefing: Briefing,
        toolkit: Option<Toolkit>,
        post: &SyncSender<Event>,
    ) -> Result<Hosts, Error> {
        if spec.layout.is_local() {
            return Ok(Hosts {
                all: vec![Host::new(
                    this_host(),
                    start_thread(briefing, toolkit, post)?,
                    State::Live,
                )],
                recruiter: None,
            });
        }
        let switchboard = Switchboard::open(spec, &briefing.listing, post.clone())?;
        let (reach, iface, post) = (spec.layout.reach, spec.network.iface.clone(), post.clone());
        let preloaded = toolkit.is_some();
        let recruiter = Recruiter { switchboard, reach, briefing, preloaded, iface, post };
        let mut hosts = Hosts { all: Vec::new(), recruiter: Some(recruiter) };
        for name in spec.layout.hosts.iter().chain(&spec.layout.spares) {
            let index = hosts.add(name)?;
            hosts[index].is_spare = index >= spec.layout.hosts.len();
        }
        Ok(hosts)
    }

    pub fn add(&mut self, name: &str) -> Result<usize, Error> {
        let recruiter = self.recruiter.as_ref().expect("only a job on several hosts takes more");
        let tool = recruiter.reach.to(name).tool().unwrap_or("an agent");
        let started = recruiter.start(name).during(format!("run {tool} for host {name}"));
        // Wires and hosts share their numbers, also when one has failed.
        let link = || Link::Wire(Wire::new(crate::wire::End::Launcher), None);
        let (host, outcome) = match started {
            Ok(link) => (Host::new(name.to_owned(), link, State::Starting), Ok(self.all.len())),
            Err(error) => (Host::new(name.to_owned(), link(), State::Lost), Err(error)),
        };
        self.all.push(host);
        outcome
    }

    pub fn are_several(&self) -> bool {
        self.recruiter.is_some()
    }

    pub fn are_under_slurm(&self) -> bool {
        self.recruiter.as_ref().is_some_and(|recruiter| recruiter.reach == Reach::Slurm)
    }

    pub fn live(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.all.len()).filter(|&index| self[index].is_live())
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.live().find(|&index| self[index].name.eq_ignore_ascii_case(name))
    }

    pub fn tell_all(&self, order: Down) {
        self.live().for_each(|index| self[index].tell(order.clone()));
    }

    pub fn is_ready(&mut self, index: usize, mut addresses: Vec<IpAddr>, machine: String) {
        self[index].machine = machine;
        // An agent on the launcher's host is best reached as the other agents have reached that.
        if let Some(recruiter) = &self.recruiter {
            let used = recruiter.switchboard.addresses_in_use();
            addresses.sort_by_key(|address| !used.contains(address));
            addresses.retain(|_| !recruiter.switchboard.is_loopback());
        }
        addresses.truncate(MAX_ADDRESSES);
        if self[index].state == State::Starting {
            (self[index].state, self[index].addresses) = (State::Live, addresses);
        }
    }

    /// Once an agent has answered, only its silence counts: `srun` exits 0 for a dead node, and
    /// `ssh` may lose its connection while the agent lives.
    pub fn ended(&mut self, index: usize, status: ExitStatus, said: &str) {
        let (Some(recruiter), host) = (&self.recruiter, &mut self.all[index]) else { return };
        let Link::Wire(wire, command) = &mut host.link else { return };
        *command = None;
        if host.state == State::Starting && !wire.was_attached() {
            let program = std::env::current_exe().unwrap_or_default();
            let reach = recruiter.reach.to(&host.name);
            host.state =
                State::Unusable(reach.diagnose(&host.name, program.as_ref(), status, said));
        }
    }
}

impl Index<usize> for Hosts {
    type Output = Host;

    fn index(&self, index: usize) -> &Host {
        &self.all[index]
    }
}

impl IndexMut<usize> for Hosts {
    fn index_mut(&mut self, index: usize) -> &mut Host {
        &mut self.all[index]
    }
}

impl Job {
    /// Waits for the hosts from `first` on. The error is one line about the first that failed.
    pub(super) fn await_agents(&mut self, first: usize) -> Result<(), String> {
        let deadline = Instant::now() + START_PATIENCE;
        loop {
            let mut waiting = self.hosts.all[first..].iter().filter(|host| !host.is_live());
            let failure = waiting.clone().find_map(|host| match &host.state {
                State::Unusable(reason) => Some(reason.clone()),
                State::Lost => Some(format!("host {} fell silent as it started", host.name)),
                _ => None,
            });
            let Some(late) = waiting.next() else { return Ok(()) };
            let failure = failure.or_else(|| match self.stop.signal.load(SeqCst) {
                0 if Instant::now() < deadline => None,
                0 => Some(format!(
                    "host {} did not answer within {}",
                    late.name,
                    words::duration(START_PATIENCE)
                )),
                _ => Some(format!("stopped while waiting for host {}", late.name)),
            });
            if let Some(failure) = failure {
                self.hosts.all[first..].iter_mut().for_each(Host::give_up);
                return Err(failure);
            }
            self.hear(Some(deadline));
        }
    }

    /// Gives each host its question, and waits until it has replied or is lost.
    pub(super) fn ask(&mut self, questions: Vec<(usize, Down)>) -> Vec<Option<Reply>> {
        let asked: Vec<_> = questions.iter().map(|&(host, _)| host).collect();
        let is_last = questions
            .iter()
            .any(|(_, question)| matches!(question, Down::Stop | Down::CloseRecord));
        for (host, question) in questions {
            self.hosts[host].reply = None;
            self.hosts[host].tell(question);
        }
        // An agent that has failed may never reply, but it always stops.
        let is_due = |host: &Host| match &host.reply {
            Some(reply) => is_last && !matches!(reply, Reply::Stopped(_) | Reply::RecordClosed),
            None => true,
        };
        while asked.iter().any(|&host| self.hosts[host].is_live() && is_due(&self.hosts[host]))
            && (is_last || self.ending.is_none())
        {
            self.hear(None);
        }
        asked.into_iter().map(|host| self.hosts[host].reply.take()).collect()
    }

    /// Returns the hosts that did not reply. The error is the first refusal.
    pub(super) fn demand(&mut self, orders: Vec<(usize, Down)>) -> Result<Vec<usize>, String> {
        let hosts: Vec<_> = orders.iter().map(|&(host, _)| host).collect();
        let outcome = |(host, reply)| match reply {
            Some(Reply::Refused(reason)) => Some(Err(reason)),
            Some(_) => None,
            None => Some(Ok(host)),
        };
        hosts.into_iter().zip(self.ask(orders)).filter_map(outcome).collect()
    }

    /// Ends every agent. The one of a job's only host gives back what it has recorded.
    pub(super) fn dismiss_agents(&mut self) -> Option<Scribe> {
        self.hosts.tell_all(Down::End);
        let deadline = Instant::now() + EXIT_PATIENCE;
        let is_running = |host: &Host| matches!(host.link, Link::Wire(_, Some(_)));
        while self.hosts.all.iter().any(is_running) && Instant::now() < deadline {
            self.hear(Some(deadline));
        }
        let Link::Thread(_, thread) = &mut self.hosts.all[0].link else { return None };
        // Nobody listens any more, so nothing that it still says may block.
        self.events = std::sync::mpsc::sync_channel(0).1;
        thread.take()?.join().ok()?
    }
}
