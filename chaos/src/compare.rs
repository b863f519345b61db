//! Finding the first difference between two runs' output and files.

use std::collections::BTreeMap;
use std::fs::{File, FileType};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::workspace::walk;

/// A file without newlines is compared in pieces of this size.
const LONGEST_LINE: u64 = 1 << 20;
const SHOWN_CHARACTERS: usize = 100;

/// What may differ between two right runs.
#[derive(Default)]
pub struct Ignored {
    /// Lines of text, in the output and in files.
    pub lines: Vec<Regex>,
    /// Paths, from the working directory.
    pub files: Vec<Regex>,
}

fn show(line: Option<&Vec<u8>>) -> String {
    let Some(line) = line else { return "nothing".into() };
    let Some(text) = as_text(line) else { return "binary data".into() };
    format!("{:?}", text.chars().take(SHOWN_CHARACTERS).collect::<String>())
}

fn as_text(line: &[u8]) -> Option<&str> {
    str::from_utf8(line.strip_suffix(b"\n").unwrap_or(line))
        .ok()
        .filter(|text| !text.contains('\0'))
}

impl Ignored {
    /// The lines that count, with their newlines.
    fn lines_of(&self, path: &Path) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
        let mut file = BufReader::new(File::open(path)?);
        let lines = std::iter::from_fn(move || {
            let mut line = Vec::new();
            let count = file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
            count.map(|count| (count > 0).then_some(line)).transpose()
        });
        let is_ignored = |text: &str| self.lines.iter().any(|pattern| pattern.is_match(text));
        Ok(lines.filter(move |line| {
            !line.as_ref().is_ok_and(|line| as_text(line).is_some_and(is_ignored))
        }))
    }

    /// Lines may come in any order, since those of different ranks do.
    pub fn output_difference(&self, found: &Path, clean: &Path) -> io::Result<Option<String>> {
        let mut surplus: BTreeMap<Vec<u8>, i64> = BTreeMap::new();
        for (path, step) in [(found, 1), (clean, -1)] {
            for line in self.lines_of(path)? {
                *surplus.entry(line?).or_default() += step;
            }
        }
        let [extra, missing] = [1, -1].map(|sign| {
            surplus.iter().find(|(_, count)| count.signum() == sign).map(|(line, _)| line)
        });
        let describe = |_| format!("the output has {} instead of {}", show(extra), show(missing));
        Ok(extra.or(missing).map(describe))
    }

    fn file_difference(&self, found: &Path, clean: &Path) -> io::Result<Option<String>> {
        let (mut found, mut clean) = (self.lines_of(found)?, self.lines_of(clean)?);
        loop {
            match (found.next().transpose()?, clean.next().transpose()?) {
                (None, None) => return Ok(None),
                (a, b) if a == b => {}
                (Some(a), _) if as_text(&a).is_none() => return Ok(Some("has other bytes".into())),
                (a, b) => {
                    return Ok(Some(format!(
                        "has {} instead of {}",
                        show(a.as_ref()),
                        show(b.as_ref())
                    )));
                }
            }
        }
    }

    fn listing(&self, root: &Path) -> io::Result<BTreeMap<PathBuf, FileType>> {
        let is_ignored =
            |path: &Path| self.files.iter().any(|file| file.is_match(&path.to_string_lossy()));
        let entries =
            walk(root, root).map(|found| found.map(|(path, entry)| (path, entry.file_type())));
        entries.filter(|entry| !entry.as_ref().is_ok_and(|(path, _)| is_ignored(path))).collect()
    }

    pub fn tree_difference(&self, found: &Path, clean: &Path) -> io::Result<Option<String>> {
        let (ours, theirs) = (self.listing(found)?, self.listing(clean)?);
        if let Some(path) = ours.keys().find(|path| !theirs.contains_key(*path)) {
            return Ok(Some(format!("{path:?} is new")));
        }
        for (path, kind) in &theirs {
            let (a, b) = (found.join(path), clean.join(path));
            let difference = match ours.get(path) {
                None => Some("is missing".into()),
                Some(other) if other != kind => Some("is another kind of file".into()),
                _ if kind.is_file() => self.file_difference(&a, &b)?,
                _ => (a.read_link().ok() != b.read_link().ok()).then(|| "leads elsewhere".into()),
            };
            if let Some(difference) = difference {
                return Ok(Some(format!("{path:?} {difference}")));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Files<'a> = &'a [(&'a str, &'a [u8])];

    fn compare(found: Files, clean: Files) -> [Option<String>; 2] {
        let [found, clean] = [found, clean].map(|files| {
            let root = tempfile::tempdir().unwrap();
            files
                .iter()
                .for_each(|(name, bytes)| std::fs::write(root.path().join(name), bytes).unwrap());
            root
        });
        let pattern = |text| vec![Regex::new(text).unwrap()];
        let ignored = Ignored { lines: pattern("^time"), files: pattern(r"\.tmp$") };
        [
            ignored.output_difference(&found.path().join("a"), &clean.path().join("a")).unwrap(),
            ignored.tree_difference(found.path(), clean.path()).unwrap(),
        ]
    }

    #[test]
    fn order_counts_in_files_but_not_in_output() {
        let [output, files] = compare(&[("a", b"x\ny\n")], &[("a", b"y\nx\n")]);
        assert_eq!((output, files.as_deref()), (None, Some(r#""a" has "x" instead of "y""#)));
    }

    #[test]
    fn a_repeated_line_and_a_lost_newline_are_differences() {
        for found in [&b"x\nx\n"[..], b"x", b""] {
            assert!(compare(&[("a", found)], &[("a", b"x\n")]).iter().all(Option::is_some));
        }
    }

    #[test]
    fn only_what_is_named_is_ignored() {
        assert_eq!(
            compare(&[("a", b"time 1\nx\n"), ("b.tmp", b"")], &[("a", b"time 2\nx\n")]),
            [None, None]
        );
        assert!(compare(&[("a", b"time\x001")], &[("a", b"time\x002")])[1].is_some());
        assert_eq!(
            compare(&[("a", b""), ("b", b"")], &[("a", b"")])[1].as_deref(),
            Some("\"b\" is new")
        );
        assert_eq!(
            compare(&[("a", b"")], &[("a", b""), ("b", b"")])[1].as_deref(),
            Some("\"b\" is missing")
        );
    }
}
