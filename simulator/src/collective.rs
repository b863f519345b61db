//! Runs the product's collective schedules over an endpoint, and says what they must come to.

use undying_collectives::{Area, Brief, Collective, Combining, Root, Schedule, Span, Step, Team};
use undying_protocol::endpoint::Ticket;
use undying_protocol::{Class, Context, Envelope, Pattern, Rank, Tag};

use crate::medium::{Endpoint, Received};
use crate::oracle::{mix, words};

const CONTEXT: Context = Context(1 << 40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Barrier,
    Bcast,
    Gather,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    Scan,
}

impl Kind {
    pub const ALL: [Kind; 8] = {
        use Kind::*;
        [Barrier, Bcast, Gather, Allgather, Alltoall, Reduce, Allreduce, Scan]
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// Its place in the plan.
    pub index: usize,
    pub kind: Kind,
    pub root: usize,
    /// The size of a block, or of the vector that a reduction adds up.
    pub words: usize,
    /// Picks one of the strategies that there are for it.
    pub strategy: usize,
}

impl Operation {
    /// A rank's contribution follows from its seed. Only an all-to-all has more than one block.
    fn block(&self, seed: u64, block: usize) -> impl Iterator<Item = u64> + use<> {
        words(mix(seed, block as u64)).take(self.words)
    }

