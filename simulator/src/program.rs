//! The program of one rank. It chooses each call, and what it sends, by a digest of all that it has
//! seen, so that any slip in a replay changes the rest of its run. It never deadlocks: it blocks
//! only once the round's messages are sent, and only for what is sure to come.

use std::rc::Rc;

use fastrand::Rng;
use undying_protocol::endpoint::Want;
use undying_protocol::{Pattern, Rank};

use crate::channels::plan::Act;
use crate::collective::Operation;
use crate::oracle::{Event, hash, mix};
use crate::plan::Plan;

/// An MPI call. Requests are named by their places in [`Program::requests`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Send { message: usize },
    Post(Pattern),
    Receive(Pattern),
    Probe { pattern: Pattern, blocking: bool, claims: bool },
    PostClaimed,
    Choose { want: Want, blocking: bool },
    Cancel(usize),
    Wait(usize),
    Free(usize),
    Start(Operation, usize),
    Collective(Operation),
    Channel(Act),
    Restore,
    Checkpoint,
    Finalize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Receive {
        pattern: Pattern,
        order: u64,
        cancelled: bool,
    },
    Synchronous {
        message: usize,
    },
    /// It must be waited for by the end of this round.
    Collective {
        due: usize,
    },
}

#[derive(Clone)]
pub struct Program {
    pub plan: Rc<Plan>,
    pub rank: Rank,
    pub digest: u64,
    /// How many events it has seen, and how many receives it has posted.
    pub events: usize,
    pub receives: u64,
    round: usize,
    /// How many of the round's acts, collectives and messages it has begun.
    acted: usize,
    started: usize,
    sent: usize,
    has_joined_collective: bool,
    /// The round's messages that it has not seen yet.
    expected: Vec<usize>,
    pub requests: Vec<Request>,
    /// The probe that has claimed a message, as the receive that it will become.
    pub claim: Option<Request>,
}

impl Program {
    pub fn new(plan: Rc<Plan>, rank: Rank) -> Program {
        Program {
            digest: mix(plan.seed, rank.0.into()),
            expected: plan.rounds[0].receives[rank.index()].clone(),
            plan,
            rank,
            events: 0,
            receives: 0,
            round: 0,
            acted: 0,
            started: 0,
            sent: 0,
            has_joined_collective: false,
            requests: Vec::new(),
            claim: None,
        }
    }

    pub fn see(&mut self, event: Event) {
        let value = match event {
            Event::Received { message, content, order, .. } => {
                self.expected.retain(|&expected| expected != message);
                mix(content, order)
            }
            Event::Probed { source, size } => hash([source.0.into(), size as u64]),
            Event::Cancelled { order: value }
            | Event::Polled(value)
            | Event::Collected { content: value, .. } => value,
            Event::Channel(note) => note.digest(),
            Event::Sends { .. } | Event::Contributes { .. } => 0,
        };
        (self.digest, self.events) = (mix(self.digest, value), self.events + 1);
    }

    pub fn is_in_prologue(&self) -> bool {
        self.plan.checkpoints && self.round == 0
    }

    pub fn new_receive(&mut self, pattern: Pattern) -> Request {
        self.receives += 1;
        Request::Receive { pattern, order: self.receives, cancelled: false }
    }

    pub fn next_call(&mut self) -> Call {
        let plan = self.plan.clone();
        self.digest = mix(self.digest, 1);
        let random = &mut Rng::with_seed(self.digest);
        let Some(round) = plan.rounds.get(self.round) else { return Call::Finalize };
        if let Some(&act) = round.acts.get(self.rank.index()).and_then(|acts| acts.get(self.acted))
        {
            self.acted += 1;
            return Call::Channel(act);
        }
        if let Some(&(operation, due)) = round.background.get(self.started) {
            self.started += 1;
            return Call::Start(operation, due);
        }
        let unsent = round.sends[self.rank.index()].get(self.sent);
        let may_defer = plan.adaptive && !self.expected.is_empty();
        if let Some(&message) = unsent.filter(|_| !may_defer || random.bool()) {
            self.sent += 1;
            return Call::Send { message };
        }
        if !self.expected.is_empty() {
            return self.receiving_call(random, unsent.is_none());
        }
        if let Some(call) = self.closing_call() {
            return call;
        }
        if let Some(operation) = round.blocking.filter(|_| !self.has_joined_collective) {
            self.has_joined_collective = true;
            return Call::Collective(operation);
        }
        (self.round, self.acted, self.started, self.sent) = (self.round + 1, 0, 0, 0);
        self.has_joined_collective = false;
        if let Some(round) = plan.rounds.get(self.round) {
            self.expected.clone_from(&round.receives[self.rank.index()]);
        }
        match self.round {
            1 if plan.checkpoints => Call::Restore,
            round if plan.checkpoints && round < plan.rounds.len() && random.u8(..4) > 0 => {
                Call::Checkpoint
            }
            _ => self.next_call(),
        }
    }

    fn receiving_call(&self, random: &mut Rng, has_sent_all: bool) -> Call {
        let envelope = |message: usize| {
            let message = &self.plan.messages[message];
            message.envelope(message.from)
        };
        let exact = Pattern::exactly(&envelope(self.expected[random.usize(..self.expected.len())]));
        if !self.plan.adaptive {
            return Call::Receive(exact);
        }
        let (source, tag) =
            (exact.source.filter(|_| random.bool()), exact.tag.filter(|_| random.bool()));
        let pattern = Pattern { source, tag, ..exact };
        let posted = || {
            self.requests.iter().filter_map(|request| match request {
                Request::Receive { pattern, .. } => Some(pattern),
                _ => None,
            })
        };
        let may_block = has_sent_all && self.claim.is_none();
        let is_only_receive = may_block && posted().next().is_none();
        let some_receive_will_end = may_block
            && posted().any(|posted| self.expected.iter().any(|&m| posted.accepts(&envelope(m))));
        let want = if random.bool() { Want::One } else { Want::Every };
        let index = random.usize(..self.requests.len().max(1));
        match (random.u8(..12), self.requests.get(index)) {
            (0..=3, _) if self.claim.is_some() => Call::PostClaimed,
            (0..=1, _) if is_only_receive => Call::Receive(pattern),
            (0..=4, _) if posted().count() < 4 => Call::Post(pattern),
            (5..=6, _) => Call::Probe {
                pattern,
                blocking: is_only_receive && random.bool(),
                claims: self.claim.is_none() && random.bool(),
            },
            (7..=8, Some(Request::Receive { cancelled: false, .. })) => Call::Cancel(index),
            (7, Some(Request::Synchronous { .. })) if !self.plan.checkpoints => Call::Free(index),
            _ => Call::Choose { want, blocking: some_receive_will_end && random.u8(..3) > 0 },
        }
    }

    /// Ends the requests that may not outlast the round.
    fn closing_call(&self) -> Option<Call> {
        self.requests.iter().enumerate().find_map(|(index, request)| match request {
            Request::Receive { cancelled: false, .. } => Some(Call::Cancel(index)),
            Request::Collective { due } if *due > self.round => None,
            _ => Some(Call::Wait(index)),
        })
    }
}
