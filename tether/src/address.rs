//! How a process learns which job, and which rank of it, it belongs to.

use std::fmt;
use std::os::fd::RawFd;

use rustix::fs::OFlags;
use undying_log::{AttachError, Host, Role};
use undying_os::descriptor;
use undying_protocol::Rank;

/// Holds an [`Address`]. Its value is the same for every incarnation of a rank.
pub const VARIABLE: &str = "UNDYING_JOB";

/// The file name of the library that is preloaded into a rank and its children.
pub const LIBRARY: &str = "libmpi.so.12";

/// What a daemon is called, in `ps` and as its first argument.
pub const DAEMON_NAME: &str = "undying-daemon";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub agent: i32,
    /// The agent's descriptor of the host's memory.
    pub memory: RawFd,
    pub rank: Rank,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Of one length on every host, or the stack of a rank that moves would move too.
        write!(f, "{:07}:{:07}:{}", self.agent, self.memory, self.rank)
    }
}

impl Address {
    pub fn from_environment() -> Option<Address> {
        Address::parse(&std::env::var(VARIABLE).ok()?)
    }

    pub fn parse(text: &str) -> Option<Address> {
        let mut fields = text.split(':');
        Some(Address {
            agent: fields.next()?.parse().ok()?,
            memory: fields.next()?.parse().ok()?,
            rank: Rank(fields.next()?.parse().ok()?),
        })
    }

    pub fn attach(&self, role: Role) -> Result<Host, AttachError> {
        Host::attach(&descriptor::reopen(self.agent, self.memory, OFlags::RDWR)?, role)
    }
}
