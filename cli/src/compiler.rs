//! `undying cc` and `undying c++`: the system's compiler, with our header and library.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use undying_launcher::{During, Error, Toolkit};

use crate::output::print;

/// With any of these the compiler does not link, and some warn of unused linker flags.
const NOT_LINKING: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];
/// Prints the command instead of running it. Build systems learn our flags this way.
const SHOW: &str = "-show";

pub fn links(arguments: &[OsString]) -> bool {
    let is_input = |argument: &OsString| {
        argument == "-" || argument == SHOW || !argument.as_bytes().starts_with(b"-")
    };
    arguments.iter().any(is_input)
        && !arguments.iter().any(|argument| NOT_LINKING.iter().any(|flag| argument == flag))
}

/// A flag with its directory in the same word, as build systems expect it.
pub fn joined(flag: &str, directory: &Path) -> OsString {
    [flag.as_ref(), directory.as_os_str()].join(OsStr::new(""))
}

/// Replaces this process with the compiler that `variable` names.
pub fn run(
    variable: &str,
    default: &str,
    arguments: Vec<OsString>,
    toolkit: &Toolkit,
) -> Result<u8, Error> {
    let compiler = std::env::var_os(variable).unwrap_or_else(|| default.into());
    let mut command = Command::new(&compiler);
    command
        .arg(joined("-I", &toolkit.include()))
        .args(arguments.iter().filter(|argument| *argument != SHOW));
    if links(&arguments) {
        command.arg(joined("-L", &toolkit.lib()));
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(toolkit.lib()).arg("-lmpi");
    }
    if arguments.iter().any(|argument| argument == SHOW) {
        return show(&command);
    }
    Err(command.exec()).during(format!("run the compiler {compiler:?}; name one in {variable}"))
}

fn show(command: &Command) -> Result<u8, Error> {
    let words: Vec<_> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(OsStr::as_bytes)
        .collect();
    print([&words.join(&b' ')[..], b"\n"].concat())
}
