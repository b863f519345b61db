//! Every part of the Rust API in turn, round after round, each checked against what it must give.
//!
//!     undying run -n 5 --kill rank:2@msg:500 tour 40

use serde::{Deserialize, Serialize};
use undying::reduce::{BitOr, Custom, Max, Sum};
use undying::strategy::{self, Area, Op, Schedule, Strategy};
use undying::{
    ANY_SOURCE, Brackets, Communicator, Decision, Engine, ErrorKind, Iteration, Proposal, Request,
    Result, Routing, Stream, Voter, World,
};

const ROUNDS_PER_CHECKPOINT: usize = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Treasury(usize);

impl Voter for Treasury {
    type Motion = usize;

    fn vote(&mut self, gift: &Proposal<usize>) -> bool {
        gift.motion.is_multiple_of(2)
    }

    fn approved(&mut self, gift: Proposal<usize>) {
        self.0 += gift.motion;
    }
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    round: usize,
    treasury: Treasury,
    open: Option<Iteration>,
    /// The sum of all mail and streamed messages.
    heard: usize,
}

struct Channels {
    engine: Engine<usize, Treasury>,
    brackets: Brackets<String>,
    stream: Stream<usize>,
}

fn slices(ranks: &Communicator, round: usize) -> Result {
    let (rank, size, root) = (ranks.rank(), ranks.size(), round % ranks.size());
    let each: Vec<_> = (0..size).map(|other| round + other).collect();
    let (mut one, mut all) = ([round + rank], vec![0; size]);
    ranks.gather(root, &one, &mut all)?;
    assert!(rank != root || all == each);
    ranks.all_gather(&one, &mut all)?;
    assert_eq!(all, each);
    ranks.scatter(root, if rank == root { &each } else { &[] }, &mut one)?;
    assert_eq!(one, [round + rank]);
    ranks.reduce(root, &mut one, Max)?;
    assert_eq!(one, [round + if rank == root { size - 1 } else { rank }]);
    ranks.broadcast(root, &mut one)?;
    assert_eq!(one, [round + size - 1]);
    ranks.reduce_scatter(&each, &mut one, Sum)?;
    assert_eq!(one, [size * (round + rank)]);
    ranks.all_to_all(&each, &mut all)?;
    assert_eq!(all, vec![round + rank; size]);

    let mut before = [1.0];
    ranks.exclusive_scan(&mut before, Sum)?;
    assert_eq!(before, [rank.max(1) as f64]);
    // Joining two runs of ranks is associative, and wrong in any other order.
    let join = |[first, end]: [usize; 2], [start, last]: [usize; 2]| {
        [first, if end == start { last } else { 0 }]
    };
    let mut runs = [[rank, rank + 1]; 3];
    ranks.scan(&mut runs[..1], Custom::ordered(join))?;
    ranks.all_reduce(&mut runs[1..], Custom::ordered(join))?;
    assert_eq!(runs, [[0, rank + 1], [0, size], [0, size]]);
    ranks.barrier()
}

fn values(ranks: &Communicator, round: usize) -> Result {
    let (rank, root) = (ranks.rank(), round % ranks.size());
    let words: Vec<_> = (0..ranks.size()).map(|other| "x".repeat(other * round)).collect();
    assert_eq!(ranks.all_gather_values(&words[rank])?, words);
    assert_eq!(
        ranks.gather_values(root, &words[rank])?,
        if rank == root { &words[..] } else { &[] }
    );
    assert_eq!(ranks.scatter_values(root, &words)?, words[rank]);
    assert_eq!(ranks.all_to_all_values(&words)?, vec![words[rank].clone(); words.len()]);
    assert_eq!(ranks.all_gather_values(&())?.len(), words.len());
    let mut word = words[rank].clone();
    ranks.broadcast_value(root, &mut word)?;
    assert_eq!(word, words[root]);
    Ok(())
}

