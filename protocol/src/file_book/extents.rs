//! Who last changed each byte of a file.

use std::collections::BTreeMap;

use super::{NONE, Stroke};
use crate::{Position, Rank};

/// The most extents of one file. Past that, its bytes so far are of unknown origin.
pub(super) const MAX_EXTENTS: usize = 1 << 18;

/// A position is that of the change in its rank's journal, or that of an earlier one which no
/// other change of the rank's to these bytes has followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Author {
    Nobody,
    Wrote(Rank, Position),
    Cut(Rank, Position),
    Unknown,
}

/// Each extent by its start. It ends where the next begins, and the last has no end.
#[derive(Default)]
pub(super) struct Extents(BTreeMap<u64, Author>);

impl Extents {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The author of the byte at `offset`, and the end of its extent.
    pub fn at(&self, offset: u64) -> (Author, u64) {
        let author = self.0.range(..=offset).next_back().map_or(Author::Nobody, |(_, &it)| it);
        let next = self.0.range(offset..).map(|(&start, _)| start).find(|&start| start > offset);
        (author, next.unwrap_or(NONE))
    }

    fn within(&self, start: u64, end: u64) -> impl Iterator<Item = Author> {
        let later = self.0.range(start..end.max(start)).map(|(_, &author)| author);
        std::iter::once(self.at(start).0).chain(later)
    }

    fn set(&mut self, start: u64, end: u64, author: Author) {
        if start >= end {
            return;
        }
        if end != NONE {
            self.0.insert(end, self.at(end).0);
        }
        while let Some((&inside, _)) = self.0.range(start..end).next() {
            self.0.remove(&inside);
        }
        if start == 0 || self.at(start).0 != author {
            self.0.insert(start, author);
        }
    }

    /// Returns whether `rank` now holds everything from the stroke on.
    pub fn apply(&mut self, rank: Rank, stroke: Stroke, at: Position, must_shrink: bool) -> bool {
        if self.len() >= MAX_EXTENTS || must_shrink && self.len() > 2 {
            let last = self.0.last_key_value().map_or(0, |(&start, _)| start);
            self.set(0, last, Author::Unknown);
        }
        let mine = Author::Wrote(rank, at);
        let is_anothers = |author| matches!(author, Author::Wrote(who, _) if who != rank);
        match stroke {
            Stroke::Extend { start, end } => match self.at(start) {
                (Author::Wrote(who, since), NONE) if who == rank && since <= at => return true,
                (author, NONE) if author != Author::Unknown && !is_anothers(author) => {
                    self.set(start, NONE, mine);
                    return true;
                }
                _ => self.set(start, end, mine),
            },
            // An append takes the place of nothing, unless that was lost in some host's cache.
            Stroke::Append { start, end } if self.within(start, end).any(is_anothers) => {
                self.set(start, end, Author::Unknown)
            }
            Stroke::Append { start, end } => {
                let is_untouched = self.at(start).0 == Author::Nobody;
                let author = match self.at(start.saturating_sub(1)).0 {
                    before @ Author::Wrote(who, _) if who == rank && is_untouched => before,
                    _ => mine,
                };
                self.set(start, end, author)
            }
            Stroke::Overwrite { start, end } => self.set(start, end, mine),
            Stroke::Truncate { length } => self.set(length, NONE, Author::Cut(rank, at)),
            Stroke::Unlogged { start } => self.set(start, NONE, Author::Unknown),
            Stroke::Early if self.0.is_empty() => self.set(0, NONE, Author::Wrote(rank, at)),
            Stroke::Early => {}
        }
        false
    }
}
