//! One run: processes take steps in a seeded order until none is awake, and then it is judged.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use undying_protocol::Rank;
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::StreamId;

use crate::daemon::{Address, Daemon};
use crate::faults::Faults;
use crate::hosts::{HostId, Move, Shipment};
use crate::lines::{Checkpoint, Cutting, Line};
use crate::machine::{Actor, Machine};
use crate::medium::{Endpoint, Simulated};
use crate::oracle::{self, History};
use crate::plan::Plan;
use crate::process::{Process, Status};
use crate::program::Program;
use crate::{Count, Report};

/// A job that takes this many steps for each rank is going round in circles.
const STEP_LIMIT: u64 = 100_000;
const STEP_TIME: Duration = Duration::from_micros(20);

#[derive(Default)]
pub enum Life {
    /// About to run from `main`, from `main` up to a jump, or from its snapshot.
    #[default]
    Starting,
    Jumping,
    Waking,
    Running(Box<Process>),
    Finished {
        digest: u64,
    },
    /// The agent has not noticed yet.
    Dead,
    /// It has left one host, and is not on the next yet.
    Homeless,
}

#[derive(Default)]
pub struct Member {
    pub life: Life,
    pub daemon: Option<Daemon>,
    pub snapshot: Option<Box<Process>>,
    pub has_lost_snapshot: bool,
    pub checkpoint: Option<Rc<Checkpoint>>,
    pub awaits_line: bool,
    /// From then on it cannot go back to its start.
    pub has_jumped: bool,
    pub history: History,
}

pub struct World {
    pub plan: Rc<Plan>,
    pub faults: Faults,
    pub machine: Rc<Machine>,
    pub members: Vec<Member>,
    pub addresses: Vec<Address>,
    pub line: Option<Line>,
    pub cutting: Option<Cutting>,
    pub shipments: Vec<Shipment>,
    pub moving: Option<Move>,
    pub moves: u32,
    pub silent: Option<HostId>,
    pub restarts: u32,
    pub must_restart: bool,
    pub has_waived: bool,
    /// Only differences of it matter, so where it starts does not.
    now: Instant,
    alarms: Vec<(Instant, Rank)>,
}

impl World {
    pub fn new(plan: Plan, faults: Faults, random: Rng, tracing: bool) -> World {
        let machine = Machine::new(plan.ranks, plan.ranks_per_host, random, tracing);
        machine.trace(format_args!("{} ranks, {} on a host", plan.ranks, plan.ranks_per_host));
        machine.trace(format_args!("{faults:?}"));
        machine.map.may_fail.set(plan.hosts_may_fail);
        machine.custody.most_carried.set(faults.hosts.most_carried);
        machine.roughness.set(faults.roughness);
        machine.dies_at.set(faults.first_crash.unwrap_or(u64::MAX));
        World {
            addresses: Rank::all(plan.ranks).map(|_| Address::default()).collect(),
            plan: Rc::new(plan),
            faults,
            machine: Rc::new(machine),
            members: Vec::new(),
            line: None,
            cutting: None,
            shipments: Vec::new(),
            moving: None,
            moves: 0,
            silent: None,
            restarts: 0,
            must_restart: false,
            has_waived: false,
            now: Instant::now(),
            alarms: Vec::new(),
        }
    }

    pub fn run(mut self) -> Result<Report, String> {
        self.start_all();
        while let Some(actor) = self.next_actor() {
            let mut burst = 1 + self.machine.below(self.faults.burst);
            while self.step(actor)? {
                burst -= 1;
                if burst == 0 {
                    self.machine.ring(actor);
                    break;
                }
            }
        }
        self.judge()
    }

    fn next_actor(&mut self) -> Option<Actor> {
        loop {
            for (_, rank) in self.alarms.extract_if(.., |&mut (due, _)| due <= self.now) {
                self.machine.ring(Actor::Daemon(rank));
            }
            if let Some(actor) = self.machine.take_awake() {
                return Some(actor);
            }
            if !self.advance_hosts() {
                self.now = self.alarms.iter().map(|&(due, _)| due).min()?;
            } else if self.must_restart {
                self.restart_job();
            }
        }
    }

    /// Says whether the actor has more to do.
    fn step(&mut self, actor: Actor) -> Result<bool, String> {
        let machine = self.machine.clone();
        machine.count(Count::Steps, 1);
        self.now += STEP_TIME;
        let is_busy = match actor {
            Actor::Rank(rank) | Actor::Daemon(rank) if self.is_homeless(rank) => Some(false),
            Actor::Rank(rank) if matches!(self.members[rank.index()].life, Life::Dead) => {
                self.recover(rank);
                Some(true)
            }
            Actor::Daemon(rank) if self.members[rank.index()].daemon.is_none() => {
                self.restart_daemon(rank);
                Some(true)
            }
            Actor::Rank(rank) => machine.run_as(actor, || self.step_rank(rank)),
            Actor::Daemon(rank) => machine.run_as(actor, || self.step_daemon(rank)),
        };
        if is_busy.is_none() {
            self.kill(actor);
        }
        self.meddle();
        if let Some(violation) = machine.violation.take() {
            return Err(violation);
        }
        if self.must_restart {
            self.restart_job();
        }
        if machine.step() > STEP_LIMIT * u64::from(self.plan.ranks) {
            return Err("the job never ends".into());
        }
        Ok(is_busy == Some(true))
    }

