//! What the ranks of a job on several hosts must know of one another's use of files. The launcher
//! keeps this book, so it outlasts any host.
//!
//! A question reaches the book only after every determinant that its host had logged. So a change
//! that was declared here is in its rank's journal, whatever happens to the host.

mod extents;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::control::Marks;
use crate::{Position, Rank};
use extents::{Author, Extents};

/// The most files and extents, together, that the book holds. It answers for no more.
const MAX_ENTRIES: usize = 1 << 21;
/// In an answer: nothing.
pub const NONE: u64 = u64::MAX;

/// What a rank is about to do to a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stroke {
    Overwrite {
        start: u64,
        end: u64,
    },
    /// A write at or past the end of the file, which more may follow undeclared.
    Extend {
        start: u64,
        end: u64,
    },
    /// A write that the kernel puts at the end of the file.
    Append {
        start: u64,
        end: u64,
    },
    Truncate {
        length: u64,
    },
    /// Changes from here on that no journal has.
    Unlogged {
        start: u64,
    },
    /// The rank wrote the file before it was known to be the rank.
    Early,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// The stroke comes at this place in the journal. Answers whether the rank may go on extending
    /// the file undeclared, and whether another rank has written it.
    Declare {
        file: u64,
        stroke: Stroke,
        at: Position,
    },
    /// What became of the byte at `offset`, which the rank wrote just before `at`? Answers a
    /// [`Fate`], the offset up to which that holds, and the place in the journal up to which it does.
    Fate {
        file: u64,
        offset: u64,
        at: Position,
    },
    /// The rank reads the file. Answers whether a rank has written it.
    Read {
        file: u64,
    },
    /// Answers whether a rank has written the file, whether another has, and to what length this
    /// one last cut it.
    Writers {
        file: u64,
    },
    /// The file has lost a name.
    Forget {
        file: u64,
    },
    /// Adds to the count of the file's lockings, and answers it.
    CountLock {
        file: u64,
        step: u64,
    },
    /// Answers whether the rank has the turn, whether a rank that died in its own wants a witness,
    /// and, if this one `resumes` such a turn, what was witnessed.
    TakeTurn {
        key: u64,
        announces: bool,
        resumes: bool,
    },
    /// How the holder of the turn found things.
    Witness {
        key: u64,
        state: u64,
    },
    EndTurn {
        is_announced: bool,
    },
    /// The rank's last life is over, so the turn that it had is free.
    Revived,
    /// When each of three steady clocks of the rank's host read 0. Answers the same for its first.
    Epochs([u64; 3]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Something later took its place, or it was on disk before the book began.
    Superseded,
    /// The file must hold it.
    Stands,
    /// The same, and another rank has read the file.
    StandsAndRead,
    Unknown,
}

impl Fate {
    pub fn from_word(word: u64) -> Fate {
        let known = [Fate::Superseded, Fate::Stands, Fate::StandsAndRead];
        known.into_iter().find(|&fate| fate as u64 == word).unwrap_or(Fate::Unknown)
    }
}

impl From<[u64; 3]> for Marks {
    fn from([stdin, stdout, stderr]: [u64; 3]) -> Marks {
        Marks { stdin, stdout, stderr }
    }
}

