//! What goes wrong in a run, and how often.

use fastrand::Rng;
use undying_protocol::Rank;

use crate::Count;
use crate::hosts::HostFaults;
use crate::machine::Actor;
use crate::world::World;

/// Rates are per 1,000 steps.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// How many more faults there may be. After the last one, the job must finish.
    pub budget: u32,
    /// Deaths at a write that is about to come, and deaths between steps.
    crashes: u32,
    kills: u32,
    lost_snapshots: u32,
    cuts: u32,
    flipped_bits: u32,
    waivers: u32,
    /// The whole job dies, and is resumed from its last line.
    resumes: u32,
    /// Per 1,000 trims.
    pub raced_trims: u32,

    /// These are no faults, and go on to the end.
    pub snapshots: u32,
    trims: u32,
    pub roughness: u32,
    /// The most steps that one process takes while all others stand still.
    pub burst: usize,

    pub hosts: HostFaults,
    pub first_crash: Option<u64>,
    /// A rank that is killed with its daemon once it has sent this many messages.
    pub victim: Option<(Rank, u64)>,
}

impl Faults {
    pub fn draw(random: &mut Rng) -> Faults {
        let mut one_of = |rates: &[u32]| rates[random.usize(..rates.len())];
        Faults {
            budget: one_of(&[2, 4, 8, 16, 32]),
            crashes: one_of(&[10, 30, 100]),
            kills: one_of(&[0, 10, 50]),
            lost_snapshots: one_of(&[0, 0, 0, 10]),
            cuts: one_of(&[0, 0, 20]),
            flipped_bits: one_of(&[0, 0, 50]),
            waivers: one_of(&[0, 0, 0, 20]),
            resumes: one_of(&[0, 50, 200]),
            raced_trims: one_of(&[0, 0, 0, 200]),
            snapshots: one_of(&[0, 30, 100, 300]),
            trims: one_of(&[20, 200]),
            roughness: one_of(&[0, 100, 400]),
            burst: one_of(&[1, 4, 20]) as usize,
            ..Faults::default()
        }
    }

    /// Half of the time, nothing else goes wrong.
    pub fn for_hosts(random: &mut Rng) -> Faults {
        let faults = Faults { hosts: HostFaults::draw(random), ..Faults::draw(random) };
        Faults { budget: if random.bool() { faults.budget } else { 0 }, ..faults }
    }

    pub fn quiet_but_for(hosts: HostFaults) -> Faults {
        Faults { burst: 20, hosts, ..Faults::default() }
    }

    pub fn one_crash(random: &mut Rng, write: u64) -> Faults {
        Faults { budget: 0, first_crash: Some(write), ..Faults::draw(random) }
    }

    /// The victim dies in the last of the plan's four rounds.
    pub fn for_scale(ranks: u32) -> Faults {
        let victim = (Rank(ranks / 2), 3 * (2 + u64::from(ranks.ilog2())) + 2);
        Faults { burst: 20, victim: Some(victim), ..Faults::default() }
    }
}

impl World {
    /// Runs between two steps.
    pub fn meddle(&mut self) {
        let machine = self.machine.clone();
        let has_got_there = |&mut (rank, sends): &mut _| machine.board(rank).sends.get() >= sends;
        if let Some((rank, _)) = self.faults.victim.take_if(has_got_there) {
            self.kill(Actor::Rank(rank));
            self.kill(Actor::Daemon(rank));
        }
        if self.plan.hosts_may_fail {
            self.meddle_with_hosts();
        }
        if machine.chance(self.faults.trims) {
            self.trim(machine.any_rank());
        }
        if self.strikes(self.faults.crashes) {
            let soon = machine.report.borrow()[Count::Writes] + machine.below(12) as u64;
            machine.dies_at.set(soon);
        }
        if self.strikes(self.faults.kills) {
            // Half of the time, several processes die at once.
            for _ in 0..[1, 1, 2, 4][machine.below(4)] {
                let rank = machine.any_rank();
                self.kill([Actor::Rank(rank), Actor::Daemon(rank)][machine.below(2)]);
            }
        }
        if self.strikes(self.faults.lost_snapshots) {
            self.lose_snapshot(machine.any_rank());
        }
        if self.plan.checkpoints && machine.chance(200) {
            self.begin_cut();
        }
        if self.line.is_some() && self.strikes(self.faults.resumes) {
            self.must_restart = true;
        }
        // A prologue that is given up before it ends is noticed only when a jump reads it.
        let has_kept_prologue = |rank| machine.board(rank).prologue_ended.get();
        if (!self.plan.checkpoints || Rank::all(self.plan.ranks).all(has_kept_prologue))
            && self.strikes(self.faults.waivers)
        {
            self.waive(machine.any_rank());
        }
        for (rate, cuts) in [(self.faults.cuts, true), (self.faults.flipped_bits, false)] {
            if self.faults.budget > 0 && machine.chance(rate) {
                self.damage_connection(machine.any_rank(), cuts);
            }
        }
    }

    pub fn strikes(&mut self, rate: u32) -> bool {
        let strikes = self.faults.budget > 0 && self.machine.chance(rate);
        self.faults.budget -= u32::from(strikes);
        strikes
    }

    fn damage_connection(&mut self, rank: Rank, cuts: bool) {
        let Some(daemon) = &self.members[rank.index()].daemon else { return };
        let index = self.machine.below(daemon.connections.len().max(1));
        let Some((_, connection)) = daemon.connections.iter().nth(index) else { return };
        match cuts {
            true => connection.socket.cut(),
            false => connection.socket.flip_bit(),
        }
        self.machine.ring(Actor::Daemon(rank));
        self.faults.budget -= 1;
    }
}
