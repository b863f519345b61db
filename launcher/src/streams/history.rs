//! Every byte that has passed through a stream: in memory at first, then in a nameless file.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

const IN_MEMORY: usize = 1 << 20;

pub struct History {
    file: SpooledTempFile,
    /// The stream's position at the file's start. A resumed job has nothing of what came before.
    base: u64,
    length: u64,
    /// How much is really in the file. It falls behind `length` when there is no room.
    kept: u64,
    limit: u64,
}

impl History {
    pub fn new(scratch: &Path, limit: u64) -> History {
        let file = tempfile::spooled_tempfile_in(IN_MEMORY, scratch);
        History { file, base: 0, length: 0, kept: 0, limit: limit.max(IN_MEMORY as u64) }
    }

    pub fn set_limit(&mut self, limit: u64) {
        self.limit = self.limit.max(limit);
    }

    /// All that was kept.
    pub fn reader(&mut self) -> std::io::Result<impl Read> {
        self.file.rewind()?;
        Ok((&mut self.file).take(self.kept - self.base))
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn is_whole(&self) -> bool {
        self.kept == self.length
    }

    pub fn append(&mut self, bytes: &[u8]) {
        let end = self.length + bytes.len() as u64;
        if self.is_whole()
            && end - self.base <= self.limit
            && self
                .file
                .seek(SeekFrom::Start(self.kept - self.base))
                .and_then(|_| self.file.write_all(bytes))
                .is_ok()
        {
            self.kept = end;
        }
        self.length = end;
    }

    /// Makes the history end at `length`. If that is outside it, it begins anew there.
    pub fn truncate(&mut self, length: u64) {
        if !(self.base..=self.length).contains(&length) {
            (self.base, self.kept) = (length, length);
        }
        (self.length, self.kept) = (length, self.kept.min(length));
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    /// Up to `size` bytes from `offset`; fewer if they were not kept.
    pub fn read(&mut self, offset: u64, size: usize) -> Vec<u8> {
        let Some(place) = offset.checked_sub(self.base) else { return Vec::new() };
        let mut bytes = vec![0; self.kept.saturating_sub(offset).min(size as u64) as usize];
        if self
            .file
            .seek(SeekFrom::Start(place))
            .and_then(|_| self.file.read_exact(&mut bytes))
            .is_err()
        {
            bytes.clear();
        }
        bytes
    }
}
