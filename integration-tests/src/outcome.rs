//! What a job left when it ended.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use tempfile::TempDir;

/// Displays as the command, its status and the end of its output, for a failure's message.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub(crate) description: String,
    pub(crate) home: Arc<TempDir>,
}

pub(crate) fn transcript(command: &str, stdout: &str, stderr: &str) -> String {
    let tail = |text: &str, count: usize| {
        let lines = text.lines().skip(text.lines().count().saturating_sub(count));
        lines.map(|line| format!("  {line:.300}\n")).collect::<String>()
    };
    format!("{command}\nstdout ends:\n{}stderr ends:\n{}", tail(stdout, 12), tail(stderr, 40))
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.status, transcript(&self.description, &self.stdout, &self.stderr))
    }
}

impl Outcome {
    /// A path in the job's working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join("work").join(name)
    }

    #[track_caller]
    pub fn file(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}\n{self}"))
    }

    /// What the job left in its `$TMPDIR`.
    pub fn temporary_files(&self) -> Vec<PathBuf> {
        let entries = self.home.path().join("tmp").read_dir().unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// The rank in each line that says that one was killed and restarted, sorted.
    pub fn restarted_ranks(&self) -> Vec<u32> {
        self.restarted("undying: rank ")
    }

    pub fn restarted_daemons(&self) -> Vec<u32> {
        self.restarted("undying: the daemon of rank ")
    }

    fn restarted(&self, prefix: &str) -> Vec<u32> {
        let lines = self.stderr.lines().filter(|line| line.contains("; restarting"));
        let rank = |line: &str| line.strip_prefix(prefix)?.split(' ').next()?.parse().ok();
        let mut ranks: Vec<u32> = lines.filter_map(rank).collect();
        ranks.sort_unstable();
        ranks
    }

    #[track_caller]
    pub fn assert_exit(&self, code: i32) {
        assert!(self.status.code() == Some(code), "expected exit code {code}, got {self}");
    }

    /// Some one line of stderr holds all of `words`.
    #[track_caller]
    pub fn assert_says(&self, words: &[&str]) {
        let says = |line: &str| words.iter().all(|word| line.contains(word));
        assert!(self.stderr.lines().any(says), "no line of stderr has {words:?}\n{self}");
    }

    #[track_caller]
    pub fn assert_never_says(&self, text: &str) {
        assert!(!self.stderr.contains(text), "stderr has {text:?}\n{self}");
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    /// The same lines on stdout, each as often. Ranks' lines may interleave in any order.
    #[track_caller]
    pub fn assert_same_lines(&self, expected: &Outcome) {
        let [found, wanted] = [self, expected].map(|outcome| {
            let mut lines: Vec<_> = outcome.stdout.split_inclusive('\n').collect();
            lines.sort_unstable();
            lines
        });
        self.assert_lines("stdout, sorted,", &found, &wanted);
    }

    /// The same lines on stdout, and each rank's in the same order.
    #[track_caller]
    pub fn assert_same_lines_by_rank(&self, expected: &Outcome, ranks: u32) {
        self.assert_same_lines_of_ranks(expected, ranks);
        self.assert_same_lines(expected);
    }

    /// Compares only the lines that start with `rank N `, in order for each N.
    #[track_caller]
    pub fn assert_same_lines_of_ranks(&self, expected: &Outcome, ranks: u32) {
        for rank in 0..ranks {
            let [found, wanted] = [self, expected].map(|outcome| outcome.lines_of(rank));
            self.assert_lines(&format!("rank {rank} of stdout"), &found, &wanted);
        }
    }

    /// The lines of stdout that start with `rank N `.
    pub fn lines_of(&self, rank: u32) -> Vec<&str> {
        let prefix = format!("rank {rank} ");
        self.stdout.lines().filter(|line| line.starts_with(&prefix)).collect()
    }

    /// For each rank, each part starts at or before where the last one stopped, and together they are this.
    #[track_caller]
    pub fn assert_is_made_of(&self, parts: &[&Outcome], ranks: u32) {
        for rank in 0..ranks {
            let (wanted, mut reached) = (self.lines_of(rank), 0);
            for part in parts {
                let found = part.lines_of(rank);
                let place = |first| wanted.iter().position(|line| line == first).unwrap_or(reached);
                let start = found.first().map_or(reached, place);
                assert!(
                    start <= reached,
                    "rank {rank} skips from line {reached} to {start}\n{part}"
                );
                let end = (start + found.len()).min(wanted.len());
                part.assert_lines("a rank's output", &found, &wanted[start..end]);
                reached = reached.max(end);
            }
            assert_eq!(reached, wanted.len());
        }
    }

    /// Shows the first difference between two lists of lines.
    #[track_caller]
    pub fn assert_lines(&self, what: &str, found: &[&str], wanted: &[&str]) {
        let differs = |&index: &usize| found.get(index) != wanted.get(index);
        if let Some(index) = (0..found.len().max(wanted.len())).find(differs) {
            let [found, wanted] =
                [found, wanted].map(|lines| lines.get(index).unwrap_or(&"(none)"));
            panic!(
                "{what} differs at line {index}\n found: {found:.300}\nwanted: {wanted:.300}\n{self}"
            );
        }
    }

    /// The named file is byte for byte the same, and not empty.
    #[track_caller]
    pub fn assert_same_file(&self, expected: &Outcome, name: &str) {
        let (found, wanted) = (self.file(name), expected.file(name));
        assert!(!wanted.is_empty(), "{name} is empty\n{expected}");
        let same = found.iter().zip(&wanted).take_while(|(a, b)| a == b).count();
        let sizes = (found.len(), wanted.len());
        assert!(found == wanted, "{name} differs at byte {same}; its sizes are {sizes:?}\n{self}");
    }
}
