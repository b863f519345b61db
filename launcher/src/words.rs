//! Our own lines on standard error, and how things are put in them.

use std::ffi::OsStr;
use std::time::Duration;

use undying_protocol::Rank;

use crate::Victim;

/// Whether a character could steer a terminal, or turn the text around it.
pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that came from a program or a file name, made fit for one line of a terminal.
pub fn printable(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        match is_unsafe(character) {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}

/// Prints one line.
pub fn say(text: impl AsRef<str>) {
    let line = format!("undying: {}\n", printable(text.as_ref()));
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

/// A word as it must be typed in a shell.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let text = word.as_ref().to_string_lossy();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "@:,=./_-".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.into_owned(),
        false => shlex::try_quote(&text).unwrap_or_default().into_owned(),
    }
}

pub fn command(words: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
    words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// "rank 3", or "ranks 1, 2 and 3". A long list is cut short.
pub fn list(noun: &str, items: impl IntoIterator<Item = impl ToString>) -> String {
    const MOST: usize = 8;
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > MOST + 1 {
        let more = format!("{} more", items.split_off(MOST).len());
        items.push(more);
    }
    match items.split_last() {
        Some((only, [])) => format!("{noun} {only}"),
        Some((last, others)) => format!("{noun}s {} and {last}", others.join(", ")),
        None => format!("no {noun}"),
    }
}
