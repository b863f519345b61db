//! Driving a job one round at a time.
//!
//! The job takes a byte of input for each round, and writes `round N` to stderr once every rank has
//! done it. Its results depend on those bytes alone, so however many rounds a test turns out to need,
//! a run without faults can be given the same.

use std::ops::Deref;
use std::path::Path;

use crate::{Job, Outcome, Process, Run};

pub struct Stepper {
    job: Job,
    input: Vec<u8>,
}

impl Deref for Stepper {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl Stepper {
    /// Returns after the first round.
    #[track_caller]
    pub fn start(run: &Run) -> Stepper {
        let mut stepper = Stepper { job: run.start(), input: Vec::new() };
        stepper.advance(1);
        stepper
    }

    #[track_caller]
    pub fn advance(&mut self, rounds: usize) {
        self.advance_watching(rounds, |_| ());
    }

    /// Like [`Stepper::advance`], and calls `watch` every few milliseconds meanwhile.
    #[track_caller]
    pub fn advance_watching(&mut self, rounds: usize, mut watch: impl FnMut(&Job)) {
        let done = self.input.len();
        self.input.extend((done..done + rounds).map(|round| b'a' + (round * round % 23) as u8));
        self.job.feed(&self.input[done..]);
        let last = format!("round {}\n", self.input.len());
        self.job.wait_for(&last, |job| {
            watch(job);
            job.stderr().contains(&last).then_some(())
        });
    }

    /// Does rounds until `look` has a result. The job's deadline bounds them.
    #[track_caller]
    pub fn advance_until<T>(&mut self, mut look: impl FnMut(&Job) -> Option<T>) -> T {
        loop {
            self.job.assert_in_time();
            match look(&self.job) {
                Some(found) => return found,
                None => self.advance(1),
            }
        }
    }

    /// Goes on until `rank` has taken a snapshot that it does not have now, and the launcher knows.
    #[track_caller]
    pub fn next_snapshot(&mut self, rank: u32) -> Process {
        let old = self.named(rank, "undying-snap");
        let new = self.advance_until(|job| {
            job.named(rank, "undying-snap").into_iter().find(|found| !old.contains(found))
        });
        // The rank goes on only once the launcher has answered.
        self.advance(1);
        new
    }

    /// Kills the rank's program, and goes on until the job has got past that. Returns the launcher's
    /// line about it.
    #[track_caller]
    pub fn kill(&mut self, rank: u32, program: impl AsRef<Path>) -> String {
        let victim = self.find(rank, program);
        victim.kill();
        self.advance(2);
        let mark = format!("(pid {})", victim.pid);
        self.wait_for(&mark, |job| {
            job.stderr().lines().find(|line| line.contains(&mark)).map(str::to_owned)
        })
    }

    /// Ends the job, which must succeed. Returns its outcome and that of `clean` on the same input.
    #[track_caller]
    pub fn finish_beside(self, clean: Run) -> (Outcome, Outcome) {
        (self.job.succeed(), clean.stdin(self.input).succeed())
    }
}
