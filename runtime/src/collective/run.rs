//! Taking the steps of a schedule.

use undying_collectives::{Side, Span, Step};
use undying_protocol::endpoint::{Completion, SHARED_BYTES};
use undying_protocol::label::Labelled;
use undying_protocol::notes::Effort;
use undying_protocol::{Class, Envelope, Pattern, Payload, Tag};

use super::memory::{Areas, Memory};
use super::selection::Plan;
use crate::operation::Merge;
use crate::point::{nowhere, truncation};
use crate::session::{Contiguous, Destination, Endpoint, Gathering, Guard};
use crate::{Communicator, Error, Operation, Result};

/// What the steps act on. It only borrows, since moving all this would be most of a small collective's time.
pub(super) struct Run<'t> {
    pub plan: &'t Plan,
    pub communicator: &'t Communicator,
    /// Of a collective that runs in the background.
    pub lane: Option<Tag>,
    pub areas: Areas<'t>,
    pub operation: Option<&'t Operation>,
    pub tally: &'t mut Tally,
}

/// What the steps so far have come to.
#[derive(Default)]
pub(super) struct Tally {
    effort: Effort,
    /// The first failure. The schedule still runs to its end, so that no peer is left waiting.
    error: Option<Error>,
}

impl Run<'_> {
    /// Takes the steps from `first` on, waiting where it must.
    #[inline(never)]
    pub fn finish(&mut self, guard: &mut Guard, first: usize) -> Result {
        let plan = self.plan;
        guard.before_blocking();
        guard.note_collective(plan.call, plan.root);
        let mut gathering = guard.begin_gathering(plan.fans);
        for step in &plan.schedule.steps()[first..] {
            let mut merge;
            let (peer, (into, room)) = match step {
                &Step::Await { peer } => (peer, (nowhere(), 0)),
                Step::Receive { peer, into } => {
                    let Some(into) = self.areas.destination(into) else { continue };
                    (*peer, into)
                }
                Step::Merge { peer, side, ours, into } => {
                    let Some(operands) = self.merge(*side, ours, into) else { continue };
                    merge = operands;
                    // SAFETY: the receive is over before `merge` is touched again.
                    (*peer, (unsafe { Destination::lent(&raw mut merge) }, merge.bytes))
                }
                Step::Combine { left, right } => {
                    let operation = self.operation.expect("a reduction has one");
                    operation.combine(guard, &self.areas.data(left), &self.areas.data(right));
                    continue;
                }
                _ => {
                    self.take_immediate(step, &mut guard.endpoint);
                    continue;
                }
            };
            let pattern = self.pattern(peer);
            if gathering != Gathering::Ordinary {
                gathering = guard.gather(&pattern, gathering);
            }
            let Completion { size, source, label, .. } = guard.receive(pattern, into);
            if !label.is_of(plan.call) {
                guard.note_mismatch(plan.call, source, label);
            }
            self.note(truncation(size, room));
        }
        if let Some(row) = plan.row {
            let notebook = guard.endpoint.medium.notebook;
            guard.objects.strategies.statistics.add(
                row,
                std::mem::take(&mut self.tally.effort),
                notebook,
            );
        }
        self.tally.error.take().map_or(Ok(()), Err)
    }

    #[inline(always)]
    pub fn take_immediate(&mut self, step: &Step, endpoint: &mut Endpoint) {
        let plan = self.plan;
        match (step, self.operation) {
            (Step::Send { peer, from }, _) => self.send(endpoint, std::slice::from_ref(peer), from),
            (Step::Multicast { audience, from }, _) => {
                self.send(endpoint, plan.schedule.audience(*audience), from)
            }
            (&Step::Signal { peer }, _) => {
                endpoint.send(self.envelope(peer), &Labelled::signal(plan.call));
                self.tally.effort.messages += 1;
            }
            (Step::Copy { from, into }, _) => self.note(self.areas.copy(from, into)),
            (Step::Clear { span }, _) => {
                let (start, bytes) = self.areas.run(span);
                // SAFETY: the run is scratch memory of that size.
                unsafe { start.write_bytes(0, bytes) };
            }
            (Step::Combine { left, right }, Some(Operation::Builtin(builtin))) => {
                builtin.combine(&self.areas.data(left), &self.areas.data(right));
            }
            _ => unreachable!("{step:?} cannot be taken at once"),
        }
    }

    #[inline(always)]
    fn send(&mut self, endpoint: &mut Endpoint, peers: &[usize], from: &Span) {
        let memory = self.areas.memory(from);
        let bytes @ 1.. = memory.bytes() else { return };
        let label = self.areas.label(from, self.plan.call);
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
        self.tally.effort.messages += peers.len() as u64;
        self.tally.effort.bytes += (peers.len() * bytes) as u64;
        self.tally.effort.logged += (copies * bytes) as u64;
    }

    #[inline(always)]
    fn deliver(&self, endpoint: &mut Endpoint, peers: &[usize], payload: &impl Payload) {
        let members = self.communicator.peers().members();
        endpoint.multicast(self.envelope(0), peers.iter().map(|&peer| members[peer]), payload);
    }

    /// `None` if the sender skips the message.
    #[inline(always)]
    fn merge(&self, side: Side, ours: &Span, into: &Span) -> Option<Merge> {
        let Some(&Operation::Builtin(builtin)) = self.operation else {
            unreachable!("only a predefined operation is merged")
        };
        let ((ours, _), (into, bytes)) = (self.areas.run(ours), self.areas.run(into));
        // SAFETY: a merge is planned only for two runs of plain elements, as long as each other,
        // which stay valid until the collective has finished.
        (bytes > 0).then(|| unsafe { Merge::new(builtin, side, ours, into, bytes) })
    }

    /// Where a step's message goes, and the room there. `None` if the sender skips it.
    pub fn incoming(&self, step: &Step) -> Option<(Destination, usize)> {
        match step {
            Step::Receive { into, .. } => self.areas.destination(into),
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
        let class = if self.lane.is_some() { Class::Background } else { Class::Collective };
        let (context, tag) = (self.communicator.context(), self.lane.unwrap_or_default());
        Envelope { peer, context, tag, class }
    }

    #[inline(always)]
    pub fn pattern(&self, peer: usize) -> Pattern {
        Pattern::exactly(&self.envelope(peer))
    }

    #[inline(always)]
    pub fn note(&mut self, result: Result) {
        if let Err(error) = result {
            self.tally.error.get_or_insert(error);
        }
    }
}
