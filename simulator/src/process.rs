//! A rank's process: its program, and the calls that it makes of the real endpoint, taken in steps.
//! A clone is a snapshot.

use undying_collectives::Team;
use undying_protocol::endpoint::{Decision, Direct, Ticket};
use undying_protocol::ledger::Ledger;
use undying_protocol::matching::PendingId;
use undying_protocol::{Class, Pattern};

use crate::Count;
use crate::channels::oracle::Note;
use crate::channels::plan::Act;
use crate::channels::{Attempt, User};
use crate::collective::{Execution, Operation};
use crate::medium::{Endpoint, Received};
use crate::oracle::{Event, History, hash, hash_bytes, payload};
use crate::program::{Call, Program, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    /// Nothing will move until its bell rings.
    Idle,
    /// It has made a call that needs the agent.
    Restores,
    Checkpoints,
    Finished,
}

/// What lies behind one of the program's requests.
#[derive(Clone)]
enum Handle {
    Ticket(Ticket),
    Collective(Box<Execution>),
}

impl Handle {
    fn is_done(&self, endpoint: &Endpoint) -> bool {
        match self {
            Handle::Ticket(ticket) => endpoint.is_done(*ticket),
            Handle::Collective(execution) => execution.is_done(),
        }
    }
}

#[derive(Clone)]
pub struct Process {
    pub endpoint: Endpoint,
    pub program: Program,
    pub user: User,
    /// In step with the program's requests.
    handles: Vec<Handle>,
    claimed: Option<PendingId>,
    /// The call that is waiting.
    call: Option<Call>,
    decision: Decision,
    chosen: Vec<u32>,
}

impl Process {
    pub fn new(endpoint: Endpoint, program: Program) -> Process {
        Process {
            user: User::new(&program.plan.channels, &endpoint),
            endpoint,
            program,
            handles: Vec::new(),
            claimed: None,
            call: None,
            decision: Decision::default(),
            chosen: Vec::new(),
        }
    }

    /// Begins a call, or goes once round the loop in which one waits.
    pub fn step(&mut self, history: &mut History) -> Status {
        let moved = self.call.is_none() || self.progress();
        let call = self.call.take().unwrap_or_else(|| self.begin_call(history));
        if matches!(call, Call::Restore | Call::Checkpoint) {
            // As in the product, a recovering rank first relays all that it had relayed before.
            while self.endpoint.medium.machine.is_recovering(self.program.rank) && self.progress() {
            }
        }
        match call {
            Call::Channel(act) => return self.act(act, moved, history),
            Call::Restore => return Status::Restores,
            Call::Checkpoint => return Status::Checkpoints,
            Call::Finalize => {
                self.endpoint.check_nothing_is_missing();
                return Status::Finished;
            }
            _ => {}
        }
        self.call = self.attempt(call, history);
        if moved || self.call != Some(call) { Status::Running } else { Status::Idle }
    }

    fn act(&mut self, act: Act, moved: bool, history: &mut History) -> Status {
        let mut notes = Vec::new();
        let attempt = self.user.attempt(&mut self.endpoint, act, self.program.digest, &mut notes);
        self.call = (!matches!(attempt, Attempt::Done)).then_some(Call::Channel(act));
        for note in notes {
            let count = match note {
                Note::Decided { approved: true, .. } => Some(Count::Approvals),
                Note::Decided { approved: false, .. } => Some(Count::Rejections),
                Note::Got { .. } => Some(Count::ChannelMessages),
                Note::Sent { .. } | Note::Voted { .. } => None,
            };
            count.inspect(|&count| self.endpoint.medium.machine.count(count, 1));
            self.see(Event::Channel(note), history);
        }
        if moved || !matches!(attempt, Attempt::Waits) { Status::Running } else { Status::Idle }
    }

    pub fn is_in_collective(&self) -> bool {
        self.handles.iter().any(|handle| matches!(handle, Handle::Collective(it) if !it.is_done()))
    }

    pub fn waiting_call(&self) -> Option<Call> {
        self.call
    }

    fn begin_call(&mut self, history: &mut History) -> Call {
        let call = self.program.next_call();
        self.endpoint.medium.machine.trace(format_args!("{call:?}"));
        if let Call::Post(_) | Call::Receive(_) | Call::Probe { claims: true, .. } = call
            && history.posted.len() as u64 == self.program.receives
        {
            history.posted.push(self.endpoint.medium.machine.step());
        }
        if !matches!(call, Call::Channel(_) | Call::Send { .. } | Call::Restore | Call::Checkpoint)
        {
            self.user.channels.before_blocking(&mut self.endpoint);
        }
        if let Call::Choose { blocking, .. } | Call::Probe { blocking, .. } = call {
            self.decision = Decision::new(blocking);
            if !self.endpoint.outcomes.is_replaying() {
                self.progress();
            }
        }
        call
    }

    fn progress(&mut self) -> bool {
        let mut moved = self.endpoint.progress() | self.user.channels.progress(&mut self.endpoint);
        for handle in &mut self.handles {
            if let Handle::Collective(execution) = handle {
                moved |= execution.advance(&mut self.endpoint);
            }
        }
        moved
    }

