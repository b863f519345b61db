//! The benchmark. Its output is a Markdown table of cases, and one of verdicts.

mod cases;
mod contenders;
mod plot;
mod probes;
mod report;
mod targets;

use std::process::Command;
use std::time::Instant;

use undying_integration_tests::{Lab, root};

use crate::{Result, run};
use cases::{Group, Job};
pub use contenders::target;
use contenders::{Contender, workshop};
use targets::Verdict;

#[derive(clap::Args)]
pub struct Options {
    /// Default: all.
    #[arg(value_name = "GROUP")]
    groups: Vec<Group>,
    /// Only the cases whose names hold one of these texts.
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// How often each MPI runs each case.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long a case of small messages is timed for.
    #[arg(long, default_value_t = 0.08, value_parser = positive)]
    seconds: f64,
    /// Put the results in docs/performance.md, and the plot beside it.
    #[arg(long, conflicts_with_all = ["groups", "only"])]
    publish: bool,
    /// Time the release build that is there, without bringing it up to date.
    #[arg(long)]
    no_build: bool,
}

fn positive(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|it: &f64| *it > 0.0 && it.is_finite()).ok_or("give a number above 0")
}

impl Options {
    fn has_chosen(&self, group: Group) -> bool {
        self.groups.is_empty() || self.groups.contains(&group)
    }

    fn jobs(&self) -> impl Iterator<Item = Job> {
        let is_named =
            |label: String| self.only.is_empty() || self.only.iter().any(|it| label.contains(it));
        let chosen = cases::jobs().into_iter().filter(|job| self.has_chosen(job.group));
        chosen.filter_map(move |job| {
            let cases: Vec<_> =
                job.cases.iter().copied().filter(|case| is_named(job.label(case))).collect();
            (!cases.is_empty()).then_some(Job { cases, ..job })
        })
    }
}

/// One case's microseconds in each run, by contender.
pub struct Row {
    group: Group,
    label: String,
    size: usize,
    times: [Vec<f64>; 3],
}

impl Row {
    fn samples(&self) -> [Option<Samples>; 3] {
        self.times.clone().map(|times| (!times.is_empty()).then(|| Samples::new(times)))
    }

    /// How many times as fast as the faster peer Undying is.
    fn speed(&self) -> Option<f64> {
        let [ours, peers @ ..] = self.samples().map(|samples| Some(samples?.median()));
        Some(peers.into_iter().flatten().reduce(f64::min)? / ours?)
    }
}

fn build(options: &Options) -> Result<()> {
    run(Command::new(root().join(".ci/install")).arg("peers"))?;
    if options.has_chosen(Group::Languages) || options.has_chosen(Group::Programs) {
        run(&mut Command::new(root().join(".ci/install")))?;
    }
    if !options.no_build {
        let build = "build --release -p undying -p undying-examples --bins --example bench";
        run(Command::new(env!("CARGO")).args(build.split(' ')).current_dir(root()))?;
    }
    std::fs::create_dir_all(workshop())?;
    for contender in Contender::ALL {
        contender.compile("bench.c")?;
        if options.has_chosen(Group::Languages) {
            contender.compile("bench.f90")?;
        }
    }
    Contender::Undying.compile("probes.c")
}

/// The contenders take turns, and turns to go first, so that drift in the machine hits them alike.
/// A job that fails is counted, and does not cost the others their results.
fn measure(job: &Job, options: &Options, failures: &mut u32) -> Vec<Row> {
    let (group, began) = (job.group, Instant::now());
    let row =
        |case| Row { group, label: job.label(case), size: case.size, times: Default::default() };
    let mut rows: Vec<_> = job.cases.iter().map(row).collect();
    let lab = (group == Group::Hosts).then(|| Lab::ssh(2));
    let turns =
        (0..options.runs as usize).flat_map(|round| (round..round + 3).map(|turn| turn % 3));
    for index in turns.filter(|&index| Contender::ALL[index].can_run(job)) {
        match Contender::ALL[index].time(job, options.seconds, lab.as_ref()) {
            Ok(times) => {
                rows.iter_mut().zip(times).for_each(|(row, time)| row.times[index].extend(time))
            }
            Err(error) => {
                eprintln!("xtask: {error}");
                *failures += 1;
            }
        }
    }
    eprintln!(
        "xtask: {} cases from \"{}\" took {:.0?}",
        rows.len(),
        rows[0].label,
        began.elapsed()
    );
    rows
}

pub fn main(options: &Options) -> Result<()> {
    type Probe = fn(u32) -> Result<Vec<Verdict>>;
    const PROBES: [(Group, Probe); 4] = [
        (Group::Warming, probes::warming),
        (Group::Idle, probes::idle),
        (Group::Growth, probes::growth),
        (Group::Polls, probes::polls),
    ];
    build(options)?;
    let mut failures = 0;
    let rows: Vec<_> =
        options.jobs().flat_map(|job| measure(&job, options, &mut failures)).collect();
    let mut verdicts = targets::judge(&rows);
    println!("{}", report::case_table(&rows));
    report::write(options, &rows, &verdicts)?;
    for (group, probe) in PROBES {
        if options.has_chosen(group) && options.only.is_empty() {
            verdicts.extend(probe(options.runs)?);
        }
    }
    print!("{}", report::verdict_table(&verdicts));
    report::write(options, &rows, &verdicts)?;
    if failures == 0 { Ok(()) } else { Err(format!("{failures} jobs failed; see above").into()) }
}

/// Sorted, and not empty.
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn new(mut times: Vec<f64>) -> Samples {
        times.sort_by(f64::total_cmp);
        Samples(times)
    }

    pub fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }
}

impl std::fmt::Display for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (median, least, most) = (self.median(), self.0[0], self.0[self.0.len() - 1]);
        let decimals = (2.0 - median.log10().floor()).clamp(0.0, 6.0) as usize;
        write!(f, "{median:.decimals$} ({least:.decimals$}-{most:.decimals$})")
    }
}

#[cfg(test)]
mod tests {
    use super::Samples;

    #[test]
    fn samples_show_their_median_and_range_to_three_digits() {
        assert_eq!(Samples::new(vec![0.3, 0.0761, 0.05]).to_string(), "0.0761 (0.0500-0.3000)");
        assert_eq!(Samples::new(vec![4000.0, 1000.0]).to_string(), "2500 (1000-4000)");
    }
}
