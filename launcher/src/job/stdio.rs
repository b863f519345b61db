//! The job's standard streams: what of each rank's output is new, and what rank 0 reads.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use undying_checkpoint::store::Streams;
use undying_protocol::control::OnDivergence;
use undying_protocol::{Divergence, Rank};

use super::Job;
use crate::Error;
use crate::messages::{Down, StreamStep};
use crate::streams::Mismatch;
use crate::words::say;

/// On a terminal, rank 0's unfinished line is taken for a prompt after this long.
const PROMPT_DELAY: Duration = Duration::from_millis(200);

impl Job {
    fn check_stream(&mut self, outcome: Result<(), Error>) {
        self.stream_error = self.stream_error.take().or(outcome.err());
    }

    pub(super) fn take_stream_step(&mut self, rank: Rank, step: StreamStep) {
        let member = &mut self.members[rank.index()];
        let (stdout, stderr) =
            (&mut member.output.stdout.transcript, &mut member.output.stderr.transcript);
        match step {
            StreamStep::Wrote(stdout, stderr) => self.take_output(rank, &stdout, &stderr),
            StreamStep::Seek(marks) => {
                stdout.seek(marks.stdout);
                stderr.seek(marks.stderr);
            }
            StreamStep::Remember(marks) => {
                let partial_lines = [stdout.current_line(), stderr.current_line()];
                member.remembered = Streams { marks, partial_lines };
            }
            StreamStep::Jump => {
                let offer = member.checkpoint.clone().expect("it has just jumped there");
                let Streams { marks, partial_lines } = &offer.streams;
                stdout.jump(marks.stdout, &partial_lines[0]);
                stderr.jump(marks.stderr, &partial_lines[1]);
                // A process that has jumped does not write the journal that an earlier one would read.
                if !offer.is_image && !self.lines.is_in_base(rank, offer.serial) {
                    self.mark_unreplayable(rank);
                }
            }
            StreamStep::Rerun => member.output.begin_rerun(),
        }
    }

    fn take_output(&mut self, rank: Rank, stdout: &[u8], stderr: &[u8]) {
        let output = &mut self.member(rank).output;
        let written = output.forward(stdout, stderr);
        if rank == Rank(0) {
            let is_prompt =
                output.stdout.transcript.holds_partial_line() && std::io::stdout().is_terminal();
            self.prompt_due = is_prompt.then(|| Instant::now() + PROMPT_DELAY);
        }
        match written {
            Ok(mismatch) => self.check_replay(rank, mismatch),
            error => self.check_stream(error.map(drop)),
        }
    }

    fn check_replay(&mut self, rank: Rank, mismatch: Option<Mismatch>) {
        let Some(Mismatch::Replay { offset, logged, found }) = mismatch else { return };
        let divergence =
            Divergence::of_content(format!("byte {offset} of its standard output"), logged, found);
        match self.on_divergence {
            OnDivergence::Restart => {
                self.must_restart.get_or_insert(format!("rank {rank} {divergence}"));
            }
            OnDivergence::Continue => say(format!("rank {rank} {divergence}; going on")),
        }
    }

    /// Checks that a program that has ended wrote all that its earlier incarnations did.
    pub(super) fn check_replayed_output(&mut self, rank: Rank) {
        let shortfall = self.member(rank).output.stdout.transcript.shortfall();
        self.check_replay(rank, shortfall);
    }

    /// Releases the last of every rank's output. No process is left.
    pub(super) fn flush_output(&mut self, succeeded: bool) -> Result<(), Error> {
        self.stream_error.take().map_or(Ok(()), Err)?;
        self.members.iter_mut().try_for_each(|member| member.output.finish(succeeded))
    }

    pub(super) fn show_prompt_if_due(&mut self) {
        if self.prompt_due.take_if(|due| *due <= Instant::now()).is_some() {
            let written = self.members[0].output.show_prompt();
            self.check_stream(written);
        }
    }

    pub(super) fn answer_for_input(&mut self) {
        match self.input.poll_answer() {
            Ok(Some((offset, bytes))) => self.tell_host_of(Rank(0), Down::Input { offset, bytes }),
            other => self.check_stream(other.map(drop)),
        }
    }
}
