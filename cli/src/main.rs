//! The `undying` binary: arguments and printing.

#![forbid(unsafe_code)]

mod arguments;
mod chaos;
mod compiler;
mod demo;
mod fortran;
mod hosts;
mod inspect;
mod job_options;
mod kill;
mod manual;
mod migrate;
mod mpiexec;
mod output;
mod prefix;
mod replay;
mod run;
mod status;
mod strategies;
mod tune;
mod values;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use undying_launcher::{Bundle, During, Error, say};

use crate::arguments::{Arguments, Command};
use crate::output::print;

static BUNDLE: Bundle = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

pub const USAGE: u8 = 2;

fn execute(command: Command) -> Result<u8, Error> {
    match command {
        Command::Run(options) => run::run(options),
        Command::Resume(options) => run::resume(options),
        Command::Chaos(options) => chaos::run(options),
        Command::Kill(options) => kill::run(options),
        Command::Migrate(options) => migrate::run(options),
        Command::Agent { settled } => undying_launcher::serve_host(&BUNDLE, settled),
        Command::Status(options) => Ok(status::run(options)),
        Command::Inspect(options) => Ok(inspect::run(options)),
        Command::Replay(options) => Ok(replay::run(options, BUNDLE.install()?)),
        Command::ReplayStart(options) => Ok(replay::start_rank(options)),
        Command::Completions { shell } => print(manual::completions(shell)),
        Command::Man => print(manual::man_page()),
        Command::Library => {
            print([BUNDLE.install()?.library().as_os_str().as_encoded_bytes(), b"\n"].concat())
        }
        Command::Relay => {
            undying_launcher::native::relay().map(|()| 0).during("relay for the launcher")
        }
        Command::Demo { name } => demo::show(name),
        Command::DemoJob { name, faults } => demo::launch(name, faults),
        Command::DemoRank { name } => Ok(demo::be_rank(name)),
        Command::Strategies(options) => strategies::list(&options),
        Command::Tune(options) => tune::run(options),
        Command::TuneRank { seconds } => Ok(tune::be_rank(seconds)),
        Command::Cc(passed) => {
            compiler::run("UNDYING_CC", "cc", passed.arguments, &BUNDLE.install()?)
        }
        Command::Install { directory } => prefix::install(&directory, &BUNDLE),
        Command::Fort(passed) => fortran::run(passed.arguments, &BUNDLE.install()?),
        Command::Cxx(passed) => {
            compiler::run("UNDYING_CXX", "c++", passed.arguments, &BUNDLE.install()?)
        }
    }
}

fn parse(mut words: Vec<OsString>) -> Result<Command, clap::Error> {
    // The compilers' commands pass every other line on.
    if let [_, command, flag] = &mut words[..]
        && flag == "--help"
        && ["cc", "c++", "fort"].iter().any(|name| command == name)
    {
        *flag = std::mem::replace(command, "help".into());
    }
    let implied = words.first().and_then(|program| prefix::command_named(program));
    if let Some(command) = implied {
        words.splice(..1, ["undying".into(), command.into()]);
    }
    let mut later = Vec::new();
    if words.get(1).is_some_and(|command| command == "run") {
        let ours = Arguments::command();
        let ours = ours.find_subcommand("run").expect("it is declared");
        let translation = mpiexec::translate(ours, words.split_off(2), implied.is_some())
            .map_err(|why| clap::Error::raw(ErrorKind::InvalidValue, why))?;
        if !translation.ignored.is_empty() {
            say(format!(
                "Open MPI's parameters have no effect: {}",
                translation.ignored.join(", ")
            ));
        }
        let mut parts = translation.parts.into_iter().map(mpiexec::Part::into_words);
        words.extend(parts.next().into_iter().flatten());
        later.extend(parts.map(|part| [":".into()].into_iter().chain(part)));
    }
    let mut command = Arguments::try_parse_from(words)?.command;
    if let Command::Run(options) = &mut command {
        options.later = later.into_iter().map(Parser::try_parse_from).collect::<Result<_, _>>()?;
    }
    Ok(command)
}

/// Clap's message without its usage section, on one line.
fn usage_error(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let words: Vec<_> = lines.flat_map(str::split_whitespace).skip(1).collect();
    format!("{} (see --help)", words.join(" "))
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == undying_daemon::DAEMON_NAME) {
        let outcome =
            undying_daemon::run().inspect_err(|error| say(format!("a daemon failed: {error}")));
        return ExitCode::from(u8::from(outcome.is_err()));
    }
    let command = match parse(std::env::args_os().collect()) {
        Ok(command) => command,
        Err(help)
            if !help.use_stderr()
                || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(error) => {
            say(usage_error(&error));
            return ExitCode::from(USAGE);
        }
    };
    ExitCode::from(execute(command).unwrap_or_else(|error| {
        say(error.to_string());
        error.exit_code()
    }))
}
