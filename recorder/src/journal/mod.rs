//! The journal: what the main thread got from the system, in the order in which it asked.
//!
//! ```text
//! clock read   | delta from that clock's last value: 52 | clock: 4 | kind |           no body
//! other event  | detail: 32 | size | kind |  subject, entry (both bincode), raw data
//! ```
//!
//! A body too large for one record goes first as `Part`s, numbered from 0, and the event's own record
//! ends it. Parts that no such record ends were cut short by a kill, and mean nothing.

mod clocks;
mod event;
mod jump;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bincode::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_log::{Pool, Reader, VolumeId, Writer};
use undying_protocol::Position;
use undying_protocol::stream::{MAX_BODY, Record, StreamId, StreamReader, StreamWriter, Word};

use crate::job;
use crate::memory::Span;

pub use clocks::{CLOCKS, Readings};
pub use event::{Ask, Event};
pub use jump::has_jumped;

/// The most that a process keeps before it is known to be the rank.
const MAX_PRIVATE_BYTES: usize = 256 << 20;
/// In a record's kind: its body begins in the parts before it.
const HAS_PARTS: u8 = 0x40;

static REPLAYING: AtomicBool = AtomicBool::new(false);

/// Whether events other than reads of the clock remain. Those alone bind the program to nothing.
#[inline]
pub fn is_replaying() -> bool {
    REPLAYING.load(Relaxed)
}

fn encoding() -> impl Options {
    bincode::options().with_limit(1 << 30).allow_trailing_bytes()
}

enum Sink {
    Shared(Writer),
    /// Nobody knows yet whether this process is the rank.
    Private {
        records: Vec<(Word, Box<[u8]>)>,
        bytes: usize,
    },
}

impl Sink {
    #[inline]
    fn append(&mut self, word: Word, body: &[u8]) {
        match self {
            Sink::Shared(writer) => writer.append(word, |into| into.copy_from_slice(body)),
            Sink::Private { records, bytes } => {
                *bytes += size_of::<(Word, Box<[u8]>)>() + body.len();
                if *bytes <= MAX_PRIVATE_BYTES {
                    records.push((word, body.into()));
                } else {
                    *records = Vec::new();
                }
            }
        }
    }
}

pub struct Journal {
    sink: Sink,
    pool: Arc<Pool>,
    reader: Reader,
    /// The end of the last event that was replayed.
    cursor: Position,
    /// The event to replay next; `None` once the journal is being written.
    next: Option<Record>,
    /// The same, reads of the clock aside.
    next_call: Option<Record>,
    /// The files whose logged reads and writes are left out; see `jump`.
    detached: Vec<Vec<u8>>,
    clocks: clocks::Clocks,
    staging: Vec<u8>,
}

fn new_reader() -> Reader {
    Reader::new(job::tether().host.clone(), job::tether().rank, StreamId::Journal)
}

#[inline]
fn event_at(reader: &mut Reader, mut at: Position) -> Option<Record> {
    loop {
        let record = reader.record(at)?;
        if record.word.kind() != Event::Part as u8 {
            return Some(record);
        }
        at = record.end();
    }
}

fn body_of(reader: &mut Reader, record: Record) -> Vec<u8> {
    reader.view(record.body(), record.word.body_size(), <[u8]>::to_vec)
}

/// The whole body of `event`, whose parts come at or after `from`.
fn whole_body(reader: &mut Reader, mut from: Position, event: Record) -> Vec<u8> {
    let mut body = Vec::new();
    while let Some(part) =
        reader.record(from).filter(|part| event.word.kind() & HAS_PARTS != 0 && *part != event)
    {
        if part.word.kind() == Event::Part as u8 {
            body.truncate(part.word.argument() as usize * MAX_BODY);
            body.append(&mut body_of(reader, part));
        }
        from = part.end();
    }
    body.append(&mut body_of(reader, event));
    body
}

fn decode<T: DeserializeOwned>(bytes: &mut &[u8]) -> T {
    encoding()
        .deserialize_from(bytes)
        .unwrap_or_else(|error| job::tether().abort(1, &format!("its journal is damaged: {error}")))
}

