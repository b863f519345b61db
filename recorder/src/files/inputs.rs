//! How the prologue's descriptors are being read. A checkpoint keeps their positions, and a buffer in
//! the program may hold bytes from before those.

use std::os::fd::RawFd;

use super::table::{Files, OpenFile};
use crate::memory::{Buffers, Span};

/// A descriptor that has been open since the prologue.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Input {
    pub fd: RawFd,
    pub is_pipe: bool,
    /// How many bytes its last read asked for. It is 0 if none can have been ahead of the program, or
    /// if the program has sought or asked for its place since.
    pub refill: usize,
    /// That read came after the prologue.
    pub is_late: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Reading {
    is_prologues: bool,
    refill: usize,
    is_late: bool,
}

impl OpenFile {
    pub(super) fn note_read(&self, buffers: Buffers, length: usize) {
        let is_prologues = self.reading.get().is_prologues;
        // A set-up that takes one line from a pipe has used it.
        let is_one_line = || {
            let end = |span: Span| span.bytes().iter().position(|&it| it == b'\n');
            buffers.first(length).next().and_then(end) == Some(length - 1)
        };
        let is_used = length == 0 || !self.is_seekable() && !is_prologues && is_one_line();
        let refill = if is_used { 0 } else { buffers.len() };
        self.reading.set(Reading { is_prologues, refill, is_late: is_prologues });
    }

    pub fn note_seek(&self) {
        self.reading.update(|reading| Reading { refill: 0, ..reading });
    }
}

impl Files {
    pub fn end_prologue(&self) {
        for (_, file) in self.iter() {
            file.reading.update(|reading| Reading { is_prologues: true, ..reading });
        }
    }

    pub fn prologues_inputs(&self) -> impl Iterator<Item = Input> {
        self.iter().filter_map(|(fd, file)| {
            let Reading { is_prologues, refill, is_late } = file.reading.get();
            is_prologues.then_some(Input { fd, is_pipe: !file.is_seekable(), refill, is_late })
        })
    }
}
