//! Sockets in memory, which move any part of what they are given.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::rc::Rc;

use undying_protocol::{Incarnation, Rank, link};

use crate::Count;
use crate::hosts::HostId;
use crate::machine::{Actor, Machine};

/// How much may be in flight in each direction.
const CAPACITY: usize = 24 << 10;

/// A daemon in one of its lives.
pub type Holder = (Rank, Incarnation);

#[derive(Default)]
struct Wire {
    /// What is on its way to each end.
    bytes: [VecDeque<u8>; 2],
    is_closed: bool,
}

pub struct Socket {
    machine: Rc<Machine>,
    wire: Rc<RefCell<Wire>>,
    end: usize,
    /// The hosts of this end and of the other.
    hosts: [HostId; 2],
    /// Who really holds the other end, whatever it says.
    pub far: Holder,
}

impl Socket {
    pub fn pair(machine: &Rc<Machine>, holders: [Holder; 2]) -> [Socket; 2] {
        let wire = Rc::<RefCell<Wire>>::default();
        [0, 1].map(|end| Socket {
            machine: machine.clone(),
            wire: wire.clone(),
            end,
            hosts: [end, 1 - end]
                .map(|end| machine.map.host_of(holders[end].0).expect("it listens")),
            far: holders[1 - end],
        })
    }

    /// Breaks the connection, and loses what was in flight.
    pub fn cut(&self) {
        self.wire.replace(Wire { is_closed: true, ..Wire::default() });
        self.machine.ring(Actor::Daemon(self.far.0));
        self.machine.note(Count::Cuts, self.far);
    }

    /// Damages what is on its way to this end.
    pub fn flip_bit(&self) {
        let bytes = &mut self.wire.borrow_mut().bytes[self.end];
        if !bytes.is_empty() {
            // Headers are a small part of the bytes, and the most interesting.
            let reach = if self.machine.chance(500) { link::HEADER_BYTES } else { usize::MAX };
            let index = self.machine.below(bytes.len().min(reach));
            bytes[index] ^= 1 << self.machine.below(8);
            self.machine.note(Count::FlippedBits, (self.far, index));
        }
    }

    fn portion(&self, most: usize) -> usize {
        if most > 1 && self.machine.is_rough() { 1 + self.machine.below(most) } else { most }
    }
}

impl link::Socket for Socket {
    fn is_readable(&self) -> bool {
        let wire = self.wire.borrow();
        (wire.is_closed || !wire.bytes[self.end].is_empty())
            && !self.machine.map.is_stalled(self.hosts)
    }

    fn is_writable(&self) -> bool {
        self.wire.borrow().bytes[1 - self.end].len() < CAPACITY
            && self.machine.map.may_send(self.hosts)
    }

    /// What a dead daemon had written can still be read.
    fn read(&mut self, pieces: &mut [IoSliceMut]) -> io::Result<usize> {
        if self.machine.map.is_stalled(self.hosts) {
            return Ok(0);
        }
        let Wire { bytes, is_closed } = &mut *self.wire.borrow_mut();
        let bytes = &mut bytes[self.end];
        if bytes.is_empty() && *is_closed {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if bytes.len() >= CAPACITY {
            self.machine.ring(Actor::Daemon(self.far.0));
        }
        let room = pieces.iter().map(|piece| piece.len()).sum::<usize>();
        let count = self.portion(room.min(bytes.len()));
        let mut left = count;
        for piece in pieces {
            let size = piece.len().min(left);
            bytes.read_exact(&mut piece[..size])?;
            left -= size;
        }
        Ok(count)
    }

    fn write(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        if !self.machine.map.may_send(self.hosts) {
            return Ok(0);
        }
        let Wire { bytes, is_closed } = &mut *self.wire.borrow_mut();
        // As with TCP, a writer does not learn at once that the other end has gone.
        if !self.machine.may_write() || *is_closed && self.machine.chance(500) {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let bytes = &mut bytes[1 - self.end];
        let offered = pieces.iter().map(|piece| piece.len()).sum::<usize>();
        let count = self.portion(offered.min(CAPACITY - bytes.len()));
        // What is written after a cut never arrives.
        let end = bytes.len() + if *is_closed { 0 } else { count };
        for piece in pieces {
            bytes.extend(&piece[..piece.len().min(end - bytes.len())]);
        }
        self.machine.ring(Actor::Daemon(self.far.0));
        Ok(count)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.wire.borrow_mut().is_closed = true;
        self.machine.ring(Actor::Daemon(self.far.0));
    }
}
