//! Cases that seeded schedules reach only rarely. In rank 0's tree, rank 2 relays for rank 3.

use std::rc::Rc;

use fastrand::Rng;
use undying_collectives::channel::{Goal, Shape, Step};
use undying_protocol::Rank;
use undying_protocol::endpoint::Decision;
use undying_protocol::stream::StreamId;

use super::{ENGINE, User, id};
use crate::machine::Machine;
use crate::medium::{Endpoint, Simulated};

const RANKS: u32 = 4;

struct Member(User, Endpoint);

fn machine() -> Rc<Machine> {
    Rc::new(Machine::new(RANKS, RANKS, Rng::with_seed(0), false))
}

impl Member {
    fn start(machine: &Rc<Machine>, rank: u32, before_jump: bool) -> Member {
        let mut endpoint = Endpoint::new(Simulated::new(machine, Rank(rank), false), RANKS);
        // The engine is told of the jump, while the endpoint reads on as if the prologue held it all.
        endpoint.medium.before_jump = before_jump;
        let user = User::new(&[Shape::Engine(Some(2))], &endpoint);
        endpoint.medium.before_jump = false;
        Member(user, endpoint)
    }

    /// The next step, if there is one now. It votes yes.
    fn step(&mut self, goal: Goal, decision: &mut Decision) -> Option<Step> {
        let Member(User { channels, chosen, .. }, endpoint) = self;
        channels.progress(endpoint);
        let step = channels.step(endpoint, decision, goal, chosen)??;
        if let Step::Vote(engine, proposal) = &step {
            channels.vote(endpoint, *engine, proposal.origin, true);
        }
        Some(step)
    }

    fn serve(&mut self) -> Option<Step> {
        self.step(Goal::None, &mut Decision::new(true))
    }
}

#[test]
fn a_prologue_that_is_replayed_for_a_jump_relays_nothing() {
    let machine = machine();
    let Member(mut origin, mut endpoint) = Member::start(&machine, 0, false);
    origin.channels.broadcast(&mut endpoint, id(ENGINE), b"once").unwrap();
    let pick_up = |rank, before_jump| {
        let mut member = Member::start(&machine, rank, before_jump);
        member.step(Goal::Arrival(id(ENGINE)), &mut Decision::new(true))
    };
    assert_eq!((pick_up(2, true), pick_up(3, false)), (Some(Step::Reached), None));
    assert_eq!([pick_up(2, false), pick_up(3, false)], [Some(Step::Reached), Some(Step::Reached)]);
}

#[test]
fn a_replay_passes_on_its_subtrees_votes_before_it_acts() {
    let machine = machine();
    let mut members: Vec<_> = (0..RANKS).map(|rank| Member::start(&machine, rank, false)).collect();
    let Member(proposer, endpoint) = &mut members[0];
    proposer.channels.propose(endpoint, id(ENGINE), 7, b"motion").unwrap();
    let steps = (0..4 * RANKS).filter_map(|turn| members[(turn % RANKS) as usize].serve());
    assert_eq!(steps.count(), 2 * RANKS as usize);

    // The decision is in the log, but the votes of rank 3 are still to be regenerated.
    let key = (Rank(3), StreamId::To(Rank(2)));
    let votes = machine.streams.borrow_mut().remove(&key).unwrap();
    let (mut again, decision) = (Member::start(&machine, 2, false), &mut Decision::new(true));
    assert!(matches!(again.serve(), Some(Step::Vote(..))));
    assert_eq!(again.step(Goal::None, decision), None);
    machine.streams.borrow_mut().insert(key, votes);
    assert!(matches!(again.step(Goal::None, decision), Some(Step::Decided(_, _, true))));
    assert!(again.1.has_caught_up() && machine.violation.take().is_none());
}