    /// Returns what is left of the call.
    fn attempt(&mut self, call: Call, history: &mut History) -> Option<Call> {
        let endpoint = &mut self.endpoint;
        match call {
            Call::Send { message } => self.send(message, history),
            Call::Post(pattern) => drop(self.post(pattern)),
            Call::Receive(pattern) => {
                let mut buffer = Received::default();
                match endpoint.receive_directly(&pattern, &mut buffer) {
                    Direct::NotYet => return Some(call),
                    Direct::MustPost => return Some(Call::Wait(self.post(pattern))),
                    Direct::Done(_) => {
                        let request = self.program.new_receive(pattern);
                        self.see_message(request, Some(buffer), history);
                    }
                }
            }
            Call::Probe { pattern, claims, .. } => {
                match self.decision.probe(endpoint, &pattern, &mut self.chosen) {
                    None => return Some(call),
                    Some(None) => self.see(Event::Polled(0), history),
                    Some(Some((id, found))) => {
                        if claims {
                            endpoint.claim(id);
                            self.claimed = Some(id);
                            self.program.claim = Some(self.program.new_receive(pattern));
                        }
                        self.see(Event::Probed { source: found.source, size: found.size }, history);
                    }
                }
            }
            Call::PostClaimed => {
                let (id, request) = self.claimed.take().zip(self.program.claim.take())?;
                let ticket = endpoint.post_claimed(id, Received::default());
                self.add(request, Handle::Ticket(ticket));
            }
            Call::Choose { want, .. } => {
                let (handles, chosen) = (&self.handles, &mut self.chosen);
                let ready =
                    |endpoint: &mut Endpoint, index: usize| handles[index].is_done(endpoint);
                if self.decision.choose(endpoint, handles.len(), want, ready, chosen).is_none() {
                    return Some(call);
                }
                let chosen = std::mem::take(chosen);
                self.see(Event::Polled(hash(chosen.iter().map(|&index| index.into()))), history);
                chosen.into_iter().rev().for_each(|index| self.complete(index as usize, history));
            }
            Call::Cancel(index) => {
                if let (Request::Receive { cancelled, .. }, Handle::Ticket(ticket)) =
                    (&mut self.program.requests[index], &self.handles[index])
                {
                    *cancelled = true;
                    endpoint.cancel(*ticket);
                }
            }
            Call::Wait(index) if !self.handles[index].is_done(endpoint) => return Some(call),
            Call::Wait(index) => self.complete(index, history),
            Call::Free(index) => {
                if let (_, Handle::Ticket(ticket)) = self.remove(index) {
                    self.endpoint.abandon(ticket);
                }
            }
            Call::Start(operation, due) => {
                self.start(operation, Class::Background, due, history);
            }
            Call::Collective(operation) => {
                return Some(Call::Wait(self.start(operation, Class::Collective, 0, history)));
            }
            Call::Channel(_) | Call::Restore | Call::Checkpoint | Call::Finalize => {
                unreachable!("the step returned")
            }
        }
        None
    }

    fn send(&mut self, message: usize, history: &mut History) {
        let (sent, seed) = (self.program.plan.messages[message], self.program.digest);
        let bytes = payload(&self.program.plan, message, seed);
        self.see(Event::Sends { message, seed }, history);
        if sent.synchronous {
            let ticket = self.endpoint.send_synchronous(sent.envelope(sent.to), bytes.as_slice());
            self.add(Request::Synchronous { message }, Handle::Ticket(ticket));
        } else {
            self.endpoint.send(sent.envelope(sent.to), bytes.as_slice());
        }
    }

    fn post(&mut self, pattern: Pattern) -> usize {
        let request = self.program.new_receive(pattern);
        let ticket = self.endpoint.post(pattern, Received::default());
        self.add(request, Handle::Ticket(ticket))
    }

    fn start(
        &mut self,
        operation: Operation,
        class: Class,
        due: usize,
        history: &mut History,
    ) -> usize {
        let Program { rank, digest: seed, .. } = self.program;
        self.see(Event::Contributes { operation: operation.index, seed }, history);
        let team = Team { rank: rank.index(), size: self.endpoint.ranks() as usize, remote: None };
        let plan = &self.program.plan;
        let homes: Vec<_> = (0..plan.ranks).map(|rank| rank / plan.ranks_per_host).collect();
        let mut execution = Box::new(Execution::new(operation, class, team, &homes, seed));
        execution.advance(&mut self.endpoint);
        self.add(Request::Collective { due }, Handle::Collective(execution))
    }

    fn add(&mut self, request: Request, handle: Handle) -> usize {
        self.program.requests.push(request);
        self.handles.push(handle);
        self.handles.len() - 1
    }

    fn remove(&mut self, index: usize) -> (Request, Handle) {
        (self.program.requests.remove(index), self.handles.remove(index))
    }

    fn complete(&mut self, index: usize, history: &mut History) {
        match self.remove(index) {
            (request, Handle::Ticket(ticket)) => {
                let (completion, buffer) = self.endpoint.take_with_buffer(ticket);
                self.see_message(request, (!completion.cancelled).then_some(buffer), history);
            }
            (_, Handle::Collective(execution)) => {
                let operation = execution.operation.index;
                let content = hash(execution.finish(&mut self.endpoint));
                self.see(Event::Collected { operation, content }, history);
            }
        }
    }

    fn see_message(&mut self, request: Request, buffer: Option<Received>, history: &mut History) {
        let machine = &self.endpoint.medium.machine;
        if let Request::Synchronous { message } = request
            && machine.is_alive()
        {
            history.acknowledged.push((message, machine.step()));
        }
        let Request::Receive { pattern, order, .. } = request else { return };
        let event = buffer.map_or(Event::Cancelled { order }, |Received(bytes)| {
            let message = u64::from_le_bytes(bytes.as_chunks().0[0]) as usize;
            Event::Received { message, content: hash_bytes(&bytes), pattern, order }
        });
        self.see(event, history);
    }

    fn see(&mut self, event: Event, history: &mut History) {
        let machine = &self.endpoint.medium.machine;
        machine.trace(format_args!("  {event:?}"));
        if machine.may_write()
            && let Err(text) = history.release(self.program.events, event)
        {
            machine.violate(format!("rank {} {text}", self.program.rank));
        }
        self.program.see(event);
    }
}
