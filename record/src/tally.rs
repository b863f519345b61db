//! Counting what streams hold. The same count is made when a log is written and when it is checked.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use undying_log::SEGMENT_BYTES;
use undying_log::archive::{self, Run};
use undying_protocol::determinant::Determinant;
use undying_protocol::label::Call;
use undying_protocol::message::{Flit, Header, Lane};
use undying_protocol::stream::{Record, StreamId};
use undying_protocol::{Class, Position, Rank};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub messages: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Count {
    #[inline]
    fn add_assign(&mut self, other: Count) {
        self.messages = self.messages.saturating_add(other.messages);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// The messages of each collective, by its code. Those of the program's own sends come first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByCall([Count; 32]);

impl ByCall {
    pub fn of(&self, call: Option<Call>) -> Count {
        self.0[call.map_or(0, |call| call as usize)]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub records: u64,
    /// The end of the last record.
    pub end: Position,
    /// The first stretch that is not there.
    pub gap: Option<(Position, Position)>,
    /// The first record that cannot follow those before it.
    pub disorder: Option<Position>,
    /// Without receipts, which are Undying's own.
    pub traffic: Count,
    pub receipts: u64,
    /// How many program-ordered messages were sent, and how many of those are in a gap.
    pub sent: u64,
    pub missing: u64,
    /// Payload that the messages so far still lack. `None` after a gap.
    owed: Option<u64>,
}

impl Tally {
    /// How many messages the receiver can have got. Only a lower bound if there is a gap.
    pub fn receivable(&self) -> u64 {
        self.traffic.messages.saturating_add(self.receipts).saturating_add(self.missing)
    }

    fn skip(&mut self, from: Position, to: Position) {
        self.gap.get_or_insert((from, to));
        self.owed = None;
    }

    /// False if the message cannot come here.
    #[inline]
    fn count(&mut self, header: &Header, payload: &[u8], by_call: &mut ByCall) -> bool {
        let count = Count { messages: 1, bytes: header.size as u64 };
        let mut fits = true;
        // A sender that died in mid-message may send others before it finishes that one.
        let unfinished = self.owed.unwrap_or(0);
        self.owed = Some(unfinished.saturating_add(count.bytes - payload.len() as u64));
        if header.envelope.class == Class::Receipt {
            self.receipts += 1;
            return fits;
        }
        self.traffic += count;
        by_call.0[header.label.call().map_or(0, |call| call as usize)] += count;
        if header.envelope.lane() == Lane::Program {
            let sequence = header.sequence.0;
            fits &= sequence == self.sent || sequence > self.sent && self.gap.is_some();
            self.missing += sequence.saturating_sub(self.sent);
            self.sent = self.sent.max(sequence + 1);
        }
        fits
    }
}

/// Whether a record at `start` can be the next after one that stops at `end`.
pub fn follows(end: Position, start: Position) -> bool {
    start == end || start.0 == end.0.next_multiple_of(SEGMENT_BYTES as u64)
}

/// The tallies of a job's streams, by owner and stream index.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tallies {
    pub streams: BTreeMap<(Rank, usize), Tally>,
    pub by_call: ByCall,
}

impl Tallies {
    pub fn of(&self, owner: Rank, stream: StreamId) -> Option<&Tally> {
        self.streams.get(&(owner, stream.index()))
    }

    /// Each stream of messages, with its sender and receiver.
    pub fn channels(&self) -> impl Iterator<Item = (Rank, Rank, &Tally)> {
        self.streams.iter().filter_map(|(&(owner, index), tally)| {
            match StreamId::from_index(index) {
                StreamId::To(peer) => Some((owner, peer, tally)),
                _ => None,
            }
        })
    }

    /// A stream's runs come in order.
    pub fn add(&mut self, run: Run, records: &[(Record, &[u8])]) {
        let tally = self.streams.entry((run.owner, run.stream.index())).or_default();
        if run.start < tally.end {
            tally.disorder.get_or_insert(run.start);
        } else if !follows(tally.end, run.start) {
            tally.skip(tally.end, run.start);
        }
        for &(record, body) in records {
            tally.end = record.end();
            if archive::is_padding(record) {
                tally.skip(record.start, record.end());
                continue;
            }
            tally.records += 1;
            let fits = match run.stream {
                StreamId::To(peer) => match Flit::parse(record, body, peer) {
                    Some(Flit::First(header, payload)) => {
                        tally.count(&header, payload, &mut self.by_call)
                    }
                    Some(Flit::Payload(payload)) => {
                        let size = payload.len() as u64;
                        let fits = tally.owed.map_or(tally.gap.is_some(), |owed| owed >= size);
                        tally.owed = tally.owed.map(|owed| owed.saturating_sub(size));
                        fits
                    }
                    Some(Flit::Parcel(_)) => true,
                    None => false,
                },
                StreamId::Matches | StreamId::Outcomes => {
                    Determinant::parse(record.word, body).is_some()
                }
                StreamId::Journal | StreamId::From(_) => true,
            };
            if !fits {
                tally.disorder.get_or_insert(record.start);
            }
        }
    }
}
