//! Deaths, recoveries and trimming: what the launcher and the log do with the protocol's decisions.

use undying_protocol::ladder::{self, JOB_RESTARTS, Rung, Situation};
use undying_protocol::ledger::{self, Ledger};
use undying_protocol::stream::StreamId;
use undying_protocol::trim::Retention;
use undying_protocol::{Position, Rank};

use crate::Count;
use crate::daemon::{Daemon, port_of};
use crate::machine::Actor;
use crate::streams::Stream;
use crate::world::{Life, Member, World};

impl World {
    pub fn kill(&mut self, actor: Actor) {
        match actor {
            Actor::Rank(rank) | Actor::Daemon(rank) if self.is_homeless(rank) => {}
            Actor::Rank(rank) => {
                self.members[rank.index()].life = Life::Dead;
                self.machine.note(Count::RankKills, rank);
                self.machine.count(Count::KillsInReplay, self.machine.is_recovering(rank).into());
            }
            Actor::Daemon(rank) => {
                self.members[rank.index()].daemon = None;
                self.addresses[rank.index()].listener = None;
                self.machine.note(Count::DaemonKills, rank);
            }
        }
        // The agent notices when it is the dead process's turn.
        self.machine.ring(actor);
    }

    pub fn lose_snapshot(&mut self, rank: Rank) {
        let member = &mut self.members[rank.index()];
        if member.snapshot.take().is_some() {
            member.has_lost_snapshot = true;
            if let Life::Waking = member.life {
                member.life = Life::Dead;
            }
            self.machine.note(Count::SnapshotsLost, rank);
        }
    }

    /// A dead process may have published something without ringing.
    pub fn ring_all(&self, actor: fn(Rank) -> Actor) {
        Rank::all(self.plan.ranks).for_each(|rank| self.machine.ring(actor(rank)));
    }

    /// Takes the first sound rung for a dead rank.
    pub fn recover(&mut self, rank: Rank) {
        if self.is_homeless(rank) {
            return;
        }
        self.ring_all(Actor::Rank);
        let (machine, member) = (&self.machine, &mut self.members[rank.index()]);
        let checkpoint = member.checkpoint.as_ref().map(|checkpoint| checkpoint.recovery_point());
        let held =
            machine.hold_for_best(rank, member.snapshot.is_some(), checkpoint, !member.has_jumped);
        let situation = Situation { job_restarts: self.restarts, ..held };
        match ladder::first_sound_rung(situation) {
            Rung::Snapshot => {
                machine.note(Count::FromSnapshot, rank);
                member.life = Life::Waking;
            }
            Rung::Checkpoint => {
                machine.note(Count::FromCheckpoint, rank);
                (member.life, member.snapshot, member.has_jumped) = (Life::Jumping, None, true);
            }
            Rung::Start => {
                machine.note(Count::FromStart, rank);
                (member.life, member.snapshot) = (Life::Starting, None);
            }
            Rung::Job if self.has_waived || member.has_lost_snapshot => self.must_restart = true,
            rung => machine.violate(format!("the death of rank {rank} led to rung {rung:?}")),
        }
    }

    /// Every rank goes back to the last line, or to `main`. What was released since no longer binds it.
    pub fn restart_job(&mut self) {
        self.restarts += 1;
        self.machine.note(Count::JobRestarts, self.restarts);
        (self.must_restart, self.has_waived) = (false, false);
        if self.restarts == JOB_RESTARTS {
            self.faults.budget = 0;
            self.faults.hosts.blows.clear();
            self.machine.dies_at.set(u64::MAX);
        }
        self.regroup();
        self.machine.erase();
        self.start_all();
        if let Some(line) = self.line.clone() {
            self.load(&line, |_| true);
            self.machine.note(Count::FromLine, ());
        }
    }

    pub fn start_all(&mut self) {
        self.members = Rank::all(self.plan.ranks).map(|_| Member::default()).collect();
        self.addresses.iter_mut().for_each(|address| address.listener = None);
        Rank::all(self.plan.ranks).for_each(|rank| self.start_daemon(rank));
        Rank::all(self.plan.ranks).for_each(|rank| self.announce_daemon(rank));
        self.ring_all(Actor::Rank);
    }

    pub fn restart_daemon(&mut self, rank: Rank) {
        self.start_daemon(rank);
        self.ring_all(Actor::Daemon);
        // The last incarnation may have died between publishing a flit and ringing.
        self.machine.ring(Actor::Rank(rank));
    }

    fn start_daemon(&mut self, rank: Rank) {
        let address = &mut self.addresses[rank.index()];
        address.announced.0.0 += 1;
        let incarnation = address.announced.0;
        (address.announced.1, address.listener) = (None, Some((incarnation, Vec::new())));
        self.members[rank.index()].daemon = Some(Daemon::new(&self.machine, rank, incarnation));
    }

    fn announce_daemon(&mut self, rank: Rank) {
        let (incarnation, port) = &mut self.addresses[rank.index()].announced;
        *port = Some(port_of(*incarnation));
    }

    /// Tells the others of a new daemon's port, if they have not heard of it.
    pub fn announce_if_new(&mut self, rank: Rank) {
        if self.addresses[rank.index()].announced.1.is_none() {
            self.announce_daemon(rank);
            self.ring_all(Actor::Daemon);
        }
    }

    fn tail(&self, owner: Rank, stream: StreamId) -> Position {
        self.machine.streams.borrow().get(&(owner, stream)).map_or(Position::START, Stream::tail)
    }

    /// Discards all that the protocol allows of one rank's streams.
    pub fn trim(&mut self, owner: Rank) {
        let machine = self.machine.clone();
        for stream in StreamId::all(self.plan.ranks) {
            let end = self.tail(owner, stream).min(machine.floor(owner, stream));
            if end <= machine.announced(owner, stream) {
                continue;
            }
            let announce = || {
                self.race_with_trim(owner, stream);
                machine.mark(owner, stream, |marks| marks.announced = end);
            };
            if !machine.discard(owner, stream, end, announce) {
                machine.note(Count::RacedTrims, (owner, stream));
            } else if let Some(log) = machine.streams.borrow_mut().get_mut(&(owner, stream)) {
                machine.trace(format_args!("trims {stream:?} of rank {owner} to {end}"));
                machine.count(Count::TrimmedBytes, end.0.saturating_sub(log.trimmed.0));
                log.trimmed = end.max(log.trimmed);
            }
        }
    }

    /// Now and then a stream's user goes back to its start just as the stream is being trimmed.
    fn race_with_trim(&mut self, owner: Rank, stream: StreamId) {
        if self.strikes(self.faults.raced_trims) {
            let users: Vec<_> = ledger::users(owner, stream).collect();
            let (rank, _) = users[self.machine.below(users.len())];
            self.lose_snapshot(rank);
            self.kill(Actor::Rank(rank));
            self.recover(rank);
        }
    }

    /// Gives up all that only recovery points need, as a daemon does that has no room.
    pub fn waive(&mut self, owner: Rank) {
        self.has_waived = true;
        self.machine.note(Count::Waivers, owner);
        for stream in StreamId::all(self.plan.ranks) {
            let unneeded = self.machine.floor_for(owner, stream, Retention::Waived);
            let unneeded = unneeded.min(self.tail(owner, stream));
            self.machine.mark(owner, stream, |marks| marks.given_up = unneeded);
        }
    }
}
