//! Engines, brackets and streams: the calls that wait or poll, and the program's callbacks.
//!
//! Relaying happens in any call that makes progress. Callbacks run only here, each after a logged
//! step, so a replay runs them in the same calls and in the same order.

use std::collections::BTreeMap;
use std::rc::Rc;

use undying_collectives::channel::{
    Address, ChannelId, Channels, Goal, Mail, Parcels, Proposal, Refusal, Result, Shape, Sort, Step,
};

use super::{Endpoint, Guard, Session, this_thread};
use crate::Communicator;

/// The program's part in an engine's proposals. It runs without the lock.
pub trait Voter {
    fn vote(&self, proposal: &Proposal) -> bool;
    fn decided(&self, proposal: &Proposal, approved: bool);
}

#[derive(Default)]
pub(crate) struct Voters {
    /// An engine that has none approves of everything.
    by_engine: BTreeMap<ChannelId, Rc<dyn Voter>>,
    /// The thread that is in a callback. Other threads take no step until it is out.
    pub(super) busy_thread: Option<libc::pthread_t>,
}

impl Voters {
    fn is_calling_back(&self) -> bool {
        self.busy_thread.is_some_and(|thread| thread == this_thread())
    }
}

impl Session {
    /// For the calls on channels that never wait.
    #[inline]
    pub fn channels(&mut self) -> Result<(&mut Channels, &mut Endpoint)> {
        match &mut self.endpoint.0 {
            Some(endpoint) if !self.life.finalized => Ok((&mut self.objects.channels, endpoint)),
            _ => Err(Refusal::Order("MPI has not been initialized, or has been finalized".into())),
        }
    }

    /// Every call that may wait for another rank starts with this, whether it then waits or not.
    #[inline(always)]
    pub(crate) fn before_blocking(&mut self) {
        if let Some(endpoint) = &mut self.endpoint.0 {
            self.objects.channels.before_blocking(endpoint);
            endpoint.medium.sockets.end_bursts();
        }
    }

    /// Relays again all that an earlier incarnation had relayed, without which there is no place.
    pub(super) fn catch_up_on_relaying(&mut self) {
        while self.endpoint.medium.recovering && self.objects.channels.progress(&mut self.endpoint)
        {
        }
    }

    fn check_may_serve(&mut self) -> Result {
        if self.objects.voters.is_calling_back() {
            return Err(Refusal::Order(
                "a voter's callback is running; it may send and propose, but not wait or poll"
                    .into(),
            ));
        }
        self.channels().map(drop)
    }

    /// Collective over `communicator`, though it sends nothing.
    pub fn open_channel(
        &mut self,
        communicator: &Communicator,
        shape: Shape,
        voter: Option<Rc<dyn Voter>>,
    ) -> Result<ChannelId> {
        if communicator.remote_group().is_some() {
            return Err(Refusal::Argument("it takes no intercommunicator; merge it first".into()));
        }
        let channels = self.channels()?.0;
        let address = Address {
            context: communicator.private_context(),
            members: communicator.group().members().to_vec(),
            rank: communicator.rank(),
        };
        let id = channels.open(shape, address)?;
        self.objects.voters.by_engine.extend(voter.map(|voter| (id, voter)));
        Ok(id)
    }
}

impl Guard {
    fn call_voter<T>(&mut self, id: ChannelId, call: impl FnOnce(&dyn Voter) -> T) -> Option<T> {
        let voter = self.objects.voters.by_engine.get(&id)?.clone();
        self.objects.voters.busy_thread = Some(this_thread());
        let result = self.unlocked(|| call(&*voter));
        self.objects.voters.busy_thread = None;
        if self.life.many_threads {
            self.endpoint.medium.signals.messages.ring();
        }
        Some(result)
    }

    /// Takes one step. Says whether it reached the goal, or `None` if there was none to take.
    fn step(&mut self, goal: Goal, blocking: bool) -> Option<bool> {
        let step = self.with_scratch(|guard, chosen| {
            guard.decide(blocking, chosen, |decision, session, chosen| {
                if session.objects.voters.busy_thread.is_some() {
                    return None;
                }
                session.objects.channels.step(&mut session.endpoint, decision, goal, chosen)
            })
        });
        match step? {
            Step::Reached => return Some(true),
            Step::Vote(id, proposal) => {
                let approves = self.call_voter(id, |voter| voter.vote(&proposal)).unwrap_or(true);
                let Session { objects, endpoint, .. } = &mut **self;
                objects.channels.vote(endpoint, id, proposal.origin, approves);
            }
            Step::Decided(id, proposal, approved) => {
                self.call_voter(id, |voter| voter.decided(&proposal, approved));
            }
        }
        Some(false)
    }

