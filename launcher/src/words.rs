//! The launcher's own lines on standard error.

use std::time::Duration;

use undying_protocol::Rank;

use crate::Victim;

/// Prints one line. What came from a program or a file name cannot break it or steer the terminal.
pub fn say(text: impl AsRef<str>) {
    let mut line = String::from("undying: ");
    for character in text.as_ref().chars() {
        match character.is_control() {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line.push('\n');
    let _ = crate::streams::write_all(rustix::stdio::stderr(), line.as_bytes());
}

pub fn who(victim: Victim, rank: Rank, pid: i32) -> String {
    match victim {
        Victim::Rank => format!("rank {rank} (pid {pid})"),
        Victim::Daemon => format!("the daemon of rank {rank} (pid {pid})"),
        Victim::Snapshot => format!("the snapshot of rank {rank} (pid {pid})"),
    }
}

pub fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal)
        .map_or_else(|| format!("signal {signal}"), str::to_owned)
}

pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.1} s"),
    }
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// A path as it must be typed in a shell.
pub fn quoted(path: &std::path::Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).unwrap_or_default().into_owned()
}
