//! Reading how a process ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};

use crate::words::signal_name;

/// What a shell exits with when its command was killed.
pub const KILLED_UNDER_SHELL: i32 = 128 + SIGKILL;

/// Whether a signal is one with which people and schedulers end a process.
pub fn is_sent_by_others(signal: i32) -> bool {
    [SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGQUIT].contains(&signal)
}

pub fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) if is_sent_by_others(signal) => {
            format!("was killed by {}", signal_name(signal))
        }
        Some(signal) => format!("crashed with {}", signal_name(signal)),
        None => format!("exited with code {}", exit_code(status)),
    }
}

pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

/// The job's exit code after `MPI_Abort`. It is 0 only if `code` is.
pub fn abort_code(code: i32) -> u8 {
    (code as u8).max((code != 0).into())
}
