//! Getting determinants off their host: shipped by its agent, or carried ahead of a message.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use undying_protocol::control;
use undying_protocol::custody::{Mark, Parcel, Piece, TooLarge};
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use super::HostId;
use crate::Count;
use crate::machine::Machine;
use crate::medium::Simulated;
use crate::oracle::Progress;
use crate::streams::Reader;
use crate::world::World;

/// The simulated program has no journal.
pub const STREAMS: [StreamId; 2] = [StreamId::Matches, StreamId::Outcomes];

type Name = (Rank, StreamId);
/// How much of each stream somebody has.
pub type Delivered = FxHashMap<Name, Mark>;

#[derive(Default)]
pub struct Custody {
    /// What the launcher has.
    pub stored: RefCell<Vec<Piece>>,
    /// What the hosts know it to have.
    pub kept: RefCell<Delivered>,
    pub most_carried: Cell<usize>,
}

impl Custody {
    pub fn kept(&self, name: Name) -> Mark {
        self.kept.borrow().get(&name).copied().unwrap_or_default()
    }

    fn acknowledge(&self, reached: Vec<(Name, Mark)>) {
        for (name, mark) in reached {
            let mark = mark.max(self.kept(name));
            self.kept.borrow_mut().insert(name, mark);
        }
    }
}

/// A parcel that is being packed, one stream at a time, up to a cut that was made at once.
pub struct Packing {
    unread: Vec<(Name, Position)>,
    parcel: Parcel,
    reached: Vec<(Name, Mark)>,
}

impl Machine {
    /// Where each determinant stream of `host` ends now. No record before that changes any more.
    pub fn cut_determinants(&self, host: HostId) -> Vec<(Name, Position)> {
        let mut streams = self.streams.borrow_mut();
        let names = self.map.ranks_on(host).into_iter().flat_map(|it| STREAMS.map(|id| (it, id)));
        let cut = |name| (name, streams.get_mut(&name).map_or(Position::START, |it| it.seal()));
        names.map(cut).collect()
    }
}

impl Packing {
    fn begin(machine: &Machine, host: HostId) -> Packing {
        let unread = machine.cut_determinants(host);
        Packing { unread, parcel: Parcel::default(), reached: Vec::new() }
    }

    /// Adds what the recipient lacks of one more stream. False if none was left.
    fn advance(
        &mut self,
        machine: &Rc<Machine>,
        delivered: &Delivered,
        most: usize,
    ) -> Result<bool, TooLarge> {
        let Some((name, cut)) = self.unread.pop() else { return Ok(false) };
        let from =
            machine.custody.kept(name).max(delivered.get(&name).copied().unwrap_or_default());
        let mut reader = Reader::new(machine, name.0, name.1);
        let reached = self.parcel.add(name, &mut reader, from, |at| at < cut, most)?;
        self.reached.extend(Some((name, reached)).filter(|_| reached != from));
        Ok(true)
    }

    fn whole(
        machine: &Rc<Machine>,
        host: HostId,
        delivered: &Delivered,
        most: usize,
    ) -> Result<Packing, TooLarge> {
        let mut packing = Packing::begin(machine, host);
        while packing.advance(machine, delivered, most)? {}
        Ok(packing)
    }
}

/// Gives the launcher all that `host` has logged, and waits for its answer.
pub fn keep_determinants(machine: &Rc<Machine>, host: HostId) {
    let all = Packing::whole(machine, host, &Delivered::default(), usize::MAX);
    let Packing { parcel, reached, .. } = all.expect("there is no limit");
    machine.custody.stored.borrow_mut().extend(parcel.pieces);
    machine.custody.acknowledge(reached);
}

impl Simulated {
    pub fn carry_to(&mut self, peer: Rank) -> Option<Vec<u8>> {
        let (machine, map) = (&self.machine, &self.machine.map);
        let host = map.host_of(self.rank).filter(|_| map.may_fail.get() && machine.is_alive())?;
        if map.host_of(peer) == Some(host) {
            return None;
        }
        // A real sender would wait until its host can reach the launcher again.
        let most =
            if map.is_reachable(host) { machine.custody.most_carried.get() } else { usize::MAX };
        let delivered = self.delivered.entry(peer).or_default();
        let Ok(Packing { parcel, reached, .. }) = Packing::whole(machine, host, delivered, most)
        else {
            machine.note(Count::WaitsForLauncher, self.rank);
            keep_determinants(machine, host);
            return None;
        };
        delivered.extend(reached);
        let encoded = (!parcel.pieces.is_empty()).then(|| control::encode(&parcel.pieces))?;
        encoded.inspect(|bytes| machine.count(Count::CarriedBytes, bytes.len() as u64)).ok()
    }
}

/// An agent's parcel, and the output that waits for it.
pub struct Shipment {
    pub host: HostId,
    packing: Packing,
    output: Vec<(Rank, Progress)>,
    is_stored: bool,
}

impl World {
    /// For the host of `rank`, unless it has one under way.
    pub fn begin_shipment(&mut self, rank: Rank) {
        let is_idle = |&host: &HostId| self.shipments.iter().all(|other| other.host != host);
        let Some(host) = self.machine.map.host_of(rank).filter(is_idle) else { return };
        let progress = |rank: Rank| (rank, self.members[rank.index()].history.progress());
        let output = self.machine.map.ranks_on(host).into_iter().map(progress).collect();
        let packing = Packing::begin(&self.machine, host);
        self.shipments.push(Shipment { host, packing, output, is_stored: false });
    }

    pub fn advance_shipments(&mut self) -> bool {
        let (machine, members, mut moved) = (&self.machine, &mut self.members, false);
        self.shipments.retain_mut(|Shipment { host, packing, output, is_stored }| {
            let is_packing =
                packing.advance(machine, &Delivered::default(), usize::MAX) == Ok(true);
            moved |= is_packing || machine.map.is_reachable(*host);
            if is_packing || !machine.map.is_reachable(*host) {
                return true;
            }
            if std::mem::replace(is_stored, true) {
                machine.custody.acknowledge(std::mem::take(&mut packing.reached));
                return false;
            }
            machine.note(Count::Shipments, *host);
            machine.custody.stored.borrow_mut().append(&mut packing.parcel.pieces);
            output.iter().for_each(|&(rank, shown)| members[rank.index()].history.show(shown));
            true
        });
        moved
    }
}
