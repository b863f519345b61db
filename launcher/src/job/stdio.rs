//! The job's standard streams: forwarding them, and moving a rank's place in them.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use undying_checkpoint::store::Streams;
use undying_protocol::control::{Marks, OnDivergence};
use undying_protocol::{Divergence, Rank};

use super::Job;
use crate::Error;
use crate::error::During;
use crate::streams::Mismatch;
use crate::words::say;

/// On a terminal, rank 0's unfinished line is taken for a prompt after this long.
const PROMPT_DELAY: Duration = Duration::from_millis(200);

const WRITING: &str = "write the job's output";
const REPLAYING_INPUT: &str = "replay standard input";

fn announce_change(rank: Rank) {
    say(format!(
        "the output of rank {rank} differs from what it wrote before the restart; the new output follows"
    ));
}

impl Job {
    pub(super) fn forward_output(&mut self, rank: Rank) -> Result<(), Error> {
        let member = self.member(rank);
        let mut found = None;
        let on_mismatch = |mismatch| {
            if mismatch == Mismatch::Rerun {
                announce_change(rank);
            }
            found = Some(mismatch);
        };
        member.stdout.forward(on_mismatch).during(WRITING)?;
        // With nowhere to complain, a closed standard error is no reason to stop.
        let _ = member.stderr.forward(|_| ());
        if rank == Rank(0) {
            let is_prompt =
                member.stdout.transcript.holds_partial_line() && std::io::stdout().is_terminal();
            self.prompt_due = is_prompt.then(|| Instant::now() + PROMPT_DELAY);
        }
        found.into_iter().for_each(|mismatch| self.output_differs(rank, mismatch));
        Ok(())
    }

    fn output_differs(&mut self, rank: Rank, mismatch: Mismatch) {
        let Mismatch::Replay { offset, logged, found } = mismatch else {
            self.output_changed = true;
            return;
        };
        let divergence =
            Divergence::of_content(format!("byte {offset} of its standard output"), logged, found);
        match self.host.settings.on_divergence {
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
        for rank in self.host.ranks() {
            self.forward_output(rank)?;
        }
        for rank in self.host.ranks() {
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

    pub(super) fn show_prompt_if_due(&mut self) -> Result<(), Error> {
        match self.prompt_due.take_if(|due| *due <= Instant::now()) {
            Some(_) => self.members[0].stdout.release_partial_line().during(WRITING),
            None => Ok(()),
        }
    }

    /// Where the rank stands in its streams, given that it is not running.
    pub(super) fn marks(&mut self, rank: Rank) -> Result<Marks, Error> {
        self.forward_output(rank)?;
        let stdin =
            if rank == Rank(0) { self.input.position().during(REPLAYING_INPUT)? } else { 0 };
        let member = self.member(rank);
        Ok(Marks {
            stdin,
            stdout: member.stdout.transcript.position(),
            stderr: member.stderr.transcript.position(),
        })
    }

    pub(super) fn seek_streams(&mut self, rank: Rank, marks: Marks) -> Result<(), Error> {
        self.forward_output(rank)?;
        let member = self.member(rank);
        member.stdout.transcript.seek(marks.stdout);
        member.stderr.transcript.seek(marks.stderr);
        // A wrapper that runs again may say something else, and nobody needs to hear it twice.
        if member.life.rejoining || member.life.jumping {
            member.stdout.transcript.mute();
            member.stderr.transcript.mute();
        }
        if rank == Rank(0) { self.input.seek(marks.stdin).during(REPLAYING_INPUT) } else { Ok(()) }
    }

    /// What a checkpoint keeps of the rank's streams.
    pub(super) fn streams(&mut self, rank: Rank) -> Result<Streams, Error> {
        let marks = self.marks(rank)?;
        let member = self.member(rank);
        let partial_lines =
            [&mut member.stdout, &mut member.stderr].map(|output| output.transcript.current_line());
        Ok(Streams { marks, partial_lines })
    }

    /// Moves a rank that has replayed its prologue to where its checkpoint stood.
    pub(super) fn jump_streams(&mut self, rank: Rank) -> Result<(), Error> {
        self.forward_output(rank)?;
        let member = self.member(rank);
        member.life.jumping = false;
        let taken = member.life.checkpoint.clone().expect("it has just jumped there");
        let Streams { marks, partial_lines: [stdout, stderr] } = &taken.streams;
        member.stdout.transcript.jump(marks.stdout, stdout);
        member.stderr.transcript.jump(marks.stderr, stderr);
        if rank == Rank(0) { self.input.seek(marks.stdin).during(REPLAYING_INPUT) } else { Ok(()) }
    }

    /// Sets the rank's streams back for a run that need not be like the last.
    pub(super) fn rerun_streams(&mut self, rank: Rank) -> Result<(), Error> {
        self.seek_streams(rank, Marks::default())?;
        let member = self.member(rank);
        member.stdout.transcript.begin_rerun();
        member.stderr.transcript.begin_rerun();
        Ok(())
    }
}
