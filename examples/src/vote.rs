//! Every rank wants every seat, and there is no master to ask. Who gets which depends on timing, but
//! each seat goes to one rank, and all agree on which.

use undying::{Decision, Proposal, Voter, World};

use crate::{Example, Result, check};

pub const EXAMPLE: Example =
    Example { title: "Proposals in conflict", run, messages: 3 * SEATS as u64 };

const SEATS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum Seat {
    Free,
    /// This rank has said yes to that one, and so must say no to all others until it hears more.
    Promised(usize),
    Taken(usize),
}

struct Hall {
    seats: Vec<Seat>,
    sales: usize,
}

impl Voter for Hall {
    type Motion = usize;

    fn vote(&mut self, claim: &Proposal<usize>) -> bool {
        let is_free = self.seats[claim.motion] == Seat::Free;
        if is_free {
            self.seats[claim.motion] = Seat::Promised(claim.source);
        }
        is_free
    }

    fn approved(&mut self, claim: Proposal<usize>) {
        self.seats[claim.motion] = Seat::Taken(claim.source);
        self.sales += 1;
    }

    fn rejected(&mut self, claim: Proposal<usize>) {
        if self.seats[claim.motion] == Seat::Promised(claim.source) {
            self.seats[claim.motion] = Seat::Free;
        }
    }
}

fn run(world: &World) -> Result {
    let mut engine =
        world.voting_engine::<(), _>(Hall { seats: vec![Seat::Free; SEATS], sales: 0 })?;
    let mut won = Vec::new();
    for seat in 0..SEATS {
        // Claims can defeat each other. Only one rank tries again, so that one gets through.
        let insists = seat % world.size() == world.rank();
        loop {
            engine.propose(seat as u64, &seat)?;
            if engine.wait(seat as u64)? == Decision::Approved {
                won.push(seat);
            }
            if !insists || matches!(engine.voter().seats[seat], Seat::Taken(_)) {
                break;
            }
        }
    }
    let hall = engine.close()?;

    let winnings = world.all_gather_values(&won)?;
    let agrees = |(rank, won): (usize, &Vec<usize>)| {
        won.iter().all(|&seat| hall.seats[seat] == Seat::Taken(rank))
    };
    check(winnings.iter().enumerate().all(agrees), "all ranks agree on who sits where")?;
    check([winnings.concat().len(), hall.sales] == [SEATS; 2], "each seat was sold once")?;
    if world.rank() == 0 {
        println!("{} seats were sold, each once, and all ranks agree to whom", hall.sales);
    }
    Ok(())
}
