//! Streams in vectors. Unlike the real log they are trimmed to the byte, so that a floor that is
//! only slightly too high shows at once.

use std::rc::Rc;

use undying_protocol::custody::Piece;
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::{
    PADDING, Record, StreamId, StreamReader, StreamWriter, WORD_BYTES, Word,
};
use undying_protocol::{Position, Rank};

use crate::Count;
use crate::machine::{Actor, Machine};

/// Stands for the unused end of a segment: the next record does not start where the last ended.
const GAP: Word = Word::inline(PADDING, 0);

#[derive(Clone, Default)]
pub struct Stream {
    pub bytes: Vec<u8>,
    /// Its receiver has seen this much. The rest may seem to be published later than it was.
    pub seen: Position,
    pub trimmed: Position,
    /// A cut was made here, so the record before it no longer grows.
    sealed: Position,
}

impl Stream {
    pub fn tail(&self) -> Position {
        Position(self.bytes.len() as u64)
    }

    pub fn seal(&mut self) -> Position {
        self.sealed = self.tail();
        self.sealed
    }

    pub fn records(&self, from: Position) -> impl Iterator<Item = (Record, &[u8])> {
        let records = std::iter::successors(self.record(from), |last| self.record(last.end()));
        records.map(|it| (it, &self.bytes[it.body().0 as usize..][..it.word.body_size()]))
    }

    /// Adds what another copy has beyond this one's end.
    pub fn continue_with(&mut self, copy: &Stream) {
        self.bytes.extend(copy.bytes.get(self.bytes.len()..).unwrap_or_default());
    }

    /// Adds what a piece has of these determinants. False if that would leave some out.
    pub fn merge(&mut self, piece: &Piece) -> bool {
        if piece.follows > self.tail() {
            return false;
        }
        while self.tail() < piece.start {
            self.bytes.extend(GAP.0.to_le_bytes());
        }
        let known = self.bytes.len() - piece.start.0 as usize;
        self.bytes.extend(piece.bytes.get(known..).unwrap_or_default());
        true
    }

    fn record(&self, mut start: Position) -> Option<Record> {
        loop {
            match Word(u64::from_le_bytes(*self.bytes.get(start.0 as usize..)?.first_chunk()?)) {
                GAP => start = start.plus(WORD_BYTES),
                word => return Some(Record { word, start }),
            }
        }
    }
}

#[derive(Clone)]
pub struct Reader {
    machine: Rc<Machine>,
    owner: Rank,
    stream: StreamId,
    /// The rank that waits for these messages, if another process writes them.
    receiver: Option<Rank>,
    limit: Position,
}

impl Reader {
    pub fn new(machine: &Rc<Machine>, owner: Rank, stream: StreamId) -> Reader {
        Reader { machine: machine.clone(), owner, stream, receiver: None, limit: Position::END }
    }

    pub fn for_receiver(self, receiver: Option<Rank>) -> Reader {
        Reader { receiver, ..self }
    }

    pub fn up_to(self, limit: Position) -> Reader {
        Reader { limit, ..self }
    }

    fn check_is_kept(&self, stream: &Stream, at: Position) {
        if at < stream.trimmed && at >= self.machine.kept_for_prologue(self.owner, self.stream) {
            self.machine.violate(format!(
                "{:?} of rank {} was trimmed to {}, and then read at {at}",
                self.stream, self.owner, stream.trimmed
            ));
        }
    }
}

impl StreamReader for Reader {
    fn record(&mut self, at: Position) -> Option<Record> {
        let mut streams = self.machine.streams.borrow_mut();
        let stream = streams.get_mut(&(self.owner, self.stream)).filter(|_| at < self.limit)?;
        self.check_is_kept(stream, at);
        let record = stream.record(at).filter(|record| record.start < self.limit)?;
        if let Some(receiver) = self.receiver.filter(|_| record.start >= stream.seen) {
            if self.machine.is_rough() {
                self.machine.ring(Actor::Rank(receiver));
                return None;
            }
            stream.seen = record.end();
        }
        Some(record)
    }

    fn view<T>(&mut self, at: Position, size: usize, mut visit: impl FnMut(&[u8]) -> T) -> T {
        let streams = self.machine.streams.borrow();
        let stream = &streams[&(self.owner, self.stream)];
        self.check_is_kept(stream, at);
        visit(&stream.bytes[at.0 as usize..][..size])
    }

    /// An outbox views frames that it has sent along with those that it has not. They lie in one
    /// segment, which the real log keeps while its last byte is needed.
    fn view_once<T>(
        &mut self,
        at: Position,
        size: usize,
        visit: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let streams = self.machine.streams.borrow();
        let stream = &streams[&(self.owner, self.stream)];
        self.check_is_kept(stream, at.plus(size - 1));
        Some(visit(&stream.bytes[at.0 as usize..][..size]))
    }
}

#[derive(Clone)]
pub struct Writer {
    machine: Rc<Machine>,
    owner: Rank,
    stream: StreamId,
    tail: Position,
}

impl Writer {
    pub fn new(machine: &Rc<Machine>, owner: Rank, stream: StreamId) -> Writer {
        Writer { machine: machine.clone(), owner, stream, tail: Position::START }
    }

    /// Makes the next record land at `start`. False if that is behind the tail.
    pub fn place_at(&mut self, start: Position) -> bool {
        while self.tail < start && self.machine.is_alive() {
            self.publish(GAP, |_| ());
        }
        self.tail == start
    }

    fn publish(&mut self, word: Word, fill: impl FnOnce(&mut [u8])) {
        let (machine, was_alive) = (&self.machine, self.machine.is_alive());
        if !machine.may_write() {
            machine.count(Count::TornWrites, was_alive.into());
            let is_payload = matches!(self.stream, StreamId::To(_)) && word.kind() == 0x30;
            return machine.count(Count::TornMessages, (was_alive && is_payload).into());
        }
        let mut stream = machine.stream(self.owner, self.stream);
        if stream.tail() != self.tail {
            machine.violate(format!("{:?} of rank {} was overwritten", self.stream, self.owner));
        }
        let body = stream.bytes.len() + WORD_BYTES;
        stream.bytes.extend(word.0.to_le_bytes());
        stream.bytes.resize(body - WORD_BYTES + word.record_size(), 0);
        fill(&mut stream.bytes[body..][..word.body_size()]);
        self.tail = stream.tail();
        machine.count(Count::LogBytes, word.record_size() as u64);
    }
}

impl StreamWriter for Writer {
    fn tail(&self) -> Position {
        self.tail
    }

    fn reopen(&mut self) {
        let streams = self.machine.streams.borrow();
        self.tail = streams.get(&(self.owner, self.stream)).map_or(Position::START, Stream::tail);
    }

    fn append(&mut self, word: Word, fill: impl FnOnce(&mut [u8])) {
        let is_copy = matches!(self.stream, StreamId::From(_));
        if !is_copy && self.machine.is_rough() && self.machine.chance(300) {
            self.publish(GAP, |_| ());
        }
        self.publish(word, fill);
    }

    fn amend(&mut self, word: Word) -> bool {
        let mut stream = self.machine.stream(self.owner, self.stream);
        if stream.sealed == self.tail {
            return false;
        }
        if self.machine.may_write() {
            stream.bytes[self.tail.0 as usize - WORD_BYTES..]
                .copy_from_slice(&word.0.to_le_bytes());
        }
        true
    }
}
