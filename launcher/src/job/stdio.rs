//! The job's standard streams: what of each rank's output is new, and what rank 0 reads.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use undying_checkpoint::store::Streams;
use undying_protocol::control::OnDivergence;
use undying_protocol::{Divergence, Rank};

use super::Job;
use crate::Error;
use crate::error::During;
use crate::messages::{Down, StreamStep};
use crate::streams::{Mismatch, announce_change};
use crate::words::say;

/// On a terminal, rank 0's unfinished line is taken for a prompt after this long.
const PROMPT_DELAY: Duration = Duration::from_millis(200);

const WRITING: &str = "write the job's output";

impl Job {
    fn check_stream(&mut self, outcome: Result<(), Error>) {
        self.stream_error = self.stream_error.take().or(outcome.err());
    }

    pub(super) fn take_stream_step(&mut self, rank: Rank, step: StreamStep) {
        let member = &mut self.members[rank.index()];
        let (stdout, stderr) = (&mut member.stdout.transcript, &mut member.stderr.transcript);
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
            StreamStep::Rerun => {
                stdout.begin_rerun();
                stderr.begin_rerun();
            }
        }
    }

    fn take_output(&mut self, rank: Rank, stdout: &[u8], stderr: &[u8]) {
        let member = self.member(rank);
        let mut found = None;
        let on_mismatch = |mismatch| {
            if mismatch == Mismatch::Rerun {
                announce_change(rank);
            }
            found = Some(mismatch);
        };
        let written = member.stdout.forward(stdout, on_mismatch).during(WRITING);
        // With nowhere to complain, a closed standard error is no reason to stop.
        let _ = member.stderr.forward(stderr, |_| ());
        if rank == Rank(0) {
            let is_prompt =
                member.stdout.transcript.holds_partial_line() && std::io::stdout().is_terminal();
            self.prompt_due = is_prompt.then(|| Instant::now() + PROMPT_DELAY);
        }
        self.check_stream(written);
        found.into_iter().for_each(|mismatch| self.output_differs(rank, mismatch));
    }

    fn output_differs(&mut self, rank: Rank, mismatch: Mismatch) {
        let Mismatch::Replay { offset, logged, found } = mismatch else {
            self.output_changed = true;
            return;
        };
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
        if let Some(mismatch @ Mismatch::Replay { .. }) =
            self.member(rank).stdout.transcript.shortfall()
        {
            self.output_differs(rank, mismatch);
        }
    }

    /// Releases the last of every rank's output. No process is left.
    pub(super) fn flush_output(&mut self, succeeded: bool) -> Result<(), Error> {
        self.stream_error.take().map_or(Ok(()), Err)?;
        for rank in self.ranks() {
            let member = self.member(rank);
            member.stdout.release_partial_line().during(WRITING)?;
            let _ = member.stderr.release_partial_line();
            if succeeded && member.stdout.transcript.shortfall() == Some(Mismatch::Rerun) {
                say(format!("rank {rank} wrote less output than it had before the restart"));
                self.output_changed = true;
            }
        }
        Ok(())
    }

    pub(super) fn show_prompt_if_due(&mut self) {
        if self.prompt_due.take_if(|due| *due <= Instant::now()).is_some() {
            let written = self.members[0].stdout.release_partial_line();
            self.check_stream(written.during(WRITING));
        }
    }

    pub(super) fn answer_for_input(&mut self) {
        match self.input.poll_answer().during("replay standard input") {
            Ok(Some((offset, bytes))) => self.tell_host_of(Rank(0), Down::Input { offset, bytes }),
            other => self.check_stream(other.map(drop)),
        }
    }
}
