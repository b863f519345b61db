//! Keeping a host's determinants outside it, so that the loss of the host leaves no orphan.
//!
//! Determinants leave in **parcels**. A parcel ends at a consistent cut of the whole host, since a
//! message may depend on what any neighbour of its sender logged. The agent ships parcels to the
//! launcher, which keeps them. What that has not acknowledged yet, a rank puts in its stream ahead of
//! a message to another host. The union of consistent cuts is one too, so whatever survives a host
//! is a state that its ranks could have been in, and it covers every effect that got out.

use serde::{Deserialize, Serialize};

use crate::determinant::empty_polls;
use crate::stream::{Record, StreamId, StreamReader, Word};
use crate::{Position, Rank};

pub const STREAMS: [StreamId; 3] = [StreamId::Journal, StreamId::Matches, StreamId::Outcomes];

/// With more than this to carry, a sender waits for the launcher instead.
pub const MOST_CARRIED: usize = 16 << 10;
/// The most that a piece takes beyond its records, once encoded.
const PIECE_OVERHEAD: usize = 48;

/// How much of a determinant stream somebody has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// Every record before this.
    pub at: Position,
    /// And this many of the empty polls in the record there, which may still grow.
    pub polls: u64,
}

/// Records that are adjacent in one stream, byte for byte.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub owner: Rank,
    pub stream: StreamId,
    /// Whoever uses the piece must have the stream up to here, or a determinant is missing.
    pub follows: Position,
    pub start: Position,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Piece {
    pub fn end(&self) -> Position {
        self.start.plus(self.bytes.len())
    }
}

#[derive(Debug, Default)]
pub struct Parcel {
    pub pieces: Vec<Piece>,
    size: usize,
}

/// The parcel would be larger than was allowed, and must be thrown away.
#[derive(Debug, PartialEq, Eq)]
pub struct TooLarge;

fn polls_in(stream: StreamId, word: Word) -> Option<u64> {
    empty_polls(word).filter(|_| stream == StreamId::Outcomes)
}

impl Parcel {
    /// Adds the records of one stream from `mark` to the cut, and returns the mark after them.
    /// `is_before_cut` is asked after each record has been read.
    pub fn add(
        &mut self,
        (owner, stream): (Rank, StreamId),
        reader: &mut impl StreamReader,
        mut mark: Mark,
        mut is_before_cut: impl FnMut(Position) -> bool,
        most: usize,
    ) -> Result<Mark, TooLarge> {
        let mut at = mark.at;
        while let Some(record) = reader.record(at).filter(|record| is_before_cut(record.start)) {
            let reached = match polls_in(stream, record.word) {
                Some(polls) => Mark { at: record.start, polls },
                None => Mark { at: record.end(), polls: 0 },
            };
            if reached > mark {
                self.copy((owner, stream), reader, at, record, most)?;
                mark = reached;
            }
            at = record.end();
        }
        Ok(mark)
    }

    fn copy(
        &mut self,
        (owner, stream): (Rank, StreamId),
        reader: &mut impl StreamReader,
        follows: Position,
        Record { word, start }: Record,
        most: usize,
    ) -> Result<(), TooLarge> {
        let goes_on =
            |last: &Piece| (last.owner, last.stream, last.end()) == (owner, stream, start);
        if !self.pieces.last().is_some_and(goes_on) {
            self.pieces.push(Piece { owner, stream, follows, start, bytes: Vec::new() });
            self.size += PIECE_OVERHEAD;
        }
        self.size += word.record_size();
        if self.size > most {
            return Err(TooLarge);
        }
        let bytes = &mut self.pieces.last_mut().expect("just made").bytes;
        let end = bytes.len() + word.record_size();
        // The word as it was judged: a count of polls may have grown since.
        bytes.extend_from_slice(&word.0.to_le_bytes());
        let body = bytes.len();
        bytes.resize(end, 0);
        let room = &mut bytes[body..][..word.body_size()];
        reader.view(Record { word, start }.body(), room.len(), |it| room.copy_from_slice(it));
        Ok(())
    }
}

