//! Carries a channel's packets over an endpoint.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use undying_protocol::endpoint::{Endpoint, Intake, Medium, Taken};
use undying_protocol::{Buffer, Class, Context, Envelope, Rank, Sequence, Tag};

use super::packet::{Head, Lane, Wire};

/// How many steps one look at a source takes, so that a flood cannot hold up the program's call.
const BATCH: usize = 64;

/// Where a channel lives: a context of its own, among the ranks of a communicator.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub context: Context,
    pub members: Vec<Rank>,
    pub rank: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Port {
    pub address: Address,
    sources: Vec<Rank>,
    /// How many packets have gone to each peer in each relay lane.
    relayed: BTreeMap<(u32, usize), u64>,
    #[serde(skip)]
    intakes: Vec<Intake>,
    /// The memory of the last mail that the program has finished with.
    #[serde(skip)]
    pub spare: Vec<u8>,
    /// Scratch space for the receivers of one packet.
    #[serde(skip)]
    audience: Vec<Rank>,
}

/// A port and its endpoint, for the length of a call.
pub(super) struct Plug<'p, M: Medium, B> {
    pub port: &'p mut Port,
    pub endpoint: &'p mut Endpoint<M, B>,
}

impl Port {
    pub fn new(address: Address, mut sources: Vec<usize>) -> Port {
        sources.sort_unstable();
        sources.dedup();
        sources.retain(|&source| source != address.rank);
        let sources = sources.into_iter().map(|source| address.members[source]).collect();
        let (relayed, intakes, spare, audience) = Default::default();
        Port { address, sources, relayed, intakes, spare, audience }
    }
}

impl<M: Medium, B: Buffer> Plug<'_, M, B> {
    /// Hands over the packets that have come. Says whether anything moved.
    pub fn receive(&mut self, mut handle: impl FnMut(&mut Self, Head, Vec<u8>)) -> bool {
        let (context, sources) = (self.port.address.context, self.port.sources.len());
        self.port.intakes.resize_with(sources, Intake::default);
        let mut moved = false;
        for index in 0..sources {
            for _ in 0..BATCH {
                let (source, intake) = (self.port.sources[index], &mut self.port.intakes[index]);
                match self.endpoint.take_unasked(source, context, intake, &mut self.port.spare) {
                    Taken::Nothing => break,
                    Taken::Moved => {}
                    Taken::Message(mut body) => handle(self, Head::split_off(&mut body), body),
                }
                moved = true;
            }
        }
        moved
    }
}

impl<M: Medium, B: Buffer> Wire for Plug<'_, M, B> {
    fn send(&mut self, peers: impl Iterator<Item = usize>, lane: Lane, head: Head, body: &[u8]) {
        let Port { address: Address { context, members, .. }, relayed, audience, .. } = self.port;
        let (class, tag) = match lane {
            Lane::Program => (Class::Point, Tag(0)),
            Lane::Relay(lane) | Lane::Single(lane) => (Class::Background, Tag(lane as i32)),
        };
        let envelope = Envelope { peer: Rank(0), context: *context, tag, class };
        audience.clear();
        for peer in peers {
            audience.push(members[peer]);
            if let Lane::Relay(lane) = lane {
                let count = relayed.entry((lane, peer)).or_default();
                self.endpoint
                    .reopen_lane(&Envelope { peer: members[peer], ..envelope }, Sequence(*count));
                *count += 1;
            }
        }
        let packet = head.after(body, self.endpoint.medium.bulk_copy());
        self.endpoint.multicast(envelope, audience.iter().copied(), &packet);
        if class == Class::Background {
            self.endpoint.close_lanes(*context, tag);
        }
    }
}
