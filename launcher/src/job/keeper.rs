//! Every host's determinants since the last committed line, kept where no host's loss reaches them.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use undying_log::sealed;
use undying_protocol::custody::Piece;
use undying_protocol::{Rank, control};

use crate::job_dir::HANDOVER;
use crate::streams::History;

/// Before each piece: its owner and its size, as two `u32`.
const HEADER_BYTES: usize = 8;

pub(super) struct Keeper {
    /// A new one begins at each cut, so that a line can release those before it. Oldest first.
    chapters: VecDeque<History>,
    scratch: PathBuf,
    limit: u64,
}

impl Keeper {
    pub fn new(scratch: PathBuf, limit: u64) -> Keeper {
        Keeper { chapters: VecDeque::new(), scratch, limit }
    }

    pub fn begin_chapter(&mut self) {
        if self.chapters.back().is_none_or(|last| last.length() > 0) {
            let used: u64 = self.chapters.iter().map(History::length).sum();
            self.chapters.push_back(History::new(&self.scratch, self.limit.saturating_sub(used)));
        }
    }

    /// The line that was cut last has all that came before its cut.
    pub fn keep_last_chapter(&mut self) {
        self.chapters.drain(..self.chapters.len().saturating_sub(1));
        self.chapters.iter_mut().for_each(|last| last.set_limit(self.limit));
    }

    pub fn clear(&mut self) {
        self.chapters.clear();
        self.begin_chapter();
    }

    pub fn keep(&mut self, pieces: &[Piece]) {
        let mut bytes = Vec::new();
        for piece in pieces {
            let encoded = control::encode(piece).expect("a piece lies within a segment");
            bytes
                .extend([piece.owner.0, encoded.len() as u32].map(u32::to_le_bytes).as_flattened());
            bytes.extend(encoded);
        }
        self.chapters.back_mut().expect("the job's start begins one").append(&bytes);
    }

    pub fn check(&self) -> Result<(), String> {
        match self.chapters.iter().all(History::is_whole) {
            true => Ok(()),
            false => {
                Err("the launcher had no room for the determinants since the last line".into())
            }
        }
    }

    /// Writes the pieces of `ranks`, which are in order, to a file.
    pub fn hand_over(&mut self, ranks: &[Rank], path: &Path) -> io::Result<()> {
        let mut file = sealed::Writer::create(path, HANDOVER)?;
        for chapter in &mut self.chapters {
            let mut reader = io::BufReader::new(chapter.reader()?);
            while !reader.fill_buf()?.is_empty() {
                let mut header = [[0; 4]; HEADER_BYTES / 4];
                reader.read_exact(header.as_flattened_mut())?;
                let [owner, size] = header.map(u32::from_le_bytes);
                let mut encoded = vec![0; size as usize];
                reader.read_exact(&mut encoded)?;
                if ranks.binary_search(&Rank(owner)).is_ok() {
                    file.value(&Some(
                        control::decode::<Piece>(&encoded).map_err(io::Error::other)?,
                    ))?;
                }
            }
        }
        file.value(&None::<Piece>).and_then(|()| file.finish()).map(drop)
    }
}
