//! What can be wrong with a job's files.

use std::fmt;
use std::path::PathBuf;

use undying_log::sealed::{self, Fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// Bytes are not those that were written.
    Corruption,
    /// The file stops early, and all before that is intact.
    TornTail,
    Missing,
    Unreadable,
    NewerFormat,
    /// Each part is intact, but they do not fit together.
    Inconsistency,
}

impl Harm {
    pub fn name(self) -> &'static str {
        match self {
            Harm::Corruption => "corruption",
            Harm::TornTail => "torn tail",
            Harm::Missing => "missing file",
            Harm::Unreadable => "unreadable",
            Harm::NewerFormat => "newer format",
            Harm::Inconsistency => "inconsistency",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub harm: Harm,
    pub file: PathBuf,
    pub offset: Option<u64>,
    pub detail: String,
}

impl Damage {
    pub fn corruption(file: PathBuf, offset: u64, detail: impl Into<String>) -> Damage {
        Damage { harm: Harm::Corruption, file, offset: Some(offset), detail: detail.into() }
    }

    pub fn wrong_size(file: PathBuf, offset: u64) -> Damage {
        Damage::corruption(file, offset, "the size of the section there is wrong")
    }

    pub fn torn(file: PathBuf, offset: u64) -> Damage {
        let detail = "the file is cut short, and what comes before is intact".into();
        Damage { harm: Harm::TornTail, file, offset: Some(offset), detail }
    }
}

impl From<sealed::Error> for Damage {
    fn from(sealed::Error { path: file, fault }: sealed::Error) -> Damage {
        let harm = match fault {
            Fault::Truncated(offset) if sealed::has_wrong_size(&file, offset) => {
                return Damage::wrong_size(file, offset);
            }
            Fault::Truncated(offset) => return Damage::torn(file, offset),
            Fault::Damaged(offset) => {
                return Damage::corruption(file, offset, "the section there fails its check");
            }
            Fault::Foreign(_) => return Damage::corruption(file, 0, format!("it {fault}")),
            Fault::Missing => Harm::Missing,
            Fault::Newer { .. } => Harm::NewerFormat,
            Fault::OfAnotherJob => Harm::Inconsistency,
            Fault::Io(_) => Harm::Unreadable,
        };
        Damage { harm, file, offset: None, detail: format!("it {fault}") }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.harm.name(), self.file.display())?;
        self.offset.map_or(Ok(()), |offset| write!(f, " at offset {offset}"))?;
        write!(f, ": {}", self.detail)
    }
}
