//! The words by which a daemon and its rank take turns at a socket.
//!
//! Neither ever waits for the other. Who finds a turn taken comes back later, and a loan can be
//! revoked while the rank is stopped in the middle of one.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

use undying_protocol::link::Channel;
use undying_protocol::{Incarnation, Position, Rank};

use crate::Host;

/// The most sockets that a rank borrows. Its daemon drives the others.
pub const MAX_LOANS: usize = 32;
/// In a permit: a frame is being published, and whoever finds this may finish that.
pub(crate) const PUBLISHING: u64 = 1 << 63;
const FREE: u64 = 0;
const DAEMON: u64 = 1 << 63;

const AWAY: u32 = 0;
const POLLING: u32 = 1;
const DOUBTED: u32 = 2;

/// What concerns all the loans of a rank.
#[repr(C, align(128))]
pub struct Desk {
    /// The daemon, and the number in the name of the socket on which it hands descriptors over.
    pub lender: AtomicI32,
    pub name: AtomicU64,
    /// One more than a peer whose link is busy and not borrowed, or 0.
    pub offer: AtomicU32,
    /// The process that is asking for a socket, and for which peer's.
    pub asker: AtomicI32,
    pub asked: AtomicU32,
    presence: AtomicU32,
    /// The daemon leaves some socket to the rank, and so looks again after a short while.
    pub is_watching: AtomicBool,
    /// The permits of the sockets that the rank polls, and zeros.
    pub borrowed: [AtomicU64; MAX_LOANS],
}

impl Desk {
    #[inline]
    pub fn note_polling(&self) {
        if self.presence.load(Relaxed) != POLLING {
            self.presence.store(POLLING, Relaxed);
        }
    }

    /// The rank will not poll for a while. True if its daemon must be woken to take over.
    pub fn step_back(&self) -> bool {
        self.presence.store(AWAY, SeqCst);
        self.is_watching.load(SeqCst)
    }

    pub fn is_away(&self) -> bool {
        self.presence.load(SeqCst) == AWAY
    }

    /// Counts the rank as away if it has not polled since the last call.
    pub fn doubt(&self) {
        let next = |presence| Some(if presence == POLLING { DOUBTED } else { AWAY });
        let _ = self.presence.fetch_update(SeqCst, SeqCst, next);
    }

    pub fn is_borrowed(&self, permit: u64) -> bool {
        self.borrowed.iter().any(|word| word.load(SeqCst) == permit)
    }
}

/// The link to one peer.
#[repr(C, align(128))]
pub struct Loan {
    /// Whose turn it is: the daemon's, or that of an incarnation of the rank.
    holder: AtomicU64,
    /// Names the connection that is lent, or is 0. No two connections of a rank have the same.
    pub(crate) permit: AtomicU64,
    /// While [`PUBLISHING`]: the inbox's tail, the frame's start and its first word.
    pub(crate) frame: [AtomicU64; 3],
    /// The last turn left something unsent.
    pub has_backlog: AtomicBool,
    /// The rank has found the connection unusable, and perhaps a frame on it damaged.
    pub is_broken: AtomicBool,
    pub is_damaged: AtomicBool,
    tail: AtomicU64,
    channel: [AtomicU64; Channel::WORDS],
}

/// What a daemon finds when it wants its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Taken,
    /// The rank is in the middle of its own.
    Busy,
    /// Taken from a process that died in the middle of its own. The connection is of no more use.
    Abandoned,
}

impl Loan {
    #[inline]
    pub fn take_for_rank(&self, incarnation: Incarnation) -> bool {
        self.holder.compare_exchange(FREE, u64::from(incarnation.0) + 1, SeqCst, Relaxed).is_ok()
    }

    /// An incarnation of the rank before the `current` one is dead, and so is any other daemon.
    pub fn take_for_daemon(&self, current: Incarnation) -> Turn {
        let is_over = |holder| holder == DAEMON || holder <= u64::from(current.0);
        match self.holder.fetch_update(SeqCst, SeqCst, |old| is_over(old).then_some(DAEMON)) {
            Ok(FREE) => Turn::Taken,
            Ok(_) => Turn::Abandoned,
            Err(_) => Turn::Busy,
        }
    }

    #[inline]
    pub fn end_turn(&self) {
        self.holder.store(FREE, Release);
    }

    #[inline]
    pub fn permits(&self, permit: u64) -> bool {
        self.permit.load(SeqCst) & !PUBLISHING == permit
    }

    /// Where the last turn left the connection, and the inbox's tail.
    #[inline]
    pub(crate) fn load(&self) -> (Channel, Position) {
        let words = self.channel.each_ref().map(|word| word.load(Relaxed));
        (Channel::from_words(words), Position(self.tail.load(Relaxed)))
    }

    #[inline]
    pub(crate) fn store(&self, channel: &Channel, tail: Position) {
        for (word, value) in self.channel.iter().zip(channel.to_words()) {
            word.store(value, Relaxed);
        }
        self.tail.store(tail.0, Relaxed);
    }

    /// Whether the socket is lent, or a frame half published.
    pub fn is_outstanding(&self) -> bool {
        self.permit.load(SeqCst) != 0
    }

    pub(crate) fn is_publishing(&self) -> bool {
        self.permit.load(SeqCst) & PUBLISHING != 0
    }
}

impl Host {
    #[inline]
    pub fn loan(&self, rank: Rank, peer: Rank) -> &Loan {
        let start = self.daemon_part(rank).start + self.layout.loans();
        &self.slice(start, self.layout.ranks as usize)[peer.index()]
    }
}
