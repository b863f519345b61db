//! Drives the product's engines, brackets and streams.

pub mod oracle;
pub mod plan;
#[cfg(test)]
mod scenarios;

use oracle::{Flow, Note};
use plan::Act;
use undying_collectives::channel::{Address, ChannelId, Channels, Goal, Parcels, Shape, Step};
use undying_protocol::endpoint::Decision;
use undying_protocol::{Context, Rank};

use crate::medium::Endpoint;
use crate::oracle::{bytes, hash_bytes, mix};

/// Places among a plan's channels.
const ENGINE: usize = 0;
const BRACKETS: usize = 1;
const STREAM: usize = 2;

fn id(channel: usize) -> ChannelId {
    ChannelId(channel as u32 + 1)
}

/// A rank's channels, and its program's use of them.
#[derive(Clone, Default)]
pub struct User {
    pub channels: Channels,
    /// How many messages it has had from each.
    seen: [usize; 3],
    /// The step that is being waited for.
    decision: Option<Decision>,
    chosen: Vec<u32>,
}

pub enum Attempt {
    Waits,
    Again,
    Done,
}

fn read(flow: Flow, parcels: &mut Parcels) -> Option<Note> {
    parcels.read().map(|(origin, body)| Note::Got { flow, origin, content: hash_bytes(body) })
}

impl User {
    pub fn new(shapes: &[Shape], endpoint: &Endpoint) -> User {
        let mut user = User::default();
        for (index, &shape) in shapes.iter().enumerate() {
            let address = Address {
                context: Context(1 << 41 | index as u64),
                members: Rank::all(endpoint.ranks()).collect(),
                rank: endpoint.medium.rank.index(),
            };
            user.channels.open(shape, address).unwrap();
        }
        user
    }

    /// What is left of it in a checkpoint.
    pub fn stored(&self) -> User {
        let channels = bincode::deserialize(&bincode::serialize(&self.channels).unwrap()).unwrap();
        User { channels, ..self.clone() }
    }

    /// What it sends, and how it votes, follow from `seed`. What it sees goes into `notes`.
    pub fn attempt(
        &mut self,
        endpoint: &mut Endpoint,
        act: Act,
        seed: u64,
        notes: &mut Vec<Note>,
    ) -> Attempt {
        let channels = &mut self.channels;
        let mut sent = |flow, to, size| {
            let body = bytes(seed, size);
            notes.push(Note::Sent { flow, to, content: hash_bytes(&body) });
            body
        };
        let outcome = match act {
            Act::Broadcast { size } => {
                channels.broadcast(endpoint, id(ENGINE), &sent(Flow::Mail, None, size))
            }
            Act::Propose { size } => {
                channels.propose(endpoint, id(ENGINE), seed, &sent(Flow::Proposals, None, size))
            }
            Act::Begin => channels.begin(id(BRACKETS)).map(drop),
            Act::SendIn { iteration, to, size } => {
                let body = sent(Flow::Iteration(iteration), Some(to), size);
                channels.send_in(endpoint, id(BRACKETS), iteration, to, &body)
            }
            Act::Seal(iteration) => channels.seal(endpoint, id(BRACKETS), iteration),
            Act::Stream { to, size } => {
                channels.stream(endpoint, id(STREAM), to, &sent(Flow::Stream, Some(to), size))
            }
            Act::Close => {
                (0..3).for_each(|channel| channels.close(endpoint, id(channel)));
                Ok(())
            }
            Act::End(iteration) => {
                return self.pursue(
                    endpoint,
                    Goal::End(id(BRACKETS), iteration),
                    true,
                    seed,
                    notes,
                );
            }
            Act::Drain { channel } => {
                return self.pursue(endpoint, Goal::Drained(id(channel)), true, seed, notes);
            }
            Act::PickUp { channel, due } => {
                let blocking = self.seen[channel] < due;
                return match self.pursue(
                    endpoint,
                    Goal::Arrival(id(channel)),
                    blocking,
                    seed,
                    notes,
                ) {
                    Attempt::Done if blocking => Attempt::Again,
                    attempt => attempt,
                };
            }
        };
        outcome.unwrap();
        Attempt::Done
    }

    fn pursue(
        &mut self,
        endpoint: &mut Endpoint,
        goal: Goal,
        blocking: bool,
        seed: u64,
        notes: &mut Vec<Note>,
    ) -> Attempt {
        let channels = &mut self.channels;
        if blocking {
            channels.before_blocking(endpoint);
        }
        let decision = self.decision.get_or_insert(Decision::new(blocking));
        let Some(step) = channels.step(endpoint, decision, goal, &mut self.chosen) else {
            return Attempt::Waits;
        };
        self.decision = None;
        match step {
            None => channels.after_empty_poll(endpoint),
            Some(Step::Reached) => self.collect(goal, notes),
            Some(Step::Vote(engine, proposal)) => {
                let (origin, approves) = (proposal.origin, mix(seed, 1) >> 61 > 0);
                notes.push(Note::Voted { origin, id: proposal.id, approves });
                channels.vote(endpoint, engine, origin, approves);
                return Attempt::Again;
            }
            Some(Step::Decided(_, proposal, approved)) => {
                let (origin, content) = (proposal.origin, hash_bytes(&proposal.body));
                notes.push(Note::Got { flow: Flow::Proposals, origin, content });
                notes.push(Note::Decided { origin, id: proposal.id, approved });
                return Attempt::Again;
            }
        }
        Attempt::Done
    }

    fn collect(&mut self, goal: Goal, notes: &mut Vec<Note>) {
        match goal {
            Goal::Arrival(engine) if engine == id(ENGINE) => {
                let mail = self.channels.mail(engine).unwrap().take().unwrap();
                let content = hash_bytes(&mail.body);
                notes.push(Note::Got { flow: Flow::Mail, origin: mail.origin, content });
                self.seen[ENGINE] += 1;
            }
            Goal::Arrival(stream) => {
                let parcels = self.channels.streamed(stream).unwrap();
                notes.extend(std::iter::from_fn(|| read(Flow::Stream, parcels)));
                self.seen[STREAM] += notes.len();
            }
            Goal::End(brackets, iteration) => {
                let parcels = &mut self.channels.take_delivered(brackets, iteration).unwrap();
                notes.extend(std::iter::from_fn(|| read(Flow::Iteration(iteration), parcels)));
            }
            Goal::Decision(..) | Goal::Drained(_) | Goal::None => {}
        }
    }
}
