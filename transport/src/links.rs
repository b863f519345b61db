//! Every link of one rank, driven from its daemon's event loop.
//!
//! A wake-up looks only at the links that something has happened to. All of them are looked at when
//! the agent's orders change, and when the rank begins a new life.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::ops::IndexMut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};
use slab::Slab;
use undying_log::Host;
use undying_protocol::control::Report;
use undying_protocol::link::{
    Connection, Credentials, Handshake, Inbox, LinkError, Nonce, STAGING_BYTES,
};
use undying_protocol::stream::StreamId;
use undying_protocol::{Incarnation, Rank};

use crate::addresses::AddressBook;
use crate::lender::Lender;
use crate::peers::Peers;
use crate::socket::{self, Socket};
use crate::station::Station;

/// How many unproven connections may wait, beyond one for each rank.
const SPARE_STRANGERS: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How long an address may be silent before the next is tried. One lost packet takes a second.
const ANSWER_LIMIT: Duration = Duration::from_millis(1200);

/// A connection whose handshake is not over.
struct Opening {
    dialed: bool,
    /// When to look at it, if nothing happens to it before.
    due: Instant,
}

pub struct Links {
    station: Station,
    local: Credentials,
    registry: Registry,
    /// The listener's token. The lender's follows it, and then those of the connections, by key.
    first_token: usize,
    listener: TcpListener,
    port: u16,
    /// When to accept next, if a connection may be waiting.
    accept_at: Option<Instant>,
    lender: Lender,
    /// The rank may have asked for a socket.
    is_asked: bool,
    staging: Box<[u8]>,
    peers: Peers,
    addresses: AddressBook,
    connections: Slab<Connection<Socket>>,
    opening: BTreeMap<usize, Opening>,
    /// The connection that was last opened to each peer.
    latest: BTreeMap<Rank, usize>,
    /// The connections on which something may move.
    busy: BTreeSet<usize>,
    /// The peers that will be dialed again after a rest.
    resting: BTreeSet<Rank>,
    /// The rank's incarnation and the gates' `routes` when all peers were last looked at.
    /// `None` if they must be again.
    surveyed: Option<(Incarnation, u64)>,
    rerouted: Option<u64>,
    /// Part of the log is gone, and the whole job is about to be started again.
    is_lost: bool,
    reports: VecDeque<Report>,
}

fn lacks_resources(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
}

