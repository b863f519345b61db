//! One socket's life: a handshake, then frames both ways.

use std::io::{self, IoSlice, IoSliceMut};
use std::ops::IndexMut;
use std::time::{Duration, Instant};

use super::{Channel, Handshake, Inbox, Link, Sent, Station};
use crate::stream::StreamReader;
use crate::{Incarnation, Rank};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// A byte stream that never blocks: a call that would has moved nothing.
pub trait Socket {
    /// False only if a read, or a write, would move nothing.
    fn is_readable(&self) -> bool;
    fn is_writable(&self) -> bool;

    /// Fills the start of `pieces`, which are not empty. The end of the stream is an error.
    fn read(&mut self, pieces: &mut [IoSliceMut]) -> io::Result<usize>;

    /// Writes the start of `pieces`, which are not all empty.
    fn write(&mut self, pieces: &[IoSlice]) -> io::Result<usize>;
}

/// All that outlasts a connection to one peer.
pub struct Peer<R, W> {
    pub link: Link,
    pub sent: R,
    pub inbox: W,
    /// The key of the link's connection. Any other that names this peer is closed unread.
    pub connection: Option<usize>,
}

impl<R, W> Peer<R, W> {
    pub fn new(link: Link, sent: R, inbox: W) -> Self {
        Peer { link, sent, inbox, connection: None }
    }

    /// Takes the launcher's word on the peer, and gives up a connection to an earlier incarnation.
    pub fn handle_address(&mut self, incarnation: Incarnation, port: Option<u16>) {
        if self.link.handle_address(incarnation, port).is_err() {
            self.connection = None;
        }
    }

    /// A connection that named this peer has failed or ended.
    pub fn handle_closed(&mut self, key: usize, now: Instant) {
        if self.connection.take_if(|current| *current == key).is_some() {
            self.link.handle_closed(now);
        }
    }
}

enum Phase {
    Opening { handshake: Box<Handshake>, deadline: Instant },
    Open(Channel),
}

pub struct Connection<S> {
    pub socket: S,
    /// The rank that was dialed, or that has proved itself. `None` for a stranger.
    pub peer: Option<Rank>,
    phase: Phase,
    is_doubted: bool,
    has_backlog: bool,
}

impl<S: Socket> Connection<S> {
    pub fn new(socket: S, peer: Option<Rank>, handshake: Handshake, now: Instant) -> Self {
        let deadline = now + HANDSHAKE_LIMIT;
        let phase = Phase::Opening { handshake: handshake.into(), deadline };
        Connection { socket, peer, phase, is_doubted: false, has_backlog: false }
    }

    /// When the handshake must be over. `None` once it is.
    pub fn deadline(&self) -> Option<Instant> {
        if let Phase::Opening { deadline, .. } = self.phase { Some(deadline) } else { None }
    }

    /// Finds out whether the other end is still there: if not, the connection soon fails.
    pub fn probe(&mut self) {
        self.is_doubted = true;
    }

    /// `None` until the handshake is over.
    pub fn channel(&mut self) -> Option<&mut Channel> {
        if let Phase::Open(channel) = &mut self.phase { Some(channel) } else { None }
    }

    /// Whether the last [`Connection::pump`] may have left something unsent.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    /// Does a bounded amount of work, and says whether there was any. `key` is this connection's,
    /// and `peers` is by rank.
    pub fn pump<R: StreamReader, W: Inbox>(
        &mut self,
        key: usize,
        peers: &mut impl IndexMut<usize, Output = Peer<R, W>>,
        now: impl FnOnce() -> Instant,
        staging: &mut [u8],
        station: &impl Station,
    ) -> io::Result<bool> {
        if self.peer.is_some_and(|peer| peers[peer.index()].connection != Some(key)) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let Phase::Open(channel) = &mut self.phase else {
            return self.shake_hands(key, peers, now());
        };
        let peer = &mut peers[self.peer.expect("it has proved itself").index()];
        let mut sent = Sent { any: false, all: false };
        if self.socket.is_writable() {
            if std::mem::take(&mut self.is_doubted) {
                channel.probe();
            }
            sent = channel.send(&mut self.socket, &mut peer.sent, peer.inbox.tail(), station)?;
        }
        self.has_backlog = !sent.all;
        let received = self.socket.is_readable()
            && channel.receive(&mut self.socket, &mut peer.inbox, staging, station)?;
        Ok(sent.any || received)
    }

    fn shake_hands<R, W: Inbox>(
        &mut self,
        key: usize,
        peers: &mut impl IndexMut<usize, Output = Peer<R, W>>,
        now: Instant,
    ) -> io::Result<bool> {
        let Phase::Opening { handshake, deadline } = &mut self.phase else { return Ok(false) };
        let mut moved = 0;
        if handshake.wanted() > 0 {
            let mut room = vec![0; handshake.wanted()];
            moved = self.socket.read(&mut [IoSliceMut::new(&mut room)])?;
            handshake.handle_input(&room[..moved])?;
            if let Some(proven) = handshake.poll_proven() {
                let peer = &mut peers[proven.peer.index()];
                self.peer = Some(proven.peer);
                peer.link.handle_proof(handshake.side(), proven.incarnation)?;
                peer.connection = Some(key);
            }
        }
        if let Some(peer) = handshake.poll_turn()
            && peers[peer.index()].inbox.settle()
        {
            handshake.prove(peers[peer.index()].inbox.tail());
        }
        if !handshake.poll_output().is_empty() {
            let count = self.socket.write(&[IoSlice::new(handshake.poll_output())])?;
            handshake.handle_written(count);
            moved += count;
        }
        match handshake.poll_proven() {
            Some(proven)
                if handshake.poll_turn().is_none() && handshake.poll_output().is_empty() =>
            {
                self.phase = Phase::Open(Channel::new(proven));
            }
            _ if now >= *deadline => return Err(io::ErrorKind::TimedOut.into()),
            _ => {}
        }
        Ok(moved > 0)
    }
}
