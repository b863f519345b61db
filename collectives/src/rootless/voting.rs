//! Proposals. Every rank votes on one origin's in order, and carries out their decisions in order.

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::channel::packet::{Head, Kind, Wire};
use crate::channel::{Refusal, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub origin: usize,
    pub id: u64,
    pub body: Vec<u8>,
}

/// What is known of one proposal. In a replay its parts may come in any order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ballot {
    proposal: Option<Proposal>,
    /// No vote until this many of its origin's decisions are carried out here, as they were there.
    after: u64,
    /// This rank's own, and one for each child's subtree.
    votes: usize,
    is_opposed: bool,
    pub decision: Option<bool>,
}

/// How many of one origin's proposals have got to each stage here.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Docket {
    filed: u64,
    voted: u64,
    pub carried_out: u64,
}

impl Engine {
    pub fn propose(&mut self, wire: &mut impl Wire, id: u64, body: &[u8]) -> Result {
        if self.is_open(id) {
            return Err(Refusal::Order(format!(
                "this rank's proposal {id} is still open; wait for it, or use another id"
            )));
        }
        let head = self.originate(wire, Kind::Proposal, id, body)?;
        self.own.insert(id, None);
        self.file(head, body.to_vec());
        Ok(())
    }

    pub fn is_open(&self, id: u64) -> bool {
        self.own.get(&id) == Some(&None)
    }

    pub fn collect(&mut self, id: u64) -> Result<Option<bool>> {
        match self.own.get(&id) {
            Some(None) => Ok(None),
            Some(Some(_)) => Ok(self.own.remove(&id).flatten()),
            None => Err(Refusal::Argument(format!(
                "this rank has no proposal {id}, or has already been told its decision"
            ))),
        }
    }

    pub(super) fn ballot(&mut self, origin: usize, number: u64) -> &mut Ballot {
        self.ballots.reach(origin, (number - self.dockets[origin].carried_out) as usize)
    }

    pub(super) fn file(&mut self, Head { origin, number: id, count, .. }: Head, body: Vec<u8>) {
        let ballot = self.ballot(origin, self.dockets[origin].filed);
        (ballot.proposal, ballot.after) = (Some(Proposal { origin, id, body }), count);
        self.dockets[origin].filed += 1;
    }

    /// The proposal of `origin` that is ready for this rank's vote.
    pub fn question(&self, origin: usize) -> Option<&Proposal> {
        let Docket { voted, carried_out, .. } = self.dockets[origin];
        let ballot = self.ballots.of(origin).get((voted - carried_out) as usize)?;
        ballot.proposal.as_ref().filter(|_| ballot.after <= carried_out)
    }

    pub fn has_question(&self, origin: usize) -> bool {
        self.question(origin).is_some()
    }

    pub fn find_question(&self) -> Option<usize> {
        self.ballots.find(|origin| self.has_question(origin))
    }

    pub fn vote(&mut self, wire: &mut impl Wire, origin: usize, approves: bool) {
        let number = self.dockets[origin].voted;
        self.dockets[origin].voted += 1;
        self.count_votes(wire, origin, number, approves);
    }

    /// It waits for the whole subtree even after a no, so that what it sends is free of timing.
    pub(super) fn count_votes(
        &mut self,
        wire: &mut impl Wire,
        origin: usize,
        number: u64,
        approve: bool,
    ) {
        let quorum = self.quorum(origin);
        let ballot = self.ballot(origin, number);
        ballot.votes += 1;
        ballot.is_opposed |= !approve;
        if ballot.votes == quorum {
            let count = u64::from(!ballot.is_opposed);
            self.report(wire, Head { kind: Kind::Votes, origin, number, count }, Kind::Decision);
        }
    }

    pub fn has_decision(&self, origin: usize) -> bool {
        let oldest = self.ballots.of(origin).front();
        oldest.is_some_and(|it| it.decision.is_some() && it.votes == self.quorum(origin))
    }

    pub fn find_decision(&self) -> Option<usize> {
        self.ballots.find(|origin| self.has_decision(origin))
    }

    /// Gives up the oldest proposal of `origin`, with whether it was approved.
    pub fn carry_out(&mut self, origin: usize) -> Option<(Proposal, bool)> {
        let Ballot { proposal, decision, .. } = self.ballots.pop(origin)?;
        let proposal = proposal?;
        self.dockets[origin].carried_out += 1;
        self.settled += 1;
        if origin == self.trees.rank {
            self.own.insert(proposal.id, decision);
        }
        Some((proposal, decision?))
    }
}
