//! A progress engine: broadcasts with no matching call, and proposals that every rank votes on.
//!
//! Mail and proposals go down their origin's tree. Votes come back up it, combined by AND, and the
//! decision goes down again. To close, the ranks add up all that they sent, on rank 0's tree, and
//! each goes on until it has seen that many.
//!
//! Cost of a broadcast: `p - 1` messages, in `log_k p` hops. A proposal costs three times that.

mod tree;
mod voting;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tree::Trees;
pub use voting::Proposal;
use voting::{Ballot, Docket};

use crate::channel::packet::{Head, Kind, Lane, Wire};
use crate::channel::queues::Queues;
use crate::channel::{Refusal, Result};

/// Up to this many ranks, no rank depends on a third for its mail.
const DEFAULT_RADIX: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mail {
    pub origin: usize,
    pub body: Vec<u8>,
    /// It waits until this many of its origin's decisions are carried out here, as they were there.
    after: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Engine {
    trees: Trees,
    mailbox: Queues<Mail>,
    pub picked_up: Option<Mail>,
    /// The proposals whose decisions are still to be carried out.
    ballots: Queues<Ballot>,
    dockets: Vec<Docket>,
    /// This rank's proposals by id, until it has asked how they ended.
    own: BTreeMap<u64, Option<bool>>,
    /// The mail and proposals of this rank.
    sent: u64,
    /// The mail of any rank that is here, and the decisions that are carried out.
    settled: u64,
    is_closed: bool,
    /// How many of this rank and its children have closed, and what they had sent.
    subtotal: (usize, u64),
    total: Option<u64>,
}

/// Packets of one kind and origin are relayed in the order in which the origin caused them.
fn relay_lane(Head { kind, origin, .. }: Head) -> Lane {
    let kind = if kind == Kind::Proposal { Kind::Mail } else { kind };
    Lane::Relay((origin as u32) << 3 | kind as u32)
}

impl Engine {
    pub fn new(rank: usize, size: usize, radix: Option<usize>) -> Result<Engine> {
        let radix = radix.unwrap_or(DEFAULT_RADIX);
        if radix < 2 {
            return Err(Refusal::Argument(format!("the radix is {radix}; it must be at least 2")));
        }
        Ok(Engine {
            trees: Trees::new(rank, size, radix),
            mailbox: Queues::new(size),
            picked_up: None,
            ballots: Queues::new(size),
            dockets: vec![Docket::default(); size],
            own: BTreeMap::new(),
            sent: 0,
            settled: 0,
            is_closed: false,
            subtotal: (0, 0),
            total: None,
        })
    }

    pub fn sources(&self) -> Vec<usize> {
        self.trees.neighbours().collect()
    }

    pub fn handle(&mut self, wire: &mut impl Wire, head: Head, body: Vec<u8>) {
        if !matches!(head.kind, Kind::Votes | Kind::Subtotal) {
            wire.send(self.trees.children(head.origin), relay_lane(head), head, &body);
        }
        let Head { origin, number, count, .. } = head;
        match head.kind {
            Kind::Mail => {
                self.mailbox.push(origin, Mail { origin, body, after: count });
                self.settled += 1;
            }
            Kind::Proposal => self.file(head, body),
            Kind::Votes => self.count_votes(wire, origin, number, count == 1),
            Kind::Decision => self.ballot(origin, number).decision = Some(count == 1),
            Kind::Subtotal => self.add_subtotal(wire, count),
            Kind::Total => self.total = Some(count),
            kind => unreachable!("no engine sends {kind:?}"),
        }
    }

    /// Passes on what a whole subtree has come to. At the origin, that goes back down as `verdict`.
    fn report(&mut self, wire: &mut impl Wire, head: Head, verdict: Kind) {
        match self.trees.parent(head.origin) {
            Some(parent) => wire.send([parent].into_iter(), relay_lane(head), head, &[]),
            None => self.handle(wire, Head { kind: verdict, ..head }, Vec::new()),
        }
    }

    /// How many reports make up this rank's: its own, and one from each child.
    fn quorum(&self, origin: usize) -> usize {
        1 + self.trees.children(origin).count()
    }

    fn originate(
        &mut self,
        wire: &mut impl Wire,
        kind: Kind,
        id: u64,
        body: &[u8],
    ) -> Result<Head> {
        if self.is_closed {
            return Err(Refusal::Order("the engine has begun to drain, and sends no more".into()));
        }
        let origin = self.trees.rank;
        let head = Head { kind, origin, number: id, count: self.dockets[origin].carried_out };
        wire.send(self.trees.children(origin), Lane::Program, head, body);
        self.sent += 1;
        Ok(head)
    }

    pub fn broadcast(&mut self, wire: &mut impl Wire, body: &[u8]) -> Result {
        self.originate(wire, Kind::Mail, 0, body)?;
        self.settled += 1;
        Ok(())
    }

    pub fn has_mail(&self, origin: usize) -> bool {
        let oldest = self.mailbox.of(origin).front();
        oldest.is_some_and(|mail| mail.after <= self.dockets[origin].carried_out)
    }

    pub fn find_mail(&self) -> Option<usize> {
        self.mailbox.find(|origin| self.has_mail(origin))
    }

    pub fn pick_up(&mut self, origin: usize) {
        self.picked_up = self.mailbox.pop(origin);
    }

    pub fn close(&mut self, wire: &mut impl Wire) {
        if !std::mem::replace(&mut self.is_closed, true) {
            self.add_subtotal(wire, self.sent);
        }
    }

    fn add_subtotal(&mut self, wire: &mut impl Wire, sent: u64) {
        self.subtotal = (self.subtotal.0 + 1, self.subtotal.1 + sent);
        if self.subtotal.0 == self.quorum(0) {
            let head = Head { kind: Kind::Subtotal, origin: 0, number: 0, count: self.subtotal.1 };
            self.report(wire, head, Kind::Total);
        }
    }

    /// In a replay the total may be read before the subtotals, which must still be passed on.
    pub fn is_drained(&self) -> bool {
        self.total == Some(self.settled) && self.subtotal.0 == self.quorum(0)
    }
}
