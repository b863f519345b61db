//! Operations that are started in one call and completed in another.

mod complete;
mod generalized;
mod partitioned;
mod status;

use std::mem;

pub use complete::{Quorum, select};
pub use generalized::Generalized;
use generalized::Outside;
use partitioned::Partitions;
pub use status::{Outcome, Status};
use undying_protocol::endpoint::Ticket;

use crate::collective::{Execution, Task};
use crate::point::{Message, Receipt, Route, Selector};
use crate::session::{Destination, Guard, Session};
use crate::{Data, Group, Result, ensure, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub usize);

/// The caller's name for whatever answers for a request's errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub i32);

impl Owner {
    pub fn has_requests(self, guard: &Guard) -> bool {
        guard.objects.requests.iter().any(|(_, request)| request.owner == self)
    }

    pub fn pass_requests_to(self, guard: &mut Guard, heir: Owner) {
        let own = guard.objects.requests.iter_mut().filter(|(_, request)| request.owner == self);
        own.for_each(|(_, request)| request.owner = heir);
    }
}

/// One end of a message. A route or selector of `None` is the null process.
#[derive(Clone)]
pub enum Transfer {
    Send { route: Option<Route>, data: Data, synchronous: bool },
    Receive { selector: Option<Selector>, data: Data },
}

pub(crate) struct Request {
    activity: Activity,
    kind: Kind,
    owner: Owner,
    /// Made in the prologue, so a process that goes on from a checkpoint has it too.
    pub(crate) early: bool,
}

/// Changes only inside a call that the program made on this request, never in the background.
enum Activity {
    Inactive,
    Finished(Outcome),
    Sending(Ticket),
    Receiving(Receipt),
    /// The request's kind knows how far it has got.
    Pending,
}

enum Kind {
    Once,
    Persistent(Box<Transfer>),
    /// The execution is away only while it finishes.
    Collective {
        execution: Option<Box<Execution>>,
        persistent: bool,
    },
    Partitioned(Box<Partitions>),
    Generalized(Outside),
}

impl Request {
    pub(crate) fn execution(&mut self) -> &mut Execution {
        match &mut self.kind {
            Kind::Collective { execution: Some(execution), .. } => execution,
            _ => unreachable!("only collectives run in the background"),
        }
    }

    fn is_persistent(&self) -> bool {
        matches!(
            self.kind,
            Kind::Persistent(_) | Kind::Partitioned(_) | Kind::Collective { persistent: true, .. }
        )
    }

    pub(crate) fn is_active(&self) -> bool {
        !matches!(self.activity, Activity::Inactive)
    }
}

impl Transfer {
    #[inline]
    fn begin(&self, guard: &mut Guard) -> Activity {
        match self {
            Transfer::Send { route: Some(route), data, synchronous: true } => {
                Activity::Sending(route.start_synchronous(guard, data))
            }
            Transfer::Send { route, data, .. } => {
                if let Some(route) = route {
                    guard.holding_if(true, |guard| route.send(guard, data));
                }
                Activity::Finished(Status::EMPTY.into())
            }
            Transfer::Receive { selector: Some(selector), data } => {
                Activity::Receiving(selector.post(guard, data))
            }
            Transfer::Receive { selector: None, .. } => {
                Activity::Finished(Status::FROM_NO_PROCESS.into())
            }
        }
    }
}

impl RequestId {
    #[inline(always)]
    fn add(guard: &mut Guard, owner: Owner, kind: Kind, activity: Activity) -> RequestId {
        RequestId(guard.objects.requests.insert(Request { activity, kind, owner, early: false }))
    }

    /// A request for something that has already happened.
    #[inline(always)]
    pub fn finished(guard: &mut Guard, owner: Owner, status: Status) -> RequestId {
        RequestId::add(guard, owner, Kind::Once, Activity::Finished(status.into()))
    }

    #[inline]
    pub fn transfer(
        guard: &mut Guard,
        owner: Owner,
        transfer: Transfer,
        persistent: bool,
    ) -> RequestId {
        if persistent {
            return RequestId::add(
                guard,
                owner,
                Kind::Persistent(Box::new(transfer)),
                Activity::Inactive,
            );
        }
        let activity = transfer.begin(guard);
        RequestId::add(guard, owner, Kind::Once, activity)
    }

