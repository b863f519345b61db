//! The peers that a daemon has had to do with. The others cost it nothing.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use undying_log::{Host, Mirror, Pool, Reader, VolumeId};
use undying_protocol::link::{self, Inbox, Link};
use undying_protocol::stream::StreamId;
use undying_protocol::{Incarnation, Rank};

use crate::station::Station;

pub type Peer = link::Peer<Reader, Mirror>;

pub struct Peers {
    station: Station,
    inboxes: Arc<Pool>,
    met: BTreeMap<usize, Peer>,
}

fn follow_orders(host: &Host, rank: Rank, peer: &mut Peer) {
    let orders = host.orders(rank);
    let incarnation = Incarnation(orders.daemon_incarnation.load(SeqCst));
    let port = Some(orders.daemon_port.load(SeqCst) as u16).filter(|&port| port != 0);
    peer.handle_address(incarnation, port);
    if peer.connection.is_none() {
        peer.inbox.settle();
    }
}

impl Peers {
    pub fn new(station: Station) -> Peers {
        let inboxes = Pool::new(station.host.clone(), station.rank, VolumeId::Inbox);
        Peers { station, inboxes, met: BTreeMap::new() }
    }

    pub fn has_met(&self, rank: Rank) -> bool {
        self.met.contains_key(&rank.index())
    }

    /// The peer, as the agent's latest orders describe it. With no connection, it has no loan.
    pub fn refresh(&mut self, rank: Rank) -> &mut Peer {
        let host = self.station.host.clone();
        let peer = &mut self[rank.index()];
        follow_orders(&host, rank, peer);
        peer
    }
}

impl Index<usize> for Peers {
    type Output = Peer;

    fn index(&self, index: usize) -> &Peer {
        &self.met[&index]
    }
}

impl IndexMut<usize> for Peers {
    fn index_mut(&mut self, index: usize) -> &mut Peer {
        self.met.entry(index).or_insert_with(|| {
            let (Station { host, rank: local }, rank) = (&self.station, Rank(index as u32));
            let sent = Reader::new(host.clone(), *local, StreamId::To(rank));
            let inbox = Mirror::new(self.inboxes.clone(), rank, 0);
            let mut peer = Peer::new(Link::new(*local, rank), sent, inbox);
            follow_orders(host, rank, &mut peer);
            peer
        })
    }
}
