//! Driving a job one round at a time.
//!
//! The job takes a byte of input, or a few lines, for each round, and writes `round N` to stderr once every rank has
//! done it. Its results depend on those bytes alone, so however many rounds a test turns out to need,
//! a run without faults can be given the same.

use std::ops::Deref;
use std::path::Path;

use crate::{Job, Outcome, Process, Run, lines};

pub struct Stepper {
    job: Job,
    input: Vec<u8>,
    rounds: usize,
    /// The input that makes the job do a round.
    script: fn(usize) -> String,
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
        Stepper::scripted(run, |round| char::from(b'a' + (round * round % 23) as u8).into())
    }

    /// For a job whose input for each round, from 1, is what `script` says.
    #[track_caller]
    pub fn scripted(run: &Run, script: fn(usize) -> String) -> Stepper {
        let mut stepper = Stepper { job: run.start(), input: Vec::new(), rounds: 0, script };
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
        let last = self.feed_rounds(rounds);
        self.job.wait_for(&last, |job| {
            watch(job);
            job.stderr().contains(&last).then_some(())
        });
    }

    /// Does a round whose input is not the script's.
    #[track_caller]
    pub fn advance_with(&mut self, input: &str) {
        self.rounds += 1;
        self.input.extend(input.bytes());
        self.job.feed(input);
        self.job.wait_for_stderr(&format!("round {}\n", self.rounds), 1);
    }

    /// Returns what the job will say when it has done them.
    fn feed_rounds(&mut self, rounds: usize) -> String {
        let more: String = (self.rounds + 1..=self.rounds + rounds).map(self.script).collect();
        self.rounds += rounds;
        self.input.extend(more.bytes());
        self.job.feed(more);
        format!("round {}\n", self.rounds)
    }

    /// Goes on until the job in `job_dir` has committed a line that was begun after this call.
    #[track_caller]
    pub fn next_line(&mut self, job_dir: &Path) {
        for _ in 0..2 {
            let newest = lines(job_dir).pop();
            self.advance_until(|_| (lines(job_dir).pop() != newest).then_some(()));
        }
    }

    /// Does rounds for as long as a job that has been told to stop goes on.
    #[track_caller]
    pub fn advance_to_its_end(&mut self) {
        while !self.processes().is_empty() {
            let last = self.feed_rounds(1);
            let has_moved = |job: &Job| job.stderr().contains(&last) || job.processes().is_empty();
            self.job.wait_for(&last, |job| has_moved(job).then_some(()));
        }
    }

    /// Waits for the job to be gone, and has `resume` do its next round. Returns the old job's outcome.
    #[track_caller]
    pub fn resume(&mut self, resume: &Run) -> Outcome {
        self.job.wait_until_gone();
        let old = std::mem::replace(&mut self.job, resume.start()).finish();
        self.job.feed(self.input.clone());
        self.advance(1);
        old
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
