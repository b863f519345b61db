//! One rank's run through a schedule.

use std::rc::Rc;

use undying_collectives::{Side, Span, Step};
use undying_protocol::endpoint::{Completion, SHARED_BYTES, Ticket};
use undying_protocol::label::Labelled;
use undying_protocol::notes::Effort;
use undying_protocol::{Class, Envelope, Pattern, Payload, Tag};

use super::Task;
use super::memory::{Areas, Memory, Workspace};
use super::selection::Plan;
use crate::operation::Merge;
use crate::point::{nowhere, truncation};
use crate::session::{Contiguous, Destination, Endpoint, Gathering, Guard, Session};
use crate::{Communicator, Error, Objects, Operation, Result};

const KEPT_WORKSPACES: usize = 8;

pub(crate) struct Execution {
    plan: Rc<Plan>,
    next: usize,
    run: Run,
    /// What the scratch areas point into.
    workspace: Option<Box<Workspace>>,
    /// The receive posted for the next step, and the room that it has.
    pending: Option<(Ticket, usize)>,
}

/// What the steps act on.
struct Run {
    communicator: Rc<Communicator>,
    class: Class,
    tag: Tag,
    areas: Areas,
    operation: Option<Operation>,
    effort: Effort,
    /// The first failure. The schedule still runs to its end, so that no peer is left waiting.
    error: Option<Error>,
}

impl Execution {
    /// With a `lane` it runs in the background, where the moment of each step depends on timing. The
    /// program could notice when its own operation is called, so then the schedule keeps every
    /// combine for the end, and they run in [`Execution::finish`].
    #[inline(always)]
    pub fn new(objects: &mut Objects, task: Task, lane: Option<Tag>) -> Result<Execution> {
        let (plan, grain) = objects.strategies.plan(&task, lane.is_some())?;
        let Task { communicator, input, output, operation, .. } = task;
        let mut areas = Areas::new(input, output, grain);
        let (scratch, mut workspace) = (plan.schedule.scratch_items(), None);
        if scratch.iter().any(|&items| items > 0) {
            let workspace = workspace.insert(objects.workspaces.pop().unwrap_or_default());
            areas.add_scratch(workspace, scratch)?;
        }
        let run = Run {
            communicator: communicator.clone(),
            class: if lane.is_some() { Class::Background } else { Class::Collective },
            tag: lane.unwrap_or_default(),
            areas,
            operation,
            effort: Effort::default(),
            error: None,
        };
        Ok(Execution { plan, next: 0, run, workspace, pending: None })
    }

    #[inline(always)]
    pub fn recycle(&mut self, Session { endpoint, objects, .. }: &mut Session) {
        if self.run.class == Class::Background {
            endpoint.close_lanes(self.run.communicator.context(), self.run.tag);
        }
        if let Some(mut workspace) = self.workspace.take()
            && objects.workspaces.len() < KEPT_WORKSPACES
        {
            workspace.shrink();
            objects.workspaces.push(workspace);
        }
    }

    /// Takes the remaining steps, waiting where it must, and leaves the schedule ready to run again.
    pub fn finish(&mut self, guard: &mut Guard) -> Result {
        let (plan, run) = (&*self.plan, &mut self.run);
        guard.before_blocking();
        guard.note_collective(plan.call, plan.root);
        let mut gathering = guard.begin_gathering(plan.fans);
        for step in &plan.schedule.steps()[std::mem::take(&mut self.next)..] {
            let mut merge;
            let (peer, (into, room)) = match step {
                &Step::Await { peer } => (peer, (nowhere(), 0)),
                Step::Receive { peer, into } => match run.areas.memory(into) {
                    into if into.bytes() == 0 => continue,
                    into => (*peer, with_room(into)),
                },
                Step::Merge { peer, side, ours, into } => {
                    let Some(operands) = run.merge(*side, ours, into) else { continue };
                    merge = operands;
                    // SAFETY: the receive is over before `merge` is touched again.
                    (*peer, (unsafe { Destination::lent(&raw mut merge) }, merge.bytes))
                }
                Step::Combine { left, right } => {
                    let operation = run.operation.as_ref().expect("a reduction has one");
                    operation.combine(guard, &run.areas.data(left), &run.areas.data(right));
                    continue;
                }
                _ => {
                    run.take_immediate(plan, step, &mut guard.endpoint);
                    continue;
                }
            };
            let pattern = run.pattern(peer);
            if gathering != Gathering::Ordinary {
                gathering = guard.gather(&pattern, gathering);
            }
            let Completion { size, source, label, .. } = guard.receive(pattern, into);
            if !label.is_of(plan.call) {
                guard.note_mismatch(plan.call, source, label);
            }
            run.note(truncation(size, room));
        }
        if let Some(row) = plan.row {
            let notebook = guard.endpoint.medium.notebook;
            guard.objects.strategies.statistics.add(row, std::mem::take(&mut run.effort), notebook);
        }
        run.error.take().map_or(Ok(()), Err)
    }

