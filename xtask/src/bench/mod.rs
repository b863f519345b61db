//! The benchmark. Its output is a Markdown table.

mod cases;
mod contenders;
mod log_size;

use std::process::Command;

use undying_integration_tests::{Lab, peers, root};

use crate::{Result, run};
use cases::{Case, Group};
use contenders::Contender;
pub use contenders::target;

#[derive(clap::Args)]
pub struct Options {
    /// Default: all.
    #[arg(value_name = "CASE")]
    groups: Vec<Group>,
    /// How often each MPI runs each row.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The least time that each run measures for.
    #[arg(long, default_value_t = 0.3)]
    seconds: f64,
    /// Everything is built, and this process is in the namespace that all contenders share.
    #[arg(long, hide = true)]
    prepared: bool,
}

impl Options {
    fn has_chosen(&self, group: Group) -> bool {
        self.groups.is_empty() || self.groups.contains(&group)
    }
}

pub fn main(options: &Options) -> Result<()> {
    if options.prepared {
        return measure(options);
    }
    run(Command::new(root().join(".ci/install")).arg("peers"))?;
    Contender::ALL.into_iter().try_for_each(Contender::build)?;
    println!("Microseconds: the median of {} interleaved runs (least-most).\n", options.runs);
    println!("| Case | Undying | Open MPI | MPICH | Undying / Open MPI | Undying / MPICH |");
    println!("|---|---|---|---|---|---|");
    if options.has_chosen(Group::Hosts) {
        print_rows(options, Some(&Lab::ssh(2)))?;
    }
    let isolation = peers::isolation();
    let mut again = Command::new(isolation[0]);
    again.args(&isolation[1..]).arg(std::env::current_exe()?).args(["bench", "--prepared"]);
    run(again.args(std::env::args_os().skip(2)))
}

/// The chosen cases that run in the lab, or with none, those that do not.
fn print_rows(options: &Options, lab: Option<&Lab>) -> Result<()> {
    let is_chosen = |group| options.has_chosen(group) && (group == Group::Hosts) == lab.is_some();
    for case in cases::all().iter().filter(|case| is_chosen(case.group)) {
        let [ours, open_mpi, mpich] = sample(case, options, lab)?;
        let [first, second] = [&open_mpi, &mpich].map(|peer| ours.median() / peer.median());
        println!("| {} | {ours} | {open_mpi} | {mpich} | {first:.2} | {second:.2} |", case.label);
    }
    Ok(())
}

fn measure(options: &Options) -> Result<()> {
    print_rows(options, None)?;
    if options.has_chosen(Group::Polls) {
        let bytes = log_size::after_polls(1_000_000)? - log_size::after_polls(0)?;
        println!("\nA million empty polls add {bytes} bytes to the log.");
    }
    Ok(())
}

/// The contenders take turns, and turns to go first, so that drift in the machine hits them alike.
fn sample(case: &Case, options: &Options, lab: Option<&Lab>) -> Result<[Samples; 3]> {
    let mut times: [Vec<f64>; 3] = Default::default();
    for round in 0..options.runs as usize {
        for index in (0..times.len()).map(|turn| (round + turn) % Contender::ALL.len()) {
            times[index].push(Contender::ALL[index].time(case, options.seconds, lab)?);
        }
    }
    Ok(times.map(Samples::new))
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
