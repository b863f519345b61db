//! `undying resume`: going on with a job whose every process is gone.

use std::fs::File;
use std::path::Path;

use undying_checkpoint::store::{Store, Verified, checksum};
use undying_hosts::HostChoice;
use undying_log::sealed::Fault;

use super::{Job, builds};
use crate::error::During;
use crate::job_dir::JobDir;
use crate::words::say;
use crate::{Error, JobSpec};

/// The newest line that is whole.
fn choose_line(job_dir: &JobDir) -> Result<Verified, Error> {
    if let Some(reason) = job_dir.why_tied_to_start() {
        return Err(Error::Resume(format!("{reason}; --from-start runs the job again")));
    }
    let mut generations = job_dir.store.committed();
    let mut refusal = format!(
        "{:?} has no committed line of checkpoints; --from-start runs the job again",
        job_dir.path
    );
    while let Some(generation) = generations.pop() {
        match job_dir.store.verify(generation, &job_dir.manifest) {
            Ok(line) => return Ok(line),
            // A newer Undying can use it, so it must not be dropped for an older line.
            Err(error) if generations.is_empty() || matches!(error.fault, Fault::Newer { .. }) => {
                refusal = error.to_string();
                break;
            }
            Err(error) => say(format!("{error}; falling back to the line before")),
        }
    }
    Err(Error::Resume(refusal))
}

fn check_programs(verified: &Verified) -> Result<(), Error> {
    for (path, expected) in &verified.line.programs {
        let found = File::open(path)
            .and_then(|file| checksum(&file))
            .during(format!("resume: the program {path:?} is not readable"))?;
        if found != *expected {
            return Err(Error::Resume(format!(
                "the program {path:?} has changed since the checkpoints were taken"
            )));
        }
    }
    Ok(())
}

/// The ranks check for themselves as well, but by then the files have been rolled back.
fn check_images(store: &Store, verified: &Verified) -> Result<(), Error> {
    let members = verified.checkpoints.iter().zip(&verified.line.members);
    members.filter(|(checkpoint, _)| checkpoint.is_image).try_for_each(|(checkpoint, member)| {
        let rank = checkpoint.rank;
        undying_checkpoint::image::check_host(&store.checkpoint(rank, member.serial)).map_err(|reason| {
            Error::Resume(format!("rank {rank} cannot start from its image: {reason}; mend that, or use --from-start"))
        })
    })
}

/// Continues a job from its last committed line, and returns its exit code. Nothing is changed
/// until everything has been checked. What the job's manifest says replaces that part of `options`.
pub fn resume(
    path: &Path,
    from_start: bool,
    hosts: &HostChoice,
    mut options: JobSpec,
) -> Result<u8, Error> {
    let job_dir = JobDir::open(path)?;
    let manifest = job_dir.manifest.clone();
    if manifest.finished {
        return Err(Error::Resume(format!("the job in {:?} has already finished", job_dir.path)));
    }
    let line = (!from_start).then(|| choose_line(&job_dir)).transpose()?;
    let has_images = line.iter().flat_map(|line| &line.checkpoints).any(|it| it.is_image);
    if let Some(toolkit) = options.toolkit.as_ref().filter(|_| has_images) {
        builds::hand_over(&builds::place(&job_dir.path, toolkit))?;
    }
    line.iter().try_for_each(check_programs)?;
    let layout = hosts.layout(manifest.ranks)?;
    // Other hosts may well have what this one lacks.
    let checked = line.iter().filter(|_| layout.is_local());
    checked.into_iter().try_for_each(|line| check_images(&job_dir.store, line))?;
    options.scratch =
        options.scratch.map(std::path::absolute).transpose().during("find --scratch")?;
    std::env::set_current_dir(&manifest.directory)
        .during(format!("enter the job's directory {:?}", manifest.directory))?;

    let interval =
        job_dir.store.read_interval().map_err(|error| Error::Resume(error.to_string()))?;
    options.images |= interval.is_some();
    options.checkpoint_every = options.checkpoint_every.or(interval.flatten());

    let spec = JobSpec {
        ranks: manifest.ranks,
        layout,
        programs: job_dir.programs()?,
        toolkit: options.toolkit.filter(|_| manifest.preloaded),
        transport: manifest.transport,
        on_divergence: manifest.on_divergence,
        ..options
    };
    let mut job = Job::new(spec, Some(job_dir), !from_start)?;
    job.adopt_lines();
    if let Some(verified) = &line {
        job.input.preload(&verified.input, verified.line.input_is_complete);
        for checkpoint in &verified.checkpoints {
            say(format!("rank {} resumes from its {}", checkpoint.rank, checkpoint.name()));
        }
    }
    let outcome = job.go_back(line, None).and_then(|()| job.serve());
    job.conclude(outcome)
}

impl Job {
    fn adopt_lines(&mut self) {
        let store = self.job_dir.store.clone();
        // A line that was being committed may have left files with higher numbers; they are replaced.
        for generation in store.committed() {
            self.lines.last_number = generation;
            match store
                .open_line(generation)
                .ok()
                .filter(|(line, ..)| line.members.len() == self.members.len())
            {
                Some((line, ..)) => self.lines.committed.push((generation, line)),
                None => self.delete_line(generation),
            }
        }
    }
}
