//! What a campaign found, as data and as a table.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// Of the JSON form.
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Same,
    /// The result is the same, but no fault landed, so it shows nothing.
    Missed,
    Differs,
    Hung,
    Leaked,
}

impl Verdict {
    pub fn is_failure(self) -> bool {
        !matches!(self, Verdict::Same | Verdict::Missed)
    }

    fn words(self) -> &'static str {
        match self {
            Verdict::Same => "same",
            Verdict::Missed => "missed",
            Verdict::Differs => "DIFFERS",
            Verdict::Hung => "HUNG",
            Verdict::Leaked => "LEAKED",
        }
    }
}

/// One run under faults.
#[derive(Debug, Serialize)]
pub struct Trial {
    pub faults: Vec<String>,
    pub landed: u64,
    pub job_restarts: u32,
    pub seconds: f64,
    pub verdict: Verdict,
    pub difference: Option<String>,
    pub command: String,
    /// The last lines of a failed run's standard error.
    pub stderr: Vec<String>,
}

impl Trial {
    pub(crate) fn summary(&self) -> String {
        format!("{} under {}", self.verdict.words(), self.faults.join(" "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Conclusion {
    Passed,
    Failed,
    Inconclusive,
}

#[derive(Debug, Serialize)]
pub struct Report {
    version: u32,
    result: Conclusion,
    seed: u64,
    clean_seconds: f64,
    pub runs: Vec<Trial>,
    /// How a second run without faults differed from the first.
    pub clean_runs_differ: Option<String>,
    /// The smallest command that was seen to fail.
    pub repeat: Option<String>,
}

impl Report {
    pub(crate) fn new(seed: u64, clean_time: Duration) -> Report {
        Report {
            version: VERSION,
            result: Conclusion::Inconclusive,
            seed,
            clean_seconds: clean_time.as_secs_f64(),
            runs: Vec::new(),
            clean_runs_differ: None,
            repeat: None,
        }
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.runs.iter().filter(|run| run.verdict == verdict).count()
    }

    pub(crate) fn concluded(mut self) -> Report {
        if self.repeat.is_some() {
            self.result = Conclusion::Failed;
        } else if self.clean_runs_differ.is_none() && self.count(Verdict::Same) > 0 {
            self.result = Conclusion::Passed;
        }
        self
    }

    pub fn exit_code(&self) -> u8 {
        match self.result {
            Conclusion::Passed => 0,
            Conclusion::Failed => 1,
            Conclusion::Inconclusive => 3,
        }
    }

    fn write_conclusion(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (runs, same, missed) =
            (self.runs.len(), self.count(Verdict::Same), self.count(Verdict::Missed));
        if let Some(difference) = &self.clean_runs_differ {
            writeln!(f, "Inconclusive: two runs without faults already differ: {difference}.")?;
            return writeln!(f, "Leave out what may vary with --ignore or --ignore-file.");
        }
        if let Some(repeat) = &self.repeat {
            writeln!(f, "Failed: {} of {runs} runs. To repeat the first:", runs - same - missed)?;
            return writeln!(f, "  {repeat}");
        }
        if same == 0 {
            return writeln!(f, "Inconclusive: no fault landed. Give the job more to do.");
        }
        let landed: u64 = self.runs.iter().map(|run| run.landed).sum();
        writeln!(
            f,
            "Passed: {same} of {runs} runs gave the clean run's result, under {landed} faults."
        )?;
        if missed > 0 { writeln!(f, "In the other {missed}, no fault landed.") } else { Ok(()) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  run  result   landed  seconds  faults")?;
        writeln!(f, "clean  {:>24.2}", self.clean_seconds)?;
        for (run, number) in self.runs.iter().zip(1..) {
            let (verdict, faults) = (run.verdict.words(), run.faults.join(" "));
            writeln!(
                f,
                "{number:>5}  {verdict:<7}  {:>6}  {:>7.2}  {faults}",
                run.landed, run.seconds
            )?;
            let restarts =
                (run.job_restarts > 0).then(|| "the whole job had to restart".to_owned());
            for remark in run.difference.iter().chain(&restarts) {
                writeln!(f, "       {remark}")?;
            }
        }
        if let Some(first) =
            self.runs.iter().find(|run| !run.stderr.is_empty() && self.repeat.is_some())
        {
            writeln!(f, "\nThe first failure's standard error ends:")?;
            for line in &first.stderr {
                writeln!(f, "  {}", line.replace(char::is_control, " "))?;
            }
        }
        writeln!(f)?;
        self.write_conclusion(f)
    }
}
