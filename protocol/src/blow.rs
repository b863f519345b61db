//! What fault injection can do to a rank.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One of a rank's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Victim {
    Rank,
    Daemon,
    Snapshot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Blow {
    Kill(Victim),
    /// Stops the process, and lets it go on after this long.
    Pause(Victim, Duration),
    /// Closes every connection of the rank's daemon.
    Cut,
}

impl Blow {
    pub fn victim(self) -> Victim {
        match self {
            Blow::Kill(victim) | Blow::Pause(victim, _) => victim,
            Blow::Cut => Victim::Daemon,
        }
    }

    /// What it hits, as the command line spells it.
    pub fn target(self) -> &'static str {
        match self.victim() {
            _ if self == Blow::Cut => "link",
            Victim::Rank => "rank",
            Victim::Daemon => "daemon",
            Victim::Snapshot => "snapshot",
        }
    }
}