    /// Takes every step that needs no waiting and none of the program's code. Says if there was one.
    pub fn advance(&mut self, endpoint: &mut Endpoint) -> bool {
        let first = self.next;
        while !self.is_ready() {
            let (run, step) = (&mut self.run, &self.plan.schedule.steps()[self.next]);
            if let Step::Receive { peer, .. } | Step::Merge { peer, .. } | Step::Await { peer } =
                step
            {
                let post = |(into, room)| (endpoint.post(run.pattern(*peer), into), room);
                self.pending = self.pending.or_else(|| run.incoming(step).map(post));
                match self.pending.take_if(|(ticket, _)| endpoint.is_done(*ticket)) {
                    Some((ticket, room)) => run.note(truncation(endpoint.take(ticket).size, room)),
                    None if self.pending.is_some() => break,
                    None => {}
                }
            } else {
                run.take_immediate(&self.plan, step, endpoint);
            }
            self.next += 1;
        }
        self.next > first
    }

    /// Whether [`Execution::finish`] would need no message.
    pub fn is_ready(&self) -> bool {
        matches!(
            (self.plan.schedule.steps().get(self.next), &self.run.operation),
            (None, _) | (Some(Step::Combine { .. }), Some(Operation::User(_)))
        )
    }
}

#[inline(always)]
fn with_room(into: Memory) -> (Destination, usize) {
    let room = into.bytes();
    (into.destination(), room)
}

impl Run {
    #[inline(always)]
    fn take_immediate(&mut self, plan: &Plan, step: &Step, endpoint: &mut Endpoint) {
        match (step, &self.operation) {
            (Step::Send { peer, from }, _) => {
                self.send(endpoint, plan, std::slice::from_ref(peer), from)
            }
            (Step::Multicast { audience, from }, _) => {
                self.send(endpoint, plan, plan.schedule.audience(*audience), from)
            }
            (&Step::Signal { peer }, _) => {
                endpoint.send(self.envelope(peer), &Labelled::signal(plan.call));
                self.effort.messages += 1;
            }
            (Step::Copy { from, into }, _) => self.note(self.areas.copy(from, into)),
            (Step::Clear { span }, _) => {
                let memory = self.areas.memory(span);
                // SAFETY: the run is scratch memory of that size.
                unsafe { memory.run().write_bytes(0, memory.bytes()) };
            }
            (Step::Combine { left, right }, Some(Operation::Builtin(builtin))) => {
                builtin.combine(&self.areas.data(left), &self.areas.data(right));
            }
            _ => unreachable!("{step:?} cannot be taken at once"),
        }
    }

    #[inline(always)]
    fn send(&mut self, endpoint: &mut Endpoint, plan: &Plan, peers: &[usize], from: &Span) {
        let memory = self.areas.memory(from);
        let bytes @ 1.. = memory.bytes() else { return };
        let label = self.areas.label(from, plan.call);
        match memory {
            Memory::Run { start, .. } => {
                // SAFETY: a collective's memory is readable.
                let run = unsafe { std::slice::from_raw_parts(start, bytes) };
                let payload = Contiguous::new(run, label, endpoint);
                self.deliver(endpoint, peers, &payload);
            }
            Memory::Scattered(window) => self.deliver(endpoint, peers, &Labelled(&window, label)),
        }
        let copies = if bytes >= SHARED_BYTES { 1 } else { peers.len() };
        self.effort.messages += peers.len() as u64;
        self.effort.bytes += (peers.len() * bytes) as u64;
        self.effort.logged += (copies * bytes) as u64;
    }

    #[inline]
    fn deliver(&self, endpoint: &mut Endpoint, peers: &[usize], payload: &impl Payload) {
        let members = self.communicator.peers().members();
        endpoint.multicast(self.envelope(0), peers.iter().map(|&peer| members[peer]), payload);
    }

    /// `None` if the sender skips the message.
    #[inline(always)]
    fn merge(&self, side: Side, ours: &Span, into: &Span) -> Option<Merge> {
        let Some(Operation::Builtin(builtin)) = self.operation else {
            unreachable!("only a predefined operation is merged")
        };
        let (ours, into) = (self.areas.memory(ours), self.areas.memory(into));
        // SAFETY: a merge is planned only for two runs of plain elements, as long as each other,
        // which stay valid until the collective has finished.
        (into.bytes() > 0)
            .then(|| unsafe { Merge::new(builtin, side, ours.run(), into.run(), into.bytes()) })
    }

    /// Where a step's message goes, and the room there. `None` if the sender skips it.
    fn incoming(&self, step: &Step) -> Option<(Destination, usize)> {
        match step {
            Step::Receive { into, .. } => {
                Some(self.areas.memory(into)).filter(|into| into.bytes() > 0).map(with_room)
            }
            Step::Merge { side, ours, into, .. } => {
                let merge = self.merge(*side, ours, into)?;
                Some((Destination::Scattered(Box::new(merge)), merge.bytes))
            }
            _ => Some((nowhere(), 0)),
        }
    }

    #[inline(always)]
    fn envelope(&self, peer: usize) -> Envelope {
        let peer = self.communicator.peers().members()[peer];
        Envelope { peer, context: self.communicator.context(), tag: self.tag, class: self.class }
    }

    #[inline(always)]
    fn pattern(&self, peer: usize) -> Pattern {
        Pattern::exactly(&self.envelope(peer))
    }

    #[inline(always)]
    fn note(&mut self, result: Result) {
        if let Err(error) = result {
            self.error.get_or_insert(error);
        }
    }
}
