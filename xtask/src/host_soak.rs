//! The soak of hosts: jobs on the ssh lab, whose hosts die and whose ranks move, among kills of processes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use undying_integration_tests::{Lab, Run, Stepper, program, undying};

use crate::Result;

const RANKS: u32 = 6;
const NODES: u32 = 4;
const BLOWS_PER_JOB: u64 = 8;
/// Each job draws one entry of each.
const CHOICES: [&[&str]; 4] = [
    &["--checkpoint-every=200ms", "--checkpoint-every=1s", "--checkpoint-every=1h"],
    &["--mtbf=500ms", "--mtbf=1h"],
    &["--transport=auto", "--transport=tcp"],
    &["--log-memory=8MiB", "--log-memory=1GiB"],
];

#[derive(clap::Args)]
pub struct Options {
    /// Each takes eight blows.
    #[arg(long, default_value_t = 12)]
    jobs: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Default)]
struct Count {
    losses: u64,
    moves: u64,
    kills: usize,
    restarts: usize,
}

struct Trial<'c> {
    job: Stepper,
    lab: Lab,
    name: &'static str,
    dice: fastrand::Rng,
    count: &'c mut Count,
}

impl Trial<'_> {
    fn host_of(&self, rank: u32) -> String {
        self.job.wait_for("a rank's host", |job| self.lab.host_of(&job.find(rank, self.name)))
    }

    fn lose(&mut self, host: &str) {
        let (is_silent, lab, mut is_due) = (self.dice.bool(), &self.lab, true);
        self.job.advance_watching(self.dice.usize(2..10), |_| match std::mem::take(&mut is_due) {
            true if is_silent => lab.power_off(host),
            true => lab.kill(host),
            false => {}
        });
        self.job.advance(2);
        self.lab.boot(host);
        self.count.losses += 1;
    }

    /// A host that was lost and has booted again joins as a new one.
    fn migrate(&mut self, what: [&str; 2], to: &str) {
        let migrate = Run::bare(undying()).arg("migrate").arg(self.job.path("job"));
        let migration = self.lab.on("head", migrate.args(what).args(["--to", to])).start();
        self.job.advance_until(|_| migration.stderr().contains("mov").then_some(()));
        self.count.moves += u64::from(migration.finish().status.success());
    }

    fn strike(&mut self) {
        let used: BTreeSet<_> = (0..RANKS).map(|rank| self.host_of(rank)).collect();
        let rank = self.dice.u32(..RANKS);
        let host = self.host_of(rank);
        let others = (1..=NODES).map(|node| format!("n{node}")).filter(|it| *it != host);
        let to = self.dice.choice(Vec::from_iter(others)).expect("there are other nodes");
        match self.dice.u32(..5) {
            0..3 if used.len() > 1 => self.lose(&host),
            3 => self.migrate(["--drain", &host], &to),
            _ => self.migrate(["--rank", &rank.to_string()], &to),
        }
    }
}

/// It panics on a wrong result, a hang, or a process that is left.
fn soak_one(seed: u64, count: &mut Count) {
    let (mut dice, lab) = (fastrand::Rng::with_seed(seed), Lab::ssh(NODES));
    let name = if dice.bool() { "gossip" } else { "gossip_saved" };
    let options = CHOICES.map(|choices| choices[dice.usize(..choices.len())]);
    println!("seed {seed}: {name} {}", options.join(" "));
    let clean = Run::new(RANKS, program(&format!("{name}.c")));
    let run = clean.clone().options(options).deadline(Duration::from_secs(600));
    let run =
        run.options("--job-dir job --hosts n1:2,n2:2,n3:2 --spare n4 --host-timeout 2s".split(' '));
    let mut trial = Trial { job: Stepper::start(&lab.on("head", run)), lab, name, dice, count };
    (0..BLOWS_PER_JOB).for_each(|_| trial.strike());
    let (outcome, clean) = trial.job.finish_beside(clean);
    outcome.assert_same_lines_of_ranks(&clean, RANKS);
    count.kills += outcome.restarted_ranks().len() + outcome.restarted_daemons().len();
    count.restarts += outcome.stderr.matches("restarting the whole job").count();
}

pub fn main(options: &Options) -> Result<()> {
    let (mut count, began) = (Count::default(), Instant::now());
    (0..options.jobs).for_each(|job| soak_one(options.seed.wrapping_add(job), &mut count));
    let (Count { losses, moves, kills, restarts }, seconds) = (count, began.elapsed().as_secs());
    println!(
        "{losses} lost hosts, {moves} migrations and {kills} kills in {} jobs and {seconds} s; {restarts} restarts of a whole job.",
        options.jobs
    );
    if restarts == 0 { Ok(()) } else { Err("no blow here should take the whole job back".into()) }
}
