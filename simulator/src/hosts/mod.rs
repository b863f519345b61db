//! Several hosts: where ranks are, what can reach what, and what goes wrong with a whole host.

mod custody;
mod moves;

use std::cell::{Cell, RefCell};

use fastrand::Rng;
use undying_protocol::Rank;
use undying_protocol::custody::MOST_CARRIED;

pub use self::custody::{Custody, Delivered, STREAMS, Shipment};
pub use self::moves::Move;
use crate::Count;
use crate::machine::Actor;
use crate::world::World;

pub type HostId = usize;

#[derive(Default)]
pub struct Host {
    pub ranks: Vec<Rank>,
    pub is_dead: bool,
    /// It runs on, but nothing gets in or out.
    pub is_cut_off: bool,
    /// It has cut a line that others have not, and sends nothing.
    pub is_cutting: bool,
}

/// Ranks that were started together on a host form a cohort, and read one another's logs in place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Home {
    pub host: HostId,
    cohort: usize,
}

pub struct Map {
    /// Otherwise the hosts only choose the transport, and no determinant leaves its stream.
    pub may_fail: Cell<bool>,
    pub hosts: RefCell<Vec<Host>>,
    homes: Vec<Cell<Option<Home>>>,
    cohorts: Cell<usize>,
}

impl Map {
    pub fn new(ranks: u32, ranks_per_host: u32) -> Map {
        let map = Map {
            may_fail: Cell::new(false),
            hosts: RefCell::default(),
            homes: vec![Cell::new(None); ranks as usize],
            cohorts: Cell::new(0),
        };
        for cohort in Vec::from_iter(Rank::all(ranks)).chunks(ranks_per_host as usize) {
            map.settle(cohort, map.add_host());
        }
        map
    }

    pub fn add_host(&self) -> HostId {
        self.hosts.borrow_mut().push(Host::default());
        self.hosts.borrow().len() - 1
    }

    /// Makes `ranks` a new cohort.
    pub fn settle(&self, ranks: &[Rank], host: HostId) {
        let cohort = self.cohorts.replace(self.cohorts.get() + 1);
        for &rank in ranks {
            self.evict(rank);
            self.homes[rank.index()].set(Some(Home { host, cohort }));
        }
        self.hosts.borrow_mut()[host].ranks.extend(ranks);
    }

    fn evict(&self, rank: Rank) {
        if let Some(home) = self.homes[rank.index()].take() {
            self.hosts.borrow_mut()[home.host].ranks.retain(|&other| other != rank);
        }
    }

    /// `None` while the rank is between hosts.
    pub fn host_of(&self, rank: Rank) -> Option<HostId> {
        self.homes[rank.index()].get().map(|home| home.host)
    }

    pub fn reads_in_place(&self, one: Rank, other: Rank) -> bool {
        let [home, theirs] = [one, other].map(|rank| self.homes[rank.index()].get());
        one == other || home.is_some() && home == theirs
    }

    pub fn ranks_on(&self, host: HostId) -> Vec<Rank> {
        self.hosts.borrow()[host].ranks.clone()
    }

    pub fn is_reachable(&self, host: HostId) -> bool {
        let host = &self.hosts.borrow()[host];
        !host.is_dead && !host.is_cut_off
    }

    /// Whether bytes that are on their way between two hosts stand still.
    pub fn is_stalled(&self, [one, other]: [HostId; 2]) -> bool {
        let hosts = self.hosts.borrow();
        one != other && (hosts[one].is_cut_off || hosts[other].is_cut_off)
    }

    pub fn may_send(&self, ends: [HostId; 2]) -> bool {
        !self.is_stalled(ends) && !self.hosts.borrow()[ends[0]].is_cutting
    }