/// Whether `new` is a later state of the same record of `stream` than `old`.
pub fn has_grown(stream: StreamId, old: Word, new: Word) -> bool {
    polls_in(stream, new) > polls_in(stream, old)
}

/// Orders pieces that came from several places, so that no piece precedes one that it needs.
pub fn order(pieces: &mut [Piece]) {
    pieces.sort_by_key(|piece| piece.start);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::determinant::Outcomes;
    use crate::stream::{StreamWriter, WORD_BYTES};

    /// A stream of records without bodies.
    #[derive(Clone, Default)]
    struct Words(std::rc::Rc<std::cell::RefCell<Vec<Word>>>);

    impl StreamReader for Words {
        fn record(&mut self, start: Position) -> Option<Record> {
            Some(Record { word: *self.0.borrow().get(start.0 as usize / WORD_BYTES)?, start })
        }

        fn view<T>(&mut self, _: Position, _: usize, mut visit: impl FnMut(&[u8]) -> T) -> T {
            visit(&[])
        }
    }

    impl StreamWriter for Words {
        fn tail(&self) -> Position {
            Position::START.plus(WORD_BYTES * self.0.borrow().len())
        }

        fn reopen(&mut self) {}

        fn append(&mut self, word: Word, _: impl FnOnce(&mut [u8])) {
            self.0.borrow_mut().push(word);
        }

        fn amend(&mut self, word: Word) -> bool {
            self.0.borrow_mut().last_mut().map(|last| *last = word).is_some()
        }
    }

    /// The span of the one piece that follows `mark`, if there is any.
    fn ship(words: &Words, mark: &mut Mark, cut: u64) -> Option<(u64, u64)> {
        let (mut parcel, name) = (Parcel::default(), (Rank(0), StreamId::Outcomes));
        *mark = parcel.add(name, &mut words.clone(), *mark, |at| at.0 < cut, MOST_CARRIED).unwrap();
        assert!(parcel.pieces.len() <= 1);
        parcel.pieces.pop().map(|piece| (piece.start.0, piece.end().0))
    }

    #[test]
    fn a_run_of_polls_is_shipped_again_only_when_it_has_grown() {
        let (words, mut mark) = (Words::default(), Mark::default());
        let mut outcomes = Outcomes::new(words.clone(), words.clone());
        outcomes.store(&[3]);
        outcomes.store(&[]);
        assert_eq!(ship(&words, &mut mark, u64::MAX), Some((0, 16)));
        assert_eq!(ship(&words, &mut mark, u64::MAX), None);
        outcomes.store(&[]);
        assert_eq!(ship(&words, &mut mark, u64::MAX), Some((8, 16)));
        outcomes.store(&[1]);
        assert_eq!(ship(&words, &mut mark, u64::MAX), Some((16, 24)));
    }

    #[test]
    fn only_a_longer_run_of_polls_replaces_a_record() {
        let words = Words::default();
        let mut outcomes = Outcomes::new(words.clone(), words.clone());
        let [one_poll, two_polls, choice] = [&[][..], &[], &[5]].map(|ready| {
            outcomes.store(ready);
            *words.0.borrow().last().unwrap()
        });
        assert!(has_grown(StreamId::Outcomes, one_poll, two_polls));
        assert!(!has_grown(StreamId::Outcomes, two_polls, one_poll));
        assert!(!has_grown(StreamId::Outcomes, one_poll, choice));
        assert!(!has_grown(StreamId::Journal, one_poll, two_polls));
    }

    #[test]
    fn a_parcel_stops_at_the_cut_and_refuses_to_outgrow_its_limit() {
        let (words, mut mark) = (Words::default(), Mark::default());
        let mut outcomes = Outcomes::new(words.clone(), words.clone());
        (0..MOST_CARRIED).for_each(|_| outcomes.store(&[0]));
        assert_eq!(ship(&words, &mut mark, 24), Some((0, 24)));
        let name = (Rank(0), StreamId::Outcomes);
        let whole = Parcel::default().add(name, &mut words.clone(), mark, |_| true, MOST_CARRIED);
        assert_eq!(whole, Err(TooLarge));
    }
}
