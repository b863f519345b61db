//! Words, tables, JSON and progress bars. Whatever came from a program stays text in each.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;
use undying_launcher::words::is_unsafe;
pub use undying_launcher::words::{command, duration, printable, size};
use undying_protocol::message::Header;
use undying_protocol::{Class, Context, Rank};

/// Grows when a field of the JSON output changes its meaning or goes.
const JSON_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

/// Also escapes what a terminal or an HTML parser would act on.
struct Inert;

impl serde_json::ser::Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let is_active = |character| is_unsafe(character) || "<>&".contains(character);
        for piece in text.split_inclusive(is_active) {
            match piece.chars().next_back().filter(|&last| is_active(last)) {
                Some(last) => write!(
                    out,
                    "{}\\u{:04x}",
                    &piece[..piece.len() - last.len_utf8()],
                    last as u32
                )?,
                None => out.write_all(piece.as_bytes())?,
            }
        }
        Ok(())
    }
}

pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, Inert))?)
}

/// Writes an object, with the format's version, as the whole output.
pub fn write_document(out: &mut dyn Write, mut object: Value) -> io::Result<()> {
    object["version"] = JSON_VERSION.into();
    write_json(out, &object).and_then(|()| writeln!(out))
}

/// An object with one list, which is written as it is found, an item on each line.
pub struct JsonList<'o> {
    out: &'o mut dyn Write,
    separator: &'static str,
}

impl<'o> JsonList<'o> {
    pub fn begin(out: &'o mut dyn Write, name: &str) -> io::Result<JsonList<'o>> {
        write!(out, "{{\"version\":{JSON_VERSION},\"{name}\":[")?;
        Ok(JsonList { out, separator: "\n" })
    }

    pub fn push(&mut self, item: &impl Serialize) -> io::Result<()> {
        self.out.write_all(std::mem::replace(&mut self.separator, ",\n").as_bytes())?;
        write_json(self.out, item)
    }

    pub fn end(self) -> io::Result<()> {
        writeln!(self.out, "\n]}}")
    }
}

/// Writes aligned columns. A heading that starts with `>` is that of a column of numbers.
pub fn table<const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let titles = headings.iter().any(|heading| !heading.is_empty()).then_some(titles);
    let rows: Vec<_> =
        titles.into_iter().chain(rows).map(|row| row.map(|it| printable(&it))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(u16::MAX.into())
    });
    for row in &rows {
        let cells = row.iter().zip(headings).zip(widths).map(|((cell, heading), width)| {
            if heading.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// Shows on a terminal's standard error, and only for work that may take a while.
pub fn progress(what: &'static str, bytes: u64) -> ProgressBar {
    const WORTH_SHOWING: u64 = 32 << 20;
    if bytes < WORTH_SHOWING {
        return ProgressBar::hidden();
    }
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::new(bytes).with_message(what).with_finish(ProgressFinish::AndClear);
    bar.with_style(style.expect("the template is well formed"))
}

/// "1 message", "2 messages".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "rank 3", or "ranks 0-2, 5" for ranks in ascending order.
pub fn ranks(ranks: &[Rank]) -> String {
    let runs = ranks.chunk_by(|a, b| a.0.checked_add(1) == Some(b.0)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!(
        "rank{} {}",
        if ranks.len() == 1 { "" } else { "s" },
        runs.collect::<Vec<_>>().join(", ")
    )
}

/// As `--comm` takes it.
pub fn communicator(context: Context) -> String {
    match context {
        Context::WORLD | Context::FINALIZE => "world".into(),
        Context::SELF => "self".into(),
        Context(hash) => format!("{:08x}", hash >> 32),
    }
}

/// The collective that a message is a step of, in the form that was called.
pub fn collective(header: &Header) -> Option<String> {
    let name = header.label.call()?.name();
    Some(match header.envelope.class {
        Class::Background => format!("MPI_I{}", name["MPI_".len()..].to_lowercase()),
        _ => name.into(),
    })
}

pub fn lossy(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

pub fn seconds(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_secs_f64())
}

/// For a table's cell.
pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_holds_nothing_that_a_terminal_or_a_page_acts_on() {
        let (text, mut out) = ("é</script>\u{1b}[2J\u{9b}\u{202e}&\"", Vec::new());
        write_json(&mut out, &text).unwrap();
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
        let written = String::from_utf8(out).unwrap();
        assert!(!written.contains(|c| is_unsafe(c) || "<>&".contains(c)), "{written}");
    }

    #[test]
    fn ranks_are_listed_as_runs() {
        assert_eq!(ranks(&[0, 1, 2, 5, 7, 8].map(Rank)), "ranks 0-2, 5, 7-8");
        assert_eq!(ranks(&[Rank(3)]), "rank 3");
    }
}
