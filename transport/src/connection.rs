//! One socket's life: a handshake, then frames both ways.

use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use undying_log::{Bell, Reader};
use undying_protocol::Rank;
use undying_protocol::link::{Deframer, Handshake, Link, LinkError};

use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::socket::Socket;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// All that outlasts a connection to one peer.
pub struct Peer {
    pub link: Link,
    pub sent: Reader,
    pub inbox: Inbox,
    /// The key of the link's connection. Any other that names this peer is closed unread.
    pub connection: Option<usize>,
}

enum Phase {
    Opening { handshake: Box<Handshake>, deadline: Instant },
    Open { peer: Rank, deframer: Deframer, outbox: Outbox },
}

pub struct Connection {
    pub socket: Socket,
    /// The rank that was dialed, or that has proved itself. `None` for a stranger.
    pub peer: Option<Rank>,
    phase: Phase,
}

fn refused(error: LinkError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

impl Connection {
    pub fn new(socket: Socket, peer: Option<Rank>, handshake: Handshake) -> Connection {
        let deadline = Instant::now() + HANDSHAKE_LIMIT;
        Connection { socket, peer, phase: Phase::Opening { handshake: handshake.into(), deadline } }
    }

    /// When the handshake must be over. `None` once it is.
    pub fn deadline(&self) -> Option<Instant> {
        if let Phase::Opening { deadline, .. } = self.phase { Some(deadline) } else { None }
    }

    /// Does a bounded amount of work, and says whether there was any. `key` is this connection's.
    pub fn pump(&mut self, key: usize, peers: &mut [Peer], arrivals: &Bell) -> io::Result<bool> {
        if self.peer.is_some_and(|peer| peers[peer.index()].connection != Some(key)) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let Phase::Open { peer, deframer, outbox } = &mut self.phase else {
            return self.shake_hands(key, peers);
        };
        let (peer, socket) = (&mut peers[peer.index()], &mut self.socket);
        let sent =
            socket.is_writable() && outbox.flush(&mut peer.sent, |pieces| socket.write(pieces))?;
        if !socket.is_readable() {
            return Ok(sent);
        }
        let count = socket.read(deframer.room())?;
        deframer.handle_read(count);
        while let Some(frame) = deframer.poll_frame().map_err(refused)? {
            peer.inbox.scatter(frame).map_err(refused)?;
            arrivals.ring();
        }
        Ok(sent || count > 0)
    }

    fn shake_hands(&mut self, key: usize, peers: &mut [Peer]) -> io::Result<bool> {
        let Phase::Opening { handshake, deadline } = &mut self.phase else { return Ok(false) };
        let mut moved = 0;
        if handshake.wanted() > 0 {
            let mut room = vec![0; handshake.wanted()];
            moved = self.socket.read(&mut room)?;
            handshake.handle_input(&room[..moved]).map_err(refused)?;
            if let Some(proven) = handshake.poll_proven() {
                let peer = &mut peers[proven.peer.index()];
                peer.link.handle_proof(handshake.side(), proven.incarnation).map_err(refused)?;
                (peer.connection, self.peer) = (Some(key), Some(proven.peer));
            }
        }
        if let Some(peer) = handshake.poll_turn() {
            handshake.prove(peers[peer.index()].inbox.received());
        }
        if !handshake.poll_output().is_empty() {
            let count = self.socket.write(&[IoSlice::new(handshake.poll_output())])?;
            handshake.handle_written(count);
            moved += count;
        }
        match handshake.poll_proven() {
            Some(proven) if handshake.poll_output().is_empty() => {
                let (deframer, outbox) = (Deframer::default(), Outbox::new(proven.received));
                self.phase = Phase::Open { peer: proven.peer, deframer, outbox };
            }
            _ if Instant::now() >= *deadline => return Err(io::ErrorKind::TimedOut.into()),
            _ => {}
        }
        Ok(moved > 0)
    }
}
