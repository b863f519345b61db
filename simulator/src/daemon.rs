//! A daemon's links: the product's connections, over simulated sockets.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::time::Instant;

use slab::Slab;
use undying_protocol::link::{
    Connection, Credentials, Handshake, Header, Inbox, Link, LinkError, Nonce, Peer, Station,
};
use undying_protocol::stream::{StreamId, StreamWriter};
use undying_protocol::{Incarnation, Position, Rank};

use crate::Count;
use crate::machine::{Actor, Machine};
use crate::streams::{Reader, Writer};
use crate::wire::Socket;

/// Where a rank's daemon can be reached.
#[derive(Default)]
pub struct Address {
    /// What the launcher has told the others. It lags behind a daemon's death and its next start.
    pub announced: (Incarnation, Option<u16>),
    /// The live daemon, and the connections that it has not accepted yet.
    pub listener: Option<(Incarnation, Vec<Socket>)>,
}

pub fn port_of(incarnation: Incarnation) -> u16 {
    incarnation.0 as u16
}

/// Less than a product's daemon has, so that more frames are read in two parts.
const STAGING_BYTES: usize = 200;

/// An inbox, and the body of the frame that is arriving.
struct Mirror(Writer, Vec<u8>);

impl Inbox for Mirror {
    fn tail(&self) -> Position {
        self.0.tail()
    }

    fn room(&mut self, frame: &Header) -> Option<&mut [u8]> {
        self.1.resize(frame.body_size(), 0);
        (frame.start >= self.0.tail()).then_some(&mut self.1)
    }

    fn publish(&mut self, frame: &Header) -> bool {
        let is_in_place = self.0.place_at(frame.start);
        for (word, body) in frame.records(&self.1).filter(|_| is_in_place) {
            self.0.append(word, |room| room.copy_from_slice(body));
        }
        is_in_place
    }
}

/// The peers that a daemon has had to do with, by rank.
#[derive(Default)]
struct Peers(BTreeMap<usize, Peer<Reader, Mirror>>);

impl Index<usize> for Peers {
    type Output = Peer<Reader, Mirror>;

    fn index(&self, rank: usize) -> &Self::Output {
        &self.0[&rank]
    }
}

impl IndexMut<usize> for Peers {
    fn index_mut(&mut self, rank: usize) -> &mut Self::Output {
        self.0.get_mut(&rank).expect("a peer is met before it is spoken to")
    }
}

/// The simulated ranks share one ledger, so nobody has to be told what is consumed.
struct Local<'m>(&'m Machine, Rank);

impl Station for Local<'_> {
    fn may_send(&self) -> bool {
        true
    }

    fn consumed(&self, _: Rank) -> Position {
        Position::START
    }

    fn handle_consumed(&self, _: Rank, _: Incarnation, _: Position) {}

    fn handle_arrival(&self) {
        if self.0.may_write() {
            self.0.ring(Actor::Rank(self.1));
        }
    }
}

pub struct Daemon {
    machine: Rc<Machine>,
    local: Credentials,
    peers: Peers,
    pub connections: Slab<Connection<Socket>>,
    /// The latest incarnation of each peer that this daemon must know of, to check the fence by.
    latest: BTreeMap<Rank, Incarnation>,
}

impl Daemon {
    pub fn new(machine: &Rc<Machine>, rank: Rank, incarnation: Incarnation) -> Daemon {
        Daemon {
            machine: machine.clone(),
            local: Credentials { secret: [7; 32], ranks: machine.ranks, rank, incarnation },
            peers: Peers::default(),
            connections: Slab::new(),
            latest: BTreeMap::new(),
        }
    }

