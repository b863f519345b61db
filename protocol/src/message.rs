//! Messages as flit vectors. A small message is one flit; a larger one is a header flit and then
//! payload flits, published one by one, so that the receiver copies while the sender still writes.
//!
//! ```text
//! whole    | word: tag, class | context | sequence | payload ... |
//! header   | word: tag, class | context | sequence | size        |
//! payload  | word: 0          | payload ...                      |
//! resumed  | word: message    | payload ...                      |
//! parcel   | word: 1          | determinants ...                 |
//! ```
//!
//! The top 16 bits of the sequence's word hold the message's [`Label`].
//!
//! A message's flits are adjacent, unless its sender died among them. The next incarnation may then
//! send others before it has regenerated this one, so the flits that it adds name their message.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::label::Label;
use crate::stream::{Record, StreamReader, StreamWriter, WORD_BYTES, Word};
use crate::{Context, Payload, Position, Rank, Sequence, Tag};

/// The most payload that one flit carries.
pub const FLIT_BYTES: usize = 16 << 10;

const WHOLE: u8 = 0x10;
const HEADER: u8 = 0x20;
const PAYLOAD: u8 = 0x30;
/// In place of a message's name: the flit holds a [`crate::custody::Parcel`], and receivers pass over it.
const PARCEL: u32 = 1;
const SYNCHRONOUS: u8 = 0x08;
const CLASS_BITS: u8 = 0x03;
const IDENTITY_BYTES: usize = 16;
const SEQUENCE_BITS: u32 = 48;

/// What a message is for. A receive matches only its own class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Class {
    Point,
    /// A step of a blocking collective.
    Collective,
    /// A step of a nonblocking collective. Its context and tag name the operation.
    Background,
    /// Says that a synchronous send was matched. Its context holds that send's sequence.
    Receipt,
}

impl Class {
    #[inline]
    pub(crate) fn from_bits(bits: u8) -> Class {
        match bits & CLASS_BITS {
            0 => Class::Point,
            1 => Class::Collective,
            2 => Class::Background,
            _ => Class::Receipt,
        }
    }
}

/// An address: `peer` is the receiver to the sender, and the sender to the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub peer: Rank,
    pub context: Context,
    pub tag: Tag,
    pub class: Class,
}

/// A run of messages whose order does not depend on timing. How lanes interleave does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Program,
    Background(Context, Tag),
    Receipt(Sequence),
}

impl Envelope {
    #[inline]
    pub fn lane(&self) -> Lane {
        match self.class {
            Class::Point | Class::Collective => Lane::Program,
            Class::Background => Lane::Background(self.context, self.tag),
            Class::Receipt => Lane::Receipt(Sequence(self.context.0)),
        }
    }
}

/// Everything about a message but its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub envelope: Envelope,
    pub sequence: Sequence,
    /// The sender waits for a receipt.
    pub synchronous: bool,
    pub size: usize,
    pub label: Label,
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Envelope { context, tag, class, .. } = self.envelope;
        match class {
            Class::Point => write!(f, "{} bytes with tag {tag}", self.size)?,
            Class::Collective | Class::Background => {
                let call = self.label.call().map_or("a collective", |call| call.name());
                write!(f, "{} bytes of {call}", self.size)?
            }
            Class::Receipt => return write!(f, "the receipt for message {context}"),
        }
        write!(f, " on communicator {:#x}", context.0)
    }
}

impl Header {
    #[inline]
    fn word(&self, form: u8, body_size: usize) -> Word {
        let flags = self.envelope.class as u8 | if self.synchronous { SYNCHRONOUS } else { 0 };
        Word::with_body(form | flags, self.envelope.tag.0 as u32, body_size)
    }

    #[inline]
    fn write_identity(&self, body: &mut [u8]) {
        body[..8].copy_from_slice(&self.envelope.context.0.to_le_bytes());
        let labelled = u64::from(self.label.0) << SEQUENCE_BITS | self.sequence.0;
        body[8..IDENTITY_BYTES].copy_from_slice(&labelled.to_le_bytes());
    }

