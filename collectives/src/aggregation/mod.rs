//! Many small messages to many ranks, combined into bundles and routed together.
//!
//! Cost of an iteration in which each rank sends `n` bytes in all: direct, `(p - 1) α + n β`;
//! through the mesh, `2 (√p - 1) α + 2 n β`.

mod exchange;
mod mesh;
mod parcels;

use std::collections::BTreeMap;

use exchange::Exchange;
use mesh::Mesh;
pub use mesh::Routing;
pub use parcels::Parcels;
use serde::{Deserialize, Serialize};

use crate::channel::packet::{Head, Wire};
use crate::channel::{Refusal, Result};

/// Every iteration ends with a packet to each neighbour, so few neighbours soon pay.
const DIRECT_BRACKETS: usize = 16;
/// A stream's relays do not combine, so its mesh saves only connections and buffers.
const DIRECT_STREAMS: usize = 256;

/// Numbered iterations. What one delivers, and in what order, is free of timing.
#[derive(Clone, Serialize, Deserialize)]
pub struct Brackets {
    mesh: Mesh,
    begun: u64,
    /// Also those that only other ranks have begun yet.
    running: BTreeMap<u64, Exchange>,
    ended: BTreeMap<u64, Parcels>,
}

impl Brackets {
    pub fn new(rank: usize, size: usize, routing: Routing) -> Brackets {
        let mesh = Mesh::new(rank, size, routing, DIRECT_BRACKETS);
        Brackets { mesh, begun: 0, running: BTreeMap::new(), ended: BTreeMap::new() }
    }

    pub fn sources(&self) -> Vec<usize> {
        self.mesh.sources()
    }

    fn exchange(&mut self, number: u64) -> &mut Exchange {
        self.running.entry(number).or_insert_with(|| Exchange::new(self.mesh, Some(number)))
    }

    pub fn handle(&mut self, wire: &mut impl Wire, head: Head, bundle: Vec<u8>) {
        self.exchange(head.number).handle(wire, head, bundle);
    }

    pub fn begin(&mut self) -> u64 {
        self.exchange(self.begun);
        self.begun += 1;
        self.begun - 1
    }

    #[inline]
    fn open(&mut self, number: u64) -> Result<&mut Exchange> {
        let has_begun = number < self.begun;
        self.running.get_mut(&number).filter(|_| has_begun).ok_or_else(|| {
            let state = if has_begun { "has ended" } else { "has not begun" };
            Refusal::Order(format!("iteration {number} {state} on this rank"))
        })
    }

    #[inline]
    pub fn send(&mut self, wire: &mut impl Wire, number: u64, to: usize, body: &[u8]) -> Result {
        self.open(number)?.send(wire, to, body)
    }

    pub fn seal(&mut self, wire: &mut impl Wire, number: u64) -> Result {
        self.open(number).map(|exchange| exchange.seal(wire))
    }

    pub fn is_complete(&self, number: u64) -> bool {
        self.running.get(&number).is_some_and(Exchange::is_complete)
    }

    /// Lines the parcels up by sender. The relays of a column have the senders in order.
    pub fn end(&mut self, number: u64) {
        let Some(Exchange { mut arrived, .. }) = self.running.remove(&number) else { return };
        let mut bundles = Vec::new();
        for origin in 0..self.mesh.size {
            bundles.extend(std::iter::from_fn(|| arrived.pop(origin)));
        }
        self.ended.insert(number, Parcels::new(bundles));
    }

    pub fn delivered(&mut self, number: u64) -> Result<&mut Parcels> {
        self.ended.get_mut(&number).ok_or_else(|| {
            Refusal::Order(format!("iteration {number} has not ended, or has been read to its end"))
        })
    }

    pub fn take_delivered(&mut self, number: u64) -> Result<Parcels> {
        let parcels = std::mem::take(self.delivered(number)?);
        self.ended.remove(&number);
        Ok(parcels)
    }

    pub fn close(&mut self, wire: &mut impl Wire) {
        self.running.range_mut(..self.begun).for_each(|(_, exchange)| exchange.seal(wire));
    }

    pub fn is_drained(&self) -> bool {
        self.running.range(..self.begun).all(|(_, exchange)| exchange.is_complete())
    }
}

/// Messages outside any bracket. Each sender's come in order, and the senders in any order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stream {
    mesh: Mesh,
    exchange: Exchange,
    pub current: Parcels,
}

impl Stream {
    pub fn new(rank: usize, size: usize, routing: Routing) -> Stream {
        let mesh = Mesh::new(rank, size, routing, DIRECT_STREAMS);
        Stream { mesh, exchange: Exchange::new(mesh, None), current: Parcels::default() }
    }

    pub fn sources(&self) -> Vec<usize> {
        self.mesh.sources()
    }

    pub fn handle(&mut self, wire: &mut impl Wire, head: Head, bundle: Vec<u8>) {
        self.exchange.handle(wire, head, bundle);
    }

    #[inline]
    pub fn send(&mut self, wire: &mut impl Wire, to: usize, body: &[u8]) -> Result {
        self.exchange.send(wire, to, body)
    }

    pub fn flush(&mut self, wire: &mut impl Wire) {
        self.exchange.flush(wire);
    }

    pub fn has_bundle(&self, origin: usize) -> bool {
        !self.exchange.arrived.of(origin).is_empty()
    }

    pub fn find_bundle(&self) -> Option<usize> {
        self.exchange.arrived.find(|_| true)
    }

    pub fn open_bundle(&mut self, origin: usize) {
        self.current = Parcels::new(self.exchange.arrived.pop(origin));
    }

    pub fn close(&mut self, wire: &mut impl Wire) {
        self.exchange.seal(wire);
    }

    pub fn is_drained(&self) -> bool {
        self.exchange.is_complete()
    }
}
