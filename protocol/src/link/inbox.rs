//! The local copy of the stream that one peer sends, and how frames get into it.

use std::io::{self, ErrorKind, IoSliceMut};

use super::frame::Passage;
use super::{HEADER_BYTES, Header, LinkError, Socket};
use crate::Position;

pub trait Inbox {
    /// The end of the last frame that was published.
    fn tail(&self) -> Position;

    /// Makes sure that no earlier connection adds to the stream. False if that takes longer.
    fn settle(&mut self) -> bool {
        true
    }

    /// Where the frame's body goes: the same bytes each time, until it is published. `None` if no
    /// writer could have put the records where the header says.
    ///
    /// Sizes alone do not decide that: a writer may close a segment and die, and its successor may
    /// go on with a record that would have fitted.
    fn room(&mut self, frame: &Header) -> Option<&mut [u8]>;

    /// Publishes the frame's records, at the positions that they have in the sender's log. False
    /// if this connection may no longer do so.
    fn publish(&mut self, frame: &Header) -> bool;
}

/// One connection's progress into an inbox. What has come of a frame's body lies in the inbox.
#[derive(Clone, Copy)]
pub struct Intake(pub(super) Passage);

impl Default for Intake {
    fn default() -> Intake {
        Intake(Passage::NONE)
    }
}

impl Intake {
    /// Reads once, and shows `arrived` each frame that is then complete. True if any bytes came.
    /// `staging` has room for a header at least, and holds nothing between calls.
    pub fn receive(
        &mut self,
        socket: &mut impl Socket,
        inbox: &mut impl Inbox,
        staging: &mut [u8],
        arrived: impl FnMut(&Header),
    ) -> io::Result<bool> {
        let (count, staged) = match self.0.passed.checked_sub(HEADER_BYTES) {
            None => socket.read(&mut [IoSliceMut::new(staging)]).map(|count| (count, count))?,
            // A long frame is likely to be followed by another, so only its header is staged.
            Some(filled) => {
                let frame = Header::decode_unchecked(&self.0.header);
                let rest = &mut inbox.room(&frame).ok_or(LinkError::OutOfPlace)?[filled..];
                let (wanted, next) = (rest.len(), &mut staging[..HEADER_BYTES]);
                let count = socket.read(&mut [rest, next].map(IoSliceMut::new))?;
                self.0.passed += count.min(wanted);
                (count, count.saturating_sub(wanted))
            }
        };
        if count > 0 {
            self.take(&staging[..staged], inbox, arrived)?;
        }
        Ok(count > 0)
    }

    /// Takes the next bytes of the connection, in pieces of any size.
    pub fn take(
        &mut self,
        mut bytes: &[u8],
        inbox: &mut impl Inbox,
        mut arrived: impl FnMut(&Header),
    ) -> io::Result<()> {
        let Passage { header, passed } = &mut self.0;
        let mut fill = |room: &mut [u8]| {
            let (piece, rest) = bytes.split_at(room.len().min(bytes.len()));
            room[..piece.len()].copy_from_slice(piece);
            bytes = rest;
            piece.len()
        };
        loop {
            let frame = if *passed < HEADER_BYTES {
                *passed += fill(&mut header[*passed..]);
                if *passed < HEADER_BYTES {
                    return Ok(());
                }
                Header::decode(header)?
            } else {
                Header::decode_unchecked(header)
            };
            if frame.follows != inbox.tail() {
                return Err(LinkError::OutOfPlace.into());
            }
            if frame.size > 0 {
                let body = inbox.room(&frame).ok_or(LinkError::OutOfPlace)?;
                *passed += fill(&mut body[*passed - HEADER_BYTES..]);
                if *passed < HEADER_BYTES + body.len() {
                    return Ok(());
                }
                frame.check(body)?;
                if !inbox.publish(&frame) {
                    return Err(ErrorKind::ConnectionAborted.into());
                }
            }
            *passed = 0;
            arrived(&frame);
        }
    }
}

/// An inbox in plain memory, for tests of what feeds it.
#[derive(Default)]
pub struct Collected {
    /// The records of each frame.
    pub frames: Vec<Vec<u8>>,
    tail: Position,
    body: Vec<u8>,
}

impl Inbox for Collected {
    fn tail(&self) -> Position {
        self.tail
    }

    fn room(&mut self, frame: &Header) -> Option<&mut [u8]> {
        self.body.resize(frame.body_size(), 0);
        Some(&mut self.body)
    }

    fn publish(&mut self, frame: &Header) -> bool {
        self.frames.push([&frame.first.0.to_le_bytes()[..], &self.body].concat());
        self.tail = frame.end();
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::stream::{MAX_BODY, PADDING, WORD_BYTES, Word};

    fn record(size: usize) -> Vec<u8> {
        let word = Word::with_body(1, 7, size);
        let body = (0..word.record_size() - WORD_BYTES).map(|index| (index * 31 + size) as u8);
        word.0.to_le_bytes().into_iter().chain(body).collect()
    }

    fn framed(frames: &[Vec<u8>]) -> Vec<u8> {
        let mut at = Position::START;
        let frame = |records: &Vec<u8>| {
            let (header, body) = Header::of(at, at, Position::START, records);
            at = header.end();
            [&header.encode()[..], body].concat()
        };
        frames.iter().flat_map(frame).collect()
    }

    /// Between any two pieces, the intake passes through words, as it does from rank to daemon.
    fn deframe(mut wire: &[u8], pieces: &[usize]) -> Result<Vec<Vec<u8>>, LinkError> {
        let (mut intake, mut inbox) = (Intake::default(), Collected::default());
        for &size in pieces.iter().cycle() {
            let Some(piece) = wire.split_off(..size.min(wire.len())).filter(|it| !it.is_empty())
            else {
                break;
            };
            intake
                .take(piece, &mut inbox, |_| ())
                .map_err(|error| LinkError::of(&error).unwrap())?;
            intake = Intake(Passage::from_words(intake.0.to_words()));
        }
        Ok(inbox.frames)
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
            prop_assert!(deframe(&framed(&sent), &pieces) == Ok(sent));
        }
    }

    #[test]
    fn every_flipped_bit_is_noticed_without_more_bytes() {
        let wire = framed(&[Vec::new(), [record(13), record(0)].concat()]);
        for bit in 0..8 * wire.len() {
            let mut damaged = wire.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(deframe(&damaged, &[5]), Err(LinkError::Damaged), "bit {bit}");
        }
    }

    #[test]
    fn a_good_checksum_does_not_excuse_bad_records() {
        let end_of_segment = Word::inline(PADDING, 0).0.to_le_bytes();
        for bytes in [&record(16)[..16], &[0; 8], &[1; 3], &end_of_segment] {
            assert_eq!(deframe(&framed(&[bytes.to_vec()]), &[64]), Err(LinkError::Damaged));
        }
    }
}