    /// Moves a bounded amount on each link. False if nothing moved.
    pub fn pump(&mut self, addresses: &mut [Address], now: Instant) -> bool {
        let (machine, local) = (self.machine.clone(), self.local.rank);
        let accepted =
            addresses[local.index()].listener.as_mut().and_then(|(_, queue)| queue.pop());
        let mut moved = accepted.is_some();
        if let Some(socket) = accepted {
            self.meet(socket.far.0);
            let handshake = Handshake::accept(self.local, self.nonce());
            self.connections.insert(Connection::new(socket, None, handshake, now));
        }
        for &peer in machine.board(local).destinations.borrow().iter() {
            self.meet(peer).link.handle_use();
        }
        for peer in self.peers.0.keys().map(|&peer| Rank(peer as u32)).collect::<Vec<_>>() {
            self.tend(peer, &mut addresses[peer.index()], now);
        }

        self.connections.retain(|key, connection| {
            let was_opening = connection.deadline().is_some();
            let result = connection.pump(
                key,
                &mut self.peers,
                || now,
                &mut [0; STAGING_BYTES],
                &Local(&machine, local),
            );
            moved |= !matches!(result, Ok(false));
            let Err(error) = result else {
                let has_opened = was_opening && connection.deadline().is_none();
                if has_opened && self.local.incarnation > Incarnation(1) {
                    machine.note(Count::Reconnections, connection.socket.far);
                }
                return true;
            };
            match LinkError::of(&error) {
                Some(LinkError::Stale) => machine.note(Count::Fenced, connection.socket.far),
                Some(LinkError::OutOfPlace) => machine.violate(format!("at rank {local}, {error}")),
                _ => machine.trace(format_args!("closes {:?}: {error}", connection.socket.far)),
            }
            if let Some(peer) = connection.peer {
                self.peers[peer.index()].handle_closed(key, now);
            }
            false
        });
        self.check_fence();
        moved
    }

    /// When a link wants to dial again.
    pub fn timeout(&self) -> Option<Instant> {
        self.peers.0.values().filter_map(|peer| peer.link.poll_timeout()).min()
    }

    fn meet(&mut self, peer: Rank) -> &mut Peer<Reader, Mirror> {
        let (machine, local) = (&self.machine, self.local.rank);
        self.peers.0.entry(peer.index()).or_insert_with(|| {
            let sent = Reader::new(machine, local, StreamId::To(peer));
            let mut inbox = Writer::new(machine, local, StreamId::From(peer));
            inbox.reopen();
            Peer::new(Link::new(local, peer), sent, Mirror(inbox, Vec::new()))
        })
    }

    fn nonce(&self) -> Nonce {
        (self.machine.below(usize::MAX) as u128).to_le_bytes()
    }

    fn tend(&mut self, rank: Rank, address: &mut Address, now: Instant) {
        let (incarnation, port) = address.announced;
        let latest = self.latest.entry(rank).or_default();
        *latest = incarnation.max(*latest);
        let peer = &mut self.peers[rank.index()];
        peer.handle_address(incarnation, port);
        let Some(port) = peer.link.poll_dial(|| now) else { return };
        let Some((listener, queue)) = (address.listener.as_mut())
            .filter(|(listener, _)| port_of(*listener) == port && self.machine.may_write())
        else {
            return peer.link.handle_closed(now);
        };
        let holders = [(self.local.rank, self.local.incarnation), (rank, *listener)];
        let [near, far] = Socket::pair(&self.machine, holders);
        queue.insert(0, far);
        self.machine.ring(Actor::Daemon(rank));
        let connection =
            Connection::new(near, Some(rank), Handshake::dial(self.local, rank, self.nonce()), now);
        self.peers[rank.index()].connection = Some(self.connections.insert(connection));
    }

    /// No link may have an open connection to an incarnation that is known to be replaced.
    fn check_fence(&mut self) {
        for (key, connection) in &self.connections {
            let (peer, incarnation) = connection.socket.far;
            if connection.deadline().is_none() && self.peers[peer.index()].connection == Some(key) {
                let latest = self.latest.entry(peer).or_default();
                if incarnation < std::mem::replace(latest, incarnation) {
                    self.machine.violate(format!(
                        "rank {} talks to stale incarnation {incarnation} of rank {peer}",
                        self.local.rank
                    ));
                }
            }
        }
    }
}
