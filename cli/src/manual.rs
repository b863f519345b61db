//! The man page and the shells' completions, both made from the command line's own description.

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, italic, roman};

use crate::arguments::Arguments;

const NAME: &str = "undying";

pub const EXIT_CODES: &str = "Exit codes:
  0      success
  1      the job failed, and standard error says why
  2      a mistake on the command line or in a host file
  75     the job ended well, but its output changed when it was restarted
  124    the job reached --timeout
  126    the program cannot be run, has another MPI's ABI, or has its MPI linked in
  127    there is no such program
  128+N  signal N stopped the job, or a rank keeps crashing with it
  Any other is the program's own, from exit or MPI_Abort.";

const ENVIRONMENT: [(&str, &str); 7] = [
    ("NO_COLOR", "Turns colour off."),
    ("MPIEXEC_TIMEOUT", "The default of --timeout."),
    ("UNDYING_SNAPSHOTS", "Set to off, it turns snapshots off."),
    ("UNDYING_UNSEEN_CHANGES", "Set to none, it says that no unwatched process changes a file."),
    ("UNDYING_TUNING", "The default of --tuning."),
    ("UNDYING_CC, UNDYING_CXX, UNDYING_FC", "The compilers behind cc, c++ and fort."),
    ("XDG_CACHE_HOME", "Where the MPI library is unpacked. The default is ~/.cache."),
];

fn visible(command: &clap::Command) -> impl Iterator<Item = &clap::Command> {
    command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help")
}

fn verbatim(page: &mut Roff, text: &str) {
    page.control("PP", []).control("nf", []).text([roman(text)]).control("fi", []);
}

fn describe(page: &mut Roff, command: &clap::Command) {
    page.control("SS", command.get_bin_name());
    page.text([roman(command.get_about().map(ToString::to_string).unwrap_or_default())]);
    verbatim(page, &command.clone().render_usage().to_string());
    let is_listed =
        |it: &&clap::Arg| !it.is_hide_set() && !["help", "version"].contains(&it.get_id().as_str());
    for argument in command.get_arguments().filter(is_listed) {
        let short = argument.get_short().filter(|_| argument.get_long().is_some());
        let short = short.map(|letter| format!("-{letter}, ")).unwrap_or_default();
        page.control("TP", []).text([bold(format!("{short}{argument}"))]);
        page.text([roman(argument.get_help().map(ToString::to_string).unwrap_or_default())]);
        let choices: Vec<_> =
            argument.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        if argument.get_action().takes_values() && !choices.is_empty() {
            page.text([italic(format!("[one of: {}]", choices.join(", ")))]);
        }
    }
    command.get_after_help().inspect(|examples| verbatim(page, &examples.to_string()));
    visible(command).for_each(|inner| describe(page, inner));
}

pub fn man_page() -> Vec<u8> {
    let mut command = Arguments::command();
    command.build();
    let (man, mut text) = (Man::new(command.clone()), Vec::new());
    let mut page = Roff::new();
    page.control("SH", ["COMMANDS"]);
    visible(&command).for_each(|command| describe(&mut page, command));
    page.control("SH", ["EXIT STATUS"]);
    verbatim(&mut page, EXIT_CODES.trim_start_matches("Exit codes:\n"));
    page.control("SH", ["ENVIRONMENT"]);
    for (name, meaning) in ENVIRONMENT {
        page.control("TP", []).text([bold(name)]).text([roman(meaning)]);
    }
    (man.render_title(&mut text))
        .and_then(|()| man.render_name_section(&mut text))
        .and_then(|()| man.render_synopsis_section(&mut text))
        .and_then(|()| page.to_writer(&mut text))
        .expect("a vector takes every write");
    text
}

/// The generators would offer hidden commands too.
pub fn completions(shell: Shell) -> Vec<u8> {
    let all = Arguments::command();
    let command = clap::Command::new(NAME).version(env!("CARGO_PKG_VERSION"));
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut command.subcommands(visible(&all).cloned()),
        NAME,
        &mut script,
    );
    script
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        let all = Arguments::command();
        for command in visible(&all).flat_map(|it| visible(it).chain([it])).chain([&all]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> =
                help.lines().filter(|line| line.starts_with("  undying ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let words =
                    example.split_whitespace().take_while(|word| ![">", "|"].contains(word));
                if let Err(error) = crate::parse(words.map(Into::into).collect()) {
                    panic!("{example}: {error}");
                }
            }
        }
    }
}
