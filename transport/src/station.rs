//! The links' view of their rank and its host.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use undying_log::{Desk, Host};
use undying_protocol::link;
use undying_protocol::{Incarnation, Position, Rank};

#[derive(Clone)]
pub struct Station {
    pub host: Arc<Host>,
    pub rank: Rank,
}

impl Station {
    #[inline]
    pub fn desk(&self) -> &Desk {
        &self.host.daemon_board(self.rank).desk
    }
}

impl link::Station for Station {
    fn may_send(&self) -> bool {
        !self.host.gates().cutting.load(SeqCst)
    }

    /// A peer on this host sees it for itself.
    fn consumed(&self, peer: Rank) -> Position {
        match self.host.holds_log_of(peer) {
            true => Position::START,
            false => Position(self.host.consumed(self.rank, peer).load(Relaxed)),
        }
    }

    fn handle_consumed(&self, peer: Rank, incarnation: Incarnation, position: Position) {
        self.host.note_report(peer, incarnation, self.rank, position);
    }

    fn handle_arrival(&self) {
        self.host.signals(self.rank).messages.ring();
    }
}
