//! One rank's run through a schedule.

use std::rc::Rc;

use undying_collectives::{Area, Combining, SCRATCH_AREAS, Schedule, Span, Step};
use undying_protocol::endpoint::{Completion, Ticket};
use undying_protocol::label::{Call, Labelled};
use undying_protocol::{Class, Envelope, Pattern, Rank, Tag};

use super::{Items, Task};
use crate::point::{destination, nowhere, send, truncation};
use crate::session::{Endpoint, Guard, Session};
use crate::{Communicator, Data, Error, Objects, Operation, Result, error};

/// Touching fresh pages costs more than the reduction, so scratch memory is kept, up to this much.
const KEPT_SCRATCH_BYTES: usize = 64 << 20;
const KEPT_WORKSPACES: usize = 8;

/// The allocations of a collective, reused from one call to the next.
#[derive(Default)]
pub(crate) struct Workspace {
    schedule: Schedule,
    /// Only the capacity is used. The element type gives the strictest alignment that C has.
    memory: [Vec<u128>; SCRATCH_AREAS],
}

pub(crate) struct Execution {
    communicator: Rc<Communicator>,
    class: Class,
    tag: Tag,
    call: Call,
    root: Option<Rank>,
    input: Items,
    output: Items,
    /// Points into the workspace's memory.
    scratch: [Items; SCRATCH_AREAS],
    operation: Option<Operation>,
    workspace: Box<Workspace>,
    /// The receive posted for the current step.
    pending: Option<Ticket>,
    /// The first failure. The schedule still runs to its end, so that no peer is left waiting.
    error: Option<Error>,
}

impl Execution {
    /// With a `lane` it runs in the background, where the moment of each step depends on timing. The
    /// program could notice when its own operation is called, so then the schedule keeps every
    /// combine for the end, and they run in [`Execution::finish`].
    #[inline]
    pub fn new(objects: &mut Objects, task: Task, lane: Option<Tag>) -> Result<Execution> {
        let Task { communicator, collective, input, output, operation } = task;
        let combining = Combining {
            commutative: operation.as_ref().is_some_and(Operation::is_commutative),
            deferred: lane.is_some() && matches!(operation, Some(Operation::User(_))),
        };
        let mut workspace = objects.workspaces.pop().unwrap_or_default();
        workspace.schedule.plan(communicator.team(), collective, combining);

        let mut scratch = <[Items; SCRATCH_AREAS]>::default();
        for (area, count) in workspace.schedule.scratch_items().into_iter().enumerate() {
            if let (Some(_), Items::Uniform { whole, .. }) = (&operation, &input) {
                scratch[area] =
                    Items::elements(reserve(&mut workspace.memory[area], count, whole)?);
            }
        }
        let (call, root) = super::name(collective, communicator);
        Ok(Execution {
            call,
            root,
            communicator: communicator.clone(),
            class: if lane.is_some() { Class::Background } else { Class::Collective },
            tag: lane.unwrap_or_default(),
            input,
            output,
            scratch,
            operation,
            workspace,
            pending: None,
            error: None,
        })
    }

    #[inline]
    pub fn recycle(mut self, Session { endpoint, objects, .. }: &mut Session) {
        if self.class == Class::Background {
            endpoint.close_lanes(self.communicator.context(), self.tag);
        }
        for memory in &mut self.workspace.memory {
            if memory.capacity() * size_of::<u128>() > KEPT_SCRATCH_BYTES {
                *memory = Vec::new();
            }
        }
        if objects.workspaces.len() < KEPT_WORKSPACES {
            objects.workspaces.push(self.workspace);
        }
    }

    /// Takes the remaining steps, waiting where it must, and leaves the schedule ready to run again.
    pub fn finish(&mut self, guard: &mut Guard) -> Result {
        guard.before_blocking();
        guard.note_collective(self.call, self.root);
        while let Some(step) = self.workspace.schedule.current() {
            match (step, &self.operation) {
                (Step::Receive { peer, .. } | Step::Await { peer }, _) => {
                    if let Some(into) = self.incoming(step) {
                        let Completion { size, source, label, .. } = guard.receive(
                            self.pattern(peer),
                            into.as_ref().map_or_else(nowhere, destination),
                        );
                        if !label.is_of(self.call) {
                            guard.note_mismatch(self.call, source, label);
                        }
                        self.note(truncation(size, into.map_or(0, |into| into.bytes())));
                    }
                }
                (Step::Combine { left, right }, Some(Operation::User(user))) => {
                    user.combine(guard, &self.resolve(left), &self.resolve(right));
                }
                _ => self.take_immediate(step, &mut guard.endpoint),
            }
            self.workspace.schedule.advance();
        }
        self.workspace.schedule.rewind();
        self.error.take().map_or(Ok(()), Err)
    }

