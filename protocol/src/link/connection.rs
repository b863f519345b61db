//! One socket's life: a handshake, then frames both ways.

use std::io::{self, IoSlice};
use std::ops::IndexMut;
use std::time::{Duration, Instant};

use super::outbox::Outbox;
use super::{Deframer, Handshake, Inbox, Link, LinkError};
use crate::stream::StreamReader;
use crate::{Incarnation, Position, Rank};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// A byte stream that never blocks: a call that would has moved nothing.
pub trait Socket {
    /// False only if a read, or a write, would move nothing.
    fn is_readable(&self) -> bool;
    fn is_writable(&self) -> bool;

    /// Fills part of `room`, which is not empty. The end of the stream is an error.
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize>;

    /// Writes the start of `pieces`, which are not all empty.
    fn write(&mut self, pieces: &[IoSlice]) -> io::Result<usize>;
}

/// The local end of every link: a rank and its host.
pub trait Station {
    /// Whether what has just been chosen for sending may leave the host.
    fn may_send(&self) -> bool;

    /// Before this position the rank needs nothing of what `peer` sent, if `peer` has to be told.
    fn consumed(&self, peer: Rank) -> Position;

    /// What an incarnation of `peer` has said that it consumed.
    fn handle_consumed(&self, peer: Rank, incarnation: Incarnation, position: Position);

    /// Flits were published in an inbox.
    fn handle_arrival(&self);
}

/// All that outlasts a connection to one peer.
pub struct Peer<R, W> {
    pub link: Link,
    pub sent: R,
    pub inbox: W,
    /// The key of the link's connection. Any other that names this peer is closed unread.
    pub connection: Option<usize>,
}

impl<R, W: Inbox> Peer<R, W> {
    /// Continues what earlier incarnations received.
    pub fn reopen(link: Link, sent: R, mut inbox: W) -> Self {
        inbox.reopen();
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
    Open { peer: Rank, incarnation: Incarnation, deframer: Deframer, outbox: Outbox },
}

pub struct Connection<S> {
    pub socket: S,
    /// The rank that was dialed, or that has proved itself. `None` for a stranger.
    pub peer: Option<Rank>,
    phase: Phase,
}

pub(super) fn refused(error: LinkError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

impl<S: Socket> Connection<S> {
    pub fn new(socket: S, peer: Option<Rank>, handshake: Handshake, now: Instant) -> Self {
        let deadline = now + HANDSHAKE_LIMIT;
        Connection { socket, peer, phase: Phase::Opening { handshake: handshake.into(), deadline } }
    }

    /// When the handshake must be over. `None` once it is.
    pub fn deadline(&self) -> Option<Instant> {
        if let Phase::Opening { deadline, .. } = self.phase { Some(deadline) } else { None }
    }

    /// Finds out whether the other end is still there: if not, the connection soon fails.
    pub fn probe(&mut self) {
        if let Phase::Open { outbox, .. } = &mut self.phase {
            outbox.probe();
        }
    }

    /// Does a bounded amount of work, and says whether there was any. `key` is this connection's,
    /// and `peers` is by rank.
    pub fn pump<R: StreamReader, W: Inbox>(
        &mut self,
        key: usize,
        peers: &mut impl IndexMut<usize, Output = Peer<R, W>>,
        now: impl FnOnce() -> Instant,
        station: &impl Station,
    ) -> io::Result<bool> {
        if self.peer.is_some_and(|peer| peers[peer.index()].connection != Some(key)) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let Phase::Open { peer: rank, incarnation, deframer, outbox } = &mut self.phase else {
            return self.shake_hands(key, peers, now());
        };
        let (peer, socket) = (&mut peers[rank.index()], &mut self.socket);
        let consumed = station.consumed(*rank).min(peer.inbox.tail());
        let sent = socket.is_writable()
            && outbox.flush(
                &mut peer.sent,
                consumed,
                || station.may_send(),
                |pieces| socket.write(pieces),
            )?;
        if !socket.is_readable() {
            return Ok(sent);
        }
        let count = socket.read(deframer.room())?;
        deframer.handle_read(count);
        while let Some(frame) = deframer.poll_frame().map_err(refused)? {
            station.handle_consumed(*rank, *incarnation, frame.consumed);
            if !frame.bytes.is_empty() {
                peer.inbox.scatter(frame).map_err(refused)?;
                station.handle_arrival();
            }
        }
        Ok(sent || count > 0)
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
            moved = self.socket.read(&mut room)?;
            handshake.handle_input(&room[..moved]).map_err(refused)?;
            if let Some(proven) = handshake.poll_proven() {
                let peer = &mut peers[proven.peer.index()];
                self.peer = Some(proven.peer);
                peer.link.handle_proof(handshake.side(), proven.incarnation).map_err(refused)?;
                peer.connection = Some(key);
            }
        }
        if let Some(peer) = handshake.poll_turn() {
            handshake.prove(peers[peer.index()].inbox.tail());
        }
        if !handshake.poll_output().is_empty() {
            let count = self.socket.write(&[IoSlice::new(handshake.poll_output())])?;
            handshake.handle_written(count);
            moved += count;
        }
        match handshake.poll_proven() {
            Some(proven) if handshake.poll_output().is_empty() => {
                let (deframer, outbox) = (Deframer::default(), Outbox::new(proven.received));
                self.phase = Phase::Open {
                    peer: proven.peer,
                    incarnation: proven.incarnation,
                    deframer,
                    outbox,
                };
            }
            _ if now >= *deadline => return Err(io::ErrorKind::TimedOut.into()),
            _ => {}
        }
        Ok(moved > 0)
    }
}
