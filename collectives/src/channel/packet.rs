//! What the ranks of a channel send each other. The head comes last, so that the body stays aligned
//! and can be kept without a copy.
//!
//! ```text
//! | body ... | kind: u32 | origin: u32 | number: u64 | count: u64 |
//! ```

use undying_protocol::Payload;
use undying_protocol::endpoint::BulkCopy;
use undying_protocol::message::FLIT_BYTES;

pub const HEAD_BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `count` is how many of its own decisions the origin had carried out.
    Mail,
    /// Likewise, and `number` is the proposal's id.
    Proposal,
    /// `number` counts the origin's proposals, and `count` is 1 if a whole subtree approves.
    Votes,
    /// Likewise, for all ranks.
    Decision,
    /// `count` is the mail and proposals that a closing subtree has sent.
    Subtotal,
    /// Likewise, for all ranks.
    Total,
    /// Parcels on their first hop. `number` is the iteration.
    Bundle,
    /// Likewise, and `count` is the bytes that went this way in all.
    LastBundle,
    /// Parcels on their second hop.
    Relayed,
    LastRelayed,
}

impl Kind {
    pub fn is_last(self) -> bool {
        matches!(self, Kind::LastBundle | Kind::LastRelayed)
    }
}

const KINDS: [Kind; 10] = {
    use Kind::*;
    [Mail, Proposal, Votes, Decision, Subtotal, Total, Bundle, LastBundle, Relayed, LastRelayed]
};

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub kind: Kind,
    pub origin: usize,
    pub number: u64,
    pub count: u64,
}

impl Head {
    /// Takes the head off a packet.
    pub fn split_off(packet: &mut Vec<u8>) -> Head {
        let head: &[u8; HEAD_BYTES] = packet.last_chunk().expect("every packet has a head");
        let word = |index: usize| u64::from_le_bytes(head.as_chunks().0[index]);
        let (kind, origin) = (KINDS[word(0) as u32 as usize], (word(0) >> 32) as usize);
        let head = Head { kind, origin, number: word(1), count: word(2) };
        packet.truncate(packet.len() - HEAD_BYTES);
        head
    }

    pub fn after(self, body: &[u8], bulk_copy: BulkCopy) -> Packet<'_> {
        let words = [(self.origin as u64) << 32 | self.kind as u64, self.number, self.count];
        Packet { body, head: words.map(u64::to_le_bytes), bulk_copy }
    }
}

pub struct Packet<'b> {
    body: &'b [u8],
    head: [[u8; 8]; 3],
    bulk_copy: BulkCopy,
}

impl Payload for Packet<'_> {
    fn size(&self) -> usize {
        self.body.len() + HEAD_BYTES
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        let body = self.body.get(offset..).unwrap_or_default();
        let (for_body, for_head) = into.split_at_mut(body.len().min(into.len()));
        match self.body.len() > FLIT_BYTES {
            true => (self.bulk_copy)(for_body, &body[..for_body.len()]),
            false => body.read(0, for_body),
        }
        self.head.as_flattened().read(offset.saturating_sub(self.body.len()), for_head);
    }
}

/// A run of packets to one peer whose order and contents do not depend on timing.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    /// Sent inside one of the program's calls, whatever has arrived.
    Program,
    /// Sent when some packet arrives.
    Relay(u32),
    /// Likewise, and the only one of its lane.
    Single(u32),
}

/// Where a state machine's packets go. Peers are ranks of its communicator, other than its own.
pub trait Wire {
    fn send(&mut self, peers: impl Iterator<Item = usize>, lane: Lane, head: Head, body: &[u8]);
}
