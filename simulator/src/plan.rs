//! The fixed part of a job: who must send what to whom, round by round. How each rank goes about
//! receiving it depends on what that rank has seen so far.

use fastrand::Rng;
use undying_collectives::channel::Shape;
use undying_protocol::endpoint::SHARED_BYTES;
use undying_protocol::message::FLIT_BYTES;
use undying_protocol::{Class, Context, Envelope, Rank, Tag};

use crate::channels::{self, plan::Act};
use crate::collective::{Kind, Operation};
use crate::oracle::mix;

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: Rank,
    pub to: Rank,
    pub round: usize,
    pub tag: Tag,
    /// At least one word, which holds the message's index in the plan.
    pub size: usize,
    pub synchronous: bool,
}

impl Message {
    /// Each round has a context of its own, so no wildcard takes a later round's message.
    pub fn envelope(&self, peer: Rank) -> Envelope {
        Envelope { peer, context: Context(self.round as u64), tag: self.tag, class: Class::Point }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Round {
    /// By rank, the indices of the messages that it sends, in order, and of those that it gets.
    pub sends: Vec<Vec<usize>>,
    pub receives: Vec<Vec<usize>>,
    /// By rank, what it does with its channels before anything else.
    pub acts: Vec<Vec<Act>>,
    /// Collectives that start with the round, each with the round at whose end it is waited for.
    pub background: Vec<(Operation, usize)>,
    /// The collective that ends the round.
    pub blocking: Option<Operation>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub ranks: u32,
    pub ranks_per_host: u32,
    pub hosts_may_fail: bool,
    pub seed: u64,
    /// Whether the program uses wildcards, polls, probes and cancels.
    pub adaptive: bool,
    /// Whether the first round is a prologue, and checkpoints may follow the others.
    pub checkpoints: bool,
    /// None, or an engine, brackets and a stream, which last the whole job.
    pub channels: Vec<Shape>,
    pub messages: Vec<Message>,
    pub rounds: Vec<Round>,
    pub operations: Vec<Operation>,
}

impl Plan {
    pub fn draw(random: &mut Rng) -> Plan {
        let ranks = [1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7][random.usize(..11)];
        let ranks_per_host = [1, 2, ranks, ranks][random.usize(..4)];
        let seed = random.u64(..);
        let mut plan = Plan { ranks, ranks_per_host, seed, adaptive: true, ..Plan::default() };
        plan.checkpoints = random.u8(..3) == 0;
        // Each job has its own mix, since a bug may need much of one thing and none of another.
        let [large, synchronous, background, blocking] =
            [[0, 0, 30], [0, 10, 50], [0, 30, 70], [0, 30, 80]].map(|mix| mix[random.usize(..3)]);
        let size = |random: &mut Rng| match random.u32(..100) < large {
            true => random.usize(FLIT_BYTES - 8..2 * FLIT_BYTES + 2000),
            false => random.usize(8..60),
        };
        let (rounds, tags) = (random.usize(1..=5), random.i32(1..=3));
        for round in 0..rounds {
            plan.begin_round();
            for _ in 0..random.u32(..=2 * ranks + 2) {
                let [from, to] = [(); 2].map(|()| Rank(random.u32(..ranks)));
                let (tag, size) = (Tag(random.i32(0..tags)), size(random));
                let synchronous = random.u32(..100) < synchronous;
                plan.add_message(Message { from, to, round, tag, size, synchronous });
            }
            let draw_operation = |plan: &mut Plan, random: &mut Rng| {
                let kind = Kind::ALL[random.usize(..Kind::ALL.len())];
                let words = match kind {
                    Kind::Bcast if ranks == 3 && random.u32(..200) < large => SHARED_BYTES / 8,
                    _ if ranks <= 3 => size(random) / 8,
                    _ => 2,
                };
                plan.add_operation(kind, random.usize(..ranks as usize), words)
            };
            for _ in 0..2 {
                if random.u32(..100) < background {
                    let operation = draw_operation(&mut plan, random);
                    let due = if plan.checkpoints { round } else { random.usize(round..rounds) };
                    plan.rounds[round].background.push((operation, due));
                }
            }
            if random.u32(..100) < blocking {
                plan.rounds[round].blocking = Some(draw_operation(&mut plan, random));
            }
        }
        let mut plan = plan.finalize();
        channels::plan::add_to(&mut plan);
        plan
    }

    pub fn draw_for_hosts(random: &mut Rng) -> Plan {
        let mut plans = std::iter::repeat_with(|| Plan::draw(random));
        let plan = plans.find(|plan| plan.ranks > 1).expect("there is no end of them");
        Plan { ranks_per_host: random.u32(1..plan.ranks), hosts_may_fail: true, ..plan }
    }

    /// Each round, every rank sends 1 KiB to both neighbours in a ring, and all reduce one word.
    pub fn halo(ranks: u32) -> Plan {
        let mut plan = Plan { ranks, ranks_per_host: 16, ..Plan::default() };
        for round in 0..4 {
            plan.begin_round();
            for (from, step) in Rank::all(ranks).flat_map(|from| [(from, 1), (from, ranks - 1)]) {
                let (to, tag) = (Rank((from.0 + step) % ranks), Tag(0));
                plan.add_message(Message { from, to, round, tag, size: 1024, synchronous: false });
            }
            plan.rounds[round].blocking = Some(plan.add_operation(Kind::Allreduce, 0, 1));
        }
        plan.finalize()
    }

    fn begin_round(&mut self) {
        let nothing = vec![Vec::new(); self.ranks as usize];
        self.rounds.push(Round { sends: nothing.clone(), receives: nothing, ..Round::default() });
    }

    fn add_message(&mut self, message: Message) {
        let round = &mut self.rounds[message.round];
        round.sends[message.from.index()].push(self.messages.len());
        round.receives[message.to.index()].push(self.messages.len());
        self.messages.push(message);
    }

    fn add_operation(&mut self, kind: Kind, root: usize, words: usize) -> Operation {
        let index = self.operations.len();
        // A plan without a seed uses each operation's first strategy.
        let strategy =
            if self.seed == 0 { 0 } else { (mix(self.seed, index as u64) % 60) as usize };
        let operation = Operation { index, kind, root, words, strategy };
        self.operations.push(operation);
        operation
    }

    /// Ends with a barrier, as `MPI_Finalize` does.
    fn finalize(mut self) -> Plan {
        let (round, barrier) = (self.rounds.len(), self.add_operation(Kind::Barrier, 0, 0));
        self.begin_round();
        self.rounds[round].blocking = Some(barrier);
        self
    }
}