    /// Serves proposals until `goal` is reached, or, unless `blocking`, until there is nothing to do.
    fn pursue(&mut self, goal: Goal, blocking: bool) -> bool {
        std::iter::from_fn(|| self.step(goal, blocking)).any(|reached| reached)
    }

    /// Casts the votes and carries out the decisions that are due in every engine.
    pub fn serve(&mut self) -> Result {
        self.check_may_serve()?;
        self.pursue(Goal::None, false);
        Ok(())
    }

    /// The proposer votes at once if it can, so that the others need not wait for its next call.
    pub fn propose(&mut self, id: ChannelId, proposal: u64, body: &[u8]) -> Result {
        let (channels, endpoint) = self.channels()?;
        channels.propose(endpoint, id, proposal, body)?;
        if self.objects.voters.is_calling_back() { Ok(()) } else { self.serve() }
    }

    /// Whether this rank's proposal was approved. `None` if it is open and the call does not block.
    pub fn decision(
        &mut self,
        id: ChannelId,
        proposal: u64,
        blocking: bool,
    ) -> Result<Option<bool>> {
        self.check_may_serve()?;
        if let Some(approved) = self.objects.channels.collect(id, proposal)? {
            return Ok(Some(approved));
        }
        self.pursue(Goal::Decision(id, proposal), blocking);
        self.objects.channels.collect(id, proposal)
    }

    /// Nothing more comes to a drained channel, so then it does not block.
    fn await_arrival(&mut self, id: ChannelId, blocking: bool) {
        self.pursue(Goal::Arrival(id), blocking && !self.objects.channels.is_drained(id));
    }

    /// The next mail, if any. It stays where it is until the next call on the engine takes it.
    pub fn pick_up(&mut self, id: ChannelId, blocking: bool) -> Result<&mut Option<Mail>> {
        self.check_may_serve()?;
        self.objects.channels.discard_mail(id)?;
        self.await_arrival(id, blocking);
        self.objects.channels.mail(id)
    }

    /// A stream's unread parcels. They are empty only if nothing has come.
    #[inline]
    pub fn streamed(&mut self, id: ChannelId, blocking: bool) -> Result<&mut Parcels> {
        self.check_may_serve()?;
        if self.objects.channels.streamed(id)?.is_empty() {
            self.await_arrival(id, blocking);
        }
        self.objects.channels.streamed(id)
    }

    /// Seals an iteration, and waits for all that was sent to this rank in it.
    pub fn end_iteration(&mut self, id: ChannelId, iteration: u64) -> Result {
        self.check_may_serve()?;
        let (channels, endpoint) = self.channels()?;
        channels.seal(endpoint, id, iteration)?;
        self.pursue(Goal::End(id, iteration), true);
        Ok(())
    }

    /// Closes them all first, so that ranks need not agree on their order.
    fn drain_each(&mut self, ids: &[ChannelId]) -> Result {
        self.check_may_serve()?;
        let (channels, endpoint) = self.channels()?;
        ids.iter().for_each(|&id| channels.close(endpoint, id));
        for &id in ids {
            if !self.objects.channels.is_drained(id) {
                self.pursue(Goal::Drained(id), true);
            }
        }
        Ok(())
    }

    /// Collective. Afterwards all that was sent to this rank is here, and every proposal is decided.
    pub fn drain(&mut self, id: ChannelId, sort: Sort) -> Result {
        self.objects.channels.check(id, sort)?;
        self.drain_each(&[id])
    }

    /// Gives back the engine's voter, so that the caller can drop it without the lock.
    pub fn free_channel(&mut self, id: ChannelId, sort: Sort) -> Result<Option<Rc<dyn Voter>>> {
        self.drain(id, sort)?;
        self.objects.channels.free(id);
        Ok(self.objects.voters.by_engine.remove(&id))
    }

    /// Drains what the program has left open, since other ranks may be waiting for this one's part.
    pub fn drain_all(&mut self) -> Result {
        let ids: Vec<_> = self.objects.channels.ids().collect();
        self.drain_each(&ids)
    }
}
