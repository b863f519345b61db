//! The ranks' standard streams: passing them on, and moving a rank's place in them.

use std::fs::File;
use std::io::{self, Read};

use undying_protocol::Rank;
use undying_protocol::control::Marks;

use super::Agent;
use crate::error::During;
use crate::messages::{StreamStep, Up};
use crate::{Error, streams};

const PASSING_INPUT: &str = "pass on standard input";

/// The pipe of one output stream, which outlasts the rank's incarnations.
pub(super) struct Tap {
    pub pipe: File,
    position: u64,
    /// Everything is dropped until the next seek.
    muted: bool,
}

impl Tap {
    pub fn new() -> io::Result<Tap> {
        Ok(Tap { pipe: streams::open_pipe()?, position: 0, muted: false })
    }

    /// What is in the pipe now; a rank that keeps writing cannot hold the agent here.
    fn drain(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; rustix::io::ioctl_fionread(&self.pipe)? as usize];
        self.pipe.read_exact(&mut bytes)?;
        bytes.truncate(if self.muted { 0 } else { bytes.len() });
        self.position += bytes.len() as u64;
        Ok(bytes)
    }
}

impl Agent {
    pub(super) fn forward_output(&mut self, rank: Rank) -> Result<(), Error> {
        let [stdout, stderr] = self.member(rank).taps.each_mut().map(Tap::drain);
        let reading = "read a rank's output";
        let (stdout, stderr) = (stdout.during(reading)?, stderr.during(reading)?);
        if !(stdout.is_empty() && stderr.is_empty()) {
            // The user must not see an effect before the launcher has its causes.
            self.ship();
            self.tell(Up::Stream(rank, StreamStep::Wrote(stdout, stderr)));
        }
        Ok(())
    }

    pub(super) fn feed_input(&mut self) -> Result<(), Error> {
        let wanted = self.input.as_mut().map(|input| input.feed()).transpose();
        if let Some(offset) = wanted.during(PASSING_INPUT)?.flatten() {
            self.tell(Up::WantInput { offset });
        }
        Ok(())
    }

    pub(super) fn take_input(&mut self, offset: u64, bytes: Vec<u8>) -> Result<(), Error> {
        if let Some(input) = &mut self.input {
            input.take(offset, bytes)
        }
        self.feed_input()
    }

    /// Where the rank stands in its streams, given that it is not running.
    pub(super) fn marks(&mut self, rank: Rank) -> Result<Marks, Error> {
        self.forward_output(rank)?;
        let input = self.input.as_ref().filter(|_| rank == Rank(0));
        let stdin = input.map_or(Ok(0), |input| input.position()).during(PASSING_INPUT)?;
        let [stdout, stderr] = self.member(rank).taps.each_ref().map(|tap| tap.position);
        Ok(Marks { stdin, stdout, stderr })
    }

    fn move_streams(&mut self, rank: Rank, marks: Marks, step: StreamStep) -> Result<(), Error> {
        self.forward_output(rank)?;
        self.tell(Up::Stream(rank, step));
        let member = self.member(rank);
        // A wrapper that runs again may say something else, and nobody needs to hear it twice.
        let muted = member.life.rejoining || member.life.jumping;
        for (tap, position) in member.taps.iter_mut().zip([marks.stdout, marks.stderr]) {
            (tap.position, tap.muted) = (position, muted);
        }
        let input = self.input.as_mut().filter(|_| rank == Rank(0));
        input.map_or(Ok(()), |input| input.seek(marks.stdin)).during(PASSING_INPUT)?;
        self.feed_input()
    }

    pub(super) fn seek_streams(&mut self, rank: Rank, marks: Marks) -> Result<(), Error> {
        self.move_streams(rank, marks, StreamStep::Seek(marks))
    }

    /// Moves a rank that has replayed its prologue, or loaded its image, to where its checkpoint stood.
    pub(super) fn jump_streams(&mut self, rank: Rank) -> Result<(), Error> {
        let life = self.life(rank);
        (life.jumping, life.rejoining) = (false, false);
        let marks = life.checkpoint.as_ref().expect("it has just jumped there").marks;
        self.move_streams(rank, marks, StreamStep::Jump)
    }

    /// Sets the rank's streams back for a run that need not be like the last.
    pub(super) fn rerun_streams(&mut self, rank: Rank) -> Result<(), Error> {
        self.move_streams(rank, Marks::default(), StreamStep::Rerun)
    }
}
