//! Runs the product's collective schedules over an endpoint, and says what they must come to.

use undying_collectives::{Area, Collective, Combining, Root, Schedule, Span, Step, Team};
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
    /// The size of an item: a block, or the one wide element that a reduction adds up.
    pub words: usize,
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

/// One rank's run through a schedule.
#[derive(Clone)]
pub struct Execution {
    pub operation: Operation,
    class: Class,
    schedule: Schedule,
    /// Input, output and scratch. Each grows as it is written.
    areas: [Vec<u64>; 2 + undying_collectives::SCRATCH_AREAS],
    pending: Option<Ticket>,
}

impl Execution {
    pub fn new(operation: Operation, class: Class, team: Team, seed: u64) -> Execution {
        let root =
            if operation.root == team.rank { Root::Here } else { Root::Peer(operation.root) };
        let collective = match operation.kind {
            Kind::Barrier => Collective::Barrier,
            Kind::Bcast => Collective::Bcast { root },
            Kind::Gather => Collective::Gather { root },
            Kind::Allgather => Collective::Allgather { uniform: true },
            Kind::Alltoall => Collective::Alltoall,
            Kind::Reduce => Collective::Reduce { root, len: 1 },
            Kind::Allreduce => Collective::Allreduce { len: 1 },
            Kind::Scan => Collective::Scan { len: 1 },
        };
        let mut schedule = Schedule::default();
        schedule.plan(team, collective, Combining { commutative: true, deferred: false });
        let blocks = if operation.kind == Kind::Alltoall { team.size } else { 1 };
        let mut areas = <[Vec<u64>; _]>::default();
        areas[0] = (0..blocks).flat_map(|block| operation.block(seed, block)).collect();
        if operation.kind == Kind::Bcast && root == Root::Here {
            areas[1] = areas[0].clone();
        }
        Execution { operation, class, schedule, areas, pending: None }
    }

    pub fn is_done(&self) -> bool {
        self.schedule.current().is_none()
    }

    pub fn finish(self, endpoint: &mut Endpoint) -> Vec<u64> {
        endpoint.close_lanes(CONTEXT, self.envelope(0).tag);
        let [_, output, ..] = self.areas;
        output
    }

    /// Takes every step that needs no waiting. Says if there was one.
    pub fn advance(&mut self, endpoint: &mut Endpoint) -> bool {
        let mut moved = false;
        while self.schedule.current().is_some_and(|step| self.take(step, endpoint).is_some()) {
            self.schedule.advance();
            moved = true;
        }
        moved
    }

    fn take(&mut self, step: Step, endpoint: &mut Endpoint) -> Option<()> {
        match step {
            Step::Send { peer, from } => {
                let bytes: Vec<_> = self.span(from).iter().map(|word| word.to_le_bytes()).collect();
                endpoint.send(self.envelope(peer), bytes.as_flattened());
            }
            Step::Signal { peer } => endpoint.send(self.envelope(peer), [].as_slice()),
            Step::Receive { peer, into } => {
                let Received(bytes) = self.receive(peer, endpoint)?;
                for (word, bytes) in self.span(into).iter_mut().zip(bytes.as_chunks().0) {
                    *word = u64::from_le_bytes(*bytes);
                }
            }
            Step::Await { peer } => drop(self.receive(peer, endpoint)?),
            Step::Copy { from, into } => {
                let from = self.span(from).to_vec();
                self.span(into).copy_from_slice(&from);
            }
            Step::Combine { left, right } => add(self.span(left).to_vec(), self.span(right)),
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

    fn span(&mut self, Span { area, start, len }: Span) -> &mut [u64] {
        let area = match area {
            Area::Input => &mut self.areas[0],
            Area::Output => &mut self.areas[1],
            Area::Scratch(index) => &mut self.areas[2 + index],
        };
        let range = start * self.operation.words..(start + len) * self.operation.words;
        area.resize(area.len().max(range.end), 0);
        &mut area[range]
    }

    fn envelope(&self, peer: usize) -> Envelope {
        let lane = if self.class == Class::Background { self.operation.index } else { 0 };
        let (peer, tag) = (Rank(peer as u32), Tag(lane as i32));
        Envelope { peer, context: CONTEXT, tag, class: self.class }
    }
}
