//! Requests for work that the program does itself.

use std::any::Any;
use std::rc::Rc;

use super::{Activity, Kind, Outcome, Owner, RequestId};
use crate::session::Guard;
use crate::{Result, error};

/// Each method must release the lock while the program's code runs.
pub trait Generalized: Any {
    fn query(&self, guard: &mut Guard) -> Outcome;
    fn cancel(&self, guard: &mut Guard, complete: bool) -> Result;
    fn free(&self, guard: &mut Guard) -> Result;
}

#[derive(Clone)]
pub(super) struct Outside {
    pub hooks: Rc<dyn Generalized>,
    pub complete: bool,
    /// The program freed the request before completing it.
    pub orphaned: bool,
}

impl Outside {
    pub fn cancel(self, guard: &mut Guard) -> Result {
        self.hooks.cancel(guard, self.complete)
    }
}

impl RequestId {
    pub fn generalized(guard: &mut Guard, owner: Owner, hooks: Rc<dyn Generalized>) -> RequestId {
        let kind = Kind::Generalized(Outside { hooks, complete: false, orphaned: false });
        RequestId::add(guard, owner, kind, Activity::Pending)
    }

    pub fn hooks(self, guard: &mut Guard) -> Result<Rc<dyn Any>> {
        Ok(self.outside(guard)?.hooks.clone())
    }

    pub fn mark_complete(self, guard: &mut Guard) -> Result {
        let outside = self.outside(guard)?;
        outside.complete = true;
        if outside.orphaned { self.remove(guard) } else { Ok(()) }
    }

    fn outside(self, guard: &mut Guard) -> Result<&mut Outside> {
        match &mut self.get(guard).kind {
            Kind::Generalized(outside) => Ok(outside),
            _ => Err(error!(Request, "request is not a generalized request")),
        }
    }
}
