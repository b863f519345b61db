//! The clean run, the faulty ones, and what is done about the first that fails.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use undying_launcher::{Fault, Tally};

use crate::plan::{self, Profile};
use crate::runner::{Ran, Runner};
use crate::{Error, Report, Spec, Trial, Verdict, during};

/// The default timeout is this, and so many times the clean run.
const LEAST_TIMEOUT: Duration = Duration::from_secs(60);
const TIMEOUT_FACTOR: u32 = 20;

struct Campaign<'s> {
    spec: &'s Spec,
    runner: Runner<'s>,
    clean: Ran,
}

fn kill_options(plan: &[Fault]) -> Vec<String> {
    plan.iter().flat_map(|fault| ["--kill".into(), fault.to_string()]).collect()
}

/// Runs the whole campaign, telling `progress` of each step. It adopts every orphan below this
/// process, and kills them all after each run.
pub fn run(spec: &Spec, mut progress: impl FnMut(String)) -> Result<Report, Error> {
    progress("running without faults".into());
    let (campaign, tally) = Campaign::begin(spec)?;
    let profile = Profile { tally: &tally, time: campaign.clean.time, transport: spec.transport };
    let mut report = Report::new(spec.seed, campaign.clean.time);
    let mut seeds = Rng::with_seed(spec.seed);
    for number in 1..=spec.runs {
        let mut random = seeds.fork();
        let plan = if spec.mtbf.is_some() { Vec::new() } else { profile.plan(&mut random) };
        let trial = campaign.try_out(&match spec.mtbf {
            Some(mtbf) => vec![format!("--mtbf={mtbf:?}"), format!("--seed={}", random.u32(..))],
            None => kill_options(&plan),
        })?;
        progress(format!("run {number} of {}: {}", spec.runs, trial.summary()));
        let is_first_failure = trial.verdict.is_failure() && report.repeat.is_none();
        let command = trial.command.clone();
        report.runs.push(trial);
        if !is_first_failure {
            continue;
        }
        progress("running without faults again, to see whether the program repeats itself".into());
        report.clean_runs_differ = campaign.try_out(&[])?.difference;
        if report.clean_runs_differ.is_some() {
            break;
        }
        let shrunk = plan::shrink(plan, |smaller| {
            let trial = campaign.try_out(&kill_options(smaller))?;
            progress(format!("shrinking the plan: {}", trial.summary()));
            Ok(trial.verdict.is_failure())
        })?;
        report.repeat = Some(match shrunk.is_empty() {
            true => command,
            false => campaign.runner.command_line(&kill_options(&shrunk)),
        });
    }
    Ok(report.concluded())
}

impl<'s> Campaign<'s> {
    fn begin(spec: &'s Spec) -> Result<(Campaign<'s>, Tally), Error> {
        let runner = Runner::new(spec)?;
        let mut clean = runner.run(&[], spec.timeout)?;
        let Some(tally) = clean.tally.take().filter(|tally| tally.completed) else {
            let ending = clean.code.map_or("took longer than --timeout".into(), |code| {
                format!("failed with exit code {code}")
            });
            let reason = clean
                .last_words
                .last()
                .map(|line| format!(": {}", line.trim_start_matches("undying: ")));
            return Err(Error::CleanRun(ending + &reason.unwrap_or_default()));
        };
        fs::rename(runner.workspace.current(), runner.workspace.path("clean"))
            .map_err(during("keep the clean run"))?;
        Ok((Campaign { spec, runner, clean }, tally))
    }

    fn try_out(&self, options: &[String]) -> Result<Trial, Error> {
        let limit = self.spec.timeout.unwrap_or(LEAST_TIMEOUT + self.clean.time * TIMEOUT_FACTOR);
        let ran = self.runner.run(options, Some(limit))?;
        let tally = ran.tally.clone().unwrap_or_default();
        let (verdict, difference) = match ran.code {
            None => (Verdict::Hung, Some(format!("it was still running after {limit:.1?}"))),
            _ if ran.survivors > 0 => {
                (Verdict::Leaked, Some(format!("{} processes outlived the job", ran.survivors)))
            }
            Some(code) => match self.difference(code)? {
                Some(difference) => (Verdict::Differs, Some(difference)),
                None if tally.landed == 0 => (Verdict::Missed, None),
                None => (Verdict::Same, None),
            },
        };
        Ok(Trial {
            faults: options.iter().filter(|word| *word != "--kill").cloned().collect(),
            landed: tally.landed,
            job_restarts: tally.job_restarts,
            seconds: ran.time.as_secs_f64(),
            command: self.runner.command_line(options),
            stderr: if verdict.is_failure() { ran.last_words } else { Vec::new() },
            verdict,
            difference,
        })
    }

    fn difference(&self, code: u8) -> Result<Option<String>, Error> {
        if let Some(clean) = self.clean.code.filter(|&clean| clean != code) {
            return Ok(Some(format!("the exit code is {code} instead of {clean}")));
        }
        let (found, clean) = (self.runner.workspace.current(), self.runner.workspace.path("clean"));
        let ignored = &self.spec.ignored;
        match ignored.output_difference(&found.join("stdout"), &clean.join("stdout")) {
            Ok(None) => ignored.tree_difference(&found.join("work"), &clean.join("work")),
            other => other,
        }
        .map_err(during("compare two runs"))
    }
}
