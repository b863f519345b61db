//! How a job chooses strategies. It is fixed at the job's first start, and is the same at every rank,
//! so all choose alike, and so does every replay, wherever it runs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Op, Setting, Table};

/// On the command line, marks the name of a strategy that the program will register.
pub const USER_PREFIX: &str = "user:";

/// What the user asked for: `OP=NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub op: Op,
    /// `None` for automatic selection.
    pub name: Option<String>,
}

impl Choice {
    pub const AUTOMATIC: &str = "auto";
    pub const LONGEST_NAME: usize = 40;

    /// Whether a program may give a strategy this name.
    pub fn is_name(name: &str) -> bool {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..=Choice::LONGEST_NAME).contains(&name.len())
            && name.bytes().all(is_allowed)
            && name != Choice::AUTOMATIC
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Choice, String> {
        let (op, name) = text.split_once('=').ok_or("write OP=NAME, as in allreduce=ring")?;
        let op = op.parse::<Op>().map_err(|error| error.to_string())?;
        let name = match name.strip_prefix(USER_PREFIX) {
            _ if name == Choice::AUTOMATIC => None,
            Some(own) if Choice::is_name(own) => Some(own),
            _ => match op.strategy(name) {
                Ok(strategy) => Some(strategy.name),
                Err(error) => {
                    return Err(format!("{error}, and {USER_PREFIX}NAME for the program's own"));
                }
            },
        };
        Ok(Choice { op, name: name.map(Into::into) })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or(Choice::AUTOMATIC);
        let is_own = self.name.is_some() && self.op.strategy(name).is_err();
        write!(f, "{}={}{name}", self.op, if is_own { USER_PREFIX } else { "" })
    }
}

/// The default is that of a job that was stored without one: each operation's first strategy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// The last for an operation counts.
    pub choices: Vec<Choice>,
    pub table: Table,
    /// The cores of a host, and whether all messages took sockets, at the first start.
    pub cores: u32,
    pub sockets: bool,
}

impl Policy {
    pub fn forced(&self, op: Op) -> Option<&str> {
        self.choices.iter().rfind(|choice| choice.op == op)?.name.as_deref()
    }

    /// `members` has the homes of a communicator's ranks, and `job` those of every rank.
    pub fn setting(&self, members: &[u32], job: &[u32]) -> Setting {
        let is_first = |home: &&u32| members.first() == Some(home);
        if self.sockets {
            Setting::Sockets
        } else if !members.iter().all(|home| is_first(&home)) {
            Setting::Hosts
        } else if job.iter().filter(is_first).count() > self.cores as usize {
            Setting::Crowded
        } else {
            Setting::Shared
        }
    }

    /// Whether what a communicator observes could change its choice.
    pub fn learns(&self, setting: Setting, ranks: usize) -> bool {
        let sizes = self.table.rules().iter().map(|rule| rule.bytes as usize);
        let mut chosen = sizes.map(|bytes| self.table.choose(Op::Alltoall, setting, ranks, bytes));
        chosen.any(|strategy| strategy.name != Op::Alltoall.fallback().name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_reads_back_as_it_is_written() {
        for text in ["allreduce=ring", "bcast=auto", "barrier=user:mine"] {
            assert_eq!(text.parse::<Choice>().unwrap().to_string(), text);
        }
        for bad in
            ["", "ring", "scan=ring", "bcast=ring", "bcast=", "bcast=user:", "bcast=user:a b"]
        {
            assert!(bad.parse::<Choice>().is_err(), "{bad}");
        }
    }

    #[test]
    fn the_setting_follows_the_first_placement() {
        let (policy, job) = (Policy { cores: 2, ..Policy::default() }, [0, 0, 0, 1, 1]);
        let settings = [&[0, 0], &[1, 1], &[0, 1]].map(|members| policy.setting(members, &job));
        assert_eq!(settings, [Setting::Crowded, Setting::Shared, Setting::Hosts]);
    }
}
