//! A frame is a run of whole records, byte for byte as they lie in the sender's stream.
//!
//! ```text
//! header | its own CRC-32: u32 | the body's CRC-32: u32 | size: u32 | gap: u32 |
//!        | follows: u64 | consumed: u64 | the first record's word: u64 |
//! body   | the rest of the records: size - 8 bytes |
//! ```
//!
//! The header is checked by itself, so the body can go straight to its place in the inbox. Nobody
//! reads it there until the first word is stored.

use super::{LinkError, field};
use crate::Position;
use crate::stream::{MAX_BODY, PADDING, WORD_BYTES, Word};

pub const HEADER_BYTES: usize = 40;
/// The most bytes of records in a frame: as many as lie side by side in a log.
pub const MAX_FRAME_BYTES: usize = 256 << 10;
const CRC_BYTES: usize = 4;

pub type EncodedHeader = [u8; HEADER_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Where the receiver's copy of the stream must end before this frame.
    pub follows: Position,
    /// Where the first record lies: past `follows` if the sender left the rest of a segment empty.
    pub start: Position,
    /// Of the records. A frame without any only says what is `consumed`.
    pub size: usize,
    pub first: Word,
    /// How much of the opposite stream the frame's sender no longer needs.
    pub consumed: Position,
    body_crc: u32,
}

impl Header {
    /// The header for `records`, and the body that goes with it.
    pub fn of(
        follows: Position,
        start: Position,
        consumed: Position,
        records: &[u8],
    ) -> (Header, &[u8]) {
        let (first, body) = records.split_first_chunk().unwrap_or((&[0; WORD_BYTES], &[]));
        let (first, body_crc) = (Word(u64::from_le_bytes(*first)), crc32fast::hash(body));
        (Header { follows, start, size: records.len(), first, consumed, body_crc }, body)
    }

    pub fn body_size(&self) -> usize {
        self.size.saturating_sub(WORD_BYTES)
    }

    pub fn end(&self) -> Position {
        self.start.plus(self.size)
    }

    pub fn encode(&self) -> EncodedHeader {
        let gap = self.start.0.wrapping_sub(self.follows.0);
        let words = [
            u64::from(self.body_crc) << 32,
            self.size as u64 | gap << 32,
            self.follows.0,
            self.consumed.0,
            self.first.0,
        ];
        let mut encoded = field(&mut words.map(u64::to_le_bytes).as_flattened());
        let crc = crc32fast::hash(&encoded[CRC_BYTES..]);
        encoded[..CRC_BYTES].copy_from_slice(&crc.to_le_bytes());
        encoded
    }

    pub fn decode(encoded: &EncodedHeader) -> Result<Header, LinkError> {
        let header = Header::decode_unchecked(encoded);
        let is_whole = encoded.starts_with(&crc32fast::hash(&encoded[CRC_BYTES..]).to_le_bytes());
        let fits = header.size <= MAX_FRAME_BYTES && header.size.is_multiple_of(WORD_BYTES);
        if is_whole && fits { Ok(header) } else { Err(LinkError::Damaged) }
    }

    /// For a header that this host made, or has checked before.
    pub(super) fn decode_unchecked(encoded: &EncodedHeader) -> Header {
        let fields = &mut &encoded[CRC_BYTES..];
        let [body_crc, size, gap] = [(); 3].map(|()| u32::from_le_bytes(field(fields)));
        let [follows, consumed, first] = [(); 3].map(|()| u64::from_le_bytes(field(fields)));
        Header {
            follows: Position(follows),
            start: Position(follows.wrapping_add(gap.into())),
            size: size as usize,
            first: Word(first),
            consumed: Position(consumed),
            body_crc,
        }
    }

    /// Each record's word and body, up to the first that is malformed.
    pub fn records<'b>(&self, body: &'b [u8]) -> impl Iterator<Item = (Word, &'b [u8])> + use<'b> {
        let mut next = Some((self.first, body));
        std::iter::from_fn(move || {
            let (word, rest) = next.take()?;
            let (padded, after) = rest.split_at_checked(word.record_size() - WORD_BYTES)?;
            next = (after.split_first_chunk())
                .map(|(word, rest)| (Word(u64::from_le_bytes(*word)), rest));
            let is_valid = (1..PADDING).contains(&word.kind()) && word.body_size() <= MAX_BODY;
            is_valid.then(|| (word, &padded[..word.body_size()]))
        })
    }

    pub(super) fn check(&self, body: &[u8]) -> Result<(), LinkError> {
        let size = || self.records(body).map(|(word, _)| word.record_size()).sum::<usize>();
        let is_good = crc32fast::hash(body) == self.body_crc && size() == self.size;
        if is_good { Ok(()) } else { Err(LinkError::Damaged) }
    }
}

/// A frame on its way into or out of a socket.
#[derive(Clone, Copy)]
pub(super) struct Passage {
    pub header: EncodedHeader,
    /// How many of its bytes, the header's included, have passed. 0 between two frames.
    pub passed: usize,
}

impl Passage {
    pub const NONE: Passage = Passage { header: [0; HEADER_BYTES], passed: 0 };
    pub const WORDS: usize = HEADER_BYTES / WORD_BYTES + 1;

    pub fn to_words(self) -> [u64; Passage::WORDS] {
        let header = &mut &self.header[..];
        std::array::from_fn(|index| match index {
            0 => self.passed as u64,
            _ => u64::from_le_bytes(field(header)),
        })
    }

    pub fn from_words([passed, header @ ..]: [u64; Passage::WORDS]) -> Passage {
        let header = field(&mut header.map(u64::to_le_bytes).as_flattened());
        Passage { header, passed: passed as usize }
    }
}
