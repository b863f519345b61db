//! A frame is a run of whole records, byte for byte as they lie in the sender's stream.
//!
//! ```text
//! | CRC-32 of the rest: u32 | size: u32 | follows: u64 | start: u64 | consumed: u64 |
//! | records: size bytes |
//! ```
//!
//! The top 12 bits of `size` check the other 20. Otherwise a damaged size would leave the receiver
//! waiting for bytes that never come, with the CRC-32 never looked at.

use super::{LinkError, field};
use crate::Position;
use crate::stream::{MAX_BODY, WORD_BYTES, Word};

pub const HEADER_BYTES: usize = 32;
/// The most bytes of records in a frame. The largest record fits.
pub const MAX_FRAME_BYTES: usize = MAX_BODY + (4 << 10);
const CRC_BYTES: usize = 4;
const FIRST_BUFFER_BYTES: usize = 1 << 10;
const BUFFER_BYTES: usize = 4 * (HEADER_BYTES + MAX_FRAME_BYTES);

const SIZE_BITS: u32 = 20;

fn size_field(size: usize) -> u32 {
    size as u32 | crc32fast::hash(&(size as u32).to_le_bytes()) << SIZE_BITS
}

pub type FrameHeader = [u8; HEADER_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'b> {
    /// Where the receiver's copy of the stream must end before this frame.
    pub follows: Position,
    /// Where the first record lies: past `follows` if the sender left the rest of a segment empty.
    pub start: Position,
    /// How much of the opposite stream the frame's sender no longer needs.
    pub consumed: Position,
    pub bytes: &'b [u8],
}

impl<'b> Frame<'b> {
    pub fn header(&self) -> FrameHeader {
        let mut header = [0; HEADER_BYTES];
        header[4..8].copy_from_slice(&size_field(self.bytes.len()).to_le_bytes());
        header[8..16].copy_from_slice(&self.follows.0.to_le_bytes());
        header[16..24].copy_from_slice(&self.start.0.to_le_bytes());
        header[24..].copy_from_slice(&self.consumed.0.to_le_bytes());
        let mut crc = crc32fast::Hasher::new();
        crc.update(&header[CRC_BYTES..]);
        crc.update(self.bytes);
        header[..CRC_BYTES].copy_from_slice(&crc.finalize().to_le_bytes());
        header
    }

    /// Each record's word and body, up to the first that is malformed.
    pub fn records(&self) -> impl Iterator<Item = (Word, &'b [u8])> + use<'b> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || {
            let word = Word(u64::from_le_bytes(*rest.first_chunk()?));
            let (record, after) = rest.split_at_checked(word.record_size())?;
            rest = after;
            let is_valid = (1..0x7f).contains(&word.kind()) && word.body_size() <= MAX_BODY;
            is_valid.then(|| (word, &record[WORD_BYTES..][..word.body_size()]))
        })
    }

    fn is_whole_records(&self) -> bool {
        self.records().map(|(word, _)| word.record_size()).sum::<usize>() == self.bytes.len()
    }
}

/// Cuts frames out of bytes that arrive in any pieces. Its memory is bounded, and small until much
/// arrives at once.
#[derive(Default)]
pub struct Deframer {
    buffer: Vec<u8>,
    /// `buffer[taken..filled]` has arrived and has not been handed out.
    taken: usize,
    filled: usize,
}

impl Deframer {
    /// Where to put the next bytes. It is never empty once every complete frame has been taken.
    pub fn room(&mut self) -> &mut [u8] {
        if self.filled == self.buffer.len() {
            self.buffer.resize((4 * self.filled).clamp(FIRST_BUFFER_BYTES, BUFFER_BYTES), 0);
        }
        let is_cramped = self.taken + HEADER_BYTES + MAX_FRAME_BYTES > self.buffer.len();
        if is_cramped || self.taken == self.filled {
            self.buffer.copy_within(self.taken..self.filled, 0);
            (self.taken, self.filled) = (0, self.filled - self.taken);
        }
        &mut self.buffer[self.filled..]
    }

    /// Says that `count` bytes were put at the start of [`Deframer::room`].
    pub fn handle_read(&mut self, count: usize) {
        self.filled += count;
    }

    pub fn poll_frame(&mut self) -> Result<Option<Frame<'_>>, LinkError> {
        let arrived = &self.buffer[self.taken..self.filled];
        let Some((header, rest)) = arrived.split_first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let fields = &mut &header[CRC_BYTES..];
        let checked = u32::from_le_bytes(field(fields));
        let size = checked as usize % (1 << SIZE_BITS);
        if checked != size_field(size) || size > MAX_FRAME_BYTES {
            return Err(LinkError::Damaged);
        }
        let Some(bytes) = rest.get(..size) else { return Ok(None) };
        let [follows, start, consumed] =
            [(); 3].map(|()| Position(u64::from_le_bytes(field(fields))));
        let frame = Frame { follows, start, consumed, bytes };
        if frame.header() != *header || !frame.is_whole_records() {
            return Err(LinkError::Damaged);
        }
        self.taken += HEADER_BYTES + size;
        Ok(Some(frame))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn record(size: usize) -> Vec<u8> {
        let word = Word::with_body(1, 7, size);
        let body = (0..word.record_size() - WORD_BYTES).map(|index| (index * 31 + size) as u8);
        word.0.to_le_bytes().into_iter().chain(body).collect()
    }

    fn framed(bytes: &[u8]) -> Vec<u8> {
        [
            &Frame { follows: Position(8), start: Position(16), consumed: Position(0), bytes }
                .header()[..],
            bytes,
        ]
        .concat()
    }

    fn deframe(mut wire: &[u8], pieces: &[usize]) -> Result<Vec<Vec<u8>>, LinkError> {
        let (mut deframer, mut frames) = (Deframer::default(), Vec::new());
        let mut pieces = pieces.iter().cycle();
        while !wire.is_empty() {
            let room = deframer.room();
            assert!(!room.is_empty());
            let count = room.len().min(wire.len()).min(*pieces.next().unwrap());
            room[..count].copy_from_slice(wire.split_off(..count).unwrap());
            deframer.handle_read(count);
            while let Some(frame) = deframer.poll_frame()? {
                assert_eq!((frame.follows, frame.start), (Position(8), Position(16)));
                frames.push(frame.bytes.to_vec());
            }
        }
        Ok(frames)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn frames_survive_any_fragmentation(
            sizes in vec(prop_oneof![0..100usize, 0..=MAX_BODY, Just(MAX_BODY)], 1..24),
            pieces in vec(prop_oneof![1..40usize, 1..400_000usize], 1..8),
        ) {
            let sent: Vec<_> = sizes.into_iter().map(record).collect();
            let wire: Vec<u8> = sent.iter().flat_map(|bytes| framed(bytes)).collect();
            prop_assert!(deframe(&wire, &pieces) == Ok(sent));
        }
    }

    #[test]
    fn every_flipped_bit_is_noticed_without_more_bytes() {
        let wire = framed(&[record(13), record(0)].concat());
        for bit in 0..8 * wire.len() {
            let mut damaged = wire.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(deframe(&damaged, &[5]), Err(LinkError::Damaged), "bit {bit}");
        }
    }

    #[test]
    fn a_good_checksum_does_not_excuse_bad_records() {
        let end_of_segment = Word::inline(0x7f, 0).0.to_le_bytes();
        for bytes in [&record(16)[..16], &[0; 8], &[1; 3], &end_of_segment] {
            assert_eq!(deframe(&framed(bytes), &[64]), Err(LinkError::Damaged));
        }
    }
}
