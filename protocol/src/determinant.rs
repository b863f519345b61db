//! Determinants: the outcomes inside MPI that depend on timing.
//!
//! Each is stored before the program or a peer can see its effect. Matches are keyed by the
//! receive, since they happen at no fixed point of the program; polls are in program order.

use rustc_hash::FxHashMap;

use crate::stream::{MAX_BODY, StreamReader, StreamWriter, Word};
use crate::{Position, Posting, Rank};

const MATCHED: u8 = 1;
const CANCELLED: u8 = 2;
const EMPTY_POLLS: u8 = 3;
const READY_ONE: u8 = 4;
const READY_LIST: u8 = 5;

/// The most choices that one outcome holds.
pub(crate) const MAX_CHOICES: usize = MAX_BODY / 4;

/// The count in a record of the outcomes, if that is a run of empty polls.
pub(crate) fn empty_polls(word: Word) -> Option<u64> {
    (word.kind() == EMPTY_POLLS).then(|| word.value())
}

/// What became of a receive whose end was not determined by the program alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Matched(Rank),
    Cancelled,
}

/// One record of either stream, for those who read a stored log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Determinant {
    Fate(Posting, Fate),
    EmptyPolls(u64),
    Ready(Vec<u32>),
}

impl Determinant {
    /// `None` if no rank writes such a record.
    pub fn parse(word: Word, body: &[u8]) -> Option<Determinant> {
        let posting = || Some(Posting(u64::from_le_bytes(body.try_into().ok()?)));
        let choices = body.as_chunks().0.iter().map(|&choice| u32::from_le_bytes(choice));
        Some(match word.kind() {
            MATCHED => Determinant::Fate(posting()?, Fate::Matched(Rank(word.argument()))),
            CANCELLED => Determinant::Fate(posting()?, Fate::Cancelled),
            EMPTY_POLLS => Determinant::EmptyPolls(word.value()),
            READY_ONE => Determinant::Ready(vec![word.value() as u32]),
            READY_LIST => Determinant::Ready(choices.collect()),
            _ => return None,
        })
    }
}

/// The fates of receives, by posting number.
#[derive(Clone)]
pub struct Matches<R, W> {
    reader: R,
    writer: W,
    /// Fates that earlier incarnations stored, for receives that are not posted yet.
    known: FxHashMap<Posting, Fate>,
}

impl<R: StreamReader, W: StreamWriter> Matches<R, W> {
    pub fn new(reader: R, writer: W) -> Self {
        Matches { reader, writer, known: FxHashMap::default() }
    }

    /// Learns what was stored from `cursor` on.
    pub fn rewind(&mut self, mut cursor: Position) {
        self.writer.reopen();
        while let Some(record) = self.reader.record(cursor) {
            let posting = self.reader.view(record.body(), 8, |body| body.as_chunks().0[0]);
            let fate = match record.word.kind() {
                MATCHED => Fate::Matched(Rank(record.word.argument())),
                _ => Fate::Cancelled,
            };
            self.known.insert(Posting(u64::from_le_bytes(posting)), fate);
            cursor = record.end();
        }
    }

    #[inline]
    pub fn recall(&mut self, posting: Posting) -> Option<Fate> {
        if self.known.is_empty() { None } else { self.known.remove(&posting) }
    }

    /// Whether a stored fate belongs to a receive that is not posted yet.
    pub fn has_unclaimed(&self) -> bool {
        !self.known.is_empty()
    }

    pub fn store(&mut self, posting: Posting, fate: Fate) {
        let word = match fate {
            Fate::Matched(source) => Word::with_body(MATCHED, source.0, 8),
            Fate::Cancelled => Word::with_body(CANCELLED, 0, 8),
        };
        self.writer.append(word, |body| body.copy_from_slice(&posting.0.to_le_bytes()));
    }

    pub fn tail(&self) -> Position {
        self.writer.tail()
    }
}

/// The outcomes of polls. An outcome is the list of choices that were ready, empty if none was.
#[derive(Clone)]
pub struct Outcomes<R, W> {
    reader: R,
    writer: W,
    /// The next record to replay. Replay ends at `replay_end`.
    cursor: Position,
    replay_end: Position,
    /// Empty polls of the last replayed record that are still to be given out.
    empty_to_replay: u64,
    /// The count in the last record, while that record is a run of empty polls that may grow.
    open_run: u64,
}

impl<R: StreamReader, W: StreamWriter> Outcomes<R, W> {
    pub fn new(reader: R, writer: W) -> Self {
        let start = Position::START;
        Outcomes {
            reader,
            writer,
            cursor: start,
            replay_end: start,
            empty_to_replay: 0,
            open_run: 0,
        }
    }

    /// Starts to replay what was stored from `cursor` on, which [`Outcomes::seal`] gave.
    pub fn rewind(&mut self, cursor: Position) {
        self.cursor = cursor;
        self.writer.reopen();
        // The tail may lie past the last record, at the start of a segment that has none yet.
        let mut end = self.cursor;
        while let Some(record) = self.reader.record(end) {
            end = record.end();
        }
        self.replay_end = end;
    }

    #[inline]
    pub fn is_replaying(&self) -> bool {
        self.cursor < self.replay_end || self.empty_to_replay > 0
    }

    /// Puts the next stored outcome into `ready`. Only while [`Outcomes::is_replaying`].
    pub fn replay(&mut self, ready: &mut Vec<u32>) {
        if self.empty_to_replay > 0 {
            self.empty_to_replay -= 1;
            return;
        }
        let record = self.reader.record(self.cursor).expect("replay ends at a record's end");
        self.cursor = record.end();
        match record.word.kind() {
            EMPTY_POLLS => self.empty_to_replay = record.word.value() - 1,
            READY_ONE => ready.push(record.word.value() as u32),
            _ => self.reader.view(record.body(), record.word.body_size(), |body| {
                ready.clear();
                ready.extend(body.as_chunks().0.iter().map(|&choice| u32::from_le_bytes(choice)));
            }),
        }
    }

    #[inline]
    pub fn store(&mut self, ready: &[u32]) {
        self.open_run = if ready.is_empty() { self.open_run + 1 } else { 0 };
        match ready {
            [] if self.open_run > 1
                && self.writer.amend(Word::inline(EMPTY_POLLS, self.open_run)) => {}
            [] => {
                self.open_run = 1;
                self.writer.append(Word::inline(EMPTY_POLLS, 1), |_| ());
            }
            &[choice] => self.writer.append(Word::inline(READY_ONE, choice.into()), |_| ()),
            _ => self.writer.append(Word::with_body(READY_LIST, 0, 4 * ready.len()), |body| {
                for (bytes, choice) in body.as_chunks_mut().0.iter_mut().zip(ready) {
                    *bytes = choice.to_le_bytes();
                }
            }),
        }
    }

    /// Like [`Outcomes::seal`], for a point at which the first life sealed too.
    pub fn position(&mut self) -> Position {
        if self.is_replaying() { self.cursor } else { self.seal() }
    }

    /// Ends the current run of empty polls, so that a recovery point can start at the tail.
    pub fn seal(&mut self) -> Position {
        self.open_run = 0;
        self.writer.tail()
    }
}
