//! What is said when a replay does not do what the first run did.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Divergence {
    /// The message or event at which the two runs part.
    pub event: String,
    pub logged: String,
    pub found: String,
    /// Only the bytes differ, not the course of the run, so the replay could go on.
    pub content_only: bool,
}

impl Divergence {
    pub fn new(event: impl ToString, logged: impl ToString, found: impl ToString) -> Divergence {
        Divergence {
            event: event.to_string(),
            logged: logged.to_string(),
            found: found.to_string(),
            content_only: false,
        }
    }

    pub fn of_content(
        event: impl ToString,
        logged: impl ToString,
        found: impl ToString,
    ) -> Divergence {
        Divergence { content_only: true, ..Divergence::new(event, logged, found) }
    }
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "diverged at {}: logged {}, but got {}", self.event, self.logged, self.found)
    }
}