    /// A receive of the next message that comes back along `route`, which leads to one of `peers`.
    #[inline(always)]
    pub fn receive(
        guard: &mut Guard,
        owner: Owner,
        route: Route,
        peers: Group,
        into: Destination,
    ) -> RequestId {
        let activity = Activity::Receiving(route.post(guard, peers, into));
        RequestId::add(guard, owner, Kind::Once, activity)
    }

    pub fn matched(guard: &mut Guard, owner: Owner, message: Message, data: &Data) -> RequestId {
        let activity = Activity::Receiving(message.post(guard, data));
        RequestId::add(guard, owner, Kind::Once, activity)
    }

    pub fn collective(
        guard: &mut Guard,
        owner: Owner,
        task: Task,
        persistent: bool,
    ) -> Result<RequestId> {
        let lane = task.communicator.take_lane();
        let execution = Some(Box::new(Execution::new(&mut guard.objects, task, lane)?));
        let id = RequestId::add(
            guard,
            owner,
            Kind::Collective { execution, persistent },
            Activity::Inactive,
        );
        if !persistent {
            id.launch(guard);
        }
        Ok(id)
    }

    #[inline]
    pub fn exists(self, guard: &Guard) -> bool {
        guard.objects.requests.contains(self.0)
    }

    #[inline]
    pub fn is_active(self, session: &Session) -> bool {
        session.objects.requests[self.0].is_active()
    }

    #[inline]
    pub fn owner(self, guard: &Guard) -> Owner {
        guard.objects.requests[self.0].owner
    }

    #[inline]
    fn get(self, guard: &mut Guard) -> &mut Request {
        &mut guard.objects.requests[self.0]
    }

    pub fn start(self, guard: &mut Guard) -> Result {
        let request = self.get(guard);
        ensure!(request.is_persistent(), Request, "request is not persistent");
        ensure!(!request.is_active(), Request, "request is already active");
        let transfer = match &mut request.kind {
            Kind::Persistent(transfer) => Transfer::clone(transfer),
            Kind::Partitioned(partitions) => match partitions.restart() {
                Some(transfer) => transfer,
                None => {
                    request.activity = Activity::Pending;
                    return Ok(());
                }
            },
            _ => {
                self.launch(guard);
                return Ok(());
            }
        };
        self.get(guard).activity = transfer.begin(guard);
        Ok(())
    }

    fn launch(self, guard: &mut Guard) {
        let session = &mut **guard;
        let request = &mut session.objects.requests[self.0];
        request.activity = Activity::Pending;
        request.execution().advance(&mut session.endpoint);
        if !request.execution().is_ready() {
            session.objects.running.push(self);
        }
    }

    /// A send is in the log as soon as it starts, so only a receive can be cancelled.
    pub fn cancel(self, guard: &mut Guard) -> Result {
        let request = self.get(guard);
        match (&request.kind, &request.activity) {
            (Kind::Generalized(outside), _) => outside.clone().cancel(guard),
            (Kind::Collective { .. }, _) => {
                Err(error!(Request, "request is a collective, which cannot be cancelled"))
            }
            (_, Activity::Inactive) => Err(error!(Request, "request is not active")),
            (_, &Activity::Receiving(Receipt { ticket, .. })) => {
                guard.endpoint.cancel(ticket);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub fn check_freeable(self, guard: &Guard) -> Result {
        let request = &guard.objects.requests[self.0];
        let busy = matches!(
            (&request.kind, &request.activity),
            (Kind::Collective { .. }, Activity::Pending)
        );
        ensure!(!busy, Request, "request is a collective that is still active");
        Ok(())
    }

    /// Forgets the request. A message that it has started still goes through.
    pub fn free(self, guard: &mut Guard) -> Result {
        self.check_freeable(guard)?;
        let request = self.get(guard);
        if let Kind::Generalized(outside @ Outside { complete: false, .. }) = &mut request.kind {
            outside.orphaned = true;
            return Ok(());
        }
        if let Activity::Sending(ticket) | Activity::Receiving(Receipt { ticket, .. }) =
            mem::replace(&mut request.activity, Activity::Inactive)
        {
            guard.endpoint.abandon(ticket);
        }
        self.remove(guard)
    }

    #[inline]
    fn remove(self, guard: &mut Guard) -> Result {
        match guard.objects.requests.remove(self.0).kind {
            Kind::Collective { execution: Some(mut execution), .. } => execution.recycle(guard),
            Kind::Generalized(outside) => return outside.hooks.free(guard),
            _ => {}
        }
        Ok(())
    }
}
