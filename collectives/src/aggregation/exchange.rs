//! One many-to-many exchange over a mesh: an iteration, or the whole life of a stream.
//!
//! The last packet on each hop says how many bytes went that way, and a hop is over when that many
//! have come from all who share it.

use std::collections::BTreeMap;
use std::mem::take;

use serde::{Deserialize, Serialize};
use undying_protocol::message::FLIT_BYTES;

use super::mesh::Mesh;
use super::parcels::{self, MAX_PARCEL_BYTES};
use crate::channel::packet::{HEAD_BYTES, Head, Kind, Lane, Wire};
use crate::channel::queues::Queues;
use crate::channel::{Refusal, Result};

/// A full bundle is one flit.
const BUNDLE_BYTES: usize = FLIT_BYTES - HEAD_BYTES;
/// Lanes are named by tags, which are not negative.
const LAST_LANE: u32 = i32::MAX as u32;

/// What is on its way to one peer.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Outgoing {
    bundle: Vec<u8>,
    /// The bytes that have left.
    sent: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Tally {
    /// How many senders have not sent their last packet.
    senders: usize,
    announced: u64,
    received: u64,
}

impl Tally {
    fn new(senders: usize) -> Tally {
        Tally { senders, announced: 0, received: 0 }
    }

    fn add(&mut self, head: Head, bytes: usize) {
        self.received += bytes as u64;
        if head.kind.is_last() {
            self.senders -= 1;
            self.announced += head.count;
        }
    }

