//! What a rank tells those who watch it. Nothing here is needed to run or to recover.

use serde::{Deserialize, Serialize};

use crate::label::{Call, Label};
use crate::message::Header;
use crate::{Class, Context, Envelope, Incarnation, Pattern, Position, Rank, Sequence, Tag};

/// The most receives, and the most messages, that a [`Wait`] lists.
pub const LISTED: usize = 64;

/// A rank that has slept in an MPI call, or polled in vain, for a while.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub incarnation: Incarnation,
    /// When the wait began, and when the rank last said so, in ns of the monotonic clock.
    pub since: u64,
    pub renewed: u64,
    /// It polls, and so may give up or have other work.
    pub polling: bool,
    /// It has other threads, which may still send.
    pub threads: bool,
    /// Its program-ordered sends and its receives so far.
    pub progress: (u64, u64),
    /// The last blocking collective that it entered, and that one's root.
    pub collective: Option<(Call, Option<Rank>)>,
    /// What it would accept, the blocking call's own pattern first.
    pub wanted: Vec<Pattern>,
    pub wanted_count: usize,
    /// The messages that it has passed over, because nothing wanted them.
    pub pending: Vec<Header>,
    pub pending_count: usize,
    /// For each source, where the messages start that it has not looked at.
    pub unread: Vec<Position>,
}

/// What one rank's collectives have come to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effort {
    pub calls: u64,
    pub messages: u64,
    pub bytes: u64,
    /// The same, but with a payload that many receivers share counted once.
    pub logged: u64,
}

impl std::ops::AddAssign for Effort {
    #[inline]
    fn add_assign(&mut self, other: Effort) {
        self.calls = self.calls.wrapping_add(other.calls);
        self.messages = self.messages.wrapping_add(other.messages);
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.logged = self.logged.wrapping_add(other.logged);
    }
}

/// The finished calls of one strategy on one rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub operation: String,
    pub strategy: String,
    pub effort: Effort,
}

/// A rank in one collective took a message that a peer had sent in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mismatch {
    pub own: Call,
    pub peer: Rank,
    pub theirs: Call,
}

impl Mismatch {
    /// Never zero.
    pub fn pack(self) -> u64 {
        u64::from(self.peer.0) << 32 | (self.theirs as u64) << 16 | self.own as u64
    }

    pub fn unpack(word: u64) -> Option<Mismatch> {
        let call = |shift: u32| Label((word >> shift) as u16).call();
        Some(Mismatch { own: call(0)?, theirs: call(16)?, peer: Rank((word >> 32) as u32) })
    }

    pub fn describe(self, rank: Rank) -> String {
        let Mismatch { own, peer, theirs } = self;
        format!(
            "mismatched collectives: rank {rank} called {own} where rank {peer} called {theirs}"
        )
    }
}

/// A point on a rank's timeline, kept only under `--record`.
///
/// ```text
/// | time | peer: 32, label: 16, class: 8, deed: 8 | context | sequence | size: 32, tag: 32 |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// In ns of the monotonic clock.
    pub time: u64,
    pub deed: Deed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    /// The rank begins to wait. Its next moment ends that.
    Waits,
    Sent(Header),
    Received(Header),
    /// An earlier incarnation had received it already.
    Replayed(Header),
}

impl Moment {
    pub const WORDS: usize = 5;

    pub fn pack(self) -> [u64; Moment::WORDS] {
        let (deed, header) = match self.deed {
            Deed::Waits => return [self.time, 0, 0, 0, 0],
            Deed::Sent(header) => (1, header),
            Deed::Received(header) => (2, header),
            Deed::Replayed(header) => (3, header),
        };
        let Envelope { peer, context, tag, class } = header.envelope;
        let kind = u64::from(header.label.0) << 16 | (class as u64) << 8 | deed;
        let size = header.size.min(u32::MAX as usize) as u64;
        let (who, what) = (u64::from(peer.0) << 32 | kind, size << 32 | u64::from(tag.0 as u32));
        [self.time, who, context.0, header.sequence.0, what]
    }

    pub fn unpack([time, who, context, sequence, what]: [u64; Moment::WORDS]) -> Moment {
        let header = Header {
            envelope: Envelope {
                peer: Rank((who >> 32) as u32),
                context: Context(context),
                tag: Tag(what as i32),
                class: Class::from_bits((who >> 8) as u8),
            },
            sequence: Sequence(sequence),
            synchronous: false,
            size: (what >> 32) as usize,
            label: Label((who >> 16) as u16),
        };
        let deed = match who & 3 {
            0 => Deed::Waits,
            1 => Deed::Sent(header),
            2 => Deed::Received(header),
            _ => Deed::Replayed(header),
        };
        Moment { time, deed }
    }
}
