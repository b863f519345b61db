//! A rank's standard output or error, on its way to the launcher's own.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;

use undying_protocol::control::Settings;

use super::history::History;
use super::label::Label;
use super::transcript::{Mismatch, OnMismatch, Transcript};

pub struct Output {
    pub pipe: File,
    pub transcript: Transcript,
    pub label: Label,
    destination: BorrowedFd<'static>,
}

impl Output {
    pub fn new(
        destination: BorrowedFd<'static>,
        on_mismatch: OnMismatch,
        settings: &Settings,
    ) -> io::Result<Output> {
        let transcript =
            Transcript::new(History::new(&settings.scratch, settings.log_disk), on_mismatch);
        Ok(Output { pipe: super::open_pipe()?, transcript, label: Label::default(), destination })
    }

    /// Passes on what is in the pipe now; a rank that keeps writing cannot hold the launcher here.
    /// `on_mismatch` runs before the output that differs is released.
    pub fn forward(&mut self, on_mismatch: impl FnOnce(Mismatch)) -> io::Result<()> {
        let mut bytes = vec![0; rustix::io::ioctl_fionread(&self.pipe)? as usize];
        self.pipe.read_exact(&mut bytes)?;
        let mut released = Vec::new();
        self.transcript.accept(&bytes, &mut released).map(on_mismatch);
        super::write_all(self.destination, &self.label.apply(released))
    }

    pub fn release_partial_line(&mut self) -> io::Result<()> {
        super::write_all(self.destination, &self.label.apply(self.transcript.take_partial_line()))
    }
}
