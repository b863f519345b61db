//! How much of a stream may go.
//!
//! A message has two users: its receiver may have to read it again, and its sender may have to
//! compare a regenerated copy with it. So it stays until both have passed it.

use serde::{Deserialize, Serialize};

use crate::Position;
use crate::stream::StreamId;

/// Where a copy of a rank would start in each stream that it reads or regenerates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecoveryPoint {
    pub needs: Vec<(StreamId, Position)>,
}

/// The earliest position that one rank may still need of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Needs {
    /// For the running process.
    pub live: Position,
    /// For its snapshot, or the start if it has none. Snapshots die with their host.
    pub volatile: Position,
    /// For its oldest durable checkpoint that is in use. [`Position::END`] if it keeps none.
    pub durable: Position,
}

/// Which recovery points a log is kept for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Protected,
    /// There is no room: the log holds only what the running processes need.
    Waived,
}

/// The position before which a stream may be discarded, given what each of its users needs.
pub fn floor(users: impl IntoIterator<Item = Needs>, retention: Retention) -> Position {
    let need = |needs: Needs| match retention {
        Retention::Protected => needs.live.min(needs.volatile).min(needs.durable),
        Retention::Waived => needs.live,
    };
    users.into_iter().map(need).min().unwrap_or(Position::END)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs(live: u64, volatile: u64, durable: u64) -> Needs {
        Needs { live: Position(live), volatile: Position(volatile), durable: Position(durable) }
    }

    #[test]
    fn a_message_stays_until_both_ends_have_passed_it() {
        let (receiver, sender) = (needs(90, 70, u64::MAX), needs(u64::MAX, 40, u64::MAX));
        assert_eq!(floor([receiver, sender], Retention::Protected), Position(40));
    }

    #[test]
    fn a_snapshot_does_not_move_the_durable_floor() {
        assert_eq!(floor([needs(90, 70, 10)], Retention::Protected), Position(10));
    }

    #[test]
    fn a_waiver_never_drops_what_is_unread() {
        assert_eq!(floor([needs(90, 70, 10)], Retention::Waived), Position(90));
    }
}