    fn is_complete(&self) -> bool {
        self.senders == 0 && self.received == self.announced
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Exchange {
    mesh: Mesh,
    /// `None` for a stream, whose relays pass each bundle on as it comes.
    iteration: Option<u64>,
    by_column: Vec<Outgoing>,
    is_sealed: bool,
    fed: Tally,
    /// An iteration's relay waits for all its feeders, so that it can combine them in a fixed order.
    held: BTreeMap<usize, Vec<Vec<u8>>>,
    by_row: Vec<Outgoing>,
    relayed: Tally,
    /// Bundles, by their sender or by the relay that combined them.
    pub arrived: Queues<Vec<u8>>,
}

impl Exchange {
    pub fn new(mesh: Mesh, iteration: Option<u64>) -> Exchange {
        Exchange {
            mesh,
            iteration,
            by_column: vec![Outgoing::default(); mesh.columns],
            is_sealed: false,
            fed: Tally::new(mesh.feeders().count()),
            held: BTreeMap::new(),
            by_row: vec![Outgoing::default(); mesh.column().len()],
            relayed: Tally::new(mesh.column().len()),
            arrived: Queues::new(mesh.size),
        }
    }

    #[inline]
    pub fn send(&mut self, wire: &mut impl Wire, to: usize, body: &[u8]) -> Result {
        if to >= self.mesh.size || body.len() > MAX_PARCEL_BYTES || self.is_sealed {
            return Err(self.refusal(to, body.len()));
        }
        let (column, peer) = match self.mesh.is_direct() {
            true => (to, self.mesh.rank),
            false => (to % self.mesh.columns, to),
        };
        let filled = self.by_column[column].bundle.len();
        if filled > 0 && filled + parcels::footprint(body.len()) > BUNDLE_BYTES {
            self.dispatch(wire, column, Kind::Bundle);
        }
        let bundle = &mut self.by_column[column].bundle;
        parcels::append(bundle, peer, body);
        if bundle.len() >= BUNDLE_BYTES {
            self.dispatch(wire, column, Kind::Bundle);
        }
        Ok(())
    }

    #[cold]
    fn refusal(&self, to: usize, size: usize) -> Refusal {
        let last = self.mesh.size - 1;
        match self.iteration {
            _ if to > last => {
                Refusal::Argument(format!("the receiver is {to}, but the ranks are 0 to {last}"))
            }
            _ if size > MAX_PARCEL_BYTES => Refusal::Argument(format!(
                "the message has {size} bytes, and the most is {MAX_PARCEL_BYTES}; use a plain send"
            )),
            Some(number) => Refusal::Order(format!("iteration {number} is sealed; begin another")),
            None => Refusal::Order("the stream has begun to drain, and sends no more".into()),
        }
    }

    pub fn flush(&mut self, wire: &mut impl Wire) {
        for column in 0..self.mesh.columns {
            if !self.by_column[column].bundle.is_empty() {
                self.dispatch(wire, column, Kind::Bundle);
            }
        }
    }

    pub fn seal(&mut self, wire: &mut impl Wire) {
        if !std::mem::replace(&mut self.is_sealed, true) {
            // Each rank starts at its own column, so that they do not all write to one at once.
            for turn in 1..=self.mesh.columns {
                self.dispatch(wire, (self.mesh.rank + turn) % self.mesh.columns, Kind::LastBundle);
            }
        }
    }

    fn dispatch(&mut self, wire: &mut impl Wire, column: usize, kind: Kind) {
        let (rank, mut outgoing) = (self.mesh.rank, take(&mut self.by_column[column]));
        self.pass(wire, self.mesh.relay(rank, column), Lane::Program, (kind, rank), &mut outgoing);
        self.by_column[column] = outgoing;
    }

    fn pass(
        &mut self,
        wire: &mut impl Wire,
        peer: usize,
        lane: Lane,
        (kind, origin): (Kind, usize),
        Outgoing { bundle, sent }: &mut Outgoing,
    ) {
        *sent += bundle.len() as u64;
        // Short of the total, a relay's count depends on the order in which its feeders came.
        let count = if kind.is_last() { *sent } else { 0 };
        let head = Head { kind, origin, number: self.iteration.unwrap_or(0), count };
        if peer == self.mesh.rank {
            return self.handle(wire, head, take(bundle));
        }
        wire.send([peer].into_iter(), lane, head, bundle);
        bundle.clear();
        bundle.shrink_to(2 * FLIT_BYTES);
    }

    pub fn handle(&mut self, wire: &mut impl Wire, head: Head, bundle: Vec<u8>) {
        let is_first_hop = matches!(head.kind, Kind::Bundle | Kind::LastBundle);
        if is_first_hop { &mut self.fed } else { &mut self.relayed }.add(head, bundle.len());
        if bundle.is_empty() {
            // It only counts.
        } else if !is_first_hop || self.mesh.is_direct() {
            self.arrived.push(head.origin, bundle);
        } else if self.iteration.is_some() {
            self.held.entry(head.origin).or_default().push(bundle);
        } else {
            self.sort(head.origin, &bundle);
            self.relay(wire, Lane::Relay(head.origin as u32), (Kind::Relayed, head.origin));
        }
        if is_first_hop && self.fed.is_complete() {
            for (feeder, bundles) in take(&mut self.held) {
                bundles.into_iter().for_each(|bundle| self.sort(feeder, &bundle));
            }
            let lane = self.iteration.map_or(LAST_LANE, |number| number as u32 & LAST_LANE);
            self.relay(wire, Lane::Single(lane), (Kind::LastRelayed, self.mesh.rank));
        }
    }

    fn sort(&mut self, feeder: usize, bundle: &[u8]) {
        let mut offset = 0;
        while let Some((to, body)) = parcels::read(bundle, &mut offset) {
            parcels::append(&mut self.by_row[to / self.mesh.columns].bundle, feeder, body);
        }
    }

    fn relay(&mut self, wire: &mut impl Wire, lane: Lane, (kind, origin): (Kind, usize)) {
        let mut by_row = take(&mut self.by_row);
        for (peer, outgoing) in self.mesh.column().zip(&mut by_row) {
            if kind.is_last() || !outgoing.bundle.is_empty() {
                self.pass(wire, peer, lane, (kind, origin), outgoing);
            }
        }
        self.by_row = by_row;
    }

    /// All that was sent to this rank is here. It is its own relay too, so it owes nothing either.
    pub fn is_complete(&self) -> bool {
        self.relayed.is_complete()
    }
}