impl Links {
    /// Listens, and takes every token from `first_token` up.
    pub fn new(
        host: Arc<Host>,
        rank: Rank,
        registry: &Registry,
        first_token: usize,
    ) -> io::Result<Links> {
        let mut listener = socket::listen(&host.settings, rank)?;
        registry.register(&mut listener, Token(first_token), Interest::READABLE)?;
        // The last incarnation may have died between publishing a flit and ringing.
        host.signals(rank).messages.ring_regardless();
        let station = Station { host: host.clone(), rank };
        let incarnation = Incarnation(host.orders(rank).daemon_incarnation.load(Acquire));
        Ok(Links {
            local: Credentials {
                secret: host.settings.secret,
                ranks: host.settings.ranks,
                rank,
                incarnation,
            },
            registry: registry.try_clone()?,
            first_token,
            port: listener.local_addr()?.port(),
            listener,
            accept_at: None,
            lender: Lender::new(station.clone(), incarnation, registry, Token(first_token + 1))?,
            is_asked: false,
            staging: vec![0; STAGING_BYTES].into(),
            peers: Peers::new(station.clone()),
            addresses: AddressBook::default(),
            connections: Slab::new(),
            opening: BTreeMap::new(),
            latest: BTreeMap::new(),
            busy: BTreeSet::new(),
            resting: BTreeSet::new(),
            surveyed: None,
            rerouted: None,
            is_lost: false,
            reports: VecDeque::new(),
            station,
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
            Some(1) => self.is_asked = true,
            Some(offset) => {
                if let Some(connection) = self.connections.get_mut(offset - 2) {
                    connection.socket.handle_event(event);
                    self.busy.insert(offset - 2);
                }
            }
        }
    }

    /// The agent has changed a peer's orders, or a gate.
    pub fn handle_orders(&mut self) {
        self.surveyed = None;
    }

    /// Moves a bounded amount on each link. False if nothing will move until an event comes, the
    /// rank alerts the daemon, the orders change or [`Links::timeout`] passes.
    pub fn pump(&mut self) -> bool {
        !self.is_lost
            && Host::catch_loss(|| self.work()).unwrap_or_else(|reason| {
                self.lose_log(reason);
                false
            })
    }

    /// How long the caller may sleep. `None` when the links are idle.
    pub fn timeout(&self) -> Option<Duration> {
        let rests = self.resting.iter().map(|peer| self.peers[peer.index()].link.poll_timeout());
        let deadlines = self.opening.values().map(|opening| opening.due);
        let first = rests
            .flatten()
            .chain(deadlines)
            .chain(self.accept_at)
            .chain(self.lender.poll_timeout())
            .min();
        Some(first.filter(|_| !self.is_lost)?.saturating_duration_since(Instant::now()))
    }

    /// Something for the agent. After a notice the links keep trying all the same.
    pub fn poll_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    fn lose_log(&mut self, reason: String) {
        if !std::mem::replace(&mut self.is_lost, true) {
            self.reports.push_back(Report::LogLost(reason));
        }
    }

    fn work(&mut self) -> bool {
        let Station { host, rank } = self.station.clone();
        let state = (host.board(rank).started().incarnation, host.gates().routes.load(SeqCst));
        if self.surveyed.replace(state) != Some(state) {
            self.survey(state.1);
        }
        let cut_wanted = &host.signals(rank).cut_wanted;
        if cut_wanted.load(Acquire) && cut_wanted.swap(false, Acquire) {
            self.connections
                .iter()
                .for_each(|(_, connection)| socket::shut_down(&connection.socket));
        }
        let mut moved = self.accept();
        if std::mem::take(&mut self.is_asked) {
            self.lend();
        }
        self.lender.take_back(&mut self.busy);
        for peer in host.take_alerts(rank).chain(std::mem::take(&mut self.resting)) {
            self.tend(peer);
        }
        let overdue = self.opening.iter().filter(|(_, opening)| opening.due <= Instant::now());
        self.busy.extend(overdue.map(|(&key, _)| key));
        for key in std::mem::take(&mut self.busy) {
            moved |= self.drive(key);
        }
        moved || !self.busy.is_empty()
    }

    fn lend(&mut self) {
        while let Some(request) = self.lender.poll_request() {
            let index = request.peer.index();
            if self.peers.has_met(request.peer)
                && let Some(key) = self.peers[index].connection
            {
                let inbox = &mut self.peers[index].inbox;
                self.lender.grant(request, key, &mut self.connections[key], inbox);
            }
        }
    }

    /// Looks at every peer, and answers `routes` if that is news.
    fn survey(&mut self, routes: u64) {
        let Station { host, rank } = self.station.clone();
        // Meeting a peer revokes what an earlier daemon lent, and finishes what it was publishing.
        let inherits = self.rerouted.is_none() && self.local.incarnation > Incarnation(1);
        let is_news = self.rerouted.replace(routes) != Some(routes);
        for peer in host.ranks().filter(|&peer| peer != rank) {
            let is_linked = host.is_linked(rank, peer);
            if is_news && is_linked && host.reads_in_place(rank, peer) {
                self.take_over_from(peer);
            }
            let has_sent = || is_linked && host.head(rank, StreamId::To(peer)).is_some();
            let was_lent = || inherits && host.loan(rank, peer).is_outstanding();
            if self.peers.has_met(peer) || has_sent() || was_lent() {
                self.tend(peer);
            }
        }
        if is_news && host.settings.several_hosts {
            self.reports.push_back(Report::Rerouted { routes });
        }
    }

    /// Copies the stream of a neighbour that is leaving into the inbox, which no frame may then be
    /// on its way into. An inbox that was ever lent is whole already: the neighbour has come back.
    fn take_over_from(&mut self, neighbour: Rank) {
        let peer = self.peers.index_mut(neighbour.index());
        if let Some(key) = peer.connection {
            peer.handle_closed(key, Instant::now());
            self.busy.insert(key);
        }
        if peer.inbox.settle() {
            peer.inbox.take_over();
        }
    }

    /// Follows the peer from one incarnation to the next, and dials it when that is due.
    fn tend(&mut self, rank: Rank) {
        let before = self.peers.index_mut(rank.index()).connection;
        let peer = self.peers.refresh(rank);
        // A connection that is no longer the link's is closed unread when it is next driven.
        self.busy.extend(before);
        if peer.sent.has_begun() && self.station.host.is_linked(self.local.rank, rank) {
            peer.link.handle_use();
        }
        if let Some(port) = peer.link.poll_dial(Instant::now) {
            let address = self.addresses.choose(&self.station.host, rank, port);
            match TcpStream::connect(address).and_then(|stream| self.begin(stream, Some(rank))) {
                Ok(key) => self.peers[rank.index()].connection = Some(key),
                Err(error) => {
                    self.peers[rank.index()].link.handle_closed(Instant::now());
                    self.handle_failed_call(rank, &error);
                    self.make_room_after(&error);
                }
            }
        }
        if self.peers[rank.index()].link.poll_timeout().is_some() {
            self.resting.insert(rank);
        }
    }

    /// True if anything moved, or the connection ended.
    fn drive(&mut self, key: usize) -> bool {
        let Some(connection) = self.connections.get_mut(key) else { return false };
        let mut result =
            self.lender.drive(key, connection, &mut self.peers, &mut self.staging, &self.registry);
        if let (Ok(_), Some(opening)) = (&result, self.opening.get_mut(&key)) {
            match (connection.deadline(), connection.peer) {
                (None, Some(peer)) => {
                    self.addresses.handle_open(peer, opening.dialed);
                    self.opening.remove(&key);
                    self.busy.extend(self.latest.insert(peer, key));
                }
                (Some(deadline), _) if connection.socket.is_connected() => opening.due = deadline,
                _ if opening.due <= Instant::now() => result = Err(ErrorKind::TimedOut.into()),
                _ => {}
            }
        }
        match result {
            Ok(false) => return false,
            Ok(true) => _ = self.busy.insert(key),
            Err(error) => self.close(key, &error),
        }
        true
    }

    fn close(&mut self, key: usize, error: &io::Error) {
        let (mut connection, opening) = (self.connections.remove(key), self.opening.remove(&key));
        // Its events would outlast this descriptor if the rank has another.
        let _ = connection.socket.mute(true, &self.registry);
        self.lender.handle_closed(key);
        let Some(rank) = connection.peer else { return };
        let (local, current) = (self.local.rank, self.peers[rank.index()].connection);
        match (LinkError::of(error), opening) {
            (Some(LinkError::Gone), _) => {
                self.lose_log(format!("the log of rank {local} lacks what rank {rank} asks for"));
            }
            // The peer may have given up the connection that is kept, without our hearing of it.
            (Some(LinkError::Crossed), _) => {
                current.into_iter().for_each(|kept| self.connections[kept].probe());
            }
            (Some(_), None) => {
                self.notice(format!("rank {local} reconnects to rank {rank}: {error}"));
            }
            (_, Some(Opening { dialed: true, .. })) if current == Some(key) => {
                self.handle_failed_call(rank, error);
            }
            _ => {}
        }
        self.peers[rank.index()].handle_closed(key, Instant::now());
        self.tend(rank);
    }

    fn handle_failed_call(&mut self, rank: Rank, error: &io::Error) {
        self.reports.extend(self.addresses.handle_failure(rank, error).map(Report::Notice));
    }

    fn notice(&mut self, text: String) {
        self.reports.push_back(Report::Notice(text));
    }

    fn accept(&mut self) -> bool {
        if self.accept_at.is_none_or(|due| Instant::now() < due) {
            return false;
        }
        match self.listener.accept().and_then(|(stream, _)| self.begin(stream, None)) {
            Ok(_) => {
                self.evict_stranger_beyond(self.local.ranks as usize + SPARE_STRANGERS);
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
        let (key, now) = (self.connections.vacant_key(), Instant::now());
        let socket = Socket::new(stream, &self.registry, Token(self.first_token + 2 + key))?;
        self.opening.insert(key, Opening { dialed: dialed.is_some(), due: now + ANSWER_LIMIT });
        self.busy.insert(key);
        Ok(self.connections.insert(Connection::new(socket, dialed, handshake, now)))
    }

    fn make_room_after(&mut self, error: &io::Error) {
        if lacks_resources(error) && !self.evict_stranger_beyond(0) {
            self.notice(format!("rank {} cannot open a socket: {error}", self.local.rank));
        }
    }

    /// Closes the oldest unproven connection, if there are more than `allowed`.
    fn evict_stranger_beyond(&mut self, allowed: usize) -> bool {
        let strangers = || self.opening.keys().filter(|&&key| self.connections[key].peer.is_none());
        let oldest = strangers().min_by_key(|&&key| self.connections[key].deadline()).copied();
        let evicted = oldest.filter(|_| strangers().count() > allowed);
        evicted.map(|key| self.close(key, &ErrorKind::ConnectionAborted.into())).is_some()
    }
}