fn requests(world: &World, round: usize) -> Result {
    let (rank, size, tag) = (world.rank(), world.size(), round as i32);
    let (own, mut bits, mut word) = ([rank], [1u64 << (rank % 64)], [round + rank]);
    let (mut inbox, mut all, mut turned) = (vec![[0usize; 2]; size], vec![0; size], vec![0; size]);
    let outgoing = vec![rank; size];
    undying::scope(|scope| {
        let receives = inbox.iter_mut().map(|slot| scope.receive(world, ANY_SOURCE, tag, slot));
        let mut receives = receives.collect::<Result<Vec<_>>>()?;
        let union = scope.all_reduce(world, &mut bits, BitOr)?;
        scope.broadcast(world, 0, &mut word)?;
        scope.all_gather(world, &own, &mut all)?;
        std::mem::forget(scope.all_to_all(world, &outgoing, &mut turned)?);
        (0..size).try_for_each(|peer| scope.send_synchronous(world, peer, tag, &own).map(drop))?;
        while !receives.is_empty() {
            let (_, (values, status)) = Request::wait_any(&mut receives)?;
            assert_eq!(values, [status.source]);
        }
        let barrier = scope.barrier(world)?;
        while !barrier.is_done()? {}
        assert_eq!(union.wait()?[0].count_ones() as usize, size.min(64));
        Result::Ok(())
    })?;
    assert!(word == [round] && all == turned && all.into_iter().eq(0..size));

    // A scope that fails gives up its receive, so the message goes to the next one.
    let failed = undying::scope(|scope| {
        scope.receive(world, rank, tag, &mut word)?;
        world.send(size, tag, &own)
    });
    assert_eq!(failed.map_err(|error| error.kind()), Err(ErrorKind::Argument));
    world.send(rank, tag, &[1, 2usize])?;
    assert_eq!(world.receive_into(rank, tag, &mut word).unwrap_err().kind(), ErrorKind::Truncated);
    Ok(())
}

impl Channels {
    /// It leaves a proposal, an iteration and a bundle open, for the next round or a checkpoint.
    fn advance(&mut self, world: &World, state: &mut State) -> Result {
        self.engine.broadcast(&state.round)?;
        self.engine.propose(state.round as u64, &state.round)?;
        let iteration = self.brackets.begin()?;
        for peer in 0..world.size() {
            self.brackets.send(iteration, peer, &format!("{} in {}", world.rank(), state.round))?;
        }
        self.collect(world, state)?;
        state.open = Some(iteration);
        self.stream.send(state.round % world.size(), &state.round)
    }

    fn collect(&mut self, world: &World, state: &mut State) -> Result {
        while let Some(message) = self.engine.try_receive()? {
            state.heard += message.value;
        }
        while let Some(message) = self.stream.try_receive()? {
            state.heard += message.value;
        }
        let Some(iteration) = state.open.take() else { return Ok(()) };
        let round = iteration.number();
        assert_eq!(self.engine.wait(round)? == Decision::Approved, round.is_multiple_of(2));
        let got = self.brackets.end(iteration)?.into_iter().map(|message| message.value);
        assert!(got.eq((0..world.size()).map(|source| format!("{source} in {round}"))));
        // No rank may go on to a call that does not serve while another still needs its vote.
        undying::scope(|scope| {
            let barrier = scope.barrier(world)?;
            while !barrier.is_done()? {
                self.engine.serve()?;
            }
            Ok(())
        })
    }
}

/// The root sends to every other rank.
fn star(schedule: &mut Schedule, request: &strategy::Request) {
    let data = Area::Output.span(0, request.len);
    match request.rank == request.root {
        true => schedule.multicast(request.others(), data),
        false => schedule.receive(request.root, data),
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let rounds: usize = std::env::args().nth(1).ok_or("usage: tour ROUNDS")?.parse()?;
    let world = World::join()?;
    let checkpoints = world.checkpoints::<State>();
    strategy::register(Strategy { op: Op::Bcast, name: "star", summary: "one hop", plan: star })?;
    let half = world.split(world.rank() % 2, 0)?;
    half.set_strategy(Op::Bcast, "star")?;
    let mut channels = Channels {
        engine: world.engine_with_radix(2, Treasury::default())?,
        brackets: world.brackets(Routing::Mesh)?,
        stream: world.stream(Routing::Mesh)?,
    };

    let mut state = checkpoints.restore()?.unwrap_or_default();
    *channels.engine.voter() = state.treasury.clone();
    while state.round < rounds {
        slices(&half, state.round)?;
        let copy = world.duplicate()?;
        values(&copy, state.round)?;
        assert_eq!(checkpoints.save(&state).unwrap_err().kind(), ErrorKind::Busy);
        drop(copy);
        requests(&world, state.round)?;
        channels.advance(&world, &mut state)?;
        state.round += 1;
        if state.round % ROUNDS_PER_CHECKPOINT == 0 {
            state.treasury = channels.engine.voter().clone();
            checkpoints.save(&state)?;
        }
    }

    channels.engine.drain()?;
    channels.stream.drain()?;
    channels.collect(&world, &mut state)?;
    let (rank, size) = (world.rank(), world.size());
    let streamed = size * (rank..rounds).step_by(size).sum::<usize>();
    assert_eq!(state.heard, (size - 1) * (0..rounds).sum::<usize>() + streamed);
    assert_eq!(channels.engine.close()?.0, size * (0..rounds).step_by(2).sum::<usize>());
    println!("rank {rank} did {rounds} rounds");
    Ok(world.leave()?)
}