    /// Publishes the message's first flit, and returns how much of the payload went with it.
    #[inline(always)]
    pub fn append(
        &self,
        writer: &mut impl StreamWriter,
        payload: &(impl Payload + ?Sized),
    ) -> usize {
        if self.size <= FLIT_BYTES {
            writer.append(
                self.word(WHOLE, IDENTITY_BYTES + self.size),
                #[inline(always)]
                |body| {
                    self.write_identity(body);
                    if self.size > 0 {
                        payload.read(0, &mut body[IDENTITY_BYTES..]);
                    }
                },
            );
            return self.size;
        }
        writer.append(self.word(HEADER, IDENTITY_BYTES + 8), |body| {
            self.write_identity(body);
            body[IDENTITY_BYTES..].copy_from_slice(&(self.size as u64).to_le_bytes());
        });
        0
    }
}

/// Publishes the payload flit that starts at `offset`, and returns its size. `resumes` is the
/// message, if an earlier incarnation began it.
pub(crate) fn append_flit(
    writer: &mut impl StreamWriter,
    payload: &(impl Payload + ?Sized),
    offset: usize,
    resumes: Option<&Logged>,
) -> usize {
    let size = FLIT_BYTES.min(payload.size() - offset);
    let name = resumes.map_or(0, Logged::name);
    writer.append(Word::with_body(PAYLOAD, name, size), |body| payload.read(offset, body));
    size
}

pub(crate) fn append_parcel(writer: &mut impl StreamWriter, encoded: &[u8]) {
    let word = Word::with_body(PAYLOAD, PARCEL, encoded.len());
    writer.append(word, |body| body.copy_from_slice(encoded));
}

/// The words of the flits that carry the first `size` bytes of a payload.
pub(crate) fn payload_words(size: usize) -> impl Iterator<Item = Word> {
    let flit = move |offset| Word::with_body(PAYLOAD, 0, FLIT_BYTES.min(size - offset));
    (0..size).step_by(FLIT_BYTES).map(flit)
}

/// What one record of a message stream is, for readers of stored streams, which trust nothing.
pub enum Flit<'b> {
    /// With the payload, if that is small.
    First(Header, &'b [u8]),
    Payload(&'b [u8]),
    /// Encoded pieces of the determinants of the sender's host.
    Parcel(&'b [u8]),
}

/// One record, as a stream.
struct Lone<'b>(Record, &'b [u8]);

impl StreamReader for Lone<'_> {
    #[inline]
    fn record(&mut self, _: Position) -> Option<Record> {
        Some(self.0)
    }

    #[inline]
    fn view<T>(&mut self, _: Position, size: usize, mut visit: impl FnMut(&[u8]) -> T) -> T {
        visit(&self.1[..size])
    }
}

