//! A rank's standard output and error, on their way to the launcher's own.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use undying_protocol::Rank;

use super::history::History;
use super::label::Label;
use super::transcript::{Mismatch, OnMismatch, Transcript};
use crate::error::During;
use crate::words::say;
use crate::{Error, JobSpec, OnDivergence};

const WRITING: &str = "write the job's output";

pub struct Stream {
    pub transcript: Transcript,
    label: Label,
    destination: BorrowedFd<'static>,
}

impl Stream {
    /// `on_mismatch` runs before the output that differs is released.
    fn forward(&mut self, bytes: &[u8], on_mismatch: impl FnOnce(Mismatch)) -> io::Result<()> {
        let mut released = Vec::new();
        self.transcript.accept(bytes, &mut released).map(on_mismatch);
        super::write_all(self.destination, &self.label.apply(released))
    }

    fn release_partial_line(&mut self) -> io::Result<()> {
        super::write_all(self.destination, &self.label.apply(self.transcript.take_partial_line()))
    }
}

/// With nowhere to complain, a closed standard error is no reason to stop.
pub struct Output {
    rank: Rank,
    pub stdout: Stream,
    pub stderr: Stream,
    /// After a restart, its standard output differs from what had been released.
    pub has_changed: bool,
}

impl Output {
    /// Up to `limit` bytes of each stream are kept in `scratch`, to compare a replay with.
    pub fn new(spec: &JobSpec, rank: Rank, scratch: &Path, limit: u64) -> Output {
        let stream = |destination, name, on_mismatch| Stream {
            transcript: Transcript::new(History::new(scratch, limit), on_mismatch),
            label: spec.labels.of(rank, name),
            destination,
        };
        let on_mismatch = match spec.on_divergence {
            OnDivergence::Restart => OnMismatch::Stop,
            OnDivergence::Continue => OnMismatch::Follow,
        };
        Output {
            rank,
            stdout: stream(rustix::stdio::stdout(), "stdout", on_mismatch),
            // A dying process says things there that its replay will not.
            stderr: stream(rustix::stdio::stderr(), "stderr", OnMismatch::Follow),
            has_changed: false,
        }
    }

    /// Passes on what is new, and returns how standard output differs from before, if it does.
    pub fn forward(&mut self, stdout: &[u8], stderr: &[u8]) -> Result<Option<Mismatch>, Error> {
        let (rank, mut found) = (self.rank, None);
        let written = self.stdout.forward(stdout, |mismatch| {
            if mismatch == Mismatch::Rerun {
                self.has_changed = true;
                say(format!(
                    "the output of rank {rank} differs from what it wrote before the restart; \
                     the new output follows"
                ));
            }
            found = Some(mismatch);
        });
        let _ = self.stderr.forward(stderr, |_| ());
        written.map(|()| found).during(WRITING)
    }

    pub fn begin_rerun(&mut self) {
        self.stdout.transcript.begin_rerun();
        self.stderr.transcript.begin_rerun();
    }

    /// Releases a line of standard output that lacks its newline.
    pub fn show_prompt(&mut self) -> Result<(), Error> {
        self.stdout.release_partial_line().during(WRITING)
    }

    /// Releases the last of it. No process is left.
    pub fn finish(&mut self, job_succeeded: bool) -> Result<(), Error> {
        self.show_prompt()?;
        let _ = self.stderr.release_partial_line();
        if job_succeeded && self.stdout.transcript.shortfall() == Some(Mismatch::Rerun) {
            say(format!("rank {} wrote less output than it had before the restart", self.rank));
            self.has_changed = true;
        }
        Ok(())
    }
}
