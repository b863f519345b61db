//! `undying demo`: a bundled job, run once in peace and once under fire.

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use clap::ValueEnum;
use undying::World;
use undying_examples::{Example, brackets, cg, farm, heat, rootless, sections, vote};
use undying_launcher::{Blow, During, Error, Fault, JobSpec, Moment, Program, Victim, say};

use crate::output::print;

const RANKS: u32 = 4;

#[derive(Clone, Copy, ValueEnum)]
pub enum Demo {
    /// Heat diffusion on a plate.
    Heat,
    /// Conjugate gradients, with nonblocking halos and checkpoints.
    Cg,
    /// A master that deals work to whichever worker is free.
    Farm,
    /// Broadcasts with no matching call.
    Rootless,
    /// Proposals that conflict, and votes on them.
    Vote,
    /// Collectives over subsets of ranks that keep changing.
    Sections,
    /// A graph search whose many small messages are combined.
    Brackets,
}

impl Demo {
    fn example(self) -> Example {
        match self {
            Demo::Heat => heat::EXAMPLE,
            Demo::Cg => cg::EXAMPLE,
            Demo::Farm => farm::EXAMPLE,
            Demo::Rootless => rootless::EXAMPLE,
            Demo::Vote => vote::EXAMPLE,
            Demo::Sections => sections::EXAMPLE,
            Demo::Brackets => brackets::EXAMPLE,
        }
    }

    fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().to_owned()
    }
}

fn this_program() -> Result<PathBuf, Error> {
    std::env::current_exe().during("find this program")
}

/// Runs the job in a launcher of its own, and returns its output if it succeeds.
fn run_job(demo: Demo, faults: &[Fault]) -> Result<Option<Vec<String>>, Error> {
    let mut command = Command::new(this_program()?);
    command.args(["demo-job", &demo.name()]).args(faults.iter().map(Fault::to_string));
    // A demo writes no file, so it recovers also where the kernel cannot show that.
    command.env("UNDYING_UNSEEN_CHANGES", "none");
    let mut run = || -> io::Result<_> {
        let mut job = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(job.stdout.take().expect("it is piped")).lines();
        let output: io::Result<Vec<_>> =
            lines.map(|line| line.inspect(|line| drop(print(format!("  {line}\n"))))).collect();
        job.wait()?.success().then_some(output).transpose()
    };
    run().during("run the demo")
}

pub fn show(demo: Demo) -> Result<u8, Error> {
    let Example { title, messages, .. } = demo.example();
    let at = |victim, rank, count| Fault {
        blow: Blow::Kill(victim),
        rank,
        moment: Moment::Message(count),
    };
    let faults = [
        at(Victim::Rank, 2, messages / 2),
        at(Victim::Daemon, 1, messages * 9 / 10),
        at(Victim::Rank, 0, messages * 3 / 4),
    ];
    print(format!("{title} on {RANKS} ranks, undisturbed:\n"))?;
    let clean = run_job(demo, &[])?;
    print("\nAgain, with kill -9 for two ranks and a daemon:\n")?;
    let disturbed = run_job(demo, &faults)?;
    if clean.is_none() || clean != disturbed {
        say("the demo failed: the two runs did not give the same result");
        return Ok(1);
    }
    print("\nThe result equals the clean run's, bit for bit.\n")
}

pub fn launch(demo: Demo, faults: Vec<Fault>) -> Result<u8, Error> {
    let arguments = vec!["demo-rank".into(), demo.name().into()];
    undying_launcher::run(JobSpec {
        ranks: RANKS,
        programs: vec![Program::new(RANKS, this_program()?.into(), arguments)],
        faults,
        ..JobSpec::default()
    })
}

pub fn be_rank(demo: Demo) -> u8 {
    let run = || {
        let world = World::join()?;
        (demo.example().run)(&world)?;
        undying_examples::Result::Ok(world.leave()?)
    };
    u8::from(run().inspect_err(|error| say(error.to_string())).is_err())
}
