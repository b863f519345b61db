//! When the rank drives the sockets that its daemon lends it.
//!
//! Bytes only move from log to inbox here, as they would through the daemon, so when that happens
//! decides nothing that a replay must repeat.

use undying_log::SEGMENT_BYTES;
use undying_protocol::message::FLIT_BYTES;
use undying_protocol::{Position, Rank};
use undying_tether::Tether;
use undying_transport::Borrower;

use super::Guard;

/// A look at the sockets takes as long as several messages between neighbours. So a rank whose last
/// traffic was with a neighbour looks only once in this many rounds of waiting.
const ROUNDS_PER_LOOK: u32 = 16;
/// The flits of a long message leave this many at a time: as many as fit the kernel's 64 KiB packet.
const FLITS_PER_WRITE: u32 = 3;
/// A longer one gains more from fewer packets than from its receiver's earlier start.
const LONG_BYTES: usize = 128 << 10;
const FLITS_PER_LONG_WRITE: u32 = 7;

#[derive(Default)]
pub struct Sockets {
    borrower: Option<Box<Borrower>>,
    /// How many rounds are left until the next look, and how many go by after that.
    rounds_left: u32,
    rounds_between: u32,
    unsent_flits: u32,
    /// The message being sent is a nonblocking one, so the program has yet to wait for it.
    pub(super) may_hold: bool,
    is_in_burst: bool,
}

impl Sockets {
    /// Begins to borrow, in a process that has become the rank.
    pub fn open(&mut self, tether: &Tether) {
        if self.borrower.is_none() && tether.host.uses_sockets() && !tether.settings().solo {
            self.borrower = Some(Box::new(Borrower::new(tether.host.clone(), tether.rank)));
        }
    }

    /// There is news for a peer behind a link. False if nothing is borrowed in this job.
    #[inline]
    pub fn send(&mut self, peer: Rank) -> bool {
        (self.rounds_left, self.rounds_between, self.unsent_flits) = (0, 0, 0);
        let Some(borrower) = &mut self.borrower else { return false };
        self.is_in_burst |= self.may_hold;
        match self.may_hold {
            true => borrower.send_in_burst(peer, super::life::now),
            false => borrower.send(peer),
        }
        true
    }

    /// The same, for news that may as well go with the next message.
    pub fn send_later(&mut self, peer: Rank) -> bool {
        self.look_next();
        self.borrower.as_mut().map(|borrower| borrower.send_later(peer)).is_some()
    }

    #[inline]
    pub fn end_bursts(&mut self) {
        if self.is_in_burst {
            self.is_in_burst = false;
            self.borrower.iter_mut().for_each(|borrower| borrower.end_bursts());
        }
    }

    /// Whether the flit that ends at `tail` can wait for the next one of its message of `size` bytes.
    #[inline]
    pub fn gathers(&mut self, peer: Rank, size: usize, tail: Position) -> bool {
        let most = if size > LONG_BYTES { FLITS_PER_LONG_WRITE } else { FLITS_PER_WRITE };
        // No write spans two segments.
        let has_room = SEGMENT_BYTES - tail.0 as usize % SEGMENT_BYTES > FLIT_BYTES;
        self.unsent_flits += 1;
        self.unsent_flits < most && has_room && self.borrower.iter().any(|it| it.has(peer))
    }

    #[inline]
    pub fn note_send_to_neighbour(&mut self) {
        (self.rounds_left, self.rounds_between) = (ROUNDS_PER_LOOK, ROUNDS_PER_LOOK);
    }

    /// One round of waiting. True if anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let Some(borrower) = &mut self.borrower else { return false };
        if self.rounds_left > 0 {
            self.rounds_left -= 1;
            return false;
        }
        let moved = borrower.poll();
        if moved {
            self.rounds_between = 0;
        }
        self.rounds_left = self.rounds_between;
        moved
    }

    /// Has the next round look, because the one after it may be long in coming.
    #[inline]
    pub fn look_next(&mut self) {
        self.rounds_left = 0;
    }

    /// The rank is about to sleep, or to be busy with something else.
    pub fn step_back(&self) {
        self.borrower.iter().for_each(|borrower| borrower.step_back());
    }

    pub fn give_back(&mut self) {
        self.borrower.iter_mut().for_each(|borrower| borrower.give_back());
    }
}

impl Guard {
    /// If `may_hold`, what `send` sends may wait, to share a write with the messages after it. It leaves
    /// when the rank next waits or polls, or within milliseconds if it does neither.
    #[inline(always)]
    pub fn holding_if<T>(&mut self, may_hold: bool, send: impl FnOnce(&mut Guard) -> T) -> T {
        self.endpoint.medium.sockets.may_hold = may_hold;
        let result = send(self);
        self.endpoint.medium.sockets.may_hold = false;
        result
    }
}
