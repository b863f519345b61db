//! What each rank does with an engine, a set of brackets and a stream at the start of each round.

use fastrand::Rng;
use undying_collectives::channel::{Routing, Shape};
use undying_protocol::message::FLIT_BYTES;

use super::{BRACKETS, ENGINE, STREAM};
use crate::plan::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Broadcast {
        size: usize,
    },
    Propose {
        size: usize,
    },
    Begin,
    SendIn {
        iteration: u64,
        to: usize,
        size: usize,
    },
    Seal(u64),
    End(u64),
    Stream {
        to: usize,
        size: usize,
    },
    /// Waits until it has had `due` messages from a channel, and then polls once.
    PickUp {
        channel: usize,
        due: usize,
    },
    Close,
    Drain {
        channel: usize,
    },
}

/// Gives a fifth of all plans channels. A rank waits only for what was sent in an earlier round.
pub fn add_to(plan: &mut Plan) {
    let random = &mut Rng::with_seed(plan.seed);
    if random.u8(..5) > 0 {
        return;
    }
    let mut routing = || if random.bool() { Routing::Mesh } else { Routing::Direct };
    let (brackets, stream) = (Shape::Brackets(routing()), Shape::Stream(routing()));
    plan.channels =
        vec![Shape::Engine([Some(2), Some(3), None][random.usize(..3)]), brackets, stream];
    let (ranks, last, large) =
        (plan.ranks as usize, plan.rounds.len() - 1, [0, 0, 15][random.usize(..3)]);
    let mut sent = vec![[0; 3]; ranks];
    for (index, round) in plan.rounds.iter_mut().enumerate() {
        let (iteration, due) = (index as u64, sent.clone());
        for (rank, due) in due.into_iter().enumerate() {
            let mut acts = Vec::new();
            if index < last {
                acts.push(Act::Begin);
                for _ in 0..random.u8(..6) {
                    let most = if random.u8(..100) < large { 2 * FLIT_BYTES } else { 30 };
                    let (to, size) = (random.usize(..ranks), random.usize(..most));
                    acts.push(match random.u8(..7) {
                        0 => {
                            let others = (0..ranks).filter(|&other| other != rank);
                            others.for_each(|other| sent[other][ENGINE] += 1);
                            Act::Broadcast { size }
                        }
                        1 => Act::Propose { size },
                        2 | 3 => Act::SendIn { iteration, to, size },
                        4 | 5 => {
                            sent[to][STREAM] += 1;
                            Act::Stream { to, size }
                        }
                        _ => {
                            let channel = if random.bool() { ENGINE } else { STREAM };
                            Act::PickUp { channel, due: random.usize(..=due[channel]) }
                        }
                    });
                }
                acts.push(Act::Seal(iteration));
            }
            acts.extend(iteration.checked_sub(1).map(Act::End));
            if index == last {
                acts.push(Act::Close);
                acts.extend([ENGINE, BRACKETS, STREAM].map(|channel| Act::Drain { channel }));
                acts.extend([ENGINE, STREAM].map(|at| Act::PickUp { channel: at, due: due[at] }));
            }
            round.acts.push(acts);
        }
    }
}