    pub fn is_homeless(&self, rank: Rank) -> bool {
        matches!(self.members[rank.index()].life, Life::Homeless)
    }

    fn step_daemon(&mut self, rank: Rank) -> bool {
        let daemon = self.members[rank.index()].daemon.as_mut().expect("it is alive");
        let moved = daemon.pump(&mut self.addresses, self.now);
        self.alarms.retain(|&(_, other)| other != rank);
        self.alarms.extend(daemon.timeout().map(|due| (due, rank)));
        self.announce_if_new(rank);
        if let Some(moving) = self.moving.as_mut().filter(|_| self.machine.is_alive()) {
            moving.note_rerouted(rank);
        }
        moved
    }

    fn step_rank(&mut self, rank: Rank) -> bool {
        let (machine, member) = (&self.machine, &mut self.members[rank.index()]);
        let process = match &mut member.life {
            Life::Running(process) => process,
            Life::Starting | Life::Jumping => {
                let before_jump = matches!(member.life, Life::Jumping);
                let medium = Simulated::new(machine, rank, before_jump);
                let endpoint = Endpoint::new(medium, self.plan.ranks);
                let program = Program::new(self.plan.clone(), rank);
                member.life = Life::Running(Process::new(endpoint, program).into());
                return true;
            }
            Life::Waking => {
                let mut process = member.snapshot.clone().expect("the rung needs one");
                process.endpoint.rewind();
                member.life = Life::Running(process);
                return true;
            }
            Life::Finished { .. } | Life::Dead | Life::Homeless => return false,
        };
        if !machine.is_recovering(rank)
            && machine.chance(self.faults.snapshots)
            && let Some(point) = process.endpoint.recovery_point()
            && machine.may_write()
        {
            machine.note(Count::Snapshots, rank);
            member.snapshot = Some(process.clone());
            if !process.program.is_in_prologue() {
                machine.set_recovery_point(rank, &point);
            }
        }
        let status = process.step(&mut member.history);
        let endpoint = &process.endpoint;
        if machine.is_recovering(rank) && endpoint.has_caught_up() && machine.may_write() {
            machine.board(rank).recovering.set(false);
            machine.board(rank).from_line.set(false);
            machine.count(Count::Replayed, endpoint.traffic().received);
            machine.count(Count::Regenerated, endpoint.traffic().regenerated);
        }
        let is_stuck = status == Status::Idle && !machine.is_rung(Actor::Rank(rank));
        if endpoint.is_bound_by_log() && (is_stuck || status == Status::Finished) {
            let call = process.waiting_call();
            machine.violate(format!("rank {rank} cannot go on with its replay, in {call:?}"));
        }
        match status {
            Status::Running | Status::Idle => {}
            Status::Restores => self.end_prologue(rank),
            Status::Checkpoints => self.checkpoint(rank),
            Status::Finished => member.life = Life::Finished { digest: process.program.digest },
        }
        !matches!(status, Status::Idle | Status::Finished)
    }

    fn judge(self) -> Result<Report, String> {
        self.machine.violation.take().map_or(Ok(()), Err)?;
        let mut report = self.machine.report.take();
        for (rank, member) in Rank::all(self.plan.ranks).zip(&self.members) {
            match &member.life {
                Life::Finished { digest } => {
                    report.fingerprint = oracle::mix(report.fingerprint, *digest);
                }
                Life::Running(process) => {
                    let call = process.waiting_call();
                    return Err(format!("the job hangs, with rank {rank} in {call:?}"));
                }
                _ => return Err(format!("rank {rank} never came back")),
            }
            let ends = member.daemon.iter().map(|daemon| daemon.connections.len() as u64);
            report[Count::Connections] += ends.sum::<u64>();
        }
        report[Count::Connections] /= 2;
        self.check_copies()?;
        let histories: Vec<_> = self.members.into_iter().map(|member| member.history).collect();
        oracle::judge(&self.plan, &histories)?;
        crate::channels::oracle::judge(&histories)?;
        if report[Count::FromLine] == 0 {
            oracle::check_receipts(&self.plan, &histories)?;
        }
        Ok(report)
    }

    /// Each inbox must be its sender's stream, byte for byte.
    fn check_copies(&self) -> Result<(), String> {
        let streams = self.machine.streams.borrow();
        for (&(owner, stream), copy) in streams.iter() {
            if let StreamId::From(source) = stream
                && let sent = streams.get(&(source, StreamId::To(owner)))
                && !sent.map_or(&[][..], |sent| &sent.bytes).starts_with(&copy.bytes)
            {
                return Err(format!("rank {owner} has a wrong copy of what rank {source} sent"));
            }
        }
        Ok(())
    }
}