    /// Takes every step that needs no waiting and none of the program's code. Says if there was one.
    pub fn advance(&mut self, endpoint: &mut Endpoint) -> bool {
        let mut progressed = false;
        while let Some(step) = self.workspace.schedule.current().filter(|_| !self.is_ready()) {
            match step {
                Step::Receive { peer, .. } | Step::Await { peer } => {
                    if let Some(into) = self.incoming(step) {
                        let pattern = self.pattern(peer);
                        let post = || {
                            endpoint.post(pattern, into.as_ref().map_or_else(nowhere, destination))
                        };
                        let ticket = self.pending.take().unwrap_or_else(post);
                        if !endpoint.is_done(ticket) {
                            self.pending = Some(ticket);
                            break;
                        }
                        self.note(truncation(
                            endpoint.take(ticket).size,
                            into.map_or(0, |into| into.bytes()),
                        ));
                    }
                }
                _ => self.take_immediate(step, endpoint),
            }
            self.workspace.schedule.advance();
            progressed = true;
        }
        progressed
    }

    /// Whether [`Execution::finish`] would need no message.
    pub fn is_ready(&self) -> bool {
        matches!(
            (self.workspace.schedule.current(), &self.operation),
            (None, _) | (Some(Step::Combine { .. }), Some(Operation::User(_)))
        )
    }

    #[inline]
    fn take_immediate(&mut self, step: Step, endpoint: &mut Endpoint) {
        match (step, &self.operation) {
            (Step::Send { peer, from }, _) => {
                let from = self.resolve(from);
                if from.bytes() > 0 {
                    send(endpoint, self.envelope(peer), &from, Some(self.call));
                }
            }
            (Step::Signal { peer }, _) => {
                endpoint.send(self.envelope(peer), &Labelled::signal(self.call))
            }
            (Step::Copy { from, into }, _) => {
                self.note(self.resolve(into).copy_from(&self.resolve(from)))
            }
            (Step::Combine { left, right }, Some(Operation::Builtin(builtin))) => {
                builtin.combine(&self.resolve(left), &self.resolve(right));
            }
            _ => unreachable!("{step:?} cannot be taken at once"),
        }
    }

    /// `None` if the sender skips this step's message; otherwise where its bytes go, if it has any.
    #[inline]
    fn incoming(&self, step: Step) -> Option<Option<Data>> {
        let Step::Receive { into, .. } = step else { return Some(None) };
        Some(self.resolve(into)).filter(|into| into.bytes() > 0).map(Some)
    }

    #[inline]
    fn resolve(&self, span: Span) -> Data {
        let items = match span.area {
            Area::Input => &self.input,
            Area::Output => &self.output,
            Area::Scratch(index) => &self.scratch[index],
        };
        items.span(span.start, span.len)
    }

    #[inline]
    fn envelope(&self, peer: usize) -> Envelope {
        let peer = self.communicator.peers().members()[peer];
        Envelope { peer, context: self.communicator.context(), tag: self.tag, class: self.class }
    }

    #[inline]
    fn pattern(&self, peer: usize) -> Pattern {
        let Envelope { peer, context, tag, class } = self.envelope(peer);
        Pattern { source: Some(peer), context, tag: Some(tag), class }
    }

    #[inline]
    fn note(&mut self, result: Result) {
        if let Err(error) = result {
            self.error.get_or_insert(error);
        }
    }
}

/// Lays out, in `memory`, `count` values of the datatype of `like`.
#[inline]
fn reserve(memory: &mut Vec<u128>, count: usize, like: &Data) -> Result<Data> {
    const UNIT: usize = size_of::<u128>();
    let (low, high) = if count == 0 { (0, 0) } else { like.datatype().footprint(count) };
    let low = low & -(UNIT as isize);
    // One unit more, for an operation that assigns whole structs, trailing padding included.
    let units = ((high - low) as usize).div_ceil(UNIT) + 1;
    memory
        .try_reserve_exact(units)
        .map_err(|_| error!(NoMemory, "no memory for {} bytes of scratch space", high - low))?;
    // SAFETY: the footprint lies in `memory`, which the execution owns and does not move or resize.
    Ok(unsafe {
        Data::new(
            memory.as_mut_ptr().cast::<u8>().wrapping_offset(-low),
            count,
            like.datatype().clone(),
        )
    })
}
