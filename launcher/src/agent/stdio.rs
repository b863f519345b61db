//! The ranks' standard streams: passing them on, and moving a rank's place in them.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::Ordering::SeqCst;

use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::control::Marks;

use super::Agent;
use crate::error::During;
use crate::messages::{StreamStep, Up};
use crate::{Error, streams};

const PASSING_INPUT: &str = "pass on standard input";

/// Without a `PMI_FD`, another MPI's library that is hidden in the job would run as rank 0 of 1.
/// Given standard error, it writes its greeting there, and fails for want of an answer.
pub(super) const PMI_TRAP: usize = 2;
const PMI_GREETING: &[u8] = b"cmd=init pmi_version=";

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
        let member = self.member(rank);
        if member.life.joined_at.is_none() && memchr::memmem::find(&stderr, PMI_GREETING).is_some()
        {
            member.taps[1].muted = true;
            self.fail_on(Err(Error::OwnMpi(rank)));
        } else if !(stdout.is_empty() && stderr.is_empty()) {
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

    /// Which standard streams of one of the rank's processes lead through its wrapper, as in `prog | tee`.
    pub(super) fn piped_streams(&self, rank: Rank, pid: Option<i32>) -> [bool; 3] {
        let target = |pid: i32, descriptor: i32| {
            std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()
        };
        let streams = &self.host.orders(rank).standard_streams;
        let ours = streams.each_ref().map(|pipe| target(process::real_pid(), pipe.load(SeqCst)));
        // Only a file's link is a path; a pipe's or a socket's is a label.
        [0, 1, 2].map(|stream| {
            let link = pid.and_then(|pid| target(pid, stream));
            link.as_ref().is_some_and(|link| link.is_relative()) && !ours.contains(&link)
        })
    }

    fn move_streams(
        &mut self,
        rank: Rank,
        mut marks: Marks,
        step: fn(Marks) -> StreamStep,
    ) -> Result<(), Error> {
        self.forward_output(rank)?;
        let member = self.member(rank);
        let [input_is_piped, piped @ ..] = member.life.piped;
        // A wrapper that runs again may say something else, and nobody needs to hear it twice.
        let muted = member.life.rejoining || member.life.jumping;
        let outputs = member.taps.iter_mut().zip([&mut marks.stdout, &mut marks.stderr]);
        for ((tap, position), is_piped) in outputs.zip(piped) {
            match is_piped {
                true => *position = tap.position,
                false => (tap.position, tap.muted) = (*position, muted),
            }
        }
        self.tell(Up::Stream(rank, step(marks)));
        let input = self.input.as_mut().filter(|_| rank == Rank(0) && !input_is_piped);
        input.map_or(Ok(()), |input| input.seek(marks.stdin)).during(PASSING_INPUT)?;
        self.feed_input()
    }

    pub(super) fn seek_streams(&mut self, rank: Rank, marks: Marks) -> Result<(), Error> {
        self.move_streams(rank, marks, StreamStep::Seek)
    }

    /// Moves a rank that has replayed its prologue, or loaded its image, to where its checkpoint stood.
    pub(super) fn jump_streams(&mut self, rank: Rank) -> Result<(), Error> {
        let is_piped = self.piped_streams(rank, self.stub_of(rank))[1];
        let from_line = self.host.board(rank).from_line.load(SeqCst);
        let life = self.life(rank);
        (life.jumping, life.rejoining) = (false, false);
        let taken = life.checkpoint.clone().expect("it has just jumped there");
        // With its whole log, an image must write the very same again, as a snapshot must.
        match taken.checkpoint.is_image && (life.piped[1] || !from_line && !is_piped) {
            true => self.seek_streams(rank, taken.marks),
            false => {
                life.piped[1..].fill(false);
                self.move_streams(rank, taken.marks, |_| StreamStep::Jump)
            }
        }
    }

    /// Sets the rank's streams back for a run that need not be like the last.
    pub(super) fn rerun_streams(&mut self, rank: Rank) -> Result<(), Error> {
        self.life(rank).piped = [false; 3];
        self.move_streams(rank, Marks::default(), |_| StreamStep::Rerun)
    }
}