impl<'b> Flit<'b> {
    /// `None` if no sender writes such a record.
    #[inline]
    pub fn parse(record: Record, body: &'b [u8], peer: Rank) -> Option<Flit<'b>> {
        let payload = match record.word.kind() & !(SYNCHRONOUS | CLASS_BITS) {
            WHOLE => body.get(IDENTITY_BYTES..)?,
            HEADER if body.len() == IDENTITY_BYTES + 8 => &[],
            _ if record.word.kind() != PAYLOAD => return None,
            _ if record.word.argument() == PARCEL => return Some(Flit::Parcel(body)),
            _ => return Some(Flit::Payload(body)),
        };
        let mut start = record.start;
        Some(Flit::First(Logged::find(&mut Lone(record, body), peer, &mut start)?.header, payload))
    }
}

/// A message in a stream. Its later flits may not be published yet.
#[derive(Clone, Copy, Debug)]
pub struct Logged {
    pub header: Header,
    pub first: Record,
}

impl Logged {
    /// The next message at or after `cursor`, which moves over any payload flits before it.
    #[inline(always)]
    pub fn find(
        reader: &mut impl StreamReader,
        peer: Rank,
        cursor: &mut Position,
    ) -> Option<Logged> {
        let mut first = reader.record(*cursor)?;
        while first.word.kind() == PAYLOAD {
            *cursor = first.end();
            first = reader.record(*cursor)?;
        }
        let kind = first.word.kind();
        let whole = kind & PAYLOAD == WHOLE;
        let fields = if whole { IDENTITY_BYTES } else { IDENTITY_BYTES + 8 };
        let (context, labelled, size) = reader.view(first.body(), fields, |body| {
            let field = |index: usize| u64::from_le_bytes(body.as_chunks().0[index]);
            let size =
                if whole { first.word.body_size() - IDENTITY_BYTES } else { field(2) as usize };
            (Context(field(0)), field(1), size)
        });
        let class = Class::from_bits(kind);
        let sequence = Sequence(labelled & ((1 << SEQUENCE_BITS) - 1));
        let label = Label((labelled >> SEQUENCE_BITS) as u16);
        let envelope = Envelope { peer, context, tag: Tag(first.word.argument() as i32), class };
        let header =
            Header { envelope, sequence, synchronous: kind & SYNCHRONOUS != 0, size, label };
        Some(Logged { header, first })
    }

    #[inline]
    pub fn is_whole(&self) -> bool {
        self.first.word.kind() & PAYLOAD == WHOLE
    }

    /// Tells it from any other message of the stream that is unfinished at the same time. Never 0.
    #[inline]
    fn name(&self) -> u32 {
        (self.first.start.0 / WORD_BYTES as u64) as u32 | 1 << 31
    }

    /// Where the payload lies, if it came in the first flit.
    #[inline(always)]
    pub fn payload(&self) -> Option<Position> {
        self.is_whole().then(|| self.first.body().plus(IDENTITY_BYTES))
    }

    #[inline]
    pub fn flits(&self) -> Flits {
        let whole = self.payload();
        let (next, size, name) = (self.first.end(), self.header.size, self.name());
        Flits { whole, next, offset: 0, size, name, adjacent: true }
    }
}

/// A cursor over one message's payload.
#[derive(Clone, Copy, Debug)]
pub struct Flits {
    /// Where the payload lies, if it came in the first flit.
    whole: Option<Position>,
    next: Position,
    offset: usize,
    size: usize,
    name: u32,
    /// No record of another message has been passed.
    adjacent: bool,
}

impl Flits {
    /// Shows `visit` the next piece and its offset. `None` at the end of what is published.
    #[inline(always)]
    pub fn advance<T>(
        &mut self,
        reader: &mut impl StreamReader,
        mut visit: impl FnMut(usize, &[u8]) -> T,
    ) -> Option<T> {
        if self.is_complete() {
            return None;
        }
        let (at, size) = match self.whole {
            Some(at) => (at, self.size),
            None => {
                let flit = self.next_flit(reader)?;
                (flit.body(), flit.word.body_size())
            }
        };
        let offset = self.offset;
        self.offset += size;
        Some(reader.view(at, size, |bytes| visit(offset, bytes)))
    }

    fn next_flit(&mut self, reader: &mut impl StreamReader) -> Option<Record> {
        loop {
            let record = reader.record(self.next)?;
            self.next = record.end();
            let name = record.word.argument();
            if record.word.kind() == PAYLOAD && (name == self.name || name == 0 && self.adjacent) {
                return Some(record);
            }
            self.adjacent = false;
        }
    }

    /// [`Flits::end`], unless another message may lie before that.
    #[inline]
    pub(crate) fn adjacent_end(&self) -> Option<Position> {
        self.adjacent.then_some(self.next)
    }

    #[inline]
    pub fn is_complete(&self) -> bool {
        self.offset == self.size
    }

    /// How much of the payload has been visited.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The end of the last record looked at.
    #[inline]
    pub fn end(&self) -> Position {
        self.next
    }
}