impl From<Marks> for [u64; 3] {
    fn from(marks: Marks) -> [u64; 3] {
        [marks.stdin, marks.stdout, marks.stderr]
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Who {
    #[default]
    Nobody,
    Only(Rank),
    Several,
}

impl Who {
    fn add(&mut self, rank: Rank) {
        *self = if self.has_other_than(rank) { Who::Several } else { Who::Only(rank) };
    }

    fn has_other_than(self, rank: Rank) -> bool {
        self != Who::Nobody && self != Who::Only(rank)
    }
}

#[derive(Default)]
struct Page {
    extents: Extents,
    writers: Who,
    readers: Who,
    last_cut: Option<(Rank, u64)>,
    lockings: u64,
}

/// A change that its rank has announced and not ended.
struct Pending {
    key: u64,
    witnessed: Option<u64>,
}

#[derive(Default)]
pub struct FileBook {
    pages: BTreeMap<u64, Page>,
    extents: usize,
    /// Some file was left out, so a missing page proves nothing.
    has_overflowed: bool,
    /// A rank has at most one turn, and a key at most one holder.
    turns: BTreeMap<Rank, u64>,
    pending: BTreeMap<Rank, Pending>,
    epochs: BTreeMap<Rank, [u64; 3]>,
}

impl FileBook {
    /// Call when the whole job goes back, and its files with it.
    pub fn restart(&mut self) {
        *self = FileBook { epochs: std::mem::take(&mut self.epochs), ..FileBook::default() };
    }

    /// The answer travels where a rank's marks do.
    pub fn answer(&mut self, rank: Rank, question: Question) -> Marks {
        Marks::from(match question {
            Question::Declare { file, stroke, at } => self.declare(rank, file, stroke, at),
            Question::Fate { file, offset, at } => self.fate(rank, file, offset, at),
            Question::Read { file } => {
                let is_written = self.page(file).is_none_or(|page| {
                    page.readers.add(rank);
                    page.writers != Who::Nobody
                });
                [is_written.into(), 0, 0]
            }
            Question::Writers { file } => match self.pages.get(&file) {
                Some(page) => [
                    (page.writers != Who::Nobody).into(),
                    page.writers.has_other_than(rank).into(),
                    page.last_cut.filter(|cut| cut.0 == rank).map_or(NONE, |cut| cut.1),
                ],
                None => [self.has_overflowed.into(), self.has_overflowed.into(), NONE],
            },
            Question::Forget { file } => {
                self.extents -= self.pages.remove(&file).map_or(0, |page| page.extents.len());
                [0; 3]
            }
            Question::CountLock { file, step } => {
                // With no page, the count when the lock is taken again differs from that of its taking.
                let count = self.page(file).map_or(step, |page| {
                    page.lockings = page.lockings.wrapping_add(step);
                    page.lockings
                });
                [count, 0, 0]
            }
            Question::TakeTurn { key, announces, resumes } => {
                self.take_turn(rank, key, announces, resumes)
            }
            Question::Witness { key, state } => {
                self.unwitnessed(rank, key).for_each(|pending| pending.witnessed = Some(state));
                [0; 3]
            }
            Question::EndTurn { is_announced } => {
                self.turns.remove(&rank);
                if is_announced {
                    self.pending.remove(&rank);
                }
                [0; 3]
            }
            Question::Revived => {
                self.turns.remove(&rank);
                [0; 3]
            }
            Question::Epochs(epochs) => *self.epochs.entry(rank).or_insert(epochs),
        })
    }

    fn is_full(&self) -> bool {
        self.pages.len() + self.extents >= MAX_ENTRIES
    }

    fn page(&mut self, file: u64) -> Option<&mut Page> {
        self.has_overflowed |= self.is_full() && !self.pages.contains_key(&file);
        match self.has_overflowed {
            true => self.pages.get_mut(&file),
            false => Some(self.pages.entry(file).or_default()),
        }
    }

    fn declare(&mut self, rank: Rank, file: u64, stroke: Stroke, at: Position) -> [u64; 3] {
        let is_full = self.is_full();
        let Some(page) = self.page(file) else { return [false.into(), true.into(), 0] };
        let before = page.extents.len();
        let may_run = page.extents.apply(rank, stroke, at, is_full);
        page.writers.add(rank);
        if let Stroke::Truncate { length } = stroke {
            page.last_cut = Some((rank, length));
        }
        let (after, is_shared) = (page.extents.len(), page.writers == Who::Several);
        self.extents = self.extents + after - before;
        [may_run.into(), is_shared.into(), 0]
    }

    fn fate(&self, rank: Rank, file: u64, offset: u64, at: Position) -> [u64; 3] {
        let Some(page) = self.pages.get(&file) else {
            let fate = if self.has_overflowed { Fate::Unknown } else { Fate::Superseded };
            return [fate as u64, NONE, at.0];
        };
        let (author, end) = page.extents.at(offset);
        let (fate, until) = match author {
            Author::Wrote(who, since) | Author::Cut(who, since) if who == rank && since >= at => {
                (Fate::Superseded, since)
            }
            Author::Wrote(who, _) if who == rank && page.readers.has_other_than(rank) => {
                (Fate::StandsAndRead, at)
            }
            Author::Wrote(who, _) if who == rank => (Fate::Stands, at),
            Author::Unknown => (Fate::Unknown, at),
            _ => (Fate::Superseded, Position(NONE)),
        };
        [fate as u64, end, until.0]
    }

    fn unwitnessed(&mut self, holder: Rank, key: u64) -> impl Iterator<Item = &mut Pending> {
        let others = self.pending.iter_mut().filter(move |(rank, _)| **rank != holder);
        others.map(|(_, it)| it).filter(move |it| it.key == key && it.witnessed.is_none())
    }

    fn take_turn(&mut self, rank: Rank, key: u64, announces: bool, resumes: bool) -> [u64; 3] {
        self.turns.remove(&rank);
        if self.turns.values().any(|&held| held == key) {
            return [0; 3];
        }
        self.turns.insert(rank, key);
        let earlier = self.pending.get(&rank).filter(|pending| resumes && pending.key == key);
        let witnessed = earlier.and_then(|pending| pending.witnessed);
        if announces || resumes {
            self.pending.insert(rank, Pending { key, witnessed });
        }
        let wants_witness = self.unwitnessed(rank, key).next().is_some();
        [true.into(), wants_witness.into(), witnessed.unwrap_or(NONE)]
    }
}

#[cfg(test)]
mod tests;
