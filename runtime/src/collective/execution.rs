//! A collective that runs in the background.

use std::rc::Rc;

use undying_collectives::Step;
use undying_protocol::Tag;
use undying_protocol::endpoint::Ticket;

use super::memory::{Areas, Places, Workspace};
use super::run::{Run, Tally};
use super::selection::Plan;
use super::{Items, Task};
use crate::point::truncation;
use crate::session::{Endpoint, Guard, Session};
use crate::{Communicator, Objects, Operation, Result};

pub(crate) struct Execution {
    plan: Rc<Plan>,
    communicator: Rc<Communicator>,
    lane: Tag,
    input: Items,
    output: Items,
    operation: Option<Operation>,
    places: Places,
    /// What the scratch areas point into.
    workspace: Option<Box<Workspace>>,
    tally: Tally,
    next: usize,
    /// The receive posted for the next step, and the room that it has.
    pending: Option<(Ticket, usize)>,
}

impl Execution {
    /// The moment of each step depends on timing. The program could notice when its own operation is
    /// called, so then the schedule keeps every combine for the end, and they run in [`Execution::finish`].
    pub fn new(objects: &mut Objects, task: Task, lane: Tag) -> Result<Execution> {
        let (plan, grain) = objects.strategies.plan(&task, true)?;
        let Task { communicator, input, output, operation, .. } = task;
        let mut places = Places::new(&input, &output, grain);
        Ok(Execution {
            workspace: places.add_scratch(&input, &plan.schedule, &mut objects.workspaces)?,
            plan,
            communicator: communicator.clone(),
            lane,
            input,
            output,
            operation,
            places,
            tally: Tally::default(),
            next: 0,
            pending: None,
        })
    }

    pub fn recycle(&mut self, Session { endpoint, objects, .. }: &mut Session) {
        endpoint.close_lanes(self.communicator.context(), self.lane);
        objects.workspaces.keep(self.workspace.take());
    }

    #[inline(always)]
    fn run(&mut self) -> Run<'_> {
        Run {
            plan: &self.plan,
            communicator: &self.communicator,
            lane: Some(self.lane),
            areas: Areas { input: &self.input, output: &self.output, places: &self.places },
            operation: self.operation.as_ref(),
            tally: &mut self.tally,
        }
    }

    /// Takes the remaining steps, waiting where it must, and leaves the schedule ready to run again.
    pub fn finish(&mut self, guard: &mut Guard) -> Result {
        let first = std::mem::take(&mut self.next);
        self.run().finish(guard, first)
    }

    /// Takes every step that needs no waiting and none of the program's code. Says if there was one.
    pub fn advance(&mut self, endpoint: &mut Endpoint) -> bool {
        let first = self.next;
        while !self.is_ready() && self.try_step(endpoint) {
            self.next += 1;
        }
        self.next > first
    }

    /// False if the next step waits for a message.
    fn try_step(&mut self, endpoint: &mut Endpoint) -> bool {
        let step = self.plan.schedule.steps()[self.next];
        let (Step::Receive { peer, .. } | Step::Merge { peer, .. } | Step::Await { peer }) = step
        else {
            self.run().take_immediate(&step, endpoint);
            return true;
        };
        if self.pending.is_none() {
            let run = self.run();
            let post = |(into, room)| (endpoint.post(run.pattern(peer), into), room);
            self.pending = run.incoming(&step).map(post);
        }
        if let Some((ticket, room)) = self.pending.take_if(|(ticket, _)| endpoint.is_done(*ticket))
        {
            self.run().note(truncation(endpoint.take(ticket).size, room));
        }
        self.pending.is_none()
    }

    /// Whether [`Execution::finish`] would need no message.
    pub fn is_ready(&self) -> bool {
        matches!(
            (self.plan.schedule.steps().get(self.next), &self.operation),
            (None, _) | (Some(Step::Combine { .. }), Some(Operation::User(_)))
        )
    }
}