    /// What `rank` must get, given the seed of every rank.
    pub fn expected(&self, rank: usize, seeds: &[u64]) -> Vec<u64> {
        let blocks = |block| seeds.iter().flat_map(|&seed| self.block(seed, block)).collect();
        let sum = |seeds: &[u64]| {
            let mut sum = vec![0; self.words];
            seeds.iter().for_each(|&seed| add(self.block(seed, 0), &mut sum));
            sum
        };
        match self.kind {
            Kind::Barrier => Vec::new(),
            Kind::Gather | Kind::Reduce if rank != self.root => Vec::new(),
            Kind::Bcast => self.block(seeds[self.root], 0).collect(),
            Kind::Gather | Kind::Allgather => blocks(0),
            Kind::Alltoall => blocks(rank),
            Kind::Reduce | Kind::Allreduce => sum(seeds),
            Kind::Scan => sum(&seeds[..=rank]),
        }
    }
}

fn add(left: impl IntoIterator<Item = u64>, right: &mut [u64]) {
    right.iter_mut().zip(left).for_each(|(right, left)| *right = right.wrapping_add(left));
}

fn words_of(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

fn sum(left: &[u8], right: &[u8]) -> Vec<u8> {
    words_of(left).zip(words_of(right)).flat_map(|(a, b)| a.wrapping_add(b).to_le_bytes()).collect()
}

/// One rank's run through a schedule.
#[derive(Clone)]
pub struct Execution {
    pub operation: Operation,
    class: Class,
    schedule: Schedule,
    next: usize,
    /// The size of an item.
    item_bytes: usize,
    /// Input, output and scratch. Each grows as it is written.
    areas: [Vec<u8>; 2 + undying_collectives::SCRATCH_AREAS],
    pending: Option<Ticket>,
}

impl Execution {
    pub fn new(
        operation: Operation,
        class: Class,
        team: Team,
        homes: &[u32],
        seed: u64,
    ) -> Execution {
        let (len, bytes) = (operation.words, 8 * operation.words);
        let root =
            if operation.root == team.rank { Root::Here } else { Root::Peer(operation.root) };
        let collective = match operation.kind {
            Kind::Barrier => Collective::Barrier,
            Kind::Bcast => Collective::Bcast { root },
            Kind::Gather => Collective::Gather { root },
            Kind::Allgather => Collective::Allgather { uniform: true },
            Kind::Alltoall => Collective::Alltoall,
            Kind::Reduce => Collective::Reduce { root, len },
            Kind::Allreduce => Collective::Allreduce { len },
            Kind::Scan => Collective::Scan { len },
        };
        let mut schedule = Schedule::default();
        // Sums do commute. Saying that they may not takes the strategies down their other paths.
        let commutative = operation.index.is_multiple_of(2);
        let combining =
            Combining { commutative, streams: seed.is_multiple_of(2), ..Combining::default() };
        let op = collective.op(team, combining);
        let strategy = op.and_then(|op| op.strategies().cycle().nth(operation.strategy));
        schedule.plan(Brief { team, collective, combining, bytes, homes, uneven: None }, strategy);
        let item_bytes = match operation.kind {
            Kind::Bcast => 1,
            Kind::Reduce | Kind::Allreduce | Kind::Scan => 8,
            _ => bytes,
        };
        let blocks = if operation.kind == Kind::Alltoall { team.size } else { 1 };
        let mut areas = <[Vec<u8>; _]>::default();
        areas[0] = (0..blocks)
            .flat_map(|block| operation.block(seed, block))
            .flat_map(u64::to_le_bytes)
            .collect();
        if operation.kind == Kind::Bcast && root == Root::Here {
            areas[1] = areas[0].clone();
        }
        Execution { operation, class, schedule, next: 0, item_bytes, areas, pending: None }
    }

    pub fn is_done(&self) -> bool {
        self.next == self.schedule.steps().len()
    }

    pub fn finish(self, endpoint: &mut Endpoint) -> Vec<u64> {
        if self.class == Class::Background {
            endpoint.close_lanes(CONTEXT, self.envelope(0).tag);
        }
        let [_, output, ..] = self.areas;
        words_of(&output).collect()
    }

    /// Takes every step that needs no waiting. Says if there was one.
    pub fn advance(&mut self, endpoint: &mut Endpoint) -> bool {
        let mut moved = false;
        while !self.is_done() && self.take(self.schedule.steps()[self.next], endpoint).is_some() {
            self.next += 1;
            moved = true;
        }
        moved
    }

    fn take(&mut self, step: Step, endpoint: &mut Endpoint) -> Option<()> {
        match step {
            Step::Send { peer, from } => endpoint.send(self.envelope(peer), &*self.span(from)),
            Step::Multicast { audience, from } => {
                let bytes = self.span(from).to_vec();
                let peers = self.schedule.audience(audience).iter().map(|&peer| Rank(peer as u32));
                endpoint.multicast(self.envelope(0), peers, &bytes[..]);
            }
            Step::Signal { peer } => endpoint.send(self.envelope(peer), [].as_slice()),
            Step::Receive { peer, into } => {
                let Received(bytes) = self.receive(peer, endpoint)?;
                self.span(into).copy_from_slice(&bytes);
            }
            Step::Merge { peer, ours, into, .. } => {
                let total = sum(&self.receive(peer, endpoint)?.0, self.span(ours));
                self.span(into).copy_from_slice(&total);
            }
            Step::Await { peer } => drop(self.receive(peer, endpoint)?),
            Step::Copy { from, into } => {
                let from = self.span(from).to_vec();
                self.span(into).copy_from_slice(&from);
            }
            Step::Clear { span } => self.span(span).fill(0),
            Step::Combine { left, right } => {
                let left = self.span(left).to_vec();
                let total = sum(&left, self.span(right));
                self.span(right).copy_from_slice(&total);
            }
        }
        Some(())
    }

    fn receive(&mut self, peer: usize, endpoint: &mut Endpoint) -> Option<Received> {
        let pattern = Pattern::exactly(&self.envelope(peer));
        let ticket =
            *self.pending.get_or_insert_with(|| endpoint.post(pattern, Received::default()));
        self.pending.take_if(|_| endpoint.is_done(ticket))?;
        Some(endpoint.take_with_buffer(ticket).1)
    }

    fn span(&mut self, Span { area, start, len }: Span) -> &mut [u8] {
        let area = match area {
            Area::Input => &mut self.areas[0],
            Area::Output => &mut self.areas[1],
            Area::Scratch(index) => &mut self.areas[2 + index],
        };
        let range = start * self.item_bytes..(start + len) * self.item_bytes;
        area.resize(area.len().max(range.end), 0);
        &mut area[range]
    }

    fn envelope(&self, peer: usize) -> Envelope {
        let lane = if self.class == Class::Background { self.operation.index } else { 0 };
        let (peer, tag) = (Rank(peer as u32), Tag(lane as i32));
        Envelope { peer, context: CONTEXT, tag, class: self.class }
    }
}
