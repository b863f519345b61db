//! The command that runs the rank, alone or under a wrapper such as a debugger.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use undying_os::process;

use super::start::{Plan, START_COMMAND};

pub fn is_gdb(program: &OsString) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    name.split('-').any(|word| word == "gdb")
}

/// gdb starts its program itself, and must let through the signal that the recorder works by.
pub fn command(plan: &Plan, descriptor: i32, wrapper: &[OsString]) -> Command {
    let start = [
        format!("/proc/{}/exe", process::real_pid()),
        START_COMMAND.into(),
        descriptor.to_string(),
    ];
    let mut words: Vec<OsString> = wrapper.to_vec();
    if wrapper.first().is_some_and(is_gdb) {
        let settings = [
            "handle SIGSYS nostop noprint pass".into(),
            format!("set exec-wrapper {}", start.join(" ")),
        ];
        words.splice(1..1, settings.into_iter().flat_map(|line| ["-iex".into(), line.into()]));
        words.pop_if(|last| last == "--args");
        words.extend(["--args".into(), plan.executable.clone()]);
        words.extend(plan.arguments.iter().skip(1).cloned());
    } else {
        words.extend(start.map(Into::into));
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}