    /// The hosts that have ranks.
    pub fn in_use(&self) -> Vec<HostId> {
        let hosts = self.hosts.borrow();
        (0..hosts.len()).filter(|&host| !hosts[host].ranks.is_empty()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    Kill,
    /// The host is cut off, and then either heals or is replaced.
    Silence,
    Migrate,
}

/// Rates are per 1,000 steps.
#[derive(Clone, Debug, Default)]
pub struct HostFaults {
    /// The blows to come, the last first. A move is over before the next, unless they `overlap`.
    pub blows: Vec<Blow>,
    pub rate: u32,
    pub overlap: bool,
    /// A blow waits for a shipment or a line to be stored, since a later one would cover its flaws.
    pub on_cue: bool,
    /// The launcher and the agents get on with their work.
    pub pace: u32,
    /// An agent begins to ship its determinants.
    pub shipments: u32,
    /// In how many of 1,000 cases a silent host is back in time.
    pub healings: u32,
    pub most_carried: usize,
}

impl HostFaults {
    pub fn draw(random: &mut Rng) -> HostFaults {
        let kinds = [Blow::Kill, Blow::Kill, Blow::Silence, Blow::Migrate];
        let blows = (0..random.usize(1..=4)).map(|_| kinds[random.usize(..kinds.len())]).collect();
        let mut one_of = |rates: &[u32]| rates[random.usize(..rates.len())];
        HostFaults {
            blows,
            rate: one_of(&[3, 10, 30]),
            overlap: one_of(&[0, 0, 0, 1]) == 1,
            on_cue: one_of(&[0, 0, 1]) == 1,
            pace: one_of(&[40, 100, 400, 1000]),
            shipments: one_of(&[0, 10, 100]),
            healings: 500,
            most_carried: one_of(&[100, MOST_CARRIED as u32, MOST_CARRIED as u32]) as usize,
        }
    }

    /// Two hosts are killed, one after the other. One is cut off and heals, and a rank migrates.
    pub fn for_scale(ranks: u32) -> HostFaults {
        HostFaults {
            blows: vec![Blow::Kill, Blow::Silence, Blow::Kill, Blow::Migrate],
            rate: (200 / ranks).max(1),
            overlap: false,
            on_cue: false,
            pace: 1000,
            shipments: 10,
            healings: 1000,
            most_carried: MOST_CARRIED,
        }
    }
}

impl World {
    /// Runs between two steps.
    pub fn meddle_with_hosts(&mut self) {
        let (machine, faults) = (self.machine.clone(), &self.faults.hosts);
        if machine.chance(faults.shipments) {
            self.begin_shipment(machine.any_rank());
        }
        let stored = || [Count::Shipments, Count::Lines].map(|it| machine.report.borrow()[it]);
        let (before, shipper) = (stored(), self.shipments.first().map(|shipment| shipment.host));
        if machine.chance(self.faults.hosts.pace) {
            self.advance_hosts();
        }
        if self.faults.hosts.on_cue {
            return self.strike_on_cue(
                shipper.filter(|_| stored()[0] > before[0]),
                stored()[1] > before[1],
            );
        }
        let faults = &mut self.faults.hosts;
        let is_calm = self.moving.is_none() && self.silent.is_none();
        if (is_calm || faults.overlap)
            && machine.chance(faults.rate)
            && let rank = machine.any_rank()
            && let Some(host) = machine.map.host_of(rank)
            && let Some(blow) = faults.blows.pop()
        {
            self.strike(blow, rank, host);
        }
    }

    fn strike_on_cue(&mut self, shipper: Option<HostId>, has_new_line: bool) {
        let is_due = has_new_line || shipper.is_some() && self.moving.is_none();
        if is_due && self.machine.chance(500) && self.faults.hosts.blows.pop().is_some() {
            match shipper {
                Some(host) if !has_new_line => self.lose_host(host),
                _ => self.must_restart = true,
            }
        }
    }

    fn strike(&mut self, blow: Blow, rank: Rank, host: HostId) {
        match blow {
            Blow::Kill => self.lose_host(host),
            Blow::Silence if self.silent.is_none() => {
                self.machine.note(Count::HostsCutOff, host);
                self.machine.map.hosts.borrow_mut()[host].is_cut_off = true;
                self.silent = Some(host);
            }
            Blow::Silence => {}
            Blow::Migrate => self.migrate(rank, host),
        }
    }

    /// One step of whatever the launcher and the agents have under way. False if there is nothing.
    pub fn advance_hosts(&mut self) -> bool {
        let moved = self.advance_shipments() | self.advance_move() | self.advance_cut();
        let Some(host) = self.silent else { return moved };
        if self.machine.chance(30) {
            if self.machine.chance(self.faults.hosts.healings) {
                self.machine.note(Count::HostsHealed, host);
            } else {
                // Its lease has run out. What it had sent may still arrive.
                self.machine.note(Count::HostsReplaced, host);
                self.lose_host(host);
            }
            self.end_silence();
        }
        true
    }

    fn end_silence(&mut self) {
        if let Some(host) = self.silent.take() {
            self.machine.map.hosts.borrow_mut()[host].is_cut_off = false;
            self.ring_all(Actor::Daemon);
        }
    }

    /// For a restart of the whole job: every rank has a host, and each host one cohort.
    pub fn regroup(&mut self) {
        self.end_silence();
        self.abandon_cut();
        (self.moving, self.shipments) = (None, Vec::new());
        let map = &self.machine.map;
        let homeless = Rank::all(self.plan.ranks).filter(|&rank| map.host_of(rank).is_none());
        let homeless: Vec<_> = homeless.collect();
        if !homeless.is_empty() {
            map.settle(&homeless, map.add_host());
        }
        map.in_use().into_iter().for_each(|host| map.settle(&map.ranks_on(host), host));
    }
}
