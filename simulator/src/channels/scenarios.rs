//! A case that seeded schedules reach only rarely. In rank 0's tree, rank 2 relays for rank 3.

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

impl Member {
    fn start(machine: &Rc<Machine>, rank: u32) -> Member {
        let endpoint = Endpoint::new(Simulated::new(machine, Rank(rank), false), RANKS);
        Member(User::new(&[Shape::Engine(Some(2))], &endpoint), endpoint)
    }

    /// The next step, if there is one now. It votes yes.
    fn step(&mut self, decision: &mut Decision) -> Option<Step> {
        let Member(User { channels, chosen, .. }, endpoint) = self;
        channels.progress(endpoint);
        let step = channels.step(endpoint, decision, Goal::None, chosen)??;
        if let Step::Vote(engine, proposal) = &step {
            channels.vote(endpoint, *engine, proposal.origin, true);
        }
        Some(step)
    }

    fn serve(&mut self) -> Option<Step> {
        self.step(&mut Decision::new(true))
    }
}

#[test]
fn a_replay_passes_on_its_subtrees_votes_before_it_acts() {
    let machine = Rc::new(Machine::new(RANKS, RANKS, Rng::with_seed(0), false));
    let mut members: Vec<_> = (0..RANKS).map(|rank| Member::start(&machine, rank)).collect();
    let Member(proposer, endpoint) = &mut members[0];
    proposer.channels.propose(endpoint, id(ENGINE), 7, b"motion").unwrap();
    let steps = (0..4 * RANKS).filter_map(|turn| members[(turn % RANKS) as usize].serve());
    assert_eq!(steps.count(), 2 * RANKS as usize);

    // The decision is in the log, but the votes of rank 3 are still to be regenerated.
    let key = (Rank(3), StreamId::To(Rank(2)));
    let votes = machine.streams.borrow_mut().remove(&key).unwrap();
    let (mut again, decision) = (Member::start(&machine, 2), &mut Decision::new(true));
    assert!(matches!(again.serve(), Some(Step::Vote(..))));
    assert_eq!(again.step(decision), None);
    machine.streams.borrow_mut().insert(key, votes);
    assert!(matches!(again.step(decision), Some(Step::Decided(_, _, true))));
    assert!(again.1.has_caught_up() && machine.violation.take().is_none());
}
