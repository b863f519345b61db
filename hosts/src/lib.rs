//! Which hosts a job has, which ranks go on each, and how to start a process there.
//! Nothing here resolves a name or opens a connection.

#![forbid(unsafe_code)]

mod layout;
mod list;
mod names;
mod no_kill;
mod reach;
mod slurm;

pub use layout::{HostChoice, Layout, Network, Placement};
pub use list::HostList;
pub use names::{expand, is_this_host, this_host};
pub use no_kill::sees_no_kill;
pub use reach::Reach;
pub use slurm::Allocation;

/// The most hosts in one list, and the most slots on one host.
const MAX_HOSTS: usize = 100_000;
const MAX_SLOTS: u32 = 1_000_000;

/// What is wrong with the hosts that were asked for, as one line for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn at(self, place: impl std::fmt::Display) -> Error {
        Error(format!("{place}: {self}"))
    }
}

/// The start of a user's text, quoted for a message.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Digits only: no sign and no spaces.
fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}