impl Journal {
    pub fn private() -> Journal {
        let tether = job::tether();
        Journal {
            sink: Sink::Private { records: Vec::new(), bytes: 0 },
            pool: Pool::new(tether.host.clone(), tether.rank, VolumeId::Journal),
            reader: new_reader(),
            cursor: Position::START,
            next: None,
            next_call: None,
            detached: Vec::new(),
            clocks: clocks::Clocks::default(),
            staging: Vec::new(),
        }
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Call in a process that has loaded an image, before [`Journal::replay_from`].
    pub fn reattach(&mut self) {
        self.pool = Journal::private().pool;
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.sink, Sink::Shared(_))
    }

    pub fn has_overflowed(&self) -> bool {
        matches!(self.sink, Sink::Private { bytes, .. } if bytes > MAX_PRIVATE_BYTES)
    }

    /// Replays what the rank's journal holds after `position`, then goes on writing it.
    pub fn replay_from(&mut self, position: Position) {
        let mut writer = Writer::new(self.pool.clone(), StreamId::Journal);
        writer.reopen();
        (self.sink, self.reader) = (Sink::Shared(writer), new_reader());
        self.advance(position);
        self.find_next_call();
    }

    /// Makes this process's record the rank's journal, in place of what that held.
    pub fn share(&mut self) -> std::io::Result<()> {
        self.pool.erase()?;
        let shared = Sink::Shared(Writer::new(self.pool.clone(), StreamId::Journal));
        if let Sink::Private { records, .. } = std::mem::replace(&mut self.sink, shared) {
            records.iter().for_each(|(word, body)| self.sink.append(*word, body));
        }
        Ok(())
    }

    /// Takes the record back, so that another process can become the rank.
    pub fn unshare(&mut self) {
        self.sink = Sink::Private { records: Vec::new(), bytes: 0 };
        let (mut reader, mut at) = (new_reader(), Position::START);
        while let Some(record) = reader.record(at) {
            self.sink.append(record.word, &body_of(&mut reader, record));
            at = record.end();
        }
    }

    /// Where a replay of the program's present state would begin.
    pub fn position(&self) -> Position {
        match &self.sink {
            Sink::Shared(writer) if self.next.is_none() => writer.tail(),
            _ => self.cursor,
        }
    }

    #[inline]
    fn advance(&mut self, to: Position) {
        (self.cursor, self.next) = (to, self.event_from(to));
        if self.next_call.is_some_and(|call| call.start < to) {
            self.find_next_call();
        }
    }

    fn find_next_call(&mut self) {
        self.next_call = self.next;
        while let Some(read) = self.next_call.filter(|next| next.word.kind() == Event::Clock as u8)
        {
            self.next_call = self.event_from(read.end());
        }
        REPLAYING.store(self.next_call.is_some(), Relaxed);
    }

    pub fn record(
        &mut self,
        ask: Ask,
        entry: &impl Serialize,
        data: impl IntoIterator<Item = Span>,
    ) {
        if self.next.is_some() {
            // This is one of the extra calls that follow a jump.
            return;
        }
        self.staging.clear();
        encoding()
            .serialize_into(&mut self.staging, &(ask.subject, entry))
            .expect("entries are small");
        let mut parts = 0;
        let mut spill = |staging: &mut Vec<u8>| {
            while staging.len() > MAX_BODY {
                self.sink.append(
                    Word::with_body(Event::Part as u8, parts, MAX_BODY),
                    &staging[..MAX_BODY],
                );
                staging.drain(..MAX_BODY);
                parts += 1;
            }
        };
        spill(&mut self.staging);
        for span in data {
            for chunk in span.bytes().chunks(MAX_BODY) {
                self.staging.extend_from_slice(chunk);
                spill(&mut self.staging);
            }
        }
        let kind = ask.event as u8 | if parts > 0 { HAS_PARTS } else { 0 };
        self.sink.append(Word::with_body(kind, ask.detail, self.staging.len()), &self.staging);
    }

