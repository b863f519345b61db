//! Every link of one rank, driven from its owner's event loop.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};
use slab::Slab;
use undying_log::{Host, Pool, Reader, VolumeId, Writer};
use undying_protocol::link::{Connection, Credentials, Handshake, Link, Nonce, Peer};
use undying_protocol::stream::StreamId;
use undying_protocol::{Incarnation, Rank};

use crate::socket::{self, Socket};

/// How many unproven connections may wait, beyond one for each rank.
const SPARE_STRANGERS: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Links {
    host: Arc<Host>,
    local: Credentials,
    registry: Registry,
    /// The listener's token. Those of the connections follow it, by key.
    first_token: usize,
    listener: TcpListener,
    port: u16,
    /// When to accept next, if a connection may be waiting.
    accept_at: Option<Instant>,
    /// By rank. This rank's own entry is never used.
    peers: Vec<Peer<Reader, Writer>>,
    connections: Slab<Connection<Socket>>,
    trouble: Option<String>,
}

fn lacks_resources(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
}

impl Links {
    /// Listens on loopback, and takes every token from `first_token` up.
    pub fn new(
        host: Arc<Host>,
        rank: Rank,
        registry: &Registry,
        first_token: usize,
    ) -> io::Result<Links> {
        let mut listener = socket::listen()?;
        registry.register(&mut listener, Token(first_token), Interest::READABLE)?;
        let pool = Pool::new(host.clone(), rank, VolumeId::Inbox);
        let peers = host.ranks().map(|peer| {
            let sent = Reader::new(host.clone(), rank, StreamId::To(peer));
            Peer::reopen(
                Link::new(rank, peer),
                sent,
                Writer::new(pool.clone(), StreamId::From(peer)),
            )
        });
        // The last incarnation may have died between publishing a flit and ringing.
        host.signals(rank).messages.ring_regardless();
        Ok(Links {
            local: Credentials {
                secret: host.settings.secret,
                ranks: host.settings.ranks,
                rank,
                incarnation: Incarnation(host.orders(rank).daemon_incarnation.load(Acquire)),
            },
            registry: registry.try_clone()?,
            first_token,
            port: listener.local_addr()?.port(),
            listener,
            accept_at: None,
            peers: peers.collect(),
            connections: Slab::new(),
            trouble: None,
            host,
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Notes what has become ready, for the next [`Links::pump`]. Others' tokens are ignored.
    pub fn handle_event(&mut self, event: &Event) {
        match event.token().0.checked_sub(self.first_token) {
            None => {}
            Some(0) => self.accept_at = Some(Instant::now()),
            Some(offset) => {
                if let Some(connection) = self.connections.get_mut(offset - 1) {
                    connection.socket.handle_event(event);
                }
            }
        }
    }

    /// Moves a bounded amount on each link. False if nothing will move until an event comes, the
    /// rank publishes, a peer's address changes or [`Links::timeout`] passes.
    pub fn pump(&mut self) -> bool {
        let mut moved = self.accept();
        let local = self.local.rank;
        let cut_wanted = &self.host.signals(local).cut_wanted;
        if cut_wanted.load(Acquire) && cut_wanted.swap(false, Acquire) {
            self.connections.iter().for_each(|(_, connection)| connection.socket.shut_down());
        }
        for peer in self.host.ranks().filter(|&peer| peer != local) {
            self.tend(peer);
        }
        let arrivals = &self.host.signals(local).messages;
        self.connections.retain(|key, connection| {
            let result = connection.pump(key, &mut self.peers, Instant::now, || arrivals.ring());
            moved |= !matches!(result, Ok(false));
            let Err(error) = result else { return true };
            let Some(rank) = connection.peer else { return false };
            if connection.deadline().is_none() && error.kind() == ErrorKind::InvalidData {
                self.trouble = Some(format!("rank {local} reconnects to rank {rank}: {error}"));
            }
            self.peers[rank.index()].handle_closed(key, Instant::now());
            false
        });
        moved
    }

    /// How long the caller may sleep. `None` when the links are idle.
    pub fn timeout(&self) -> Option<Duration> {
        let rests = self.peers.iter().filter_map(|peer| peer.link.poll_timeout());
        let deadlines = self.connections.iter().filter_map(|(_, connection)| connection.deadline());
        let first = rests.chain(deadlines).chain(self.accept_at).min()?;
        Some(first.saturating_duration_since(Instant::now()))
    }

    /// Something that the user should hear of. The links keep trying all the same.
    pub fn poll_trouble(&mut self) -> Option<String> {
        self.trouble.take()
    }

    /// Follows the peer from one incarnation to the next, and dials it when that is due.
    fn tend(&mut self, rank: Rank) {
        let (orders, peer) = (self.host.orders(rank), &mut self.peers[rank.index()]);
        let incarnation = Incarnation(orders.daemon_incarnation.load(Acquire));
        let port = Some(orders.daemon_port.load(Acquire) as u16).filter(|&port| port != 0);
        peer.handle_address(incarnation, port);
        if peer.connection.is_none() && peer.sent.has_begun() {
            peer.link.handle_use();
        }
        let Some(port) = peer.link.poll_dial(Instant::now) else { return };
        match socket::dial(port).and_then(|stream| self.begin(stream, Some(rank))) {
            Ok(key) => self.peers[rank.index()].connection = Some(key),
            Err(error) => {
                self.peers[rank.index()].link.handle_closed(Instant::now());
                self.make_room_after(&error);
            }
        }
    }

    fn accept(&mut self) -> bool {
        if self.accept_at.is_none_or(|due| Instant::now() < due) {
            return false;
        }
        match self.listener.accept().and_then(|(stream, _)| self.begin(stream, None)) {
            Ok(_) => {
                self.evict_stranger_beyond(self.peers.len() + SPARE_STRANGERS);
                return true;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.accept_at = None,
            Err(error) => {
                self.accept_at = Some(Instant::now() + ACCEPT_RETRY);
                self.make_room_after(&error);
            }
        }
        false
    }

    fn begin(&mut self, stream: TcpStream, dialed: Option<Rank>) -> io::Result<usize> {
        let mut nonce = Nonce::default();
        getrandom(&mut nonce[..], GetRandomFlags::empty())?;
        let handshake = match dialed {
            Some(peer) => Handshake::dial(self.local, peer, nonce),
            None => Handshake::accept(self.local, nonce),
        };
        let token = Token(self.first_token + 1 + self.connections.vacant_key());
        let socket = Socket::new(stream, &self.registry, token)?;
        Ok(self.connections.insert(Connection::new(socket, dialed, handshake, Instant::now())))
    }

    fn make_room_after(&mut self, error: &io::Error) {
        if lacks_resources(error) && !self.evict_stranger_beyond(0) {
            self.trouble = Some(format!("rank {} cannot open a socket: {error}", self.local.rank));
        }
    }

    /// Closes the oldest unproven connection, if there are more than `allowed`.
    fn evict_stranger_beyond(&mut self, allowed: usize) -> bool {
        let strangers = || self.connections.iter().filter(|(_, other)| other.peer.is_none());
        let oldest = strangers().min_by_key(|(_, stranger)| stranger.deadline());
        let evicted = oldest.filter(|_| strangers().count() > allowed).map(|(key, _)| key);
        evicted.map(|key| self.connections.remove(key)).is_some()
    }
}
