//! `undying cc` and `undying c++`: the system's compiler, with our header and library.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use undying_launcher::{Error, Toolkit};

/// With any of these the compiler does not link, and some warn of unused linker flags.
const NOT_LINKING: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

pub fn links(arguments: &[OsString]) -> bool {
    let is_input =
        |argument: &OsString| argument == "-" || !argument.as_encoded_bytes().starts_with(b"-");
    arguments.iter().any(is_input)
        && !arguments.iter().any(|argument| NOT_LINKING.iter().any(|flag| argument == flag))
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
    command.arg("-I").arg(toolkit.include()).args(&arguments);
    if links(&arguments) {
        command
            .arg("-L")
            .arg(toolkit.lib())
            .args(["-Xlinker", "-rpath", "-Xlinker"])
            .arg(toolkit.lib())
            .arg("-lmpi");
    }
    let source = command.exec();
    Err(Error::Io {
        action: format!("run the compiler {compiler:?}; name one in {variable}"),
        source,
    })
}
