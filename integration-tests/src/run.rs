//! Describing a job.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use crate::{Job, Outcome, undying};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    SharedMemory,
    Tcp,
}

/// A command, to be started any number of times, each in a new empty directory.
#[derive(Clone, Debug)]
pub struct Run {
    /// The launcher and its options.
    pub(crate) launcher: Vec<OsString>,
    pub(crate) command: Vec<OsString>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) files: Vec<(PathBuf, Vec<u8>)>,
    pub(crate) stdin: Vec<u8>,
    pub(crate) deadline: Duration,
}

impl Run {
    /// `undying run -n RANKS PROGRAM`.
    pub fn new(ranks: u32, program: impl AsRef<OsStr>) -> Run {
        Run::bare(undying()).option("run").option("-n").option(ranks.to_string()).arg(program)
    }

    /// Any other command, under the same watch.
    pub fn bare(executable: impl AsRef<OsStr>) -> Run {
        Run {
            launcher: vec![executable.as_ref().into()],
            command: Vec::new(),
            environment: Vec::new(),
            files: Vec::new(),
            stdin: Vec::new(),
            deadline: Duration::from_secs(120),
        }
    }

    /// Puts another command, such as `salloc` and its options, in front of this one.
    pub fn under(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        self.launcher.splice(..0, words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Adds a word before the program's name.
    pub fn option(mut self, word: impl AsRef<OsStr>) -> Run {
        self.launcher.push(word.as_ref().into());
        self
    }

    pub fn options(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        words.into_iter().fold(self, Run::option)
    }

    pub fn transport(self, transport: Transport) -> Run {
        match transport {
            Transport::SharedMemory => self,
            Transport::Tcp => self.options(["--transport", "tcp"]),
        }
    }

    /// For a test that counts messages. Otherwise what a collective sends depends on the machine's cores.
    pub fn with_fixed_strategies(self) -> Run {
        let fixed = [
            "allreduce=recursive-doubling",
            "bcast=binomial",
            "reduce=binomial",
            "barrier=dissemination",
        ];
        self.options(fixed.into_iter().flat_map(|choice| ["--strategy", choice]))
    }

    /// Adds `--kill WHO@WHEN`.
    pub fn kill(self, fault: impl AsRef<OsStr>) -> Run {
        self.option("--kill").option(fault)
    }

    pub fn kills(self, faults: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        faults.into_iter().fold(self, Run::kill)
    }

    /// Adds a word after the program's name.
    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Run {
        self.command.push(word.as_ref().into());
        self
    }

    pub fn args(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        words.into_iter().fold(self, Run::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Run {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// Puts a file in the job's working directory before it starts.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Run {
        self.files.push((name.into(), contents.into()));
        self
    }

    /// The start of the job's input. [`Job::feed`] adds more, and [`Job::finish`] ends it.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Run {
        self.stdin = bytes.into();
        self
    }

    /// The test fails if the job is still running after this long. The default is two minutes.
    pub fn deadline(mut self, deadline: Duration) -> Run {
        self.deadline = deadline;
        self
    }

    pub fn start(&self) -> Job {
        Job::start(self)
    }

    /// Runs the job to its end.
    #[track_caller]
    pub fn finish(&self) -> Outcome {
        self.start().finish()
    }

    /// Runs the job, which must exit 0.
    #[track_caller]
    pub fn succeed(&self) -> Outcome {
        self.start().succeed()
    }
}
