//! A rank's standard output or error, on its way to the launcher's own.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use super::history::History;
use super::label::Label;
use super::transcript::{Mismatch, OnMismatch, Transcript};

pub struct Output {
    pub transcript: Transcript,
    label: Label,
    destination: BorrowedFd<'static>,
}

impl Output {
    /// Up to `limit` bytes are kept in `scratch`, to compare a replay with.
    pub fn new(
        destination: BorrowedFd<'static>,
        label: Label,
        on_mismatch: OnMismatch,
        scratch: &Path,
        limit: u64,
    ) -> Output {
        let transcript = Transcript::new(History::new(scratch, limit), on_mismatch);
        Output { transcript, label, destination }
    }

    /// `on_mismatch` runs before the output that differs is released.
    pub fn forward(&mut self, bytes: &[u8], on_mismatch: impl FnOnce(Mismatch)) -> io::Result<()> {
        let mut released = Vec::new();
        self.transcript.accept(bytes, &mut released).map(on_mismatch);
        super::write_all(self.destination, &self.label.apply(released))
    }

    pub fn release_partial_line(&mut self) -> io::Result<()> {
        super::write_all(self.destination, &self.label.apply(self.transcript.take_partial_line()))
    }
}