    /// The logged entry and data, or `None` if the call is to be made.
    pub fn replay<T: DeserializeOwned>(&mut self, ask: Ask) -> Option<(T, Vec<u8>)> {
        if self.may_be_extra() && !self.find_after_jump(ask) {
            return None;
        }
        self.skip_clock_reads();
        if self.next.is_none() {
            job::stop_if_solo(|| ask.describe());
        }
        self.replay_next(ask)
    }

    fn replay_next<T: DeserializeOwned>(&mut self, ask: Ask) -> Option<(T, Vec<u8>)> {
        let record = self.next?;
        let mut body = whole_body(&mut self.reader, self.cursor, record);
        let mut rest = &body[..];
        let subject: Vec<u8> = if rest.is_empty() { Vec::new() } else { decode(&mut rest) };
        let (kind, detail) = (
            record.word.kind() & !HAS_PARTS,
            if body.is_empty() { 0 } else { record.word.argument() },
        );
        if (kind, detail, &subject[..]) != (ask.event as u8, ask.detail, ask.subject) {
            let event = format!("the system call at offset {} of its journal", record.start);
            job::diverge(event, event::describe(kind, &subject, detail), ask.describe());
        }
        let entry = decode(&mut rest);
        body.drain(..body.len() - rest.len());
        if !jump::is_last_before_jump(record) {
            self.advance(record.end());
        }
        Some((entry, body))
    }

    /// Says that `ask` is about to be tried, for a call that cannot simply be made again after a kill.
    /// Its outcome must be recorded next.
    pub fn attempt(&mut self, ask: Ask, plan: &impl Serialize) {
        self.record(ask.attempt(), plan, None);
    }

    /// Says that the attempt before the last kill had no effect.
    pub fn abandon(&mut self) {
        self.record(Ask::new(Event::Abandoned, &[]), &(), None);
    }

    /// The plan of the logged attempt. If the replay then ends, nobody knows whether it had effect.
    pub fn replay_attempt<T: DeserializeOwned>(&mut self, ask: Ask) -> Option<T> {
        loop {
            let (plan, _) = self.replay(ask.attempt())?;
            match self.next {
                Some(next) if next.word.kind() == Event::Abandoned as u8 => {
                    self.advance(next.end())
                }
                _ => return Some(plan),
            }
        }
    }

    /// The subjects and entries of the events still to be replayed whose kind and detail are `wanted`.
    fn upcoming_where<T: DeserializeOwned>(
        &mut self,
        wanted: impl Fn(u8, u32) -> bool,
    ) -> impl Iterator<Item = (Vec<u8>, T)> {
        let mut at = self.cursor;
        std::iter::from_fn(move || {
            self.next?;
            loop {
                let record =
                    self.event_from(at).filter(|&record| !jump::is_last_before_jump(record))?;
                let from = std::mem::replace(&mut at, record.end());
                if wanted(record.word.kind() & !HAS_PARTS, record.word.argument()) {
                    return Some(decode(&mut &whole_body(&mut self.reader, from, record)[..]));
                }
            }
        })
    }

    /// The entries of the `event`s that are still to be replayed.
    pub fn upcoming<T: DeserializeOwned>(&mut self, event: Event) -> impl Iterator<Item = T> {
        self.upcoming_where(move |kind, _| kind == event as u8).map(|(_, entry)| entry)
    }

    /// The same for those that also have the subject of `ask`.
    pub fn upcoming_like<T: DeserializeOwned>(&mut self, ask: Ask) -> impl Iterator<Item = T> {
        let events = self.upcoming_where(move |kind, _| kind == ask.event as u8);
        events.filter(move |(subject, _)| subject == ask.subject).map(|(_, entry)| entry)
    }

    /// The plans of the attempts still to be replayed that have the event and subject of `ask`.
    pub fn upcoming_attempts<T: DeserializeOwned>(&mut self, ask: Ask) -> impl Iterator<Item = T> {
        let attempts = self.upcoming_where(move |kind, detail| {
            kind == Event::Attempt as u8 && detail as u8 == ask.event as u8
        });
        attempts.filter(move |(subject, _)| subject == ask.subject).map(|(_, plan)| plan)
    }
}
